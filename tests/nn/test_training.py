"""The optimiser, the draws of rows, and the choice of device and threads."""

import numpy as np
import pytest
import torch
from torch.nn.functional import pad

from latentiv import InputError
from latentiv.nn.device import choose_device, threads_for
from latentiv.nn.loop import draw_epoch
from latentiv.nn.network import Layer, tensor
from latentiv.nn.soap import Soap


def test_soap_starts_as_adamw_and_ends_at_the_least_squares_solution(rng):
    x, y = (tensor(rng.normal(size=(200, width))) for width in (8, 3))
    x += x[:, :1].clone()
    start = rng.normal(0, 0.3, (1, 8, 3))
    ours, theirs = Layer(start), Layer(start)
    soap = Soap(ours.parameters(), 0.05, weight_decay=0.1)
    adam = torch.optim.AdamW(theirs.parameters(), 0.05, (0.9, 0.99), weight_decay=0.1)

    def step(layer, optimiser):
        layer.zero_grad()
        (layer(x) - y).square().sum().backward()
        optimiser.step()

    for _ in range(3):  # before the first rotation
        step(ours, soap)
        step(theirs, adam)
    torch.testing.assert_close(ours.weight, theirs.weight, atol=1e-4, rtol=0)
    for left in range(300, 0, -1):
        soap.param_groups[0].update(lr=0.05 * left / 300, weight_decay=0)
        step(ours, soap)
    solution = torch.linalg.lstsq(pad(x, (0, 1), value=1), y).solution
    torch.testing.assert_close(ours.weight[0], solution[:-1], atol=2e-3, rtol=0)


def test_an_epoch_repeats_rows_by_their_weights():
    rng = np.random.default_rng(0)
    assert sorted(draw_epoch(np.full(1000, 0.1), rng)) == list(range(1000))
    counts = np.bincount(draw_epoch(np.tile([1.0, 3.0], 500), rng), minlength=1000)
    assert counts.sum() == 1000
    assert np.abs(counts - np.tile([0.5, 1.5], 500)).max() < 1


def test_auto_takes_an_accelerator_only_for_large_steps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert [choose_device("auto", work).type for work in (1e5, 1e10)] == ["cpu", "cuda"]


def test_a_gpu_with_too_old_a_driver_is_not_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto", 1e10).type == "cpu"
    with pytest.raises(InputError, match="no device 'cuda'"):
        choose_device("cuda", 1e10)


@pytest.mark.parametrize(
    "methods",
    [
        {"encoder": "auto"},
        {"encoder": {"name": "infonce", "epochs": 2}},
        {"encoder": {"name": "mmr", "epochs": 2}},
        {"encoder": {"name": "vae", "epochs": 2}},
        {"second_stage": {"name": "additive_mlp", "epochs": 2}},
    ],
    ids=str,
)
def test_the_callers_default_dtype_changes_nothing(study, linear, methods):
    def predictions():
        return study.fit(linear(**methods, effort="quick")).predict(study.X)

    expected = predictions()
    torch.set_default_dtype(torch.float64)
    try:
        np.testing.assert_allclose(predictions(), expected, atol=1e-3)
    finally:
        torch.set_default_dtype(torch.float32)


def test_small_steps_take_one_thread_and_give_the_others_back():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        for work, expected in [(1e5, 1), (1e10, 2)]:
            with threads_for(work):
                assert torch.get_num_threads() == expected
            assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
