"""How much hangs on each step of an episode."""

from collections.abc import Callable
from functools import partial

import numpy as np

from whyrl.explanations.context import ExplainContext
from whyrl.explanations.simulator.episode import Episode
from whyrl.explanations.world_model.dynamics import forecast
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel
from whyrl.explanations.world_model.rollouts import imagine, steps_to_follow

_MOST_STEPS, _MOST_STEPS_OF_A_SEARCH, _LAST_STEPS = 500, 60, 20
_MOST_RIVALS, _DRAWS, _LOOK_AHEAD, _BRANCHES_AT_ONCE = 4, 2, 100, 500
_FOLLOWED_TO_THE_END = 12  # of the highest stakes, and as many along the episode
_LISTED, _LEAST_APART = 3, 5


def steps_looked_at(subject: ExplainContext, count: int) -> np.ndarray:
    """Return the steps of an episode of `count` whose stakes are estimated."""
    most = _MOST_STEPS_OF_A_SEARCH if subject.searches else _MOST_STEPS
    return np.union1d(
        np.linspace(0, count - 1, min(count, most)).astype(int), np.arange(count)[-_LAST_STEPS:]
    )


def stakes_of(
    subject: ExplainContext, knowledge: FittedModel, episode: Episode, rivals_at: Callable[[int], np.ndarray]
) -> np.ndarray:
    """[steps]: the largest gap to another action, less its standard error. It may skip steps."""
    count, far = len(episode.views), steps_to_follow(subject, episode, 1)
    looked_at = steps_looked_at(subject, count)
    estimate = partial(_stakes, subject, knowledge, episode, rivals_at)
    stakes = estimate(looked_at, min(_LOOK_AHEAD, far))
    if min(far, count) > _LOOK_AHEAD and not knowledge.forecaster:
        # A short look misses what pays off late, and understates what it finds.
        along = np.linspace(0, count - 1, _FOLLOWED_TO_THE_END).astype(int)
        again = np.union1d(along, np.argsort(-stakes, kind="stable")[:_FOLLOWED_TO_THE_END])
        stakes[again] = estimate(again, far)[again]
    return stakes


def _stakes(
    subject: ExplainContext,
    knowledge: FittedModel,
    episode: Episode,
    rivals_at: Callable[[int], np.ndarray],
    looked_at: np.ndarray,
    steps: int,
) -> np.ndarray:
    actions = [
        np.vstack((episode.rows.action[at], rivals_at(at)[:_MOST_RIVALS])) for at in looked_at.tolist()
    ]
    at, first = looked_at.repeat([len(rows) for rows in actions]), np.vstack(actions)
    parts = (slice(start, start + _BRANCHES_AT_ONCE) for start in range(0, len(at), _BRANCHES_AT_ONCE))
    look = forecast if knowledge.forecaster else partial(imagine, steps=steps, traced=False)
    returns = np.hstack(
        [
            look(subject, knowledge, episode, at[part], first[part], horizon=1, draws=_DRAWS).returns
            for part in parts
        ]
    )
    gaps = returns[:, np.searchsorted(at, at)] - returns
    sure = np.abs(gaps.mean((0, 2))) - gaps.std((0, 2)) / np.sqrt(len(gaps) * _DRAWS - 1)
    stakes = np.zeros(len(episode.views))
    np.maximum.at(stakes, at, sure)
    return stakes


def decisive(stakes: np.ndarray, *, least_apart: int = _LEAST_APART) -> list[dict[str, float]]:
    """The highest few, from different parts of the episode."""
    steps: list[int] = []
    for step in np.argsort(-stakes, kind="stable").tolist():
        if len(steps) < _LISTED and stakes[step] > 0 and all(abs(step - s) >= least_apart for s in steps):
            steps.append(step)
    return [{"step": step, "stakes": float(stakes[step])} for step in steps]
