"""The catalog: the task of each kind of environment, and the vectorized form that each kind makes."""

import pytest
import sample_envs
import sample_games
from helpers import open_env

import whyrl
from whyrl.catalog.algorithms import ALGORITHMS, declare_algorithm
from whyrl.catalog.environments import declare_environment, find_environment, task_of
from whyrl.core.task import TaskKind


@pytest.mark.parametrize(
    ("env", "kind", "vec_env_class"),
    [
        ("cartpole", TaskKind.SINGLE_AGENT, "SimulatorVecEnv"),
        ("CartPole-v1", TaskKind.SINGLE_AGENT, "GymVecEnv"),
        (sample_envs.Walk, TaskKind.SINGLE_AGENT, "GymVecEnv"),
        ("openspiel:cliff_walking", TaskKind.SINGLE_AGENT, "GameVecEnv"),
        ("tictactoe", TaskKind.TURN_BASED_GAME, "GameVecEnv"),
        (sample_games.Shuffle, TaskKind.TURN_BASED_GAME, "GameVecEnv"),
        ("rps", TaskKind.REPEATED_MATRIX_GAME, "RPSVecEnv"),
    ],
)
def test_each_environment_declares_its_task_and_makes_its_own_vec_env(env, kind, vec_env_class):
    name = declare_environment(env)
    task = find_environment(name, {}).task
    opened, env_spaces = open_env(env, algorithm="muzero", num_envs=3)

    assert task.kind is kind
    assert env_spaces.task == task_of(name, task.num_players) == task
    with opened as vec_env:
        assert (type(vec_env).__name__, len(vec_env.reset(0).obs)) == (vec_env_class, 3)


def test_a_matrix_games_payoffs_are_indexed_by_the_agents_action_first():
    task = task_of("rps")
    rock, paper = task.action_names.index("rock"), task.action_names.index("paper")

    assert (task.payoffs[paper][rock], task.payoffs[rock][paper]) == (1, -1)


def test_a_built_in_algorithm_is_recorded_by_its_name():
    assert declare_algorithm("PPO") == declare_algorithm(ALGORITHMS["ppo"]) == "ppo"
    with pytest.raises(whyrl.InputError, match=r"mine\.py:ALGORITHM"):
        declare_algorithm("mine.py")
