"""Which inputs a policy uses over all the states that it visits, and its action over the two main ones."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whyrl.audits.context import AuditContext
from whyrl.simulation.visited import VisitedStates

USED, MINOR, IGNORED, CONSTANT = "used", "minor", "ignored", "constant"
_MAX_QUERIES, _MIN_STATES, _MAX_STATES, _STATES_WITH_SEARCH = 200_000, 200, 2000, 100
_MINOR_SHARE = 0.15  # An input is minor if its importance is below this fraction of the highest.
_ROUNDING_ERROR = 1e-6
_GRID, _GRID_WITH_SEARCH, _MAX_POINTS = 48, 16, 1200


@dataclass(frozen=True)
class InputUse:
    """The permutation importance of one input."""

    variable: str
    importance: float  # the mean change of the action when it is taken from another visited state, 0 to 1
    use: str  # USED, MINOR, IGNORED, or CONSTANT if it never varied and so could not be tested


class ActionMap(NamedTuple):
    """The policy's action over two variables, or one."""

    columns: list[int]
    axes: list[np.ndarray]  # the values of each variable on the grid
    actions: np.ndarray  # [second axis, first axis, action width]
    points: VisitedStates


def classify_use(importance: float, highest: float, *, is_read: bool, varies: bool) -> str:
    """Return how an input is used, given the highest importance of any."""
    if not is_read:
        return IGNORED if varies else CONSTANT
    return USED if importance > _MINOR_SHARE * highest else MINOR


def rank_inputs(context: AuditContext, visited: VisitedStates) -> list[InputUse]:
    """Return the use of each input, the most important first."""
    vocabulary, rng = context.vocabulary, np.random.default_rng(0)
    count = int(np.clip(_MAX_QUERIES // len(vocabulary.variables), _MIN_STATES, _MAX_STATES))
    sample = visited.select(
        rng.permutation(len(visited.obs))[: _STATES_WITH_SEARCH if context.actor.searches else count]
    )
    actions = context.actor.query(sample.obs, sample.legal, sample.elapsed)

    def mean_change(column: int, donors: np.ndarray) -> float:
        """Return the mean change of the action if all frames of a variable come from other rows."""
        obs, frame_vectors = sample.obs.copy(), vocabulary.state.layout.frame_vectors
        start = vocabulary.state.offsets[column]
        entries = slice(start, start + (len(vocabulary.state.variables[column].categories) or 1))
        frame_vectors(obs)[..., entries] = frame_vectors(visited.obs[rng.choice(donors, len(obs))])[
            ..., entries
        ]
        return float(
            vocabulary.actions.distance(
                context.actor.query(obs, sample.legal, sample.elapsed), actions
            ).mean()
        )

    columns = np.setdiff1d(np.arange(len(vocabulary.variables)), vocabulary.mask_columns).tolist()
    importance = {column: mean_change(column, np.arange(len(visited.obs))) for column in columns}
    highest, uses = max(importance.values(), default=0), []
    for column in sorted(importance, key=lambda column: -importance[column]):
        # A rare value may not have been drawn, so each distinct one gets an equal chance in a second test.
        is_read = importance[column] >= _ROUNDING_ERROR or (
            mean_change(column, np.unique(visited.state[:, column], return_index=True)[1]) >= _ROUNDING_ERROR
        )
        use = classify_use(
            importance[column], highest, is_read=is_read, varies=bool(np.ptp(visited.state[:, column]))
        )
        uses.append(InputUse(vocabulary.variables[column].name, importance[column], use))
    return uses


def map_actions(context: AuditContext, visited: VisitedStates, uses: list[InputUse]) -> ActionMap | None:
    """Return the action over the two most important inputs, or None if no input matters.

    At each point of the grid, the other inputs are those of the nearest visited state.
    """
    vocabulary = context.vocabulary
    names = [variable.name for variable in vocabulary.variables]
    columns = [names.index(use.variable) for use in uses[:2] if use.use != CONSTANT]
    if not columns or uses[0].use != USED:
        return None
    size, axes = _GRID_WITH_SEARCH if context.actor.searches else _GRID, []
    for column in columns:
        values = np.unique(visited.state[:, column])
        grid = np.linspace(values[0], values[-1], size)
        axes.append(grid if vocabulary.variables[column].kind == "real" else np.unique(grid.round()))
    cells = np.stack(np.meshgrid(*axes), -1).reshape(-1, len(columns))
    points = visited.select(np.random.default_rng(0).permutation(len(visited.obs))[:_MAX_POINTS])
    known = points.state[:, columns]
    nearest = points.select(
        np.square((cells[:, None] - known) / visited.state[:, columns].std(0)).sum(2).argmin(1)
    )
    states = nearest.state.copy()
    states[:, columns] = cells
    actions = context.actor.query(vocabulary.state.write(nearest.obs, states), nearest.legal, nearest.elapsed)
    return ActionMap(columns, axes, actions.reshape(-1, len(axes[0]), actions.shape[1]), points)
