"""A log as the steps of a decision process, whose states are windows over the last few rows."""

import math
import sys
from collections.abc import Collection

import numpy as np

from whyrl.causal.logs.steps import LoggedSteps
from whyrl.causal.transitions import Schema, Transitions, block_indices
from whyrl.config.log_columns import Column, LogColumns
from whyrl.core.records import Experience
from whyrl.core.variables import Variable
from whyrl.data.logs.history import History
from whyrl.data.logs.log import Log

MAX_MODEL_STEPS = 200_000
_MAX_CLASSES = 32  # A column of numbers that has more values is continuous.
_MAX_STATE_CODE = 20  # A state column of whole numbers that stays this near 0 numbers its classes.


def all_steps(log: Log) -> LoggedSteps:
    """Return every usable step of a log, however many rows and columns it has."""
    return LoggedSteps(log, max_steps=sys.maxsize, for_model=False)


def describe_columns(steps: LoggedSteps, *, left_out: Collection[int] = ()) -> LogColumns:
    """Return the log's state and action columns, with no history, and without the inputs `left_out`."""
    num_states, state, action = len(steps.schema.state), list[Column](), list[Column]()
    for index, variable in enumerate(steps.schema.inputs):
        if index not in left_out:
            values, part = steps.input_column(index), state if index < num_states else action
            if part is state:
                values = np.append(values, steps.output_column(index)[steps.has_next])
            position = index if part is state else index - num_states
            part.append(_column(variable, values[~np.isnan(values)], position, len(part), part is action))
    return LogColumns(state=tuple(state), action=tuple(action), num_logged_states=num_states)


def _column(variable: Variable, values: np.ndarray, position: int, entry: int, is_action: bool) -> Column:
    is_text = bool(variable.categories) and not all(
        each.lstrip("-").isdecimal() for each in variable.categories
    )
    is_integer, low, high = variable.kind != "real", float(values.min()), float(values.max())
    distinct = np.unique(values[:5000])
    if is_text:
        distinct = np.arange(len(variable.categories), dtype=float)
    elif len(distinct) <= _MAX_CLASSES:
        distinct = np.unique(values)
    if is_action:
        is_discrete = is_text or len(distinct) <= _MAX_CLASSES
    else:
        is_discrete = is_text or (is_integer and -_MAX_STATE_CODE < low < high < _MAX_STATE_CODE)
        distinct = np.unique(values) if is_discrete and not is_text else distinct
    column = Column(
        name=variable.name,
        position=position,
        entry=entry,
        low=low,
        high=high,
        typical=float(values.mean()),
        values=tuple(distinct.tolist()) if is_discrete else (),
        labels=variable.categories if is_text else (),
        is_integer=is_integer,
    )
    if not is_discrete:
        return column
    return column.model_copy(
        update={"typical": float(np.bincount(column.encode(values).astype(int)).argmax())}
    )


