"""`time_feature`: an agent that sees the time plans for the end of an episode, wherever it is used."""

from functools import partial

import numpy as np
import onnxruntime
import probes
import pytest
from helpers import assert_same_state, cli, ctrl_c_at, train_tiny

import whyrl
from whyrl.rollout.collector import Collector

LENGTH = 3
PLANNING = {"time_feature": LENGTH, "terminal_on_time_limit": True}
LEARNS = {
    "ppo": {"learning_rate": 0.01, "epochs": 4},
    "dqn": {"learning_rate": 0.01, "updates_per_rollout": 16, "n_step": 1},
    "sac": {"learning_rate": 0.01, "updates_per_step": 0.5, "n_step": 1, "tau": 0.1},
}


class Harvest(probes.Probe):
    """Every step looks the same. Action 1 pays 1 at the last of three steps, and action 0 before it."""

    def earn(self, action):
        is_last = self.time == LENGTH - 1
        return float(action == is_last), False, is_last


def env_for(algorithm):
    return partial(probes.with_continuous_action, Harvest) if algorithm == "sac" else Harvest


def train(algorithm, out="run", **settings):
    settings = PLANNING | LEARNS[algorithm] | {"gamma": 1.0} | settings
    return train_tiny(algorithm, env_for(algorithm), out, **settings)


@pytest.mark.parametrize("algorithm", LEARNS)
def test_it_learns_the_value_and_the_action_of_each_step_and_exports_them(algorithm):
    run = train(algorithm, steps=2000, frame_stack=2)
    agent, seen = whyrl.load(run.path / "policies/latest.safetensors"), probes.at(0)
    whyrl.export(agent, "agent.onnx")
    graph, memory = onnxruntime.InferenceSession("agent.onnx"), np.zeros((1, 1), np.float32)

    assert run.mean_return == LENGTH
    for time in 2 * [*range(LENGTH)]:  # The second episode follows without a reset.
        assert agent.inspect(seen)["value"] == pytest.approx(LENGTH - time, abs=0.3)
        inputs = {"observation": np.zeros((1, 2, 1), np.float32), "memory": memory}
        exported, memory = graph.run(["action", "next_memory"], inputs)
        np.testing.assert_allclose(exported[0], agent.act(seen), atol=1e-4)


def test_an_explanation_knows_the_step():
    run = train("ppo", steps=2000)

    answers = [whyrl.explain(run, step=step, why_not=wrong) for step, wrong in ((0, 1), (2, 0))]

    assert [answer.return_gap for answer in answers] == [1, 1]


@pytest.mark.parametrize("algorithm", LEARNS)
def test_a_run_that_stops_within_an_episode_resumes_exactly(algorithm):
    straight = train(algorithm, "a")
    with ctrl_c_at(Collector, "step", call=41):
        train(algorithm, "b")

    assert whyrl.resume("b", progress=False).exact
    assert_same_state(straight, "b")


def test_it_imitates_a_controller_that_counts_its_steps():
    teacher = train("ppo", "teacher", steps=2000)

    student = train("ppo", "student", steps=64, demonstrations=str(teacher.path), demonstration_steps=300)

    assert student.mean_return == LENGTH


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["cartpole", "--set=rnn_hidden_size=8"], "no GRU"), (["rps"], "one-player task")],
)
def test_it_is_refused_where_it_cannot_work(words, cause):
    assert cause in cli("train", "ppo", *words, "--set=time_feature=5").stderr
