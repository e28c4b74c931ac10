"""Learning under a limit on a cost: the measurement, the multiplier, and PPO and SAC on a known optimum."""

import runpy
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from helpers import ROOT, assert_same_state, ctrl_c_at, metrics_of, open_env, train_tiny

import whyrl
from whyrl.agents.cost_limit.critic import CostCritic
from whyrl.agents.cost_limit.episodes import CostEstimate, DeterministicEpisodes
from whyrl.agents.cost_limit.multiplier import Gains, PIDMultiplier
from whyrl.agents.sac.batch import CriticsAt
from whyrl.agents.sac.cost_limit import WeightedSum
from whyrl.agents.sac.policy import SACPolicy, make_critics
from whyrl.core.records import View
from whyrl.core.state import capture
from whyrl.data.replay.buffer import ReplayBuffer
from whyrl.runs.policy_file import read_policy

FILE = ROOT / "examples" / "speed_limit.py"
CART = f"{FILE}:Cart"


def rescaled_cart(reward: float = 1.0, cost: float = 1.0):
    class Rescaled(gymnasium.Wrapper):
        def step(self, action):
            obs, earned, terminated, truncated, info = self.env.step(action)
            return obs, reward * earned, terminated, truncated, {"wear": cost * info["wear"]}

    return Rescaled(runpy.run_path(str(FILE))["Cart"](steps=10))


@pytest.mark.parametrize("num_envs", [1, 4, 16])
def test_a_cost_in_one_phase_of_the_deterministic_episodes_is_measured_steadily(num_envs):
    episodes, measured_steps, estimates = DeterministicEpisodes(num_envs), 0, []
    for start in range(0, 2000, 10):
        elapsed = np.tile(np.arange(start, start + 10)[:, None] % 100, num_envs)
        chosen = np.array([episodes.choose(View(None, None, elapsed=row)) for row in elapsed])
        cost = np.where(chosen, 3.0 * (elapsed < 2), 1000.0)

        assert np.array_equal(episodes.observe(cost, elapsed == 0), chosen)
        if episodes.steps > measured_steps:
            estimates.append(episodes.estimate(episodes.steps - measured_steps))
            measured_steps = episodes.steps

    assert episodes.steps == 2000 * num_envs / 4
    assert [estimate.mean for estimate in estimates[20:]] == pytest.approx([6] * (len(estimates) - 20))
    assert all(abs(estimate.current - 6) < 1.2 for estimate in estimates[20:])


def test_a_cost_that_accrues_evenly_is_seen_to_change_before_the_episode_ends():
    episodes, time = DeterministicEpisodes(4), np.tile(np.arange(2510)[:, None], 4)
    episodes.observe(np.where(time < 2500, 1.0, 2.0), time % 1000 == 0)

    estimate = episodes.estimate(10)

    assert (estimate.mean, estimate.current) == pytest.approx((1010, 2000), rel=0.01)


def test_the_multiplier_does_not_wind_up_and_can_fall_under_a_budget_of_zero():
    def after(budget, costs):
        multiplier = PIDMultiplier(budget, Gains(1.0, 8, 2))
        for cost in costs:
            multiplier.update(CostEstimate(cost, cost, lag=0.5))
        return multiplier.value

    assert after(10, [0] * 1000 + [9]) == 0
    assert after(10, [5] * 1000 + [15] * 5) > 0.4
    assert 1000 <= after(10, [1e6] * 1000) <= 2000
    assert after(10, [1e6] * 1000 + [0] * 100) == 0
    assert after(-10, [-5] * 20) > 1
    assert after(0, [1e-9] * 20) > after(0, [1e-9] * 20 + [0] * 20) > after(0, [1e-9] * 20 + [0] * 40) > 0


def test_the_replay_buffer_sums_costs_as_it_sums_rewards():
    _, env_spaces = open_env(CART, algorithm="sac")
    env_spaces = replace(env_spaces, outcomes=("wear",))
    rng, rollout = np.random.default_rng(0), env_spaces.empty_experience(30, 2)
    rollout.first[:], rollout.terminated[:] = rng.random((2, 30, 2)) < 0.2
    rollout.outcomes[..., 0] = rollout.reward[:] = rng.random((30, 2))
    replay = ReplayBuffer(env_spaces, capacity=50, num_envs=2, alpha=None)
    replay.add(rollout)

    batch = replay.sample(200, rng, n_step=3, gamma=0.5, beta=0)

    assert batch.outcomes[:, 0] == pytest.approx(batch.reward)


