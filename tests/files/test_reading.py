import csv
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentiv.errors import InputError
from latentiv.files import (
    ReadOptions,
    as_numbers,
    as_numbers_or_labels,
    read_batches,
    read_table,
    select_columns,
    table_parts,
)


def assert_same(table, clean):
    chosen = table[select_columns(table, ["*"], "features")].reset_index(drop=True)
    pd.testing.assert_frame_equal(chosen, clean, check_dtype=False, check_exact=True)
    assert chosen.iloc[:, 1:].dtypes.map(lambda dtype: dtype.kind in "if").all()


def as_csv(table, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n", **options})


EXPORTS = {
    "clean": as_csv,
    "tabs": lambda t: as_csv(t, sep="\t"),
    "bars": lambda t: as_csv(t, sep="|"),
    "decimal commas": lambda t: as_csv(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: as_csv(t, decimal=","),
    "thousands points": lambda t: as_csv(t, sep=";", decimal=",").replace("12000", "12.000"),
    "thousands commas": lambda t: as_csv(t).replace("1234.5", '"1,234.5"'),
    "byte-order mark": lambda t: as_csv(t).encode("utf-8-sig"),
    "windows": lambda t: as_csv(t, lineterminator="\r\n").encode("cp1252"),
    "excel unicode text": lambda t: as_csv(t, sep="\t").encode("utf-16"),
    "old mac": lambda t: as_csv(t, lineterminator="\r"),
    "title": lambda t: "Trial 7, week 3\n\n" + as_csv(t),
    "padded title": lambda t: "Trial 7;;;\nDate;2024;;\n;;;\n" + as_csv(t, sep=";", decimal=","),
    "group names": lambda t: "design,,results,\n" + as_csv(t),
    "separator hint": lambda t: "sep=;\n" + as_csv(t, sep=";"),
    "empty rows": lambda t: as_csv(t).replace("\nBern", "\n\n,,,\n  \nBern") + "\n,,,\n",
    "R write.csv": lambda t: as_csv(t, index=True, quoting=csv.QUOTE_NONNUMERIC),
    "R write.table": lambda t: as_csv(t, index=True, index_label=False, sep=" "),
    "quoted numbers": lambda t: as_csv(t, quoting=csv.QUOTE_ALL),
    "stray spaces": lambda t: as_csv(t).replace(",", " , "),
    "trailing separator": lambda t: as_csv(t, lineterminator=",\n"),
    "typographic minus": lambda t: as_csv(t).replace("-", "\u2212"),
    "separate accents": lambda t: as_csv(t).replace("ü", "u\u0308", 1),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_a_messy_export_reads_like_the_clean_table(export, clean, saved):
    assert_same(read_table(saved(EXPORTS[export](clean))), clean)


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.xz", "CSV.zip", "xlsx", "parquet"])
def test_each_format_reads_like_the_clean_table(suffix, clean, tmp_path):
    path = tmp_path / f"table.{suffix}"
    write = {"xlsx": clean.to_excel, "parquet": clean.to_parquet}.get(suffix, clean.to_csv)
    write(path, index=False)
    assert_same(read_table(path), clean)


def test_zstandard(clean, tmp_path):
    with pa.output_stream(tmp_path / "table.csv.zst") as stream:
        stream.write(as_csv(clean).encode())
    assert_same(read_table(tmp_path / "table.csv.zst"), clean)


def test_rows_keep_their_numbers_in_the_file_and_a_title_is_reported(saved, caplog):
    table = read_table(saved("Title\n\na,b\n1,2\n\n   \n3,oops\n5,6\n"))
    assert list(table.index) == [4, 7, 8]
    assert "row 3" in caplog.text
    with pytest.raises(InputError, match="'b' has 'oops' in row 7"):
        as_numbers(table)


def test_names_that_are_numbers(saved):
    table = read_table(saved("Spectra\nid,400,402.5\nA,0.1,0.2\nB,0.3,0.4\n"))
    assert table.to_dict("list") == {"id": ["A", "B"], "400": [0.1, 0.3], "402.5": [0.2, 0.4]}


def test_a_wide_file_with_decimal_commas(saved):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 600))).add_prefix("gene ")
    table = read_table(saved("Plate 1, run 2\n" + as_csv(wide, sep=";", decimal=",")))
    np.testing.assert_array_equal(table, wide)


def test_ids_keep_their_zeros_and_digits(saved):
    table = read_table(saved("id,long,x\n007,12345678901234567891,1\n10,12345678901234567892,2\n"))
    assert list(table["id"]) == ["007", "10"]
    assert table["long"].nunique() == 2
    assert list(as_numbers(table[["id"]])["id"]) == [7, 10]


@pytest.mark.parametrize(("mark", "separator"), [(".", ";"), (",", "\t")])
def test_an_ambiguous_mark_needs_the_decimal_option(mark, separator, saved):
    path = saved(f"a;b\n1{mark}234;1\n15{mark}500;2\n".replace(";", separator))
    with pytest.raises(InputError, match=r"row 2.*`decimal` option"):
        as_numbers(read_table(path))
    other = ".,".replace(mark, "")
    assert list(read_table(path, ReadOptions(decimal=mark))["a"]) == [1.234, 15.5]
    assert list(read_table(path, ReadOptions(decimal=other))["a"]) == [1234, 15500]


