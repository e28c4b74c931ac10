"""Grids and searches with real training, and the JobConfig files of kaesve/muzero."""

import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from helpers import (
    ROOT,
    SAMPLES,
    assert_same_state,
    background,
    cli,
    cli_json,
    metrics_of,
    record_of,
    wait_until,
)
from sample_jobs import GRID_JOB, KAESVE_MODEL_CONFIG, LONG_JOB, planned_runs, posix_only, write_job


@pytest.mark.parametrize("count", [2, 2.0, "2"])
def test_a_single_number_of_seeds_is_a_count_however_it_is_written(count):
    assert [run["seed"] for run in planned_runs(GRID_JOB | {"seeds": count, "grid": {}})] == [0, 1]


def test_a_secret_that_a_grid_varies_is_in_no_label_folder_name_or_report():
    Path("keyed.py").write_text("import gymnasium\ndef make(**_): return gymnasium.make('CartPole-v1')\n")
    grid = {"env_args.api_key": ["hunter2", "hunter3"], "env_args.has_key": [True]}

    result = cli_json(*write_job(GRID_JOB | {"env": "keyed.py:make", "seeds": 1, "grid": grid}), "--jobs", 1)
    report = cli_json("report", "out")

    texts = [Path(file).read_text() for file in report["files"] if file.endswith((".csv", ".md", ".html"))]
    assert "hunter" not in json.dumps([result, report, texts])
    assert [row["finished"] for row in report["summary"]] == [1, 1]
    assert result["runs"][0]["labels"]["env_args.has_key"] is True


def test_a_grid_is_the_product_of_its_axes_variants_and_seeds():
    Path("job.toml").write_text(
        'algorithm = ["ppo", "dqn"]\nenv = "mountaincar"\nseeds = 2\nflags = "--steps 1e3 --debug"\n'
        "[grid]\nhidden = [[8], [8, 8]]\nenv_args.max_episode_steps = [50]\n"
        '[variants.plain]\n[variants.wide]\nhidden = [99]\nflags = "--set gamma=0.5"\n'
    )

    runs = cli_json("experiment", "-c", "job.toml", "--dry-run")["runs"]

    assert len({run["run"] for run in runs}) == len(runs) == (2 * 2 + 2) * 2
    assert [run["seed"] for run in runs] == [0] * 6 + [1] * 6
    assert runs[5]["labels"] == {"variant": "wide", "algorithm": "dqn", "env_args.max_episode_steps": 50}
    assert {"--set=gamma=0.5", "--set=hidden=[99]", "--set=debug=true"} <= set(
        shlex.split(runs[5]["command"])
    )
    assert not Path("experiments").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": {"gamma": [0.9, 1.5]}}, "gamma=1.5: gamma should be between 0 and 1"),
        ({"grid": {"learnig_rate": [1]}}, "Did you mean learning_rate?"),
        ({"grid": {"gamma": 0.9}}, "should be a list of values or a range"),
        ({"grid": {"gamma": [0.9, 0.9]}}, "has a value twice"),
        ({"grid": {"gamma": {"low": 1, "high": 0}}}, "needs low below high"),
        ({"grid": {"gamma": {"low": 0.5, "high": 2}}}, "gamma should be between 0 and 1"),
        ({"grid": {f"setting{n}": list(range(10)) for n in range(30)}}, "the limit is 100,000"),
        ({"env": ["cartpole", "hex"]}, "hex is a turn-based game"),
        ({"unroll_steps": 4}, "unroll_steps has no effect without"),
        ({"seeds": [1, 1]}, "should all differ"),
        ({"seeds": 0}, "or a count from 1"),
        ({"algorithm": "bc", "data": "plant.csv"}, "A job cannot learn from a log"),
        ({"seed": 3}, "as seeds = [1, 2, 3]"),
        ({"flags": "--out elsewhere"}, "gives each run its seed and folder"),
        ({"variants": {"a": {}, "b": {}}}, "are the same run"),
        ({"tournament": {"env": "hex", "players": ["random", "first"]}}, "A tournament trains nothing"),
    ],
    ids=str,
)
def test_a_bad_job_is_refused_before_anything_is_written(change, message):
    result = cli(*write_job(GRID_JOB | change))

    assert result.exit_code == 2, result.stderr
    assert message in result.stderr
    assert not Path("out").exists()


