"""Measures a world model's errors in the gap, on episodes that it was not fitted to."""

import math
import sys
import time

import numpy as np

from whyrl.core.seeding import derive_seed
from whyrl.explanations.simulator.paired_rollouts import MIN_PAIRS, Effort, play_pairs
from whyrl.explanations.single_agent.episode import Episode
from whyrl.explanations.world_model.conformal import MIN_EPISODES, Calibration
from whyrl.explanations.world_model.context import ModelContext
from whyrl.explanations.world_model.estimate import estimate_from_rollouts
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel
from whyrl.explanations.world_model.imagination import imagine_pairs
from whyrl.simulation.branches import Branches
from whyrl.simulation.simulator import until
from whyrl.viz.progress import ProgressDisplay

_MAX_SECONDS, _STEPS_PER_QUESTION, _MAX_PAIRS = 180.0, 4000, 96
_MAX_EPISODE_SECONDS = 0.25  # If an episode takes longer, there is no time for pairs of rollouts.


def calibrate(context: ModelContext, fitted: FittedModel, display: ProgressDisplay) -> Calibration:
    """Return the calibration from one question in each of some new episodes: a random step and alternative.

    The real gap comes from a few paired rollouts. Without those, only the chosen action's real return is
    known, and each of the gap's two returns is taken to be as far off as the model's was from that. Either
    way the real figure has noise of its own, which errs on the side of wider intervals.
    """
    real, settings = context.real, context.settings
    first_seed = derive_seed(settings.model_seed, "calibration")
    rng, count = np.random.default_rng(first_seed), settings.calibration_episodes if fitted.has_learned else 0
    has_pairs = real.branches.can_branch and real.episode_seconds < _MAX_EPISODE_SECONDS
    rows = []
    for index in until(time.monotonic() + _MAX_SECONDS, range(count), minimum=MIN_EPISODES):
        display.advance("calibrating on held-out episodes", (index + 1) / count)
        trace = real.play(first_seed + index)
        branches = Branches(real.simulator, trace) if has_pairs else None
        trace = branches.episode if branches else trace
        episode = Episode.of(trace, context.variables, real.actions)
        # The return from a late step of an unfinished episode is not known.
        known_steps = (
            trace.length if trace.has_ended else max(1, trace.length - real.max_rollout_steps(trace))
        )
        for step in rng.permutation(known_steps).tolist():
            alternatives = real.actions.alternatives(episode.experience.action[step], trace.legal[step])
            if len(alternatives):
                break
        else:
            continue
        alternative = alternatives[rng.integers(len(alternatives))]
        rollouts = imagine_pairs(context, fitted, episode, [(step, alternative)])
        estimate, rollouts = estimate_from_rollouts(rollouts, is_stochastic=fitted.is_stochastic)
        if branches and branches.can_branch:
            num_pairs = int(np.clip(_STEPS_PER_QUESTION / (2 * trace.length), MIN_PAIRS, _MAX_PAIRS))
            effort = Effort(real.seconds / 4, min_steps=sys.maxsize, min_pairs=MIN_PAIRS, max_pairs=num_pairs)
            gap = play_pairs(
                real, step, real.raw_action(alternative), effort, other_episode=branches
            ).gaps.mean()
            rows.append((abs(gap - estimate.mean), estimate.std, abs(gap) * (abs(gap) > real.negligible_gap)))
        else:
            actual = trace._replace(rewards=trace.rewards[step:]).discounted_return(real.gamma)
            predicted = rollouts.returns[:, 0][estimate.is_counted].mean()
            rows.append((math.sqrt(2) * abs(actual - predicted), estimate.std, 0.0))
    errors, stds, real_gaps = np.reshape(rows, (-1, 3)).T
    return Calibration.fit(errors, stds, real_gaps, gamma=real.gamma, draws=settings.draws)
