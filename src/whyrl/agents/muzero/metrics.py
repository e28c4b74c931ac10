"""The metrics of one MuZero update."""

import numpy as np

from whyrl.agents.muzero.batch import UnrollBatch
from whyrl.agents.muzero.losses import LossTerm
from whyrl.core.records import UpdateReport


def unroll_metrics(
    terms: dict[str, LossTerm], batch: UnrollBatch, *, value: np.ndarray, reward: np.ndarray
) -> UpdateReport:
    """Return each term's mean loss and, for `--debug`, the losses and predictions at each unroll step.

    `value` [K + 1, batch] and `reward` [K, batch] are the model's predictions, in the environment's units.
    """
    report, num_states = UpdateReport({}), len(batch.value)
    for name, term in terms.items():
        losses = term.loss.detach().cpu().numpy().reshape(term.mask.shape)
        report.scalars[f"{name}_loss"] = float(losses[term.mask].mean())
        first_step = num_states - len(losses)
        for step, (loss, mask) in enumerate(zip(losses, term.mask, strict=True), first_step):
            if mask.any():
                report.details[f"{name}_loss/{step}"] = float(loss[mask].mean())
                report.histograms[f"{name}_losses/{step}"] = loss[mask]

    for name, predictions, targets in (("value", value, batch.value), ("reward", reward, batch.reward)):
        steps = zip(predictions, targets, terms[name].mask, strict=True)
        for step, (prediction, target, mask) in enumerate(steps, num_states - len(targets)):
            if mask.any():
                squared_error = np.square(prediction - target)
                report.details[f"{name}_squared_error/{step}"] = float(squared_error[mask].mean())
                report.histograms[f"{name}/{step}"] = prediction[mask]
                report.histograms[f"{name}_target/{step}"] = target[mask]
    return report
