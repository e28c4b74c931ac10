"""Which runs a report treats as seeds of one configuration."""

import json
import shutil
from pathlib import Path

import pytest
from fake_runs import fake_experiment, fake_run
from helpers import train_tiny

import whyrl
from whyrl.core.version import FORMAT_VERSION
from whyrl.envs.inspection.fingerprint import STOCK_FINGERPRINT
from whyrl.experiments.report.comparison import Comparison
from whyrl.experiments.report.figures import short_names
from whyrl.experiments.report.sources import find_results
from whyrl.runs.saved_settings import parse_saved_settings

CUSTOM_ENV = "/envs.py:Own"


def compare(path="all"):
    return Comparison(find_results([Path(path)]).runs)


def finished_seeds_by(key, path="all"):
    return {row[key]: row["finished"] for row in compare(path).summary()}


def fake_grid(path, key, values, *, seeds=2, resolved=lambda value, seed: {}):
    """Write an experiment whose second value scores 10 more. `resolved` gives what the job did not choose."""
    runs = {}
    for index, value in enumerate(values):
        for seed in range(seeds):
            job_settings = {"algorithm": "ppo", "env": "cartpole", "steps": 20, "seed": seed, key: value}
            runs[f"{index}-{seed}"] = ({key: value}, job_settings)
            fake_run(f"{path}/{index}-{seed}", 10 * index + seed, **job_settings | resolved(value, seed))
    fake_experiment(path, runs)


def test_an_extended_run_is_separated_from_the_other_seeds():
    job_settings = {"algorithm": "ppo", "env": "cartpole", "steps": 128}
    for seed in range(3):
        train_tiny("ppo", "cartpole", f"all/{seed}", steps=128, seed=seed)
    fake_experiment("all", {str(seed): ({}, job_settings | {"seed": seed}) for seed in range(3)})
    assert finished_seeds_by("setting") == {"ppo": 3}

    whyrl.resume("all/0", steps=256, progress=False)

    assert finished_seeds_by("setting") == {"ppo": 2, "ppo, steps=256": 1}


@pytest.mark.parametrize(
    ("difference", "name"),
    [
        ({"steps": 40}, "steps=40"),
        ({"minutes": 1.5}, "minutes=1.5"),
        ({"changes": [{"step": 8, "settings": {"clip": 0.1}}]}, "changes=(clip=0.1 from step 8)"),
        ({"env_args": {"wind": True}}, "env_args.wind=true"),
    ],
)
def test_a_run_whose_settings_differ_from_its_jobs_gets_its_own_row_and_no_effect(difference, name):
    fake_grid(
        "all", "epochs", [1, 2], resolved=lambda value, seed: difference if (value, seed) == (2, 1) else {}
    )

    assert finished_seeds_by("setting")[f"epochs=2, {name}"] == 1
    assert [(row["effect"], row["pairs"]) for row in compare().effects()] == [(9.5, 1)]


def test_threads_and_logging_do_not_separate_runs():
    fake_grid("all", "epochs", [1], resolved=lambda _, seed: {"threads": 1 + seed, "debug": bool(seed)})

    assert finished_seeds_by("setting") == {"epochs=1": 2}


def test_a_run_that_has_not_begun_is_grouped_with_the_other_seeds():
    fake_grid("all", "epochs", [1])
    shutil.rmtree("all/0-1")

    assert [(row["finished"], row["runs"]) for row in compare().summary()] == [(1, 2)]


def fingerprinted(steps, source="one", **more):
    return {"fingerprint": {"steps": list(steps), "sources": {"envs.py": source}}, **more}


@pytest.mark.parametrize(
    ("env", "third", "counts"),
    [
        (CUSTOM_ENV, fingerprinted("ab"), [3]),
        (CUSTOM_ENV, fingerprinted("abx"), [2, 1]),
        (CUSTOM_ENV, fingerprinted("abc", "edited where random steps do not reach"), [2, 1]),
        (CUSTOM_ENV, fingerprinted("abc", env_changed_at=[8]), [2, 1]),
        (CUSTOM_ENV, {}, [2, 1]),
        (CUSTOM_ENV, {"fingerprint": {"steps": 3}}, [2, 1]),
        ("cartpole", {}, [3]),
    ],
)
def test_runs_are_pooled_only_if_their_environment_behaved_alike(env, third, counts):
    for seed, record in enumerate((fingerprinted("abc"), fingerprinted("abc"), third)):
        fake_run(f"all/{seed}", seed, seed=seed, env=env, record=record)

    assert sorted(finished_seeds_by("env").values(), reverse=True) == counts


