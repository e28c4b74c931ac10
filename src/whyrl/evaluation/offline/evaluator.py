"""Runs both estimators on a player, checks them against the log, and gives the verdict."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from whyrl.causal.logs.problem import MIN_STEPS, LogProblem
from whyrl.causal.logs.trajectories import even_sample
from whyrl.core.errors import InputError
from whyrl.core.seeding import derive_seed
from whyrl.data.logs.holdout import blocks_of
from whyrl.evaluation.offline.fqe import FittedQEvaluation, PolicyActions
from whyrl.evaluation.offline.gain_margin import GAIN_MARGIN, Amplified
from whyrl.evaluation.offline.players import WindowPlayer
from whyrl.evaluation.offline.replay import Replay
from whyrl.evaluation.offline.result import Estimator, LogEvaluation, Verdict
from whyrl.evaluation.offline.rollouts import Imagined, ModelRollouts, margin_of
from whyrl.evaluation.offline.starts import find_starts
from whyrl.viz.formatting import format_percent

MODEL, FQE = "model rollouts", "fitted Q evaluation"
_MAX_STEPS = 50_000
_STARTS_PER_MEMBER, _STARTS_PER_MEMBER_IN_TURN = 150, 12
_MAX_UNSEEN, _MAX_UNFAMILIAR = 0.1, 0.4
_FAR_BEYOND_RANGE = 0.25  # of its width. Even one such action could cost more than all the others gain.
_MIN_BLOCKS = 8
_NEGLIGIBLE = 0.05  # of the std of the returns: no model resolves a smaller gain
_Z = 2.0  # A 90% interval takes 1.7, but the influence function leaves out the error of the features.


class _Fit(NamedTuple):
    """An estimator's value for the logged policy, and the player's gain over it, with their errors."""

    recovered: float
    recovered_error: float
    gain: float
    gain_margin: float


class OffPolicyEvaluator:
    """Fits the estimators to some rows of a log once, to judge any number of players.

    Args:
        problem: The log. Its windows must hold those of the players.
        is_usable: [rows] bool: the rows to fit to.
        gamma: The discount factor.
        seed: Seeds the fits and the rollouts.
        may_reuse: If too few rows are usable, fit to all and give no verdict, in place of raising an error.
    """

    def __init__(
        self, problem: LogProblem, is_usable: np.ndarray, *, gamma: float, seed: int, may_reuse: bool = False
    ) -> None:
        self.problem, self._seed = problem, derive_seed(seed, "off-policy evaluation")
        self.trajectories = trajectories = problem.trajectories()
        is_step = is_usable[trajectories.rows] & trajectories.is_whole
        self._reuses = may_reuse and is_step.sum() < MIN_STEPS
        self.steps = even_sample(
            np.flatnonzero(trajectories.is_whole if self._reuses else is_step), _MAX_STEPS
        )
        if len(self.steps) < MIN_STEPS:
            raise TooFewRowsError(
                f"Only {len(self.steps):,} steps of {problem.log.source} are new to this player, "
                f"and judging it takes {MIN_STEPS}. Give a later or a longer log."
            )
        blocks = blocks_of(problem.log)
        self._blocks = np.unique(blocks[trajectories.rows[self.steps]], return_inverse=True)[1]
        self.starts = find_starts(problem.log, trajectories, blocks, gamma)

    @cached_property
    def model(self) -> ModelRollouts:
        """The first estimator."""
        return ModelRollouts(self.trajectories, self.steps, self._blocks, np.random.default_rng(self._seed))

    @property
    def model_passes_check(self) -> bool:
        """Whether rollouts in the model recover the logged policy's return."""
        return self._checked(MODEL, self._fit_by_model(self.imagined_log)).passes_check

    def imagine(self, player: WindowPlayer | None) -> Imagined:
        """Return a player's rollouts from the starts, where None is the logged policy."""
        return self.model.play(player, self.first_windows(player), self.starts.horizon, self._seed)

    def first_windows(self, player: WindowPlayer | None) -> np.ndarray:
        """Return the windows that a player's rollouts start from."""
        count = _STARTS_PER_MEMBER_IN_TURN if player and player.has_memory else _STARTS_PER_MEMBER
        order = np.random.default_rng(self._seed).permutation(self.starts.steps)
        return self.trajectories.windows(np.resize(order, count))

    @cached_property
    def imagined_log(self) -> Imagined:
        """The rollouts of the logged policy."""
        return self.imagine(None)

    def doubts(self, imagined: Imagined) -> list[str]:
        """Return whatever rules out a verdict on some rollouts."""
        doubts = [*self.problem.closed_loops, *filter(None, [self.problem.blind_spot])]
        discounts = self.starts.discounts
        if not self.trajectories.has_reward:
            doubts.append("The log has no reward. Name one with --reward or --cost.")
        elif self._reuses:
            doubts.append("The player has learned from these rows, so they cannot judge it.")
        if self._blocks.max() + 1 < _MIN_BLOCKS:
            doubts.append("The rows that the player has not seen come from too few stretches of time.")
        if (self.model.behaviour.excess(imagined.action[imagined.is_alive]) > _FAR_BEYOND_RANGE).any():
            stray = "Some of its actions are far outside the log's range"
        elif (share := imagined.share(imagined.is_unseen, discounts)) > _MAX_UNSEEN:
            stray = f"{format_percent(share)} of its actions are ones that the log hardly has in that state"
        elif (share := imagined.share(imagined.is_unfamiliar, discounts)) > _MAX_UNFAMILIAR:
            stray = f"The model is unsure of {format_percent(share)} of its steps"
        else:
            return doubts
        advice = "A log with more varied actions, or a short trial, would settle it."
        return [*doubts, f"The log says too little about what this player does. {stray}. {advice}"]

    def evaluate(self, player: WindowPlayer, imagined: Imagined | None = None) -> LogEvaluation:
        """Return the verdict on a player. `imagined` spares playing its rollouts again."""
        starts, imagined = self.starts, imagined or self.imagine(player)
        actions, by_model = self._actions_of(player), self._fit_by_model(imagined)
        allowance = self._allowance(actions, imagined, by_model.gain)
        estimators = (
            self._checked(MODEL, by_model, allowance),
            self._checked(FQE, self._fit_by_fqe(actions), allowance),
        )
        unseen, unfamiliar = (
            imagined.share(flags, starts.discounts) for flags in (imagined.is_unseen, imagined.is_unfamiliar)
        )
        doubts = self.doubts(imagined)
        trusted = [
            (each.gain, each.margin)
            for each in estimators
            if each.passes_check and each.gain is not None and each.margin is not None
        ]
        verdict, reason = _verdict(estimators, trusted)
        if (
            verdict == "better"
            and not doubts
            and (stressed := self._gain_if_amplified(player, imagined)) <= 0
        ):
            verdict, trusted = "cannot tell", [*trusted, (stressed, max(margin for _, margin in trusted))]
            reason = (
                f"It would be no better if the process responded {GAIN_MARGIN:.0%} more strongly than its "
                "model, so it may oscillate. A gentler policy would be safer."
            )
        lowest, highest = self._possible_returns
        gains = [gain for gain, _ in trusted] or [estimators[0].gain or 0.0]
        weights = [1 / (margin**2 + 1e-12) for _, margin in trusted] or None
        estimate = float(np.clip(starts.logged_return + np.average(gains, weights=weights), lowest, highest))
        if is_reliable := bool(trusted) and not doubts:
            lowest = max(lowest, starts.logged_return + min(gain - margin for gain, margin in trusted))
            highest = min(highest, starts.logged_return + max(gain + margin for gain, margin in trusted))
        return LogEvaluation(
            log=self.problem.log.source,
            verdict="cannot tell" if doubts else verdict,
            estimate=estimate,
            interval=(min(lowest, estimate), max(highest, estimate)),
            is_reliable=is_reliable,
            logged_return=starts.logged_return,
            gamma=starts.gamma,
            horizon=starts.horizon,
            starts=len(starts.steps),
            from_first_states=starts.are_first,
            steps=len(self.steps),
            estimators=estimators,
            unseen_actions=unseen,
            unfamiliar_states=unfamiliar,
            reading=tuple(self.problem.describe()),
            reasons=tuple(doubts or filter(None, [reason])),
        )

    def _gain_if_amplified(self, player: WindowPlayer, imagined: Imagined) -> float:
        """Return the lower bound of the player's gain in the model, with continuous actions amplified."""
        history = self.trajectories.history
        if all(column.values for column in history.columns.action):
            return math.inf
        fit = self._fit_by_model(
            self.imagine(Amplified(player, history, imagined.action[imagined.is_alive].mean(0)))
        )
        return fit.gain - fit.gain_margin

    @cached_property
    def _possible_returns(self) -> tuple[float, float]:
        """The lowest and the highest return that the logged rewards allow."""
        reward, terminated = self.trajectories.reward, self.trajectories.terminated
        discounts, going = self.starts.discounts, reward[~terminated] if not terminated.all() else np.zeros(1)

        def returns(extreme: Callable[[np.ndarray], float]) -> np.ndarray:
            """Return those of going on to the horizon, and of terminating at each step."""
            earned = np.cumsum(discounts) * extreme(going)
            if not terminated.any():
                return earned[-1:]
            return np.append(earned[-1], earned + discounts * (extreme(reward[terminated]) - extreme(going)))

        return float(returns(np.min).min()) + 0.0, float(returns(np.max).max()) + 0.0

    def _checked(self, name: str, fit: _Fit, allowance: float = 0.0) -> Estimator:
        starts, (lowest, highest) = self.starts, self._possible_returns
        if not (all(map(math.isfinite, fit)) and abs(fit.gain) <= 2 * (highest - lowest)):
            return Estimator(name, None, False, None, None)
        error = abs(fit.recovered - starts.logged_return)
        noise = math.hypot(fit.recovered_error, starts.standard_error)
        allowed = 3 * noise + 0.25 * starts.std + 0.03 * abs(starts.logged_return)
        return Estimator(
            name,
            fit.recovered,
            error <= allowed,
            fit.gain,
            math.hypot(fit.gain_margin, max(error - noise, 0)) + allowance,
        )

    @cached_property
    def _replay(self) -> Replay:
        rng = np.random.default_rng(self._seed)
        return Replay(self.model, self.trajectories, self.steps, self._blocks, self.starts.discounts, rng)

    def _allowance(self, actions: PolicyActions, imagined: Imagined, gain: float) -> float:
        """Return what both margins need for errors that the estimators share, and so cannot show."""
        first_order, allowance = self._replay.gain(actions.following), _NEGLIGIBLE * self.starts.std
        if not abs(first_order.bias) > _Z * first_order.bias_error:
            return allowance
        steps = float((imagined.is_alive @ self.starts.discounts).mean())
        # Feedback and saturation shrink a first-order gain, and its bias in proportion.
        scale = min(steps, abs(gain) / (abs(first_order.in_model) + 1e-300))
        return allowance + scale * (abs(first_order.bias) + _Z * first_order.bias_error)

    def _fit_by_model(self, imagined: Imagined) -> _Fit:
        logged, own = (each.reward @ self.starts.discounts for each in (self.imagined_log, imagined))
        recovered, *errors = imagined.mean_and_errors(logged)
        gain, model_error, sampling_error = imagined.mean_and_errors(own - logged[: len(own)])
        return _Fit(recovered, math.hypot(*errors), gain, margin_of(model_error, sampling_error))

    @cached_property
    def _fqe(self) -> FittedQEvaluation:
        return FittedQEvaluation(self.trajectories, self.steps, self._blocks, self.starts)

    @cached_property
    def _logged_actions(self) -> PolicyActions:
        """The logged next actions or, where there is none, a sample of the logged policy."""
        trajectories, steps, starts = self.trajectories, self.steps, self.starts
        next_windows = trajectories.next_windows(steps)
        following = np.minimum(steps + 1, len(trajectories) - 1)
        sampled = self.model.behaviour.sample(next_windows, np.random.default_rng(self._seed))
        is_logged = trajectories.follows[following] & (following > steps)
        next_actions = np.where(is_logged[:, None], trajectories.actions(following), sampled)
        return PolicyActions(next_actions, trajectories.actions(starts.steps))

    def _actions_of(self, player: WindowPlayer) -> PolicyActions:
        trajectories, starts = self.trajectories, self.starts
        next_windows = trajectories.next_windows(self.steps)
        first_windows = trajectories.windows(starts.steps)
        begins = ~trajectories.follows[self.steps] | (np.diff(self.steps, prepend=-2) > 1)
        next_actions = act_along(player, next_windows, begins)
        first_actions = act_along(player, first_windows, np.ones(len(first_windows), bool))
        return PolicyActions(next_actions, first_actions)

    def _fit_by_fqe(self, actions: PolicyActions) -> _Fit:
        logged, own = self._fqe.compare(self._logged_actions, actions, np.random.default_rng(self._seed))
        with np.errstate(all="ignore"):
            errors = [
                float(np.linalg.norm(each)) for each in (logged.influence, own.influence - logged.influence)
            ]
        return _Fit(logged.value, errors[0], own.value - logged.value, _Z * errors[1])


class TooFewRowsError(InputError):
    """A log has too few rows that a player has not learned from."""


def act_along(player: WindowPlayer, windows: np.ndarray, begins: np.ndarray) -> np.ndarray:
    """Return a player's actions in consecutive windows. Any memory is reset where a run `begins`."""
    if not player.has_memory:
        return player.act(windows)
    actions = []
    for window, is_first in zip(windows, begins, strict=True):
        if is_first:
            player.reset()
        actions.append(player.act(window[None]))
    return np.concatenate(actions)


def _verdict(estimators: tuple[Estimator, ...], trusted: list[tuple[float, float]]) -> tuple[Verdict, str]:
    """Return what both estimators agree on, or else why they do not."""
    for estimator in estimators:
        if not estimator.passes_check:
            fault = (
                "diverged" if estimator.gain is None else "did not recover the logged policy's known return"
            )
            return "cannot tell", f"The estimate by {estimator.name} {fault}, so it cannot be trusted."
    if all(gain > margin for gain, margin in trusted):
        return "better", ""
    if all(gain < -margin for gain, margin in trusted):
        return "worse", ""
    return (
        "cannot tell",
        "The difference is within the error of an estimator. A longer log would narrow that.",
    )
