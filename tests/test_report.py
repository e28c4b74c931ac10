import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, cli_json, train_tiny
from scipy import stats

from whyrl.experiments.report import statistics

HOSTILE = '=</script><img src=x onerror="window.hacked=1">$\\frac$'


def test_the_interquartile_mean_is_the_trimmed_mean_with_a_stratified_interval():
    rng = np.random.default_rng(0)
    sample = [rng.normal(0, 1, 11), rng.normal(50, 3, 11)]

    ours = statistics.interquartile_mean(sample)

    theirs = stats.bootstrap(
        sample,
        lambda a, b, axis: stats.trim_mean(np.concatenate((a, b), axis), 0.25, axis),
        method="percentile",
        rng=rng,
    ).confidence_interval
    assert ours.value == pytest.approx(stats.trim_mean(np.concatenate(sample), 0.25))
    assert ours[1:] == pytest.approx(tuple(theirs), abs=0.15)
    assert statistics.interquartile_mean([np.array([3.0])]) == (3, None, None)


def test_the_chance_of_beating_is_mann_and_whitneys():
    rng = np.random.default_rng(0)
    ours, theirs = [[rng.integers(shift, 6, size).astype(float) for size in (7, 12)] for shift in (1, 0)]

    chance = statistics.chance_of_beating(ours, theirs)

    shares = [stats.mannwhitneyu(a, b).statistic / a.size / b.size for a, b in zip(ours, theirs, strict=True)]
    assert chance.value == pytest.approx(np.mean(shares))
    assert chance.low < chance.value < chance.high


def test_intervals_hold_known_answers_about_as_often_as_they_say():
    rng, held = np.random.default_rng(0), []
    for _ in range(150):
        ours, theirs = (list(rng.normal(mean, 1, (2, 20))) for mean in (1, 0))
        found = statistics.interquartile_mean(ours), statistics.mean_difference(ours, theirs)
        found += (statistics.chance_of_beating(ours, theirs),)
        truths = (1, 1, stats.norm.cdf(0.5**0.5))
        held.append([low <= truth <= high for (_, low, high), truth in zip(found, truths, strict=True)])

    assert np.mean(held, 0) == pytest.approx(0.94, abs=0.05)


def fake_run(path, score, *, status="finished", **settings):
    Path(path).mkdir(parents=True)
    record = {"format_version": 1, "status": status, "mean_return": score, "steps": 20, "train_seconds": 2}
    Path(path, "run.json").write_text(
        json.dumps(record | {"settings": {"algorithm": "ppo", "env": "a"} | settings})
    )
    rows = [{"step": step, "train_seconds": step / 10, "eval_return": score * step / 20} for step in (10, 20)]
    Path(path, "metrics.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in rows) + '{"eval_return": 1'
    )


@pytest.fixture
def runs():
    for seed in range(3):
        for epochs in (1, 2):
            for name, worth in (("tanh", 0), (HOSTILE, 100)):
                score = seed + 10 * epochs + worth
                fake_run(f"all/{score}", score, seed=seed, epochs=epochs, activation=name)
    fake_run("all/deeper/stopped", 9999, status="interrupted", seed=3, epochs=1, activation="tanh")
    fake_run("all/broken", 0)
    Path("all/broken/run.json").write_text("{")


@pytest.mark.usefixtures("runs")
def test_settings_are_told_apart_ranked_and_their_effects_found():
    report = cli_json("report", "all", "all/10", "--out=report", "--pdf")

    assert len(report["runs"]) == 14
    assert [(row["iqm"], row["finished"], row["runs"]) for row in report["summary"][:4]] == [
        (121, 3, 3), (111, 3, 3), (21, 3, 3), (11, 3, 4)
    ]  # fmt: skip
    assert {row["setting"]: (row["effect"], row["pairs"]) for row in report["effects"]} == {
        "epochs": (10, 2),
        "activation": (100, 2),
    }
    assert {row["probability"] for row in report["probabilities"]} == {1}
    assert [run["status"] for run in report["runs"] if "broken" in run["run"]] == ["failed"]
    assert {"iqm.pdf", "curves-1.png", "effects.csv"} <= {Path(file).name for file in report["files"]}
    with Path("report/effects.csv").open(newline="") as file:
        assert [row["value"] for row in csv.DictReader(file)] == ["2", f"'{HOSTILE}"]


def test_environments_count_equally_whatever_their_scale():
    for env, scores in (("small", (1, 0)), ("tiny", (0.1, 0)), ("huge", (0, 1e6))):
        for algorithm, score in zip(("ppo", "dqn"), scores, strict=True):
            fake_run(f"all/{env}-{algorithm}", score, env=env, algorithm=algorithm)

    report = cli_json("report", "all")

    assert [(row["setting"], row["iqm"]) for row in report["overall"]] == [("ppo", 2 / 3), ("dqn", 1 / 3)]


def test_a_real_run_is_reported_after_it_was_moved():
    run = train_tiny("ppo", "cartpole")
    shutil.move(run, "moved")

    assert cli_json("report", "moved")["summary"][0]["mean_return"] == run.mean_return
    assert "There is no run, experiment or tournament" in cli("report", "moved/policies").stderr


@pytest.mark.usefixtures("runs")
def test_the_page_shows_everything_as_text_and_needs_no_other_file(page):
    cli_json("tournament", "tictactoe", "random", "minimax", "--games=10", "--out=all/games")
    shutil.move(cli_json("report", "all")["page"], "alone.html")
    shutil.rmtree("all")

    page.goto(Path("alone.html").resolve().as_uri())

    text = page.inner_text("body")
    assert HOSTILE in text
    assert "is damaged" in text
    assert "1. minimax" in text
    assert page.evaluate("window.hacked") is None
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 500)") == [True] * 5
