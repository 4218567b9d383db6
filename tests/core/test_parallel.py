"""Work on several cores."""

import os
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from latentiv import LatentIV
from latentiv.core.parallel import ONE_BLAS_THREAD, in_parallel, stop_if_abandoned
from latentiv.simulation import Design, simulate


@pytest.fixture
def cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return lambda count: monkeypatch.setattr(os, "process_cpu_count", lambda: count)


def test_pieces_run_at_once_and_come_back_in_order(cores):
    cores(3)
    meeting = threading.Barrier(3, timeout=60)

    def work(piece):
        meeting.wait()
        return piece

    assert list(in_parallel(work, range(9))) == list(range(9))


def test_an_error_does_not_wait_for_a_long_piece(cores):
    cores(2)
    stopped = []

    def work(piece):
        if piece == 0:
            raise ValueError("first")
        try:
            for _ in range(6_000):
                stop_if_abandoned()
                time.sleep(0.01)
        except CancelledError:
            stopped.append(piece)

    with pytest.raises(ValueError, match="first"):
        list(in_parallel(work, range(2)))
    assert stopped == [1]


def test_blas_gets_its_threads_back_from_the_last_to_leave():
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = threads()
        with ONE_BLAS_THREAD:
            with ONE_BLAS_THREAD:
                pass
            assert threads() == {1}
        assert threads() == before


@pytest.mark.slow
def test_a_fit_is_the_same_on_any_number_of_cores(cores):
    observed, truth = simulate(Design(preset="skewed", rows=5_000))
    answers = []
    for count in (1, 3):
        cores(count)
        model = LatentIV().fit(observed.x, observed.y, instruments=observed.a)
        answers.append(model.predict_interval(truth.test.x))
    np.testing.assert_array_equal(*answers)