def test_the_hand_derived_gradient_of_sacs_objective_is_autograds():
    _, env_spaces = open_env(CART, algorithm="sac")
    settings = whyrl.SACSettings(critic_hidden=[8])
    reward = SACPolicy(env_spaces, settings).critics
    cost = make_critics(env_spaces, settings.model_copy(update={"num_critics": 1}), reward.normalizer)
    obs, action, gradient = (np.random.default_rng(n).random((5, n // 3 + 1), np.float32) for n in (1, 2, 3))
    objective = WeightedSum(CriticsAt(reward, obs), 0.3, CriticsAt(cost, obs), -2.0)
    tensor = torch.tensor(action, requires_grad=True)

    value, backward = objective.with_backward(action)
    expected = objective(tensor)
    expected.backward(torch.from_numpy(gradient))

    assert value == pytest.approx(expected.detach().numpy(), abs=1e-5)
    assert backward(gradient) == pytest.approx(tensor.grad.numpy(), abs=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "limit", "steps"),
    [
        ("ppo", "wear=10", 12_000),
        ("ppo", "speeding=0", 16_000),
        ("sac", "wear=10", 12_000),
    ],
)
def test_the_returned_policy_keeps_the_limit_and_earns_nearly_the_most(algorithm, limit, steps):
    tuned = {
        "ppo": {"num_envs": 8, "batch_size": 64, "epochs": 4, "learning_rate": 3e-3},
        "sac": {"batch_size": 32, "rollout_steps": 1, "num_envs": 8, "updates_per_step": 0.5}
        | {"critic_hidden": [16, 16], "learning_rate": 3e-3},
    }[algorithm] | {"gamma": 0.8, "eval_every": steps // 20}
    env_args = {"steps": 20, "inertia": 0.3}

    run = train_tiny(algorithm, CART, steps=steps, env_args=env_args, limit_cost=limit, **tuned)

    # With no limit, the cart reaches a speed of 1. It does best at a steady 10 / 20, its speed limit.
    speed = 0.5
    assert run.keeps_limit
    assert run.mean_return > 0.8 * 20 * (speed - 0.1 * speed**2)
    assert max(metrics_of(run.path, "cost_multiplier").values()) > 0


class Thermostat(gymnasium.Env):
    """Holding the setpoint takes 1.1 units of energy a step, and extra heat now is saved again later."""

    observation_space, action_space = gymnasium.spaces.Box(-50, 100, (1,)), gymnasium.spaces.Box(0, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.degrees = 0, self.np_random.uniform(14, 18)
        return np.float32([self.degrees]), {}

    def step(self, action):
        self.time, self.degrees = self.time + 1, self.degrees + action[0] - 0.1 * (self.degrees - 10)
        info = {"energy": float(action[0])}
        return np.float32([self.degrees]), -abs(self.degrees - 21), False, self.time == 120, info


@pytest.mark.slow
def test_a_limit_pushes_the_policy_off_a_sharp_optimum():
    settings = {"baseline_steps": 0, "eval_episodes": 4, "final_episodes": 10}

    run = whyrl.train(
        "ppo", Thermostat, steps=150_000, limit_cost={"energy": 80}, settings=settings, progress=False
    )

    assert 40 < run.mean_cost <= 88


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_the_units_of_the_reward_and_of_the_cost_change_nothing(algorithm):
    def weights(out, reward, cost, budget):
        env_args, limit = {"reward": reward, "cost": cost}, {"wear": budget * cost}
        run = train_tiny(algorithm, rescaled_cart, out, steps=640, env_args=env_args, limit_cost=limit)
        return capture(read_policy(run.path / "policies" / "latest.safetensors").policy.network)

    plain, rescaled, slack = (
        weights("a", 1, 1, 0.01),
        weights("b", 2**-9, 2**14, 0.01),
        weights("c", 1, 1, 99),
    )

    assert all(np.array_equal(plain[name], rescaled[name]) for name in plain)
    assert not all(np.array_equal(plain[name], slack[name]) for name in plain)


@pytest.mark.parametrize(
    ("algorithm", "settings"), [("ppo", {"rnn_hidden_size": 4}), ("sac", {"updates_per_step": 0.3})]
)
def test_a_run_under_a_limit_resumes_exactly_however_often_it_is_evaluated(algorithm, settings):
    options = {"env_args": {"steps": 7}, "limit_cost": "wear=0.01", **settings}
    train_tiny(algorithm, CART, "straight", eval_every=100, **options)

    with ctrl_c_at(CostCritic, "fit", call=29):
        train_tiny(algorithm, CART, "interrupted", **options)
    whyrl.resume("interrupted", progress=False)

    assert_same_state("straight", "interrupted")
