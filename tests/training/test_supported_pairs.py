"""Every pair of an algorithm and an environment in the table of docs/environments.md."""

from unittest import mock

import numpy as np
import pytest
import sample_envs
from helpers import ONLINE, ROOT, assert_same_state, ctrl_c_at, metrics_of, state_of, train_tiny

import whyrl
from whyrl.rollout.collector import Collector
from whyrl.runs.policy_file import read_policy
from whyrl.training.evaluator import Evaluator
from whyrl.training.loop import TrainingLoop

SMALL_CNN = {"convolutions": [[4, 8, 8]], "image_features": 8}
ROWS = {
    "a compiled simulator": ("cartpole", {"encoder": "sample_networks:Moody"}),
    "the same, by its Gymnasium id": ("CartPole-v1", {}),
    "continuous actions": ("pendulum", {"max_episode_steps": 30}),
    "Box2D": ("LunarLander-v3", {"max_episode_steps": 70}),
    "your own, with masks": (sample_envs.MaskedWalk, {"frame_stack": 3}),
    "your own, with `snapshot` and `restore`": (sample_envs.RewindableWalk, {}),
    "your own, with images and nested spaces": (sample_envs.everything, {}),
    "Atari": (
        "atari:breakout",
        SMALL_CNN
        | {
            "env_args": {"noop_max": 2},
            "max_episode_steps": 10,
            "num_envs": 2,
            "precision": "float32",
            "eval_episodes": 1,
        },
    ),
    "`rps`": ("rps", {"env_args": {"throws": 10, "bots": "randbot,greenberg"}, "eval_episodes": 1}),
    "a built-in board game": ("tictactoe", {}),
    "a two-player OpenSpiel game": ("openspiel:dots_and_boxes", {}),
    "a one-player OpenSpiel game with chance": ("openspiel:catch", {}),
    "a PettingZoo game": ("sample_aec:Nim", {}),
    "your own game": (f"{ROOT}/examples/race.py:Race", {}),
}
# Each of these resumes by the same code as another row does.
SLOW_ROWS = (
    "Atari",
    "the same, by its Gymnasium id",
    "Box2D",
    "a two-player OpenSpiel game",
    "your own game",
)
# Options that have state of their own, which a checkpoint must hold.
STATEFUL_OPTIONS = {
    "ppo": {"kl_penalty": 0.1, "kl_target": 1e-3},
    "sac": {},
    "dqn": {"action_grid": 2, "exploration_repeat": 5},
    "attention-dqn": {"action_grid": 2, "rnn_hidden_size": 4, "unroll_steps": 4, "exploration": "boltzmann"},
    "causal-ppo": {"horizon": [[0, 1], ["100%", 4]], "frame_stack": 1},
    "alphazero": {"action_grid": 2, "prioritized": True, "frame_stack": 1},
    "muzero": {"action_grid": 2, "prioritized": True, "epsilon": 0.3},
}


def table_cells():
    """Return (algorithm, row, "exact" or "yes" or "no") for each cell of the table."""
    section = (ROOT / "docs/environments.md").read_text().split("## What trains on what")[1].split("\n## ")[0]
    head, _, *rows = (line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("|"))
    assert (head[1:], len(rows)) == (list(ONLINE), len(ROWS))
    return [
        (algorithm, row.split(" (")[0], promise)
        for row, *promises in rows
        for algorithm, promise in zip(ONLINE, promises, strict=True)
    ]


def train(algorithm, row, out, **overrides):
    env, settings = ROWS[row]
    settings = (
        settings | STATEFUL_OPTIONS[algorithm] | {"learning_rate": [[0, 1e-2], ["100%", 0]]} | overrides
    )
    return train_tiny(algorithm, env, out, steps=256, eval_every=128, **settings)


@pytest.mark.parametrize(("algorithm", "row"), [cell[:2] for cell in table_cells() if cell[2] == "no"])
def test_an_unsupported_pair_is_refused(algorithm, row):
    with pytest.raises(
        whyrl.InputError,
        match=r"does not support|restore earlier states|coming dice|[Ii]mage|needs continuous",
    ):
        train(algorithm, row, "run")


@pytest.mark.parametrize(
    ("algorithm", "row", "promise", "overrides"),
    [
        pytest.param(*cell, {}, marks=[pytest.mark.slow] if cell[1] in SLOW_ROWS else [])
        for cell in table_cells()
        if cell[2] != "no"
    ]
    + [("ppo", "the same, by its Gymnasium id", "exact", {"rnn_hidden_size": 4, "unroll_steps": 4})],
)
def test_a_pair_trains_stops_resumes_and_loads(algorithm, row, promise, overrides):
    with ctrl_c_at(Collector, "step", call=27) as during_a_rollout:
        train(algorithm, row, "b", **overrides)
    with ctrl_c_at(TrainingLoop, "_update", call=3):
        whyrl.resume("b", progress=False)
    with ctrl_c_at(Evaluator, "evaluate", call=1):
        whyrl.resume("b", progress=False)
    with mock.patch.object(Evaluator, "evaluate", autospec=True, side_effect=Evaluator.evaluate) as evaluate:
        resumed = whyrl.resume("b", progress=False)

    _, trained, _ = evaluate.call_args.args  # This is the policy that training held in memory at its end.
    imagined = 2 * 4 if algorithm == "causal-ppo" else 0  # Imagined steps go through a collector too.
    assert during_a_rollout.value.run.steps == (27 - imagined) * trained.settings.num_envs
    assert (resumed.status, resumed.steps, resumed.exact) == ("finished", 256, promise == "exact")
    loaded = read_policy(resumed.path / "policies/latest.safetensors")
    for obs in state_of(resumed)["training/source/collector/obs"][:, None]:
        np.testing.assert_array_equal(loaded.fork().action_scores(obs), trained.fork().action_scores(obs))
    assert len(whyrl.evaluate(resumed, episodes=2).returns) >= 2
    if promise == "exact":
        straight = train(algorithm, row, "a", **overrides)
        assert_same_state(straight, resumed)
        assert resumed.mean_return == straight.mean_return
        assert metrics_of(resumed, "eval_return") == metrics_of(straight, "eval_return")
