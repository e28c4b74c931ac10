"""The effects in a causal chain, as interventions in the real environment show them.

Both actions are played with the same noise and the same later actions, which shows what changes. Which parent
changed each child is then tested. Where a variable can be set, it is set alone. Elsewhere, the actions and
the noise before a step are randomized, and a parent must explain the child's response as no other variable
can.
"""

import itertools
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from whyrl.causal.factorisation import Factorisation
from whyrl.causal.transitions import Transitions
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.sampling import random_actions
from whyrl.core.sparse_regression import best_addition, forward_selection, residual_sum
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.single_agent.chain import Columns
from whyrl.explanations.single_agent.episode import Episode, transitions_of
from whyrl.simulation.episodes import Script
from whyrl.simulation.simulator import until

_NOISE_SAMPLES, _TESTED_SAMPLES = 8, 3
_STANDARD_ERRORS = 2.5  # A smaller mean difference could be noise.
_MAX_TESTED_PARENTS = 12
_MAX_MISMATCH = 0.5  # Parents explain a child if their effects come this near to its real change.
_RANDOMIZED_ROLLOUTS, _RANDOMIZED_STEPS = 32, 4
_MIN_ROWS, _MAX_TERMS, _MIN_GAIN, _MIN_F_STATISTIC = 8, 6, 0.1, 10.0


