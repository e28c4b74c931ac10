"""Fuzzing: any input gives a result or a clear error. WHYRL_FUZZ=100 tries 100 times as many inputs."""

import copy
import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import sample_envs
from helpers import ROOT, TINY, cli, train_tiny

import whyrl
from whyrl.catalog.algorithms import ALGORITHMS
from whyrl.causal.logs.steps import LoggedSteps
from whyrl.config.log_settings import LogSettings
from whyrl.data.logs.log import read_log
from whyrl.evaluation.setup import EvalSetup
from whyrl.runs.tensor_files import read_arrays, write_arrays
from whyrl.simulation.actions import NamedActions
from whyrl.training.run_setup import resolve_setup
from whyrl.training.user_settings import merge_user_settings

EFFORT = int(os.environ.get("WHYRL_FUZZ", "1"))
ODD_VALUES = [
    *(None, True, 0, -1, 1, 3, 0.5, 10**9, 10**30, -1e300, float("nan"), float("inf")),
    *("", " ", "x", "50%", "1e3", "\0", "é\ud800", "a:b", "../x", "x" * 5000),
    *([], [[]], [None], [1, 1], [[0, 1], [0, 2]], ["x"], [10**9], {}, {"": 1}, {"low": 1}, {"a": {"b": []}}),
]
ODD_TEXT = [*",;\t\"'\n\r\0=[]()-.e0179 xé²٣", "nan", "inf", "1e999", "9" * 5000, "next_", "\ufeff"]


def key_paths(data, path=()):
    if not isinstance(data, dict | list):
        return
    for key, child in data.items() if isinstance(data, dict) else enumerate(data):
        yield (*path, key)
        yield from key_paths(child, (*path, key))


def mutated(data, count):
    """Yield copies of JSON data, each with one value replaced or removed."""
    rng, paths = random.Random(0), list(key_paths(data))
    for _ in range(count * EFFORT):
        parent = changed = copy.deepcopy(data)
        *path, last = rng.choice(paths)
        for key in path:
            parent = parent[key]
        parent[last] = rng.choice(ODD_VALUES)
        print(*path, last, "=", ascii(parent[last])[:40])  # for the report of a failure
        if rng.random() < 0.1:
            del parent[last]
            print("removed")
        yield changed


def mangled(text, count):
    """Yield copies of the text, each with a few characters replaced by junk."""
    rng = random.Random(0)
    for _ in range(count * EFFORT):
        start, junk = rng.randrange(len(text)), "".join(rng.choices(ODD_TEXT, k=rng.randrange(3)))
        changed = text[:start] + junk + text[start + rng.randrange(4) :]
        print(ascii(changed)[:300])
        yield changed


def assert_some_are_refused(inputs, read):
    """Assert that some inputs are read, and that the rest raise an InputError of a readable length."""
    outcomes = set()
    for candidate in inputs:
        try:
            read(candidate)
            outcomes.add("read")
        except whyrl.InputError as error:
            outcomes.add("refused" if 10 < len(str(error)) < 6000 else str(error))
    assert outcomes == {"read", "refused"}


def run_cli(*words):
    """Run a command, and raise InputError if it refuses its input. Any other failure fails the test."""
    result = cli(*words)
    assert result.exit_code in (0, 2), f"bad input should exit with status 2: {result.stderr}"
    if result.exit_code == 2:
        raise whyrl.InputError(result.stderr)


def write_json(name, data):
    Path(name).write_text(json.dumps(data))
    return Path(name)


@pytest.mark.parametrize("algorithm", TINY)
def test_fuzzed_settings(algorithm):
    env = "pendulum" if ALGORITHMS[algorithm].needs_continuous_action else "cartpole"
    all_settings = resolve_setup({"algorithm": algorithm, "env": env}).settings.to_dict()

    assert_some_are_refused(
        mutated(all_settings, 100),
        lambda data: resolve_setup(merge_user_settings([write_json("a.json", data)], {})),
    )


def test_fuzzed_jobs():
    job = {
        "name": "a",
        "algorithm": ["ppo"],
        "env": "cartpole",
        "seeds": [1, 2],
        "flags": "--debug",
        "jobs": 2,
    }
    job |= {"grid": {"gamma": [0.9, 1], "env_args": {"max_episode_steps": [5]}}}
    job |= {"variants": {"v": {"hidden": [8], "labels": {"a": 1}, "grid": {"epochs": [1]}}}}
    search = {
        "env": "cartpole",
        "grid": {"gamma": {"low": 0.5, "high": 1.0, "log": True}},
        "search": {"trials": 3},
    }
    games = {
        "tournament": {"env": "hex", "env_args": {"boardsize": 3}, "players": ["first", "mcts:5"], "games": 2}
    }

    assert_some_are_refused(
        [*mutated(job, 60), *mutated(search, 30), *mutated(games, 30), job],
        lambda data: run_cli("experiment", "-c", write_json("job.json", data), "--dry-run"),
    )


