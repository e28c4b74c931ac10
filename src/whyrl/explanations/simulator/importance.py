"""How much another action would change the return at the steps of an episode, by real rollouts."""

import itertools

import numpy as np

from whyrl.explanations.context import ExplainContext
from whyrl.explanations.simulator.paired_rollouts import MIN_PAIRS, Effort, play_pairs
from whyrl.simulation.simulator import until

_STEP_BUDGET, _THOROUGH_FACTOR, _ROLLOUT_OVERHEAD_STEPS = 12_000, 15, 30
_MAX_ALTERNATIVES, _MIN_TRIED, _MIN_MEASURED = 4, 8, 2
_LAST_STEPS = (1, 2, 3, 5, 8, 13, 21)


def estimate_importance(context: ExplainContext, *, is_thorough: bool) -> tuple[np.ndarray, int]:
    """Return the largest absolute gap at each step, or 0 if it was not examined, and how many steps were.

    Each alternative is first tried once, with the episode's own noise. If luck could explain the results, the
    largest are then measured with fresh noise, and count without their standard error.
    """
    trace, factor = context.trace, _THOROUGH_FACTOR if is_thorough else 1
    max_steps, share = context.max_rollout_steps(trace), 0.5 if context.is_stochastic else 1.0
    num_rollouts = int(factor * share * _STEP_BUDGET / (trace.length + _ROLLOUT_OVERHEAD_STEPS))
    options = (
        (step, context.raw_action(action))
        for step in _in_order_of_trial(trace.length)
        for action in context.alternatives(step)[:_MAX_ALTERNATIVES]
    )
    tried = list(itertools.islice(options, max(_MIN_TRIED, num_rollouts)))
    lengths = [max_steps if trace.has_ended else min(max_steps, trace.length - step) for step, _ in tried]
    scripts = [
        context.branches.script(step, [action], max_steps=length)
        for (step, action), length in zip(tried, lengths, strict=True)
    ]
    rollouts = context.branches.play(until(context.deadline(factor * share), scripts), record=False)
    gaps = []
    for (step, _), length, rollout in zip(tried, lengths, rollouts, strict=False):
        actual = trace._replace(rewards=trace.rewards[step : step + length])
        gaps.append(abs(actual.discounted_return(context.gamma) - rollout.discounted_return(context.gamma)))
    importance, examined = np.zeros(trace.length), tried[: len(gaps)]
    if context.is_stochastic:
        num_pairs = MIN_PAIRS if num_rollouts >= 4 * MIN_PAIRS else MIN_PAIRS // 2
        largest = np.argsort(-np.array(gaps), kind="stable")[
            : max(_MIN_MEASURED, num_rollouts // (2 * num_pairs))
        ]
        effort = Effort(context.seconds, min_steps=0, max_pairs=num_pairs)
        examined, gaps = [], []
        for step, action in until(context.deadline(factor * share), [tried[index] for index in largest]):
            samples = play_pairs(context, step, action, effort).gaps
            examined.append((step, action))
            gaps.append(abs(samples.mean()) - samples.std() / np.sqrt(max(len(samples) - 1, 1)))
    np.maximum.at(importance, np.array([step for step, _ in examined], int), gaps)
    return importance, len({step for step, _ in tried[: len(rollouts)]}) if tried else trace.length


def _in_order_of_trial(length: int) -> list[int]:
    """Return every step, so that any first few are spread over the episode and include some near its end."""
    bits = max(1, (length - 1).bit_length())
    spread_out = [int(f"{index:0{bits}b}"[::-1], 2) * length >> bits for index in range(2**bits)]
    near_end = [length - distance for distance in _LAST_STEPS if distance <= length]
    alternating = itertools.chain(*itertools.zip_longest(spread_out, near_end))
    return [step for step in dict.fromkeys(alternating) if step is not None]
