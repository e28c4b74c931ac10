"""The experience source whose environments are stepped by actors on Ray.

Each actor has a fixed share of the run's `num_envs`, and the learner joins one rollout from each. So the
agent sees rollouts of the usual shape, and makes the usual number of updates for each step. Actors work ahead
of the learner by at most two requests, which bounds the staleness of their weights.
"""

import contextlib
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from whyrl.config.settings import Settings
from whyrl.core.errors import RunError, notice
from whyrl.core.protocols import Agent
from whyrl.core.records import Experience
from whyrl.core.schedules import Progress
from whyrl.core.seeding import derive_seed
from whyrl.core.state import State, capture, restore, stateful
from whyrl.rollout.collector import RECENT_EPISODES
from whyrl.training.cluster.actor import Actor, Request, Share
from whyrl.training.cluster.actor_settings import envs_of_actors
from whyrl.training.cluster.connection import LOCAL, connect
from whyrl.training.cluster.nodes import DriverEnvironment
from whyrl.training.cluster.user_files import read_user_files
from whyrl.training.experience import NoLocalEnvs, Rollout
from whyrl.training.run_setup import RunSetup

_REQUEST_SECONDS = 0.05  # A request asks for about this much work, so that sending it costs little.
_MAX_ROLLOUTS_PER_REQUEST = 16
_WAIT_SECONDS, _CLOSE_SECONDS = 0.1, 5.0
_MAX_LOSSES_IN_A_ROW = 5


@dataclass
class _Slot:
    """One share of the environments, and the actor that steps it now."""

    num_envs: int
    actor: Any = None
    requests: deque[tuple[Any, int]] = field(default_factory=deque)  # object refs, with their rollout counts
    shares: deque[Share] = field(default_factory=deque)
    losses: int = 0  # since it last delivered

    @property
    def rollouts_ahead(self) -> int:
        """The number of its rollouts that have been asked for and not yet used."""
        return len(self.shares) + sum(count for _, count in self.requests)


