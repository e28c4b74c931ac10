"""Any player as a function from the windows of a log to the codes of its actions."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from whyrl.agents.columns.policy import ColumnPolicy
from whyrl.config.log_columns import Column
from whyrl.core.errors import InputError, join_truncated, short_repr
from whyrl.core.records import View
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.observed_variables import StateVariables
from whyrl.data.logs.columns import key
from whyrl.data.logs.history import History
from whyrl.data.logs.matching import bind, recode
from whyrl.evaluation.setup import EvalSetup
from whyrl.players.user_function import UserFunction
from whyrl.runs.players import LoadedPlayer
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of

_PROBED_WINDOWS = 200


class WindowPlayer(Protocol):
    """A player on a log. One that `has_memory` must be shown one window at a time, in order."""

    has_memory: bool

    def reset(self) -> None:
        """Begin an episode."""

    def act(self, windows: np.ndarray) -> np.ndarray:
        """Return [rows, action columns]: codes, with NaN for a value that a discrete column never had."""


def column_policy_of(player: LoadedPlayer) -> ColumnPolicy | None:
    """Return a player's policy if it comes from a log."""
    policy = saved_policy_of(player).policy if isinstance(player, TrainedAgent) else None
    return policy if isinstance(policy, ColumnPolicy) else None


def make_window_player(
    player: LoadedPlayer,
    history: History,
    sample: np.ndarray,
    open_env: Callable[[], EvalSetup | None],
    seed: int,
) -> WindowPlayer:
    """Return a player for the windows of `history`, of which `sample` holds some.

    `open_env` returns the environment whose observations the player takes, or None if it takes dicts.
    """
    if policy := column_policy_of(player):
        return LogPolicyPlayer(policy, history)
    if isinstance(player, str):
        if player not in ("random", "first"):
            raise InputError(f"{player} needs an environment, so it cannot be judged from a log.")
        return _Baseline(history, np.random.default_rng(seed) if player == "random" else None)
    eval_setup = open_env()
    return (
        _InEnvSpaces(player, history, eval_setup, sample) if eval_setup else _OnDicts(player, history, sample)
    )


class LogPolicyPlayer:
    """A policy from a log, whose windows are a part of these."""

    has_memory = False

    def __init__(self, policy: ColumnPolicy, history: History) -> None:
        self._policy, self._history, own = policy, history, policy.history
        names = [key(column.name) for column in history.columns.inputs]
        self._entries = [
            history.entries.index((names.index(key(own.columns.inputs[index].name)), lag))
            for index, lag in own.entries
        ]
        own_names = [key(column.name) for column in own.columns.action]
        self._actions = [own_names.index(key(column.name)) for column in history.columns.action]

    def reset(self) -> None:
        """Do nothing, since the windows hold the history."""

    def act(self, windows: np.ndarray) -> np.ndarray:
        """Return the codes of the policy's actions."""
        history, own = self._history, self._policy.history
        pairs = zip(self._entries, own.entry_columns, strict=True)
        own_windows = [
            recode(windows[:, entry], history.entry_columns[entry], column) for entry, column in pairs
        ]
        codes = self._policy.act_on_windows(np.column_stack(own_windows))
        actions = []
        for index, column in zip(self._actions, history.columns.action, strict=True):
            source = own.columns.action[index]
            if source.labels or column.labels:
                actions.append(recode(codes[:, index], source, column))
            else:
                actions.append(_codes(column, source.decode(codes[:, index])))
        return np.column_stack(actions)


class _Baseline:
    """Takes the lowest logged action or, given a generator, a uniformly random one."""

    has_memory = False

    def __init__(self, history: History, rng: np.random.Generator | None) -> None:
        self._columns, self._rng = history.columns.action, rng

    def reset(self) -> None:
        pass

    def act(self, windows: np.ndarray) -> np.ndarray:
        shares = np.zeros((len(self._columns), len(windows)))
        shares = shares if self._rng is None else self._rng.random(shares.shape)
        return np.column_stack(
            [
                np.floor(share * len(each.values))
                if each.values
                else each.low + share * (each.high - each.low)
                for each, share in zip(self._columns, shares, strict=True)
            ]
        )


