"""The interface through which the training loop gets experience, and the source that collects it locally."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from whyrl.config.hindsight_settings import HindsightSettings
from whyrl.config.settings import Settings
from whyrl.core.errors import RunError
from whyrl.core.protocols import Agent, SupportsBackgroundStep, VecEnv
from whyrl.core.records import Experience
from whyrl.core.schedules import Progress
from whyrl.core.seeding import derive_seed
from whyrl.core.state import State, stateful
from whyrl.envs.vector.gym_vec_env import STATE_DIGESTS
from whyrl.envs.vector.vectorization import make_vec_env, worker_count
from whyrl.rollout.collector import Collector
from whyrl.training.run_setup import RunSetup

_PENDING_ACTION = "pending_action"


class Rollout(NamedTuple):
    """A batch of experience, and the version of the policy that made it.

    A policy's version is the number of updates that the learner had made when it acted.
    """

    experience: Experience  # [rollout_steps, num_envs, ...]; the source may reuse the arrays
    policy_version: int  # of the oldest policy that chose one of its actions


def require_on_policy(rollout: Rollout, policy_version: int) -> None:
    """Raise RunError unless every action of `rollout` was chosen by the policy of this version."""
    if rollout.policy_version != policy_version:
        raise RunError(
            "This algorithm is on-policy, but was given stale experience: it has made "
            f"{policy_version:,} updates, and the experience was collected after {rollout.policy_version:,}."
        )


class ExperienceSource(Protocol):
    """Feeds the learner. It is `@stateful`, and can be checkpointed between any two calls."""

    @property
    def steps(self) -> int:
        """The number of environment steps taken so far."""

    @property
    def episodes(self) -> int:
        """The number of episodes that have ended."""

    @property
    def saw_masks(self) -> bool:
        """Whether any action has been masked."""

    def recent_means(self) -> tuple[float, float] | None:
        """Return the mean return and length of recent episodes, or None before the first has ended."""

    def start(self) -> None:
        """Begin a new run. A resumed run calls `restore` instead."""

    def apply_schedules(self, settings: Settings, progress: Progress) -> None:
        """Take note of what the learner has just been given, for any other actor."""

    def collect(self, agent: Agent, policy_version: int) -> Rollout | None:
        """Do a short piece of work, and return a rollout if that completed one."""

    def prefetch(self, agent: Agent, policy_version: int) -> None:
        """Start whatever part of the next `collect` can run in the background while the learner updates."""

    def after_evaluation(self) -> None:
        """Recover anything that an evaluation has borrowed."""

    def restart(self) -> None:
        """Drop the unfinished rollout and begin new episodes."""

    def snapshot(self) -> State:
        """Return the state of the environments, which `@stateful` does not cover."""

    def restore(self, snapshot: State) -> str | None:
        """Restore the environments. Return None if that was exact, or else the reason why it was not."""


class NoLocalEnvs:
    """The methods of an `ExperienceSource` that has no environments in the learner's process."""

    def start(self) -> None:
        """Do nothing, since there is no environment to reset."""

    def prefetch(self, agent: Agent, policy_version: int) -> None:
        """Do nothing, since there is no environment to step."""

    def after_evaluation(self) -> None:
        """Do nothing, since an evaluation borrows nothing."""

    def restart(self) -> None:
        """Do nothing, since no rollout is unfinished here."""

    def snapshot(self) -> State:
        """Return nothing, since there is no environment to save."""
        return {}


