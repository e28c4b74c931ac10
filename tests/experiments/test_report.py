"""The numbers, files and page of `whyrl report`."""

import csv
import json
import re
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from fake_runs import fake_experiment, fake_run, without_figures
from helpers import cli, cli_json, train_tiny
from scipy import stats

import whyrl
from whyrl.experiments.report import figures, statistics
from whyrl.experiments.report.comparison import Comparison
from whyrl.experiments.report.sources import find_results

HOSTILE = '=</script><img src=x onerror="window.hacked=1">$\\frac$'


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_interquartile_mean_is_the_trimmed_mean_and_strata_count_equally():
    rng = np.random.default_rng(0)
    sample = [rng.normal(0, 1, 11), rng.normal(50, 3, 11)]

    assert statistics.interquartile_mean(sample).value == pytest.approx(stats.trim_mean(sample, 0.25, None))
    assert statistics.interquartile_mean([np.zeros(2), np.ones(10)]).value == pytest.approx(0.5)
    assert statistics.interquartile_mean([np.array([3.0])]) == (3, None, None)


def test_the_probability_of_improvement_counts_wins_and_half_of_ties():
    rng = np.random.default_rng(0)
    sample, baseline = [[rng.integers(shift, 6, size).astype(float) for size in (7, 12)] for shift in (1, 0)]

    probability = statistics.probability_of_improvement(sample, baseline)

    win_rates = [
        np.mean(a[:, None] > b) + np.mean(a[:, None] == b) / 2 for a, b in zip(sample, baseline, strict=True)
    ]
    assert probability.value == pytest.approx(np.mean(win_rates))
    assert probability.low < probability.value < probability.high


@pytest.fixture
def sample_runs():
    for seed in range(3):
        for epochs in (1, 2):
            for name, bonus in (("tanh", 0), (HOSTILE, 100)):
                score = seed + 10 * epochs + bonus
                fake_run(f"all/{score}", score, seed=seed, epochs=epochs, activation=name)
    fake_run("all/deeper/stopped", 9999, status="interrupted", seed=3, epochs=1, activation="tanh")
    fake_run("all/broken", 0)
    Path("all/broken/run.json").write_text("{")


@pytest.mark.usefixtures("sample_runs")
def test_configurations_are_grouped_and_ranked_and_the_effect_of_each_setting_is_found():
    report = cli_json("report", "all", "all/10", "--out=report", "--pdf")

    assert len(report["runs"]) == 14
    scored = [row for row in report["summary"] if row["finished"]]
    assert [(row["iqm"], row["finished"], row["runs"]) for row in scored] == [
        (121, 3, 3), (111, 3, 3), (21, 3, 3), (11, 3, 4)
    ]  # fmt: skip
    assert {row["setting"]: (row["effect"], row["pairs"]) for row in report["effects"]} == {
        "epochs": (10, 2),
        "activation": (100, 2),
    }
    assert {row["probability"] for row in report["probabilities"]} == {1}
    assert [run["status"] for run in report["runs"] if "broken" in run["run"]] == ["failed"]
    assert {"iqm.pdf", "curves-1.png", "effects.csv"} <= {Path(file).name for file in report["files"]}
    assert [row["value"] for row in read_csv("report/effects.csv")] == ["2", f"'{HOSTILE}"]


@without_figures
def test_environments_count_equally_whatever_their_scale():
    for env, scores in (("small", (1, 0)), ("tiny", (0.1, 0)), ("huge", (0, 1e6))):
        for algorithm, score in zip(("ppo", "dqn"), scores, strict=True):
            fake_run(f"all/{env}-{algorithm}", score, env=env, algorithm=algorithm)

    report = cli_json("report", "all")

    assert [row["setting"] for row in report["overall"]] == ["ppo", "dqn"]
    assert [row["iqm"] for row in report["overall"]] == pytest.approx([2 / 3, 1 / 3])


@without_figures
def test_a_real_run_is_reported_after_it_was_moved():
    run = train_tiny("ppo", "cartpole")
    shutil.move(run, "moved")

    assert cli_json("report", "moved")["summary"][0]["mean_return"] == run.mean_return
    assert "There is no run, experiment or tournament" in cli("report", "moved/policies").stderr