def test_different_env_args_do_not_count_as_an_edit():
    for size in (1, 2):
        fake_run(
            f"all/{size}", size, env=CUSTOM_ENV, env_args={"size": size}, record=fingerprinted(str(size))
        )

    assert [(row["setting"], row["effect"]) for row in compare().effects()] == [("env_args.size", 1)]


def test_backups_and_repeats_of_a_seed_count_once():
    fake_run("all/a-early-backup", 0, seed=0, status="interrupted")
    fake_run("all/b", 5, seed=0)
    fake_run("all/c-repeat", 500, seed=0, threads=2)
    fake_run("all/d", 7, seed=1)

    assert [(row["runs"], row["finished"], row["mean_return"]) for row in compare().summary()] == [(2, 2, 6)]


def test_copies_of_an_experiment_or_of_its_runs_are_no_new_evidence():
    fake_grid("all/job", "epochs", [1, 2], seeds=3)
    alone = compare().effects()
    shutil.copytree("all/job/0-0", "all/loose")
    assert finished_seeds_by("setting") == {"epochs=1": 3, "epochs=2": 3}

    shutil.copytree("all/job", "all/backup")

    assert compare().effects() == alone


@pytest.mark.parametrize("values", [(0.99999, 0.999999), (1, "1"), (1, 1.0), (1e-3, 1.00001e-3)])
def test_close_values_have_names_of_their_own(values):
    fake_grid("all", "gamma", values)

    (effect,) = compare().effects()

    assert len(finished_seeds_by("setting")) == 2
    assert effect["value"] != effect["instead_of"]


def test_long_names_still_differ_in_a_figure():
    assert short_names([f"{'x' * 70}, gamma={gamma}" for gamma in (0.9, 1)]) == ["gamma=0.9", "gamma=1"]
    assert len(set(short_names(["x" * 70 + "a", "x" * 70 + "b"]))) == 2


@pytest.mark.parametrize(("key", "values"), [("algorithm", ["ppo", "dqn"]), ("preset", ["quick", "nature"])])
def test_runs_with_different_presets_are_confounded(key, values):
    fake_grid("all", key, values, resolved=lambda value, _: {"gamma": 0.9 if value == values[0] else 0.99})

    assert compare().effects() == []
    assert [(row["setting"], row["also_differ"]) for row in compare().confounded()] == [(key, ["gamma"])]


def test_a_variant_stands_for_all_that_it_sets():
    runs = {}
    for score, (name, width) in enumerate((("narrow", 8), ("wide", 64))):
        job_settings = {
            "algorithm": "ppo",
            "env": "cartpole",
            "seed": 0,
            "hidden": [width],
            "batch_size": width,
        }
        runs[name] = ({"variant": name}, job_settings)
        fake_run(f"all/{name}", score, **job_settings)
    fake_experiment("all", runs)

    assert [(row["value"], row["effect"]) for row in compare().effects()] == [("wide", 1)]


def test_real_runs_are_separated_when_their_environment_gives_other_rewards(monkeypatch):
    Path("report_prize.py").write_text("PRIZE = 1.0")
    Path("report_lever.py").write_text(
        "import gymnasium as gym, report_prize\n"
        "class Lever(gym.Env):\n"
        "    observation_space = action_space = gym.spaces.Discrete(2)\n"
        "    def reset(self, *, seed=None, options=None): return 0, {}\n"
        "    def step(self, action): return 0, report_prize.PRIZE, True, False, {}\n"
    )
    for seed in range(3):
        if seed == 2:
            monkeypatch.setattr("report_prize.PRIZE", 5.0)
        train_tiny("ppo", "report_lever.py:Lever", f"all/{seed}", steps=64, seed=seed)

    assert {(row["finished"], row["mean_return"]) for row in compare().summary()} == {(2, 1), (1, 5)}


def test_an_edit_that_the_user_accepted_separates_nothing():
    runs = {str(seed): ({}, {"algorithm": "ppo", "env": CUSTOM_ENV, "seed": seed}) for seed in range(2)}
    for seed, source in enumerate(("before", "after")):
        fake_run(f"all/{seed}", seed, seed=seed, env=CUSTOM_ENV, record=fingerprinted("abc", source))
    fake_experiment("all", runs, accepted_runs=["0"])

    assert finished_seeds_by("env") == {CUSTOM_ENV: 2}


def test_a_run_of_format_1_is_pooled_with_a_later_seed():
    old = json.loads((Path(__file__).parents[1] / "format_1/ppo/run.json").read_text())
    fake_run("all/old", 1, **old["settings"] | {"seed": 1})
    new = parse_saved_settings(old, Path()).to_dict() | {"seed": 2}
    fake_run("all/new", 2, record={"format_version": FORMAT_VERSION, "fingerprint": STOCK_FINGERPRINT}, **new)

    assert finished_seeds_by("setting") == {"ppo": 2}
