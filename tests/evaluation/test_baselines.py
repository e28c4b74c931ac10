"""Random, zero and constant actions are scored within a budget, and compared with the policy."""

import time

import gymnasium
import habits
import numpy as np
import pytest
from gymnasium import spaces
from helpers import cli, cli_json, ctrl_c_at, tiny_flags, train_tiny

import whyrl
from whyrl.catalog.environments import declare_environment
from whyrl.core.conditions import CostLimit
from whyrl.core.spaces.actions import ActionLayout
from whyrl.evaluation.baselines import Baselines, Budget, measure_baselines
from whyrl.evaluation.constant_search import search_constant, zero_action
from whyrl.evaluation.remarks import remarks_on
from whyrl.evaluation.sample import EpisodeSummary
from whyrl.players.baselines import ConstantPolicy
from whyrl.training.launch import final_score
from whyrl.training.run_setup import make_setup


class Dial(gymnasium.Env):
    """Each of two steps pays 9 less the squared distance from 3. The setting is its own cost."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(-2, 6, (1,))
    steps = 0  # of all instances

    def __init__(self, seconds=0.0, breaks_at=9.0):
        self.seconds, self.breaks_at = seconds, breaks_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        setting, self.time, Dial.steps = action.item(), self.time + 1, Dial.steps + 1
        if setting == self.breaks_at:
            raise ValueError("the dial came off")
        if self.seconds:
            time.sleep(self.seconds)
        reward = 9 - (setting - 3) ** 2
        return np.float32([0]), reward, False, self.time == 2, {"cost": setting}


def baselines_of(env, budget, **settings):
    setup = make_setup(whyrl.PPOSettings(env=declare_environment(env), workers=0, **settings))
    Dial.steps = 0
    return measure_baselines(setup.env_factory, setup.env_spaces, setup.settings, budget)


def test_the_baselines_of_a_known_reward():
    baselines = baselines_of(Dial, Budget(1500))

    assert baselines.random.mean_return == pytest.approx(
        2 * (9 - 64 / 12 - 1), abs=3 * baselines.random.standard_error
    )
    assert baselines.zero.mean_return == pytest.approx(0, abs=1e-6)
    assert (baselines.constant.mean_return, *baselines.constant_action) == pytest.approx((18, 3))
    assert (
        baselines
        == baselines_of(Dial, Budget(1500))
        == Baselines.from_record({"baselines": baselines.to_json()})
    )


def test_the_constant_keeps_a_cost_limit():
    baselines = baselines_of(Dial, Budget(600), limit_cost="cost=2")

    assert 1.8 < baselines.constant.mean_cost <= 2


def test_the_constant_is_chosen_and_scored_on_different_episodes(monkeypatch):
    seeds = []

    def step(self, action):
        seeds.append(self.np_random_seed)
        return np.float32([0]), action.item(), True, False, {}

    monkeypatch.setattr(Dial, "step", step)

    assert baselines_of(Dial, Budget(2000)).constant_action == [6]
    assert set(seeds[-100:]).isdisjoint(seeds[-200:-100])


def test_the_budget_limits_the_steps_and_the_time():
    assert baselines_of(Dial, Budget(100)).constant
    assert Dial.steps <= 102

    slow = baselines_of(Dial, Budget(10**6, seconds=0.004), env_args={"seconds": 0.01})
    assert (slow, Dial.steps <= 1) == (Baselines(), True)


def test_an_environment_that_fails_on_a_constant_keeps_its_other_baselines(caplog):
    baselines = baselines_of(Dial, Budget(300), env_args={"breaks_at": 6.0})

    assert (bool(baselines.random), bool(baselines.zero), baselines.constant) == (True, True, None)
    assert "the dial came off" in caplog.text


def test_a_constant_obeys_the_mask():
    assert baselines_of(habits.Gates, Budget(300)).constant.mean_return == 5


@pytest.mark.parametrize(
    ("space", "best"),
    [
        (spaces.Discrete(40, start=-5), [12]),
        (spaces.MultiDiscrete([3, 4, 5]), [2, 0, 3]),
        (spaces.Box(0, 100, (3,), np.int64), [21, 19, 17]),
        (spaces.Dict(gear=spaces.Discrete(3), steer=spaces.Box(-1, 1, (2,))), [2, -0.3, 0.8]),
    ],
)
def test_the_search_finds_the_best_constant(space, best):
    actions = ActionLayout(space)

    def values(action):
        return actions.to_env_values(action.astype(actions.dtype)[None])[0]

    def score(action):
        distance = np.abs(values(action) - best).sum()
        return (float(distance == 0),) if isinstance(space, spaces.Discrete) else (-distance,)

    assert values(search_constant(actions, score)) == pytest.approx(best, abs=0.02)


@pytest.mark.parametrize(
    ("space", "options", "exists"),
    [
        (spaces.Box(-1, 4, (2,)), {}, True),
        (spaces.Box(0, np.inf, (1,)), {}, True),
        (spaces.Box(1, 4, (2,)), {}, False),
        (spaces.Box(-1, 1, (1,)), {"grid": 3}, True),
        (spaces.Box(-1, 1, (1,)), {"grid": 4}, False),
        (spaces.Discrete(50), {}, False),
        (spaces.Discrete(50), {"ordered": True}, True),
    ],
)
def test_doing_nothing_needs_a_quantity_that_can_be_zero(space, options, exists):
    assert (zero_action(ActionLayout(space, **options)) is not None) == exists


def summary(mean_return, length=100, terminated=0.0, success=None, cost=None):
    return EpisodeSummary(100, mean_return, 1.0, length, terminated, success, cost)


FALLS = Baselines(summary(15, 20, 1.0), summary(140, 145, 1.0), summary(200, 110, 1.0))


@pytest.mark.parametrize(
    ("policy", "baselines", "remark"),
    [
        (summary(50), Baselines(summary(0), constant=summary(50)), "no better than a constant action."),
        (summary(52), Baselines(summary(0), constant=summary(50)), "as far as these episodes can tell"),
        (summary(10), Baselines(summary(20), constant=summary(0)), "no better than random"),
        (summary(110), Baselines(summary(10), constant=summary(101)), "earns 91% of the policy's gain"),
        (summary(110), Baselines(summary(10), constant=summary(50)), None),
        (summary(40, success=0.9), Baselines(summary(0), constant=summary(50, success=0.0)), None),
        (summary(1050, 1000), FALLS, "may be standing still"),
        (summary(3000, 1000), FALLS, None),
        (summary(500, 500), Baselines(summary(22, 22, 1.0), constant=summary(9, 9, 1.0)), None),
    ],
)
def test_remarks_say_when_a_score_is_in_doubt(policy, baselines, remark):
    remarks = remarks_on(policy, baselines, None)

    assert [remark in text for text in remarks] == ([True] if remark else [])


def test_a_baseline_that_breaks_the_limit_is_no_rival():
    baselines = Baselines(summary(90, cost=9), constant=summary(99, cost=9))

    assert remarks_on(summary(50, cost=1), baselines, CostLimit("cost", 2)) == [
        "The policy keeps the limit cost=2, with a mean cost of 1."
    ]


def test_train_shows_a_policy_that_never_gets_anywhere(monkeypatch):
    command = ["train", "ppo", "mountaincar", "--steps", 64, "--out", "run", *tiny_flags("ppo")]
    text = " ".join(cli(*command).stdout.split())
    monkeypatch.delattr(final_score, "measure_baselines")  # They are measured once.
    baselines = cli_json("resume", "run", "--steps", 128)["baselines"]

    assert "this policy -200.0 0 2 0% 100% 200" in text
    assert "The policy is no better than a constant action." in text
    assert (baselines["random"], baselines["zero"], baselines["constant"]) == (-200, None, -200)


def test_baselines_that_are_not_measured_are_said_to_be():
    flags = ["--steps", 64, "--out", "run", *tiny_flags("ppo", baseline_steps=0)]

    assert "The baselines were not measured" in cli("train", "ppo", "cartpole", *flags).stdout


def test_an_interrupt_during_the_baselines_keeps_none_of_them():
    with ctrl_c_at(ConstantPolicy, "act", call=1) as interrupted:
        train_tiny("ppo", "cartpole", steps=64)

    assert interrupted.value.run.baselines is None
    assert whyrl.resume("run", progress=False).baselines["constant"] < 12
