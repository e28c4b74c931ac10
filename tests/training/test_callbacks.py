"""Callbacks see each row of metrics, and can end a run."""

import runpy
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, assert_same_state, metrics_of, record_of

import whyrl

SETTINGS = TINY["ppo"] | {"eval_every": 256, "log_steps": 64, "encoder": "sample_networks:Moody"}


def train(out="run", *, steps=512, callbacks=(), resume=False):
    options = {"steps": steps, "out": out, "callbacks": callbacks, "resume": resume}
    return whyrl.train("ppo", "cartpole", settings=SETTINGS, progress=False, **options)


def test_each_callback_gets_its_own_copy_of_every_row():
    rows = []

    run = train(callbacks=[dict.clear, rows.append])

    assert rows == metrics_of(run)
    assert [row["step"] for row in rows if "eval_return" in row] == [256, 512]


@pytest.mark.parametrize("true", [True, np.True_])
def test_true_ends_the_run_with_a_checkpoint_and_a_score(true):
    run = train(callbacks=[lambda row: true if row["step"] >= 128 else None])

    assert (run.status, run.steps, record_of(run)["stopped_by_callback"]) == ("finished", 128, True)
    assert run.mean_return > 0
    assert list(metrics_of(run, "eval_return")) == [128]
    assert whyrl.load(run).steps == 128


def test_other_true_values_do_not_end_the_run():
    assert train(callbacks=[len]).steps == 512


def test_a_run_that_a_callback_ended_stays_finished_until_it_is_extended():
    stopped = train("stopped", callbacks=[lambda row: row["step"] >= 128])
    assert whyrl.resume(stopped, progress=False).steps == 128

    assert (
        whyrl.resume(stopped, steps=512, callbacks=[lambda row: row["step"] >= 320], progress=False).steps
        == 320
    )
    extended = whyrl.resume(stopped, steps=512, progress=False)

    assert_same_state(extended, train("straight"))
    assert not record_of(extended)["stopped_by_callback"]


def test_a_callback_that_draws_from_torch_does_not_change_training():
    assert_same_state(train("a"), train("b", callbacks=[lambda row: torch.rand(1)]))


def test_an_exception_in_a_callback_reaches_the_caller_and_the_run_resumes():
    with pytest.raises(KeyError, match="no such metric"):
        train("failed", callbacks=[lambda row: row["no such metric"]])
    assert record_of("failed")["status"] == "failed"
    rows = []

    resumed = train("failed", callbacks=[rows.append], resume=True)

    assert rows == metrics_of(resumed)
    assert_same_state(resumed, train("straight"))


@pytest.mark.parametrize("callbacks", [print, [3], None])
def test_callbacks_must_be_a_list_of_functions(callbacks, tmp_path):
    with pytest.raises(whyrl.InputError, match="should be a"):
        train(callbacks=callbacks)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_the_example_sends_only_numbers_to_a_tracker(name, monkeypatch):
    tracker = mock.MagicMock()
    tracker.init.return_value.__enter__.return_value = tracker
    monkeypatch.setitem(sys.modules, name, tracker)
    settings = TINY["ppo"] | {"changes": [{"step": 64, "settings": {"learning_rate": 0.01}}]}

    train_with = runpy.run_path(str(ROOT / "examples/track.py"))[f"train_with_{name}"]
    run = train_with("ppo", "cartpole", steps=256, settings=settings, progress=False)

    calls = (tracker.log_metrics if name == "mlflow" else tracker.log).call_args_list
    rows = [(call.kwargs["step"], *call.args) for call in calls]
    logged = {step: row["eval_return"] for step, row in rows if "eval_return" in row}
    final = calls[-1] if name == "mlflow" else tracker.summary.update.call_args
    assert logged == metrics_of(run, "eval_return")
    assert all(isinstance(value, int | float) for _, row in rows for value in row.values())
    assert final.args == ({"final_return": run.mean_return},)
