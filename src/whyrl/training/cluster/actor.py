"""An actor: a process on Ray that steps some of a run's environments with a copy of its agent."""

import contextlib
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from whyrl.config import user_code
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError, RunError, describe_exception
from whyrl.core.records import Experience
from whyrl.core.schedules import Progress
from whyrl.core.state import State, capture, restore
from whyrl.system.allocator import keep_freed_memory
from whyrl.training.cluster.nodes import DriverEnvironment
from whyrl.training.cluster.user_files import UserFiles
from whyrl.training.experience import open_local_source
from whyrl.training.run_setup import make_setup
from whyrl.training.torch_rng import seeded_torch


class Request(NamedTuple):
    """The learner's request for some rollouts, with all that they depend on."""

    weights: State
    policy_version: int
    settings: Settings  # with the live changes so far
    progress: Progress
    num_rollouts: int


class Share(NamedTuple):
    """One actor's environments in one rollout."""

    experience: Experience
    records: State  # what the agent's `act` has recorded for its `observe`
    policy_version: int
    num_episodes: int  # that have ended in it
    episodes: np.ndarray  # [at most num_episodes, 2]: the return and length of the last of those
    seconds: float


class Actor:
    """Answers requests in order. `settings` are its own: its seed, and its share of the environments."""

    def __init__(self, settings: Settings, driver: DriverEnvironment, files: list[UserFiles]) -> None:
        self._settings, self._driver, self._files = settings, driver, files
        self._cleanup, self._is_open = contextlib.ExitStack(), False

    def collect(self, request: Request) -> list[Share] | InputError | RunError:
        """Return the rollouts, or the error that stops the run. Ray would bury a raised one in tracebacks."""
        try:
            if not self._is_open:
                self._open()
            restore(self._agent, request.weights, self._role.weights)
            self._agent.apply_schedules(request.settings, request.progress)
            return [self._rollout(request.policy_version) for _ in range(request.num_rollouts)]
        except InputError as error:
            return InputError(f"On an actor: {error}")
        except Exception as error:
            return RunError(
                f"On an actor: {error if isinstance(error, RunError) else describe_exception(error)}"
            )

    def close(self) -> None:
        """Close the environments, and delete any copy of the user's code."""
        self._cleanup.close()

    def _open(self) -> None:
        enter, driver = self._cleanup.enter_context, self._driver
        scratch = Path(enter(tempfile.TemporaryDirectory(prefix="whyrl-actor-")))
        driver = driver._replace(readable=(), cwd=driver.cwd if driver.cwd.is_dir() else scratch)
        if error := driver.inspect_node().error:
            raise InputError(f"its node {error}.")
        driver.apply(cores=1)
        keep_freed_memory()
        enter(user_code.temporary_import_paths())
        settings = self._settings.model_copy(
            update={each.setting: each.install(scratch) for each in self._files}
        )
        user_code.allow_settings(settings.to_dict())  # The learner has checked that they are trusted.
        setup = make_setup(settings)
        self._cleanup.callback(setup.env_factory.close)
        enter(seeded_torch(settings))
        assert setup.algorithm.actor_role is not None
        self._source, self._role = enter(open_local_source(setup)), setup.algorithm.actor_role.wrapped
        self._agent = setup.make_agent(None)
        self._no_records = capture(self._agent, self._role.records)
        self._source.start()
        self._is_open = True

    def _rollout(self, policy_version: int) -> Share:
        collector, start = self._source.collector, time.perf_counter()
        episodes_before = collector.episodes
        while (rollout := self._source.collect(self._agent, policy_version)) is None:
            pass
        records = {name: array.copy() for name, array in capture(self._agent, self._role.records).items()}
        restore(self._agent, self._no_records, self._role.records)
        rows = np.arange(episodes_before, collector.episodes)[-len(collector.recent) :]
        return Share(
            Experience(*map(np.copy, rollout.experience)),
            records,
            policy_version,
            collector.episodes - episodes_before,
            collector.recent[rows % len(collector.recent)],
            time.perf_counter() - start,
        )