@pytest.mark.usefixtures("in_this_process")
def test_the_printed_commands_make_the_same_runs_and_can_be_run_twice():
    data = GRID_JOB | {
        "env": f"{SAMPLES}:MaskedWalk",
        "seeds": [1],
        "grid": {"hidden": [[8, 4]], "preset": ["default"]},
    }
    words = shlex.split(cli(*write_job(data), "--commands").stdout)[1:]
    first = cli_json(*words)
    shutil.move("out", "by_hand")

    (run,) = cli_json(*write_job(data))["runs"]

    assert_same_state(run["run"], Path("by_hand", Path(first["run"]).name))
    assert cli_json(*words)["train_seconds"] == run["train_seconds"]
    assert "whose gamma is 0.99 and not 0.5" in cli(*words, "--set=gamma=0.5").stderr


@pytest.mark.usefixtures("in_this_process")
def test_a_job_may_grow_but_not_change():
    first = cli_json(*write_job(GRID_JOB))["runs"]
    grown = cli_json(*write_job(GRID_JOB | {"seeds": [3, 2, 1]}))["runs"]
    changed, shrunk = (
        cli(*write_job(GRID_JOB | {"seeds": [1, 2, 3], "gamma": 0.5})),
        cli(*write_job(GRID_JOB)),
    )

    assert [run for run in grown if run["seed"] < 3 and run not in first] == []
    assert [run["status"] for run in grown] == ["finished"] * 6
    assert changed.exit_code == 2
    assert "in which gamma was unset and not 0.5" in changed.stderr
    assert shrunk.exit_code == 2
    assert "2 runs that this one lacks" in shrunk.stderr


@pytest.mark.usefixtures("in_this_process")
def test_a_failed_run_is_reported_with_its_cause_and_the_others_continue():
    Path("plant.py").write_text(
        "import gymnasium\ndef make(bad):\n"
        "    return gymnasium.wrappers.TransformReward(gymnasium.make('CartPole-v1'), lambda r: float(bad))\n"
    )

    result = cli(
        *write_job(GRID_JOB | {"env": "plant.py:make", "seeds": 1, "grid": {"env_args.bad": ["nan", "1"]}}),
        "--json",
    )

    failed, finished = json.loads(result.stdout)["runs"]
    assert (result.exit_code, failed["status"], finished["status"]) == (1, "failed", "finished")
    assert "NaN" in failed["error"]
    assert failed["error"] in result.stderr


def has_trained_a_while(run):
    return (
        Path(run["run"], "metrics.jsonl").exists() and max(metrics_of(run["run"], "updates"), default=0) > 500
    )


@posix_only
@pytest.mark.usefixtures("in_this_process")
@pytest.mark.slow
def test_no_run_is_lost_or_repeated_when_a_worker_or_the_job_is_killed():
    data = LONG_JOB
    runs = planned_runs(data)

    def total_steps():
        return sum(
            max(metrics_of(run["run"], "updates"), default=0) for run in runs if has_trained_a_while(run)
        )

    def workers(process):
        """Return the worker processes, without the resource trackers beside them."""
        return [
            child
            for child in psutil.Process(process.pid).children()
            if "popen_loky" in " ".join(child.cmdline())
        ]

    with background(*write_job(data), "--jobs=1") as process:
        wait_until(total_steps)
        (killed,) = workers(process)
        killed.kill()
        reached = total_steps()
        wait_until(lambda: total_steps() > reached + 500)
        (orphan,) = workers(process)
        process.kill()
        orphan.wait(30)
    with background(*write_job(data), "--jobs=1") as process:
        reached = total_steps()
        wait_until(lambda: total_steps() > reached + 500)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.wait(30), "Interrupted and saved" in process.stderr.read()) == (1, True)
    assert "interrupted" in [record_of(run["run"])["status"] for run in runs if has_trained_a_while(run)]
    finished = cli_json(*write_job(data), "--jobs=1")["runs"]
    never_saved_early = write_job(data | {"checkpoint_seconds": 3600})
    reference = cli_json(*never_saved_early, "--jobs=1", "--out=uninterrupted")["runs"]

    for run, uninterrupted in zip(finished, reference, strict=True):
        assert_same_state(run["run"], uninterrupted["run"])
        logged = [row["step"] for row in metrics_of(run["run"]) if "updates" in row]
        assert logged == sorted(set(logged))


