"""Output distributions: a Gaussian for a real, a discretised Gaussian for a count, a softmax for a class.

A network's `output` is [members, outputs, width, batch]: along `width` lie a mean and a raw log std, or else
logits. A `target` is [members, outputs, batch] and standardised. `members` are the ensemble's.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from whyrl.core.variables import Variable
from whyrl.nets.distributions import ILLEGAL_LOGIT

_MAX_LOG_STD = 5.0
_MIN_COUNT_STEP = 0.01  # in target stds. A count with finer steps is treated as a real.
_MIN_COUNT_STD = 0.1  # in steps of the count
_ROBUST_LOG_STD_MARGIN = 0.5
_ROBUST_LOSS_SCALE = 9.0  # Beyond about this value, a robust loss grows only logarithmically.


class OutputHeads:
    """The likelihood of each output variable, by its type. `min_std` is in units of `target_std`."""

    def __init__(
        self,
        variables: Sequence[Variable],
        target_std: np.ndarray,
        *,
        min_std: float,
        width: int,
        device: torch.device | str = "cpu",
    ) -> None:
        num_classes = np.array([variable.num_classes for variable in variables])
        step = 1 / np.where(target_std > 0, target_std, 1.0)
        is_count = np.array([variable.kind == "integer" for variable in variables]) & (step > _MIN_COUNT_STEP)
        self._is_discrete = num_classes > 0
        reals = np.flatnonzero(~self._is_discrete & ~is_count)
        counts, discretes = np.flatnonzero(is_count), np.flatnonzero(self._is_discrete)
        self._min_std = np.where(is_count, np.maximum(min_std, _MIN_COUNT_STD * step), min_std)
        is_padding = np.arange(width)[:, None] >= num_classes[discretes, None, None]  # [discretes, width, 1]
        self._padding_logits = np.where(is_padding, -np.inf, 0)

        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array.astype(np.float32) if array.dtype == float else array).to(device)

        self._reals, self._counts, self._discretes = tensor(reals), tensor(counts), tensor(discretes)
        self._original_order = tensor(np.argsort(np.concatenate((reals, counts, discretes))))
        self._min_log_std = tensor(np.log(self._min_std)[:, None])
        self._half_step = tensor(step[counts, None] / 2)
        self._is_padding = tensor(is_padding)

    def is_density(self, output: int) -> bool:
        """Return whether an output's likelihood is a density, which depends on its units."""
        return output in self._reals

    def distributions(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the standardised mean and std [members, batch, outputs], and the class probabilities.

        The probabilities are [members, batch, discrete outputs, width]. This runs at every imagined step, so
        it uses NumPy, whose calls cost far less than PyTorch's.
        """
        mean = output[:, :, 0].swapaxes(1, 2).astype(np.float64)
        std = self._min_std + np.exp(np.minimum(output[:, :, 1], _MAX_LOG_STD)).swapaxes(1, 2)
        logits = output[:, self._is_discrete] + self._padding_logits
        weights = np.exp(logits - logits.max(2, keepdims=True))
        probabilities = (weights / weights.sum(2, keepdims=True)).transpose(0, 3, 1, 2)
        mean[..., self._is_discrete] = probabilities.argmax(-1)
        std[..., self._is_discrete] = 0
        return mean, std, probabilities

    def log_std(self, output: Tensor) -> Tensor:
        """Return the log std [members, outputs, batch], bounded softly from below."""
        raw = output[:, :, 1].clamp(max=_MAX_LOG_STD)
        return self._min_log_std + torch.nn.functional.softplus(raw - self._min_log_std)

    def losses(self, output: Tensor, target: Tensor, *, robust: bool = False) -> Tensor:
        """Return the negative log-likelihoods [members, outputs, batch].

        A `robust` loss is for comparing predictors. Its mean is decided neither by outliers, nor by how
        closely a std has approached its lower bound.
        """
        log_std = self.log_std(output)
        if robust:
            log_std = log_std.maximum(self._min_log_std + _ROBUST_LOG_STD_MARGIN)
        inverse_std = (-log_std).exp()
        z_score = (target - output[:, :, 0]) * inverse_std
        losses = []
        if len(self._reals):
            squared = _soften(z_score.square()) if robust else z_score.square()
            losses.append((log_std + 0.5 * (squared + math.log(math.tau))).index_select(1, self._reals))
        if len(self._counts):
            # Mirror to the lower tail, where the normal CDF keeps its precision.
            centre = -z_score.index_select(1, self._counts).abs()
            half = self._half_step * inverse_std.index_select(1, self._counts)
            upper, lower = torch.special.log_ndtr(centre + half), torch.special.log_ndtr(centre - half)
            loss = -upper - (1e-9 - (lower - upper).expm1()).log()
            losses.append(_soften(loss) if robust else loss)
        if len(self._discretes):
            index = target.index_select(1, self._discretes).long().unsqueeze(2)
            logits = output.index_select(1, self._discretes).masked_fill(self._is_padding, ILLEGAL_LOGIT)
            losses.append(-logits.log_softmax(2).gather(2, index).squeeze(2))
        return losses[0] if len(losses) == 1 else torch.cat(losses, 1).index_select(1, self._original_order)


def head_width(variables: Sequence[Variable]) -> int:
    """Return how many numbers a network gives for each output: two, or the most classes of any."""
    return max(2, *(variable.num_classes for variable in variables))


def _soften(loss: Tensor) -> Tensor:
    return _ROBUST_LOSS_SCALE * (loss / _ROBUST_LOSS_SCALE).log1p()
