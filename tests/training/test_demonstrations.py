"""Starting from a controller: what is recorded, what is learned from it, and what is refused."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import (
    assert_same_state,
    cli,
    cli_json,
    ctrl_c_at,
    metrics_of,
    state_of,
    tiny_flags,
    train_tiny,
)
from sample_goals import BitFlip, PointMass

import whyrl
from whyrl.agents.dqn.losses import imitation_loss
from whyrl.agents.imitation import Imitation
from whyrl.config import user_code
from whyrl.runs.tensor_files import read_header

SHORT = {"demonstration_steps": 100, "pretraining_updates": 6}
CONTROLLER_FILE = (
    "open('imported', 'w').close()\ndef push(observation):\n    return int(observation[3] > 0)\n"
)


def pump(observation):
    """Push the mountain car the way that it moves, which scores about -130. Chance never reaches the flag."""
    return 2 if observation[1] > 0 else 0


def approach(observation):
    """Move the point mass straight to its goal."""
    return np.clip(5 * (observation["desired_goal"] - observation["achieved_goal"]), -1, 1)


class Masked(BitFlip):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": np.arange(self.limit) > 0}


@pytest.mark.parametrize(
    ("algorithm", "env", "controller", "score"),
    [
        ("dqn", "mountaincar", pump, -150),
        ("ppo", "mountaincar", pump, -150),
        ("ppo", PointMass, approach, 0.9),
        ("sac", PointMass, approach, 0.9),
    ],
)
def test_every_evaluation_from_step_0_on_is_at_the_controllers_level(algorithm, env, controller, score):
    settings = {"demonstration_steps": 1000, "pretraining_updates": 300, "learning_rate": 3e-3}
    settings |= {"hidden": [32, 32], "batch_size": 64, "eval_episodes": 20, "baseline_steps": 0}
    run = train_tiny(algorithm, env, demonstrations=controller, **settings, preset="none")

    evaluations = metrics_of(run, "eval_return")
    assert min(evaluations) == 0
    assert min(*evaluations.values(), run.demonstration_return) >= score
    assert (run.steps, run.demonstration_steps) == (400, 1000)


def test_noise_begins_half_way_and_never_reaches_the_labels_of_a_controller_with_a_memory():
    calls = []

    def ramp(observation):
        calls.append(observation)
        return [len(calls) / 50 - 1]  # Pendulum's torque is from -2 to 2.

    state = state_of(train_tiny("ppo", "pendulum", steps=64, demonstrations=ramp, **SHORT))

    label, action, obs = (
        state[f"training/agent/imitation/{name}"]
        for name in ("label", "replay/table/action", "replay/table/obs")
    )
    assert np.array_equal(obs, calls)
    assert label[:, 0] == pytest.approx(np.arange(1, 101) / 100 - 0.5, abs=1e-6)
    assert np.array_equal(action[:50], label[:50])
    assert (action - label)[50:].std() == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("is_logged", [False, True])
@pytest.mark.parametrize(("is_terminal", "ends"), [(False, []), (True, [29, 59, 89])])
def test_the_time_limit_ends_a_demonstration_as_it_does_the_agents_own_episodes(is_logged, is_terminal, ends):
    controller = pump
    if is_logged:
        controller = whyrl.record(pump, "mountaincar", steps=100, max_episode_steps=30, out="log.csv").path
    settings = SHORT | {"max_episode_steps": 30, "terminal_on_time_limit": is_terminal}

    state = state_of(train_tiny("dqn", "mountaincar", steps=64, demonstrations=controller, **settings))

    assert np.flatnonzero(state["training/agent/imitation/replay/table/terminated"]).tolist() == ends


def test_the_margin_loss_ignores_illegal_actions():
    q, legal = torch.tensor([[1.0, 0.0, 9.0], [0.0, 1.0, 9.0]]), torch.tensor([True, True, False])
    assert imitation_loss(q, torch.zeros((2, 1), dtype=torch.long), legal).item() == pytest.approx(1.05 / 2)


@pytest.mark.parametrize(
    ("algorithm", "env", "controller"),
    [("dqn", "mountaincar", pump), ("ppo", "mountaincar", pump), ("sac", PointMass, approach)],
)
def test_a_run_resumes_exactly_from_within_its_pretraining_without_the_controller(algorithm, env, controller):
    calls = []

    def counted(observation):
        calls.append(None)
        return controller(observation)

    whole = train_tiny(algorithm, env, "whole", demonstrations=controller, **SHORT)
    with ctrl_c_at(Imitation, "update", call=2):
        train_tiny(algorithm, env, "parts", demonstrations=counted, **SHORT)
    resumed = whyrl.resume("parts", progress=False)

    assert_same_state(whole, resumed)
    assert (len(calls), resumed.demonstration_steps) == (100, 100)
    assert metrics_of(whole, "eval_return") == metrics_of(resumed, "eval_return")


def test_a_run_demonstrates_with_its_own_frame_stack_and_grid():
    teacher = train_tiny("dqn", "pendulum", "teacher", frame_stack=2, action_grid=3)
    student = train_tiny("sac", "pendulum", "student", steps=64, demonstrations=str(teacher.path), **SHORT)

    state, agent = state_of(student), whyrl.load(teacher)
    expected = [agent.act(obs) / 2 for obs in state["training/agent/imitation/replay/table/obs"]]
    assert state["training/agent/imitation/label"] == pytest.approx(np.array(expected))


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("pendulum", {"demonstrations": lambda _: [0, 0]}, r"action has shape \(2,\)"),
        ("pendulum", {"demonstrations": lambda _: [3]}, r"chose \[3\], which is outside Box"),
        ("pendulum", {"demonstrations": lambda _: [np.nan]}, r"chose \[nan\]"),
        (Masked, {"demonstrations": lambda _: 0}, "chose 0, which is not legal"),
        ("cartpole", {"demonstrations": "zoo:rps"}, "The agent was trained"),
        ("cartpole", {"demonstrations": "nowhere"}, "no run folder or policy file at nowhere"),
        ("cartpole", {"demonstrations": pump, "rnn_hidden_size": 8}, "without a policy that has no GRU"),
        ("cartpole", {"imitation_weight": 2}, "without --demonstrations"),
    ],
)
def test_a_demonstration_that_does_not_fit_is_refused_before_training(env, settings, message, tmp_path):
    with pytest.raises(whyrl.InputError, match=message):
        train_tiny("ppo", env, **settings)
    assert not (tmp_path / "run").exists()


def test_the_controllers_path_stays_out_of_policies_and_a_strangers_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(CONTROLLER_FILE)
    flags = ["--steps=64", "--out=run", *tiny_flags("ppo", **SHORT)]
    printed = cli("train", "ppo", "cartpole", "--demonstrations=mine.py:push", *flags).stdout
    assert "demonstration: 100 steps" in printed
    assert "64 steps and 100 of demonstration" in printed
    assert "mine.py" not in json.dumps(read_header(tmp_path / "run/policies/best.safetensors"))

    shutil.copy("mine.py", "theirs.py")
    (tmp_path / "imported").unlink()
    record = tmp_path / "run/run.json"
    record.write_text(record.read_text().replace("mine.py", "theirs.py"))
    monkeypatch.setattr(user_code, "_allowed", set())
    assert "--allow-import" in cli("train", "-c", record, "--out=copy").stderr
    assert not (tmp_path / "imported").exists()
    assert cli_json("train", "-c", record, "--out=copy", "--allow-import")["demonstration_steps"] == 100
    assert_same_state("run", "copy")