@pytest.mark.usefixtures("in_this_process")
def test_a_search_stops_poor_runs_early_and_confirms_its_best_on_fresh_seeds():
    data = {"algorithm": "ppo", "env": "cartpole", "steps": 5000, "eval_episodes": 10, "hidden": [16]}
    data |= {"num_envs": 16, "rollout_steps": 16, "epochs": 2, "eval_every": 1000}
    data |= {"grid": {"learning_rate": {"low": 1e-8, "high": 2e-2, "log": True}}}
    data |= {"search": {"trials": 12, "confirm_seeds": 2}}

    result = cli_json(*write_job(data))

    search, runs = result["search"], result["runs"]
    best = max((run for run in runs[:-2] if run["steps"] >= 5000), key=lambda run: run["mean_return"])
    assert (search["best"], search["search_return"]) == (best["labels"], best["mean_return"])
    assert record_of(runs[-1]["run"])["settings"]["learning_rate"] == search["best"]["learning_rate"]
    assert search["stopped_early"] == sum(run["steps"] < 5000 for run in runs) > 0
    assert [(run["seed"], run["mean_return"]) for run in runs[-2:]] == list(enumerate(search["returns"], 1))
    assert cli_json(*write_job(data)) == result
    assert "another job" in cli(*write_job(data | {"gamma": 0.9})).stderr


@pytest.mark.usefixtures("in_this_process")
def test_a_kaesve_grid_trains_each_combination():
    Path("model.json").write_text(json.dumps(KAESVE_MODEL_CONFIG))
    content = {"args": {"K": [1, 2]}, "net_args": {"dynamics_penalty": [0.5]}}
    job_config = {
        "name": "g",
        "experiment": "TRAIN_GRID",
        "output_dir": "R",
        "flags": "--game gym_MountainCar-v0",
    }
    write_job(job_config | {"ablations": {"base": {"config": "model.json"}, "content": content}})

    runs = cli_json("experiment", "-c", "job.json", "--gpu", "-1", "--set=learning_starts=8")["runs"]

    settings = [record_of(run["run"])["settings"] for run in runs]
    assert [run["labels"] for run in runs] == [{"K": k, "dynamics_penalty": 0.5} for k in (1, 2)]
    assert [(s["env"], s["unroll_steps"], s["consistency_weight"]) for s in settings] == [
        ("MountainCar-v0", k, 0.5) for k in (1, 2)
    ]
    assert Path(runs[0]["run"]).parent == Path("out/R/g")


def test_a_kaesve_tournament_takes_every_kind_of_player():
    Path("model.json").write_text(json.dumps(KAESVE_MODEL_CONFIG))
    blind = {"name": "BLIND_MUZERO", "config": {"file": "model.json", "refresh_freq": 3}}
    players = [{"name": "MUZERO", "config": "model.json"}, blind, {"name": "DETERMINISTIC", "config": None}]
    job_config = {
        "name": "t",
        "experiment": "CHECKPOINT_TOURNEY",
        "num_trials": 1,
        "num_repeat": 2,
        "players": players,
    }
    job_config |= {"environment": {"name": "GYM", "args": {"env_name": "CartPole-v1"}}}
    job_config |= {"checkpoint_resolution": 2, "return_data": True}
    assert "Train with this file first" in cli(*write_job(job_config)).stderr
    cli_json("train", "-c", "model.json", "--game=gym", "--run_name=first", "--set=learning_starts=8")

    standings = cli_json(*write_job(job_config))["tournament"]["standings"]

    assert sorted(row["steps"] or 0 for row in standings) == [0, 72, 72, 144, 144]
    assert all([len(actions) for actions in row["actions"]] == row["returns"] for row in standings)


def test_a_human_enters_a_tournament_and_a_finished_one_is_not_played_again():
    job_config = {
        "experiment": "TOURNEY",
        "num_trials": 1,
        "environment": {"name": "TICTACTOE", "args": {"n": 3}},
    }
    arguments = write_job(
        job_config | {"players": [{"name": "MANUAL"}, {"name": "RANDOM"}], "return_data": True}
    )

    played = cli(*arguments, "--json", typed="a1\nb1\nc1\na2\nb2\nc2\na3\nb3\nc3\n" * 20)

    assert len(json.loads(played.stdout)["tournament"]["matches"][0]["moves"]) == 2
    assert cli_json(*arguments) == json.loads(played.stdout)


def test_the_example_jobs_are_valid(monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    files = ("Configurations/JobConfigs/CartPoleAblations.json", "jobs/world_models.toml", "jobs/search.toml")

    assert [len(cli_json("experiment", "-c", file, "--dry-run")["runs"]) for file in files] == [12, 12, 0]
