"""Losses against hand-worked answers, and that each switch is wired to something."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import differing_state, metrics_of, open_env, train_tiny
from sample_envs import Counter
from torch.distributions import Categorical, Independent, Normal

import whyrl
from whyrl.agents.dqn.agent import huber_loss
from whyrl.agents.dqn.policy import QPolicy
from whyrl.agents.dqn.sampler import td_target
from whyrl.agents.ppo.agent import PPO, kl_divergence
from whyrl.core.schedules import Progress
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.nets.network import ObservationTensors
from whyrl.nets.optimizer import Adam, WorkedLoss
from whyrl.players.epsilon_greedy import EpsilonGreedy
from whyrl.rollout.collector import Collector


@pytest.mark.parametrize("clip_range", [0.2, None])
@pytest.mark.parametrize("in_torch", [False, True])
def test_ppos_gradient_equals_autograds_of_the_papers_loss(clip_range, in_torch, monkeypatch):
    if in_torch:
        monkeypatch.setattr("whyrl.nets.network.MAX_COMPILED_WEIGHTS", 0)
    action_space = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([3, 2])])
    settings = whyrl.PPOSettings(
        num_envs=3, rollout_steps=7, hidden=(9, 5), clip_range=clip_range, kl_penalty=0.3, entropy_weight=0.2
    ).model_copy(update={"learning_rate": 0.0, "max_grad_norm": None})
    agent = PPO(Spaces(ObservationLayout(spaces.Box(-9, 9, (4,))), ActionLayout(action_space), 1), settings)
    network, lessons, rng = agent.policy.network, agent.buffer, np.random.default_rng(0)
    network.flat.add_(torch.from_numpy(0.3 * rng.standard_normal(len(network.flat), np.float32)))
    for column in (lessons.obs, lessons.advantage, lessons.value_target):
        column[:] = rng.normal(size=column.shape)
    lessons.legal[:] = [True, False, True, True, True]
    lessons.action[:] = agent.policy.explore(lessons.obs, lessons.legal, rng)
    lessons.old_log_probability[:] = agent._log_probabilities() + rng.normal(0, 0.3, 21)
    agent.apply_schedules(settings, Progress(0, 1, 0))

    report = agent.update(report=True)

    obs, legal, action, old, advantage, target = lessons.obs, *map(torch.from_numpy, lessons[1:])
    output, value = network.forward(obs)
    first, second = (Categorical(logits=x) for x in output[:, :5].masked_fill(~legal, -1e9).split([3, 2], 1))
    normal = Independent(Normal(output[:, 5:], network.module.log_std.exp()), 1)
    new = first.log_prob(action[:, 0]) + second.log_prob(action[:, 1]) + normal.log_prob(action[:, 2:])
    ratio, entropy = (new - old).exp(), first.entropy() + second.entropy() + normal.entropy()
    clipped = ratio.clamp(0.8, 1.2) if clip_range else ratio
    loss = -torch.min(ratio * advantage, clipped * advantage) + 0.5 * (value[:, 0] - target) ** 2
    loss = (loss - 0.2 * entropy + 0.3 * (ratio - 1 - ratio.log())).mean()
    assert report.scalars["loss"] == pytest.approx(loss.item(), abs=1e-5)
    parameters = network.parameters()
    for parameter, expected in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
        torch.testing.assert_close(parameter.grad, expected)
        assert expected.abs().max() > 1e-3


def test_the_kl_estimate_is_exact_on_a_sample_in_exact_proportion():
    old, new = np.array([0.25, 0.75]), np.array([0.6, 0.4])

    estimates, _ = kl_divergence(np.log(new / old)[[0, 1, 1, 1]])

    assert estimates.mean() == pytest.approx(old @ np.log(old / new))


@pytest.mark.parametrize("form", [{"dueling": False}, {}, {"separate_streams": True}], ids=str)
def test_dqns_gradient_equals_autograds(form):
    env_spaces = Spaces(ObservationLayout(spaces.Box(-9, 9, (4,))), ActionLayout(spaces.Discrete(3)), 1)
    policy, rng = QPolicy(env_spaces, whyrl.DQNSettings(hidden=(9,), **form)), np.random.default_rng(0)
    obs, target = rng.standard_normal((20, 4), np.float32), rng.standard_normal(20, np.float32)
    action, parameters = rng.integers(3, size=20), policy.network.parameters()

    q, backward = policy.trainable_q(obs, action)
    losses, slope = huber_loss(q - target)
    Adam(policy.network, epsilon=1).step(
        WorkedLoss(losses.sum(), partial(backward, slope)), learning_rate=0, max_norm=None
    )

    traced = policy.trace(ObservationTensors([], torch.from_numpy(obs)), None)["scores"][range(20), action]
    loss = torch.nn.functional.huber_loss(traced, torch.from_numpy(target), reduction="sum")
    assert losses.sum() == pytest.approx(loss.item())
    torch.testing.assert_close([p.grad for p in parameters], torch.autograd.grad(loss, parameters))


def test_double_q_picks_with_one_network_among_legal_actions_and_values_with_the_other():
    target = td_target(
        reward=np.array([1.0, 1.0]),
        discount=np.array([0.5, 0.0]),
        picking_q=np.array([[100.0, 2, 1]] * 2),
        valuing_q=np.array([[100.0, 4, 8]] * 2),
        legal=np.array([[False, True, True]] * 2),
    )

    assert target.tolist() == [3, 1]


@pytest.mark.parametrize("longest_hold", [1, 9])
def test_epsilon_is_the_share_of_random_steps_however_long_they_are_held(longest_hold):
    explorer = EpsilonGreedy(ActionLayout(spaces.Discrete(1000)), num_envs=100, max_repeat=longest_hold)
    greedy, legal, rng = np.zeros((100, 1), int), np.ones((100, 1000), bool), np.random.default_rng(0)

    taken = np.array([explorer.act(greedy, legal, 0.3, rng) for _ in range(400)])

    repeats = ((taken[1:] == taken[:-1]) & (taken[1:] != 0)).sum() / (taken != 0).sum()
    assert np.mean(taken != 0) == pytest.approx(0.3, abs=0.015)
    assert repeats == pytest.approx(1 - 2 / (1 + longest_hold), abs=0.02)


def test_a_held_action_of_many_parts_is_dropped_once_any_part_is_forbidden():
    actions = ActionLayout(spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1)]))
    explorer, rng = EpsilonGreedy(actions, num_envs=60, max_repeat=10**6), np.random.default_rng(0)
    greedy, legal = np.zeros((60, 3), np.float32), np.ones((60, 5), bool)

    first = explorer.act(greedy, legal, 1.0, rng)
    legal[:, 4] = False
    second = explorer.act(greedy, legal, 1.0, rng)

    assert set(first[:, 1]) == {0, 1, 2}
    assert np.array_equal((first == second).all(1), first[:, 1] != 2)


def test_ppo_values_where_each_step_really_led():
    opened, env_spaces = open_env(Counter, env_args={"truncates": True}, num_envs=2)
    agent = PPO(env_spaces, whyrl.PPOSettings(num_envs=2, rollout_steps=7))
    with opened as env:
        collector = Collector(env, env_spaces, length=7)
        collector.begin_episodes(env.reset(0))
        stretch = [collector.step(agent.act) for _ in range(7)][-1]

    _, final_value = agent.reader.values(stretch)

    assert np.array_equal(final_value.ravel(), agent.policy.value(stretch.flat().final_obs))


SWITCHES = {
    "ppo": {
        "clip_range": None, "kl_penalty": 3, "entropy_weight": 0.5, "value_weight": 0, "gae_lambda": 0,
        "normalize_rewards": False, "normalize_advantages": False, "normalize_observations": False,
        "max_grad_norm": None,
    },
    "dqn": {
        "double_q": False, "n_step": 1, "priority_alpha": 0, "priority_beta": 0, "target_update_every": 1000,
        "exploration": "boltzmann", "epsilon": 0, "exploration_repeat": 2, "max_grad_norm": 1e-3, "gamma": 0.5,
        "normalize_rewards": False,
    },
}  # fmt: skip


@pytest.mark.parametrize("algorithm", SWITCHES)
def test_each_setting_changes_what_is_learned(algorithm):
    usual = train_tiny(algorithm, "cartpole", "usual", learning_rate=0.03)
    for key, value in SWITCHES[algorithm].items():
        switched = train_tiny(algorithm, "cartpole", key, learning_rate=0.03, **{key: value})

        assert any("policy/network/module" in name for name in differing_state(usual, switched)), key


def test_an_adaptive_penalty_holds_the_divergence_near_its_target():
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


def test_inspect_gives_what_each_algorithm_has():
    observation = np.float32([1, 0, 0.5])
    ppo = whyrl.load(train_tiny("ppo", "pendulum", "a", learning_rate=0, initial_std=0.25))
    dqn = whyrl.load(train_tiny("dqn", "pendulum", "b", action_grid=3))
    discrete = whyrl.load(train_tiny("ppo", "pendulum", "c", action_grid=3)).inspect(observation, None)

    assert ppo.inspect(observation)["mean"] == pytest.approx(ppo.act(observation))
    assert ppo.inspect(observation)["std"] == pytest.approx([0.5])
    seen = dqn.inspect(observation)
    assert seen["actions"][seen["q_values"].argmax()] == seen["action"] == dqn.act(observation)
    assert discrete["probabilities"].sum() == pytest.approx(1)
    assert discrete["actions"][discrete["probabilities"].argmax()] == discrete["action"]
