"""One run: its curves, its live settings, and stopping, resuming and extending it."""

import contextlib
import functools
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from whyrl.config import user_code
from whyrl.config.files import parse_assignments
from whyrl.core.errors import InputError
from whyrl.evaluation.offline.result import LogEvaluation
from whyrl.runs.folder import RunFolder
from whyrl.runs.metrics import sample_metrics
from whyrl.runs.redaction import withhold_secrets
from whyrl.studio.agents import Agent
from whyrl.studio.charts import Chart, Series, make_chart, series_by_metric
from whyrl.studio.context import Fields, Page, ThisPage, url
from whyrl.studio.settings_form import NOT_TYPED, Field, as_text
from whyrl.studio.summaries import STARTING, TRAINING, RunSummary, is_number, stamp_of
from whyrl.training.change_requests import request_change, request_stop

router = APIRouter()

_MAX_ROWS, _MAX_CHARTS = 1000, 48
_SCORES = {"eval_return": "evaluation", "return": "training"}
_COUNTERS = ("train_seconds", "updates", "episodes")  # which only ever rise


@router.get("/run")
def run(page: ThisPage, agent: str, form: str = "") -> Response:
    """Show a run. `form` is the query of the form that started it."""
    found = page.agent(agent)
    if found.run is None:
        return RedirectResponse(url("/watch", agent=agent))
    launch, main_chart, charts = page.studio.launches.find(found.name), None, list[Chart]()
    if found.folder and found.run.record:
        page.pin(form=None)
        if not found.run.is_active:
            page.jobs.prepare()
        main_chart, charts = _charts(found.run, read_series(found.folder.metrics))
    return page.render(
        "run",
        agent=found,
        run=found.run,
        main_chart=main_chart,
        charts=charts,
        untrusted=_untrusted_name(found),
        live=_live_fields(found),
        settings={
            key: text
            for key, value in withhold_secrets(found.settings).items()
            if key not in NOT_TYPED and (text := as_text(value))
        },
        output=launch.output() if launch else "",
        form=form,
        env_changes=_env_changes(found.run),
        estimate=_estimate(found.run),
        is_number=is_number,
    )


@router.post("/run/set")
def change_setting(page: ThisPage, agent: str, fields: Fields) -> dict[str, str]:
    """Change a live setting, as `whyrl set` does."""
    if not fields.get("value", "").strip():
        raise InputError("Type the new value.")
    change, step = request_change(
        _folder(page, agent), parse_assignments([f"{fields.get('key')}={fields['value']}"])
    )
    when = "as soon as the run reads the request" if step is None else f"from step {step:,}"
    return {"message": f"{_assignments(change)} {when}."}


@router.post("/run/stop")
def stop(page: ThisPage, agent: str) -> dict[str, str]:
    """Have a run save a checkpoint and exit."""
    summary, launch = page.studio.summaries.of(agent), page.studio.launches.find(agent)
    if summary.status == STARTING and launch and launch.process:
        launch.process.terminate()
        return {"message": "It was stopped before it began to train."}
    request_stop(_folder(page, agent))
    return {"message": "It is stopping. You can resume it later."}


@router.post("/run/resume")
def resume(page: ThisPage, agent: str, fields: Fields) -> dict[str, str]:
    """Continue a run, for as many more steps as the form gives if it gives any."""
    found, arguments = page.agent(agent), []
    if found.run is None or found.run.is_active:
        raise InputError(f"{agent} cannot be resumed now.")
    if "steps" in fields:
        more = parse_assignments([f"steps={fields['steps']}"])["steps"]
        if not is_number(more) or more < 1 or more % 1:
            raise InputError("Give the number of steps to add, such as 50000 or 1e6.")
        arguments += ["--steps", str((found.run.steps or 0) + int(more))]
    for name in found.code_names:
        user_code.require_trust(name)
    if page.studio.allowed.intersection(found.code_names):
        arguments.append("--allow-import")
    page.studio.launches.wait_for_exit(found.name)
    page.studio.launches.start(found.name, ["resume", *arguments, "--", str(_folder(page, agent).path)])
    return {}


@router.post("/run/dismiss")
def dismiss(page: ThisPage, agent: str) -> dict[str, str]:
    """Take a run that never began off the list."""
    if not page.studio.summaries.of(agent).is_active:
        page.studio.launches.forget(agent)
    return {"go": "/"}


def read_series(metrics: Path) -> dict[str, Series]:
    """Return a run's metrics, thinned to what a chart can show."""
    return _read_series(metrics, stamp_of(metrics))


@functools.lru_cache(maxsize=256)
def _read_series(metrics: Path, stamp: object) -> dict[str, Series]:
    return series_by_metric(sample_metrics(metrics, max_rows=_MAX_ROWS, rare_key="eval_return"))


def _charts(summary: RunSummary, series: dict[str, Series]) -> tuple[Chart | None, list[Chart]]:
    """Return the chart of the returns, if there are any yet, and one for each other metric."""
    marks, levels = [], []
    with contextlib.suppress(TypeError, LookupError, AttributeError, ValueError, OverflowError):
        marks = [
            (float(int(each["step"])), _assignments(each["settings"])) for each in summary.settings["changes"]
        ]
    marks += [(float(step), "environment edited") for step in _env_changes(summary)]
    with contextlib.suppress(TypeError, LookupError):
        levels = [(summary.record["baselines"]["random"], "random actions")]
    last_step = max((each.x.max() for each in series.values()), default=0)
    draw = functools.partial(make_chart, marks=marks, last_step=last_step)
    scores = [series[key]._replace(label=label) for key, label in _SCORES.items() if key in series]
    others = [each for key, each in series.items() if key not in (*_SCORES, *_COUNTERS)][:_MAX_CHARTS]
    main_chart = (
        draw("Return", scores, levels=[each for each in levels if is_number(each[0])]) if scores else None
    )
    return main_chart, [draw(each.label, [each], num_ticks=3) for each in others]


def _env_changes(summary: RunSummary) -> list[int]:
    """Return the steps at which the run went on in an edited environment."""
    steps = summary.record.get("env_changed_at")
    return [int(step) for step in steps if is_number(step) and step] if isinstance(steps, list) else []


def _estimate(summary: RunSummary) -> str:
    """Return the verdict on a policy from a log, with its reasons, or "" if there is none."""
    with contextlib.suppress(TypeError, LookupError, ValueError):
        return str(LogEvaluation.from_dict(summary.record["estimate"]))
    return ""


def _live_fields(agent: Agent) -> list[Field]:
    """Return the settings that can change now, with their current values as the defaults."""
    if agent.folder and agent.run and agent.run.status == TRAINING:
        with contextlib.suppress(InputError):
            settings, _ = agent.folder.read()
            values = settings.at_step(max((each.step for each in settings.changes), default=0)).to_dict()
            fields = type(settings).model_fields
            return [
                Field(key, fields[key].description or "", as_text(values[key]), []) for key in settings.LIVE
            ]
    return []


def _untrusted_name(agent: Agent) -> str:
    """Return the first name of code in a run that needs the user's consent, or "" if there is none."""
    for name in agent.code_names:
        try:
            user_code.require_trust(name)
        except InputError as error:
            if isinstance(error, user_code.UntrustedCodeError):
                return name
    return ""


def _folder(page: Page, name: str) -> RunFolder:
    return RunFolder(page.workspace.folder(name))


def _assignments(change: dict[str, Any]) -> str:
    return ", ".join(f"{key}={as_text(value) or 'null'}" for key, value in change.items())
