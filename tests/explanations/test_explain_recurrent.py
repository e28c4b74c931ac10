"""Explanations of a recurrent agent, by real rollouts."""

from helpers import ROOT

import whyrl

CORRIDOR = f"{ROOT / 'examples' / 'corridor.py'}:Corridor"


def test_why_not_replays_the_episode_with_the_agents_recurrent_state():
    settings = {"rnn_hidden_size": 16, "unroll_steps": 8, "hidden": [16], "learning_rate": 5e-3}
    run = whyrl.train(
        "ppo", CORRIDOR, env_args={"length": 6}, settings=settings, steps=6000, out="run", progress=False
    )
    assert run.mean_return == 1

    for seed in range(3):
        door = whyrl.explain(run.path, step=5, seed=seed).action
        at_the_doors = whyrl.explain(run.path, step=5, why_not=1 - door, seed=seed)
        before = whyrl.explain(run.path, step=4, verify=True, seed=seed)

        assert (at_the_doors.return_gap, at_the_doors.verdict) == (2, "right")
        assert (before.return_gap, before.interval) == (0, [0, 0])
        assert len(at_the_doors.data["saliency"]) == 3
