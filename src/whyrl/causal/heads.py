"""A distribution for each type: a Gaussian for a real, a rounded one for a count, a softmax for a choice.

A network's `output` is [members, outputs, width, batch], and a `target` [members, outputs, batch].
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from whyrl.core.variables import Variable
from whyrl.nets.distributions import ILLEGAL_LOGIT

_LARGEST_LOG_STD = 5.0
_FINEST_STEP = 0.01  # of the spread. A count with smaller steps is as good as a real.
_LEAST_STEPS_OF_NOISE = 0.1
_NEAR_THE_FLOOR = 0.5
_TAIL = 9.0  # squared deviations, beyond which a forgiving loss grows only as their logarithm


class OutputHeads:
    def __init__(
        self,
        variables: Sequence[Variable],
        spread: np.ndarray,
        *,
        least_std: float,
        width: int,
        device: torch.device | str = "cpu",
    ) -> None:
        """`least_std` is in spreads, as the targets are."""
        classes = np.array([variable.num_classes for variable in variables])
        step = 1 / np.where(spread > 0, spread, 1.0)
        is_count = np.array([variable.kind == "integer" for variable in variables]) & (step > _FINEST_STEP)
        groups = [np.flatnonzero(group) for group in ((classes == 0) & ~is_count, is_count, classes > 0)]
        floor = np.where(is_count, np.maximum(least_std, _LEAST_STEPS_OF_NOISE * step), least_std)

        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array.astype(np.float32) if array.dtype == float else array).to(device)

        self._reals, self._counts, self._choices = map(tensor, groups)
        self._back_in_order = tensor(np.argsort(np.concatenate(groups)))
        self._log_floor, self._half_step = tensor(np.log(floor)[:, None]), tensor(step[groups[1], None] / 2)
        unused = np.arange(width)[:, None] >= classes[groups[2], None, None]
        self._unused, self._floor, self._is_choice = tensor(unused), floor, classes > 0
        self._barred_logits = np.where(unused, -np.inf, 0)

    def is_density(self, output: int) -> bool:
        return output in self._reals

    def distributions(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The parts of a `Prediction`, in spreads. It takes numpy, whose calls cost far less than torch's."""
        mean = output[:, :, 0].swapaxes(1, 2).astype(np.float64)
        std = self._floor + np.exp(np.minimum(output[:, :, 1], _LARGEST_LOG_STD)).swapaxes(1, 2)
        logits = output[:, self._is_choice] + self._barred_logits
        weights = np.exp(logits - logits.max(2, keepdims=True))
        probabilities = (weights / weights.sum(2, keepdims=True)).transpose(0, 3, 1, 2)
        mean[..., self._is_choice], std[..., self._is_choice] = probabilities.argmax(-1), 0
        return mean, std, probabilities

    def log_std(self, output: Tensor) -> Tensor:
        raw = output[:, :, 1].clamp(max=_LARGEST_LOG_STD)
        return self._log_floor + torch.nn.functional.softplus(raw - self._log_floor)

    def _log_probabilities(self, output: Tensor) -> Tensor:
        """[members, choices, width, batch]"""
        return output.index_select(1, self._choices).masked_fill(self._unused, ILLEGAL_LOGIT).log_softmax(2)

    def losses(self, output: Tensor, target: Tensor, *, forgiving: bool = False) -> Tensor:
        """Negative log-likelihoods, shaped as `target`.

        A `forgiving` loss is for comparing predictors: neither an outlier decides its mean, nor how closely a
        std has crept up to its floor.
        """
        log_std, parts = self.log_std(output), []
        if forgiving:
            log_std = log_std.maximum(self._log_floor + _NEAR_THE_FLOOR)
        precision = (-log_std).exp()
        distance = (target - output[:, :, 0]) * precision
        if len(self._reals):
            squared = distance.square()
            squared = _TAIL * (squared / _TAIL).log1p() if forgiving else squared
            parts.append((log_std + 0.5 * (squared + math.log(math.tau))).index_select(1, self._reals))
        if len(self._counts):
            # On the lower tail, where the cumulative distribution keeps its precision.
            centre = -distance.index_select(1, self._counts).abs()
            half = self._half_step * precision.index_select(1, self._counts)
            upper, lower = torch.special.log_ndtr(centre + half), torch.special.log_ndtr(centre - half)
            loss = -upper - (1e-9 - (lower - upper).expm1()).log()
            parts.append(_TAIL * (loss / _TAIL).log1p() if forgiving else loss)
        if len(self._choices):
            index = target.index_select(1, self._choices).long().unsqueeze(2)
            parts.append(-self._log_probabilities(output).gather(2, index).squeeze(2))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1).index_select(1, self._back_in_order)


def head_width(variables: Sequence[Variable]) -> int:
    return max(2, *(variable.num_classes for variable in variables))
