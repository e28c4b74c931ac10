"""The checks on resuming: edited environments, changed machines, and whether the resume is exact."""

import contextlib
import json
import sys
from pathlib import Path

import habits
import pytest
import sample_envs
import torch
from helpers import TINY, ctrl_c_at, metrics_of, record_of, state_of, train_tiny

import whyrl
from whyrl.agents.ppo.agent import PPO
from whyrl.core.seeding import derive_seed
from whyrl.envs.inspection.fingerprint import source_digests
from whyrl.runs.tensor_files import read_header

PLANT = """
from habits import Cue
import {name}_rules as rules

class Plant(Cue):
    def reward(self, action):
        return rules.reward(self, action)
"""


@pytest.fixture
def plant(tmp_path):
    """A function that sets the reward, in a file that the environment imports, and returns the env's name."""
    name = f"plant_{tmp_path.name[-12:]}"

    def write(reward):
        Path(f"{name}.py").write_text(PLANT.format(name=name))
        Path(f"{name}_rules.py").write_text(f"def reward(env, action):\n    return {reward}\n")
        for module in (name, f"{name}_rules"):
            sys.modules.pop(module, None)
        return f"{name}.py:Plant"

    sys.dont_write_bytecode, before = True, sys.dont_write_bytecode
    yield write
    sys.dont_write_bytecode = before


def test_after_an_edit_the_best_is_scored_again_and_the_replay_is_dropped(plant, caplog):
    train_tiny("dqn", plant("10.0"), steps=256, buffer_size=1000)
    plant("-1.0")

    run = whyrl.resume("run", steps=384, progress=False)

    assert "the environment has changed" in caplog.text
    assert (run.exact, record_of(run)["env_changed_at"]) == (False, [256])
    assert read_header(run.path / "policies/best.safetensors")["evaluation"] == -5
    assert state_of(run)["training/agent/replay/table/reward"].tolist() == [-1] * 128


def test_an_edit_that_random_steps_miss_is_found_by_the_best_policy(plant):
    seed = derive_seed(0, "periodic evaluation")
    train_tiny("ppo", plant("1.0"), steps=64)
    plant(f"1.0 - (env.np_random_seed == {seed})")

    assert record_of(whyrl.resume("run", steps=128, progress=False))["env_changed_at"] == [64]


def test_adding_a_comment_keeps_a_resume_exact(plant):
    train_tiny("ppo", plant("float(action)"), steps=64)
    plant("float(action)  # for each step")

    assert whyrl.resume("run", steps=128, progress=False).exact


def test_train_with_resume_refuses_a_finished_run_whose_environment_was_edited(plant):
    options = {"steps": 64, "settings": TINY["ppo"], "out": "run", "resume": True, "progress": False}
    assert whyrl.train("ppo", plant("1.0"), **options) == whyrl.train("ppo", plant("1.0"), **options)

    with pytest.raises(whyrl.InputError, match="earlier version of this environment"):
        whyrl.train("ppo", plant("2.0"), **options)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (habits.Wears, {}, "keep something from earlier episodes"),
        (sample_envs.IgnoresItsSeed, {}, "approximate"),
        (habits.Cue, {"threads": 2}, "it has 2 threads, and had 1"),
    ],
)
def test_a_resume_that_may_differ_is_not_called_exact_then_or_later(env, settings, message, caplog):
    train_tiny("ppo", env, steps=64)

    assert not whyrl.resume("run", steps=128, settings=settings, progress=False).exact
    assert message in caplog.text
    assert not whyrl.resume("run", steps=192, progress=False).exact


def test_a_resume_after_an_edit_of_the_encoder_is_approximate(caplog):
    Path("edited_encoder.py").write_text("from sample_networks import Moody as Encoder\n")
    train_tiny("ppo", "cartpole", steps=64, encoder="edited_encoder.py:Encoder")
    assert whyrl.resume("run", steps=128, progress=False).exact
    Path("edited_encoder.py").write_text("from sample_networks import Moody as Encoder\nSCALE = 2\n")

    assert not whyrl.resume("run", steps=192, progress=False).exact
    assert "the source of its encoder has been edited" in caplog.text


