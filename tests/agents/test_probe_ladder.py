"""Every algorithm in the catalog climbs every rung of probes.py."""

import probes
import pytest
from helpers import WITHOUT_RULES
from probes import GAMMA, LADDER, at

import whyrl
from whyrl.catalog import ALGORITHMS

_COMMON = {
    "gamma": GAMMA,
    "num_envs": 8,
    "hidden": [32],
    "batch_size": 64,
    "learning_rate": [[0, 1e-2], ["100%", 0]],
    "eval_every": 10**6,
    "workers": 0,
}
CLIMBING_GEAR = {
    # With lambda 1, a value depends on the rewards seen rather than on other states' values.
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
CLIMBING_GEAR["causal-ppo"] = CLIMBING_GEAR["ppo"] | {
    "rollout_steps": 100,
    "rediscover_growth": 100,
    "ensemble_size": 1,
    "model_updates": 40,
    "model_updates_after_discovery": 200,
    "rounds": 6,
    "imagined_envs": 8,
    "imagined_steps": 16,
}
CLIMBING_GEAR["attention-dqn"] = CLIMBING_GEAR["dqn"] | {"frame_stack": 1, "width": 16, "heads": 2}
CLIMBING_GEAR["muzero"] = CLIMBING_GEAR["alphazero"] | {
    "latent_size": 8,
    "unroll_steps": 2,
    "batch_size": 32,
    "target_update_every": 5,
    "epsilon": 0.3,
    "exploration_repeat": 1,
    "blocks": 0,
    "channels": 4,
}


def climb(algorithm, env, *, env_args=None, **settings):
    if env is probes.CueInAnImage:
        settings |= {"learning_rate": 1e-3, "threads": 1}
    settings = CLIMBING_GEAR[algorithm] | settings
    run = whyrl.train(
        algorithm, env, env_args=env_args, steps=6400, settings=settings, out="run", progress=False
    )
    return run, whyrl.load(run)


def assert_values(agent, values, tolerance=0.05, mask=None):
    for observation, value in values:
        assert agent.inspect(observation, mask)["value"] == pytest.approx(value, rel=0.03, abs=tolerance)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("rung", LADDER, ids=lambda rung: rung.env.__name__)
def test_climbs_the_rung(algorithm, rung):
    if "frame_stack" in rung.settings and algorithm not in WITHOUT_RULES:
        pytest.skip("A search is given the whole state, so it has nothing to remember.")
    if rung.env is probes.ForbiddenPrize and algorithm == "muzero":
        pytest.skip("Below the root a learned model sees no mask, and nothing observed here foretells it.")
    if algorithm == "causal-ppo" and rung.env in (
        probes.RememberTheCue,
        probes.CueInAnImage,
        probes.ForbiddenPrize,
    ):
        pytest.skip(
            "A causal model needs the whole state as variables, and all that decides a mask among them."
        )
    run, agent = climb(algorithm, rung.env, **rung.settings)

    assert_values(agent, rung.values, rung.tolerance, rung.mask)
    if rung.best_return is not None:
        assert run.mean_return == pytest.approx(rung.best_return)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_without_bootstrapping_the_time_limit_rung_fails(algorithm):
    _, agent = climb(algorithm, probes.TimeLimit, env_args={"pretend_it_ends": True})

    assert agent.inspect(at(0))["value"] < 5


@pytest.mark.parametrize("algorithm", WITHOUT_RULES)
@pytest.mark.parametrize(
    ("env", "handicap"),
    [
        (probes.RememberTheCue, {"frame_stack": 1}),
        (probes.CueOnAHugeOffset, {"normalize_observations": False, "activation": "tanh"}),
        (probes.Patience, {"gamma": 0}),
    ],
)
def test_without_what_a_rung_is_about_it_fails(algorithm, env, handicap):
    if algorithm == "causal-ppo" and env is probes.RememberTheCue:
        pytest.skip("It does not climb that rung.")
    run, _ = climb(algorithm, env, eval_episodes=50, **handicap)

    assert run.mean_return < 0.75


@pytest.mark.parametrize(
    ("algorithm", "switch"),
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
    ],
    ids=str,
)
def test_learns_with_each_part_switched(algorithm, switch):
    run, agent = climb(algorithm, probes.Patience, **switch)

    assert run.mean_return == 1
    assert_values(agent, [(at(0), 0.9)])


@pytest.mark.parametrize(("env", "value"), [(probes.TimeLimit, 10), (probes.RewardComesLater, 0.81)])
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("dqn", {"n_step": 3}),
        ("attention-dqn", {"n_step": 3, "unroll_steps": 2, "rnn_hidden_size": 8}),
        ("ppo", {"rnn_hidden_size": 8, "unroll_steps": 4, "gae_lambda": 0.5}),
    ],
)
def test_several_steps_at_once_reach_the_same_values(algorithm, settings, env, value):
    _, agent = climb(algorithm, env, **settings)

    assert_values(agent, [(at(0), value)])


@pytest.mark.parametrize("algorithm", ["ppo", "attention-dqn"])
def test_a_gru_remembers_the_cue_without_stacked_frames(algorithm):
    run, agent = climb(algorithm, probes.RememberTheCue, frame_stack=1, rnn_hidden_size=8, unroll_steps=4)

    assert run.mean_return == 1
    assert whyrl.evaluate(agent, episodes=40, seed=3).mean_return == 1


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_favourite_action_is_not_chosen_when_it_is_illegal(algorithm):
    _, agent = climb(algorithm, probes.ForbiddenPrize)

    assert agent.act(at(1), action_mask=[1, 1, 1]) == 2
    assert agent.act(at(1), action_mask=[1, 1, 0]) == 1
    assert agent.inspect(at(1), action_mask=[1, 0, 0])["action"] == 0
