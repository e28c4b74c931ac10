"""The importance of each step of an episode: how much another action there would change the return."""

import numpy as np

from whyrl.explanations.single_agent.episode import Episode
from whyrl.explanations.world_model.context import ModelContext
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel
from whyrl.explanations.world_model.imagination import imagine_rollouts, imagined_steps

_MAX_STEPS_SCORED, _MAX_STEPS_SCORED_WITH_SEARCH, _LAST_STEPS_SCORED = 500, 60, 20
_MAX_ALTERNATIVES, _NUM_SAMPLES, _BRANCHES_PER_BATCH = 4, 2, 500
_SHORT_ROLLOUT_STEPS = 100
_NUM_RESCORED = 12  # This many top steps, and as many evenly spaced ones, get rollouts of full length.


def scored_steps(context: ModelContext, episode_length: int) -> np.ndarray:
    """Return the steps whose importance is estimated: evenly spaced ones, and the last few."""
    limit = _MAX_STEPS_SCORED_WITH_SEARCH if context.actor.searches else _MAX_STEPS_SCORED
    evenly_spaced = np.linspace(0, episode_length - 1, min(episode_length, limit)).astype(int)
    return np.union1d(evenly_spaced, np.arange(episode_length)[-_LAST_STEPS_SCORED:])


def estimate_importance(context: ModelContext, fitted: FittedModel, episode: Episode) -> np.ndarray:
    """Return [steps]: the largest absolute gap to another action, minus its standard error.

    It is zero at steps that are not among `scored_steps`.
    """
    full_length = imagined_steps(context, episode, 1)
    steps = scored_steps(context, episode.length)
    importance = _importance_at(context, fitted, episode, steps, min(_SHORT_ROLLOUT_STEPS, full_length))
    if min(full_length, episode.length) > _SHORT_ROLLOUT_STEPS and not fitted.forecaster:
        # Short rollouts miss rewards that come late, and underestimate the gaps that they do find.
        evenly_spaced = np.linspace(0, episode.length - 1, _NUM_RESCORED).astype(int)
        rescored = np.union1d(evenly_spaced, np.argsort(-importance, kind="stable")[:_NUM_RESCORED])
        importance[rescored] = _importance_at(context, fitted, episode, rescored, full_length)[rescored]
    return importance


def _importance_at(
    context: ModelContext, fitted: FittedModel, episode: Episode, steps: np.ndarray, max_steps: int
) -> np.ndarray:
    actions_by_step = []
    for step in steps:
        chosen, legal = episode.experience.action[step], episode.experience.legal[step]
        alternatives = context.actions.alternatives(chosen, legal)[:_MAX_ALTERNATIVES]
        actions_by_step.append(np.vstack((chosen, alternatives)))
    start_steps = steps.repeat([len(actions) for actions in actions_by_step])
    first_actions = np.vstack(actions_by_step)

    batch_returns = []
    for start in range(0, len(start_steps), _BRANCHES_PER_BATCH):
        batch = slice(start, start + _BRANCHES_PER_BATCH)
        rollouts = imagine_rollouts(
            context,
            fitted,
            episode,
            start_steps[batch],
            first_actions[batch],
            horizon=1,
            max_steps=max_steps,
            num_samples=_NUM_SAMPLES,
            record_inputs=False,
        )
        batch_returns.append(rollouts.returns)
    returns = np.hstack(batch_returns)  # [members, branches, samples]

    chosen_branch = np.searchsorted(start_steps, start_steps)  # the first branch of the same step
    gaps = returns[:, chosen_branch] - returns
    standard_error = gaps.std((0, 2)) / np.sqrt(len(gaps) * _NUM_SAMPLES - 1)
    importance = np.zeros(episode.length)
    np.maximum.at(importance, start_steps, np.abs(gaps.mean((0, 2))) - standard_error)
    return importance
