"""The compiled simulators, with Gymnasium's own as the oracle."""

from pkgutil import resolve_name

import gymnasium
import numpy as np
import pytest
from helpers import open_env

import whyrl
from whyrl.catalog import ENVIRONMENTS, find_environment
from whyrl.core.spaces.sampling import random_actions

COMPILED = [name for name, env in ENVIRONMENTS.items() if env.physics and env.gymnasium_id]
ARGUMENTS = [
    ("cartpole", {"sutton_barto_reward": True}),
    ("pendulum", {"g": 3}),
    ("mountaincar", {"goal_velocity": 0.02}),
]


def lively_action(name, obs, actions, rng):
    """Half random and half pumping energy in, so that goals, walls and speed limits are all met."""
    action = random_actions(actions, np.ones((1, actions.mask_size), bool), rng)
    if name != "cartpole" and rng.random() < 0.8:
        action[:] = np.sign(obs[0, -1]) + (name != "pendulum")
    return action


@pytest.mark.parametrize(("name", "args"), [*((name, {}) for name in COMPILED), *ARGUMENTS])
def test_step_for_step_with_gymnasium(name, args):
    opened, env_spaces = open_env(name, env_args=args)
    oracle, rng = gymnasium.make(ENVIRONMENTS[name].gymnasium_id, **args), np.random.default_rng(0)
    episodes = 0
    assert (env_spaces.observations.space, env_spaces.actions.space) == (
        oracle.observation_space,
        oracle.action_space,
    )
    with opened as env:
        obs, ended = env.reset(0).obs, True
        for _ in range(3000):
            if ended:
                oracle.reset(seed=0)
                oracle.unwrapped.state = env.state[0].copy()
            action = lively_action(name, obs, env_spaces.actions, rng)
            step = env.step(action)
            observation, reward, terminated, truncated, _ = oracle.step(env_spaces.actions.decode(action)[0])

            assert step.final_obs[0] == pytest.approx(observation, abs=1e-5)
            assert (step.reward[0], step.terminated[0], step.truncated[0]) == (
                pytest.approx(reward),
                terminated,
                truncated,
            )
            obs, ended = step.obs, terminated or truncated
            episodes += ended
            if name in ("pendulum", "acrobot") and not ended:  # Chaos would blow rounding errors up.
                oracle.unwrapped.state = env.state[0].copy()
    assert episodes >= 10


@pytest.mark.parametrize("name", COMPILED)
def test_episodes_start_and_are_cut_off_as_in_gymnasium(name):
    oracle = gymnasium.make(ENVIRONMENTS[name].gymnasium_id)
    theirs = np.array([(oracle.reset(seed=seed), oracle.unwrapped.state)[1] for seed in range(4000)])
    with open_env(name, num_envs=4000)[0] as env:
        env.reset(0)
        ours = env.state

    quantiles = np.linspace(0, 1, 9)
    assert (
        np.abs(np.quantile(ours, quantiles, 0) - np.quantile(theirs, quantiles, 0))
        <= 0.04 * np.ptp(theirs, 0)
    ).all()
    assert abs(np.cov(ours.T)[0, 1]) <= 0.06 * ours[:, 0].std() * ours[:, 1].std()
    assert find_environment(name, {}).max_episode_steps == oracle.spec.max_episode_steps


@pytest.mark.parametrize("name", COMPILED)
def test_a_snapshot_restores_the_future_through_resets(name):
    opened, env_spaces = open_env(name, num_envs=3, max_episode_steps=7)
    rng = np.random.default_rng(0)
    actions = [
        random_actions(env_spaces.actions, np.ones((3, env_spaces.actions.mask_size), bool), rng)
        for _ in range(30)
    ]
    with opened as env:
        env.reset(5)
        env.step(actions[0])
        snapshot = env.snapshot()
        first = [env.step(action) for action in actions]
        env.restore(snapshot)
        again = [env.step(action) for action in actions]

    np.testing.assert_equal(first, again)
    assert sum(step.truncated.sum() for step in first) == 12


@pytest.mark.parametrize("name", COMPILED)
def test_variables_are_named_and_pictures_show_the_state(name):
    env_factory = find_environment(name, {})
    env = env_factory.make(render=True)
    pictures = [(env.reset(seed=seed), env.render())[1] for seed in (0, 0, 1)]

    assert (
        len(set(resolve_name(ENVIRONMENTS[name].physics).variables.state)) == env.observation_space.shape[0]
    )
    assert (pictures[0].shape, pictures[0].dtype) == ((320, 480, 3), np.uint8)
    assert np.array_equal(pictures[0], pictures[1])
    assert not np.array_equal(pictures[0], pictures[2])


@pytest.mark.parametrize(
    ("algorithm", "trained_on", "scored_on", "goal"),
    [
        ("ppo", "cartpole", "CartPole-v1", 475),
        ("ppo", "CartPole-v1", "cartpole", 475),
        ("ppo", "pendulum", "Pendulum-v1", -250),
        ("ppo", "acrobot", "Acrobot-v1", -100),
        ("dqn", "mountaincar", "MountainCar-v0", -130),
    ],
)
def test_a_policy_trained_on_one_scores_the_same_on_the_other(algorithm, trained_on, scored_on, goal):
    run = whyrl.train(algorithm, trained_on, out="run", settings={"eval_episodes": 10}, progress=False)

    home, away = whyrl.evaluate(run), whyrl.evaluate(run, scored_on)

    assert away.mean_return >= goal
    assert abs(home.mean_return - away.mean_return) <= 3 * np.hypot(home.standard_error, away.standard_error)


def test_an_unknown_argument_lists_the_known_ones():
    with pytest.raises(whyrl.InputError, match=r"no argument 'gravity'\. It takes: g,"):
        find_environment("pendulum", {"gravity": 1})
