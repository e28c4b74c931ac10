"""Compares two actions in the real environment, with common random numbers, until the answer is clear."""

import contextlib
import itertools
import math
import time
from typing import Any, NamedTuple

import numpy as np

from whyrl.core.intervals import lower_bound, upper_bound
from whyrl.core.seeding import derive_seed
from whyrl.envs.gym.generators import GlobalGenerators, track_global_generators
from whyrl.explanations.answers import Comparison, Verdict
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.horizons import MAX_UNFINISHED_FRACTION
from whyrl.explanations.render import text
from whyrl.explanations.simulator.hidden_noise import HiddenNoise
from whyrl.explanations.single_agent.rollouts import paired_gaps
from whyrl.simulation.branches import Branches
from whyrl.simulation.episodes import Script, Trace
from whyrl.simulation.simulator import until

MIN_PAIRS, MAX_PAIRS = 8, 4096
_TAIL = 0.05  # on each side of the 90% interval
# The number of pairs doubles from one look to the next. To stop at a look takes a far surer interval than
# the one that is reported, so that the ten looks add at most 1% to its error rate.
_STOPPING_TAIL = 0.0005
_ROLLOUT_OVERHEAD_STEPS = 20  # Starting a rollout takes about as long as so many quick steps.
_MAX_IDENTICAL_PAIRS, _IDENTICAL_STEPS = 32, 5000
# Where the two branches draw different amounts of noise, each reseeding brings them into step again.
_RESEEDED_STEPS = (*range(6), *(2**power for power in range(3, 11)))
_LATE_SHARE = 0.75  # With less of the time left than this, a clear answer no longer waits for `min_steps`.
_AGREEMENT = 1e-3  # Gaps that vary by this fraction of the returns differ only by rounding.


class Effort(NamedTuple):
    """How much to spend on one comparison."""

    seconds: float
    min_steps: int = 30_000  # Even a clear answer gets these, since a rare event could reverse it.
    min_pairs: int = 2  # These are played whatever the time.
    max_pairs: int = MAX_PAIRS


class PairedRollouts(NamedTuple):
    """Real rollouts of the chosen action and of an alternative. Those at the same index share their noise."""

    chosen: list[Trace]
    alternative: list[Trace]
    gaps: np.ndarray  # [pairs]: the differences in discounted return
    interval: tuple[float, float]
    is_exact: bool  # Nothing is left to chance, so there is only one pair.
    cannot_tell_reason: str | None


