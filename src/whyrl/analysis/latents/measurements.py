"""Measurements of a MuZero model: how it embeds states, and how far its dynamics drift from real steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl.agents.muzero.policy import MuZeroPolicy
from whyrl.core.errors import InputError, did_you_mean, join_truncated, short_repr
from whyrl.core.protocols import VecEnv
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.rollout.episodes import run_policy

GRID_SIDE = 60
_MAX_DRIFT_STARTS = 500
_GRID_STDS = 2.5  # The grid reaches this many stds of the training observations to each side of their mean.


class Episode(NamedTuple):
    """One real episode."""

    obs: np.ndarray  # [steps + 1, observation size]
    action: np.ndarray  # [steps], or [steps, width] if it is continuous
    total_reward: float


class PCA:
    """The first three principal components of `points` [rows, size], padded with zeros if size is below 3."""

    def __init__(self, points: np.ndarray) -> None:
        self._mean = points.mean(0)
        _, singular_values, components = np.linalg.svd(np.float64(points - self._mean), full_matrices=False)
        variances = singular_values**2
        self.explained_variance_ratio = variances / max(variances.sum(), 1e-30)
        self._components = np.pad(components[:3], ((0, 3 - len(components[:3])), (0, 0)))

    def transform(self, points: np.ndarray) -> np.ndarray:
        """Return the coordinates [rows, 3] of `points` along the components."""
        return (points - self._mean) @ self._components.T


class StatePlane(NamedTuple):
    """The states to plot, with two coordinates for each. They form a grid, or else are the visited states."""

    obs: np.ndarray  # [states, observation size]
    coordinates: np.ndarray  # [states, 2]
    labels: list[str]  # of the two axes
    is_grid: bool
    trajectories: list[np.ndarray]  # [steps + 1, 2] for each episode


class Drift(NamedTuple):
    """The errors of an open-loop unroll. Each is [3, horizon]: the quartiles after 1, 2, ... steps."""

    latent: np.ndarray  # the distance to the real observation's latent state, in stds of the latent states
    standing_still: np.ndarray  # the same for a baseline whose latent state never changes
    value: np.ndarray  # the absolute difference between the values of the two latent states


def play_episodes(env: VecEnv, policy: MuZeroPolicy, *, first_seed: int) -> list[Episode]:
    """Play and return the first episode of each parallel environment."""
    first_view = env.reset(first_seed)
    observations, actions = [first_view.obs], []
    lengths, returns = np.zeros(env.num_envs, int), np.zeros(env.num_envs)
    running = np.ones(env.num_envs, bool)
    for _, action, step in run_policy(env, policy, first_view):
        observations.append(step.final_obs)
        actions.append(action)
        lengths += running
        returns += step.reward * running
        running &= ~(step.terminated | step.truncated)
        if not running.any():
            break
    obs, action = np.stack(observations, 1), policy.edges.actions_of(np.stack(actions, 1))
    return [
        Episode(obs[env_index, : length + 1], action[env_index, :length], float(returns[env_index]))
        for env_index, length in enumerate(lengths)
    ]


def make_state_plane(
    policy: MuZeroPolicy,
    layout: ObservationLayout,
    episodes: Sequence[Episode],
    names: Sequence[str],
    axes: Sequence[str] = (),
) -> StatePlane:
    """Return a grid over two entries of the observation, with the other entries at their medians.

    The two are `axes`, or else those that change the value most. Without two continuous entries that vary,
    it returns the visited states along their first two principal components.
    """
    frames = [episode.obs[:, -len(names) :] for episode in episodes]
    visited = np.concatenate(frames)
    low, high = _entry_ranges(policy, layout, visited)
    varying = np.flatnonzero(layout.is_continuous[: len(names)] & (high > low)).tolist()
    entries = [_entry_index(name, names, varying) for name in axes]
    if len(varying) < 2:
        obs = np.unique(np.concatenate([episode.obs for episode in episodes]), axis=0)
        pca = PCA(obs)
        labels = ["observation, component 1", "observation, component 2"]
        trajectories = [pca.transform(episode.obs)[:, :2] for episode in episodes]
        return StatePlane(obs, pca.transform(obs)[:, :2], labels, False, trajectories)

    def observations_at(entries: Sequence[int], coordinates: np.ndarray) -> np.ndarray:
        frame = np.tile(np.quantile(visited, 0.5, axis=0, method="lower"), (len(coordinates), 1))
        frame[:, entries] = coordinates
        return np.tile(frame, layout.frames)

    def value_range_along(entry: int) -> float:
        coordinates = np.linspace(low[entry], high[entry], 9)[:, None]
        return float(np.ptp(policy.value(policy.represent(observations_at([entry], coordinates)))))

    entries = entries or sorted(sorted(varying, key=value_range_along)[-2:])
    ticks = [np.linspace(low[entry], high[entry], GRID_SIDE) for entry in entries]
    grid = np.stack(np.meshgrid(*ticks), -1).reshape(-1, 2)
    labels, trajectories = [names[entry] for entry in entries], [frame[:, entries] for frame in frames]
    return StatePlane(observations_at(entries, grid), grid, labels, True, trajectories)


def unroll_open_loop(policy: MuZeroPolicy, latent: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return [steps + 1, batch, size]: `latent`, then its successors under `actions` [steps, batch]."""
    latents = [latent]
    for action in actions:
        latents.append(policy.advance(latents[-1], action)[0])
    return np.stack(latents)


