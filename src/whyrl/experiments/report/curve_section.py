"""A report's learning curves: on the page, as CSV, and as single panels for a paper."""

from collections.abc import Mapping, Sequence

from whyrl.experiments.report import figures
from whyrl.experiments.report.comparison import MAX_COMPARED, Comparison, Row, finished_runs
from whyrl.experiments.report.document import ReportDocument
from whyrl.experiments.report.options import ReportOptions
from whyrl.experiments.report.statistics import MIN_SEEDS_FOR_MEAN

_MAX_ENVS_PLOTTED = 12


def add_learning_curves(
    document: ReportDocument,
    comparison: Comparison,
    summary: Sequence[Row],
    env_names: Mapping[str, str],
    options: ReportOptions,
) -> None:
    """Add a figure for each environment, and curves.csv with every evaluation of every counted run."""
    envs = list(dict.fromkeys(row["env"] for row in summary))
    introduction = (
        f"A thick line is the mean over seeds of the evaluations, for the best {MAX_COMPARED} settings at "
        "most. A run that ends before the others keeps its last value. Thin lines are single seeds; with "
        f"{MIN_SEEDS_FOR_MEAN} seeds, a 95% band takes their place."
    )
    if len(envs) > _MAX_ENVS_PLOTTED:
        introduction += f" The first {_MAX_ENVS_PLOTTED} environments are drawn."
    document.add_section("Learning curves", introduction)
    for number, env in enumerate(envs[:_MAX_ENVS_PLOTTED], 1):
        curves = {}
        for title in [row["setting"] for row in summary if row["env"] == env][:MAX_COMPARED]:
            group = comparison.groups[title, env]
            finished = finished_runs(group)
            if seeds := [run.curve for run in finished or group if run.curve.size]:
                curves[title if finished else f"{title} (unfinished)"] = seeds
        if curves:
            figure = figures.learning_curves(env_names[env], curves)
            document.add_figure(f"curves-{number}", figure, description=f"Learning curves in {env}")
        if curves and options.panel:
            figure = figures.panel(env_names[env], curves, size=options.panel, x_axis=options.x_axis)
            document.add_panel(f"panel-{number}", figure)
    rows = [
        {"run": str(run.path), "env": env, "setting": title, "seed": run.seed, "status": run.result.status}
        | {"step": int(step), "train_seconds": seconds, "eval_return": value}
        for (title, env), group in comparison.groups.items()
        for run in group
        for step, seconds, value in run.curve.T.tolist()
    ]
    if rows:
        document.add_csv("curves", rows)
