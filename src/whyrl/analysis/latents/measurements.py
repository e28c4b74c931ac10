"""Measures a MuZero model: where it puts states, and how far its own steps stray from real ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl.agents.muzero.policy import MuZeroPolicy
from whyrl.core.errors import InputError, did_you_mean, join_truncated, short_repr
from whyrl.core.protocols import VecEnv
from whyrl.core.records import View
from whyrl.core.spaces.observations import ObservationLayout

GRID_SIDE = 60
_MOST_STARTS = 500
_SPREAD = 2.5  # deviations of what training saw, to each side of its mean


class Episode(NamedTuple):
    obs: np.ndarray  # [steps + 1, size]
    action: np.ndarray  # [steps]
    total_reward: float


class PCA:
    """The first three principal components. Rows of fewer entries are padded with zeros."""

    def __init__(self, rows: np.ndarray) -> None:
        self._mean = rows.mean(0)
        _, sizes, directions = np.linalg.svd(np.float64(rows - self._mean), full_matrices=False)
        self.explained = sizes**2 / max((sizes**2).sum(), 1e-30)
        self._directions = np.pad(directions[:3], ((0, 3 - len(directions[:3])), (0, 0)))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self._mean) @ self._directions.T


class StatePlane(NamedTuple):
    """Some states, and two numbers to draw each by. They are a grid, or else those that episodes met."""

    obs: np.ndarray
    places: np.ndarray  # [states, 2]
    labels: list[str]
    is_grid: bool
    paths: list[np.ndarray]  # [steps + 1, 2] for each episode


class Drift(NamedTuple):
    """[3, horizon]: the quartiles over many starts, after 1, 2, ... steps."""

    latent: np.ndarray  # the distance to the real state's latent, over the spread of the visited latents
    standing_still: np.ndarray  # the same for a model that never moved
    value: np.ndarray  # the size of the difference between the two states' values


def play_episodes(env: VecEnv, policy: MuZeroPolicy, *, first_seed: int) -> list[Episode]:
    """The first episode of each copy."""
    obs, legal, *_ = env.reset(first_seed)
    seen, actions = [obs], []
    lengths, totals, playing = (
        np.zeros(env.num_envs, int),
        np.zeros(env.num_envs),
        np.ones(env.num_envs, bool),
    )
    while playing.any():
        actions.append(policy.act(View(obs, legal)))
        step = env.step(actions[-1])
        obs, legal = step.obs, step.legal
        seen.append(step.final_obs)
        lengths, totals = lengths + playing, totals + step.reward * playing
        playing = playing & ~step.terminated & ~step.truncated
    all_seen, all_actions = np.stack(seen, 1), np.concatenate(actions, 1)
    return [
        Episode(all_seen[copy, : length + 1], all_actions[copy, :length], float(totals[copy]))
        for copy, length in enumerate(lengths)
    ]


def predict_values(policy: MuZeroPolicy, latent: np.ndarray) -> np.ndarray:
    return policy.latent_networks.predict(latent)[1] * policy.return_scale


def make_state_plane(
    policy: MuZeroPolicy,
    layout: ObservationLayout,
    episodes: Sequence[Episode],
    names: Sequence[str],
    axes: Sequence[str] = (),
) -> StatePlane:
    """A grid over two entries, the others at their medians: `axes`, or those that the value follows most."""
    frames = [episode.obs[:, -len(names) :] for episode in episodes]
    visited, (low, high) = np.concatenate(frames), _ranges(policy, layout, np.concatenate(frames))
    movable = np.flatnonzero(layout.is_continuous[: len(names)] & (high > low)).tolist()
    chosen = [_entry(name, names, movable) for name in axes]
    if len(movable) < 2:
        obs = np.unique(np.concatenate([episode.obs for episode in episodes]), axis=0)
        flatten, labels = PCA(obs), [f"observation, component {number}" for number in (1, 2)]
        return StatePlane(obs, flatten(obs)[:, :2], labels, False, [flatten(e.obs)[:, :2] for e in episodes])

    def states(entries: Sequence[int], places: np.ndarray) -> np.ndarray:
        rows = np.tile(np.quantile(visited, 0.5, axis=0, method="lower"), (len(places), 1))
        rows[:, entries] = places
        return np.tile(rows, layout.frames)

    def sway(entry: int) -> float:
        line = np.linspace(low[entry], high[entry], 9)[:, None]
        return float(np.ptp(predict_values(policy, policy.represent(states([entry], line)))))

    chosen = chosen or sorted(sorted(movable, key=sway)[-2:])
    sides = [np.linspace(low[entry], high[entry], GRID_SIDE) for entry in chosen]
    places = np.stack(np.meshgrid(*sides), -1).reshape(-1, 2)
    paths = [frame[:, chosen] for frame in frames]
    return StatePlane(states(chosen, places), places, [names[entry] for entry in chosen], True, paths)


def unroll_open_loop(policy: MuZeroPolicy, latent: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """[steps + 1, batch, size], from [batch, size] and [steps, batch]."""
    path, imagination = [latent], policy.latent_networks
    for action in actions:
        path.append(imagination.step(path[-1], action)[0])
    return np.stack(path)


def measure_drift(policy: MuZeroPolicy, episodes: Sequence[Episode], *, horizon: int) -> Drift:
    """From starts all along the episodes, with the actions that were really taken."""
    real = policy.represent(np.concatenate([episode.obs for episode in episodes]))
    actions = np.concatenate([np.append(episode.action, 0) for episode in episodes])
    left = np.concatenate([np.arange(len(episode.action), -1, -1) for episode in episodes])
    horizon = min(horizon, int(left.max()))
    starts = np.flatnonzero(left)
    starts = np.union1d(starts[:: -(-len(starts) // _MOST_STARTS)], [left.argmax()])
    ahead = np.arange(horizon + 1)[:, None]
    rows, known = starts + np.minimum(ahead, left[starts]), ahead <= left[starts]
    imagined, spread = (
        unroll_open_loop(policy, real[starts], actions[rows[:-1]]),
        np.sqrt(real.var(0).sum()) or 1.0,
    )
    imagined_value = np.stack([predict_values(policy, latent) for latent in imagined])

    def quartiles(errors: np.ndarray) -> np.ndarray:
        return np.nanquantile(np.where(known, errors, np.nan)[1:], (0.25, 0.5, 0.75), axis=1)

    return Drift(
        quartiles(np.linalg.norm(imagined - real[rows], axis=2) / spread),
        quartiles(np.linalg.norm(real[starts] - real[rows], axis=2) / spread),
        quartiles(np.abs(imagined_value - predict_values(policy, real)[rows])),
    )


def _ranges(
    policy: MuZeroPolicy, layout: ObservationLayout, visited: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What training and these episodes saw of each entry, within the space's bounds."""
    low, high, normalizer = visited.min(0), visited.max(0), policy.network.normalizer
    deviation = np.sqrt(normalizer.sum_squared_deviations[: len(low)] / max(normalizer.count, 1))
    mean = np.where(deviation > 0, normalizer.mean[: len(low)], low)
    lowest, highest = layout.bounds
    return (
        np.minimum(low, np.maximum(mean - _SPREAD * deviation, lowest)),
        np.maximum(high, np.minimum(mean + _SPREAD * deviation, highest)),
    )


def _entry(name: str, names: Sequence[str], movable: Sequence[int]) -> int:
    choices = {names[entry]: entry for entry in movable}
    if name not in choices:
        raise InputError(
            f"There is no axis {short_repr(name)}.{did_you_mean(name, choices)} "
            f"The entries that vary are: {join_truncated(choices) or 'none'}."
        )
    return choices[name]
