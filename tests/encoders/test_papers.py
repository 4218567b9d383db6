from dataclasses import replace

import numpy as np
import pytest
import torch

from latentiv.core.sample import Context, Sample
from latentiv.encoders.autoencoder import VAE, Autoencoder
from latentiv.encoders.contrastive import Auxiliary, InfoNCE
from latentiv.encoders.default.auto import Auto
from latentiv.encoders.mmr import MMR, first_accepted, largest_harmless
from latentiv.errors import DivergenceError, InputError
from latentiv.nn.device import choose_device
from latentiv.records import flatten, rebuild
from latentiv.simulation import latent_r2

TWO = Context(latent_dim=2)


def r2(method, sample, truth, **extra):
    context = Context(latent_dim=truth.z.shape[1])
    encoder = method.fit(sample, context, **extra).encoder
    return latent_r2(encoder.encode(truth.test.x, truth.test.x[:, :0]), truth.test.z)


@pytest.mark.parametrize("method", [InfoNCE, Auxiliary, MMR, Autoencoder, VAE])
def test_a_fit_repeats_survives_storage_and_leaves_global_randomness_alone(world, method):
    sample, _ = world(preset="linear", rows=65)  # one row more than a batch
    states = torch.get_rng_state(), str(np.random.get_bit_generator().state)
    first, again, other = (
        method(epochs=3).fit(sample, replace(TWO, seed=seed)) for seed in (0, 0, 1)
    )
    assert np.array_equal(first.latents.z, again.latents.z)
    assert not np.allclose(first.latents.z, other.latents.z)
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1] == str(np.random.get_bit_generator().state)
    stored = rebuild(*flatten(first.encoder))
    np.testing.assert_allclose(stored.encode(sample.x[:1], sample.c[:1]), first.latents.z[:1])
    assert first.latents.z.shape == (65, 2)


@pytest.mark.parametrize("method", [InfoNCE(epochs=15), Auxiliary(epochs=30)])
def test_contrastive_encoders_find_the_latents_among_larger_nuisances(world, method):
    sample, truth = world(preset="linear", rows=2000, nuisances=3, nuisance_scale=5)
    assert r2(method, sample, truth) > 0.85 > 0.5 > r2(Autoencoder(epochs=30), sample, truth)


def test_the_moment_penalty_straightens_an_autoencoder(world):
    sample, truth = world(preset="rep4ex_unmixing")
    plain = r2(Autoencoder(epochs=150), sample, truth)
    assert 1 - r2(MMR(epochs=150), sample, truth) < (1 - plain) / 2
    assert r2(MMR(epochs=50), sample, truth, oracle=truth.z) > 0.98


def test_held_out_rows_are_whole_clusters_that_training_never_reads(world):
    sample, _ = world(preset="linear", rows=200)
    sample = replace(sample, clusters=np.arange(200) // 10)
    first = InfoNCE(epochs=2).fit(sample, TWO).latents
    assert sorted(first.unseen.reshape(20, 10).mean(1)) == [0] * 16 + [1] * 4
    scrambled = replace(sample, a=np.where(first.unseen[:, None], 9.0, sample.a))
    assert np.array_equal(InfoNCE(epochs=2).fit(scrambled, TWO).latents.z, first.z)
    assert not InfoNCE(epochs=1, holdout=0).fit(sample, TWO).latents.unseen.any()


def test_an_instrument_that_tracks_a_control_does_not_turn_the_control_into_a_latent():
    rng = np.random.default_rng(0)
    control, lottery, v = rng.normal(size=(3, 1500, 1))
    z, a = 0.7 * lottery + v, (2 * control + lottery) / np.sqrt(5)
    sample = Sample(np.hstack([z, control]), z[:, 0], a, control, np.ones(1500))
    method, context = InfoNCE(epochs=15), Context(latent_dim=1)
    assert latent_r2(method.fit(sample, context).latents.z, z) > 0.9
    assert latent_r2(method.fit(replace(sample, c=z[:, :0]), context).latents.z, z) < 0.5


def test_each_penalty_rule_follows_the_paper():
    assert largest_harmless([1.0, 1.0, 1.3, 1.1, 2.0], cutoff=0.2) == 3
    assert largest_harmless([1.0, 2.0, 3.0], cutoff=0.2) == 1
    assert first_accepted([0.0, 0.2, 0.9], level=0.05) == 1
    assert first_accepted([0.0, 0.01, 0.02], level=0.05) == 2


@pytest.mark.parametrize(
    ("rule", "candidates", "expected"),
    [("reconstruction", (1e6, 1e-4, 1e-3), 1e-3), ("test", (1e-3, 300.0), 300.0)],
)
def test_a_rule_passes_over_a_ruinous_or_useless_penalty(world, rule, candidates, expected):
    sample, _ = world(preset="rep4ex_unmixing", seed=1)
    method = MMR(epochs=40, penalty=rule, candidates=candidates)
    assert method.fit(sample, TWO).losses["penalty"] == [expected]


@pytest.mark.parametrize(
    ("method", "mode"),
    [
        (Auto(), torch.no_grad),
        (Auto(), torch.inference_mode),
        (VAE(epochs=2), torch.no_grad),
        (MMR(epochs=2), torch.inference_mode),
    ],
)
def test_a_fit_is_the_same_where_the_caller_has_switched_autograd_off(world, method, mode):
    sample, context = world(preset="growing", rows=1000)[0], replace(TWO, effort="quick")
    with mode():
        inside = method.fit(sample, context)
    assert inside.losses
    assert np.array_equal(inside.latents.z, method.fit(sample, context).latents.z)


def test_divergence_raises(world):
    with pytest.raises(DivergenceError, match="learning_rate"):
        Autoencoder(epochs=5, learning_rate=1e9).fit(world(preset="linear", rows=100)[0], TWO)


def test_a_bar_shows_only_on_request(world, capsys):
    sample, _ = world(preset="linear", rows=100)
    InfoNCE(epochs=2).fit(sample, TWO)
    assert not capsys.readouterr().err
    InfoNCE(epochs=2).fit(sample, replace(TWO, progress=True))
    assert "0/2" in capsys.readouterr().err


def test_bad_settings_are_named():
    with pytest.raises(InputError, match="Did you mean 'epochs'"):
        InfoNCE(epoch=3)
    with pytest.raises(InputError, match="holdout"):
        MMR(holdout=0.9)
    with pytest.raises(InputError, match="cuda:99"):
        choose_device("cuda:99", 1)


@pytest.mark.slow
def test_infonce_reaches_a_median_r2_of_092_on_the_infoiv_design(world):
    scores = [r2(InfoNCE(), *world(seed, test_rows=2000)) for seed in range(7)]
    assert 0.92 <= np.median(scores) < 0.98
