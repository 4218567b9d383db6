import csv
import gzip
import io
import zipfile
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentiv.errors import InputError
from latentiv.files import (
    ReadOptions,
    as_labels,
    as_numbers,
    read_cells,
    read_table,
    select_columns,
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
    "trailing separator": lambda t: as_csv(t).replace("\n", ",\n"),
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
        ('a,b\n1,x\n2,y\n3,"z\n4,u\n5,v\n', "row 4 is not closed"),
        ('a,b,c\nv,x,1\nw,y,2\nz,"z,3\nu,u,4\n', "row 4 is not closed"),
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


@pytest.fixture
def measured():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal([5, 0, 20, 100], 2, (60, 4)).round(2), columns=list("abxy"))


def savetxt(table, delimiter=" ", header=None):
    text = io.StringIO()
    names = delimiter.join(table) if header is None else header
    np.savetxt(text, table, delimiter=delimiter, header=names)
    return text.getvalue()


def geo(table):
    series = '!Series_title\t"Growth, week 3"\n' * 40 + "\n"
    samples = "".join(
        f'!Sample_{key}\t"{key} 1"\t"{key} 2"\t"{key} 3"\t"{key} 4"\n' for key in "pq"
    )
    body = table.rename_axis("ID_REF").to_csv(sep="\t", quoting=csv.QUOTE_NONNUMERIC)
    return f"{series}{samples}!series_matrix_table_begin\n{body}!series_matrix_table_end\n"


def qualtrics(table):
    questions = [[f"How much {name}, today?" for name in table]]
    ids = [[f'{{"ImportId":"QID{number}"}}' for number in range(4)]]
    return as_csv(pd.concat([pd.DataFrame(questions + ids, columns=table.columns), table]))


LAYOUTS = {
    "aligned.dat": lambda t: t.to_string(index=False),
    "aligned with row names.txt": lambda t: t.to_string(),
    "aligned with decimal commas.txt": lambda t: t.to_string(index=False, decimal=","),
    "savetxt.txt": savetxt,
    "savetxt.csv": lambda t: savetxt(t, ","),
    "savetxt with a comment.txt": lambda t: savetxt(t, header="from the second run\na b x y"),
    "plink.raw": lambda t: as_csv(t.assign(FID="f1", SEX=np.nan), sep=" ", na_rep="NA"),
    "series_matrix.txt": geo,
    "qualtrics.csv": qualtrics,
    "closing line.csv": lambda t: as_csv(t) + "\nExported by the lab, all rights reserved\nEND\n",
    "padded closing line.csv": lambda t: as_csv(t) + "Source: the lab,,,\n",
    "rows end in a separator.csv": lambda t: as_csv(t).replace("\n", ",\n").replace("y,", "y", 1),
    "one remark.csv": lambda t: (
        "a,b,x,y\n" + as_csv(t.assign(remark=pd.Series({7: "redo"})), header=False)
    ),
    "header ends in a separator.csv": lambda t: as_csv(t).replace("y", "y,", 1),
    "repeated group names.csv": lambda t: "design,design,results,results\n" + as_csv(t),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_other_programs_layouts(name, measured, saved):
    table = read_table(saved(LAYOUTS[name](measured), name))
    np.testing.assert_array_equal(table[list("abxy")], measured)


def test_a_remark_that_could_be_a_column_after_row_names_is_refused(measured, saved):
    rows = measured.assign(remark=pd.Series({7: "redo"})).to_csv(header=False)
    with pytest.raises(InputError, match="row 1 has 5 names for rows of 6 cells"):
        read_table(saved("id,a,b,x,y\n" + rows))


def test_a_space_in_each_rows_label_does_not_shift_the_names(measured, saved):
    table = measured.assign(a=[f"s{row}" for row in measured.index], x="low dose")
    with pytest.raises(InputError, match="one cell more than its names"):
        read_table(saved(table.to_string(index=False), "table.txt"))


def test_two_columns_under_a_title_or_with_empty_cells(saved):
    assert list(read_table(saved("Report\nx;id\n1.5;s0\n0.5;s1\n"))) == ["x", "id"]
    assert list(read_table(saved("a\tb\n\t1,5\n\t2,5\n1\t0,5\n\t3\n"))) == ["a", "b"]


def test_an_empty_row_under_the_names_does_not_make_them_a_title(saved):
    assert list(read_table(saved("a,b,c\n\n1,2,3\n2,5,1\n4,4,4\n"))) == ["a", "b", "c"]


@pytest.mark.parametrize("names", ["id,400,402,404,406", "id,dose,1650.2,1655.9,1702.4"])
def test_group_names_above_names_that_are_numbers(names, measured, saved):
    rows = measured.rename(index="s{}".format).to_csv(header=False)
    table = read_table(saved(f"Sample,,Absorbance,,\n{names}\n{rows}"))
    assert list(table) == names.split(",") and len(table) == 60


@pytest.mark.parametrize(
    "write",
    [
        lambda t: as_csv(t, header=False),
        lambda t: t.rename(index="s{}".format).to_csv(header=False),
        lambda t: "Trial 7\n" + as_csv(t, header=False),
        lambda t: savetxt(t, header=""),
    ],
)
def test_no_header_is_refused_with_the_option(write, measured, saved):
    with pytest.raises(InputError, match=r"row \d looks like data.*`header_row`"):
        read_table(saved(write(measured), "table.txt"))


def test_options_settle_the_layout(measured, saved):
    table = read_table(
        saved(as_csv(measured, header=False, sep=":")), ReadOptions(separator=":", header_row=0)
    )
    np.testing.assert_array_equal(table[select_columns(table, ["column*"], "features")], measured)
    path = saved("1,2,3,4\n" * 300 + as_csv(measured).replace("\n", "\nmg,C,cm,g\n", 1) + "7,8\n")
    table = read_table(path, ReadOptions(header_row=301, data_rows="303-362"))
    pd.testing.assert_frame_equal(table.reset_index(drop=True), measured)


@pytest.mark.parametrize("suffix", ["csv", "txt"])
@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("arm", ["low dose", "high dose"], None),
        ("arm", ["very low dose", "control", "high dose", "high dose"], None),
        ("dose", ["10 mg", "20 mg", "40 mg"], None),
        ("dose", ["1,5", "2,25", "3,5"], [1.5, 2.25, 3.5]),
        ("daily dose", ["1,5", "2", "-3,5", "0,5"], [1.5, 2, -3.5, 0.5]),
        ("dose", ["1,5", "<0,5", "2,5", "3,5"], None),
        ("mass", ["1 234,5", "2 000,25"], [1234.5, 2000.25]),
    ],
)
def test_one_column_stays_one(name, cells, values, suffix, saved):
    table = read_table(saved("\n".join([name, *cells]), f"table.{suffix}"))
    assert table.to_dict("list") == {name: values or cells}