def play_pairs(
    context: ExplainContext,
    step: int,
    alternative: Any,
    effort: Effort,
    *,
    other_episode: Branches | None = None,
) -> PairedRollouts:
    """Return rollouts of the action that was taken at `step`, and of the raw action `alternative`.

    Each pair has fresh noise, and the policy takes over after the first step.
    """
    deadline, branches, simulator = time.monotonic() + effort.seconds, context.branches, context.simulator
    hidden_noise = context.hidden_noise
    if other_episode:
        branches = other_episode
        hidden_noise = HiddenNoise(simulator, other_episode, seconds=context.seconds / 4)
    episode, pasts = branches.episode, hidden_noise.pasts(step)
    max_steps, first_actions = context.max_rollout_steps(episode), (episode.actions[step], alternative)
    traces: list[Trace] = []

    def pair(index: int, *, watches_noise: bool) -> list[Script]:
        past, seed = next(pasts.scripts), derive_seed(episode.script.seed, f"pair {step} {index}")
        step_seeds = {
            step + offset: seed + offset for offset in _RESEEDED_STEPS[: 1 if watches_noise else None]
        }
        script = past._replace(step_seeds={**past.step_seeds, **step_seeds}, max_steps=max_steps)
        return [
            script._replace(actions=[*past.actions, action], watches_noise=watches_noise)
            for action in first_actions
        ]

    def extend_to(count: int, *, watches_noise: bool = False) -> None:
        done = len(traces) // 2
        # Finding a past needs an instance, so it cannot wait until others are in the middle of an episode.
        for chunk in itertools.count(done, _MAX_IDENTICAL_PAIRS):
            indices = range(chunk, min(chunk + _MAX_IDENTICAL_PAIRS, count))
            if not indices or (chunk >= effort.min_pairs and time.monotonic() > deadline):
                return
            minimum = max(1, effort.min_pairs - chunk)
            pairs = [
                pair(index, watches_noise=watches_noise)
                for index in until(deadline, indices, minimum=minimum)
            ]
            scripts = itertools.chain.from_iterable(until(deadline, pairs, minimum=minimum))
            # Instances may share the generator of a space, so one that is watched runs alone.
            record, num_envs = context.vocabulary.has_few_variables, 1 if watches_noise else None
            traces.extend(branches.play(scripts, record=record, num_envs=num_envs))

    def cost() -> int:
        return sum(trace.script.start + trace.length + _ROLLOUT_OVERHEAD_STEPS for trace in traces)

    # A function may use the global generators. The caller's own must not be disturbed.
    is_function = context.actor.function_policy is not None
    is_declared_exact = context.eval_setup.env_factory.traits.is_deterministic and not is_function
    with contextlib.ExitStack() as stack:
        used_generators = stack.enter_context(track_global_generators()) if is_function else []
        extend_to(1 if is_declared_exact else 2, watches_noise=True)
    may_sample = bool(used_generators) or (is_function and context.actor.has_memory)
    is_exact = pasts.is_unique and not may_sample and not any(trace.used_noise for trace in traces)
    with GlobalGenerators(("numpy", "random") if is_function else (), step):
        if is_exact and not is_declared_exact:  # A generator that whyrl does not know shows as differences.
            affordable = min(effort.min_steps, _IDENTICAL_STEPS) * 2 // cost()
            extend_to(min(_MAX_IDENTICAL_PAIRS, effort.max_pairs, affordable))
            is_exact = all(trace.equals(traces[index % 2]) for index, trace in enumerate(traces))
        is_exact |= is_declared_exact
        count = max(MIN_PAIRS, effort.min_pairs)
        while not is_exact and len(traces) // 2 < effort.max_pairs:
            extend_to(min(count, effort.max_pairs))
            low, high = _interval(_returns(traces, context.gamma), _STOPPING_TAIL)
            is_clear = (
                Verdict.from_interval(low, high, negligible=context.negligible_gap) is not Verdict.CANNOT_TELL
            )
            seconds_left = deadline - time.monotonic()
            is_enough = cost() >= effort.min_steps or (
                count > MIN_PAIRS and seconds_left < _LATE_SHARE * effort.seconds
            )
            if (is_clear and is_enough) or seconds_left < 0:
                break
            count *= 2

    del traces[2 if is_exact else len(traces) :]
    returns = _returns(traces, context.gamma)
    gaps = paired_gaps(returns)
    reason = text.HINDSIGHT_REASON if pasts.has_hindsight else None
    if not is_exact and len(gaps) < MIN_PAIRS:
        reason = text.too_few_pairs_reason(len(gaps))
    was_stopped = np.mean([not trace.has_ended for trace in traces])
    if max_steps < context.discounted_steps and was_stopped > MAX_UNFINISHED_FRACTION:
        reason = text.unfinished_rollouts_reason(max_steps, context.gamma)
    interval = (float(gaps[0]), float(gaps[0])) if is_exact else _interval(returns, _TAIL)
    return PairedRollouts(traces[::2], traces[1::2], gaps, interval, is_exact, reason)


def to_comparison(context: ExplainContext, pairs: PairedRollouts, alternative: np.ndarray) -> Comparison:
    """Return the verdict of some pairs of rollouts."""
    verdict = Verdict.from_interval(*pairs.interval, negligible=context.negligible_gap)
    return Comparison(
        alternative=context.actions.name(alternative),
        return_gap=float(pairs.gaps.mean()),
        interval=pairs.interval,
        verdict=Verdict.CANNOT_TELL if pairs.cannot_tell_reason else verdict,
        cannot_tell_reason=pairs.cannot_tell_reason,
        num_pairs=len(pairs.gaps),
        is_exact=pairs.is_exact,
        endings=[context.judge.endings(traces) for traces in (pairs.chosen, pairs.alternative)],
    )


def _returns(traces: list[Trace], gamma: float) -> np.ndarray:
    """Return the discounted returns [pairs, 2]."""
    return np.reshape([trace.discounted_return(gamma) for trace in traces], (-1, 2))


def _interval(returns: np.ndarray, tail: float) -> tuple[float, float]:
    """Return the interval of the mean gap, with the error rate `tail` on each side."""
    gaps = paired_gaps(returns)
    low, high = lower_bound([gaps], tail), upper_bound([gaps], tail)
    # Pairs that all agree still allow a rare exception, which may be as large as the returns vary.
    margin = float(np.ptp(returns, axis=0).max()) * -math.expm1(math.log(2 * tail) / len(gaps))
    if high - low < _AGREEMENT * margin:
        return low - margin, high + margin
    return low, high
