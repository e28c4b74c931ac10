"""A run's clock, on a simulated time."""

import time

import pytest
from helpers import train_tiny
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

import whyrl


@pytest.fixture
def compile_for(monkeypatch):
    """Return a function that holds Numba's compiler while some seconds are skipped."""
    skipped, perf_counter = [], time.perf_counter
    for owner, name in ((time, "perf_counter"), (event, "timer")):
        monkeypatch.setattr(owner, name, lambda: perf_counter() + sum(skipped))

    def skip(seconds):
        with global_compiler_lock:
            skipped.append(seconds)

    return skip


def test_compiling_is_neither_training_time_nor_part_of_the_time_limit(compile_for):
    train_tiny("ppo", "cartpole", steps=64)
    waits = [200]

    run = whyrl.resume(
        "run",
        steps=512,
        minutes=2,
        callbacks=[lambda row: waits and compile_for(waits.pop())],
        progress=False,
    )

    assert waits == []
    assert run.steps == 512
    assert run.train_seconds < 100


def test_code_that_compiles_again_and_again_cannot_outlast_the_time_limit(compile_for):
    train_tiny("ppo", "cartpole", steps=64)

    run = whyrl.resume(
        "run", steps=51_200, minutes=2, callbacks=[lambda row: compile_for(200)], progress=False
    )

    assert run.steps < 5120