class SimulatorEffects:
    """Measures the effects of one `alternative` at one `step`. Each experiment has a share of the time."""

    edges = None  # No causal graph is known.

    def __init__(
        self,
        context: ExplainContext,
        variables: Factorisation,
        episode: Episode,
        step: int,
        alternative: np.ndarray,
        *,
        time_share: float,
    ) -> None:
        self._context, self._variables, self._step, self._time_share = context, variables, step, time_share
        self._alternative, self._num_states = alternative, len(variables.schema.state)
        self._is_categorical = np.array([variable.num_classes > 0 for variable in variables.schema.outputs])
        inputs, outputs, _ = episode.transitions
        changes = outputs - np.pad(
            inputs[:, : self._num_states], ((0, 0), (0, len(variables.schema.outcomes)))
        )
        self.change_std = np.where(self._is_categorical, 1.0, changes.std(0))
        self.resolution = _rounding_error(outputs, changes)
        self._state_std = context.novelty.std
        self._actions = context.trace.actions[step : step + context.question.horizon]

        branches = self._actions, [context.raw_action(alternative), *self._actions[1:]]
        samples = until(self._deadline(), range(_NOISE_SAMPLES if context.is_stochastic else 1), minimum=3)
        tables = self._play(self._script(actions, sample) for sample in samples for actions in branches)
        self._chosen, self._other = tables[::2], tables[1::2]

    def attention(self, inputs: np.ndarray) -> None:
        """Return None, since no model is involved."""

    def state_effects(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return zeros, since the state at the decision is the same under both actions."""
        return np.zeros((self._num_states, len(outputs)))

    def counterfactual_step(
        self, step: int, inputs: Columns, actual: np.ndarray
    ) -> tuple[np.ndarray, Columns]:
        """Return each changed input's confirmed effect on each output, and the counterfactual outputs."""
        effects = np.zeros((len(inputs.actual), len(actual)))
        outputs = Columns(actual, actual.copy(), np.zeros(len(actual)))
        pairs = enumerate(zip(self._chosen, self._other, strict=True))
        running = [sample for sample, pair in pairs if min(len(table.inputs) for table in pair) > step]
        parents = np.flatnonzero(inputs.change_probability)
        if 2 * len(running) <= len(self._chosen) or not len(parents):
            return effects, outputs
        chosen, other = (
            np.array([tables[sample].outputs[step] for sample in running])
            for tables in (self._chosen, self._other)
        )
        change = _significant_mean(self._scores(chosen, actual) - self._scores(other, actual))

        outputs.counterfactual[:], outputs.change_probability[:] = actual - change, change != 0
        for output in np.flatnonzero(self._is_categorical):
            others, counts = np.unique(other[other[:, output] != actual[output], output], return_counts=True)
            outputs.counterfactual[output] = others[counts.argmax()] if len(others) else actual[output]
            probability = max((chosen[:, output] == actual[output]).mean(), 1e-9)
            outputs.change_probability[output] = np.clip(change[output] / probability, 0, 1)
        if step == 0:
            effects[parents] = self._action_effects(parents, actual, change)
        elif change.any():
            by_setting = self._effects_by_setting(step, parents, running, actual, change)
            effects[: self._num_states] = (
                self._effects_by_regression(step, running, actual, change)
                if by_setting is None
                else by_setting
            )
            effects[inputs.change_probability == 0] = 0
        return effects * (change != 0), outputs

    def _action_effects(self, parents: np.ndarray, actual: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Return [parents, outputs]: the effect of changing each variable of the action alone."""
        if len(parents) == 1:
            return change[None]
        context, effects = self._context, np.zeros((len(parents), len(actual)))
        chosen, other = map(context.actions.values, (context.chosen[self._step], self._alternative))
        for row, column in until(self._deadline(), enumerate(parents - self._num_states)):
            values = np.where(np.arange(len(chosen)) == column, other, chosen)
            action = context.raw_action(context.actions.layout.from_env_values(values[None])[0])
            samples = list(range(len(self._chosen)))[:_TESTED_SAMPLES]
            effects[row] = self._mean_effect(
                [self._script([action], sample) for sample in samples], samples, 0, actual
            )
        return effects

    def _effects_by_setting(
        self, step: int, parents: np.ndarray, running: list[int], actual: np.ndarray, change: np.ndarray
    ) -> np.ndarray | None:
        """Return [states, outputs] from setting each parent alone, or None if that does too little."""
        setter, samples = self._context.state_setter, running[:_TESTED_SAMPLES]
        settable = [column for column in parents.tolist() if setter.can_set(column)]
        if not settable:
            return None

        def effect_of(columns: list[int]) -> np.ndarray:
            scripts = []
            for sample in samples:
                values = {column: self._other[sample].inputs[step, column] for column in columns}
                script = self._script(self._actions[: step + 1], sample)
                interventions = {**script.interventions, self._step + step: setter.assignment(values)}
                scripts.append(script._replace(interventions=interventions))
            return self._mean_effect(scripts, samples, step, actual)

        real = np.mean(
            [
                self._scores(self._chosen[sample].outputs[step], actual)
                - self._scores(self._other[sample].outputs[step], actual)
                for sample in samples
            ],
            0,
        )
        joint = effect_of(settable)
        is_explained = np.abs(joint - real) <= _MAX_MISMATCH * np.abs(real)
        if is_explained[change != 0].mean() <= 0.5:
            return None
        effects = np.zeros((self._num_states, len(actual)))
        sizes = np.abs(self._state_change(step, samples)) / self._state_std
        for column in sorted(settable, key=lambda column: -sizes[column])[:_MAX_TESTED_PARENTS]:
            effects[column] = joint if len(settable) == 1 else effect_of([column])
        return effects * is_explained

    def _effects_by_regression(
        self, step: int, running: list[int], actual: np.ndarray, change: np.ndarray
    ) -> np.ndarray:
        """Return [states, outputs] from rollouts that reach `step` in other states, and then act alike."""
        effects, reference = np.zeros((self._num_states, len(actual))), self._chosen[0]
        tables = [
            table
            for last_randomized, table in [(0, self._other[0]), *self._randomized]
            if last_randomized < step < len(table.inputs)
        ]
        if len(reference.inputs) <= step or len(tables) < _MIN_ROWS:
            return effects
        design = (
            np.array([self._state_difference(reference, table, step) for table in tables]) / self._state_std
        )
        responses = self._scores(reference.outputs[step], actual) - self._scores(
            np.array([table.outputs[step] for table in tables]), actual
        )
        # Every rollout counts equally, or the far ones would decide a fit that is meant to be local.
        weights = 1 / np.linalg.norm(design, axis=1, keepdims=True).clip(1e-12)
        is_moved = design.any(1)
        design, responses = (design * weights)[is_moved], (responses * weights)[is_moved]
        if len(design) < _MIN_ROWS:
            return effects
        state_change = self._state_change(step, running) / self._state_std
        for output in np.flatnonzero(change):
            columns, coefficients, is_needed = _unique_causes(design, responses[:, output])
            parts = coefficients * state_change[columns]
            if abs(parts.sum() - change[output]) <= _MAX_MISMATCH * abs(change[output]):
                effects[columns, output] = parts * is_needed
        return effects

    @cached_property
    def _randomized(self) -> list[tuple[int, Transitions]]:
        """Rollouts with random actions and noise up to some step after the decision, and that step."""
        context, step, rng = self._context, self._step, np.random.default_rng(self._step)
        first, layout = max(0, step - _RANDOMIZED_STEPS), context.actions.layout
        real_actions, last_steps = context.trace.actions[first:step] + self._actions, []

        def script(index: int) -> Script:
            last_steps.append(int(rng.random() ** 2 * (len(self._actions) - 1)))
            rows = slice(first, step + last_steps[-1] + 1)
            drawn = random_actions(layout, context.trace.legal[rows], rng)
            if layout.num_continuous:  # Stay near the real action.
                drawn[:, -layout.num_continuous :] = (drawn + context.chosen[rows])[
                    :, -layout.num_continuous :
                ] / 2
            actions = [
                real if random is None or rng.random() < 0.5 else random
                for real, random in itertools.zip_longest(real_actions, layout.decode(drawn))
            ]
            seeds = self._step_seeds(0) | {
                time: int(rng.integers(2**31)) for time in range(rows.start, rows.stop)
            }
            randomized = context.branches.script(first, actions, max_steps=len(actions), step_seeds=seeds)
            if step < _RANDOMIZED_STEPS and index % 2 and not randomized.interventions:
                # Too few actions came before.
                return randomized._replace(seed=randomized.seed + index, expected=None, env_copy=None)
            return randomized

        traces = context.simulator.try_playing(
            map(script, until(self._deadline(), range(_RANDOMIZED_ROLLOUTS)))
        )
        return [
            (last, transitions_of(trace, self._variables, context.actions).select(slice(step - first, None)))
            for last, trace in zip(last_steps, traces, strict=True)
            if trace is not None
        ]

    def _state_change(self, step: int, samples: list[int]) -> np.ndarray:
        """Return [states]: the mean difference that the action has made by `step`."""
        return np.mean(
            [self._state_difference(self._chosen[sample], self._other[sample], step) for sample in samples], 0
        )

    def _state_difference(self, first: Transitions, second: Transitions, step: int) -> np.ndarray:
        states = slice(self._num_states)
        has_categories = [bool(variable.categories) for variable in self._variables.schema.state]
        difference = first.inputs[step, states] - second.inputs[step, states]
        return np.where(has_categories, difference != 0, difference)

    def _mean_effect(
        self, scripts: list[Script], samples: list[int], step: int, actual: np.ndarray
    ) -> np.ndarray:
        """Return [outputs]: how much the chosen action's rollouts exceed those of some scripts at `step`."""
        context, differences = self._context, []
        for sample, trace in zip(samples, context.simulator.try_playing(scripts), strict=True):
            if trace is not None and trace.length > step:
                outputs = transitions_of(trace, self._variables, context.actions).outputs[step]
                differences.append(
                    self._scores(self._chosen[sample].outputs[step], actual) - self._scores(outputs, actual)
                )
        return np.mean(differences, 0) if differences else np.zeros(len(actual))

    def _scores(self, outputs: np.ndarray, actual: np.ndarray) -> np.ndarray:
        """Return the outputs, with a categorical one as 1 if it has its actual value and else 0."""
        return np.where(self._is_categorical, outputs == actual, outputs)

    def _script(self, actions: list, sample: int) -> Script:
        seeds = self._step_seeds(sample)
        return self._context.branches.script(self._step, actions, max_steps=len(actions), step_seeds=seeds)

    def _step_seeds(self, sample: int) -> dict[int, int]:
        seed = derive_seed(self._context.trace.script.seed, f"chain {sample}")
        return {step: seed + step for step in range(self._step, self._step + len(self._actions))}

    def _play(self, scripts: Iterable[Script]) -> list[Transitions]:
        context = self._context
        return [
            transitions_of(trace, self._variables, context.actions)
            for trace in context.branches.play(scripts)
        ]

    def _deadline(self) -> float:
        return self._context.deadline(self._time_share)


def _rounding_error(outputs: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Return [outputs]: the largest difference that a float32 action or observation can make by rounding."""
    with np.errstate(over="ignore"):
        rounded = outputs.astype(np.float32)
    is_rounded = (rounded == outputs).all(0) & (outputs % 1).any(0)
    of_output = np.where(is_rounded, 2 * np.spacing(np.abs(rounded).max(0)), 0)
    return np.maximum(of_output + 4 * np.finfo(np.float32).eps * np.abs(changes).max(0), 1e-9)


def _significant_mean(differences: np.ndarray) -> np.ndarray:
    """Return the mean of `differences` [samples, outputs], or zero where noise could explain it."""
    mean, count = differences.mean(0), len(differences)
    standard_error = differences.std(0) / np.sqrt(max(count - 1, 1))
    return np.where(np.abs(mean) > _STANDARD_ERRORS * standard_error, mean, 0.0)


def _unique_causes(design: np.ndarray, response: np.ndarray) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Return the columns that explain a response, their coefficients, and which no other can stand in for."""
    columns = forward_selection(
        design, response, max_terms=min(_MAX_TERMS, len(design) // 3), min_gain=_MIN_GAIN
    )
    error, coefficients = residual_sum(design[:, columns], response)
    variance = error / (len(design) - len(columns)) + 1e-12 * float(response @ response)
    is_needed = []
    for column in columns:
        without = np.where(np.arange(design.shape[1]) == column, 0, design)
        _, error_with_substitute = best_addition(
            without, response, [other for other in columns if other != column]
        )
        is_needed.append(error_with_substitute - error > _MIN_F_STATISTIC * variance)
    return columns, coefficients, np.array(is_needed, bool)
