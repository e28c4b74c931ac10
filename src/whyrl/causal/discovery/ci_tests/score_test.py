"""Score tests of whether candidate inputs explain the residuals of a fit to one real output.

Whatever the fit's own inputs can express is first projected out of both the residuals and the candidates, so
an input that is merely correlated with them explains nothing. Every array has the rows on its last axis.
"""

from typing import NamedTuple

import numpy as np

_RANDOM_FEATURES = 64
_INTERACTION_TERMS = 3
_MAX_SELECTED = 10


class Scores(NamedTuple):
    """The test's results. Every array is [candidates]."""

    strength: np.ndarray  # in nats per step
    standard_error: np.ndarray  # of the strength
    z_score: np.ndarray  # the p-value, as a quantile of the standard normal distribution


class ResidualScoreTest:
    """The residuals of one output, given a network that was fitted to it.

    `target` is [rows] and `parents` [columns, rows]. The network gives `activations` [units, rows] and `std`
    [rows]. The rows are sorted by `block`. `misfit` estimates the network's own error, in nats per step.
    """

    def __init__(
        self,
        target: np.ndarray,
        parents: np.ndarray,
        activations: np.ndarray,
        std: np.ndarray,
        *,
        block: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._weight = std.mean() / std
        self._block_starts = np.flatnonzero(np.diff(block, prepend=-1))
        fitted_basis = _orthonormal_basis(np.vstack((np.ones_like(std), parents, activations)) * self._weight)
        residuals = _project_out(fitted_basis, (target / target.std() * self._weight).astype(np.float32))

        # Random features absorb what the network fitted badly, and so measure how much that is.
        projection = rng.standard_normal((_RANDOM_FEATURES, len(parents)), np.float32)
        projection = projection * 2 / max(len(parents), 1) ** 0.5
        features = np.tanh(projection @ parents + rng.standard_normal((_RANDOM_FEATURES, 1), np.float32))
        self._basis = _orthonormal_basis(np.vstack((fitted_basis, features * self._weight)))
        self._residuals = _project_out(self._basis, residuals)
        self.misfit = _information_gain(residuals, self._residuals, len(self._basis) - len(fitted_basis))
        self.kurtosis = float(np.mean(np.square(np.square(self._residuals / self._residuals.std()))))
        components = _orthonormal_basis(activations - activations.mean(1, keepdims=True))
        self._principal_components = components[-_INTERACTION_TERMS:] * len(std) ** 0.5

    def select(self, candidates: np.ndarray, *, min_z_score: float) -> tuple[np.ndarray, Scores]:
        """Return a mask of the significant `candidates` [candidates, rows], and the scores of all of them.

        This is stepwise selection: each selected candidate is significant given the other selected ones.
        """
        # An effect may be linear or quadratic, or may interact with the parents.
        linear = candidates[:, None]
        terms = (
            np.concatenate((linear, linear * linear, linear * self._principal_components), 1) * self._weight
        )
        terms = _project_out(self._basis, terms)
        selected: list[int] = []
        while True:
            scores = self._scores(terms, given=terms[selected])
            scores.z_score[selected] = -np.inf
            if scores.z_score.max() <= min_z_score or len(selected) == _MAX_SELECTED:
                break
            selected.append(int(scores.z_score.argmax()))
        # Backward elimination, because an early pick may have been a proxy for two later ones.
        while selected:
            for candidate in selected:
                others = [other for other in selected if other != candidate]
                rescored = self._scores(terms[[candidate]], given=terms[others])
                for field, update in zip(scores, rescored, strict=True):
                    field[candidate] = update[0]
            if scores.z_score[selected].min() > min_z_score:
                break
            selected.pop(scores.z_score[selected].argmin())
        return np.isin(np.arange(len(terms)), selected), scores

    def _scores(self, terms: np.ndarray, *, given: np.ndarray) -> Scores:
        """Score `terms` conditional on the terms `given`. Both are [candidates, terms, rows]."""
        residuals, (_, num_terms, num_rows) = self._residuals, terms.shape
        if len(given):
            basis = _orthonormal_basis(given.reshape(-1, num_rows))
            terms, residuals = _project_out(basis, terms), _project_out(basis, residuals)
        # The score's covariance is clustered by block, because consecutive steps are correlated.
        block_scores = np.add.reduceat(terms * residuals, self._block_starts, axis=2).astype(float)
        score, covariance = block_scores.sum(2), block_scores @ block_scores.swapaxes(1, 2)
        joint_z = _chi_square_to_z(_inverse_quadratic_form(score, covariance), num_terms)
        linear_z = _chi_square_to_z(_inverse_quadratic_form(score[:, :1], covariance[:, :1, :1]), 1)
        gram = (terms @ terms.swapaxes(1, 2)).astype(float)
        r_squared = _inverse_quadratic_form(score, gram) / float(residuals @ residuals)
        strength = np.maximum(-np.log1p(-r_squared.clip(max=0.999)) - num_terms / num_rows, 0) / 2
        standard_error = np.sqrt(num_terms / 2 + 2 * num_rows * strength) / num_rows
        return Scores(strength, standard_error, np.maximum(joint_z, linear_z))


def _orthonormal_basis(vectors: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the vectors' span, with the first principal component last."""
    vectors = vectors.astype(float)
    eigenvalues, eigenvectors = np.linalg.eigh(vectors @ vectors.T)
    nonzero = eigenvalues > 1e-10 * eigenvalues[-1]
    return ((eigenvectors[:, nonzero] / np.sqrt(eigenvalues[nonzero])).T @ vectors).astype(np.float32)


def _project_out(basis: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    flat = vectors.reshape(-1, vectors.shape[-1])
    return (flat - flat @ basis.T @ basis).reshape(vectors.shape)


def _information_gain(before: np.ndarray, after: np.ndarray, num_terms: int) -> float:
    """Return the nats per step between two residuals, less what `num_terms` random regressors would gain."""
    return float(np.log(before.var() / after.var()) - num_terms / len(before)) / 2


def _inverse_quadratic_form(vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return np.einsum("ci,cij,cj->c", vectors, np.linalg.pinv(matrices, 1e-6, hermitian=True), vectors)


def _chi_square_to_z(chi_square: np.ndarray, degrees_of_freedom: int) -> np.ndarray:
    """Apply the Wilson-Hilferty transform. A p-value would underflow, and tie the best candidates."""
    variance = 2 / (9 * degrees_of_freedom)
    return (np.cbrt(chi_square / degrees_of_freedom) - 1 + variance) / variance**0.5
