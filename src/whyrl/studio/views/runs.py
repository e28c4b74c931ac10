"""The list of runs and experiments."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from whyrl import zoo
from whyrl.runs.folder import RunFolder
from whyrl.runs.metrics import sample_metrics
from whyrl.studio.charts import series_by_metric, sparkline
from whyrl.studio.context import ThisPage
from whyrl.studio.summaries import FINISHED, STATUSES, RunSummary, stamp_of

router = APIRouter()

SCORE_METRICS = ("eval_return", "return", "loss")  # A run's curve is the first of these that it has.
_ROWS_PER_PAGE = 100
_SORT_KEYS: dict[str, Callable[[RunSummary], Any]] = {
    "name": lambda run: run.name.lower(),
    "status": lambda run: STATUSES.index(run.status),
    "algorithm": lambda run: run.algorithm or None,
    "environment": lambda run: run.source.lower() or None,
    "score": lambda run: run.score,
    "steps": lambda run: run.steps,
    "updated": lambda run: (run.is_active, 0 if run.is_active else run.modified),
}


@router.get("/")
def runs(
    page: ThisPage,
    q: str = "",
    status: str = "",
    sort: str = "updated",
    order: Literal["up", "down"] = "down",
    number: Annotated[int, Query(alias="page", ge=1)] = 1,
    selected: Annotated[list[str] | None, Query(alias="run")] = None,
) -> Response:
    """Show the runs that match a filter, a page at a time."""
    everything, experiments = page.studio.summaries.under()
    words = q.lower().split()
    matching = [
        run
        for run in sorted(everything, key=lambda run: run.name)
        if status in ("", run.status)
        and all(word in f"{run.name} {run.algorithm} {run.source} {run.status}".lower() for word in words)
    ]
    key = _SORT_KEYS.get(sort, _SORT_KEYS["updated"])
    ordered = sorted((run for run in matching if key(run) is not None), key=key, reverse=order == "down")
    ordered += [run for run in matching if key(run) is None]
    num_pages = max(1, math.ceil(len(ordered) / _ROWS_PER_PAGE))
    shown = ordered[(min(number, num_pages) - 1) * _ROWS_PER_PAGE :][:_ROWS_PER_PAGE]
    metrics = {run.name: RunFolder(page.workspace.root / run.name).metrics for run in shown if run.record}
    finished = [run.name for run in everything if run.status == FINISHED]
    return page.render(
        "runs",
        runs=shown,
        curves={name: _sparkline(path, stamp_of(path)) for name, path in metrics.items()},
        total=len(everything),
        matching=len(matching),
        number=min(number, num_pages),
        num_pages=num_pages,
        experiments=[
            (each, sum(each.name == "." or name.startswith(f"{each.name}/") for name in finished))
            for each in sorted(experiments)
            if all(word in f"{each.name}/".lower() for word in words)
        ],
        q=q,
        status_filter=status,
        statuses=STATUSES,
        sort=sort,
        order=order,
        selected=selected or [],
        shipped=[page.agent(zoo.PREFIX + name) for name in zoo.shipped_agents()],
    )


@functools.lru_cache(maxsize=10 * _ROWS_PER_PAGE)
def _sparkline(metrics: Path, stamp: object) -> str:
    series = series_by_metric(sample_metrics(metrics, max_rows=48, rare_key=SCORE_METRICS[0]))
    return next(
        (sparkline(series[key]) for key in SCORE_METRICS if key in series and len(series[key].x) > 1), ""
    )