def test_two_columns_of_whole_numbers_are_not_one_of_decimals(saved):
    assert read_table(saved("a,b\n1,5\n2,25\n")).to_dict("list") == {"a": [1, 2], "b": [5, 25]}
    assert list(read_table(saved("a b\n1 500\n2 250\n", "table.txt"))["b"]) == [500, 250]


def test_a_remark_in_every_row_is_not_taken_for_the_last_column(saved):
    path = saved("a,b\n1,2,ok\n3,4,redo\n5,6,ok\n")
    with pytest.raises(InputError, match=r"one cell more.*`header_row`"):
        read_table(path)
    assert list(read_table(path, ReadOptions(header_row=1))["a"]) == [2, 4, 6]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("at_top", [False, True])
@pytest.mark.parametrize(
    "statistics",
    [["sum"], ["mean"], ["std"], ["sem"], ["min", "max"], ["count", "mean", "std", "min", "max"]],
    ids=str,
)
def test_summary_rows_are_refused_under_any_label(statistics, at_top, suffix, measured, tmp_path):
    extra, path = measured.agg(statistics).round(2), tmp_path / f"table.{suffix}"
    table = pd.concat([extra, measured] if at_top else [measured, extra], ignore_index=True)
    table.insert(0, "id", [f"s{row}" for row in table.index])
    getattr(table, {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))(path, index=False)
    first = 1 + (suffix != "parquet")
    culprit = first + 60 * (not at_top)
    with pytest.raises(InputError, match=f"row {culprit} looks like a row of totals.*`data_rows`"):
        read_table(path)
    first += at_top * len(extra)
    table = read_table(path, ReadOptions(data_rows=f"{first}-{first + 59}"))
    np.testing.assert_array_equal(table[list("abxy")], measured)


@pytest.mark.parametrize("statistic", ["sum", "mean", "std"])
def test_a_summary_of_values_that_were_rounded_afterwards(statistic, rng, saved):
    table = pd.DataFrame(rng.normal(size=(500, 4)), columns=list("abxy"))
    text = as_csv(pd.concat([table, table.agg([statistic])]), float_format="%.3f")
    with pytest.raises(InputError, match="row 502 looks like"):
        read_table(saved(text))


def test_ordinary_rows_are_not_taken_for_summaries(saved):
    rng = np.random.default_rng(0)
    design = pd.DataFrame([*product([100, 200], [20, 40], [1000, 3000]), (150, 30, 2000)])
    tables = [design, pd.DataFrame({"a": range(12), "b": range(0, 24, 2)})]
    for rows, columns, digits in product([8, 30, 200], [2, 4, 30], [0, 1, 2]):
        shared = rng.normal(size=(rows, 1)) + 0.1 * rng.normal(size=(rows, columns))
        tables += [pd.DataFrame(shared.round(digits)), pd.DataFrame(rng.poisson(np.exp(shared)))]
    for table in tables:
        assert len(read_table(saved(as_csv(table.add_prefix("x"))))) == len(table)


def test_labels_stay_as_typed_until_their_role_is_known(saved):
    path = saved("plot,region,code\n1.1,NA,1\n1.10,EU,NA\n1.2,#N/A,2\n")
    for table in (read_cells(path), read_table(path)):
        assert list(as_labels(table["plot"])) == ["1.1", "1.10", "1.2"]
        assert list(as_numbers(table[["plot"]])["plot"]) == [1.1, 1.1, 1.2]
        assert list(as_labels(table["region"]).cat.categories) == ["EU", "NA"]
        assert list(as_labels(table["code"]).isna()) == [False, True, False]


def test_a_table_can_be_saved_by_pandas(clean, saved, tmp_path):
    read_table(saved(as_csv(clean))).to_parquet(tmp_path / "copy.parquet")
    assert list(as_numbers(pd.read_parquet(tmp_path / "copy.parquet")[["y"]])["y"]) == list(
        clean["y"]
    )


def test_a_small_archive_of_too_many_rows_is_refused_early(saved):
    member = gzip.compress(b"1,2\n" * 4_000_000)
    # It ends in damage, which a reader that went on past the limit would report instead.
    path = saved(gzip.compress(b"a,b\n") + member * 100 + b"damage", "table.csv.gz")
    with pytest.raises(InputError, match="rows; the limit is 50,000,000"):
        read_table(path)
