"""A column's role decides its type, alike for every format and for a DataFrame."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from latentiv import InputError, LatentIV
from latentiv.inputs import prepare
from latentiv.project.table import UserTable, read_roles

ROWS = 120
DAYS = np.random.default_rng(0).integers(400, size=ROWS)
DATES = pd.Series(np.datetime64("2020-01-01") + DAYS).astype("datetime64[ns]")


@pytest.fixture
def base(make_trial):
    return make_trial(ROWS)[["a", "x1", "y"]]


@pytest.fixture
def from_file(base, tmp_path):
    """Prepares a fit from a file that has the column `c`, a control unless it gets another role."""

    def run(values, suffix="csv", **given):
        path, table = tmp_path / f"table.{suffix}", base.assign(c=np.resize(values, ROWS))
        if suffix == "dta":
            table.to_stata(path, write_index=False)
        else:
            getattr(table, {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))(path, index=False)
        role = {} if {"outcome", "clusters"} & set(given) else {"controls": "c"}
        roles = {"instruments": "a", "features": "x1", "outcome": "y"} | role | given
        return prepare(**read_roles(UserTable(path=path, **roles)).inputs, missing="drop")

    return run


@pytest.fixture
def from_frame(base):
    return lambda values: prepare(
        base[["x1"]], base["y"], base[["a"]], base.assign(c=values)[["c"]]
    )


SPELLINGS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"]
SPELLINGS += ["%d%b%Y", "%a %d %b %Y", "%Y-%m-%d 00:00:00", "%Y-%m-%dT01:00:00+01:00"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_written_as_text_are_days(spelling, from_file, from_frame):
    expected, text = from_frame(DAYS + 18_262), DATES.dt.strftime(spelling)
    for found in (from_file(text), from_frame(text)):
        assert_allclose(found.sample.c, expected.sample.c)
        assert found.schema.controls.columns[0].low == expected.schema.controls.columns[0].low


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "dta"])
def test_typed_dates_are_days(suffix, from_file, from_frame):
    for found in (from_file(DATES, suffix), from_frame(DATES), from_frame(DATES.dt.date)):
        assert_allclose(found.sample.c, from_frame(DAYS).sample.c)


def test_new_dates_may_come_in_any_type(base):
    model = LatentIV(encoder="identity", second_stage="linear")
    model.fit(base["x1"], base["y"], base[["a"]].assign(day=DATES))
    expected = model.predict_do({"a": 0, "day": pd.Timestamp("2020-03-25")})
    for day in ("2020-03-25", "25/03/2020", pd.Timestamp("2020-03-25").date(), 18_346):
        assert_allclose(model.predict_do({"a": 0, "day": day}), expected)
    assert not np.allclose(model.predict_do({"a": 0, "day": "2020-09-25"}), expected)


@pytest.mark.parametrize(
    ("values", "message", "option", "mean"),
    [
        (["01/02/1970", "03/02/1970"], "day first or month first", {"date_format": "%d/%m/%Y"}, 32),
        (["21/01/70", "23/01/70"], "no clear date", {"date_format": "%d/%m/%y"}, 21),
        (["1970-01-02", "1970-01-04", "soon"], "'soon' in row 4", {"missing_values": "soon"}, 2),
        (["007", "012", "101"], "'007' in row 2", {"numeric": "c"}, 40),
        (["1.1", "1.10", "1.4"], "'1.10' in row 3", {"numeric": "c"}, 1.2),
        (["0", "1", "1", "0", "unknown"], "'unknown' in row 6", {"missing_values": "unknown"}, 0.5),
    ],
)
@pytest.mark.filterwarnings("ignore:Dropped")
def test_what_could_be_either_is_refused_until_an_option_says(
    values, message, option, mean, from_file
):
    with pytest.raises(InputError, match=f"{message}.*`categorical`"):
        from_file(values)
    assert from_file(values, **option).schema.controls.columns[0].typical == pytest.approx(mean)
    assert set(from_file(values, categorical="c").schema.controls.columns[0].levels) == set(values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["\uff17", "8", "9"], "in row 2"),
        (["12%", "15%", "7%"], "'12%' in row 2"),
        (["North", "South", "North", "north"], "'north' in row 5, and 'North'"),
        (["EU", "NA", "AS"], "'NA' in row 3.*`missing_values`"),
    ],
)
def test_doubtful_labels_are_refused_unless_declared(values, message, from_file):
    with pytest.raises(InputError, match=f"{message}.*`categorical`"):
        from_file(values)
    assert set(from_file(values, categorical="C").schema.controls.columns[0].levels) == set(values)


@pytest.mark.parametrize("values", [["EU", "NA", "AS"], ["01", "02", "10"], ["<30", ">30", "?"]])
def test_a_few_labels_that_are_typed_as_text_are_categories(values, from_file, from_frame):
    expected = from_frame(pd.Categorical(np.resize(values, ROWS)))
    for found in (from_file(values, "parquet"), from_frame(np.resize(values, ROWS))):
        assert_array_equal(found.sample.c, expected.sample.c)


def test_fractions_stored_as_text_are_not_taken_for_labels(from_file):
    with pytest.raises(InputError, match="`numeric`"):
        from_file(["0.5", "1.5"], "parquet")


def test_a_missing_label_is_dropped_once_it_is_declared(from_file):
    with pytest.warns(UserWarning, match="Dropped 40"):
        found = from_file(["EU", "NA", "AS"], missing_values="NA")
    assert found.schema.controls.columns[0].levels == ("AS", "EU")


def test_clusters_stay_as_typed(from_file):
    assert from_file(["1.1", "1.10", "01", "1", "NA", "x"], clusters="c").schema.clusters == 6


@pytest.mark.parametrize(
    "values", [["alive", "dead"], ["no", "Yes", "NO", "yes"], ["false", "TRUE"]]
)
@pytest.mark.filterwarnings("ignore:The outcome")
def test_an_outcome_of_two_labels(values, from_file, base):
    from_frame = prepare(base[["x1"]], np.resize(values, ROWS), base[["a"]])
    for found in (from_file(values, outcome="c"), from_frame):
        assert_array_equal(found.sample.y, np.arange(ROWS) % 2)


def test_decimals_are_amounts(from_file, from_frame):
    values = [Decimal(int(day)) for day in DAYS]
    for found in (from_file(values, "parquet"), from_frame(values)):
        assert_array_equal(found.sample.c, from_frame(DAYS).sample.c)


def test_levels_match_across_spellings_but_plots_do_not(from_file):
    controls = from_file(["1.0", "2.0", "1.1"], categorical="c").schema.controls
    assert_array_equal(
        *(controls.encode(pd.DataFrame({"c": c})) for c in (["02", "1"], ["2.0", "1.0"]))
    )
    assert_array_equal(*(controls.encode(pd.DataFrame({"c": [c]})) for c in (1.1, "1.1")))
    with pytest.raises(InputError, match=r"'1\.10', which training never saw"):
        controls.encode(pd.DataFrame({"c": ["1.10"]}))