class Trajectories:
    """The steps of a log, as codes. A step is given by its index.

    Attributes:
        rows: [steps] the row of the log that each is in.
        follows: [steps] bool: whether it directly follows the step before it.
        begins: [steps] bool: whether it is the first of an episode.
        is_whole: [steps] bool: whether its window is known, being all in the log or at an episode's start.
        reward: [steps], all 0 unless the log `has_reward`.
    """

    def __init__(self, log: Log, steps: LoggedSteps, columns: LogColumns) -> None:
        self.history, self.rows, self._depth = History(columns), steps.rows, steps.history
        schema, num_logged = steps.schema, len(steps.schema.state)
        indices = [each.position for each in columns.state] + [
            num_logged + each.position for each in columns.action
        ]
        self._codes = np.empty((len(log.continues), len(indices)))
        for offset, (column, index) in enumerate(zip(columns.inputs, indices, strict=True)):
            self._codes[:, offset] = self._encode(column, steps.input_column(index))
        self._next_state = np.empty((len(self.rows), len(columns.state)))
        for offset, column in enumerate(columns.state):
            following = self._encode(column, steps.output_column(column.position))
            self._next_state[:, offset] = np.where(steps.has_next, following, self._codes[self.rows, offset])

        def outcome(name: str) -> np.ndarray:
            names = schema.output_names
            return steps.output_column(names.index(name)) if name in names else np.zeros(len(self.rows))

        self.has_reward = "reward" in schema.output_names
        self.reward, self.terminated = outcome("reward"), outcome("terminated") == 1
        self.follows = np.append(False, (np.diff(self.rows) == 1) & log.continues[self.rows[:-1]])
        self.begins = log.begins[self.rows]
        self.is_whole = (self._depth >= columns.max_history) | log.begins[self.rows - self._depth]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def schema(self) -> Schema:
        """The variables of a model of these steps. Its lagged inputs are the earlier part of a window."""
        history, variables = self.history, self.history.variables
        outcomes = [Variable("reward")] + (
            [Variable("terminated", "boolean")] if self.terminated.any() else []
        )
        action = tuple(column.variable for column in history.columns.action)
        state, lagged = variables[: history.num_states], variables[history.num_states :]
        return Schema(tuple(state), action, tuple(outcomes), for_model=False, lagged=tuple(lagged))

    def windows(self, steps: np.ndarray) -> np.ndarray:
        """Return [steps, entries]. One that reaches before its segment is filled as an episode's first."""
        history, depth = self.history, self._depth[steps, None]
        windows = self._codes[self.rows[steps, None] - np.minimum(history.lags, depth), history.sources]
        return np.where(
            (history.lags > depth) & (history.sources >= history.num_states), history.typical, windows
        )

    def actions(self, steps: np.ndarray) -> np.ndarray:
        """Return the codes [steps, action columns] of the logged actions."""
        return self._codes[self.rows[steps], self.history.num_states :]

    def next_windows(self, steps: np.ndarray) -> np.ndarray:
        """Return the windows that the steps led to."""
        return self.history.advance(self.windows(steps), self.actions(steps), self._next_state[steps])

    def transitions(self, steps: np.ndarray) -> Transitions:
        """Return the steps as a table of the variables of `schema`."""
        outputs = [self._next_state[steps], self.reward[steps]]
        outputs += [self.terminated[steps]] if self.terminated.any() else []
        inputs = model_inputs(self.history, self.windows(steps), self.actions(steps))
        return Transitions(inputs, np.column_stack(outputs), block_indices(np.arange(len(steps)), num_envs=1))

    def experience(self, steps: np.ndarray) -> Experience:
        """Return the steps, an array of any shape, as unconnected transitions in a learner's spaces."""
        history, flat = self.history, steps.ravel()
        windows, actions = self.windows(flat), self.actions(flat)
        legal = np.ones((len(flat), history.spaces.actions.mask_size), bool)
        experience = Experience(
            first=np.ones(len(flat), bool),
            obs=history.one_hot.encode(windows),
            legal=legal,
            action=history.spaces.actions.from_env_values(actions),
            reward=self.reward[flat],
            terminated=self.terminated[flat],
            final_obs=history.one_hot.encode(history.advance(windows, actions, self._next_state[flat])),
            final_legal=legal,
            turn_passes=np.zeros(len(flat), bool),
            outcomes=np.empty((len(flat), 0)),
        )
        return Experience(*(column.reshape(*steps.shape, *column.shape[1:]) for column in experience))

    @staticmethod
    def _encode(column: Column, values: np.ndarray) -> np.ndarray:
        return values if column.labels else column.encode(values)  # Text has been numbered already.


def model_inputs(history: History, windows: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return windows and action codes in the order of `Trajectories.schema`."""
    return np.concatenate(
        (windows[..., : history.num_states], actions, windows[..., history.num_states :]), -1
    )


def even_sample(steps: np.ndarray, max_steps: int = MAX_MODEL_STEPS) -> np.ndarray:
    """Return at most `max_steps` of the steps, evenly spaced."""
    return steps[:: max(1, math.ceil(len(steps) / max_steps))]
