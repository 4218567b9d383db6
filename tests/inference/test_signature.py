"""The signature. `benchmarks/signature.py` measures its error rates on more worlds."""

import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS
from scipy import sparse

from latentiv import InputError, LatentIV
from latentiv.core import limits, matrix
from latentiv.encoders.base import Encoder, Latents, Representation
from latentiv.encoders.linear import Linear
from latentiv.inference import loadings
from latentiv.records import record

bench = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/signature.py"))
Cell = bench.Cell
QUICK = {"encoder": "linear", "second_stage": "linear", "latent_dim": 2, "missing": "mask"}
CAUSAL, BYSTANDER = slice(15), slice(15, 30)


def signature(inputs, **settings):
    return LatentIV(**QUICK | settings).fit(**inputs).signature()


def called(found):
    return found["q_value"].to_numpy() <= 0.01


@pytest.mark.parametrize(
    "cell",
    [
        Cell(),
        Cell(correlation=0.6),
        Cell(overlap=4, correlation=0.6),
        Cell(effects=(1.0, -0.5), correlation=0.5),
        Cell(arms=100),
        Cell(absorbed=200),
        Cell(weighted=True),
        Cell(missing=0.3),
    ],
    ids=str,
)
def test_the_causal_programmes_are_called_at_their_true_size(cell):
    inputs, truth = bench.draw(replace(cell, rows=4_000), 0)
    found = signature(inputs)
    assert called(found)[truth != 0].mean() > 0.9
    assert called(found)[truth == 0].sum() <= 2
    assert found["estimate"] @ truth / (truth @ truth) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("outcome", ["curved", "binary"])
def test_a_curved_effect_is_followed_along_its_mean_gradient(outcome):
    inputs, truth = bench.draw(Cell(outcome=outcome, features=50), 0)
    found = signature(inputs, second_stage="auto")
    assert called(found)[CAUSAL].all()
    assert not called(found)[BYSTANDER].any()
    assert found["estimate"] @ truth / (truth @ truth) == pytest.approx(1, abs=0.1)


def test_without_an_effect_nothing_is_called_and_no_sign_is_claimed():
    found = signature(bench.draw(Cell(effects=(0.0, 0.0)), 0)[0])
    assert not called(found).any()
    np.testing.assert_allclose(found["lower"], -found["upper"])


def test_a_bystander_without_programmes_is_told_by_its_own_noise(rng):
    a, v = rng.normal(size=(2, 3_000, 2))
    z, slopes = a + v, rng.uniform(0.5, 1.5, (2, 30))
    slopes[0, :5] = 0  # every other feature follows both latents
    x = z @ slopes + 0.1 * rng.normal(size=(3_000, 30))
    found = signature({"X": x, "y": z[:, 0] - 0.5 * v.sum(1), "instruments": a})
    assert not called(found)[:5].any()
    assert (found["lower"][:5] <= 0).all()
    assert (found["upper"][:5] >= 0).all()
    assert called(found)[5:].sum() >= 5


def test_a_needless_latent_does_not_take_over():
    inputs, truth = bench.draw(Cell(), 0)
    found = signature(inputs, latent_dim=3)
    assert np.corrcoef(found["estimate"], truth)[0, 1] > 0.85
    assert called(found)[CAUSAL].sum() >= 10


@record("mapped_encoder_of_a_test")
class MappedEncoder(Encoder):
    encoder: Encoder
    matrix: np.ndarray

    def encode_block(self, x, c):
        return self.encoder.encode(x, c) @ self.matrix + 5


class Mapped:
    """The linear encoder, followed by an affine map."""

    def __init__(self, matrix):
        self.matrix = np.array(matrix)

    def fit(self, sample, context):
        learned = Linear().fit(sample, context)
        own, matrix = learned.latents, self.matrix
        latents = Latents(own.z @ matrix + 5, own.unseen, matrix.T @ own.error @ matrix)
        return Representation(MappedEncoder(learned.encoder, matrix), latents)


def test_an_affine_map_of_the_latents_changes_nothing():
    inputs, _ = bench.draw(Cell(effects=(1.0, -0.5), overlap=4), 0)
    plain, mapped = (signature(inputs, encoder=Mapped(m)) for m in (np.eye(2), [[3, 40], [-1, 7]]))
    pd.testing.assert_frame_equal(plain, mapped, atol=1e-4)


