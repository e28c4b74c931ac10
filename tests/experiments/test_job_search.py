"""Hyperparameter search, with a fake `train` that only writes a score."""

import json
from pathlib import Path

import pytest
from helpers import cli
from sample_jobs import write_job

from whyrl.core.errors import RunError
from whyrl.core.version import FORMAT_VERSION

pytestmark = pytest.mark.usefixtures("in_this_process")
GRID = {"gamma": {"low": 0.0, "high": 1.0}, "activation": ["tanh", "relu"]}


@pytest.fixture
def search(monkeypatch):
    """A function that runs a search in which a run's score is its gamma, and returns each trial's gamma."""

    def run(trials, *, fails=lambda gamma: False, seed=0, out="out"):
        def train(settings, out, **_):
            if fails(settings["gamma"]):
                raise RunError("The loss is NaN.")
            record = {"format_version": FORMAT_VERSION, "status": "finished", "steps": 1, "train_seconds": 1}
            record |= {"mean_return": settings["gamma"], "settings": settings | {"seed": 0}}
            Path(out, "run.json").write_text(json.dumps(record))

        monkeypatch.setattr("whyrl.experiments.runner.train", train)
        options = {"trials": trials, "stop_early": False, "confirm_seeds": 1, "seed": seed}
        result = cli(
            *write_job({"env": "cartpole", "grid": GRID, "search": options}), f"--out={out}", "--json"
        )
        return [run["labels"]["gamma"] for run in json.loads(result.stdout)["runs"] if run["seed"] == 0]

    return run


def test_the_search_avoids_the_region_where_runs_fail(search):
    late_gammas = [
        gamma
        for seed in range(3)
        for gamma in search(40, fails=lambda gamma: gamma < 0.4, seed=seed, out=seed)[16:]
    ]

    assert sum(gamma < 0.4 for gamma in late_gammas) < 0.2 * len(late_gammas)


def test_a_resumed_search_keeps_its_points_even_if_failed_trials_succeed(search):
    first = search(20, fails=lambda gamma: gamma > 0.6)

    assert search(20) == first
    assert search(24)[: len(first)] == first


def test_a_resumed_search_keeps_its_points_even_if_the_sampler_differs(search, monkeypatch):
    import optuna

    first = search(12)
    monkeypatch.setattr(optuna.samplers, "TPESampler", lambda **_: optuna.samplers.RandomSampler(seed=99))

    assert search(12) == first


def test_a_search_with_more_trials_added_equals_an_uninterrupted_one(search):
    search(6)

    assert search(16) == search(16, out="whole")


def test_a_record_without_stored_trials_recovers_them_from_its_runs(search):
    first = search(12, fails=lambda gamma: gamma > 0.6)
    record = json.loads(Path("out/experiment.json").read_text())
    del record["trials"]
    Path("out/experiment.json").write_text(json.dumps(record | {"format_version": 1}))

    assert search(12) == first
