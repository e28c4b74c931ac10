"""Answers from the real environment, checked against known values."""

import json
import os

import gymnasium
import numpy as np
import pytest
import relay
from gymnasium import spaces
from helpers import FOR_DISCRETE, cli, cli_json, train_tiny
from relay import COST, GAMMA, WORTH_OF_OPENING, Relay, link_effects

import whyrl
from whyrl.catalog.environments import find_environment
from whyrl.core.seeding import derive_seed
from whyrl.explanations import dispatch
from whyrl.explanations.simulator.state_setter import StateSetter


def ask(player, env, settings=None, **question):
    return whyrl.explain(
        player, env, **question, settings={"gamma": GAMMA} | (settings or {}), progress=False
    )


def leans(observation):
    return int(observation[2] > 0)


@pytest.fixture(params=["set", "randomized"])
def either_test(request, monkeypatch):
    """Test links by setting variables, and as in a simulator whose state cannot be set."""
    if request.param == "randomized":
        monkeypatch.setattr(StateSetter, "can_set", lambda self, column: False)


def test_gap_terms_and_chain_are_the_known_ones_with_no_model(either_test):
    explanation = ask(lambda _: 0, Relay, step=6, why_not="shut", horizon=3)

    assert (explanation.method, explanation.verdict) == ("simulator", "right")
    assert explanation.return_gap == pytest.approx(WORTH_OF_OPENING, abs=1e-4)
    assert explanation.data["terms"]["effort"] == {"within": -COST, "beyond": 0}
    assert link_effects(explanation) == pytest.approx(
        {
            (("tap", 0), ("valve", 1)): 1,
            (("tap", 0), ("effort", 1)): -COST,
            (("valve", 1), ("level", 2)): 1,
            (("level", 2), ("water", 2)): 1,
            (("level", 2), ("level", 3)): 0.5,
            (("level", 3), ("water", 3)): 0.5,
        },
        abs=0.01,
    )


class Decoy(gymnasium.Env):
    """The action moves a level and a lamp alike. Only the level fills the tank, which is the reward."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(2)
    variables = whyrl.Variables(["lamp", "level", "tank"])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.lamp, self.level, self.tank = 0, 0.0, 0.0, 0.0
        return np.float32([0, 0, 0]), {}

    def step(self, action):
        reward, self.tank, self.time = self.tank, self.level, self.time + 1
        self.level = action + 0.1 * self.np_random.standard_normal()
        self.lamp = self.level + 0.1 * self.np_random.standard_normal()
        return np.float32([self.lamp, self.level, self.tank]), reward, False, self.time == 12, {}


def test_a_variable_that_only_moves_with_the_cause_is_left_out(either_test):
    links = link_effects(ask(lambda _: 1, Decoy, step=5, why_not=0))

    expected = [(("action", 0), ("level", 1)), (("level", 1), ("tank", 2)), (("tank", 2), ("reward", 3))]
    assert links == pytest.approx(dict.fromkeys(expected, 1), abs=0.01)


@pytest.mark.parametrize(("env", "step"), [("cartpole", 30), ("CartPole-v1", 10), ("LunarLander-v3", 50)])
def test_a_noiseless_gap_is_exact_and_a_noisy_one_is_in_its_interval(env, step):
    policy = (lambda _: 0) if env.startswith("Lunar") else leans
    explanation = whyrl.explain(policy, env, step=step, verify=True, progress=False)
    gaps = []
    for noise in range(1 if explanation.data["is_exact"] else 60):
        returns = []
        for changed in (False, True):
            made = find_environment(env, {}).make()
            observation, rewards, is_over = made.reset(seed=derive_seed(0, "evaluate"))[0], [], False
            while not is_over:
                action = policy(observation)
                if len(rewards) == step:
                    made.unwrapped.np_random = np.random.default_rng(noise)
                    names = ["noop", "left", "main", "right"]
                    action = (
                        action
                        if not changed
                        else 1 - action
                        if policy is leans
                        else names.index(explanation.data["why_not"])
                    )
                observation, reward, is_over, *_ = made.step(action)
                rewards.append(reward)
            returns.append(0.99 ** np.arange(len(rewards) - step) @ rewards[step:])
        gaps.append(returns[0] - returns[1])

    assert explanation.data["is_exact"] == (policy is leans)
    tolerance = 1e-9 + 3 * np.std(gaps) / np.sqrt(len(gaps))
    assert explanation.interval[0] - tolerance <= np.mean(gaps) <= explanation.interval[1] + tolerance


class Gamble(gymnasium.Env):
    """At the first step, action 1 pays 1, but once in `odds` it ends with a loss of 10 * `odds`."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, odds=100):
        self.odds = odds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        loses = action == 1 and self.np_random.integers(self.odds) == 0
        return 1, -10.0 * self.odds if loses else float(action), True, False, {}


