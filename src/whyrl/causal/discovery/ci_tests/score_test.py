"""What a fit leaves of one real output, and which other inputs explain some of it.

These are score tests on all the rows. What the fit's own inputs can express is projected out of both sides
first, so an input that merely goes with them explains nothing. Every array has the rows on its last axis.
"""

from typing import NamedTuple

import numpy as np

_RANDOM_UNITS, _MODULATORS = 64, 3
_MOST_CHOSEN = 10


class Scores(NamedTuple):
    """Each is [candidates]."""

    strength: np.ndarray  # in nats a step
    error: np.ndarray  # the standard error of the strength
    surprise: np.ndarray  # the chance of such a score from an idle input, as a standard normal deviate


class ResidualScoreTest:
    def __init__(
        self,
        target: np.ndarray,
        parents: np.ndarray,
        units: np.ndarray,
        std: np.ndarray,
        *,
        block: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """`units` and `std` come from a network fitted on the `parents`. Rows are in `block` order."""
        self._weight, self._starts = std.mean() / std, np.flatnonzero(np.diff(block, prepend=-1))
        fitted = _orthonormal(np.vstack((np.ones_like(std), parents, units)) * self._weight)
        left = _beyond(fitted, (target / target.std() * self._weight).astype(np.float32))
        # Units that were never trained take up what the network fitted badly, and so tell how much that is.
        slopes = (
            rng.standard_normal((_RANDOM_UNITS, len(parents)), np.float32) * 2 / max(len(parents), 1) ** 0.5
        )
        spare = np.tanh(slopes @ parents + rng.standard_normal((_RANDOM_UNITS, 1), np.float32))
        both = np.vstack((fitted, spare * self._weight))
        self._basis = _orthonormal(both)
        self._left = _beyond(self._basis, left)
        self.misfit = _information(left, self._left, len(self._basis) - len(fitted))
        self.kurtosis = float(np.mean(np.square(np.square(self._left / self._left.std()))))
        self._modulators = _orthonormal(units - units.mean(1, keepdims=True))[-_MODULATORS:] * len(std) ** 0.5

    def choose(self, candidates: np.ndarray, *, surprise: float) -> tuple[np.ndarray, Scores]:
        """The `candidates` that each score over `surprise` beside the others chosen, and all scores."""
        # An effect may bend, and may depend on where the parents are.
        line = candidates[:, None]
        terms = np.concatenate((line, line * line, line * self._modulators), 1) * self._weight
        terms = _beyond(self._basis, terms)
        chosen: list[int] = []
        while True:
            scores = self._scores(terms, beside=terms[chosen])
            scores.surprise[chosen] = -np.inf
            if scores.surprise.max() <= surprise or len(chosen) == _MOST_CHOSEN:
                break
            chosen.append(int(scores.surprise.argmax()))
        # One that came early may have stood in for two that came later.
        while chosen:
            for one in chosen:
                others = [other for other in chosen if other != one]
                for whole, part in zip(scores, self._scores(terms[[one]], beside=terms[others]), strict=True):
                    whole[one] = part[0]
            if scores.surprise[chosen].min() > surprise:
                break
            chosen.pop(scores.surprise[chosen].argmin())
        return np.isin(np.arange(len(terms)), chosen), scores

    def _scores(self, terms: np.ndarray, *, beside: np.ndarray) -> Scores:
        """Both are [candidates, terms, rows]."""
        left, count, rows = self._left, terms.shape[1], terms.shape[2]
        if len(beside):
            basis = _orthonormal(beside.reshape(-1, rows))
            terms, left = _beyond(basis, terms), _beyond(basis, left)
        # The variance of a score is read from its blocks, since neighbouring steps may be alike.
        sums = np.add.reduceat(terms * left, self._starts, axis=2).astype(float)
        total, variance = sums.sum(2), sums @ sums.swapaxes(1, 2)
        of_all = _deviate(_quadratic(total, variance), count)
        of_a_line = _deviate(_quadratic(total[:, :1], variance[:, :1, :1]), 1)
        share = _quadratic(total, (terms @ terms.swapaxes(1, 2)).astype(float)) / float(left @ left)
        strength = np.maximum(-np.log1p(-share.clip(max=0.999)) - count / rows, 0) / 2
        return Scores(
            strength, np.sqrt(count / 2 + 2 * rows * strength) / rows, np.maximum(of_all, of_a_line)
        )


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    """A basis of their span, with the direction in which they vary most at the end."""
    precise = vectors.astype(float)
    sizes, directions = np.linalg.eigh(precise @ precise.T)
    real = sizes > 1e-10 * sizes[-1]
    return ((directions[:, real] / np.sqrt(sizes[real])).T @ precise).astype(np.float32)


def _beyond(basis: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    flat = vectors.reshape(-1, vectors.shape[-1])
    return (flat - flat @ basis.T @ basis).reshape(vectors.shape)


def _information(before: np.ndarray, after: np.ndarray, terms: int) -> float:
    """In nats a step, less what so many terms would take by chance."""
    return float(np.log(before.var() / after.var()) - terms / len(before)) / 2


def _quadratic(vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return np.einsum("ci,cij,cj->c", vectors, np.linalg.pinv(matrices, 1e-6, hermitian=True), vectors)


def _deviate(chi_square: np.ndarray, degrees: int) -> np.ndarray:
    """Wilson and Hilferty's cube root. A p-value would underflow, and tie the best candidates."""
    variance = 2 / (9 * degrees)
    return (np.cbrt(chi_square / degrees) - 1 + variance) / variance**0.5
