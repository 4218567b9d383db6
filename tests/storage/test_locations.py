"""Paths and URLs: one way to write and read both, against a real S3 server."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from latentiv import InputError
from latentiv.core.atomic import replace_together, replacing, write
from latentiv.core.locations import files_under, local_copy, locate, without_secrets


@pytest.fixture(params=["local", "s3"])
def root(request, tmp_path):
    return tmp_path if request.param == "local" else request.getfixturevalue("bucket")


@pytest.mark.parametrize("name", ["plain.csv", "a [1] é%20.csv", "a#b?c*.csv"])
def test_a_file_and_a_folder_come_back_as_written(root, name):
    write(str(root / "in" / name), b"one")
    with replacing(root / "folder [2]") as draft:
        (draft / "deep").mkdir(parents=True)
        (draft / "deep" / name).write_bytes(b"two")
    assert set(files_under(root)) == {f"in/{name}", f"folder [2]/deep/{name}"}
    with local_copy(str(root / "in" / name)) as copy:
        assert (copy.name, copy.read_bytes()) == (name, b"one")
    with local_copy(str(root / "folder [2]")) as copy:
        assert (copy / "deep" / name).read_bytes() == b"two"


def test_a_failed_write_keeps_the_earlier_file(root):
    write(root / "table.csv", b"old")
    with pytest.raises(ZeroDivisionError), replacing(root / "table.csv") as draft:
        draft.write_bytes(b"half")
        raise ZeroDivisionError
    assert {name: file.read_bytes() for name, file in files_under(root).items()} == {
        "table.csv": b"old"
    }


def test_a_missing_key_a_missing_bucket_and_wrong_keys_name_the_place(bucket, s3_server):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"), local_copy(bucket / "absent.csv"):
        pass
    with pytest.raises(OSError, match=r"bucket does not exist.*s3://misspelt/a"):
        write("s3://misspelt/a", b"")
    with pytest.raises(OSError, match="signature") as refusal:
        write(locate(str(bucket / "a"), **s3_server | {"secret": "wrong-secret"}), b"")
    assert str(bucket) in str(refusal.value) and "wrong-secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "package"), [("s3://b/m", "s3fs"), ("gs://b/m", "gcsfs"), ("abfs://b/m", "adlfs")]
)
def test_a_missing_driver_is_named(url, package):
    script = f"""
import sys
sys.modules[{package!r}] = None
from latentiv.core.locations import locate
locate({url!r})
"""
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "InputError" in error and package in error.splitlines()[-1]


def test_an_unknown_protocol_is_no_local_folder():
    with pytest.raises(InputError, match="s4"):
        locate("s4://bucket/model")


def test_local_names_stay_local(tmp_path):
    for name in ("a::b", "data:1,2", "run:/1", r"C:\results"):
        assert locate(name) == Path(name)
    assert locate(f"file://{tmp_path}/a") == tmp_path / "a"


def test_passwords_and_signatures_are_not_shown():
    text = "at sftp://me:p@ss@host/a, https://host/a.csv?sig=abc and abfs://box@account/a?b"
    assert (
        without_secrets(text)
        == "at sftp://me@host/a, https://host/a.csv and abfs://box@account/a?b"
    )


def test_files_are_replaced_where_a_link_to_a_folder_cannot_be(tmp_path, monkeypatch):
    def as_on_windows(source, target, replace=os.replace):
        if Path(target).is_symlink() and Path(target).is_dir():
            raise PermissionError("Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    for content in (b"old", b"new"):
        replace_together(tmp_path, {tmp_path / "a": content, tmp_path / "b": content})
        assert [path.read_bytes() for path in tmp_path.iterdir()] == [content] * 2