def test_a_rare_disaster_is_not_missed_by_stopping_early():
    explanation = ask(lambda _: 1, Gamble, {"seconds": 30}, step=0, why_not=0)

    assert explanation.verdict == "wrong"
    assert explanation.interval[0] < -9.01 < explanation.interval[1]
    assert 'or "it ends with a final penalty" (' in str(explanation)


def test_too_little_time_gives_no_verdict():
    explanation = ask(lambda _: 1, Gamble, {"seconds": 1e-9}, step=0, why_not=0)

    assert (explanation.verdict, "--set seconds" in explanation.data["cannot_tell_reason"]) == (
        "cannot tell",
        True,
    )


class Counter(gymnasium.Env):
    """Pays the number of times that action 1 has been taken. A copy of it forgets that, as Box2D's do."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = self.count = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time, self.count = self.time + 1, self.count + action
        return np.float32([0]), float(self.count) * (self.time == 200), False, self.time == 200, {}

    def __deepcopy__(self, memo):
        clone = type(self)()
        clone.time, clone.count = getattr(self, "time", 0), 0
        return clone


def test_a_copy_that_loses_its_state_is_not_used():
    explanation = ask(lambda _: 1, Counter, {"gamma": 1}, step=150, why_not=0)

    assert explanation.data["returns"] == [200, 199]


class Seedless(gymnasium.Env):
    """Starts from the system's entropy, so only a copy can return to a step. Action 1 pays the level."""

    observation_space, action_space = spaces.Box(1, 2, (1,), np.float64), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time, self.level = 0, 1 + int.from_bytes(os.urandom(4)) / 2**32
        return np.array([self.level]), {}

    def step(self, action):
        self.time += 1
        return np.array([self.level]), action * self.level, False, self.time == 4, {}


def test_an_environment_that_ignores_its_seed_is_branched_by_copies():
    explanation = ask(lambda _: 1, Seedless, step=2, why_not=0)

    assert (explanation.method, explanation.return_gap) == (
        "simulator",
        pytest.approx(explanation.data["state"]["observation"]),
    )


def test_slow_steps_are_left_to_a_model_unless_the_simulator_is_asked_for(monkeypatch):
    monkeypatch.setattr(dispatch, "_TOO_SLOW_SECONDS", 0)
    settings = {"steps": 400, "model_updates": 1, "world_model": "dense", "calibration_episodes": 9}

    methods = [
        ask(leans, "cartpole", settings, step=0, method=method).method for method in ("auto", "simulator")
    ]

    assert methods == ["model", "simulator"]


def test_a_useless_policy_is_called_so_before_anything_else():
    built_in = ask(lambda _: 1, "mountaincar", step=5, why_not=0)
    other = ask(lambda _: [0.0], "MountainCarContinuous-v0", {"max_episode_steps": 50}, step=5, why_not=1)

    assert str(built_in).startswith("This policy does not do the task: it succeeds in none of")
    assert str(other).startswith("This policy may not do the task. It is no better than a constant action.")
    assert (other.verdict, "assumes that the same policy" in str(other)) == ("right", True)
    assert ask(lambda x: int(x[2] + 0.5 * x[3] > 0), "cartpole", step=0).data["task"]["doubt"] is None


