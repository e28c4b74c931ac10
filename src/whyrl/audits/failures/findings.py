"""Runs the searches, groups what they find by kind, and examines the worst of each kind."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from whyrl.audits.context import AuditContext, Episode
from whyrl.audits.failures.criteria import FailureCriteria
from whyrl.audits.failures.rescue import Rescue, find_rescue
from whyrl.audits.failures.search import Searched, search_failures
from whyrl.audits.score import TaskResult
from whyrl.audits.variations import Variation, to_env_args
from whyrl.config.files import merge
from whyrl.core.json_format import OMITTED, JsonKey

_SEARCH_SHARE, _RESCUE_SHARE = 0.12, 0.12
_FIRST_SEARCHED_INDEX = 1_000_000  # above the index of any scored episode
_MAX_PER_KIND, _MAX_LISTED = 3, 12

Commands = Callable[[str, int, Mapping[str, float]], str]
"""Makes the command line of "eval" or "explain", from a `--seed` and the values of the varied arguments."""


@dataclass(frozen=True, kw_only=True)
class Failure:
    """One episode that failed."""

    kind: str
    seed: int  # for the environment's `reset`
    eval_seed: int  # the `--seed` of `whyrl eval` and `whyrl explain` that begins with that reset
    env_args: dict[str, Any]
    total_reward: Annotated[float, JsonKey("return")]
    steps: int
    failing_step: int
    first_state: dict[str, float | bool | str] | None
    is_reproducible: bool
    needs_varied_arguments: bool  # whether the same seed is no failure with the usual arguments
    hopeless_step: int | None  # From here on, no rescue that was tried works. None if it is not known.
    rescue: Rescue | None
    command: str
    explain_command: str


@dataclass(frozen=True)
class FailureKind:
    """How often one kind of failure was met. Only `rate`, of random episodes, is a probability."""

    kind: str
    rate: float
    searched: int  # the number that the searches found
    ranges: dict[str, list[float]]  # the lowest and highest value of each varied argument among those


@dataclass(frozen=True)
class Findings:
    """The failures, and what the search for them took."""

    failures: list[Failure]
    failure_kinds: list[FailureKind]
    failure_threshold: float | None  # where success is not defined, the return below which an episode fails
    search_episodes: int
    search_steps: int
    search_resets: int
    steps_to_first_failure: int | None
    searched: Annotated[list[Episode], OMITTED]


def find_failures(
    context: AuditContext,
    task: TaskResult,
    variations: Sequence[Variation],
    commands: Commands,
    shown_args: Mapping[str, Any],
) -> Findings:
    """Return the failures among the scored episodes and those of the searches.

    `shown_args` are the user's own arguments of the environment, as they may be shown.
    """
    criteria = FailureCriteria(context, task)
    scored = [Searched(index, {}, episode) for index, episode in enumerate(context.episodes)]
    has_failure = any(criteria.kind(each.episode) for each in scored)
    searches, searched, resets = [[], variations] if variations else [[]], list[Searched](), 0
    for number, varied in enumerate(searches, 1):
        result = search_failures(
            context,
            criteria,
            varied,
            first_index=number * _FIRST_SEARCHED_INDEX,
            deadline=context.deadline(_SEARCH_SHARE / len(searches)),
            has_failure=has_failure and not varied,
        )
        searched, resets = searched + result.played, resets + result.resets
    by_kind: dict[str, list[Searched]] = {}
    for each in (*scored, *searched):
        if kind := criteria.kind(each.episode):
            by_kind.setdefault(kind, []).append(each)

    examples = _examples(by_kind)
    deadline, failures = context.deadline(_RESCUE_SHARE), []
    for position, (kind, each) in enumerate(examples):
        seconds = max(0.0, deadline - time.monotonic()) / min(3, len(examples) - position)
        failures.append(
            _examine(context, criteria, kind, each, commands, shown_args, time.monotonic() + seconds)
        )
    steps = np.cumsum([each.episode.trace.length for each in searched]).tolist()
    return Findings(
        failures=sorted(failures, key=lambda failure: list(by_kind).index(failure.kind)),
        failure_kinds=[_count(kind, found, len(scored), variations) for kind, found in by_kind.items()],
        failure_threshold=criteria.min_return,
        search_episodes=len(searched),
        search_steps=steps[-1] if steps else 0,
        search_resets=resets,
        steps_to_first_failure=next(
            (total for total, each in zip(steps, searched, strict=True) if criteria.kind(each.episode)), None
        ),
        searched=[each.episode for each in searched],
    )


def _examples(by_kind: Mapping[str, list[Searched]]) -> list[tuple[str, Searched]]:
    """Return a few distinct failures: the worst of every kind first, and then the second worst."""
    ranked = []
    for kind, found in by_kind.items():
        distinct = {
            (each.episode.trace.rewards.tobytes(), each.episode.trace.obs.tobytes()): each
            for each in reversed(found)
        }
        worst = sorted(
            distinct.values(),
            key=lambda each: (min(each.episode.margins, default=0), each.episode.trace.total_reward),
        )
        # A failure with the usual arguments is never hidden by worse ones with other arguments.
        usual = next((each for each in worst if not each.values), worst[0])
        chosen = [usual, *(each for each in worst if each is not usual)][:_MAX_PER_KIND]
        ranked += [(rank, kind, each) for rank, each in enumerate(chosen)]
    ranked.sort(key=lambda entry: entry[0])
    return [(kind, each) for _, kind, each in ranked[: max(_MAX_LISTED, len(by_kind))]]


def _count(kind: str, found: list[Searched], num_scored: int, variations: Sequence[Variation]) -> FailureKind:
    num_random = sum(each.script_index < num_scored for each in found)
    varied = [each.values for each in found if each.values]
    values = {variation.name: [each[variation.name] for each in varied] for variation in variations if varied}
    ranges = {name: [min(each), max(each)] for name, each in values.items()}
    return FailureKind(kind, num_random / num_scored, len(found) - num_random, ranges)


def _examine(
    context: AuditContext,
    criteria: FailureCriteria,
    kind: str,
    found: Searched,
    commands: Commands,
    shown_args: Mapping[str, Any],
    deadline: float,
) -> Failure:
    trace = found.episode.trace
    vocabulary = context.vocabulary
    eval_seed = context.eval_seed(found.script_index)
    (replay,) = context.play([trace.script])
    is_reproducible = replay.trace.equals(trace)
    rescue, hopeless_step = None, None
    if is_reproducible:
        rescue, hopeless_step = find_rescue(context, criteria, found.episode, deadline=deadline)
    is_usually_fine = bool(found.values) and not criteria.kind(
        context.play([context.script(found.script_index)])[0]
    )
    last_step = max(0, criteria.failing_step(found.episode) - 1)
    step = rescue.step if rescue else last_step if hopeless_step is None else hopeless_step
    return Failure(
        kind=kind,
        seed=trace.script.seed,
        eval_seed=eval_seed,
        env_args=merge(shown_args, to_env_args(found.values)),
        total_reward=trace.total_reward,
        steps=trace.length,
        failing_step=criteria.failing_step(found.episode),
        first_state=vocabulary.to_json(vocabulary.state.read(trace.obs)[0])
        if vocabulary.has_few_variables
        else None,
        is_reproducible=is_reproducible,
        needs_varied_arguments=is_usually_fine,
        hopeless_step=hopeless_step,
        rescue=rescue,
        command=f"{commands('eval', eval_seed, found.values)} --episodes 1",
        explain_command=f"{commands('explain', eval_seed, found.values)} --step {step}",
    )
