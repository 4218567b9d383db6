import pandas as pd
import pytest

from latentiv.errors import InputError
from latentiv.files import as_numbers, select_columns, take_columns

TABLE = pd.DataFrame(columns=["(row names)", "X1", "x2", "dose [mg]", "Yield", "t", "T"])


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        (["x*"], ["X1", "x2"]),
        ([" x2", "X?"], ["x2", "X1"]),
        (["DOSE  [mg]"], ["dose [mg]"]),
        (["x[2-9]", "yield"], ["x2", "Yield"]),
        (["T"], ["T"]),
        (["*"], ["X1", "x2", "dose [mg]", "Yield", "t", "T"]),
    ],
)
def test_names_and_patterns_ignore_case_and_spaces(wanted, found):
    assert select_columns(TABLE, wanted, "features") == found


@pytest.mark.parametrize(
    ("wanted", "message"), [("yeild", "Did you mean 'Yield'"), ("qq*", "The columns are")]
)
def test_an_absent_column_gets_a_hint(wanted, message):
    with pytest.raises(InputError, match=message):
        select_columns(TABLE, [wanted], "outcome")


def test_a_name_that_fits_two_columns_is_refused():
    with pytest.raises(InputError, match="could be column 'Ab' or 'aB'"):
        select_columns(pd.DataFrame(columns=["Ab", "aB"]), ["ab"], "outcome")


def test_a_models_columns_are_taken_under_its_own_spelling():
    taken = take_columns(pd.DataFrame({"B": [1], "extra": [0], "a": [2]}), ["A", "b"])
    assert taken.to_dict("list") == {"A": [2], "b": [1]}


def test_yes_and_no_are_numbers():
    assert list(as_numbers(pd.DataFrame({"y": ["Yes", "no", "YES"]}))["y"]) == [1, 0, 1]
