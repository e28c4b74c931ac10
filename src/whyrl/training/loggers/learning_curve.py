"""curve.png, the learning curve that a finished run draws from its metrics."""

from pathlib import Path

from whyrl.catalog.environments import score_caveat
from whyrl.config.settings import Settings
from whyrl.evaluation.turn_based import POINTS_PREFIX
from whyrl.runs.files import atomic_write
from whyrl.runs.folder import RunFolder
from whyrl.runs.metrics import downsample_series, read_metrics
from whyrl.viz.curve import draw_curve

_RETURN_LABELS = {"return": "training, last 100 episodes", "eval_return": "evaluation, greedy"}


def write_learning_curve(folder: RunFolder, settings: Settings) -> None:
    """Plot the run's returns, or in a two-player game its share of the points against each opponent.

    A run with no environment has only its loss.
    """
    labels = _RETURN_LABELS if settings.env else {"loss": "training"}
    series = downsample_series(
        read_metrics(folder.metrics), lambda key: key in labels or key.startswith(POINTS_PREFIX)
    )
    opponent_labels = {
        key: f"against {key.removeprefix(POINTS_PREFIX)}" for key in series if key.startswith(POINTS_PREFIX)
    }
    lines = {label: series.get(key, []) for key, label in (opponent_labels or labels).items()}
    ylabel = "share of points" if opponent_labels else "mean return" if settings.env else "loss"
    caveat = score_caveat(settings.env, settings.env_args)
    title = f"{settings.algorithm_label} on {Path(settings.source_name).name} {caveat}"
    with atomic_write(folder.curve) as temporary:
        draw_curve(temporary, title=title, ylabel=ylabel, lines=lines)
