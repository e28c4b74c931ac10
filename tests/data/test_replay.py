"""Replay, priorities and returns, each against a naive twin."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import train_tiny

from whyrl import InputError
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.state import capture, restore
from whyrl.data.replay.buffer import ReplayBuffer
from whyrl.data.replay.packed import PackedFrames
from whyrl.data.replay.returns import ReturnScaler, generalized_advantages
from whyrl.data.replay.sum_tree import SumTree

ENV_SPACES = Spaces(ObservationLayout(spaces.Box(0, 1e6, (1,))), ActionLayout(spaces.Discrete(2)))


def make_rollout(length, num_envs, seed=0):
    """Return a rollout whose `obs` is each transition's serial number, and `final_obs` is that plus 0.5."""
    rng, rows = np.random.default_rng(seed), ENV_SPACES.empty_experience(length, num_envs)
    rows.obs[..., 0] = np.arange(length * num_envs).reshape(length, num_envs)
    rows.final_obs[:] = rows.obs + 0.5
    rows.reward[:] = rng.normal(size=(length, num_envs))
    rows.terminated[:] = rng.random((length, num_envs)) < 0.15
    rows.first[:] = np.roll(rows.terminated | (rng.random((length, num_envs)) < 0.15), 1, axis=0)
    return rows


def time_slice(rows, start, stop):
    return type(rows)(*(column[start:stop] for column in rows))


@pytest.mark.parametrize("capacity", [1, 5, 17, 64, 4096])
@pytest.mark.parametrize(("num_envs", "n_step"), [(1, 1), (1, 4), (3, 3)])
@pytest.mark.parametrize("alpha", [None, 0.6])
def test_n_step_samples_equal_a_naive_twin_across_wrap_around(capacity, num_envs, n_step, alpha):
    rows, rng = make_rollout(60, num_envs), np.random.default_rng(0)
    replay = ReplayBuffer(ENV_SPACES, capacity=capacity, num_envs=num_envs, alpha=alpha)
    for now in range(4, 61, 4):
        replay.add(time_slice(rows, now - 4, now))
        batch = replay.sample(40, rng, n_step=n_step, gamma=0.9, beta=1)

        for serial, reward, discount, next_obs in zip(
            batch.obs[:, 0], batch.reward, batch.discount, batch.next_obs[:, 0], strict=True
        ):
            assert now * num_envs - capacity <= serial < now * num_envs
            start, env_index = divmod(int(serial), num_envs)
            end = start + 1
            while end < min(start + n_step, now) and not rows.first[end, env_index]:
                end += 1
            assert reward == pytest.approx(
                sum(0.9**k * r for k, r in enumerate(rows.reward[start:end, env_index]))
            )
            assert discount == pytest.approx(
                0 if rows.terminated[end - 1, env_index] else 0.9 ** (end - start)
            )
            assert next_obs == rows.final_obs[end - 1, env_index, 0]


@pytest.mark.parametrize("capacity", [1, 5, 17, 500])
@pytest.mark.parametrize(
    ("num_envs", "frames", "end_probability"), [(1, 1, 0.2), (1, 4, 0.1), (3, 4, 0.3), (7, 2, 1.0)]
)
def test_frames_kept_once_give_the_stacks_that_were_seen(capacity, num_envs, frames, end_probability):
    layout = ObservationLayout(spaces.Box(0, 255, (8, 8), np.uint8), frames=frames)
    env_spaces, rng = Spaces(layout, ENV_SPACES.actions), np.random.default_rng(0)
    rows = env_spaces.empty_experience(60, num_envs)
    rows.first[:] = (rng.random((60, num_envs)) < end_probability) | (np.arange(60) == 0)[:, None]
    for time in range(60):
        first_frame, next_frame = rng.integers(256, size=(2, num_envs, 64))
        rows.obs[time] = np.where(
            rows.first[time, :, None], np.tile(first_frame, frames), rows.final_obs[time - 1]
        )
        rows.final_obs[time] = np.hstack((rows.obs[time, :, 64:], next_frame))

    replay = ReplayBuffer(env_spaces, capacity=capacity, num_envs=num_envs, alpha=None)
    for now in range(4, 61, 4):
        replay.add(time_slice(rows, now - 4, now))
        saved, replay = (
            capture(replay),
            ReplayBuffer(env_spaces, capacity=capacity, num_envs=num_envs, alpha=None),
        )
        restore(replay, saved)
        stored = np.arange(now * num_envs)[-capacity:]

        assert np.array_equal(replay.obs(stored % capacity), rows.flat().obs[stored])
        assert np.array_equal(replay.final_obs(stored % capacity), rows.flat().final_obs[stored])
    assert len(saved["frames/final_frames/pages/rows"]) <= min(capacity, rows.first.sum())
    assert len(saved["frames/ring/pages/rows"]) <= capacity + frames * num_envs


@pytest.mark.parametrize("size", [1, 8, 511, 512, 513, 63 * 63, 84 * 84])
def test_packed_frames_are_lossless_however_much_they_differ_from_the_background(size):
    rng, packed, twin = np.random.default_rng(0), PackedFrames(9, size), np.zeros((9, size), np.uint8)
    background = rng.integers(256, size=size, dtype=np.uint8)
    packed.write(np.arange(9), np.tile(background, (9, 1)))
    twin[:] = background
    for share in rng.choice([0, 0.002, 0.1, 1], 60):
        rows = rng.permutation(9)[: rng.integers(10)]
        twin[rows] = np.where(rng.random((len(rows), size)) < share, ~background, background)
        packed.write(rows, twin[rows])

        assert np.array_equal(packed.read(np.arange(9).reshape(3, 3)), twin.reshape(3, 3, size))


