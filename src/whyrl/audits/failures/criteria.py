"""Decides whether an episode is a failure, and of which kind."""

import numpy as np

from whyrl.audits.context import AuditContext, Episode
from whyrl.audits.score import TaskResult
from whyrl.simulation.judge import UNFINISHED

_MIN_ENDING_SHARE = 0.1
_FENCE_WIDTHS, _MIN_LOSS = 2.0, 0.1  # how far below the usual returns an outlier is: in their range, in gain
_MAD_TO_STD, _ROBUST_STDS = 1.4826, 3.0


class FailureCriteria:
    """An episode fails if it breaks a limit, or is not a success.

    Where success is not defined, it fails if its return is far below the usual, or if it ends otherwise than
    the best episodes do and earns less than nine in ten of those.

    Attributes:
        min_return: The return below which an episode is a failure, or None where success is defined.
    """

    def __init__(self, context: AuditContext, task: TaskResult) -> None:
        self._context, returns = context, context.returns
        self.min_return: float | None = None
        if task.score.success_rate is not None:
            return
        low, median, high = np.quantile(returns, (0.1, 0.5, 0.9))
        fence = low - max(_FENCE_WIDTHS * (high - low), _MIN_LOSS * task.gain, 1e-6 * abs(median))
        # If failures are common, they widen the range. They then show as nearer to random play than to the
        # rest.
        robust_std = _MAD_TO_STD * np.median(np.abs(returns - median))
        halfway = min((median + task.random.mean_return) / 2, median - _ROBUST_STDS * robust_std)
        self.min_return = float(max(fence, halfway) if median > task.random.mean_return else fence)
        endings = np.array([context.judge.ending(episode.trace) for episode in context.episodes])
        common = [name for name, share in task.score.endings.items() if share >= _MIN_ENDING_SHARE] or [
            endings[0]
        ]
        self._best_ending = max(common, key=lambda name: returns[endings == name].mean())
        self._min_return_of_other_endings = float(np.quantile(returns[endings == self._best_ending], 0.1))

    def kind(self, episode: Episode) -> str | None:
        """Return the kind of failure, or None if the episode is not one."""
        for text, breach in zip(self._context.limits, episode.breaches, strict=True):
            if breach is not None:
                return f"breaks the limit {text}"
        judge, trace = self._context.judge, episode.trace
        ending = judge.ending(trace)
        if self.min_return is None:
            return None if judge.is_success(trace) else f'no success, with the ending "{ending}"'
        if (
            ending not in (self._best_ending, UNFINISHED)
            and trace.total_reward < self._min_return_of_other_endings
        ):
            return f"a worse ending: {ending}"
        return "a return far below the usual" if trace.total_reward < self.min_return else None

    def failing_step(self, episode: Episode) -> int:
        """Return the number of steps after which the failure is a fact."""
        return next((breach for breach in episode.breaches if breach is not None), episode.trace.length)
