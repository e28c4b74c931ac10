"""What an audit from a log finds: the verdict, the limits, the inputs and the rules."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from whyrl.audits.context import parse_limit
from whyrl.audits.inputs import InputUse, classify_use
from whyrl.audits.limits import rate_upper_bound
from whyrl.audits.log.rules import LogRules, distil_rules
from whyrl.causal.logs.trajectories import even_sample
from whyrl.core.conditions import Condition
from whyrl.core.errors import InputError, did_you_mean, join_truncated, short_repr
from whyrl.data.logs.columns import key
from whyrl.evaluation.offline.evaluator import OffPolicyEvaluator
from whyrl.evaluation.offline.players import WindowPlayer
from whyrl.evaluation.offline.result import LogEvaluation
from whyrl.evaluation.offline.rollouts import ENSEMBLE_SIZE, Imagined
from whyrl.simulation.logged import LogVocabulary
from whyrl.simulation.vocabulary import split_abs

_STATES, _REBUILT_ROLLOUTS = 3000, 40


@dataclass(frozen=True)
class LogLimit:
    """The breaches of one limit in the model's rollouts. They are None if the model cannot be trusted."""

    limit: str
    episodes: int
    rate: float | None
    upper_bound: float | None  # of the ensemble member that has the most
    share_of_steps: float | None
    logged_share_of_steps: float
    is_broken: bool  # or not known to be kept


@dataclass(frozen=True, kw_only=True)
class LogFindings:
    """The findings. `inputs` and `rules` are None for a player that cannot be asked about single rows."""

    evaluation: LogEvaluation
    limits: list[LogLimit]
    inputs: list[InputUse] | None
    rules: LogRules | None


def examine(
    evaluator: OffPolicyEvaluator,
    player: WindowPlayer,
    limits: Sequence[str],
    max_leaves: int,
    rules_file: str,
) -> LogFindings:
    """Return the findings on a player, or raise InputError for a limit that names no column."""
    conditions = {text.strip(): parse_limit(text) for text in limits}
    for condition in conditions.values():
        _column_index(evaluator, condition)
    imagined = evaluator.imagine(player)
    evaluation = evaluator.evaluate(player, imagined)
    is_known = evaluator.model_passes_check and not evaluator.doubts(imagined)
    results = [
        _check_limit(evaluator, imagined, text, condition, is_known) for text, condition in conditions.items()
    ]
    if player.has_memory:
        return LogFindings(evaluation=evaluation, limits=results, inputs=None, rules=None)
    windows = evaluator.trajectories.windows(even_sample(evaluator.steps, _STATES))
    if is_known:  # The states that it would reach itself matter as much as the log's.
        windows = np.vstack((windows, even_sample(_visited_windows(evaluator, player, imagined), _STATES)))
    inputs = _rank_inputs(LogVocabulary(evaluator.trajectories.history), player, windows)
    return LogFindings(
        evaluation=evaluation,
        limits=results,
        inputs=inputs,
        rules=distil_rules(evaluator, player, windows, max_leaves, rules_file),
    )


def _column_index(evaluator: OffPolicyEvaluator, condition: Condition) -> int:
    """Return the index of the limited column among the state, the action and the reward."""
    columns, name = evaluator.trajectories.history.columns.inputs, split_abs(condition.name)[0]
    names = [*(column.name for column in columns), "reward"]
    if key(name) not in map(key, names):
        raise InputError(
            f"A limit names {short_repr(name)}, which is no column.{did_you_mean(name, names)} They are "
            f"{join_truncated(names)}."
        )
    index = list(map(key, names)).index(key(name))
    if index < len(columns) and columns[index].labels:
        raise InputError(f"{name} holds text, so a limit cannot compare it with a number.")
    return index


def _check_limit(
    evaluator: OffPolicyEvaluator, imagined: Imagined, text: str, condition: Condition, is_known: bool
) -> LogLimit:
    trajectories, steps, index = evaluator.trajectories, evaluator.steps, _column_index(evaluator, condition)
    columns = trajectories.history.columns

    def breaches(state: np.ndarray, action: np.ndarray, reward: np.ndarray) -> np.ndarray:
        codes = np.concatenate((state[..., : len(columns.state)], action, reward[..., None]), -1)[..., index]
        values = columns.inputs[index].decode(codes) if index < len(columns.inputs) else codes
        return ~condition.holds(np.abs(values) if split_abs(condition.name)[1] else values)

    logged = float(
        breaches(
            trajectories.next_windows(steps), trajectories.actions(steps), trajectories.reward[steps]
        ).mean()
    )
    is_broken = breaches(imagined.state[:, 1:], imagined.action, imagined.reward) & imagined.is_alive
    count = len(imagined.reward)
    if not is_known:
        return LogLimit(text, count, None, None, None, logged, is_broken=True)
    rates, per_member = imagined.member_means(is_broken.any(1)), count // ENSEMBLE_SIZE
    bound = rate_upper_bound(round(rates.max() * per_member), per_member)
    return LogLimit(
        text,
        count,
        float(rates.mean()),
        bound,
        float(is_broken.sum() / imagined.is_alive.sum()),
        logged,
        bool(is_broken.any()),
    )


def _visited_windows(evaluator: OffPolicyEvaluator, player: WindowPlayer, imagined: Imagined) -> np.ndarray:
    history, part = evaluator.trajectories.history, Imagined(*(each[:_REBUILT_ROLLOUTS] for each in imagined))
    windows = [evaluator.first_windows(player).repeat(ENSEMBLE_SIZE, 0)[:_REBUILT_ROLLOUTS]]
    for time in range(part.reward.shape[1] - 1):
        windows.append(history.advance(windows[-1], part.action[:, time], part.state[:, time + 1]))
    return np.stack(windows, 1)[part.is_alive]


def _rank_inputs(vocabulary: LogVocabulary, player: WindowPlayer, windows: np.ndarray) -> list[InputUse]:
    """Return the permutation importance of each column, with its earlier values."""
    actions, donors = player.act(windows), np.random.default_rng(0).permutation(windows)
    masks = [vocabulary.input_of_entry == index for index in range(len(vocabulary.inputs))]
    changes = [
        float(vocabulary.distance(player.act(np.where(mask, donors, windows)), actions).mean())
        for mask in masks
    ]
    uses = [
        InputUse(
            name,
            change,
            classify_use(
                change, max(changes), is_read=change > 0, varies=bool(np.ptp(windows[:, mask], axis=0).any())
            ),
        )
        for name, change, mask in zip(vocabulary.inputs, changes, masks, strict=True)
    ]
    return sorted(uses, key=lambda use: -use.importance)
