"""Sets an observed variable inside an environment, where it is kept as a plain number.

The number is found by watching: an attribute, or an entry of one, that equals the variable at every step is
taken to hold it. Native state, such as that of Box2D or MuJoCo, cannot be found. Whether a change really
takes effect is for the caller to check.
"""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.gym.wrappers import wrapper_chain
from whyrl.simulation.actor import Actor
from whyrl.simulation.branches import Branches
from whyrl.simulation.episodes import Script, Trace
from whyrl.simulation.simulator import Simulator
from whyrl.simulation.vocabulary import MAX_VARIABLES, Vocabulary

_Path = tuple[Any, ...]  # the index of a wrapper or the environment, and then attributes, keys and indices
_WATCHED_STEPS, _MAX_DEPTH, _MAX_NUMBERS = 12, 4, 5000
_CHECKED_STARTS, _CHECKED_STEPS = 4, 5


class StateSetter:
    """Knows where an environment keeps some of its variables."""

    def __init__(
        self,
        simulator: Simulator,
        vocabulary: Vocabulary,
        paths: dict[int, list[_Path]],
        in_place: set[_Path],
    ) -> None:
        """`in_place` are the containers that the environment itself changes, and never replaces."""
        self._simulator = simulator
        self._vocabulary = vocabulary
        self._paths = paths
        self._in_place = in_place

    @staticmethod
    def find(simulator: Simulator, vocabulary: Vocabulary, episode: Trace) -> "StateSetter":
        """Return the setter that some steps of `episode`, and of a random episode, reveal."""
        states: list[np.ndarray] = []
        snapshots: list[list[dict[_Path, Any]]] = []  # for each episode and step, every value by its path
        spread_out = np.unique(np.linspace(0, episode.length - 1, _WATCHED_STEPS).astype(int)).tolist()
        for script, steps in (
            (Script(episode.script.seed, episode.actions, max_steps=episode.length), spread_out),
            (Script(episode.script.seed + 1, max_steps=_WATCHED_STEPS), range(_WATCHED_STEPS)),
        ):
            snapshots.append([])
            interventions = dict.fromkeys(steps, lambda env: snapshots[-1].append(_snapshot(env)))
            (trace,) = simulator.play(
                [script._replace(interventions=interventions)], actor=Actor.random(simulator.eval_setup)
            )
            states.append(vocabulary.state.read(trace.obs[list(steps)[: len(snapshots[-1])]]))
        state, rows = np.vstack(states), list(itertools.chain(*snapshots))
        numbers = [path for path in rows[0] if all(_is_number(row.get(path)) for row in rows)]
        values = np.reshape([[row[path] for path in numbers] for row in rows], (len(rows), -1)).astype(float)
        paths = {}
        for column in np.flatnonzero(np.ptp(state, axis=0)).tolist():
            matches = np.isclose(values, state[:, column, None], rtol=1e-6, atol=1e-9).all(0)
            paths[column] = list(itertools.compress(numbers, np.atleast_1d(matches)))
        # Of two variables that are always equal, it is not known which a number holds.
        uses = Counter(itertools.chain(*paths.values()))
        paths = {
            column: found
            for column, found in paths.items()
            if found and all(uses[path] == 1 for path in found)
        }
        in_place = {
            path
            for path in rows[0]
            if any(len(steps) > 1 for steps in snapshots)
            and all(step.get(path) is steps[0].get(path) for steps in snapshots for step in steps)
        }
        return StateSetter(simulator, vocabulary, paths, in_place)

    def can_set(self, column: int) -> bool:
        """Return whether a number that holds this variable was found."""
        return column in self._paths

    def assignment(self, values: Mapping[int, float]) -> Callable[[CheckedEnv], None]:
        """Return the intervention that gives variables these values, as far as they can be set."""
        return partial(self._assign, values)

    def can_start_from(self, state: np.ndarray, branches: Branches) -> bool:
        """Return whether setting `state` after a reset puts the environment wholly in that state.

        It must do so for states of the episode: the next steps have to be those that follow a replay.
        """
        episode, read = branches.episode, self._vocabulary.state.read
        is_unset = [not self.can_set(column) for column in range(len(state))]
        if not self._paths or (state != read(episode.obs[:1])[0])[is_unset].any():
            return False
        for step in (
            np.linspace(0, max(0, episode.length - _CHECKED_STEPS - 1), _CHECKED_STARTS).astype(int).tolist()
        ):
            actions = episode.actions[step : step + _CHECKED_STEPS]
            (replayed,) = branches.play(
                [branches.script(step, actions, max_steps=len(actions), step_seeds={step: 0})]
            )
            assignment = self.assignment(dict(enumerate(read(replayed.obs[:1])[0])))
            script = Script(episode.script.seed + 1, actions, {0: 0}, max_steps=replayed.length)
            assigned = self._simulator.play([script._replace(interventions={0: assignment})])
            if not assigned or not _are_close(assigned[0], replayed, read):
                return False
        return True

    def _assign(self, values: Mapping[int, float], env: CheckedEnv) -> None:
        layers = list(wrapper_chain(env.env))
        for column, value in values.items():
            for path in self._paths.get(column, ()):
                try:
                    self._assigned(layers[path[0]], path, 1, value)
                except (AttributeError, LookupError, TypeError, ValueError):
                    continue  # It is read-only. The caller's check finds that nothing has changed.

    def _assigned(self, container: Any, path: _Path, depth: int, value: float) -> Any:
        """Return `container` with the number at `path[depth:]` set. What may be shared is copied first."""
        if depth == len(path):
            return (
                type(container)(value)
                if value % 1 == 0 or isinstance(container, float | np.floating)
                else value
            )
        key = path[depth]
        item = self._assigned(dict(_children(container))[key], path, depth + 1, value)
        if isinstance(container, tuple):
            items = [*container[:key], item, *container[key + 1 :]]
            return type(container)(*items) if hasattr(container, "_fields") else tuple(items)
        if depth > 1 and path[:depth] not in self._in_place:
            container = copy.copy(container)
        if isinstance(container, np.ndarray):
            container.flat[key] = item
        elif isinstance(container, list | dict):
            container[key] = item
        else:
            setattr(container, key, item)
        return container


