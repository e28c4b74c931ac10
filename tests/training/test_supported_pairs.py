"""Each cell of the table of algorithms and environments in the docs."""

import pytest
import sample_envs
from helpers import ROOT, assert_same_state, ctrl_c_at, metrics_of, train_tiny

import whyrl
from whyrl.catalog import ALGORITHMS
from whyrl.nets.optimizer import Adam
from whyrl.rollout.collector import Collector
from whyrl.training.evaluator import Evaluator

SMALL_EYES = {"convolutions": [[4, 8, 8]], "image_features": 8}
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
        SMALL_EYES | {"max_episode_steps": 10, "num_envs": 2, "precision": "float32", "eval_episodes": 1},
    ),
    "`rps`": ("rps", {"env_args": {"throws": 10, "bots": "randbot,greenberg"}, "eval_episodes": 1}),
    "a built-in board game": ("tictactoe", {}),
    "a two-player OpenSpiel game": ("openspiel:dots_and_boxes", {}),
    "a one-player OpenSpiel game with chance": ("openspiel:catch", {}),
    "a PettingZoo game": ("sample_aec:Nim", {}),
    "your own game": (f"{ROOT}/examples/race.py:Race", {}),
}
# Whatever has a state of its own to be saved.
PARTICULAR = {
    "ppo": {"kl_penalty": 0.1, "kl_target": 1e-3},
    "dqn": {"action_grid": 2, "exploration_repeat": 5},
    "attention-dqn": {"action_grid": 2, "rnn_hidden_size": 4, "unroll_steps": 4, "exploration": "boltzmann"},
    "causal-ppo": {"horizon": [[0, 1], ["100%", 4]], "frame_stack": 1},
    "alphazero": {"action_grid": 2, "prioritized": True, "frame_stack": 1},
    "muzero": {"action_grid": 2, "prioritized": True, "epsilon": 0.3},
}


def cells():
    section = (ROOT / "docs/environments.md").read_text().split("## What trains on what")[1].split("\n## ")[0]
    head, _, *rows = (line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("|"))
    assert (head[1:], len(rows)) == (list(ALGORITHMS), len(ROWS))
    return [
        (algorithm, kind.split(" (")[0], promise)
        for kind, *promises in rows
        for algorithm, promise in zip(ALGORITHMS, promises, strict=True)
    ]


def train(algorithm, kind, out, **more):
    env, settings = ROWS[kind]
    settings = settings | PARTICULAR[algorithm] | {"learning_rate": [[0, 1e-2], ["100%", 0]]} | more
    return train_tiny(algorithm, env, out, steps=256, eval_every=128, **settings)


@pytest.mark.parametrize(("algorithm", "kind"), [cell[:2] for cell in cells() if cell[2] == "no"])
def test_an_unfit_pair_is_refused(algorithm, kind):
    with pytest.raises(whyrl.InputError, match=r"two\. Use|go back|coming dice|[Ii]mage"):
        train(algorithm, kind, "run")


@pytest.mark.parametrize(
    ("algorithm", "kind", "promise", "more"),
    [(*cell, {}) for cell in cells() if cell[2] != "no"]
    + [("ppo", "the same, by its Gymnasium id", "exact", {"rnn_hidden_size": 4, "unroll_steps": 4})],
)
def test_a_pair_trains_stops_resumes_and_loads(algorithm, kind, promise, more):
    with ctrl_c_at(Collector, "step", call=27) as in_a_stretch:
        train(algorithm, kind, "b", **more)
    with ctrl_c_at(Adam, "step", call=3):
        whyrl.resume("b", progress=False)
    with ctrl_c_at(Evaluator, "evaluate", call=1):
        whyrl.resume("b", progress=False)
    resumed = whyrl.resume("b", progress=False)

    agent = whyrl.load(resumed)
    imagined = 2 * 4 if algorithm == "causal-ppo" else 0  # those steps go through a collector too
    assert in_a_stretch.value.run.steps == (27 - imagined) * agent.settings.num_envs
    assert (resumed.status, resumed.steps, resumed.exact) == ("finished", 256, promise == "exact")
    assert whyrl.evaluate(agent, episodes=2).returns == whyrl.evaluate(resumed, episodes=2).returns
    if promise == "exact":
        straight = train(algorithm, kind, "a", **more)
        assert_same_state(straight, resumed)
        assert resumed.mean_return == straight.mean_return
        assert metrics_of(resumed, "eval_return") == metrics_of(straight, "eval_return")
