"""Seeding, hidden randomness and time-outs in the user's environment."""

import os
import random
import sys
import threading
from pathlib import Path

import gymnasium
import habits
import numpy as np
import pytest
from helpers import assert_same_state, new_process, train_tiny

import whyrl
from whyrl.core.state import part_of
from whyrl.runs.tensor_files import read_arrays


@pytest.mark.parametrize(
    "env", [habits.NumpyNoise, habits.SeedsNumpy, habits.PythonNoise, habits.TorchNoise, habits.OwnGenerator]
)
def test_any_generator_follows_the_runs_seed_through_evaluations_and_a_resume(env):
    uninterrupted = train_tiny("ppo", env, "a", steps=256)
    np.random.seed(1)
    random.seed(1)
    train_tiny("ppo", env, "b", steps=132, eval_every=64)
    resumed = whyrl.resume("b", steps=256, progress=False)

    assert resumed.exact
    assert_same_state(uninterrupted, resumed)
    assert len(set(part_of(read_arrays(resumed.path / "checkpoint.safetensors")[0], "env")["obs"][:, 0])) == 4


@pytest.mark.slow
def test_global_generators_give_the_same_run_on_workers():
    assert_same_state(
        *(train_tiny("ppo", habits.NumpyNoise, f"run{n}", steps=128, workers=n) for n in (0, 2))
    )


def test_the_callers_global_generators_are_left_alone():
    np.random.seed(0)
    expected = np.random.random()
    np.random.seed(0)
    train_tiny("ppo", habits.SeedsNumpy, steps=64)

    assert np.random.random() == expected


@pytest.mark.parametrize("env", [habits.Tosses, habits.NumpyTosses])
def test_a_search_does_not_foresee_a_coin(env):
    run = train_tiny("alphazero", env, steps=128)

    for player in (run, "mcts:8"):
        assert whyrl.evaluate(player, env, episodes=40).mean_return == pytest.approx(2.5, abs=0.7)


def test_a_loaded_agent_does_not_foresee_a_coin_in_the_snapshot_that_it_is_given():
    agent, env = whyrl.load(train_tiny("alphazero", habits.Tosses, steps=64)), habits.Tosses()
    wins = [env.step(agent.act(env.reset(seed=seed)[0], position=env.snapshot()))[1] for seed in range(100)]

    assert 35 <= sum(wins) <= 65


@pytest.mark.parametrize("env", [habits.TossedInAdvance, habits.PricesInAdvance])
def test_randomness_that_is_sampled_in_advance_is_refused_only_for_a_search(env):
    with pytest.raises(whyrl.InputError, match="would see the future"):
        train_tiny("alphazero", env)
    with pytest.raises(whyrl.InputError, match="would see the future"):
        whyrl.evaluate("mcts:4", env)

    assert train_tiny("muzero", env, steps=8).steps == 8


class Monitor(gymnasium.Wrapper):
    """Like Stable-Baselines3's Monitor, it refuses a step after the episode's end."""

    __module__ = "stable_baselines3.common.monitor"
    needs_reset = True

    def reset(self, **options):
        self.needs_reset = False
        return super().reset(**options)

    def step(self, action):
        assert not self.needs_reset
        result = super().step(action)
        self.needs_reset = result[2]
        return result


@pytest.mark.parametrize(
    "wrapper", [gymnasium.wrappers.Autoreset, Monitor, gymnasium.wrappers.RecordEpisodeStatistics]
)
def test_a_search_bypasses_wrappers_that_act_at_the_end_of_an_episode(wrapper):
    assert (
        whyrl.evaluate("mcts:30", lambda: wrapper(habits.RewindableSalary()), episodes=3).returns == [5] * 3
    )


def test_a_wrapper_whose_state_no_snapshot_holds_is_refused():
    with pytest.raises(whyrl.InputError, match="that of any wrapper"):
        whyrl.evaluate("mcts:4", lambda: gymnasium.wrappers.DelayObservation(habits.RewindableSalary(), 1))


@pytest.mark.parametrize(("how", "at"), [("sleep", 1500), ("spin", 3)])
def test_an_environment_that_hangs_in_this_process_times_out(how, at):
    with pytest.raises(whyrl.RunError, match=r"no answer in 0.5 s.*env_timeout"):
        train_tiny(
            "ppo",
            habits.Hangs,
            steps=8000,
            env_args={"how": how, "at": at},
            num_envs=1,
            env_timeout=0.5,
            epochs=1,
        )


def test_the_time_out_works_off_the_main_thread():
    errors = []

    def train():
        try:
            train_tiny("ppo", habits.Hangs, env_args={"how": "spin", "at": 3}, env_timeout=0.5)
        except whyrl.RunError as error:
            errors.append(str(error))

    thread = threading.Thread(target=train, daemon=True)
    thread.start()
    thread.join(120)

    assert "timed out" in errors[0]


@pytest.mark.slow
def test_the_command_ends_when_native_code_ignores_the_time_out():
    Path("stuck.py").write_text(
        "import signal, time\nfrom habits import Cue\n"
        "class Stuck(Cue):\n"
        "    def step(self, action):\n"
        "        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])\n"
        "        time.sleep(600)\n"
    )
    environ = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}

    result = new_process("train", "ppo", "stuck.py:Stuck", "--set", "env_timeout=0.2", env=environ)

    assert (result.returncode, "timed out" in result.stderr) == (1, True)


def test_a_box2d_environment_with_native_objects_is_checkpointed_and_explained():
    def make():
        return gymnasium.make("LunarLander-v3", max_episode_steps=20)

    run = train_tiny("ppo", make, steps=64)
    small = {"steps": 300, "model_updates": 5, "threads": 1}

    assert whyrl.resume(run, steps=128, progress=False).steps == 128
    assert whyrl.explain(run, step=1, settings=small, progress=False).data["step"] == 1
