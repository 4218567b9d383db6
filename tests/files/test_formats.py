"""What is particular to workbooks, Stata and SPSS files, and Parquet folders."""

from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from latentiv.errors import InputError
from latentiv.files import ReadOptions, as_labels, as_numbers, read_table, workbook
from latentiv.files.parquet import parts_of, read_batches


def test_the_sheet_with_the_table_is_found_and_two_need_a_choice(clean, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["Run by the day shift"]}).to_excel(book, sheet_name="Notes")
        clean.to_excel(book, sheet_name="Week 1", index=False, startrow=2, startcol=1)
    assert read_table(path).to_dict("list") == clean.to_dict("list")
    assert read_table(path).index[0] == 4
    with pd.ExcelWriter(path, mode="a") as book:
        clean[::-1].to_excel(book, sheet_name="Week 2", index=False)
    with pytest.raises(InputError, match=r"'Week 1', 'Week 2'.*`sheet`"):
        read_table(path)
    assert read_table(path, ReadOptions(sheet="Week 2"))["y"].iloc[0] == 8.25


@pytest.mark.parametrize(("text", "number"), [("2,5", 2.5), ("2.5", 2.5), ("NA", np.nan)])
def test_true_numbers_beside_text(text, number, tmp_path):
    pd.DataFrame({"a": [12.341, text, 3], "b": [1, 2, 4]}).to_excel(tmp_path / "mixed.xlsx")
    np.testing.assert_array_equal(read_table(tmp_path / "mixed.xlsx")["a"], [12.341, number, 3])


@pytest.mark.parametrize("stray", [None, "XFD5000", "XFD1048576"])
def test_merged_cells_are_filled_and_a_stray_cell_costs_nothing(stray, tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    rows = [["site", "Results"], [None, "x", "y"], ["Bern", 1, 2.5], [None, 3, 4], ["Chur", 7, 9]]
    for row in rows:
        book.active.append(row)
    for span in ("A1:A2", "B1:C1", "A3:A4"):
        book.active.merge_cells(span)
    if stray:
        book.active[stray] = "x"
        monkeypatch.delattr(workbook, "_dense")  # it would take gigabytes
    book.save(tmp_path / "book.xlsx")
    table = read_table(tmp_path / "book.xlsx")[["site", "x", "y"]]
    assert table.to_numpy().tolist() == [["Bern", 1, 2.5], ["Bern", 3, 4], ["Chur", 7, 9]]
    assert list(table.index) == [3, 4, 5]


@pytest.fixture(params=["dta", "sav"])
def survey(request, tmp_path):
    """Saves one column of codes with these labels."""

    def save(codes, labels):
        path, table = tmp_path / f"survey.{request.param}", pd.DataFrame({"q": codes})
        write = getattr(pyreadstat, f"write_{request.param}")
        write(
            table.assign(town=["a", "", "b", "c"]), str(path), variable_value_labels={"q": labels}
        )
        return path

    return save


def test_labels_are_categories_in_the_order_of_their_codes_or_those_codes(survey):
    table = read_table(survey([3, 1, np.nan, 2], {1: "low", 2: "mid", 3: "high"}))
    assert list(as_labels(table["q"]).cat.categories) == ["low", "mid", "high"]
    np.testing.assert_array_equal(as_numbers(table[["q"]])["q"], [3, 1, np.nan, 2])
    assert list(table["town"].isna()) == [False, True, False, False]


@pytest.mark.parametrize("others", [{}, {1: "low", 2: "mid", 3: "high"}])
def test_a_labelled_code_among_amounts_is_refused(others, survey):
    path = survey([3, 99, 1, 2], others | {99: "Refused"})
    with pytest.raises(InputError, match=r"99 in row 2.*'Refused'.*`missing_values`"):
        as_numbers(read_table(path)[["q"]])
    for options, second in [({"missing_values": ["Refused"]}, np.nan), ({"numeric": ["Q"]}, 99)]:
        table = read_table(path, ReadOptions(**options))
        np.testing.assert_array_equal(as_numbers(table[["q"]])["q"], [3, second, 1, 2])


def test_a_partly_labelled_category_keeps_its_other_codes(survey):
    table = read_table(survey([3, 1, 10, 2], {1: "north", 2: "south"}))
    assert list(as_labels(table["q"]).cat.categories) == ["north", "south", "3", "10"]


def test_two_codes_with_one_label_stay_apart(survey):
    table = read_table(survey([1, 2, 3, 3], {1: "Au", 2: "Au", 3: "Bern"}))
    assert list(table["q"].cat.categories) == ["Au (1)", "Au (2)", "Bern"]


def streamed(path, columns):
    return pd.concat(batch for part in parts_of(path) for batch in read_batches(part, columns))


def test_parquet_streams_the_named_columns_in_order(tmp_path):
    whole = pd.DataFrame({"A ": np.arange(25.0), "other": "x", "b": np.arange(25)})
    whole.to_parquet(tmp_path / "big.parquet", row_group_size=10)
    assert len(parts_of(tmp_path / "big.parquet")) == 3
    joined = streamed(tmp_path / "big.parquet", ["b", "a"])
    assert list(joined) == ["b", "A"]
    assert list(joined.index) == list(joined["b"] + 1) == list(range(1, 26))


def test_decimals_are_numbers(tmp_path):
    pd.DataFrame({"a": [Decimal("1.234"), None]}).to_parquet(tmp_path / "table.parquet")
    np.testing.assert_array_equal(
        as_numbers(read_table(tmp_path / "table.parquet"))["a"], [1.234, np.nan]
    )


def test_parts_come_in_their_numbers_order_with_one_type(tmp_path):
    values = [1, None, *np.arange(10) + 0.5]
    for number, value in enumerate(values):
        pd.DataFrame({"y": [value]}).to_parquet(tmp_path / f"part.{number}.parquet")
    (tmp_path / "_SUCCESS").touch()
    for table in (read_table(tmp_path), streamed(tmp_path, ["y"])):
        np.testing.assert_array_equal(table["y"], np.array(values, float))
    pd.DataFrame({"y": [True]}).to_parquet(tmp_path / "part.0.parquet")
    with pytest.raises(InputError, match=r"disagree.*\by\b"):
        read_table(tmp_path)


def test_partitions_are_columns_and_padded_ones_are_labels(tmp_path):
    table = pd.DataFrame(
        {"site": ["01", "02", "10"], "dose": [0.5, 2, 1], "town": "St. Gallen/Ost"}
    )
    table.assign(y=[1, 2, 3]).to_parquet(tmp_path, partition_cols=list(table))
    for found in (read_table(tmp_path), streamed(tmp_path, ["SITE"])):
        assert found[list(table)].to_dict("list") == table.to_dict("list")
        assert found["site"].dtype == "category"


def test_a_delta_table_is_refused(clean, tmp_path):
    clean.to_parquet(tmp_path / "part-0.parquet")
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log/0.json").write_text("{}")
    with pytest.raises(InputError, match="Delta table"):
        read_table(tmp_path)