@pytest.mark.parametrize("file", ["JobConfigs/CartPoleAblations.json", "ModelConfigs/MuzeroCartpole.json"])
def test_fuzzed_kaesve_files(file):
    shutil.copytree(ROOT / "examples/Configurations", "Configurations")

    def read(data):
        write_json(f"Configurations/{file}", data)
        run_cli("experiment", "-c", "Configurations/JobConfigs/CartPoleAblations.json", "--dry-run")

    assert_some_are_refused(mutated(json.loads(Path("Configurations", file).read_text()), 40), read)


def test_fuzzed_run_json():
    run = train_tiny("dqn", "cartpole", "intact", steps=64).path
    record = json.loads((run / "run.json").read_text())

    def read(data):
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree(run, "run")
        write_json("run/run.json", data)
        run_cli("eval", "run", "--episodes=1")
        run_cli("resume", "run", "--steps=72")

    without_settings = record | {"settings": None, "versions": None}
    inputs = [data | {"settings": record["settings"]} for data in mutated(without_settings, 20)]
    assert_some_are_refused([*inputs, *mutated(record, 30)], read)


def test_every_result_in_run_json_is_refused_by_name_if_it_has_the_wrong_type():
    run = train_tiny("dqn", "cartpole", "run", steps=64)
    record = json.loads((run.path / "run.json").read_text())

    for key in run.to_dict():
        write_json("run/run.json", record | {key: [[0, 1]]})
        with pytest.raises(whyrl.InputError, match=f"run.json is damaged .*its {key} has the wrong type"):
            whyrl.resume(run, steps=72, progress=False)


@pytest.mark.parametrize("file", ["policies/best.safetensors", "checkpoint.safetensors"])
@pytest.mark.slow
def test_fuzzed_safetensors_files(file):
    run = train_tiny("ppo", sample_envs.MaskedWalk, "intact", steps=72).path
    (arrays, header), rng = read_arrays(run / file), random.Random(0)
    del header["checksum"]

    def mutated_arrays():
        for _ in range(30 * EFFORT):
            name = rng.choice(sorted(arrays))
            old = arrays[name]
            new = rng.choice([old[None], np.zeros(0), np.zeros(3, np.uint8), old * 0, np.full_like(old, 99)])
            print(name, "=", new.dtype, new.shape, new.ravel()[:1])
            yield arrays | {name: new}, header

    def read(content):
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree(run, "run")
        write_arrays(Path("run", file), *content)
        run_cli(
            *(["eval", "run", "--episodes=1"] if "policies" in file else ["resume", "run", "--steps=132"])
        )

    assert_some_are_refused([*((arrays, data) for data in mutated(header, 30)), *mutated_arrays()], read)


def test_a_report_survives_fuzzed_metrics(monkeypatch):
    monkeypatch.setattr("whyrl.experiments.report.document.ReportDocument.add_figure", lambda *_, **__: None)
    run = train_tiny("ppo", "cartpole", steps=128, eval_every=64).path
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines() if "eval_" in line]

    for changed in mutated(rows, 12):
        (run / "metrics.jsonl").write_text("\n".join(map(json.dumps, changed)))
        assert cli("report", "run").exit_code == 0


def test_fuzzed_csv_logs():
    log = "x,valve,action,next_x,next_valve,reward,done\n1.5,shut,0,2.5,open,0.5,0\n2,open,1,1,shut,-1,1\n"

    def read(text):
        Path("log.csv").write_text(text, encoding="utf-8")
        LoggedSteps(read_log("log.csv", LogSettings())).transitions()

    assert_some_are_refused(mangled(log, 200), read)


@pytest.mark.parametrize(
    ("env", "move"), [("tictactoe", "b2"), ("openspiel:tic_tac_toe", "1,1"), ("pendulum", "0.5")]
)
def test_play_survives_fuzzed_moves(env, move):
    typed = "\n".join(mangled(f"{move} ", 60))
    opponent = [] if env == "pendulum" else ["--p2=first"]

    result = cli("play", env, "--p1=human", *opponent, typed=f"{typed}\n")

    assert result.exit_code == 0


@pytest.mark.parametrize("action", ["valve[0]=0.5, gear.0=-1", "[0, 1, 1, 0.5, 3]"])
def test_fuzzed_why_not_actions(action):
    actions = NamedActions.from_setup(EvalSetup("random", sample_envs.everything, {}, {}))
    chosen, legal = np.zeros(actions.layout.width, np.float32), np.ones(actions.layout.mask_size, bool)

    assert_some_are_refused(mangled(action, 300), lambda text: actions.parse(text, chosen, legal))