class Wide(gymnasium.Env):
    observation_space, action_space = spaces.Box(-1, 1, (120,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.step(0)[0], {}

    def step(self, action):
        self.time, shown = self.time + 1, self.np_random.uniform(-1, 1, 120).astype(np.float32)
        shown[0] = shown[7]  # It tells as much as an input that is read, and is not read itself.
        return shown, float(action), False, self.time == 9, {}


def three_of_many(observation):
    return int(observation[7] + observation[48] - observation[101] > 0)


def test_only_the_inputs_that_the_policy_reads_are_named_and_the_counterfactual_changes_its_action():
    explanation = ask(three_of_many, Wide, step=2)

    state, counterfactual = explanation.data["state"], explanation.data["changes_its_mind"]
    read = {"observation[7]", "observation[48]", "observation[101]"}
    assert {entry["variable"] for entry in explanation.data["attribution"] if entry["contribution"]} == read
    assert set(counterfactual["changes"]) <= read
    changed = np.array(list((state | counterfactual["changes"]).values()))
    assert three_of_many(changed) != explanation.action
    assert abs(changed[7] + changed[48] - changed[101]) < 0.02


def test_shapley_values_add_up_to_the_gain_in_the_actions_probability():
    explanation = ask(relay.by_the_wind, Relay, step=3)

    assert sum(entry["contribution"] for entry in explanation.data["attribution"]) == pytest.approx(
        0.5, abs=0.1
    )


@pytest.mark.parametrize(
    "typed",
    [
        "[0, 0, 0.2, 1.5]",
        '{"angle": 0.2, "velocity": 0, "position": 0, "angle_velocity": 1.5}',
        np.float32([0, 0, 0.2, 1.5]),
    ],
)
def test_a_typed_state_is_set_in_the_simulator(typed):
    explanation = ask(leans, "CartPole-v1", observation=typed, why_not="push_left")

    assert (explanation.method, explanation.action, explanation.data["returns"]) == ("simulator", 1, [1, 1])
    assert 'In this state, the agent chooses "push_right".' in str(explanation)


def test_a_typed_state_that_cannot_be_set_gets_no_verdict_from_the_simulator():
    explanation = ask(
        lambda _: 0, "buildmarine", observation=[20, 3, 1, 2, 400, 300], why_not=1, method="simulator"
    )

    assert (explanation.verdict, explanation.return_gap, explanation.chain) == ("cannot tell", None, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--observation", "[1, 2]"], "a number for each variable (position, velocity"),
        (["--observation", '{"angel": 1}'], "Did you mean angle"),
        (["--observation", '{"angle": 1}'], "needs a value for position"),
        (["--observation", "[0, 0, .nan, 0]"], "NaN"),
        (["--observation", "[0, 0, 0, 0]", "--step", 1], "belongs to no episode"),
        (["--method", "oracle"], "'simulator' or 'model'"),
        (["--method", "simulator", "--refit"], "for a world model"),
    ],
)
def test_bad_questions_name_their_cause(arguments, message):
    result = cli("explain", f"{__file__}:leans", "--env", "cartpole", *arguments)

    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("algorithm", FOR_DISCRETE)
def test_every_algorithm_is_explained_by_the_simulator_and_leaves_no_file(algorithm):
    run = train_tiny(algorithm, "cartpole", steps=200, max_episode_steps=30)

    answer = cli_json("explain", run, "--step", 1, "--verify")

    assert (answer["method"], answer["interval"]) == ("simulator", [answer["return_gap"]] * 2)
    assert answer["steps"] == whyrl.evaluate(run, episodes=1).lengths[0]
    assert (json.loads(json.dumps(answer, allow_nan=False)), list(run.path.glob("explain*"))) == (answer, [])


class TwoAxes(gymnasium.Env):
    """Each entry of a float32 action moves one coordinate alone."""

    observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(-3, 3, 2), 0
        return self.place.astype(np.float32), {}

    def step(self, action):
        self.place, self.steps = self.place + action * 0.5 + 0.1, self.steps + 1
        return self.place.astype(np.float32), -float(abs(self.place).sum()), False, self.steps >= 6, {}


def test_rounding_to_float32_is_no_effect():
    def steady(observation):
        return np.float32([0.0123457, -0.0456789])

    links = whyrl.explain(steady, TwoAxes, step=0, why_not=[0.9, 0.9], progress=False).data["links"]

    assert links
    assert min(abs(link["effect"]) for link in links) > 1e-3