@stateful("steps", "episodes", "recent", "saw_masks")
class RaySource(NoLocalEnvs):
    """An `ExperienceSource` that joins the rollouts of actors, and replaces any that is lost."""

    def __init__(self, setup: RunSetup) -> None:
        assert setup.algorithm.actor_role is not None
        self._settings, self._role = setup.settings, setup.algorithm.actor_role.wrapped
        self._files = read_user_files(setup.settings)
        self._driver = DriverEnvironment.capture(readable=(), marker=None)
        self._ray = connect(setup.ray or LOCAL)
        self._actor_class = self._ray.remote(Actor)
        self._free_cores = int(self._ray.available_resources().get("CPU", 0))
        self._slots = [_Slot(num_envs) for num_envs in envs_of_actors(setup.settings)]
        self._rollouts_per_request, self._num_started = 1, 0
        self.steps, self.episodes, self.saw_masks = 0, 0, False
        self.recent = np.zeros((RECENT_EPISODES, 2))  # the returns and lengths of the last, newest first

    def recent_means(self) -> tuple[float, float] | None:
        """Return the mean return and length of the last 100 episodes, or None before the first has ended."""
        return tuple(self.recent[: self.episodes].mean(0).tolist()) if self.episodes else None

    def apply_schedules(self, settings: Settings, progress: Progress) -> None:
        """Keep the live settings and the progress, for the next request."""
        self._live_settings, self._progress = settings, progress

    def collect(self, agent: Agent, policy_version: int) -> Rollout | None:
        """Keep the actors at work, and return a rollout if each has delivered its share of one."""
        self._request(agent, policy_version)
        if waiting := {slot.requests[0][0]: slot for slot in self._slots if not slot.shares}:
            for ready in self._ray.wait(list(waiting), num_returns=len(waiting), timeout=_WAIT_SECONDS)[0]:
                self._receive(waiting[ready])
        if not all(slot.shares for slot in self._slots):
            return None
        return self._join([slot.shares.popleft() for slot in self._slots], agent)

    def restore(self, snapshot: State) -> str:
        """Return why the resume is not exact."""
        return "its actors begin new episodes, and what they had collected ahead of the learner is dropped"

    def close(self) -> None:
        """Have the actors close their environments, and disconnect, which ends them."""
        with contextlib.suppress(self._ray.exceptions.RayError):
            closing = [slot.actor.close.remote() for slot in self._slots if slot.actor]
            self._ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
        self._ray.shutdown()

    def _request(self, agent: Agent, policy_version: int) -> None:
        """Send the latest weights to each actor that would soon be idle, and start any that is missing."""
        count, request = self._rollouts_per_request, None
        for slot in self._slots:
            while slot.rollouts_ahead <= count:
                if request is None:
                    weights = capture(agent, self._role.weights)
                    request = self._ray.put(
                        Request(weights, policy_version, self._live_settings, self._progress, count)
                    )
                slot.actor = slot.actor or self._start_actor(slot.num_envs)
                slot.requests.append((slot.actor.collect.remote(request), count))

    def _start_actor(self, num_envs: int) -> Any:
        self._num_started += 1
        seed = derive_seed(self._settings.seed, f"actor {self._num_started} from step {self.steps}")
        own = {"seed": seed, "num_envs": num_envs, "actors": None, "gpu": -1, "threads": 1}
        own |= {"workers": self._settings.workers or 0, "buffer_size": self._settings.rollout_size}
        # An actor that reserved a core where none is free would wait for ever.
        num_cpus = int(self._num_started <= min(self._free_cores, len(self._slots)))
        options = self._actor_class.options(num_cpus=num_cpus, scheduling_strategy="SPREAD")
        return options.remote(self._settings.model_copy(update=own), self._driver, self._files)

    def _receive(self, slot: _Slot) -> None:
        try:
            shares = self._ray.get(slot.requests.popleft()[0])
        except self._ray.exceptions.RayError as error:
            self._drop_actor(slot, str(error).strip().splitlines()[-1])
            return
        if isinstance(shares, Exception):
            raise shares
        slot.shares.extend(shares)
        slot.losses = 0

    def _drop_actor(self, slot: _Slot, cause: str) -> None:
        slot.losses += 1
        if slot.losses == _MAX_LOSSES_IN_A_ROW:
            raise RunError(
                f"An actor was lost {slot.losses} times in a row, before it delivered anything: {cause}"
            )
        notice(f"An actor was lost at step {self.steps:,}. A new one takes its place, with new episodes.")
        self._ray.kill(slot.actor)
        slot.actor = None
        slot.requests.clear()

    def _join(self, shares: list[Share], agent: Agent) -> Rollout:
        """Return the shares side by side, after giving the agent the records of its copies."""
        columns = zip(*(share.experience for share in shares), strict=True)
        experience = Experience(*(np.concatenate(column, 1) for column in columns))
        length = len(experience.first)
        records = {
            name: _join_records([share.records[name] for share in shares], length)
            for name in shares[0].records
        }
        restore(agent, records, self._role.records)
        self.steps += experience.first.size
        self.episodes += sum(share.num_episodes for share in shares)
        newest_first = np.concatenate([*(share.episodes[::-1] for share in shares), self.recent])
        self.recent[:] = newest_first[:RECENT_EPISODES]
        self.saw_masks = self.saw_masks or not experience.legal.all()
        wanted = _REQUEST_SECONDS / max(*(share.seconds for share in shares), 1e-6)
        self._rollouts_per_request = int(np.clip(wanted, 1, _MAX_ROLLOUTS_PER_REQUEST))
        return Rollout(experience, min(share.policy_version for share in shares))


def _join_records(parts: list[np.ndarray], length: int) -> np.ndarray:
    """Return the rows [time * num_envs, ...] of all actors in a rollout's order, or their total count."""
    if not parts[0].ndim:
        return np.sum(parts)
    shape = parts[0].shape[1:]
    return np.concatenate([part.reshape(length, -1, *shape) for part in parts], 1).reshape(-1, *shape)
