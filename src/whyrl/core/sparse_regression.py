"""Sparse linear regression, by forward selection."""

import numpy as np


def residual_sum(design: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the residual sum of squares and the coefficients of a least-squares fit with no intercept."""
    coefficients = np.linalg.lstsq(design, target, rcond=None)[0]
    return float(np.square(target - design @ coefficients).sum()), coefficients


def best_addition(design: np.ndarray, target: np.ndarray, chosen: list[int]) -> tuple[int, float]:
    """Return the column that best improves a fit on the `chosen` columns, and the residual sum with it."""
    basis, _ = np.linalg.qr(design[:, chosen])
    residual, remainders = target - basis @ (basis.T @ target), design - basis @ (basis.T @ design)
    norms = np.square(remainders).sum(0)
    # A column that the chosen ones already span adds only rounding errors.
    is_new = norms > 1e-12 * np.square(design).sum(0)
    gains = np.where(is_new, np.square(residual @ remainders) / np.where(is_new, norms, 1), 0.0)
    column = int(gains.argmax())
    return column, max(0.0, float(residual @ residual - gains[column]))


def forward_selection(
    design: np.ndarray, target: np.ndarray, *, max_terms: int, min_gain: float
) -> list[int]:
    """Return up to `max_terms` columns, each of which removes more than `min_gain` of the residual sum."""
    chosen: list[int] = []
    error = total = float(target @ target)
    while len(chosen) < min(max_terms, design.shape[1]) and error > 1e-12 * total:
        column, new_error = best_addition(design, target, chosen)
        if new_error >= (1 - min_gain) * error:
            break
        chosen.append(column)
        error = new_error
    return chosen
