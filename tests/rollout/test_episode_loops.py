"""The loop that runs a policy in an environment, and the forms of environment that it takes."""

import contextlib
from itertools import islice

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import open_env

import whyrl
from whyrl.core.records import RawObservation, View
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import random_actions
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.evaluation.setup import EvalSetup
from whyrl.players.baselines import EpisodeSeededRandomPolicy, FirstActionPolicy
from whyrl.players.matrix_games import ThrowFunctionPolicy
from whyrl.players.raw_actions import RecordingPolicy, ReplayPolicy
from whyrl.rollout.episodes import play_episode, run_policy
from whyrl.rollout.matrix_games import play_rounds


class PaysTheAction(gymnasium.Env):
    """One step, whose reward is the action."""

    observation_space = action_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {}


def test_elapsed_counts_the_steps_of_each_episode():
    env_context, env_spaces = open_env("pendulum", num_envs=2, max_episode_steps=3)
    with env_context as env:
        transitions = list(islice(run_policy(env, FirstActionPolicy(env_spaces.actions), env.reset(0)), 5))

    assert [view.elapsed.tolist() for view, _, _ in transitions] == [[0, 0], [1, 1], [2, 2], [0, 0], [1, 1]]


def test_a_functions_action_reaches_the_environment_without_rounding():
    assert whyrl.evaluate(lambda observation: np.array([0.1]), PaysTheAction, episodes=1).returns == [0.1]


def test_a_functions_list_becomes_an_array_of_the_spaces_type():
    result = whyrl.evaluate(lambda observation: [0.1], PaysTheAction, episodes=1)

    assert result.returns == [float(np.float32(0.1))]


def test_replaying_recorded_actions_repeats_the_episode():
    eval_setup = EvalSetup("random", "pendulum", {}, {"max_episode_steps": 20})
    recorder = RecordingPolicy(eval_setup.make_policy(), eval_setup.env_spaces.actions)
    with contextlib.closing(CheckedEnv(eval_setup.env_factory)) as checked:
        env = eval_setup.single_env(checked)
        rewards = [step.reward.item() for _, _, step in play_episode(env, recorder, 7)]
        replayed = [
            step.reward.item() for _, _, step in play_episode(env, ReplayPolicy(recorder.episodes[0]), 7)
        ]

    assert len(set(rewards)) == 20
    assert replayed == rewards


def test_each_player_of_a_matrix_game_sees_its_own_throw_first():
    count_up = ThrowFunctionPolicy(lambda last: (last[0] + 1) % 3)  # Before the first round, it sees 3.
    copy_opponent = ThrowFunctionPolicy(lambda last: last[1] % 3)

    rounds = [throws[0].tolist() for throws in islice(play_rounds(count_up, copy_opponent, 1), 3)]

    assert rounds == [[1, 0], [2, 1], [0, 2]]


@pytest.mark.parametrize(
    ("player", "env", "env_args", "expected"),
    [
        ("random", "cartpole", {}, [23, 16, 37, 30, 31, 21]),
        ("mcts:3", "tictactoe", {}, [1, 1, 1, -1, 1, 1]),
        ("random", "rps", {"throws": 50, "generated": 1}, [-7, 3, 4, 2, 2, 6]),
    ],
)
def test_a_seed_gives_the_baselines_the_same_returns_as_in_the_first_release(player, env, env_args, expected):
    assert whyrl.evaluate(player, env, env_args=env_args, episodes=6).returns == expected


@pytest.mark.parametrize("space", [spaces.Discrete(7), spaces.Box(-2, 3, (3,))], ids=str)
def test_the_random_baselines_fast_paths_equal_the_general_sampler(space):
    actions, rng = ActionLayout(space), np.random.default_rng([5, 1])
    policy, legal = EpisodeSeededRandomPolicy(actions, 5), actions.encode_mask(None)[None]

    for step in range(200):
        action = policy.act(View(np.empty((1, 0)), legal, None, np.array([step]), RawObservation(None)))

        np.testing.assert_array_equal(action, random_actions(actions, legal, rng), strict=True)