class _OnDicts:
    """The user's function from a dict of state columns to one of action columns, or their values."""

    def __init__(self, function: Any, history: History, sample: np.ndarray) -> None:
        self._function, self._columns = UserFunction(function, None), history.columns
        self.has_memory = self._function.can_reset or _answers_vary(self, sample)

    def reset(self) -> None:
        self._function.begin_episode()

    def act(self, windows: np.ndarray) -> np.ndarray:
        state, action = self._columns.state, self._columns.action
        cells = zip(
            *(column.to_cells(codes) for column, codes in zip(state, windows.T, strict=False)), strict=True
        )
        names = [column.name for column in state]
        values = np.array([self._values(self._function(dict(zip(names, row, strict=True)))) for row in cells])
        return np.column_stack([_codes(column, each) for column, each in zip(action, values.T, strict=True)])

    def _values(self, chosen: Any) -> list[float]:
        columns = self._columns.action
        with contextlib.suppress(KeyError, TypeError, ValueError):
            if isinstance(chosen, Mapping):
                by_key = {key(str(name)): cell for name, cell in chosen.items()}
                cells = [by_key[key(column.name)] for column in columns]
            else:
                cells = list(np.ravel(np.array(chosen, object)))
            return [column.read_cell(cell) for column, cell in zip(columns, cells, strict=True)]
        raise InputError(
            f"The player chose {short_repr(chosen)}. It should return a dict with a value for "
            f"{join_truncated(column.name for column in columns)}."
        )


class _InEnvSpaces:
    """An agent or a function that takes an environment's observations."""

    def __init__(self, player: Any, history: History, eval_setup: EvalSetup, sample: np.ndarray) -> None:
        self._env_spaces = env_spaces = eval_setup.env_spaces
        self._columns = bind(
            history.columns, env_spaces, eval_setup.declared_variables, eval_setup.settings.env
        )
        self._state = StateVariables(ObservationLayout(env_spaces.observations.space))
        read = {column.entry for column in self._columns.state}
        if missing := [each.name for entry, each in enumerate(self._state.variables) if entry not in read]:
            raise InputError(f"The player observes {join_truncated(missing)}, which the log does not have.")
        self._policy = None
        if isinstance(player, TrainedAgent):
            self._function = UserFunction(player.act, None)
            self.has_memory = player.settings.has_memory or player.settings.frame_stack > 1
            self._policy = None if self.has_memory else saved_policy_of(player).fork()
        else:
            self._function = UserFunction(player, env_spaces.actions.space)
            self.has_memory = self._function.can_reset or _answers_vary(self, sample)

    def reset(self) -> None:
        self._function.begin_episode()

    def act(self, windows: np.ndarray) -> np.ndarray:
        layout, actions = self._state.layout, self._env_spaces.actions
        state = np.empty((len(windows), len(self._state.variables)))
        for column, codes in zip(self._columns.state, windows.T, strict=False):
            state[:, column.entry] = column.decode(codes)
        obs = self._state.encode(state)
        if self._policy:
            values = actions.to_env_values(
                self._policy.act(View(obs, np.ones((len(obs), actions.mask_size), bool)))
            )
        else:
            values = np.array([actions.flatten(self._function(each)) for each in layout.decode(obs)])
        return np.column_stack([_codes(column, values[:, column.entry]) for column in self._columns.action])


def _codes(column: Column, values: np.ndarray) -> np.ndarray:
    """Return the codes of some values. Taking the nearest class would judge another policy."""
    if not np.isfinite(values).all():
        raise InputError(f"The player chose a value of {column.name} that is NaN or infinite.")
    if not column.values:
        return values
    codes = column.encode(values)
    return np.where(
        np.isclose(column.decode(codes), values, atol=1e-6 * (column.high - column.low)), codes, np.nan
    )


def _answers_vary(player: WindowPlayer, sample: np.ndarray) -> bool:
    """Return whether a function may keep a state, since the order of the questions changes its answers."""
    sample = sample[:: 1 + len(sample) // _PROBED_WINDOWS]
    return not np.array_equal(player.act(sample), player.act(sample[::-1])[::-1], equal_nan=True)