def test_a_feature_keeps_its_own_units_and_a_constant_is_still():
    inputs, _ = bench.draw(Cell(features=50), 0)
    inputs["X"][:, -1] = 0.1
    units = np.logspace(-6, 6, 50)
    plain, moved = signature(inputs), signature(inputs | {"X": (inputs["X"] + 1e6) * units})
    np.testing.assert_allclose(moved["estimate"] / units, plain["estimate"], atol=1e-3)
    np.testing.assert_allclose(moved["q_value"], plain["q_value"], atol=1e-2)
    assert plain.iloc[-1].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("ways", [0, 1, 2])
def test_one_latent_gives_each_feature_its_two_stage_least_squares(rng, ways):
    n, labels = 3_000, rng.integers(60, size=(3_000, 2))
    shifts = rng.normal(size=(2, 60, 41))
    noise = rng.normal(size=(n, 41)) + sum(shifts[k][labels[:, k]] for k in range(ways))
    a, (c, v), weights = noise[:, 0], rng.normal(size=(2, n)), rng.uniform(0.2, 2, n)
    z = a + c + v
    x = np.outer(z, np.arange(40) < 10) + noise[:, 1:] * 0.3 + c[:, None]
    clusters = labels[:, :ways] if ways else None
    model = LatentIV(**QUICK | {"latent_dim": 1}).fit(x, z - v / 2, a, c, clusters, weights)
    found = model.signature()[10:]
    options = {"cov_type": "clustered", "clusters": clusters} if ways else {}
    fits = [
        IV2SLS(own, np.column_stack([c, np.ones(n)]), z, a, weights=weights).fit(**options)
        for own in x.T[10:]
    ]
    sd = np.std(z - c)
    slopes, errors = np.array([(f.params.iloc[-1], f.std_errors.iloc[-1]) for f in fits]).T * sd
    assert (np.abs(found["estimate"] - slopes) < 0.25 * errors).all()
    assert np.median((found["upper"] - found["lower"]) / (4 * errors)) == pytest.approx(1, abs=0.12)


def test_observed_treatments_are_called_by_their_own_effects_however_correlated():
    inputs, truth = bench.draw(Cell(reading="observed", effects=(1, -0.5, 0), correlation=0.8), 0)
    inputs["X"] = pd.DataFrame(inputs["X"], columns=["dose", "heat", "light"])
    found = signature(inputs, encoder="identity", latent_dim=3)
    assert found.index[called(found)].tolist() == ["dose", "heat"]
    np.testing.assert_allclose(found["estimate"], truth, atol=0.15)


def test_one_observed_treatment_is_no_surer_than_in_the_summary(rng):
    a, v = rng.normal(size=(2, 500))
    z = 0.08 * a + v
    model = LatentIV(encoder="identity").fit(z, z + v + 0.1 * rng.normal(size=500), a)
    (p_value,) = model.summary().treatments["p_value"]
    assert model.signature()["q_value"].item() == pytest.approx(p_value)


def test_shares_that_are_only_diluted_are_not_called(rng):
    a, v = rng.normal(size=(2, 3_000))
    means = np.exp(rng.normal(size=80) + 0.5 * np.outer(a + v, np.arange(80) < 15))
    means *= rng.gamma(3, size=means.shape)
    counts = rng.poisson(1_000 * means / means.sum(1, keepdims=True))
    shares = counts / counts.sum(1, keepdims=True)
    assert max(np.corrcoef(shares.T, a)[-1, 15:80]) < 0  # every other share does fall
    found = signature({"X": counts, "y": a + v / 2, "instruments": a}, latent_dim=1)
    assert called(found)[:15].all()
    assert called(found)[15:].sum() <= 3
    assert found["estimate"][:15].median() == pytest.approx(0.5 * 2**0.5, rel=0.25)


def test_rare_features_that_a_small_arm_happens_to_lack_are_not_called(rng):
    a, v = 1.0 * (np.arange(3_000) < 100), rng.normal(size=3_000)
    z = 4 * a + v
    x = np.hstack([z[:, None] + rng.normal(size=(3_000, 10)), rng.random((3_000, 150)) < 0.02])
    assert (x[:100, 10:].sum(0) == 0).sum() > 10
    found = signature({"X": x, "y": z - v / 2, "instruments": a}, latent_dim=1)
    assert called(found).tolist() == [True] * 10 + [False] * 150


