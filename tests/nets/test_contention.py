"""Throttling PyTorch's threads under CPU contention. benchmarks/busy_machine.py measures the speed."""

import contextlib
import itertools
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import sample_envs
import threadpoolctl
import torch
from helpers import assert_same_state, train_tiny, wait_until

from whyrl.nets import contention
from whyrl.nets.threads import inference_threads, training_threads

needs_two_cores = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores"
)
CALM, OWN_WORKERS, STACKED, CONTENDED = (
    (0, 2),
    (0, 1),
    (0.5, 2),
    (0.5, 1),
)  # (share of time waiting, cores available)


def contended(monitor):
    now = time.monotonic()
    return contention._Usage(now, CONTENDED[0] * now, CONTENDED[1] * now)


@needs_two_cores
def test_threads_are_throttled_from_contention_until_three_calm_polls(monkeypatch):
    polls = [
        CALM,
        CALM,
        OWN_WORKERS,
        STACKED,
        CONTENDED,
        CALM,
        CALM,
        OWN_WORKERS,
        CALM,
        CALM,
        CALM,
        CONTENDED,
    ]
    totals = itertools.accumulate(polls, lambda total, poll: (total[0] + poll[0], total[1] + poll[1]))
    monitor, states = contention._Monitor(2), []

    def usage():
        states.append(monitor.is_contended)
        if len(states) == len(polls):
            monitor.done.set()
        return contention._Usage(len(states), *next(totals))

    monkeypatch.setattr(contention, "_POLL_SECONDS", 0)
    monkeypatch.setattr(monitor, "_usage", usage)

    monitor.run()

    assert states == [False] * 5 + [True] * 6 + [False]


@needs_two_cores
def test_real_contention_is_noticed():
    cores = os.sched_getaffinity(0)
    with training_threads(2), contextlib.ExitStack() as cleanup:
        monitor, deadline = contention._current.get(), time.monotonic() + 20
        if not monitor.is_supported():
            pytest.skip("this system does not report how long a thread waits")
        monitor.cores = set(sorted(cores)[:2])
        cleanup.callback(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, {min(cores)})
        busy = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        cleanup.callback(busy.kill)
        while not monitor.is_contended:
            assert time.monotonic() < deadline

    assert "whyrl-contention" not in [thread.name for thread in threading.enumerate()]


SPINNING = """
import time, torch
from whyrl.nets.contention import _Monitor

def spinning_seconds():
    start = time.process_time() - time.thread_time()
    for _ in range(10):
        torch.ones(100_000)
        time.sleep(0.03)
    return time.process_time() - time.thread_time() - start

torch.set_num_threads(2)
spinning_seconds()
with _Monitor(2)._throttled():
    throttled = spinning_seconds()
print(throttled, spinning_seconds(), "libgomp" in open("/proc/self/maps").read())
"""


@needs_two_cores
def test_throttling_stops_the_spinning_of_a_pytorch_that_is_loaded_already():
    variables = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}

    throttled, afterwards, is_gnu = subprocess.check_output(
        [sys.executable, "-c", SPINNING], env=variables
    ).split()

    if is_gnu != b"True":
        pytest.skip("this PyTorch has another OpenMP runtime")
    assert float(throttled) < float(afterwards) / 2


@needs_two_cores
def test_under_contention_two_threads_are_pinned_apart_and_then_unpinned(monkeypatch):
    def affinities():
        return {task.name: os.sched_getaffinity(int(task.name)) for task in Path("/proc/self/task").iterdir()}

    monkeypatch.setattr(contention._Monitor, "_usage", contended)
    cores = os.sched_getaffinity(0)
    with training_threads(2):
        wait_until(lambda: contention._current.get().is_contended, 10)
        with contention.threads_on_separate_cores():
            first, second = (allowed for allowed in affinities().values() if allowed != cores)
        after = affinities()

    assert (first & second, first | second) == (set(), cores)
    assert all(allowed == cores for allowed in after.values())


@needs_two_cores
def test_contention_does_not_change_what_is_learned(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(contention._Monitor, "run", lambda _: None)
        alone = train_tiny("ppo", sample_envs.everything, "a", steps=128, threads=2)
    pinned, set_affinity = [], os.sched_setaffinity
    monkeypatch.setattr(os, "sched_setaffinity", lambda *args: pinned.append(set_affinity(*args)))
    monkeypatch.setattr(contention._Monitor, "_usage", contended)
    monkeypatch.setattr(contention, "_POLL_SECONDS", 0.002)

    assert_same_state(alone, train_tiny("ppo", sample_envs.everything, "b", steps=128, threads=2))
    assert pinned


def test_numpy_computes_on_one_thread_while_learning():
    blas = threadpoolctl.ThreadpoolController().select(threading_layer="pthreads")
    if not blas.info():
        pytest.skip("this NumPy has no pool of its own")
    with blas.limit(limits=2):
        with training_threads(2):
            inside = {library["num_threads"] for library in blas.info()}

        assert (inside, {library["num_threads"] for library in blas.info()}) == ({1}, {2})


def test_inference_threads_respect_the_core_limit(monkeypatch):
    monkeypatch.setenv("WHYRL_CORES", "1")
    with training_threads(2):
        with inference_threads():
            assert torch.get_num_threads() == 1
        assert torch.get_num_threads() == 2