def test_a_ball_on_a_background_takes_one_page_a_frame_and_freed_pages_are_used_again():
    rng, packed = np.random.default_rng(0), PackedFrames(100, 84 * 84)
    for _ in range(3):
        frames = np.full((100, 84 * 84), 87, np.uint8)
        frames[np.arange(100), rng.integers(84 * 84, size=100)] = 200
        packed.write(np.arange(100), frames)

    assert capture(packed)["pages/rows"].nbytes == 100 * 256


def test_damaged_pages_are_never_followed_outside_their_array():
    rng, packed = np.random.default_rng(0), PackedFrames(4, 900)
    frames = rng.integers(256, size=(4, 900), dtype=np.uint8)
    packed.write(np.arange(4), frames)
    packed.pages.rows[:, 0], packed.heads[0] = 2**40, -(2**40)

    assert packed.read(np.arange(4)).shape == (4, 900)
    with pytest.raises(InputError, match="damaged"):
        packed.write(np.arange(4), ~frames)


@pytest.mark.parametrize("capacity", [1, 5, 4096])
def test_a_million_updates_leave_no_drift_and_no_empty_slot_is_sampled(capacity):
    rng, tree, twin = np.random.default_rng(0), SumTree(capacity), np.zeros(capacity)
    used = capacity // 2 + 1
    tree.set(rng.integers(used, size=10**6), 10.0 ** rng.uniform(-12, 12, 10**6))
    twin[:used] = rng.random(used) * 1e-6
    tree.set(np.arange(used), twin[:used].copy())

    sampled = tree.find(np.linspace(0, 1, 400_001))

    assert tree.nodes[1, 0] == pytest.approx(twin.sum(), rel=1e-12, abs=0)
    assert tree.largest == twin.max()
    assert sampled.max() < used
    np.testing.assert_allclose(
        np.bincount(sampled, minlength=capacity) / len(sampled), twin / twin.sum(), atol=1e-5
    )


def test_frequencies_follow_priorities_and_weights_undo_them():
    replay, errors = (
        ReplayBuffer(ENV_SPACES, capacity=5, num_envs=1, alpha=0.5),
        np.array([1.0, -4.0, 9.0, 16.0]),
    )
    replay.add(make_rollout(4, 1))
    replay.update_priorities(np.arange(4), errors)

    batch = replay.sample(10_000, np.random.default_rng(0), n_step=1, gamma=1, beta=0.7)

    probability = np.array([0.1, 0.2, 0.3, 0.4])
    assert np.bincount(batch.slot) / 10_000 == pytest.approx(probability, abs=1e-3)
    assert batch.weight == pytest.approx(
        ((4 * probability) ** -0.7 / (4 * 0.1) ** -0.7)[batch.slot], rel=1e-5
    )


def test_a_new_item_gets_the_current_maximum_not_the_highest_ever():
    replay = ReplayBuffer(ENV_SPACES, capacity=5, num_envs=1, alpha=1.0)
    replay.add(make_rollout(2, 1))
    replay.update_priorities(np.arange(2), np.array([100.0, 2.0]))
    replay.update_priorities(np.arange(1), np.array([3.0]))

    replay.add(make_rollout(1, 1))

    assert replay.priorities.get(np.arange(4)) == pytest.approx([3, 2, 3, 0], rel=1e-5)


def test_a_replay_too_large_for_memory_is_refused_with_its_size(tmp_path):
    with pytest.raises(InputError, match=r"100,000,000,000 transitions needs 8,700.0 GB.*buffer_size"):
        train_tiny("dqn", "cartpole", buffer_size=1e11)

    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("gae_lambda", [0.0, 0.7, 1.0])
def test_gae_equals_its_definition(gae_lambda):
    rows = make_rollout(20, 3)
    value, next_value = np.random.default_rng(1).normal(size=(2, 20, 3))
    error = rows.reward + 0.9 * next_value * ~rows.terminated - value
    expected = np.zeros((20, 3))
    for start, env_index in np.ndindex(20, 3):
        end = next((time for time in range(start + 1, 20) if rows.first[time, env_index]), 20)
        expected[start, env_index] = sum(
            (0.9 * gae_lambda) ** k * e for k, e in enumerate(error[start:end, env_index])
        )

    advantage = generalized_advantages(
        rows.reward, value, next_value, rows.terminated, rows.first, 0.9, gae_lambda
    )

    np.testing.assert_allclose(advantage, expected)


def test_the_return_scale_continues_across_rollouts_and_restarts_with_episodes():
    scale, ones = ReturnScaler(1), np.ones((2, 1))
    assert ReturnScaler(1).update(0 * ones, np.array([[True], [False]]), 0.5) == 1

    scale.update(ones, np.array([[True], [False]]), 0.5)

    assert scale.update(ones, np.array([[False], [True]]), 0.5) == pytest.approx(
        np.sqrt(np.mean(np.square([1, 1.5, 1.75, 1])))
    )
