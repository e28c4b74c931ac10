"""Send a run's metrics to MLflow or to Weights & Biases, through a callback.

python examples/track.py mlflow     # after `pip install mlflow`
python examples/track.py wandb      # after `pip install wandb` and `wandb login`
"""

import sys
from typing import Any

import whyrl


def numbers_in(row: dict[str, Any]) -> dict[str, float]:
    """Return the entries that a tracker can plot. The row of a live change holds a dict, for example."""
    return {name: value for name, value in row.items() if name != "step" and isinstance(value, int | float)}


def final_score(run: whyrl.Run) -> dict[str, float]:
    """Return the final score, with the success rate and the baselines if they were measured."""
    baselines = {f"baseline_{name}": value for name, value in (run.baselines or {}).items()}
    return numbers_in({"final_return": run.mean_return, "success_rate": run.success_rate, **baselines})


def train_with_mlflow(algorithm: str, env: str, **options: Any) -> whyrl.Run:
    """Train as `whyrl.train` does, and log the metrics, the settings and the policies to an MLflow run."""
    import mlflow

    def log(row: dict[str, Any]) -> None:
        mlflow.log_metrics(numbers_in(row), step=row["step"])

    with mlflow.start_run():
        run = whyrl.train(algorithm, env, callbacks=[log], **options)
        mlflow.log_params(whyrl.load(run).settings.to_dict())
        mlflow.log_metrics(final_score(run), step=run.steps)
        mlflow.log_artifacts(str(run.path / "policies"), "policies")
    return run


def train_with_wandb(algorithm: str, env: str, **options: Any) -> whyrl.Run:
    """Train as `whyrl.train` does, and log the metrics and the settings to a Weights & Biases run."""
    import wandb

    with wandb.init(project="whyrl") as tracker:

        def log(row: dict[str, Any]) -> None:
            tracker.log(numbers_in(row), step=row["step"])

        run = whyrl.train(algorithm, env, callbacks=[log], **options)
        tracker.config.update(whyrl.load(run).settings.to_dict())
        tracker.summary.update(final_score(run))
    return run


if __name__ == "__main__":
    trackers = {"mlflow": train_with_mlflow, "wandb": train_with_wandb}
    if len(sys.argv) != 2 or sys.argv[1] not in trackers:
        sys.exit(__doc__)
    trackers[sys.argv[1]]("ppo", "cartpole")