def test_sparse_and_stored_counts_give_the_signature_of_the_dense_ones(monkeypatch):
    inputs, truth = bench.draw(Cell(reading="counts", features=200, programme=30, rows=1_000), 0)
    counts = inputs["X"]
    dense = signature(inputs | {"X": counts.toarray()})
    assert called(dense)[truth != 0].mean() > 0.5
    monkeypatch.setattr(matrix, "BLOCK_CELLS", 20_000)
    monkeypatch.setattr(limits, "SPARSE_CELLS", replace(limits.SPARSE_CELLS, most=100_000))
    stored = da.from_array(sparse.csr_matrix(counts), (300, -1), asarray=False)
    for x in (counts, stored):
        # The latents differ a little, since the components are summed in single precision.
        found = signature(inputs | {"X": x})
        np.testing.assert_allclose(found.iloc[:, :3], dense.iloc[:, :3], atol=5e-3)
        np.testing.assert_allclose(found["q_value"], dense["q_value"], rtol=0.1)


def test_a_sample_of_the_rows_widens_the_intervals_by_its_size(monkeypatch):
    inputs, truth = bench.draw(Cell(rows=6_000, features=50), 0)
    every = signature(inputs)
    monkeypatch.setattr(loadings, "_MOST_ROWS", 1_500)
    some = signature(inputs)
    ratio = (some["upper"] - some["lower"]) / (every["upper"] - every["lower"])
    assert ratio[30:].median() == pytest.approx(2, abs=0.25)
    assert some["estimate"] @ truth / (truth @ truth) == pytest.approx(1, abs=0.1)


def test_an_observed_treatment_is_called_though_the_sampled_rows_hold_one_cluster(monkeypatch, rng):
    monkeypatch.setattr(loadings.Sample, "some", lambda *_: slice(100))
    clusters = (np.arange(2_000) - 100).clip(0) // 10
    a, v = (clusters % 2).astype(float), rng.normal(size=2_000)
    model = LatentIV(encoder="identity", second_stage="linear")
    found = model.fit(a + v, a + v / 2 + rng.normal(size=2_000), a, clusters=clusters).signature()
    assert called(found).all()
    assert found["estimate"].item() == pytest.approx(v[:100].std())


def test_an_image_gets_a_value_for_each_pixel(rng):
    a, v = rng.normal(size=(2, 500, 2))
    z, images = a + v, 0.3 * rng.normal(size=(500, 6, 8, 3))
    images[:, :2, 1:4, 0] -= z[:, 0, None, None]
    images[:, 4:, 5:, 2] += z[:, 1, None, None]
    found = signature({"X": images, "y": z[:, 0] - v[:, 0] / 2, "instruments": a})
    assert (found.index.names, found.index.levshape) == (["channel", "row", "column"], (3, 6, 8))
    darker = found.index[found["estimate"] < -1].tolist()
    assert darker == [(0, row, column) for row in range(2) for column in range(1, 4)]
    assert (found["estimate"] < 0.5).all()


def test_a_saved_model_answers_at_any_level(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    narrow, wide = LatentIV.load(tmp_path / "model").signature(0.5), fitted.signature()
    pd.testing.assert_frame_equal(narrow[["estimate", "q_value"]], wide[["estimate", "q_value"]])
    assert (narrow["upper"] - narrow["lower"] < wide["upper"] - wide["lower"]).all()
    with pytest.raises(InputError, match="level"):
        fitted.signature(95)


@pytest.mark.slow
@pytest.mark.parametrize("cell", [Cell(rows=600), Cell(rows=1_200, clusters=40)], ids=str)
def test_false_discoveries_and_coverage_are_near_their_levels(cell):
    settings = {key: QUICK[key] for key in ("encoder", "second_stage", "latent_dim")}
    found = [bench.measure(cell, seed, False, **settings)[:4] for seed in range(40)]
    false, power, changing, still = np.mean(found, 0)
    assert 0.03 < false < 0.13  # 0.085 for independent tests
    assert power > 0.8
    assert 0.91 < changing < 0.99
    assert 0.93 < still < 0.98


@pytest.mark.slow
def test_networks_of_different_seeds_agree_on_curved_features():
    false, power, _, _, agreement = bench.measure(Cell(reading="curved"), 0, True, effort="quick")
    assert false < 0.3
    assert power > 0.9
    assert agreement > 0.95
