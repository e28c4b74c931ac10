"""The compiled simulators, with Gymnasium's own as the oracle."""

import gymnasium
import numpy as np
import pytest
from helpers import open_env

import whyrl
from whyrl.catalog.environments import ENVIRONMENTS, find_environment
from whyrl.core.spaces.sampling import random_actions

COMPILED = [name for name, env in ENVIRONMENTS.items() if env.physics and env.gymnasium_id]
ARGUMENTS = [
    ("cartpole", {"sutton_barto_reward": True}),
    ("pendulum", {"g": 3}),
    ("mountaincar", {"goal_velocity": 0.02}),
]


def energetic_action(name, obs, actions, rng):
    """Return an action that mostly adds energy, so that goals, walls and speed limits are all reached."""
    action = random_actions(actions, np.ones((1, actions.mask_size), bool), rng)
    if name != "cartpole" and rng.random() < 0.8:
        action[:] = np.sign(obs[0, -1]) + (name != "pendulum")
    return action


@pytest.mark.parametrize(("name", "args"), [*((name, {}) for name in COMPILED), *ARGUMENTS])
def test_each_step_matches_gymnasiums(name, args):
    opened, env_spaces = open_env(name, env_args=args)
    oracle, rng = gymnasium.make(ENVIRONMENTS[name].gymnasium_id, **args), np.random.default_rng(0)
    episodes, steps, expected_steps = 0, [], []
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
            action = energetic_action(name, obs, env_spaces.actions, rng)
            step = env.step(action)
            observation, reward, terminated, truncated, _ = oracle.step(env_spaces.actions.decode(action)[0])
            steps.append([*step.final_obs[0], step.reward[0], step.terminated[0], step.truncated[0]])
            expected_steps.append([*observation, reward, terminated, truncated])
            obs, ended = step.obs, terminated or truncated
            episodes += ended
            if name in ("pendulum", "acrobot") and not ended:  # Chaos would amplify rounding errors.
                oracle.unwrapped.state = env.state[0].copy()
    steps, expected_steps = np.array(steps), np.array(expected_steps)

    np.testing.assert_allclose(steps[:, :-3], expected_steps[:, :-3], rtol=0, atol=1e-5)  # observations
    np.testing.assert_allclose(steps[:, -3], expected_steps[:, -3], rtol=1e-6, atol=1e-12)  # rewards
    np.testing.assert_array_equal(steps[:, -2:], expected_steps[:, -2:])  # terminated and truncated
    assert episodes >= 10


@pytest.mark.parametrize("name", COMPILED)
def test_initial_states_and_time_limits_match_gymnasiums(name):
    oracle = gymnasium.make(ENVIRONMENTS[name].gymnasium_id)
    gymnasium_states = np.array(
        [(oracle.reset(seed=seed), oracle.unwrapped.state)[1] for seed in range(4000)]
    )
    with open_env(name, num_envs=4000)[0] as env:
        env.reset(0)
        compiled_states = env.state

    quantiles = np.linspace(0, 1, 9)
    assert (
        np.abs(np.quantile(compiled_states, quantiles, 0) - np.quantile(gymnasium_states, quantiles, 0))
        <= 0.04 * np.ptp(gymnasium_states, 0)
    ).all()
    assert (
        abs(np.cov(compiled_states.T)[0, 1])
        <= 0.06 * compiled_states[:, 0].std() * compiled_states[:, 1].std()
    )
    assert find_environment(name, {}).max_episode_steps == oracle.spec.max_episode_steps


@pytest.mark.parametrize("name", COMPILED)
def test_a_restored_snapshot_repeats_the_same_steps_across_resets(name):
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
        repeated = [env.step(action) for action in actions]

    np.testing.assert_equal(first, repeated)
    assert sum(step.truncated.sum() for step in first) == 12


@pytest.mark.parametrize("name", COMPILED)
def test_variables_are_named_and_pictures_show_the_state(name):
    env_factory = find_environment(name, {})
    env = env_factory.make(render=True)
    pictures = [(env.reset(seed=seed), env.render())[1] for seed in (0, 0, 1)]

    assert len(set(env.physics.variables.state)) == env.observation_space.shape[0]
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
@pytest.mark.slow
def test_a_policy_scores_the_same_in_the_simulator_and_in_gymnasium(algorithm, trained_on, scored_on, goal):
    run = whyrl.train(algorithm, trained_on, out="run", settings={"eval_episodes": 10}, progress=False)

    same_env, other_env = whyrl.evaluate(run), whyrl.evaluate(run, scored_on)

    assert other_env.mean_return >= goal
    assert abs(same_env.mean_return - other_env.mean_return) <= 3 * np.hypot(
        same_env.standard_error, other_env.standard_error
    )


def test_an_unknown_argument_lists_the_known_ones():
    with pytest.raises(whyrl.InputError, match=r"no argument 'gravity'\. It takes: g,"):
        find_environment("pendulum", {"gravity": 1})
