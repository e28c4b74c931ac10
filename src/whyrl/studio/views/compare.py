"""Several runs on one chart, with the seeds of each configuration together."""

from typing import Annotated, NamedTuple

import numpy as np
from fastapi import APIRouter, Query, Response

from whyrl.core.errors import InputError
from whyrl.experiments.report.pooling import differing_keys, pool_runs
from whyrl.experiments.report.run_data import RunData, group_by, read_run
from whyrl.experiments.report.statistics import align_curves
from whyrl.runs.folder import RunFolder
from whyrl.studio.charts import Series, make_chart
from whyrl.studio.context import ThisPage
from whyrl.studio.settings_form import as_text
from whyrl.studio.summaries import RunSummary
from whyrl.studio.views.run import read_series
from whyrl.studio.views.runs import SCORE_METRICS

router = APIRouter()

_MAX_RUNS, _MAX_LINES = 500, 12


class Group(NamedTuple):
    """The seeds of one configuration."""

    runs: list[RunSummary]
    repeats: list[RunSummary]  # with the same seed as one of `runs`, and so not counted
    data: RunData  # of the first
    scores: list[float]  # of those that have finished


@router.get("/compare")
def compare(
    page: ThisPage, names: Annotated[list[str] | None, Query(alias="run")] = None, metric: str = ""
) -> Response:
    """Show runs, and those in folders, side by side."""
    root, found = (
        page.workspace.root,
        [run for name in names or () for run in page.studio.summaries.under(name)[0]],
    )
    summaries = {root / run.name: run for run in sorted(found, key=lambda run: run.name) if run.record}
    if not 0 < len(summaries) <= _MAX_RUNS:
        raise InputError(f"Select from 1 to {_MAX_RUNS} runs that have begun, in the list of runs.")
    pooled = pool_runs([read_run(path, {}, {}, has_curve=False) for path in summaries])
    groups = [
        Group(
            [summaries[run.path] for run in runs if not run.repeat_of],
            [summaries[run.path] for run in runs if run.repeat_of],
            runs[0],
            [score for run in runs if not run.repeat_of and (score := run.result.mean_return) is not None],
        )
        for runs in group_by(pooled, lambda run: (run.env, run.title))
    ]
    groups.sort(key=lambda group: (group.data.env, -np.mean(group.scores) if group.scores else np.inf))
    series = [
        [read_series(RunFolder(root / run.name).metrics) for run in group.runs]
        for group in groups[:_MAX_LINES]
    ]
    metrics = list(dict.fromkeys(key for seeds in series for each in seeds for key in each))
    metric = next((key for key in (metric, *SCORE_METRICS, *metrics) if key in metrics), "")
    lines = {
        index: _mean(f"{index + 1}", curves)
        for index, seeds in enumerate(series)
        if (curves := [each[metric] for each in seeds if metric in each])
    }
    differing = {
        key: [as_text(group.data.settings.get(key)) for group in groups]
        for key in differing_keys(group.data.settings for group in groups)
        if key not in ("algorithm", "env")
    }
    return page.render(
        "compare",
        groups=groups,
        chart=make_chart(metric, list(lines.values())) if lines else None,
        colours=list(lines),
        metrics=metrics,
        metric=metric,
        differing=differing,
        names=names,
        max_lines=_MAX_LINES,
        skipped=[run for run in found if not run.record],
        is_active=any(run.is_active for run in found),
    )


def _mean(label: str, curves: list[Series]) -> Series:
    """Return the seeds' mean, as far as all of them have come, in a band from the lowest to the highest."""
    if len(curves) == 1:
        return curves[0]._replace(label=label)
    grid, values = align_curves([(each.x, each.y) for each in curves])
    count = max(1, int((grid <= min(each.x[-1] for each in curves)).sum()))
    grid, values = grid[:count], values[:, :count]
    return Series(label, grid, values.mean(0), np.array([values.min(0), values.max(0)]))
