"""Finds missing readings and gaps that do not come at random, as when a sensor fails beyond its range."""

import numpy as np

from whyrl.causal.logs.steps import LoggedSteps
from whyrl.data.logs.log import Log

_MIN_Z_SCORE, _MIN_SHIFT = 4.0, 1.0  # the shift is in stds of the other rows


def find_blind_spot(log: Log, steps: LoggedSteps) -> str | None:
    """Return a sentence if the missing steps are unlike the others, in reward or in what led to them."""
    is_step, has_state = np.isin(np.arange(len(log.continues)), steps.rows), log.is_complete(log.roles.state)
    is_lost = has_state & ~is_step & ~np.roll(log.begins, -1)  # Its next state is missing, within an episode.
    is_lost[-1] = False
    inputs = {name: log.table[name] for name in (*log.roles.state, *log.roles.action)}
    tests = [(name, column, is_lost, "before") for name, column in inputs.items() if column.dtype.kind == "f"]
    if "reward" in log.table:
        tests.insert(0, ("the reward", log.table["reward"], ~has_state, "during"))
    for name, column, rows, when in tests:
        usual, values = column[is_step], column[rows & ~np.isnan(column)]
        if len(values) and (std := usual.std()):
            shift = (values.mean() - usual.mean()) / std
            if abs(shift) > max(_MIN_SHIFT, _MIN_Z_SCORE / len(values) ** 0.5):
                return (
                    f"The log's gaps do not come at random: {name} is unusually "
                    f"{'high' if shift > 0 else 'low'} {when} them. So it hides what happens there, and a "
                    "model of it may be too hopeful. If the process tripped or a sensor left its range, mark "
                    "the step before as terminated, with its whole cost."
                )
    return None
