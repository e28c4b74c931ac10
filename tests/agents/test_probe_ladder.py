"""Every algorithm in the catalog solves every probe environment in probes.py."""

from functools import partial

import probes
import pytest
from helpers import FOR_DISCRETE, ONLINE, WITHOUT_RULES
from probes import GAMMA, LADDER, at

import whyrl
from whyrl.catalog.algorithms import ALGORITHMS

RUNGS = {rung.env: rung for rung in LADDER}
MAX_STEPS = max(rung.steps for rung in LADDER)
STEP_FACTORS = {"causal-ppo": 2, "muzero": 4}  # A model has to be learned before its values can be right.
ACTION_STEP_FACTORS = {"causal-ppo": 2, "muzero": 2}  # where only the actions are checked, not the values
_COMMON = {
    "gamma": GAMMA,
    "num_envs": 8,
    "hidden": [32],
    "batch_size": 64,
    "learning_rate": [[0, 1e-2], ["100%", 0]],
    "eval_every": 10**6,
    "workers": 0,
}
PROBE_SETTINGS = {
    # With lambda 1, a value depends on the observed rewards rather than on other states' values.
    "ppo": _COMMON | {"rollout_steps": 16, "epochs": 4, "entropy_weight": 0, "gae_lambda": 1},
    "dqn": _COMMON
    | {
        "rollout_steps": 4,
        "updates_per_rollout": 3,
        "learning_starts": 100,
        "target_update_every": 5,
        "n_step": 1,
        "epsilon": 0.5,
        "action_grid": 3,
    },
    "alphazero": _COMMON
    | {"rollout_steps": 4, "updates_per_rollout": 2, "n_step": 3, "buffer_size": 1000, "action_grid": 3}
    | {"simulations": 4, "play_simulations": 4, "eval_episodes": 10, "temperature": 1},
}
PROBE_SETTINGS["causal-ppo"] = PROBE_SETTINGS["ppo"] | {
    "rollout_steps": 100,
    "rediscover_growth": 100,
    "ensemble_size": 1,
    "model_updates": 40,
    "model_updates_after_discovery": 200,
    "rounds": 6,
    "imagined_envs": 8,
    "imagined_steps": 16,
}
PROBE_SETTINGS["sac"] = _COMMON | {"critic_hidden": [32], "learning_starts": 100, "updates_per_step": 0.2}
PROBE_SETTINGS["sac"] |= {"n_step": 1, "tau": 0.1}
PROBE_SETTINGS["attention-dqn"] = PROBE_SETTINGS["dqn"] | {"frame_stack": 1, "width": 16, "heads": 2}
PROBE_SETTINGS["muzero"] = PROBE_SETTINGS["alphazero"] | {
    "latent_size": 8,
    "unroll_steps": 2,
    "batch_size": 32,
    "target_update_every": 5,
    "epsilon": 0.3,
    "exploration_repeat": 1,
    "blocks": 0,
    "channels": 4,
}


def train_on_probe(algorithm, env, *, env_args=None, **settings):
    """Train with the probe's own budget of steps, and return the run and its loaded agent."""
    if env is probes.CueInAnImage:
        settings |= {"learning_rate": 1e-3, "threads": 1}
    settings = PROBE_SETTINGS[algorithm] | settings
    factors = STEP_FACTORS if RUNGS[env].values else ACTION_STEP_FACTORS
    steps = min(RUNGS[env].steps * factors.get(algorithm, 1), MAX_STEPS)
    if algorithm not in FOR_DISCRETE:
        env, env_args = partial(probes.with_continuous_action, env, **env_args or {}), None
    run = whyrl.train(
        algorithm, env, env_args=env_args, steps=steps, settings=settings, out="run", progress=False
    )
    return run, whyrl.load(run)


def assert_values(agent, values, tolerance=0.05, mask=None):
    for observation, value in values:
        assert agent.inspect(observation, mask)["value"] == pytest.approx(value, rel=0.03, abs=tolerance)


OTHER_RUNGS = [rung for rung in LADDER if rung.env is not probes.ForbiddenPrize]


@pytest.mark.parametrize("algorithm", ONLINE)
@pytest.mark.parametrize("rung", OTHER_RUNGS, ids=lambda rung: rung.env.__name__)
def test_each_algorithm_solves_each_probe(algorithm, rung):
    if "frame_stack" in rung.settings and ALGORITHMS[algorithm].needs_rules:
        pytest.skip("A search is given the whole state, so it has nothing to remember.")
    if algorithm == "causal-ppo" and rung.env in (probes.RememberTheCue, probes.CueInAnImage):
        pytest.skip("A causal model needs the whole state as variables.")

    run, agent = train_on_probe(algorithm, rung.env, **rung.settings)

    assert_values(agent, rung.values, rung.tolerance)
    if rung.best_return is not None:
        assert run.mean_return == pytest.approx(rung.best_return)