def test_a_resume_with_other_software_is_not_called_exact():
    record = record_of(train_tiny("ppo", "cartpole", steps=64))
    Path("run/run.json").write_text(json.dumps(record | {"versions": record["versions"] | {"torch": "2.0"}}))

    assert not whyrl.resume("run", steps=128, progress=False).exact


@pytest.mark.parametrize("update", [1, 7, 8, 16])
def test_a_stop_at_any_update_loses_no_row_of_metrics(update):
    straight = train_tiny("ppo", "cartpole", "a", steps=256, log_steps=64)
    with ctrl_c_at(PPO, "update", call=update):
        train_tiny("ppo", "cartpole", "b", steps=256, log_steps=64)

    assert metrics_of(whyrl.resume("b", progress=False), "loss") == metrics_of(straight, "loss")
    assert list(metrics_of(straight, "loss")) == [64, 128, 192, 256]


def test_a_moved_environment_is_reported_and_can_be_named_again(plant):
    name = plant("1.0")
    train_tiny("ppo", name, steps=64)
    Path(name.partition(":")[0]).rename("moved.py")

    with pytest.raises(
        whyrl.InputError, match=r"There is no file .*If a run recorded it there and it has moved.*--env"
    ):
        whyrl.resume("run", steps=128, progress=False)
    assert whyrl.resume("run", steps=128, env="moved.py:Plant", progress=False).mean_return == 5
    assert whyrl.evaluate("run", episodes=1).returns == [5]


def test_a_gpus_generator_is_seeded_and_saved_and_its_run_is_never_exact(monkeypatch):
    """The device is faked by the CPU, and its generator by a list of states."""
    states = [torch.zeros(1, dtype=torch.uint8)]
    fakes = {
        "device_count": lambda: 1,
        "device": lambda _: contextlib.nullcontext(),
        "manual_seed": lambda seed: states.append(torch.tensor([seed % 251], dtype=torch.uint8)),
        "get_rng_state": lambda *_: states[-1],
        "set_rng_state": lambda state, *_: states.append(state),
    }
    for name, function in fakes.items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr("whyrl.nets.network.torch_device", lambda _: torch.device("cpu"))

    run = train_tiny("ppo", "cartpole", steps=64, gpu=0)
    saved = state_of(run)["cuda_rng"].tolist()
    monkeypatch.setattr(torch.cuda, "manual_seed", lambda _: None)
    resumed = whyrl.resume(run, steps=128, progress=False)

    assert saved == state_of(resumed)["cuda_rng"].tolist() == [derive_seed(0, "torch") % 251] != [0]
    assert states[-1].tolist() == [0]  # The caller's state is restored.
    assert not run.exact
    assert not resumed.exact


def test_only_the_files_that_an_environment_imports_count_as_its_source():
    files = {
        "env.py": "import numpy, rules\nfrom parts.valve import Valve",
        "rules.py": "",
        "plots.py": "",
        "parts/__init__.py": "",
        "parts/valve.py": "from . import seal",
        "parts/seal.py": "",
        "parts/unused.py": "",
    }
    Path("parts").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)

    assert set(source_digests("env.py:Env")) == set(files) - {"plots.py", "parts/unused.py"}
    assert set(source_digests("parts.valve:Valve")) == {
        "parts/__init__.py",
        "parts/valve.py",
        "parts/seal.py",
    }


def test_eval_message_that_the_best_was_chosen_in_another_environment(plant, caplog):
    train_tiny("ppo", plant("1.0"), steps=64)
    whyrl.evaluate("run", episodes=1)
    assert "has changed" not in caplog.text

    plant("2.0")
    assert whyrl.evaluate("run", episodes=1).returns == [10]
    assert "has changed" in caplog.text