def test_a_decimal_comma_that_first_appears_far_down(saved):
    table = read_table(saved("a;b\n" + "1;2\n3;4\n" * 300 + "1,5;2\n"))
    assert table["a"].iloc[-1] == 1.5


def test_another_code_page_by_option(saved):
    path = saved("доза,y\n1,2\n3,4\n".encode("cp1251"))
    assert list(read_table(path, ReadOptions(encoding="cp1251"))) == ["доза", "y"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "more than one column is named 'a'"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8\n", "row 4 .* has 2 cells"),
        ("a,b\n1,2\n\n4,5,6\n7,8\n9,1\n", "row 4 .* has 3 cells"),
        ('a,b\n1,x\n2,y\n3,"z\n4,u\n5,v\n', "column 'b', row 4, is not closed"),
        ("id,a\nx,1\ny,2\nz,4\nTotal,7\n", "row 5 looks like a row of totals"),
        ("a,b\n1,2\n3,4\n5,7\n9,13\n", "row 5 looks like a row of totals"),
        (bytes(range(256)) * 4, "not a text table"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(content, message, saved):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read_table(saved(content))


@pytest.mark.parametrize(
    "suffix", ["parquet", "xlsx", "dta", "sav", "csv.gz", "csv.xz", "zip", "pdf"]
)
def test_a_damaged_or_foreign_file_is_refused(suffix, saved):
    with pytest.raises(InputError, match="Cannot read"):
        read_table(saved("a,b\n1,2\n", f"table.{suffix}"))


def test_a_misspelt_path_suggests_the_nearest(saved):
    with pytest.raises(InputError, match=r"Did you mean 'table.csv'"):
        read_table(saved("a\n1\n").with_name("tabel.csv"))


def test_an_archive_of_several_files_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        archive.writestr("a.csv", "a\n1\n")
        archive.writestr("b.csv", "a\n2\n")
    with pytest.raises(InputError, match="2 files"):
        read_table(tmp_path / "two.zip")


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.text('ab1.,;"\t \n\r-é', max_size=60))
def test_any_text_gives_a_table_or_a_clear_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_bytes(text.encode())
    try:
        table = read_table(path)
    except InputError as error:
        assert "fuzzed.csv" in str(error)
    else:
        assert len(table) and table.index.is_unique and table.columns.is_unique


def test_the_sheet_with_the_table_is_found_and_two_need_a_choice(clean, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["Run by the day shift"]}).to_excel(book, sheet_name="Notes")
        clean.to_excel(book, sheet_name="Week 1", index=False, startrow=2, startcol=1)
    assert_same(read_table(path), clean)
    assert read_table(path).index[0] == 4
    with pd.ExcelWriter(path, mode="a") as book:
        clean[::-1].to_excel(book, sheet_name="Week 2", index=False)
    with pytest.raises(InputError, match=r"'Week 1', 'Week 2'.*`sheet`"):
        read_table(path)
    assert read_table(path, ReadOptions(sheet="Week 2"))["y"].iloc[0] == 8.25


def test_a_sheet_that_mixes_numbers_with_numbers_typed_as_text(tmp_path):
    pd.DataFrame({"a": [1.234, "2,5", 3], "b": [1, 2, 4]}).to_excel(tmp_path / "mixed.xlsx")
    assert list(read_table(tmp_path / "mixed.xlsx")["a"]) == [1.234, 2.5, 3]


def test_stata_labels_are_categories_for_controls_and_numbers_for_outcomes(tmp_path):
    survey = pd.DataFrame({"region": [1, 3, 2], "age": [30, 99, np.nan], "town": ["a", "", "b"]})
    labels = {"region": {1: "north", 2: "south", 3: "east"}, "age": {99: "99 or more"}}
    survey.to_stata(tmp_path / "survey.dta", write_index=False, value_labels=labels)
    table = read_table(tmp_path / "survey.dta")
    assert list(as_numbers_or_labels(table[["region"]])["region"]) == ["north", "east", "south"]
    np.testing.assert_array_equal(as_numbers(table[["region", "age"]]), survey[["region", "age"]])
    assert list(table["town"].isna()) == [False, True, False]


def test_parquet_streams_the_named_columns_in_order(tmp_path):
    whole = pd.DataFrame({"A ": np.arange(25.0), "other": "x", "b": np.arange(25)})
    whole.to_parquet(tmp_path / "big.parquet", row_group_size=10)
    batches = list(read_batches(tmp_path / "big.parquet", ["b", "a"], batch_rows=4))
    assert max(map(len, batches)) == 4
    joined = pd.concat(batches)
    assert list(joined) == ["b", "a"]
    assert list(joined.index) == list(joined["b"] + 1) == list(range(1, 26))
    parts = table_parts(tmp_path / "big.parquet")
    assert [next(read_batches(part))["b"].iloc[0] for part in parts] == [0, 10, 20]


def test_a_partitioned_parquet_folder_keeps_its_partition_column(clean, tmp_path):
    clean.to_parquet(tmp_path / "folder", partition_cols=["site"], index=False)
    whole = read_table(tmp_path / "folder")
    streamed = pd.concat(read_batches(tmp_path / "folder", ["SITE", "y"]))
    expected = dict(zip(clean["y"], clean["site"], strict=True))
    assert dict(zip(whole["y"], whole["site"], strict=True)) == expected
    assert dict(zip(streamed["y"], streamed["SITE"], strict=True)) == expected