@pytest.mark.parametrize("algorithm", FOR_DISCRETE)
def test_each_algorithm_respects_the_action_mask_in_acting_and_in_its_targets(algorithm):
    rung = RUNGS[probes.ForbiddenPrize]

    _, agent = train_on_probe(algorithm, rung.env)

    assert agent.act(at(1), action_mask=[1, 1, 1]) == 2
    assert agent.act(at(1), action_mask=[1, 1, 0]) == 1
    assert agent.inspect(at(1), action_mask=[1, 0, 0])["action"] == 0
    # A learned model cannot predict this mask, since nothing that is observed decides it.
    if algorithm not in ("muzero", "causal-ppo"):
        assert_values(agent, rung.values, rung.tolerance, rung.mask)


@pytest.mark.parametrize("algorithm", ONLINE)
@pytest.mark.slow
def test_the_time_limit_probe_fails_without_bootstrapping(algorithm):
    _, agent = train_on_probe(algorithm, probes.TimeLimit, env_args={"pretend_it_ends": True})

    assert agent.inspect(at(0))["value"] < 5


def test_the_time_limit_can_be_made_terminal():
    _, agent = train_on_probe("ppo", probes.TimeLimit, terminal_on_time_limit=True)

    # The state is the same at each of five steps, so its value is the mean of their five returns.
    assert_values(agent, [(at(0), sum((1 - GAMMA**left) / (1 - GAMMA) for left in range(1, 6)) / 5)], 0.3)


@pytest.mark.parametrize("algorithm", [*WITHOUT_RULES, "sac"])
@pytest.mark.parametrize(
    ("env", "handicap"),
    [
        (probes.RememberTheCue, {"frame_stack": 1}),
        (probes.CueOnAHugeOffset, {"normalize_observations": False, "activation": "tanh"}),
        (probes.Patience, {"gamma": 0}),
    ],
)
@pytest.mark.slow
def test_a_probe_fails_without_the_ability_that_it_tests(algorithm, env, handicap):
    if algorithm == "causal-ppo" and env is probes.RememberTheCue:
        pytest.skip("A causal model needs the whole state as variables.")
    run, _ = train_on_probe(algorithm, env, eval_episodes=50, **handicap)

    assert run.mean_return < 0.75


@pytest.mark.parametrize(
    ("algorithm", "option"),
    [
        ("ppo", {"clip_range": None, "kl_penalty": 1.0}),
        ("ppo", {"clip_range": None, "kl_penalty": 1.0, "kl_target": 0.02}),
        ("ppo", {"normalize_rewards": False, "normalize_observations": False, "normalize_advantages": False}),
        ("ppo", {"gae_lambda": 0, "max_grad_norm": None}),
        ("dqn", {"double_q": False}),
        ("dqn", {"dueling": False}),
        ("dqn", {"prioritized": False}),
        ("dqn", {"target_update_every": 0}),
        ("dqn", {"max_grad_norm": None, "priority_beta": 0}),
        ("dqn", {"exploration": "boltzmann", "temperature": 0.5}),
        ("dqn", {"exploration_repeat": 4}),
        ("dqn", {"quantiles": 5, "polyak_tau": 0.2, "separate_streams": True}),
    ],
    ids=str,
)
def test_it_still_learns_with_each_option_changed(algorithm, option):
    run, agent = train_on_probe(algorithm, probes.Patience, **option)

    assert run.mean_return == 1
    assert_values(agent, [(at(0), 0.9)])


@pytest.mark.parametrize(("env", "value"), [(probes.TimeLimit, 10), (probes.RewardComesLater, 0.81)])
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("dqn", {"n_step": 3}),
        ("sac", {"n_step": 3}),
        ("attention-dqn", {"n_step": 3, "unroll_steps": 2, "rnn_hidden_size": 8}),
        ("ppo", {"rnn_hidden_size": 8, "unroll_steps": 4, "gae_lambda": 0.5}),
    ],
)
@pytest.mark.slow
def test_multi_step_targets_and_sequences_reach_the_same_values(algorithm, settings, env, value):
    _, agent = train_on_probe(algorithm, env, **settings)

    assert_values(agent, [(at(0), value)])


@pytest.mark.parametrize("algorithm", ["ppo", "attention-dqn"])
def test_a_gru_remembers_the_cue_without_stacked_frames(algorithm):
    run, agent = train_on_probe(
        algorithm, probes.RememberTheCue, frame_stack=1, rnn_hidden_size=8, unroll_steps=4
    )

    assert run.mean_return == 1
    assert whyrl.evaluate(agent, episodes=40, seed=3).mean_return == 1