@stateful("collector")
class LocalSource:
    """An `ExperienceSource` that steps a vectorized environment, with the learner itself as the actor."""

    def __init__(self, setup: RunSetup, env: VecEnv) -> None:
        settings = setup.settings
        self._setup, self._env = setup, env
        self._can_prefetch = isinstance(env, SupportsBackgroundStep)
        # Not saved: without prefetching, no update falls between a rollout's first step and its last.
        self._rollout_version: int | None = None
        self.collector = Collector(
            env,
            setup.env_spaces,
            length=settings.rollout_steps,
            clip_rewards=settings.clip_rewards,
            terminal_on_life_loss=settings.terminal_on_life_loss,
            terminal_on_time_limit=settings.terminal_on_time_limit,
        )

    @property
    def steps(self) -> int:
        """The number of environment steps taken so far."""
        return self.collector.steps

    @property
    def episodes(self) -> int:
        """The number of episodes that have ended."""
        return self.collector.episodes

    @property
    def saw_masks(self) -> bool:
        """Whether any action has been masked."""
        return self.collector.saw_masks

    def recent_means(self) -> tuple[float, float] | None:
        """Return the mean return and length of the last 100 episodes, or None before the first has ended."""
        return self.collector.recent_means()

    def start(self) -> None:
        """Reset the environments for the run's first episodes."""
        self._reset_envs("training episodes")

    def apply_schedules(self, settings: Settings, progress: Progress) -> None:
        """Do nothing, since the learner is the actor."""

    def collect(self, agent: Agent, policy_version: int) -> Rollout | None:
        """Step every environment once, and return the rollout if that completed it."""
        if self._rollout_version is None:
            self._rollout_version = policy_version
        experience = self.collector.step(agent)
        if experience is None:
            return None
        rollout = Rollout(experience, self._rollout_version)
        self._rollout_version = None
        return rollout

    def prefetch(self, agent: Agent, policy_version: int) -> None:
        """Choose the next actions now and start stepping, if the environments can step in the background."""
        if self._can_prefetch and self._rollout_version is None:
            self._rollout_version = policy_version
            self.collector.begin_step(agent)

    def after_evaluation(self) -> None:
        """Return to the training episode, if evaluation has used the environment's only instance."""
        env_factory, settings = self._setup.env_factory, self._setup.settings
        if not env_factory.single_instance or env_factory.rules or worker_count(env_factory, settings):
            return
        if not self._setup.findings.follows_seed:
            self._begin_new_episodes()
        elif new_episodes := self._env.restore(self._env.snapshot()):
            self.collector.begin_episodes(new_episodes)
        else:
            self.collector.restore_pending_action(self.collector.pending_action)

    def restart(self) -> None:
        """Drop the unfinished rollout and begin new episodes."""
        self.collector.rollout.filled = 0
        self._rollout_version = None
        self._begin_new_episodes()

    def snapshot(self) -> State:
        """Return the state of the environments, and the action of any step that they have begun."""
        action = self.collector.pending_action
        return self._env.snapshot() | ({} if action is None else {_PENDING_ACTION: action})

    def restore(self, snapshot: State) -> str | None:
        """Restore the environments. Return None if that was exact, or else the reason why it was not."""
        if new_episodes := self._env.restore(snapshot):
            self.collector.begin_episodes(new_episodes)
            return (
                "the episodes in progress could not be restored, so new ones begin. That happens in Atari, "
                "and where `whyrl check` finds that seeding does not work"
            )
        self.collector.restore_pending_action(snapshot.get(_PENDING_ACTION))
        for name, digests in self._env.snapshot().items():
            if name.endswith(STATE_DIGESTS) and not np.array_equal(snapshot.get(name, ()), digests):
                return "the environment may keep something from earlier episodes, which cannot be restored"
        return None

    def _begin_new_episodes(self) -> None:
        self._reset_envs(f"training episodes from step {self.collector.steps}")

    def _reset_envs(self, seed_label: str) -> None:
        self.collector.begin_episodes(self._env.reset(derive_seed(self._setup.settings.seed, seed_label)))


@contextlib.contextmanager
def open_local_source(setup: RunSetup) -> Iterator[LocalSource]:
    """Yield a source with the run's environments, and close them afterwards."""
    settings = setup.settings
    stall_steps = settings.stall_steps if isinstance(settings, HindsightSettings) else None
    env = make_vec_env(
        replace(setup.env_factory, stall_steps=stall_steps),
        setup.env_spaces,
        settings,
        num_envs=settings.num_envs,
        recommended_workers=setup.training_workers,
    )
    with contextlib.closing(env):
        yield LocalSource(setup, env)