@without_figures
def test_the_statistics_are_of_the_chosen_checkpoint_and_say_so():
    fake_run("all/peaks", 100, curve=[(10, 100), (20, 1)], gamma=0.9)
    fake_run("all/steady", 50, curve=[(10, 40), (20, 45)], gamma=0.99)
    fake_run("all/unknown", 70, curve=[(10, 70)], gamma=0.99, seed=1)

    best, last = cli_json("report", "all"), cli_json("report", "all", "--checkpoint=last")

    assert (best["checkpoint"], [row["iqm"] for row in best["overall"]]) == ("best", [100, 60])
    assert (last["checkpoint"], [row["iqm"] for row in last["overall"]]) == ("last", [45, 1])
    assert (best["effects"][0]["effect"], last["effects"][0]["effect"]) == (-40, 44)
    assert last["runs"][-1]["status"] == "not evaluated"
    assert {row["checkpoint"] for row in read_csv("all/report/summary.csv")} == {"last"}
    page = Path("all/report/report.html").read_text()
    assert ("last checkpoints" in page, "best checkpoint" in page) == (True, False)


@without_figures
def test_curves_and_the_resolved_settings_that_differ_are_written_as_csv():
    fake_run("all/a", 8, seed=3, gamma=0.5, clip_range=0.2, frame_stack=2)
    fake_run("all/b", 6, algorithm="dqn", gamma=0.9, frame_stack=2)

    report = cli_json("report", "all")

    curve = [row for row in read_csv("all/report/curves.csv") if row["seed"] == "3"]
    assert [(row["step"], row["train_seconds"], row["eval_return"]) for row in curve] == [
        ("10", "1.0", "4.0"), ("20", "2.0", "8.0")
    ]  # fmt: skip
    ppo, dqn = read_csv("all/report/settings.csv")
    assert (ppo["gamma"], dqn["gamma"], ppo["clip_range"], dqn["clip_range"]) == ("0.5", "0.9", "0.2", "")
    assert "frame_stack" not in ppo
    assert report["settings"][1]["values"]["gamma"] == 0.9


@without_figures
def test_actors_are_a_difference_and_shared_arguments_are_in_a_figures_title():
    for actors in (0, 2):
        fake_run(f"all/{actors}", 8, algorithm="dqn", actors=actors, env_args={"size": 5})

    with mock.patch.object(figures, "learning_curves") as learning_curves:
        report = cli_json("report", "all")

    assert [row["setting"] for row in report["runs"]] == ["dqn, actors=0", "dqn, actors=2"]
    assert learning_curves.call_args.args[0] == "cartpole (size=5)"


@without_figures
def test_a_secret_argument_is_in_no_title_or_file_and_still_keeps_runs_apart():
    for score, key in enumerate(["hunter2", "hunter3"]):
        fake_run(f"all/{score}", score, env_args={"api_key": key, "logins": [{"password": "hunter4"}]})

    with mock.patch.object(figures, "learning_curves") as learning_curves:
        report = cli_json("report", "all")

    assert [row["finished"] for row in report["summary"]] == [1, 1]
    texts = [learning_curves.call_args.args[0], *(Path(file).read_text() for file in report["files"])]
    assert "hunter" not in json.dumps([report, texts])


@without_figures
def test_a_panel_names_the_opponents_in_a_game():
    def title_with(name, *opponents):
        fake_run(f"all/{name}", 1, env="connect-four", algorithm=name)
        row = {"step": 20, "train_seconds": 2, "eval_return": 1} | {f"points/{each}": 1 for each in opponents}
        Path("all", name, "metrics.jsonl").write_text(json.dumps(row) + "\n")
        with mock.patch("whyrl.experiments.report.document.ReportDocument.add_panel") as add_panel:
            cli_json("report", "all", "--panel=3.25x2.4")
        return add_panel.call_args.args[1].axes[0].get_title()

    assert title_with("muzero", "random", "mcts:100") == "connect-four\nagainst mcts:100, random"
    assert title_with("alphazero", "random") == "connect-four\nagainst opponents that differ"


def test_curves_differ_without_colour():
    curves = {str(number): [np.ones((3, 1))] for number in range(4)}

    lines = figures.panel("env", curves, size=(4, 3), x_axis="steps").axes[0].lines

    assert len({line.get_linestyle() for line in lines}) == len({line.get_marker() for line in lines}) == 4


