"""Finds the last step at which a failure could have been avoided, and the action that avoids it."""

import time
from dataclasses import dataclass

import numpy as np

from whyrl.audits.context import AuditContext, Episode
from whyrl.audits.failures.criteria import FailureCriteria
from whyrl.simulation.episodes import Script, Trace

_HOLDS = (1, 4, 16, 64)  # for how many steps another action is held, before the policy takes over again
_MAX_ACTIONS, _NOISE_TRIALS = 6, 12


@dataclass(frozen=True)
class Rescue:
    """An intervention after which the episode is no failure."""

    step: int
    action: str
    hold: int
    # With fresh noise from `step` on: the fraction of runs that it saves, and that need no saving.
    saved_rate: float
    unaided_rate: float


def find_rescue(
    context: AuditContext, criteria: FailureCriteria, episode: Episode, *, deadline: float
) -> tuple[Rescue | None, int | None]:
    """Return the latest rescue that was found, and the step from which none that was tried works.

    It steps back from the failure by doubling distances, and then bisects. A rescue may work at one step and
    not at an earlier one, so if that finds none, it tries the other steps from the start on. If the time runs
    out before any rescue is found, that step is not known.
    """
    script, failing_step = episode.trace.script, criteria.failing_step(episode)
    (trace,) = context.simulator.play(
        [script._replace(actions=episode.trace.actions)], record=context.visited is not None
    )

    def rescue_at(step: int) -> tuple[np.ndarray, int] | None:
        actions, layout = _actions_to_try(context, trace, step), context.vocabulary.actions.layout
        for hold in _HOLDS:
            scripts = [_with_action(trace, step, raw, hold) for raw in layout.decode(actions)]
            for each in context.play(scripts):
                if _is_saved(criteria, each):
                    return context.vocabulary.actions.encode(each.trace.actions[step : step + 1])[0], hold
        return None

    doubling = [max(0, failing_step - 2**power) for power in range(failing_step.bit_length() + 1)]
    tried = [failing_step]
    for step in dict.fromkeys([*doubling, *range(failing_step)]):
        if time.monotonic() > deadline and len(tried) > 1:
            return None, 0 if 0 in tried else None
        if found := rescue_at(step):
            break
        tried.append(step)
    else:
        return None, 0
    hopeless = min((other for other in tried if other > step), default=step + 1)
    while hopeless - step > 1 and time.monotonic() < deadline:
        middle = (step + hopeless) // 2
        if later := rescue_at(middle):
            step, found = middle, later
        else:
            hopeless = middle
    (action, hold), actions = found, context.vocabulary.actions
    rescued = _with_action(trace, step, actions.layout.decode(action[None])[0], hold)
    unaided = script._replace(actions=trace.actions[:step])

    def saved_rate(trial: Script) -> float:
        episodes = context.play(trial._replace(step_seeds={step: seed}) for seed in range(_NOISE_TRIALS))
        return float(np.mean([_is_saved(criteria, each) for each in episodes]))

    return Rescue(step, actions.name(action), hold, saved_rate(rescued), saved_rate(unaided)), hopeless


def _actions_to_try(context: AuditContext, trace: Trace, step: int) -> np.ndarray:
    """Return the chosen action's neighbours, the ends of a continuous one's range, and the action itself."""
    actions = context.vocabulary.actions
    layout, chosen = actions.layout, actions.encode(trace.actions[step : step + 1])[0]
    legal = trace.legal[step] if len(trace.legal) > trace.length else layout.encode_mask(None)
    rows = list(actions.alternatives(chosen, legal))
    if layout.num_continuous:
        discrete = chosen[: -layout.num_continuous]
        rows[:0] = [np.append(discrete, np.full(layout.num_continuous, level)) for level in (0, -1, 1)]
    if len(rows) > _MAX_ACTIONS:
        rows = [rows[index] for index in np.linspace(0, len(rows) - 1, _MAX_ACTIONS).astype(int)]
    return np.array([*rows, chosen], layout.dtype)


def _with_action(trace: Trace, step: int, raw_action: object, hold: int) -> Script:
    return trace.script._replace(actions=[*trace.actions[:step], *[raw_action] * hold])


def _is_saved(criteria: FailureCriteria, episode: Episode) -> bool:
    # A held action that became illegal stops the episode early.
    is_whole = episode.trace.has_ended or episode.trace.length == episode.trace.script.max_steps
    return is_whole and criteria.kind(episode) is None
