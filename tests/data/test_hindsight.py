"""Hindsight relabelling: each sampled row against a naive twin, and whole runs on tasks with goals."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from helpers import assert_same_state, cli, ctrl_c_at, metrics_of, record_of, tiny_flags, train_tiny
from sample_goals import BitFlip, PointMass, Ring

import whyrl
from whyrl.catalog.environments import declare_environment
from whyrl.config.hindsight_settings import HindsightSettings
from whyrl.core.spaces.goals import GoalLayout
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.data.replay.buffer import ReplayBuffer
from whyrl.data.replay.hindsight import GoalTermination, Hindsight
from whyrl.data.replay.value_bounds import ValueBounds
from whyrl.envs.gym.goal_reward import open_goal_reward
from whyrl.training.run_setup import make_setup

GAMMA, FAR = 0.5, 1000
QUICK = {"workers": 0, "threads": 1, "eval_episodes": 20, "final_episodes": 20, "baseline_steps": 0}


def line_spaces():
    line = spaces.Box(-np.inf, np.inf, (1,))
    observation_space = spaces.Dict(achieved_goal=line, desired_goal=line)
    return replace(HindsightSettings().make_spaces(observation_space, spaces.Discrete(2)), has_goals=True)


def test_every_sampled_row_is_what_its_episode_would_have_given_for_its_goal():
    """Two environments count up from 0 and from 100, in episodes of 4 steps, through a buffer that wraps.

    Their episodes end in turn by reaching the goal, by a crash that costs 5, and by a time limit.
    """
    env_spaces = line_spaces()
    replay = ReplayBuffer(env_spaces, capacity=37, num_envs=2, alpha=None)
    settings = HindsightSettings(hindsight_fraction=0.8, gamma=GAMMA)
    hindsight = Hindsight(
        replay, env_spaces, settings, lambda a, b: -1.0 * (a != b)[:, 0], ValueBounds(GAMMA)
    )

    def real_goal(position):
        return position // 4 * 4 + 4 if position // 4 % 3 == 0 else FAR

    def crashes(position):
        return position % 12 == 7

    for time in range(26):
        rollout = env_spaces.empty_experience(1, 2)
        for env, position in enumerate((time, time + 100)):
            goal = real_goal(position)
            rollout.first[0, env] = position % 4 == 0
            rollout.obs[0, env], rollout.final_obs[0, env] = (position, goal), (position + 1, goal)
            rollout.reward[0, env] = -(position + 1 != goal) - 5 * crashes(position)
            rollout.terminated[0, env] = position + 1 == goal or crashes(position)
        hindsight.add(rollout, replay.add(rollout))

    batch = hindsight.sample(4000, np.random.default_rng(0), beta=0)

    position, goal = batch.obs.T.astype(int)
    assert np.array_equal(batch.next_obs, np.column_stack((position + 1, goal)))
    stored = [*range(8, 26), *range(107, 126)]
    later = {(p, g) for p in stored for g in range(p + 1, min(p // 4 * 4 + 4, p // 100 * 100 + 26) + 1)}
    pairs = list(zip(position, goal, strict=True))
    assert later <= set(pairs) <= later | {(p, real_goal(other)) for p in stored for other in stored}
    is_later = np.array([pair in later for pair in pairs])
    assert is_later[position // 4 % 3 != 0].mean() == pytest.approx(0.8 * 0.6, abs=0.03)
    arrives, crashed = position + 1 == goal, crashes(position)
    later_steps = GAMMA / (1 - GAMMA)
    assert np.array_equal(batch.reward, -1.0 * ~arrives * (1 + later_steps * crashed) - 5 * crashed)
    assert np.array_equal(batch.discount, GAMMA * ~(arrives | crashed))


@pytest.mark.parametrize(
    ("continuing", "terminal", "ends"),
    [
        ([0, 0], [], True),  # sparse, and never reached
        ([0, 0], [1], True),
        ([0, 1], [0], False),  # sparse, and the episode went on at the goal
        ([0.2, 0.5], [], False),  # dense
        ([0.2, 0.5], [0.3], False),  # dense, with a crash
        ([0.2, 0.5], [0.3, 0.9], True),
    ],
)
def test_whether_a_goal_ends_an_episode_is_inferred_from_real_steps(continuing, terminal, ends):
    termination = GoalTermination()
    termination.update(np.array(continuing + terminal, float), np.arange(2 + len(terminal)) >= 2)
    assert termination.ends_episode(np.array([0.0, 1.0])).tolist() == [False, ends]


def test_a_goal_is_replaced_in_every_frame_beside_an_image():
    goal_space, image = spaces.Discrete(3, start=5), np.full((8, 8), 7, np.uint8)
    space = spaces.Dict(
        achieved_goal=goal_space, desired_goal=goal_space, image=spaces.Box(0, 255, (8, 8), np.uint8)
    )
    layout = ObservationLayout(space, frames=2)

    def stack(goal):
        frames = [{"achieved_goal": achieved, "desired_goal": goal, "image": image} for achieved in (6, 7)]
        return layout.encode_batch(frames).reshape(1, -1)

    goals = GoalLayout(layout)
    assert goals.decode(goals.achieved(stack(5))).tolist() == [7]
    assert np.array_equal(goals.with_desired(stack(5), goals.achieved(stack(5))), stack(7))


class TakesNoBatch(PointMass):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(np.linalg.norm(achieved_goal - desired_goal) < 0.2)


class MisreadsABatch(PointMass):
    def compute_reward(self, achieved_goal, desired_goal, info):
        squares = np.square(achieved_goal - desired_goal)
        return (squares.sum(-1) < 0.04) * (squares.sum() < 0.04) * 1.0


class TakesAnInfoForEachRow(PointMass):
    def compute_reward(self, achieved_goal, desired_goal, info):
        pay = info["pay"] if achieved_goal.ndim == 1 else np.array([each["pay"] for each in info])
        return pay * super().compute_reward(achieved_goal, desired_goal, info)


class Broken(PointMass):
    def step(self, action):
        return self.observe(), 0.0, False, True, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        raise NotImplementedError("left for later")


@pytest.mark.parametrize("env", [PointMass, TakesNoBatch, MisreadsABatch, TakesAnInfoForEachRow])
def test_compute_reward_works_however_it_is_written(env):
    setup = make_setup(whyrl.SACSettings(env=declare_environment(env), workers=0))
    with open_goal_reward(setup.env_factory, setup.env_spaces) as goal_reward:
        assert goal_reward(np.array([[0, 0.1], [0, 0.5], [0.1, 0]]), np.zeros((3, 2))).tolist() == [1, 0, 1]


def test_bad_input_is_refused_before_training(tmp_path):
    with pytest.raises(whyrl.InputError, match=r"(?s)compute_reward.*left for later.*hindsight_fraction=0"):
        train_tiny("sac", Broken)
    with pytest.raises(whyrl.InputError, match="hindsight_fraction has no effect without a method"):
        train_tiny("dqn", "cartpole", hindsight_fraction=0.5)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("algorithm", "env", "env_args", "steps", "settings"),
    [
        ("dqn", BitFlip, {"bits": 9}, 12_000, {}),
        (
            "sac",
            PointMass,
            {"size": 4},
            6000,
            {"batch_size": 64, "hidden": [64, 64], "critic_hidden": [64, 64]},
        ),
    ],
)
def test_it_reaches_rare_goals_and_learns_no_value_above_1(algorithm, env, env_args, steps, settings):
    settings = QUICK | settings | {"eval_every": steps}
    mean_values = []
    run = whyrl.train(
        algorithm, env, env_args=env_args, steps=steps, settings=settings, out="run", progress=False,
        callbacks=[lambda row: mean_values.append(row.get("q", 0))],
    )  # fmt: skip

    assert run.mean_return >= 0.8
    assert max(mean_values) <= 1
    agent, instance = whyrl.load(run), env(**env_args)
    starts = [instance.reset(seed=seed)[0] for seed in range(50)]
    at_goal = [start | {"desired_goal": start["achieved_goal"]} for start in starts]
    assert 0.8 < max(agent.inspect(observation)["value"] for observation in starts + at_goal) <= 1


@pytest.mark.parametrize(("algorithm", "env"), [("dqn", Ring), ("sac", PointMass)])
def test_a_run_resumes_exactly(algorithm, env):
    whole = train_tiny(algorithm, env, "whole", frame_stack=2)
    with ctrl_c_at(Hindsight, "sample", call=10):
        train_tiny(algorithm, env, "parts", frame_stack=2)
    assert_same_state(whole, whyrl.resume("parts", progress=False))


def test_it_is_announced_and_can_be_turned_off_and_on_between_runs():
    env, flags = declare_environment(Ring), ["--steps=100", *tiny_flags("dqn")]
    assert "hindsight_fraction=0.8, because" in cli("train", "dqn", env, "--out=on", *flags).stdout
    cli("train", "--from=on", "--out=off", "--set=hindsight_fraction=0", *flags)
    cli("train", "--from=off", "--out=again", *flags)
    assert [record_of(run)["settings"]["hindsight_fraction"] for run in ("off", "again")] == [0, 0.8]


class Stuck(PointMass):
    """Comes closer to its goal for 5 steps of its 300, and then drifts away."""

    def step(self, action):
        self.steps += 1
        return self.observe(), -abs(self.steps - 5.0), False, self.steps == 300, {}


def test_only_training_episodes_are_truncated_when_they_stall():
    run = train_tiny("sac", Stuck, baseline_steps=0)
    assert set(metrics_of(run, "episode_length").values()) == {5 + 50}
    assert run.mean_length == 300
