"""Compares a player's action at a row of a log with another one, in an ensemble of models of that log."""

from typing import Any

import numpy as np

from whyrl.config.types import parse_int
from whyrl.core.errors import InputError
from whyrl.evaluation.offline.evaluator import OffPolicyEvaluator
from whyrl.evaluation.offline.players import WindowPlayer
from whyrl.evaluation.offline.rollouts import ENSEMBLE_SIZE, margin_of
from whyrl.explanations.answers import Chain, Comparison, Link, Node, Verdict
from whyrl.explanations.log.answer import LogAnswer
from whyrl.explanations.single_agent.answer import Attribution
from whyrl.explanations.single_agent.attribution import num_permutations, shapley_values
from whyrl.simulation.actions import MIN_DISTANCE
from whyrl.simulation.logged import LogVocabulary

_PAIRS_PER_MEMBER = 60
_NEGLIGIBLE = 0.01  # of the reward's std
_MIN_EFFECT = 0.15  # of the std of a variable's change in one step
_MIN_SHARE_OF_PEAK = 0.3


class LogExplainer:
    """Answers questions about a player at the rows of a log."""

    def __init__(self, evaluator: OffPolicyEvaluator, player: WindowPlayer) -> None:
        if player.has_memory:
            raise InputError(
                "This player keeps a state of its own, so what it would do at one row is not defined."
            )
        self._evaluator, self._player, self._trajectories = evaluator, player, evaluator.trajectories
        self._vocabulary = LogVocabulary(evaluator.trajectories.history)
        self._saved_rows = evaluator.problem.log.saved_rows[evaluator.trajectories.rows]

    def answer(self, row: Any, why_not: Any, *, horizon: int, seed: int) -> LogAnswer:
        """Return the answer at a row, by default one where the player departs most from the logged action.

        The alternative is `why_not`, or else the logged action if that differs, or else a neighbour.
        """
        trajectories, vocabulary, actions = self._trajectories, self._vocabulary, self._vocabulary.actions
        step = np.array([self._find_step(row)])
        window, logged = trajectories.windows(step), trajectories.actions(step)[0]
        chosen = self._player.act(window)[0]
        if np.isnan(chosen).any():
            raise InputError(
                "At this row the player chooses a value that the log never has, so its effect is unknown."
            )
        encoded, legal = actions.layout.from_env_values(chosen[None])[0], actions.layout.encode_mask(None)
        if why_not is not None:
            alternative = actions.values(actions.parse(why_not, encoded, legal))
        elif vocabulary.distance(chosen, logged) >= MIN_DISTANCE or not len(
            others := actions.alternatives(encoded, legal)
        ):
            alternative = logged
        else:
            alternative = actions.values(others[0])
        if why_not is not None and vocabulary.distance(chosen, alternative) < 1e-6:
            raise InputError(
                f"{actions.name_values(chosen)} is what the player chooses there. Ask about another action."
            )
        is_unseen = self._evaluator.model.behaviour.is_unseen(
            window.repeat(2, 0), np.array([chosen, alternative])
        )
        horizon += trajectories.history.columns.max_history
        return LogAnswer(
            row=int(self._saved_rows[step[0]]),
            log=self._evaluator.problem.log.source,
            state=vocabulary.cells(window[0]),
            action=dict(vocabulary.action_cells(chosen)),
            action_name=actions.name_values(chosen),
            logged_action=dict(vocabulary.action_cells(logged)),
            logged_action_name=actions.name_values(logged),
            is_unseen=bool(is_unseen[0]),
            attributions=self._attributions(window[0], chosen),
            horizon=horizon,
            chain=Chain([], [])
            if self._evaluator.problem.closed_loops
            else self._chain(window, chosen, alternative, horizon),
            comparison=self._compare(window, chosen, alternative, is_unseen, seed),
            gamma=self._evaluator.starts.gamma,
        )

    def _find_step(self, row: Any) -> int:
        trajectories, steps = self._trajectories, self._evaluator.steps
        if row is None:
            windows = trajectories.windows(steps)
            actions = self._player.act(windows)
            is_known = ~(
                np.isnan(actions).any(1)
                | self._evaluator.model.behaviour.is_unseen(windows, np.nan_to_num(actions))
            )
            return int(
                steps[(self._vocabulary.distance(actions, trajectories.actions(steps)) * is_known).argmax()]
            )
        row, usable = parse_int(row, name="row", minimum=0), np.flatnonzero(trajectories.is_whole)
        nearest = int(usable[np.abs(self._saved_rows[usable] - row).argmin()])
        if self._saved_rows[nearest] != row:
            raise InputError(
                f"Row {row:,} cannot be explained: it is beyond the log's end, "
                "or it or a row around it is incomplete or missing. "
                f"The nearest that can is row {self._saved_rows[nearest]}, counting from 0."
            )
        return nearest

    def _attributions(self, window: np.ndarray, chosen: np.ndarray) -> list[Attribution]:
        vocabulary, rng = self._vocabulary, np.random.default_rng(0)
        others = self._trajectories.windows(
            rng.choice(self._evaluator.steps, num_permutations(len(vocabulary.inputs)))
        )
        means, matters = shapley_values(
            lambda windows: 1 - vocabulary.distance(self._player.act(windows), chosen),
            window,
            others,
            vocabulary.input_of_entry,
            rng,
        )
        cells = list(vocabulary.cells(window).values())
        latest = np.unique(vocabulary.input_of_entry, return_index=True)[1]
        return [
            Attribution(
                vocabulary.inputs[index], cells[latest[index]], float(means[index]), bool(matters[index])
            )
            for index in np.argsort(-np.abs(means), kind="stable")
        ]

    def _chain(self, window: np.ndarray, chosen: np.ndarray, alternative: np.ndarray, horizon: int) -> Chain:
        """Return where the action first shows in each variable, with no noise and later actions fixed."""
        trajectories, dynamics = self._trajectories, self._evaluator.model.dynamics
        history, size, steps = trajectories.history, ENSEMBLE_SIZE, self._evaluator.steps
        windows, members = window.repeat(2 * size, 0), np.arange(2 * size) % size
        actions, futures = np.repeat([chosen, alternative], size, 0), []
        for _ in range(horizon):
            step = dynamics.step(
                windows, actions, members, np.zeros((2 * size, len(dynamics.model.schema.outputs)))
            )
            windows, later = step.window, self._player.act(step.window[:size])
            actions = np.tile(np.where(np.isnan(later), chosen, later), (2, 1))
            futures.append(
                np.column_stack((self._vocabulary.values(windows)[:, : history.num_states], step.reward))
            )
        # each [steps, members, variables]
        own, other = np.reshape(futures, (horizon, 2, size, -1)).swapaxes(0, 1)
        before, after = (
            self._vocabulary.values(each(steps))[:, : history.num_states]
            for each in (trajectories.windows, trajectories.next_windows)
        )
        scale, effect = np.append((after - before).std(0), trajectories.reward.std()), (own - other).mean(1)
        is_clear = np.abs(effect) > np.maximum(2 * (own - other).std(1, ddof=1), _MIN_EFFECT * scale)
        is_clear &= np.abs(effect) >= _MIN_SHARE_OF_PEAK * np.abs(effect * is_clear).max(0)

        name_action = self._vocabulary.actions.name_values
        nodes = [Node("action", 0, "action", name_action(chosen), name_action(alternative))]
        links = list[Link]()
        for time, index in sorted(
            (int(is_clear[:, each].argmax()), int(each)) for each in np.flatnonzero(is_clear.any(0))
        ):
            values = [each[time, :, index] for each in (own, other)]
            if index == history.num_states:
                nodes.append(Node("reward", time + 1, "reward", *(float(each.mean()) for each in values)))
            else:
                variable = self._vocabulary.variables[index]
                shown = (
                    variable.to_json(np.median(each) if variable.categories else each.mean())
                    for each in values
                )
                nodes.append(Node(variable.name, time + 1, "state", *shown))
            links.append(Link(0, len(nodes) - 1, float(effect[time, index]), None))
        return Chain(nodes, links)

    def _compare(
        self,
        window: np.ndarray,
        chosen: np.ndarray,
        alternative: np.ndarray,
        is_unseen: np.ndarray,
        seed: int,
    ) -> Comparison:
        evaluator, starts = self._evaluator, self._evaluator.starts
        windows = window.repeat(_PAIRS_PER_MEMBER, 0)
        own, other = (
            evaluator.model.play(self._player, windows, starts.horizon, seed, first_action=each)
            for each in (chosen, alternative)
        )
        gap, *errors = own.mean_and_errors((own.reward - other.reward) @ starts.discounts)
        margin = margin_of(*errors)
        doubts = evaluator.doubts(own) or evaluator.doubts(other)
        names = [self._vocabulary.actions.name_values(each) for each in (chosen, alternative)]
        doubts += [
            f"The log hardly ever has {name} in such a state."
            for name, flag in zip(names, is_unseen, strict=True)
            if flag
        ]
        if not doubts and not evaluator.model_passes_check:
            doubts.append("The model does not recover the logged policy's known return.")
        verdict = Verdict.from_interval(
            gap - margin, gap + margin, negligible=_NEGLIGIBLE * self._trajectories.reward.std()
        )
        return Comparison(
            alternative=names[1],
            return_gap=None if doubts else gap,
            interval=None if doubts else (gap - margin, gap + margin),
            verdict=Verdict.CANNOT_TELL if doubts else verdict,
            cannot_tell_reason=doubts[0] if doubts else None,
        )
