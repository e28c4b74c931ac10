"""Watching a policy play, and asking about one of its episodes."""

import math
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from whyrl.config.files import parse_assignments
from whyrl.core.errors import InputError
from whyrl.core.seeding import SEED_LIMIT
from whyrl.studio.agents import Agent
from whyrl.studio.context import Page, ThisPage
from whyrl.studio.work.records import MAX_FRAMES, EpisodeSpec

router = APIRouter()

Seed = Annotated[int, Query(ge=0, lt=2**63 - SEED_LIMIT)]
Step = Annotated[int | None, Query(ge=0)]
_VALUE_PREFIX = "v"  # of a parameter that gives the variable with some index another value


class EpisodeQuery:
    """The parameters of an address that select an episode."""

    def __init__(
        self,
        page: ThisPage,
        agent: str,
        policy: str = "",
        seed: Seed = 0,
        env_args: str = "{}",
        limit: Annotated[int | None, Query(ge=1)] = None,
    ) -> None:
        self.agent, self.seed = page.agent(agent), seed
        if not isinstance(parse_assignments([f"env_args={env_args}"])["env_args"], dict):
            raise InputError("The env_args in this address should be a JSON object.")
        self.spec = EpisodeSpec(self.agent.policy(policy), seed, env_args, limit)
        self.is_default = self.spec.policy.path == self.agent.default_policy


ThisEpisode = Annotated[EpisodeQuery, Depends(EpisodeQuery)]


@router.get("/watch")
def watch(page: ThisPage, agent: str, seed: Seed = 0, at: int | None = None) -> Response:
    """Show an episode of the policy. While the run trains, that is its latest as of the step `at`."""
    found, job = page.agent(agent), None
    is_live = found.run is not None and found.run.is_active
    if found.has_policy and found.env:
        policy = found.policy("latest" if is_live and "latest" in found.policies else "")
        if is_live and found.run:  # The file changes at each evaluation, perhaps before an episode has ended.
            page.pin(at=(at := found.run.steps or 0 if at is None else at))
            policy = policy._replace(stamp=at)
        job = page.jobs.ask(
            found.lane("watch")._replace(is_low_priority=is_live), "films:watch", policy, seed
        )
    return page.render("watch", agent=found, job=job, seed=seed, is_live=is_live, max_frames=MAX_FRAMES)


@router.get("/why")
def why(page: ThisPage, query: ThisEpisode, step: Step = None, why_not: str = "") -> Response:
    """Show an episode, with the answer for one step and any other action."""
    agent, spec, lane = query.agent, query.spec, query.agent.lane("explain")
    if not query.is_default:
        page.pin(policy=spec.policy.path.stem)
    if not agent.env:
        return _why_in_log(page, agent, spec, step, why_not)
    episode = page.jobs.ask(lane, "explaining:episode", spec)
    film = answer = what_if = plain = None
    values = _changed_values(page)
    if episode.is_done:
        step = min(
            next(iter(episode.result.important_steps), 0) if step is None else step, episode.result.length - 1
        )
        page.pin(step=step)
        film = page.jobs.ask(lane, "explaining:film", spec, step - step % MAX_FRAMES, wait=0)
    if film and not film.is_pending:
        what_if = page.jobs.ask(lane, "explaining:what_if", spec, step, tuple(values.items()), wait=0.1)
        answer = page.jobs.ask(lane, "explaining:answer", spec, step, why_not, wait=0.1)
        # Until a why-not is answered, or if it is refused, the other actions can still be chosen.
        plain = answer if answer.is_done else page.jobs.ask(lane, "explaining:answer", spec, step, "", wait=0)
    return page.render(
        "why",
        agent=agent,
        spec=spec,
        episode=episode,
        film=film,
        answer=answer,
        plain=plain,
        what_if=what_if,
        step=step,
        why_not=why_not,
        unchanged={f"{_VALUE_PREFIX}{column}": None for column in values},
    )


def _why_in_log(page: Page, agent: Agent, spec: EpisodeSpec, row: int | None, why_not: str) -> Response:
    call = "explaining:answer_from_log", spec.policy, page.own_log(agent), row, why_not
    return page.render(
        "why_log", agent=agent, answer=page.jobs.ask(agent.lane("explain"), *call), row=row, why_not=why_not
    )


def _changed_values(page: Page) -> dict[int, float]:
    values: dict[int, float] = {}
    for key, text in sorted(page.request.query_params.items()):
        if key.startswith(_VALUE_PREFIX):
            try:
                column, value = int(key.removeprefix(_VALUE_PREFIX)), float(text)
            except ValueError:
                raise InputError(f"The {key} in this address is not a variable with a number.") from None
            values |= {column: value} if math.isfinite(value) else {}
    return values