def _snapshot(env: CheckedEnv) -> dict[_Path, Any]:
    """Return the numbers that an environment and its wrappers hold, and their containers, by path."""
    layers = list(wrapper_chain(env.env))
    found: dict[_Path, Any] = {}
    pending: list[tuple[_Path, Any]] = [((index,), layer) for index, layer in enumerate(layers)]
    for path, container in pending:  # breadth first: the list grows during the loop
        for key, value in _children(container):
            if _is_number(value) or not isinstance(value, gymnasium.Space | gymnasium.Env):
                found[(*path, key)] = value
                if not _is_number(value) and len(path) < _MAX_DEPTH and len(found) < _MAX_NUMBERS:
                    pending.append(((*path, key), value))
        if len(found) > 2 * _MAX_NUMBERS:
            break
    return found


def _children(container: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(container, np.ndarray):
        return enumerate(container.flat if container.size <= MAX_VARIABLES else ())
    if isinstance(container, list | tuple):
        return enumerate(container[:MAX_VARIABLES])
    attributes = container if isinstance(container, dict) else getattr(container, "__dict__", None)
    is_data = (
        isinstance(attributes, dict) and not callable(container) and not isinstance(container, ModuleType)
    )
    return itertools.islice(attributes.items() if attributes and is_data else (), MAX_VARIABLES)


def _is_number(value: Any) -> bool:
    return isinstance(value, float | np.floating | np.integer | np.bool_) or (
        isinstance(value, int) and abs(value) < 2**63
    )


def _are_close(first: Trace, second: Trace, read: Callable[[np.ndarray], np.ndarray]) -> bool:
    """Return whether two rollouts agree, apart from the rounding of a state to an observation's precision."""
    if first.length != second.length:
        return False
    pairs = (read(first.obs[1:]), read(second.obs[1:])), (first.rewards, second.rewards)
    return all(
        np.allclose(ours, theirs, rtol=1e-4, atol=1e-5 * np.abs(theirs).max()) for ours, theirs in pairs
    )
