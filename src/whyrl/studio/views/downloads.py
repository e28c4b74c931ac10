"""Files to take away. Each has a page that makes it, and then offers it."""

import re
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from whyrl.core.errors import InputError
from whyrl.runs.folder import RunFolder
from whyrl.studio.context import Page, ThisPage
from whyrl.studio.jobs import Lane
from whyrl.studio.summaries import stamp_of
from whyrl.studio.views.episodes import Step, ThisEpisode

router = APIRouter()


@router.get("/files")
def files(page: ThisPage, agent: str) -> Response:
    """Show what can be downloaded of an agent."""
    return page.render("files", agent=page.agent(agent))


@router.get("/download/onnx")
def onnx(page: ThisPage, agent: str) -> Response:
    """Export a policy."""
    found = page.agent(agent)
    return _offer(page, "ONNX file", "files:onnx", found.name, found.policy(), agent=found)


@router.get("/download/explanation")
def explanation(page: ThisPage, query: ThisEpisode, step: Step = None, why_not: str = "") -> Response:
    """Write an episode's explanation as one page."""
    agent = query.agent
    return _offer(
        page, "explanation", "files:explanation", agent.name, query.spec, step, why_not, agent=agent
    )


@router.get("/download/report")
def report(page: ThisPage, names: Annotated[list[str] | None, Query(alias="run")] = None) -> Response:
    """Write a report on runs, experiments or folders of them."""
    if not names:
        raise InputError("Select some runs first, in the list of runs.")
    folders = tuple(map(page.workspace.folder, names))
    runs = [run for name in names for run in page.studio.summaries.under(name)[0]]
    stamp = stamp_of(*(RunFolder(page.workspace.root / run.name).run_json for run in runs))
    return _offer(
        page, "report", "files:report", names[0] if len(names) == 1 else "runs", folders, stamp, agent=None
    )


def _offer(page: Page, title: str, function: str, name: str, *arguments: Any, agent: object) -> Response:
    stem = re.sub(r"\W+", "-", name).strip("-")[:100] or "run"
    job = page.jobs.ask(
        Lane((function, name), stays_open=False), function, page.workspace.root, stem, *arguments
    )
    return page.render("download", title=title, job=job, agent=agent)
