"""A cached world model is used only while the environment and the policy are those it was fitted to."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import sample_games
from gymnasium import spaces
from helpers import cli, cli_json, explain_by_model, record_of, train_tiny

from whyrl.explanations.world_model.fitting import training
from whyrl.explanations.world_model.fitting.collection import collect_data
from whyrl.runs.tensor_files import read_header

SMALL = {"steps": 800, "model_updates": 150, "world_model": "dense", "ensemble_size": 2, "model_hidden": [8]}
SMALL |= {"calibration_episodes": 9, "draws": 2, "gamma": 1}
FLAGS = [f"--set={key}={json.dumps(value)}" for key, value in SMALL.items()]
SWITCH = """
import gymnasium, numpy as np, wages

class Switch(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, password=""):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.x = 0, self.np_random.uniform(-1, 1)
        return np.float32([self.x]), {}

    def step(self, action):
        self.time, self.x = self.time + 1, 0.8 * self.x
        return np.float32([self.x]), wages.WAGE * float(action), False, self.time == 8, {}
"""


@pytest.fixture
def set_wage(monkeypatch):
    """Return a function that edits a file that the environment imports, and unloads both modules."""

    def unload():
        for name in ("wages", "switch"):
            sys.modules.pop(name, None)

    def write(wage):
        Path("wages.py").write_text(f"WAGE = {wage}\n")
        unload()

    Path("switch.py").write_text(SWITCH)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(Path.cwd())
    write(1)
    yield write
    unload()


def gap_of_switching_on(agent, *flags):
    result = cli("explain", agent, "--step", 2, "--verify", "--json", "--method=model", *flags)
    answer = json.loads(result.stdout)
    return answer["return_gap"] * (1 if answer["action"] else -1), "Fitting" in result.stderr, answer


def test_editing_an_imported_file_refits_the_model_and_warns_of_stale_values(set_wage):
    run = train_tiny("dqn", "switch.py:Switch", steps=128, env_args={"password": "hunter2"})

    first, again = (
        gap_of_switching_on(run, *FLAGS),
        gap_of_switching_on(run, "--set=gamma=1", "--html=a.html"),
    )
    set_wage(-1)
    edited = gap_of_switching_on(run, "--set=gamma=1")

    assert [result[:2] for result in (first, again, edited)] == [
        (pytest.approx(1, abs=0.2), True),
        (pytest.approx(1, abs=0.2), False),
        (pytest.approx(-1, abs=0.2), True),
    ]
    assert ["stale_values" in result[2] for result in (first, edited)] == [False, True]
    assert "may not hold" in edited[2]["sentences"]["trust"][-1]
    for file in (*run.path.glob("explain-*"), Path("a.html")):
        assert b"hunter2" not in file.read_bytes()
        assert str(Path.cwd()).encode() not in file.read_bytes()


@pytest.mark.parametrize("has_fingerprint", [True, False])
def test_model_from_training_is_not_used_in_an_edited_environment(set_wage, has_fingerprint):
    model = {"model_updates_after_discovery": 200, "world_model": "dense"}
    run = train_tiny("causal-ppo", "switch.py:Switch", steps=128, **model)
    if not has_fingerprint:
        (run.path / "run.json").write_text(json.dumps(record_of(run.path) | {"fingerprint": None}))
    set_wage(-1)

    with pytest.MonkeyPatch.context() as patch:
        # Shorten the fit by patching, since giving any setting would rule out the run's model anyway.
        patch.setattr(training, "_UPDATES_BY_ROUND", (200,))
        patch.setattr(training, "collect_data", collect_fewer_steps)
        gap, fits, _ = gap_of_switching_on(run, "--set=gamma=1")

    assert (gap, fits) == (pytest.approx(-1, abs=0.2), True)


def collect_fewer_steps(context, _num_steps, *arguments, **keywords):
    return collect_data(context, 800, *arguments, **keywords)


def test_model_is_refitted_for_other_weights_with_the_same_step_count(set_wage):
    def fits(*flags):
        return gap_of_switching_on("agent.safetensors", *flags)[1]

    def replace_policy(seed):
        run = train_tiny("ppo", "switch.py:Switch", f"run{seed}", steps=64, seed=seed)
        shutil.copy(run.path / "policies/latest.safetensors", "agent.safetensors")

    replace_policy(0)
    assert [fits(*FLAGS, "--set=model_updates=1"), fits()] == [True, False]
    replace_policy(1)
    assert fits()


def test_model_of_format_1_is_refitted_once_with_its_own_settings(capsys):
    def fits():
        question = {"step": 0, "env_args": {"is_slippery": False}, "settings": {"model_folder": "cache"}}
        explain_by_model(lambda _: 1, "FrozenLake-v1", **question, progress=sys.stderr)
        return "Fitting" in capsys.readouterr().err

    # The first release wrote this file, with the settings that are expected below.
    shutil.copytree(Path(__file__).parent / "format_1_cache", "cache")

    assert [fits(), fits()] == [True, False]
    settings = read_header(Path("cache/explain-world-model.safetensors"))["cache_key"]["fit"]
    expected = {
        "steps": 400,
        "model_updates": 7,
        "model_seed": 3,
        "world_model": "dense",
        "model_hidden": [4],
    }
    assert {key: settings[key] for key in expected} == expected


class Lock(gymnasium.Env):
    """Key 1 leads through twelve doors, and any other ends the episode. At the last, key 1 pays the prize."""

    observation_space, action_space, prize = spaces.Discrete(13), spaces.Discrete(4), 1.0

    def reset(self, *, seed=None, options=None):
        self.door = 0
        return 0, {}

    def step(self, action):
        self.door += int(action == 1)
        return self.door, self.prize * (self.door == 12), bool(action != 1 or self.door == 12), False, {}


def test_an_edit_that_random_steps_never_reach_refits_the_model(monkeypatch):
    def gap():
        return explain_by_model(opener, Lock, step=11, why_not=0, settings=SMALL, progress=False).return_gap

    def opener(_):
        return 1

    before = gap()
    monkeypatch.setattr(Lock, "prize", -1.0)

    assert before > 0 > gap()


def test_model_is_refitted_when_a_function_acts_differently(set_wage, capsys):
    def fits(policy):
        settings = SMALL | {"model_folder": "cache", "model_updates": 1}
        explain_by_model(policy, "switch.py:Switch", step=0, settings=settings, progress=sys.stderr)
        return "Fitting" in capsys.readouterr().err

    assert [fits(lambda x: int(x[0] > edge)) for edge in (0, 0, 0.5)] == [True, False, True]  # noqa: B023


class Unseeded(gymnasium.Env):
    observation_space, action_space, wage = spaces.Box(0, 1, (1,)), spaces.Discrete(2), 1.0
    _starts = iter(np.random.default_rng(0).random((10**5, 1), np.float32))

    def reset(self, *, seed=None, options=None):
        return next(self._starts), {}

    def step(self, action):
        return np.float32([0]), self.wage * action, True, False, {}


def test_an_environment_that_ignores_its_seed_is_checked_on_new_steps(monkeypatch, capsys):
    def ask():
        explanation = explain_by_model(
            always, Unseeded, step=0, why_not=0, settings=SMALL | {"ensemble_size": 5}, progress=sys.stderr
        )
        return explanation.verdict, "Fitting" in capsys.readouterr().err

    def always(_):
        return 1

    first, again = ask(), ask()
    monkeypatch.setattr(Unseeded, "wage", -1.0)

    assert (first, again, ask()) == (("right", True), ("right", False), ("wrong", True))


def test_outdated_log_or_graph_gives_no_verdict(set_wage):
    x, action = np.random.default_rng(0).uniform(-1, 1, 900), np.arange(900) % 2
    np.savez("log.npz", obs=x, action=action, next_obs=0.8 * x, reward=action, terminated=0 * action)

    def ask(**settings):
        settings = SMALL | {"model_folder": "cache"} | settings
        settings = {key: value for key, value in settings.items() if value}
        explanation = explain_by_model(
            lambda _: 1, "switch.py:Switch", step=2, why_not=0, settings=settings, progress=False
        )
        return explanation.verdict

    log = str(Path("log.npz").absolute())
    assert ask(data=log, steps=None) == "right"
    assert str(Path.cwd()).encode() not in Path("cache/explain-world-model.safetensors").read_bytes()
    set_wage(-1)
    assert ask(data=log, steps=None) == "cannot tell"
    assert (
        ask(world_model="attention", graph={"observation'": ["observation"], "reward": []}) == "cannot tell"
    )


def test_search_with_stale_values_gives_no_verdict():
    run = train_tiny("alphazero", sample_games.TwoInARow, steps=16)
    question = "explain", run, "--step", 0, "--verify"
    before, record = cli_json(*question), record_of(run.path)
    record["fingerprint"]["steps"][-1] = record["fingerprint"]["steps"][0] = "0" * 16
    (run.path / "run.json").write_text(json.dumps(record))

    after = cli_json(*question)

    assert (before["cannot_tell_reason"], after["verdict"]) == (None, "cannot tell")
    assert "another game" in " ".join(after["sentences"]["why not"])
    assert after["verified"] == before["verified"]
