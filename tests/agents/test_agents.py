"""Exploration, bootstrapping, `inspect`, and that each setting of PPO and DQN has an effect."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import differing_state, metrics_of, open_env, train_tiny
from sample_envs import Counter

import whyrl
from whyrl.agents.ppo.agent import PPO
from whyrl.core.spaces.actions import ActionLayout
from whyrl.players.epsilon_greedy import EpsilonGreedy
from whyrl.rollout.collector import Collector


@pytest.mark.parametrize("max_repeat", [1, 9])
def test_epsilon_is_the_fraction_of_random_steps_however_long_they_are_repeated(max_repeat):
    explorer = EpsilonGreedy(ActionLayout(spaces.Discrete(1000)), num_envs=100, max_repeat=max_repeat)
    greedy, legal, rng = np.zeros((100, 1), int), np.ones((100, 1000), bool), np.random.default_rng(0)

    actions = np.array([explorer.act(greedy, legal, 0.3, rng) for _ in range(400)])

    repeats = ((actions[1:] == actions[:-1]) & (actions[1:] != 0)).sum() / (actions != 0).sum()
    assert np.mean(actions != 0) == pytest.approx(0.3, abs=0.015)
    assert repeats == pytest.approx(1 - 2 / (1 + max_repeat), abs=0.02)


def test_a_repeated_composite_action_is_dropped_once_any_part_is_illegal():
    actions = ActionLayout(spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1)]))
    explorer, rng = EpsilonGreedy(actions, num_envs=60, max_repeat=10**6), np.random.default_rng(0)
    greedy, legal = np.zeros((60, 3), np.float32), np.ones((60, 5), bool)

    first = explorer.act(greedy, legal, 1.0, rng)
    legal[:, 4] = False
    second = explorer.act(greedy, legal, 1.0, rng)

    assert set(first[:, 1]) == {0, 1, 2}
    assert np.array_equal((first == second).all(1), first[:, 1] != 2)


def test_ppo_bootstraps_from_the_final_observation_of_each_step():
    env_context, env_spaces = open_env(Counter, env_args={"truncates": True}, num_envs=2)
    agent = PPO(env_spaces, whyrl.PPOSettings(num_envs=2, rollout_steps=7))
    with env_context as env:
        collector = Collector(env, env_spaces, length=7)
        collector.begin_episodes(env.reset(0))
        rollout = [collector.step(agent) for _ in range(7)][-1]

    _, next_value = agent.unroller.values(rollout)

    assert np.array_equal(next_value.ravel(), agent.policy.value(rollout.flat().final_obs))


CHANGED_SETTINGS = {
    "ppo": {
        "clip_range": None, "kl_penalty": 3, "entropy_weight": 0.5, "value_weight": 0, "gae_lambda": 0,
        "normalize_rewards": False, "normalize_advantages": False, "normalize_observations": False,
        "max_grad_norm": None,
    },
    "dqn": {
        "double_q": False, "n_step": 1, "priority_alpha": 0, "priority_beta": 0, "target_update_every": 1000,
        "exploration": "boltzmann", "epsilon": 0, "exploration_repeat": 2, "max_grad_norm": 1e-3,
        "gamma": 0.5, "normalize_rewards": False,
    },
}  # fmt: skip


@pytest.mark.parametrize("algorithm", CHANGED_SETTINGS)
def test_each_setting_changes_what_is_learned(algorithm):
    baseline = train_tiny(algorithm, "cartpole", "baseline", learning_rate=0.03)
    for key, value in CHANGED_SETTINGS[algorithm].items():
        changed = train_tiny(algorithm, "cartpole", key, learning_rate=0.03, **{key: value})

        assert any("policy/network/module" in name for name in differing_state(baseline, changed)), key


def test_the_adaptive_kl_penalty_holds_the_divergence_near_its_target():
    common = {
        "steps": 6400,
        "clip_range": None,
        "learning_rate": 0.01,
        "batch_size": 64,
        "epochs": 8,
        "eval_every": 10**6,
    }
    runs = {
        target: train_tiny("ppo", "cartpole", str(target), kl_penalty=1, kl_target=target, **common)
        for target in (1e-3, 3e-2)
    }

    for target, run in runs.items():
        assert target / 3 < np.median(list(metrics_of(run, "kl").values())[20:]) < target * 3


def test_inspect_reports_the_distribution_or_the_q_values():
    observation = np.float32([1, 0, 0.5])
    ppo = whyrl.load(train_tiny("ppo", "pendulum", "a", learning_rate=0, initial_std=0.25))
    dqn = whyrl.load(train_tiny("dqn", "pendulum", "b", action_grid=3))
    discrete = whyrl.load(train_tiny("ppo", "pendulum", "c", action_grid=3)).inspect(observation, None)

    assert ppo.inspect(observation)["mean"] == pytest.approx(ppo.act(observation))
    assert ppo.inspect(observation)["std"] == pytest.approx([0.5])
    details = dqn.inspect(observation)
    assert details["actions"][details["q_values"].argmax()] == details["action"] == dqn.act(observation)
    assert discrete["probabilities"].sum() == pytest.approx(1)
    assert discrete["actions"][discrete["probabilities"].argmax()] == discrete["action"]
