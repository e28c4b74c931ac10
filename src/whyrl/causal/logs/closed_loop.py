"""Finds actions that a controller set from the state, whose effects a log cannot show."""

import warnings

import numpy as np

from whyrl.causal.logs.regression import Regression, encode, standardize
from whyrl.causal.logs.steps import LoggedSteps

_MIN_OWN_VARIATION = 0.02
_MAX_ROWS, _MIN_ROWS = 10_000, 200
_CONTROLLER_LAGS = 2  # enough for a PID in its velocity form


def closed_loops(steps: LoggedSteps) -> dict[int, float]:
    """Return the `own_variation` of the actions that have too little of it."""
    return {index: share for index, share in own_variation(steps).items() if share < _MIN_OWN_VARIATION}


def describe_closed_loop(name: str, share: float) -> str:
    """Return sentences on why an action's effect cannot be known, and what would settle it."""
    return (
        f"whyrl cannot tell what {name} does, because it follows from the state: only {share:.1%} of its "
        f"variation is its own. To settle that, log a period in which random changes are added to {name}, or "
        f"its set-point is moved at random. If a column only reads {name} back, leave that out with --ignore."
    )


def own_variation(steps: LoggedSteps) -> dict[int, float]:
    """Return, by its index among the inputs, the share of each action's variation that nothing predicts.

    The predictors are the state, and the last two states and actions. The variation is the action's variance
    or, if it is smaller, that of its moves: an action that is held for long is not under feedback for that.
    """
    schema, has_past = steps.schema, steps.history >= _CONTROLLER_LAGS
    max_lag = _CONTROLLER_LAGS if has_past.sum() >= max(_MIN_ROWS, 0.25 * len(has_past)) else 0
    usable = np.flatnonzero(steps.history >= max_lag)
    usable, num_states = usable[:: 1 + len(usable) // _MAX_ROWS], len(schema.state)
    lags = [(index, 0) for index in range(num_states)]
    lags += [(index, lag) for lag in range(1, max_lag + 1) for index in range(len(schema.inputs))]
    variables, inputs = [schema.inputs[index] for index, _ in lags], steps.read(lags, usable)
    is_held_out, shares = np.arange(len(usable)) % 4 == 0, {}
    for index, variable in enumerate(schema.action, num_states):
        action, before = (
            encode([variable], steps.read([(index, lag)], usable))[0] for lag in (0, max_lag > 0)
        )
        variation = action[is_held_out].var(0).sum()
        if max_lag:
            variation = min(variation, ((action - before)[is_held_out] ** 2).mean(0).sum())
        if variation and np.ptp(action[~is_held_out], axis=0).any():
            regression = Regression(variables, inputs[~is_held_out])
            predictions = [regression.predict(action[~is_held_out], inputs)]
            predictions += _piecewise(standardize(encode(variables, inputs)[0]), action, ~is_held_out)
            errors = [((action - each)[is_held_out] ** 2).mean(0).sum() for each in predictions]
            shares[index] = float(min(errors) / variation)
    return shares


def _piecewise(features: np.ndarray, action: np.ndarray, is_train: np.ndarray) -> list[np.ndarray]:
    """Return the predictions of a tree, and of a linear rule that saturates or switches."""
    from sklearn.linear_model import LinearRegression, LogisticRegression
    from sklearn.tree import DecisionTreeRegressor

    tree = DecisionTreeRegressor(max_depth=8, min_samples_leaf=3, random_state=0)
    predictions = [tree.fit(features[is_train], action[is_train]).predict(features)]
    low, high = action.min(), action.max()
    is_inside = is_train & ((low < action) & (action < high)).all(1)
    if is_inside.sum() > 2 * features.shape[1]:
        linear = LinearRegression().fit(features[is_inside], action[is_inside])
        predictions.append(linear.predict(features).clip(low, high))
    elif not is_inside.any():
        values, classes = np.unique(action, axis=0, return_inverse=True)
        with warnings.catch_warnings(action="ignore"):  # It does not converge if the classes are separable.
            switch = LogisticRegression(C=1e4, max_iter=200).fit(
                features[is_train], classes.ravel()[is_train]
            )
        predictions.append(values[switch.predict(features)])
    return [each.reshape(action.shape) for each in predictions]
