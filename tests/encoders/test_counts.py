"""Counts, compositions and sparse features: one fit for every spelling, and none made dense."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import RidgeCV

from latentiv import InputError, LatentIV
from latentiv.core import matrix
from latentiv.encoders.preprocessing.shares import Shares
from latentiv.simulation import Screen, latent_r2, simulate_screen

pytestmark = pytest.mark.filterwarnings("error::latentiv.UnfamiliarFeaturesWarning")

LINEAR = {"encoder": "linear", "second_stage": "linear"}
SMALL = Screen(cells=1_500, genes=400, guides=12, active=1, nuisances=3, programme=0.3, depth=600)


@pytest.fixture(scope="module")
def screen():
    return simulate_screen(SMALL)


def fit(x, screen, **settings):
    return LatentIV(**LINEAR | settings).fit(x, screen.cells["growth"], screen.cells[["guide"]])


def shares(counts):
    return counts / counts.sum(1, keepdims=True)


def centred_log_ratios(counts):
    logs = np.log(counts + 0.5)
    return logs - logs.mean(1, keepdims=True)


SPELLINGS = {
    "counts": lambda counts: counts.astype(np.int32),
    "relative abundances": lambda counts: 100 * shares(counts),
    "log-normalised counts": lambda counts: sparse.csc_matrix(np.log1p(1e4 * shares(counts))),
    "log-ratios": centred_log_ratios,
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_every_spelling_of_the_counts_gives_their_fit_and_is_named(screen, kind):
    x = SPELLINGS[kind](screen.counts.toarray().astype(float))
    model, of_counts = fit(x, screen), fit(screen.counts, screen)
    assert model.latent_dim_ == of_counts.latent_dim_ == 2
    assert model.predict(x) == pytest.approx(of_counts.predict(screen.counts), abs=0.02)
    assert f"taken as {kind}:" in model.summary().notes[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.normal(size=(200, 30)),
        lambda rng: rng.lognormal(size=(200, 30)),
        lambda rng: rng.integers(3, size=(200, 30)),
        lambda rng: rng.poisson(1_000, (200, 30)),
    ],
    ids=["sensors", "concentrations", "genotypes", "whole readings"],
)
def test_other_numbers_are_not_taken_for_counts(make, rng):
    assert Shares.of(make(rng).astype(float)) is None


def test_a_model_of_counts_neither_gives_nor_takes_negative_ones(screen):
    model = fit(screen.counts, screen)
    assert model.inverse_transform([[5, 5], [-5, -5]]).min() == 0
    with pytest.raises(InputError, match="training rows are counts"):
        model.predict(screen.counts[:5].toarray() - 1)


@pytest.mark.parametrize("guides", [12, 60])
def test_arms_add_no_latent_for_a_curved_copy(guides):
    screen = simulate_screen(SMALL.model_copy(update={"guides": guides, "cells": 4_000}), seed=3)
    for latent_dim in ("auto", 2):
        model = fit(screen.counts, screen, latent_dim=latent_dim)
        assert model.latent_dim_ == 2
        assert latent_r2(model.transform(screen.counts), screen.z) > 0.93


def test_one_moved_gene_among_many_is_found(rng):
    a = rng.normal(size=3_000)
    z = a + rng.normal(size=3_000)
    programmes = rng.normal(size=(3_000, 3)) @ rng.normal(0, 0.3, (3, 3_000))
    means = np.exp(programmes - 2)
    means[:, 7] = 15 * np.exp(0.6 * z)
    counts = sparse.csr_array(rng.poisson(means))
    model = LatentIV(**LINEAR).fit(counts, z, a)
    assert latent_r2(model.transform(counts), z[:, None]) > 0.75


def test_a_sparse_matrix_is_never_made_dense(rng, monkeypatch):
    monkeypatch.setattr(matrix, "BLOCK_CELLS", 2**16)
    rows, columns = 20_000, 10_000
    a = rng.normal(size=rows)
    z = a + rng.normal(size=rows)
    moved = sparse.csr_array(rng.poisson(np.exp(np.outer(z, rng.normal(0, 0.5, 40)))))
    rest = sparse.random_array((rows, columns - 40), density=0.002, rng=rng).ceil()
    x = sparse.hstack([moved, rest], "csr", np.float32)
    tracemalloc.start()
    model = LatentIV(**LINEAR).fit(x, z, a)
    found = model.estimate(x)["estimate"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows * columns * 4 / 4
    assert np.corrcoef(found, z)[0, 1] > 0.9


def test_a_sparse_frame_keeps_its_names(screen):
    frame = pd.DataFrame(screen.counts.toarray(), screen.cells.index).add_prefix("g")
    frame = frame.astype(pd.SparseDtype("f", 0))
    model = fit(frame, screen)
    assert list(model.feature_names_in_) == list(frame)
    assert model.predict(frame.iloc[:, ::-1]).to_numpy() == pytest.approx(
        fit(screen.counts, screen).predict(screen.counts), abs=1e-3
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::latentiv.UnfamiliarFeaturesWarning")
def test_the_default_reads_raw_counts_about_as_well_as_a_ridge_that_is_told_z():
    ratios = []
    for seed in range(3):
        screen = simulate_screen(Screen(cells=7_000), seed)
        train, test = slice(5_000), slice(5_000, None)
        counts = screen.counts.toarray()
        logs = np.log1p(np.median(counts.sum(1)) * shares(counts))
        told = RidgeCV(np.logspace(1, 5, 9)).fit(logs[train], screen.z[train])
        cells = screen.cells[train]
        model = LatentIV().fit(screen.counts[train], cells["growth"], cells[["guide"]])
        assert model.latent_dim_ == 2
        ours, ridge = model.transform(screen.counts[test]), told.predict(logs[test])
        errors = [1 - latent_r2(z, screen.z[test]) for z in (ours, ridge)]
        ratios.append(errors[0] / errors[1])
    assert 0.7 < np.mean(ratios) < 1.25
