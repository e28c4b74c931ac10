"""A report's learning curves: on the page, as CSV, and as single panels for a paper."""

from collections.abc import Mapping, Sequence
from itertools import islice

from whyrl.evaluation.turn_based import POINTS_PREFIX
from whyrl.experiments.report import figures
from whyrl.experiments.report.comparison import MAX_COMPARED, Comparison, Row, finished_runs
from whyrl.experiments.report.document import ReportDocument
from whyrl.experiments.report.options import ReportOptions
from whyrl.experiments.report.pooling import differing_keys
from whyrl.experiments.report.run_data import RunData
from whyrl.experiments.report.statistics import MIN_SEEDS_FOR_MEAN
from whyrl.experiments.run_spec import format_labels
from whyrl.runs.folder import RunFolder
from whyrl.runs.metrics import read_metrics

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
        runs = [run for (_, own_env), group in comparison.groups.items() if own_env == env for run in group]
        name = _with_shared_arguments(env_names[env], runs) + _opponents_line(runs)
        if curves:
            figure = figures.learning_curves(name, curves)
            document.add_figure(f"curves-{number}", figure, description=f"Learning curves in {env}")
        if curves and options.panel:
            figure = figures.panel(name, curves, size=options.panel, x_axis=options.x_axis)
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


def _with_shared_arguments(name: str, runs: Sequence[RunData]) -> str:
    """Return an environment's name with the arguments that all its runs have, which no legend shows."""
    arguments = [
        {key.partition(".")[2]: value for key, value in run.settings.items() if key.startswith("env_args.")}
        for run in runs
        if run.settings
    ]
    differing = differing_keys(arguments)
    shared = {key: value for each in arguments[:1] for key, value in each.items() if key not in differing}
    return f"{name} ({format_labels(shared)})" if shared else name


def _opponents_line(runs: Sequence[RunData]) -> str:
    """Return a second line for a title, with the opponents in a two-player game's evaluations, or else ""."""
    opponents = set()
    for run in runs:
        for row in islice(read_metrics(RunFolder(run.path).metrics, having="eval_return"), 1):
            if names := [key.removeprefix(POINTS_PREFIX) for key in row if key.startswith(POINTS_PREFIX)]:
                opponents.add(", ".join(sorted(names)))
    if len(opponents) > 1:
        return "\nagainst opponents that differ"
    return f"\nagainst {opponents.pop()}" if opponents else ""
