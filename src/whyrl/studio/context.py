"""What every view has to work with: the studio's parts, its templates, and the building of addresses."""

import time
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Body, Depends, Request
from fastapi.responses import HTMLResponse

from whyrl.config import user_code
from whyrl.core.errors import InputError
from whyrl.core.task import TaskKind
from whyrl.studio.agents import Agent
from whyrl.studio.charts import format_steps
from whyrl.studio.jobs import Jobs
from whyrl.studio.launches import Launches
from whyrl.studio.summaries import Summaries
from whyrl.studio.workspace import Workspace
from whyrl.viz.formatting import format_count, format_number, format_percent
from whyrl.viz.page import make_environment
from whyrl.viz.progress import format_return

Fields = Annotated[dict[str, str], Body()]
"""The fields of a form, which the page's script posts as JSON."""


class Studio:
    """The state of one server. Only the results of jobs and the user's consent are lost with it."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.launches, self.allowed = workspace, Launches(workspace), set[str]()
        self.summaries, self.jobs = Summaries(workspace, self.launches), Jobs(self.allowed)
        self.templates = make_environment("whyrl.studio", "whyrl.viz")
        self.templates.globals |= {
            "url": url,
            "zip": zip,
            "root": workspace.root,
            "SINGLE_AGENT": TaskKind.SINGLE_AGENT,
        }
        self.templates.filters |= {
            "score": format_return,
            "number": format_number,
            "percent": format_percent,
            "counted": format_count,
            "steps": lambda count: format_steps(float(f"{count:.3g}")),
            "ago": _ago,
        }

    def allow(self, name: str) -> None:
        """Let this studio and its workers import some code, as --allow-import does for one command."""
        user_code.allow(name)
        self.allowed.add(name)
        self.jobs.forget_where(lambda job: bool(job.untrusted))


class Page:
    """One request, and the making of its response."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.studio: Studio = request.app.state.studio
        self.workspace, self.jobs = self.studio.workspace, self.studio.jobs
        self._changes: dict[str, Any] = {"token": None}
        if request.headers.get("sec-fetch-mode") == "navigate":  # Whoever comes back wants another try.
            self.jobs.forget_where(lambda job: job.function != "analysis:audit")

    def agent(self, name: str) -> Agent:
        """Return the run or shipped agent of a name, or raise InputError."""
        return Agent.find(name, self.workspace, self.studio.summaries)

    def pin(self, **parameters: Any) -> None:
        """Put values that the view has chosen into the page's address, so that a reload finds them."""
        self._changes |= parameters

    def here(self, **changes: Any) -> str:
        """Return this page's address with some parameters changed. None removes one."""
        query = self.request.query_params
        own = {key: query.getlist(key) for key in query}
        return url(self.request.url.path, **(own | self._changes | changes))

    def render(self, template: str, *, status: int = 200, **context: Any) -> HTMLResponse:
        """Return the page that a template makes of `context`, with all text escaped."""
        theme = self.request.cookies.get("whyrl-theme", "")
        common = {"here": self.here, "path": self.request.url.path, "theme": theme}
        html = self.studio.templates.get_template(f"{template}.html.j2").render(common | context)
        return HTMLResponse(html.encode(errors="replace"), status)

    def own_log(self, agent: Agent) -> str:
        """Return the path of the log that a policy comes from, or raise InputError if it may not be read."""
        log = str(agent.settings.get("data"))
        if not self.workspace.contains(log):
            raise InputError(
                f"This needs the policy's log, {log}, which is outside {self.workspace.root}. "
                "Open the studio on a folder that holds both the log and the run."
            )
        return log


ThisPage = Annotated[Page, Depends(Page)]


def url(path: str, /, **parameters: Any) -> str:
    """Return an address inside the studio. Empty parameters are left out."""
    given = {key: value for key, value in parameters.items() if value not in (None, "", [], [""])}
    return f"{path}?{urlencode(given, doseq=True, safe=',:/', errors='replace')}" if given else path


def _ago(moment: float) -> str:
    seconds = time.time() - moment
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{format_count(int(seconds // length), unit)} ago" if moment else ""
    return "just now"
