import numpy as np
import openpyxl
import pandas as pd
import pytest

from latentiv.errors import InputError
from latentiv.files import read_table, write_table

HOSTILE = pd.DataFrame({"=name": ["=1+1", "@SUM(A1)", "-2+3", "a,b"], "x": [-1.5, 2, 3, 4]})


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx"])
def test_batches_are_written_in_order(suffix, tmp_path):
    table = pd.DataFrame({"estimate": [1 / 3, np.nan, 2e-30], "upper": [1.5, np.inf, -2.0]})
    path = tmp_path / "new" / f"out.{suffix}"
    assert write_table([table[:2], table[2:]], path) == 3
    np.testing.assert_allclose(read_table(path), table, rtol=1e-15)


def test_text_in_a_csv_cannot_start_a_formula_and_numbers_are_untouched(tmp_path):
    write_table(HOSTILE, tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").to_dict("list") == {
        "'=name": ["'=1+1", "'@SUM(A1)", "'-2+3", "a,b"],
        "x": [-1.5, 2, 3, 4],
    }


def test_text_in_a_workbook_is_stored_as_text(tmp_path):
    write_table(HOSTILE, tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [cell.value for cell in cells] == ["=name", *HOSTILE["=name"]]
    assert {cell.data_type for cell in cells} == {"s"}


def test_a_failure_midway_leaves_the_earlier_file_alone(saved):
    path = saved("earlier")

    def batches():
        yield HOSTILE
        raise InputError("bad row")

    with pytest.raises(InputError, match="bad row"):
        write_table(batches(), path)
    assert path.read_text() == "earlier"
    assert list(path.parent.iterdir()) == [path]


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.parquet"):
        write_table(HOSTILE, tmp_path / "out.json")
