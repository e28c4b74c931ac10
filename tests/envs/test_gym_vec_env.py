"""Gym-style environments as a VecEnv: resets, masks, bad values and frame stacking."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import sample_envs
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import TINY, WITHOUT_RULES, assert_same_state, open_env, record_of, state_of, train_tiny
from sample_envs import Counter, Faulty, Walk

import whyrl
from whyrl.catalog.algorithms import ALGORITHMS
from whyrl.envs.vector import gym_vec_env


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_no_stored_transition_leads_from_a_final_to_a_reset_observation(mode, truncates):
    single = partial(Counter, truncates)
    make = single if mode is None else lambda: SyncVectorEnv([single, single], autoreset_mode=mode)

    state = state_of(train_tiny("dqn", make, steps=128))

    obs, final_obs = (state[f"training/agent/replay/table/{name}"][:, 0] for name in ("obs", "final_obs"))
    assert set(zip(obs, final_obs, strict=True)) == {(0, 1), (1, 2), (2, 3)}
    assert np.array_equal(state["training/agent/replay/table/terminated"], (final_obs == 3) & (not truncates))
    assert np.array_equal(state["training/agent/replay/table/first"], obs == 0)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: gymnasium.make_vec("CartPole-v1", 2), "Give a single environment"),
        (7, "a class or function that makes one"),
        (lambda: None, "has no reset"),
        ("CartPole-v9", "Did you mean CartPole-v"),
        ("cartpol", "Did you mean cartpole"),
        ("nowhere.py:Env", "no file"),
        ("sample_envs:Wlak", "Did you mean Walk"),
        ("sample_envs.py", "which class"),
        (Faulty, "--env-arg"),
    ],
)
def test_what_cannot_be_an_environment_is_refused_before_anything_is_written(env, message, tmp_path):
    with pytest.raises(whyrl.InputError, match=message):
        train_tiny("ppo", env)

    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("workers", [None, 0])
def test_a_malformed_step_is_refused_and_leaves_the_run_folder_free(workers):
    with pytest.raises(whyrl.InputError, match="should be one number"):
        train_tiny("ppo", sample_envs.ListReward, workers=workers)

    assert train_tiny("ppo", Walk).steps == 400


@pytest.mark.parametrize("algorithm", WITHOUT_RULES)
def test_an_environment_that_reuses_its_array_trains_like_one_that_does_not(algorithm):
    assert_same_state(
        train_tiny(algorithm, Walk, "a"), train_tiny(algorithm, sample_envs.ReusesItsArray, "b")
    )


@pytest.mark.parametrize(("fault", "field"), [("observation", r"observation\[1\]"), ("reward", "reward")])
def test_a_nan_stops_the_run_and_names_the_environment_step_and_field(fault, field):
    with pytest.raises(whyrl.RunError, match=f"Environment 0, at its step 500: {field} is NaN"):
        train_tiny("ppo", Faulty, steps=4000, env_args={"fault": fault, "at": 500}, checkpoint_seconds=1e-3)

    assert record_of("run")["status"] == "failed"
    assert all(np.isfinite(array).all() for array in state_of("run").values())
    assert whyrl.load("run").act(np.zeros(2)) in (-1, 0, 1)


def test_no_legal_action_in_an_ongoing_episode_is_an_error():
    with pytest.raises(whyrl.RunError, match=r"at its step 8: The action mask leaves no legal action"):
        train_tiny("ppo", sample_envs.NoWayOut)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [("ppo", {}), ("dqn", {}), ("dqn", {"exploration": "boltzmann"}), ("dqn", {"exploration_repeat": 9})],
)
def test_masks_from_a_method_hold_through_wrappers_in_training_and_evaluation(algorithm, settings, caplog):
    # The environment raises on an illegal action.
    run = train_tiny(
        algorithm, lambda: gymnasium.wrappers.TimeLimit(sample_envs.MaskedWalk(), 10), **settings
    )

    assert len(whyrl.evaluate(run, episodes=20).returns) == 20
    whyrl.load(run).act(np.zeros(2))
    assert "trained with action masks" in caplog.text


@pytest.mark.parametrize("algorithm", [name for name in WITHOUT_RULES if name != "causal-ppo"])  # no images
def test_nested_spaces_of_every_kind_train_and_load(algorithm):
    grid = {"action_grid": 2} if ALGORITHMS[algorithm].needs_discrete_action else {}
    run = train_tiny(algorithm, sample_envs.everything, steps=130, frame_stack=2, **grid)
    agent, env = whyrl.load(run), sample_envs.everything()

    assert env.action_space.contains(agent.act(env.reset(seed=0)[0]))
    assert agent.observation_space == env.observation_space


def test_dqn_refuses_a_box_without_a_grid_and_states_the_grid(capsys):
    with pytest.raises(whyrl.InputError, match=r"action_grid.*Use ppo"):
        train_tiny("dqn", "Pendulum-v1")
    run = whyrl.train("dqn", "Pendulum-v1", steps=64, settings=TINY["dqn"] | {"action_grid": 5}, out="run")

    assert "cut into 5 values from [-2.0] to [2.0]" in capsys.readouterr().err
    assert np.ravel(whyrl.load(run).inspect(np.zeros(3))["actions"]).tolist() == [-2, -1, 0, 1, 2]


@pytest.mark.parametrize("env", ["FrozenLake-v1", "Blackjack-v1", "CartPole-v1"])
def test_frame_stacking_agrees_with_gymnasiums_wrapper(env):
    opened, _ = open_env(env, frame_stack=3)
    oracle = gymnasium.wrappers.FrameStackObservation(
        gymnasium.wrappers.FlattenObservation(gymnasium.make(env)), 3
    )
    with opened as stacked:
        seed = 7
        assert stacked.reset(seed).obs[0].tolist() == oracle.reset(seed=seed)[0].ravel().tolist()
        for _ in range(60):
            step = stacked.step(np.array([[1]]))
            expected, _, terminated, truncated, _ = oracle.step(1)
            assert step.final_obs[0].tolist() == expected.ravel().tolist()
            if terminated or truncated:
                seed += 1
                expected, _ = oracle.reset(seed=seed)
            assert step.obs[0].tolist() == expected.ravel().tolist()
    assert seed > 9


def test_an_endless_episode_is_scored_up_to_a_limit(caplog, monkeypatch):
    monkeypatch.setattr("whyrl.evaluation.episode_limit._MIN_TRIAL_SECONDS", 0)
    monkeypatch.setattr("whyrl.evaluation.episode_limit._TRIAL_SHARE", 0)
    assert train_tiny("ppo", sample_envs.Endless, "a", steps=64).mean_return == 10_000
    assert "max_episode_steps" in caplog.text
    assert train_tiny("ppo", sample_envs.Endless, "b", steps=64, max_episode_steps=9).mean_return == 9


def test_an_episode_too_long_to_replay_is_capped_and_restarts_on_restore(monkeypatch):
    monkeypatch.setattr(gym_vec_env, "MAX_REPLAY_STEPS", 5)
    with open_env(sample_envs.Endless)[0] as env:
        env.reset(0)
        for _ in range(20):
            env.step(np.array([[0]]))

        assert len(env.snapshot()["actions"]) == 5
        assert env.restore(env.snapshot()) is not None
