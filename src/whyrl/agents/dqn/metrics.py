"""The metrics of one Q-learning update."""

import numpy as np

from whyrl.agents.dqn.losses import TDBatch
from whyrl.core.records import UpdateReport
from whyrl.nets.network import Network


def q_learning_report(
    network: Network,
    batch: TDBatch,
    *,
    q: np.ndarray,
    td_error: np.ndarray,
    loss: float,
    terms: dict[str, float],
    gradient_norm: float,
    replay_size: int,
) -> UpdateReport:
    """Return the report of an update. `terms` holds `td_loss` and any auxiliary losses."""
    scalars = {
        "loss": loss,
        "q": float(q.mean()),
        "td_target": float(batch.target.mean()),
        "gradient_norm": gradient_norm,
        "td_error": float(np.abs(td_error).mean()),
        "replay_size": replay_size,
    }
    auxiliary = {name: term for name, term in terms.items() if name != "td_loss"}
    details = {
        "largest_td_error": float(np.abs(td_error).max()),
        "importance_weight": float(batch.weight.mean()),
    }
    histograms = {"q": q, "td_target": batch.target, "td_error": td_error, "importance_weight": batch.weight}
    return UpdateReport(scalars | auxiliary, terms | details, histograms | dict(network.histograms()))