def measure_drift(policy: MuZeroPolicy, episodes: Sequence[Episode], *, horizon: int) -> Drift:
    """Return the drift of unrolls that start all along the episodes and take the real actions."""
    real = policy.represent(np.concatenate([episode.obs for episode in episodes]))
    actions = np.concatenate([np.concatenate((episode.action, episode.action[:1])) for episode in episodes])
    steps_left = np.concatenate([np.arange(len(episode.action), -1, -1) for episode in episodes])
    starts = np.flatnonzero(steps_left)
    stride = math.ceil(len(starts) / _MAX_DRIFT_STARTS)
    starts = np.union1d(starts[::stride], [steps_left.argmax()])  # At least one unroll reaches the horizon.

    steps_ahead = np.arange(min(horizon, int(steps_left.max())) + 1)[:, None]
    rows = starts + np.minimum(steps_ahead, steps_left[starts])  # [horizon + 1, starts]
    in_episode = steps_ahead <= steps_left[starts]
    unrolled = unroll_open_loop(policy, real[starts], actions[rows[:-1]])
    unrolled_value = np.stack([policy.value(latent) for latent in unrolled])
    latent_std = np.sqrt(real.var(0).sum()) or 1.0

    def quartiles(errors: np.ndarray) -> np.ndarray:
        return np.nanquantile(np.where(in_episode, errors, np.nan)[1:], (0.25, 0.5, 0.75), axis=1)

    return Drift(
        latent=quartiles(np.linalg.norm(unrolled - real[rows], axis=2) / latent_std),
        standing_still=quartiles(np.linalg.norm(real[starts] - real[rows], axis=2) / latent_std),
        value=quartiles(np.abs(unrolled_value - policy.value(real)[rows])),
    )


def _entry_ranges(
    policy: MuZeroPolicy, layout: ObservationLayout, visited: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the low and high of each entry in training and in `visited`, within the space's bounds."""
    low, high, normalizer = visited.min(0), visited.max(0), policy.network.normalizer
    std = np.sqrt(normalizer.sum_squared_deviations[: len(low)] / max(normalizer.count, 1))
    mean = np.where(std > 0, normalizer.mean[: len(low)], low)
    space_low, space_high = layout.bounds
    return (
        np.minimum(low, np.maximum(mean - _GRID_STDS * std, space_low)),
        np.maximum(high, np.minimum(mean + _GRID_STDS * std, space_high)),
    )


def _entry_index(name: str, names: Sequence[str], varying: Sequence[int]) -> int:
    index_of = {names[entry]: entry for entry in varying}
    if name not in index_of:
        raise InputError(
            f"There is no axis {short_repr(name)}.{did_you_mean(name, index_of)} "
            f"The entries that vary are: {join_truncated(index_of) or 'none'}."
        )
    return index_of[name]
