"""Returns cover every step that the discount leaves relevant, and real rollouts have no hindsight."""

import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import cli_json, explain_by_model, train_tiny

import whyrl
from whyrl.explanations import horizons
from whyrl.explanations.world_model.fitting import training

SMALL = {"steps": 800, "model_updates": 200, "world_model": "dense", "ensemble_size": 2, "model_hidden": [8]}
SMALL |= {"calibration_episodes": 9, "draws": 2}


class Pension(gymnasium.Env):
    """Action 1 joins, for 12, or leaves. A member is paid 0.01 a step. The time limit is not declared."""

    observation_space, action_space = spaces.MultiBinary(1), spaces.Discrete(2)

    def __init__(self, length=None):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time, self.joined = 0, False
        return np.int8([0]), {}

    def step(self, action):
        reward = 0.01 if self.joined else -12.0 * action
        self.time, self.joined = self.time + 1, self.joined != bool(action)
        return np.int8([self.joined]), reward, False, self.time == self.length, {}


class DeclaredPension(Pension):
    variables = whyrl.Variables(
        {"joined": bool},
        rewards={"pay": lambda joined, action: np.where(joined, 0.01, -12.0 * action)},
        ends=lambda: False,
    )


def why_not_join(env=DeclaredPension, *, length, step=0, **settings):
    settings = SMALL | {"model_updates": 400, "model_hidden": [16], "model_learning_rate": 0.03} | settings
    question = {"step": step, "why_not": 1, "verify": True, "env_args": {"length": length}}
    return explain_by_model(lambda _: 0, env, **question, settings=settings, progress=False)


@pytest.mark.parametrize(("length", "step", "gamma"), [(1500, 0, 1), (20, 0, 0.99), (None, 150, 0.9)])
@pytest.mark.slow
def test_real_and_imagined_rollouts_run_until_the_discount_is_negligible(length, step, gamma, monkeypatch):
    monkeypatch.setattr(horizons, "ENDLESS_EPISODE_STEPS", 10_000 if length else 100)
    truth = 12 - 0.01 * (gamma ** np.arange(1, (length or 10**4) - step)).sum()

    explanation = why_not_join(length=length, step=step, gamma=gamma)

    assert explanation.data["verified"]["return_gap"] == pytest.approx(truth, abs=1e-4)
    assert explanation.data["returns"][1] == pytest.approx(-truth, abs=0.02)
    assert explanation.verdict in (["right"] if truth > 0 else ["wrong", "cannot tell"])


def test_endless_undiscounted_return_gets_no_verdict(monkeypatch):
    for module in (horizons, training):
        monkeypatch.setattr(module, "MAX_STEPS", 300)
    monkeypatch.setattr(horizons, "_ENDLESS_ROLLOUT_STEPS", 50)

    explanation = why_not_join(length=None, gamma=1)

    assert explanation.verdict == "cannot tell"
    assert str(explanation).count("had not ended after 50 steps") == 2


def test_a_step_beyond_the_limit_is_refused_at_once():
    with pytest.raises(whyrl.InputError, match="first 200,000 steps"):
        why_not_join(length=None, step=10**9)


@pytest.mark.slow
def test_recurrent_agent_is_replayed_to_the_end_of_a_long_episode():
    run = train_tiny("ppo", Pension, steps=64, env_args={"length": 5}, rnn_hidden_size=4)
    question = {"env_args": {"length": 2100}, "settings": {"gamma": 1}}

    assert whyrl.explain(run.path, step=2050, **question).data["steps"] == 2100


class LateHarvest(Pension):
    def step(self, action):
        self.time += 1
        return np.int8([self.time > 1100]), (1.0 + action) * (self.time > 1100), False, self.time == 1500, {}


def test_discover_and_latents_reach_the_end_of_a_long_episode():
    run = train_tiny(
        "muzero", LateHarvest, steps=16, max_episode_steps=1200, play_simulations=1, decoder=False
    )

    graph = whyrl.discover(LateHarvest, steps=3200, progress=False).graph
    latents = cli_json("latents", run, "--episodes", 1)

    assert "action" in graph["reward"]
    assert (latents["mean_return"], latents["warnings"]) == (whyrl.evaluate(run, episodes=1).mean_return, [])


class Dice:
    def __init__(self, seed):
        self.rng = random.Random(seed)


class Coins(gymnasium.Env):
    """Action 1 bets on a fair coin, and action 0 pays nothing. `tossed` says where the coin comes from."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def __init__(self, tossed="now", shows=True):
        self.tossed, self.shows = tossed, shows

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.parts = 0, {"dice": Dice(seed)}
        self.all, self.next = np.random.default_rng(seed).integers(2, size=16), 0
        if self.tossed == "globally":
            np.random.seed(seed % 2**32)
        return 2, {}

    def step(self, action):
        if self.tossed == "a step ahead":
            coin, self.next = self.next, self.np_random.integers(2)
        else:
            coin = {
                "now": lambda: self.np_random.integers(2) if action else 0,
                "at reset": lambda: self.all[self.time],
                "globally": lambda: np.random.randint(2),
                "inside": lambda: self.parts["dice"].rng.randrange(2),
                "never": lambda: 1,
            }[self.tossed]()
        self.time += 1
        return int(coin) if self.shows else 2, action * (2.0 * coin - 1), self.time == 16, False, {}


def bet(tossed, *, shows=True):
    """Return the answer to why there is no bet at step 14."""
    env_args = {"tossed": tossed, "shows": shows}
    return whyrl.explain(lambda _: 0, Coins, step=14, why_not=1, env_args=env_args, settings={"seconds": 0.5})


@pytest.mark.parametrize(
    ("tossed", "shows"),
    [("now", True), ("globally", True), ("inside", True), ("a step ahead", True), ("at reset", False)],
)
def test_paired_rollouts_resample_the_noise_whatever_its_source(tossed, shows):
    answer = bet(tossed, shows=shows)

    assert (answer.data["is_exact"], answer.data["cannot_tell_reason"]) == (False, None)
    assert abs(answer.return_gap) < 1  # Both sides of the coin were seen.


def test_deterministic_environment_is_exact_and_hidden_noise_is_flagged_as_hindsight():
    state = random.getstate()

    certain, drawn_ahead = bet("never"), bet("at reset")

    assert (certain.return_gap, certain.interval, certain.verdict) == (-1, [-1, -1], "wrong")
    assert (drawn_ahead.verdict, "hindsight" in drawn_ahead.data["cannot_tell_reason"]) == (
        "cannot tell",
        True,
    )
    assert random.getstate() == state


def test_recurrent_agent_gets_no_verdict_from_hindsight():
    run = train_tiny("ppo", Coins, steps=64, env_args={"tossed": "at reset"}, rnn_hidden_size=4)

    explanation = whyrl.explain(run.path, step=14, verify=True)

    assert (abs(explanation.return_gap) > 0, explanation.verdict, "hindsight" in str(explanation)) == (
        True,
        "cannot tell",
        True,
    )