def test_a_panel_has_its_size_and_truetype_fonts():
    fake_run("all/a", 8, gamma=0.5)

    cli_json("report", "all", "--panel=127x63.5mm", "--x-axis=seconds")

    pdf = Path("all/report/panel-1.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 (\S+) (\S+) \]", pdf).groups() == (b"360", b"180")
    assert (b"/FontFile2" in pdf, b"/Type3" in pdf) == (True, False)
    for flag in ("--panel=3", "--panel=0x2", "--panel=300x200", "--checkpoint=mean", "--x-axis=steps"):
        assert flag.partition("=")[0] in cli("report", "all", flag).stderr
    with pytest.raises(whyrl.InputError, match="does not fit"):
        figures.panel("env", {"long name " * 5: [np.ones((3, 1))]}, size=(1.5, 3), x_axis="steps")


@without_figures
def test_the_best_checkpoint_and_the_last_evaluation_are_both_shown():
    fake_run("all/a", -104, seed=0, curve=[(10, -100), (20, -360)])
    fake_run("all/b", -104, seed=1, curve=[(10, -380)])

    (row,) = cli_json("report", "all")["summary"]

    assert (row["mean_return"], row["last_return"]) == (-104, -370)
    headings, cells = (re.split(r"\s\s+", line) for line in cli("report", "all").stdout.splitlines()[1:3])
    assert {("best", "-104.0"), ("last", "-370.0")} <= set(zip(headings, cells, strict=True))
    curves = [run.curve for run in find_results([Path("all")]).runs]
    for axes in figures.learning_curves("env", {"ppo": curves}).axes:
        assert axes.lines[0].get_ydata()[-1] == -370


def test_a_long_curve_is_downsampled_and_keeps_its_ends():
    fake_run("run", 0, curve=[(step, step % 7) for step in range(20_004)])

    (run,) = find_results([Path("run")]).runs

    assert 2000 < run.curve.shape[1] < 4100
    assert run.curve[0, [0, -1]].tolist() == [0, 20_003]
    assert np.ptp(np.diff(run.curve[0, :-1])) == 0


@pytest.mark.parametrize(
    ("record", "settings", "note"),
    [
        ({"cut_episodes": 2}, {}, "cut"),
        ({"cut_episodes": 0}, {}, None),
        ({}, {}, "may be cut at 10,000 steps"),
        ({}, {"max_episode_steps": 50}, None),
        ({}, {"env": "cartpole"}, None),
        ({}, {"env": "FrozenLake-v1"}, None),
    ],
)
@without_figures
def test_a_score_that_was_or_may_be_truncated_is_marked(record, settings, note):
    fake_run("run", 1, record=record, **{"env": "/envs.py:Long"} | settings)

    assert Comparison(find_results([Path("run")]).runs).summary()[0]["cut"] == note
    assert note is None or f"1 ({note})" in cli("report", "run").stdout


@without_figures
def test_an_untrusted_run_is_reported_without_importing_its_code():
    Path("untrusted.py").write_text("open('imported', 'w').close()")
    file = Path("untrusted.py").resolve()
    for seed, name in enumerate(
        (f"{file}:Env", "untrusted:Env", "untrusted:Env-v0", f"<python>/../{file}:Env")
    ):
        fake_run(f"all/{seed}", 1, seed=seed, env=name, encoder=name, algorithm=name, start_from=name)
    fake_experiment("all/job", {"planned": ({}, {"algorithm": "ppo", "env": f"{file}:Env", "seed": 0})})

    assert len(cli_json("report", "all")["runs"]) == 5
    assert not Path("imported").exists()


@without_figures
def test_a_tournament_of_a_few_episodes_has_no_interval():
    cli_json("tournament", "cartpole", "random", "first", "--games=3", "--out=few")

    results = json.loads(Path("few/tournament.json").read_text())
    standings = [row | {"interval": [1, 2]} for row in results["standings"]]
    Path("few/tournament.json").write_text(
        json.dumps(results | {"format_version": 1, "standings": standings})
    )

    assert "takes 30 episodes" in cli("report", "few").stdout
    assert "random" in (text := Path("few/report/tournament-1.csv").read_text())
    assert text.splitlines()[1].endswith(",,")


@pytest.mark.usefixtures("sample_runs")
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
