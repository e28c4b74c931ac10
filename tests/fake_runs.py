"""Fake run and experiment folders, with only the files that a report reads."""

import json
from pathlib import Path
from unittest import mock

without_figures = mock.patch("whyrl.experiments.report.document._saved", mock.Mock(return_value=b""))
"""Decorates a test that does not look at a report's figures, which take most of its time."""


def fake_run(path, score, *, status="finished", curve=None, record=None, **settings):
    """Write a run of format 1. Its metrics end in half a line, as those of a killed run do."""
    Path(path).mkdir(parents=True)
    fields = {"format_version": 1, "status": status, "mean_return": score, "steps": 20, "train_seconds": 2}
    fields["settings"] = {"algorithm": "ppo", "env": "cartpole"} | settings
    Path(path, "run.json").write_text(json.dumps(fields | (record or {})))
    rows = [
        {"step": step, "train_seconds": step / 10, "eval_return": value}
        for step, value in curve or [(10, score / 2), (20, score)]
    ]
    Path(path, "metrics.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in rows) + '{"eval_return": 1'
    )


def fake_experiment(path, runs, **fields):
    """Write an experiment.json. `runs` maps each run's name to its labels and its job's settings."""
    Path(path).mkdir(parents=True, exist_ok=True)
    listed = [
        {"name": name, "labels": labels, "settings": settings} for name, (labels, settings) in runs.items()
    ]
    Path(path, "experiment.json").write_text(json.dumps({"format_version": 1, "runs": listed, **fields}))
