"""Views of a whole policy: its audit, its causal graph and its latent space."""

import json
import re
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, ValidationError

from whyrl.config.log_settings import LogSettings
from whyrl.core.errors import InputError
from whyrl.runs.files import read_json, reading
from whyrl.runs.folder import RunFolder
from whyrl.studio.agents import Agent
from whyrl.studio.context import Fields, ThisPage, url
from whyrl.studio.jobs import Lane
from whyrl.studio.views.jobs import attachment
from whyrl.studio.work.records import Figure

router = APIRouter()

_MAX_FILE_BYTES = 2**26


class _Conclusion(BaseModel):
    heading: str
    tone: str
    sentences: list[str]


class _Failure(BaseModel):
    kind: str
    eval_seed: int
    env_args: dict[str, Any]
    failing_step: int
    is_reproducible: bool
    explain_command: str
    sentences: list[str] = []

    @property
    def arguments(self) -> str | None:
        """Its `env_args` as JSON, or None if it has none."""
        return json.dumps(self.env_args) if self.env_args else None

    def replay(self, agent: str) -> str | None:
        """Return the address of its episode, unless it cannot be repeated or is of another environment."""
        if not self.is_reproducible or " --env " in self.explain_command:
            return None
        step = re.search(r"--step (\d+)$", self.explain_command)
        limit = re.search(r"--set max_episode_steps=(\d+)", self.explain_command)
        return url(
            "/why",
            agent=agent,
            seed=self.eval_seed,
            step=step and step[1],
            env_args=self.arguments,
            limit=limit and limit[1],
        )


class _Rules(BaseModel):
    sentences: list[str]


class _Limit(BaseModel):
    limit: str


class _Point(BaseModel):
    level: int | float


class _Curve(BaseModel):
    name: str
    is_argument: bool
    points: list[_Point]


class _Audit(BaseModel):
    """The part of audit.json that the page shows."""

    fingerprint: str
    conclusions: list[_Conclusion]
    failures: list[_Failure]
    rules: _Rules | None
    cautions: list[str]
    limits: list[_Limit] = []
    robustness: list[_Curve] = []

    @property
    def ranges(self) -> list[str]:
        """The ranges that were varied, as a user types them."""
        curves = [curve for curve in self.robustness if curve.is_argument and curve.points]
        return [f"{curve.name}={curve.points[0].level}:{curve.points[-1].level}" for curve in curves]


@router.get("/audit")
def audit(page: ThisPage, agent: str) -> Response:
    """Show a run's audit, and the form that makes one."""
    found, saved, problem, fingerprint = page.agent(agent), None, "", None
    file = _folder(found).path / "audit" / "audit.json"
    if file.exists():
        try:
            saved = _Audit.model_validate(read_json(file))
        except (InputError, ValidationError):
            problem = f"{file} cannot be read. Audit the policy again."
    if saved and found.has_policy and not (found.run and found.run.is_active):
        fingerprint = page.jobs.ask(found.lane("explain"), "explaining:fingerprint", found.policy(), wait=0)
    lacks_log = ""
    try:
        if not found.env:
            page.own_log(found)
    except InputError as error:
        lacks_log = str(error)
    return page.render(
        "audit",
        lacks_log=lacks_log,
        agent=found,
        job=page.jobs.find(page.jobs.id_of(("audit", agent))),
        audit=saved,
        problem=problem,
        fingerprint=fingerprint,
    )


@router.post("/audit")
def start_audit(page: ThisPage, agent: str, fields: Fields) -> dict[str, str]:
    """Begin an audit, which goes on if the person leaves its page."""
    found, key = page.agent(agent), ("audit", agent)
    found.policy()
    if not found.env:
        page.own_log(found)
    options: dict[str, Any] = {
        name: [line for line in fields.get(name, "").splitlines() if line.strip()]
        for name in ("limits", "vary")
    }
    options |= {"minutes": fields["minutes"]} if fields.get("minutes") else {}
    page.jobs.forget(page.jobs.id_of(key))
    page.jobs.ask(Lane(key, stays_open=False), "analysis:audit", _folder(found).path, options, key=key)
    return {}


@router.get("/audit/page")
def audit_page(page: ThisPage, agent: str) -> Response:
    """Return the page of a run's audit as a download."""
    folder = _folder(page.agent(agent))
    return attachment(f"{folder.path.resolve().name}-audit.html", _read(folder, "audit/audit.html"))


@router.get("/causes")
def causes(page: ThisPage, agent: str) -> Response:
    """Show the causal graph that a run has learned, or else find one."""
    found, title = page.agent(agent), "Causal graph"
    if (folder := _folder(found)).causal.drawing.exists():
        note = "This is the graph that the agent found while it trained. Its world model follows these edges."
        figure = Figure("What causes what", [note], _read(folder, folder.causal.drawing.name))
        return page.render("figures", agent=found, title=title, job=None, figures=[figure])
    log = None if found.env else page.own_log(found)
    roles = {key: value for key in LogSettings.model_fields if (value := found.settings.get(key)) is not None}
    lane = Lane(("causes", agent), stays_open=False)
    job = page.jobs.ask(lane, "analysis:causal_graph", page.workspace.root, found.policy(), log, roles)
    return page.render("figures", agent=found, title=title, job=job, figures=job.result or [])


@router.get("/latents")
def latents(page: ThisPage, agent: str) -> Response:
    """Show a MuZero agent's latent space."""
    found = page.agent(agent)
    job = page.jobs.ask(
        Lane(("latents", agent), stays_open=False), "analysis:latents", page.workspace.root, found.policy()
    )
    return page.render("figures", agent=found, title="Latent space", job=job, figures=job.result or [])


def _folder(agent: Agent) -> RunFolder:
    if agent.folder is None:
        raise InputError(f"This view is of a run, and {agent.name} is a shipped agent.")
    return agent.folder


def _read(folder: RunFolder, name: str) -> bytes:
    with reading(path := folder.path / name):
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {_MAX_FILE_BYTES >> 20} MB")
        return path.read_bytes()
