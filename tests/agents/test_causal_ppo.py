"""PPO inside a causal world model: learning from few real steps, rediscovery, resuming and refusals."""

import json
from pathlib import Path

import numpy as np
import pytest
import sample_envs
from helpers import ROOT, assert_same_state, cli, ctrl_c_at, metrics_of, open_env, train_tiny
from probes import CueInAnImage, Probe, at

import whyrl
from whyrl.agents.ppo.agent import PPO
from whyrl.causal.discovery.discoverer import Discoverer
from whyrl.causal.world_model.ensemble import WorldModelTrainer
from whyrl.nets.optimizer import Adam
from whyrl.rollout.imagined_env import ImaginedEnv
from whyrl.runs.folder import RunFolder

THERMOSTAT = f"{ROOT}/examples/thermostat.py:Thermostat"
QUICK = {"ensemble_size": 2, "model_updates": 100, "model_updates_after_discovery": 300, "eval_every": 10**6}
LATEST = "policies/latest.safetensors"


def graph_in(run):
    return json.loads((Path(run) / "causal-graph.json").read_text())


def test_cartpole_is_balanced_after_1500_real_steps():
    run = whyrl.train("causal-ppo", "CartPole-v1", steps=1500, settings=QUICK, progress=False)

    last = metrics_of(run, "imagined_steps")
    assert run.mean_return >= 300
    assert (max(last), last[max(last)]) == (1500, 3 * 8 * 320 * 32)
    assert {"angle", "angle_velocity"} <= set(graph_in(run)["angle'"])
    assert graph_in(run)["position'"] == ["position", "velocity"]
    assert RunFolder(run.path).causal.read_model().schema.output_names == list(graph_in(run))
    for error in json.loads((run.path / "world-model.json").read_text())["held_out"].values():
        assert error["error"] < error["baseline"] / 20


@pytest.mark.slow
def test_it_learns_an_undeclared_environment_and_imagines_its_masks(monkeypatch):
    rollouts, observe = [], PPO.observe
    monkeypatch.setattr(
        PPO, "observe", lambda self, rollout: (rollouts.append(rollout), observe(self, rollout))
    )

    run = whyrl.train("causal-ppo", THERMOSTAT, steps=2000, settings=QUICK, progress=False)

    by_hand = whyrl.evaluate(f"{ROOT}/examples/thermostat.py:by_hand", THERMOSTAT)
    assert whyrl.evaluate(run).mean_return > by_hand.mean_return
    rows, names = rollouts[-1].flat(), open_env(THERMOSTAT)[1].observations.names
    off, full = (rows.obs[:, names.index(f"heater={level}")] == 1 for level in (0, 4))
    assert np.mean(rows.legal == np.column_stack((~off, np.ones_like(off), ~full))) > 0.995


def test_an_imagined_rollout_is_cut_at_its_horizon_and_begins_at_a_real_state(monkeypatch):
    steps, step = [], ImaginedEnv.step
    monkeypatch.setattr(
        ImaginedEnv, "step", lambda self, action: steps.append(step(self, action)) or steps[-1]
    )

    train_tiny("causal-ppo", "pendulum", steps=64, horizon=3, imagined_steps=6, rounds=1)

    assert [step.truncated.all() for step in steps] == [False, False, True] * 2
    assert not any(step.terminated.any() for step in steps)
    assert np.hypot(*steps[2].obs[:, :2].T) == pytest.approx(1, abs=1e-6)
    assert np.hypot(*steps[2].final_obs[:, :2].T) != pytest.approx(1, abs=1e-6)


def test_the_graph_is_rediscovered_as_the_data_grows(monkeypatch):
    sizes = []
    monkeypatch.setattr(
        Discoverer, "discover", lambda self, data, rng: sizes.append(len(data.block)) or self.prior_evidence()
    )

    train_tiny(
        "causal-ppo",
        "cartpole",
        steps=1600,
        rollout_steps=100,
        learning_starts=400,
        rediscover_growth=2,
        buffer_size=2000,
    )

    assert sizes == pytest.approx([380, 760, 1520], rel=0.06)


def test_the_graph_is_rediscovered_when_something_first_happens():
    class LateReward(Probe):
        def earn(self, action):
            return float(self.time >= 200 and action == 1), False, False

    run = train_tiny(
        "causal-ppo",
        LateReward,
        steps=800,
        rollout_steps=25,
        learning_starts=600,
        rediscover_growth=99,
        buffer_size=2000,
        num_envs=4,
        max_episode_steps=300,
    )
    before = graph_in(run)["reward"]
    whyrl.resume(run, steps=1000, progress=False)

    assert before == []
    assert "action" in graph_in(run)["reward"]


@pytest.mark.parametrize("kind", ["attention", "dense", "mlp", "recur"])
def test_each_kind_of_model_resumes_exactly(kind):
    settings = {"world_model": kind, "buffer_size": 1000, "steps": 448, "learning_starts": 384}
    uninterrupted = train_tiny("causal-ppo", sample_envs.MaskedWalk, "a", **settings)

    with ctrl_c_at(WorldModelTrainer, "update", call=2):
        train_tiny("causal-ppo", sample_envs.MaskedWalk, "b", **settings)
    with ctrl_c_at(Adam, "step", call=9):
        whyrl.resume("b", progress=False)

    assert_same_state(uninterrupted, whyrl.resume("b", progress=False))
    assert graph_in("a") == graph_in("b")


class AlwaysPenalised(Probe):
    variables = whyrl.Variables(rewards={"doom": lambda: -2.0}, ends=lambda: True)

    def earn(self, action):
        return -2.0, True, False


def test_terminal_penalty_scale_applies_until_its_schedule_ends():
    flags = {"normalize_rewards": False, "learning_rate": 0.02, "model_updates": 30, "steps": 640}
    constant, scheduled = (
        whyrl.load(
            train_tiny("causal-ppo", AlwaysPenalised, name, terminal_penalty_scale=scale, **flags).path
            / LATEST
        )
        for name, scale in (("constant", 0.25), ("scheduled", [[0, 0.25], [200, 1]]))
    )

    assert [agent.inspect(at(0))["value"] for agent in (constant, scheduled)] == pytest.approx(
        [-0.5, -2], abs=0.1
    )


def test_a_given_graph_is_kept_in_the_run():
    Path("mine.json").write_bytes(b'\xef\xbb\xbf{"Angle\'": ["angle"], // nothing else\r\n}')

    run = train_tiny("causal-ppo", "cartpole", graph="mine.json")
    Path("mine.json").unlink()

    assert whyrl.resume(run, steps=500, progress=False).steps == 500
    assert graph_in(run) == {"position'": [], "velocity'": [], "angle'": ["angle"], "angle_velocity'": []}


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (CueInAnImage, {}, "needs variables"),
        ("tictactoe", {}, "does not support"),
        ("cartpole", {"frame_stack": 2}, "frame_stack"),
        ("cartpole", {"graph": {"angle'": ["wind"]}}, "'wind' is not an input"),
        ("cartpole", {"graph": {}, "world_model": "mlp"}, "takes no graph"),
    ],
)
def test_what_it_cannot_model_is_refused_before_a_run_exists(env, settings, message):
    with pytest.raises(whyrl.InputError, match=message):
        train_tiny("causal-ppo", env, **settings)
    assert not Path("run").exists()


def test_discover_can_collect_with_a_trained_agent():
    run = train_tiny("ppo", "cartpole")

    result = cli("discover", "--agent", run, "--steps", 500)

    assert (result.exit_code, "500 steps of cartpole" in result.stdout) == (0, True)
