"""A run or a shipped agent, as the pages about its policy need it."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from whyrl import zoo
from whyrl.catalog.algorithms import ALGORITHMS
from whyrl.catalog.environments import task_of
from whyrl.config import user_code
from whyrl.core.errors import InputError
from whyrl.core.task import TaskKind
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.tensor_files import read_header
from whyrl.studio.jobs import Lane
from whyrl.studio.summaries import RunSummary, Summaries, stamp_of
from whyrl.studio.work.records import PolicyFile
from whyrl.studio.workspace import Workspace


@dataclass(frozen=True)
class Agent:
    """A name that an address gives, with what is known of it without loading its policy."""

    name: str
    settings: Mapping[str, Any]
    default_policy: Path
    run: RunSummary | None = None  # None for a shipped agent
    folder: RunFolder | None = None

    @staticmethod
    def find(name: str, workspace: Workspace, summaries: Summaries) -> "Agent":
        """Return the agent of a name, or raise InputError."""
        if name.lower() in (zoo.PREFIX + each for each in zoo.shipped_agents()):
            path = zoo.shipped_policy(name[len(zoo.PREFIX) :])
            return Agent(name, read_header(path)["settings"], path)
        run, path = summaries.of(name), workspace.path(name)
        folder = RunFolder(workspace.folder(name) if path.is_dir() else path)
        return Agent(name, run.settings, folder.default_policy, run, folder)

    @property
    def env(self) -> str:
        """The environment, or "" for a policy that has only a log."""
        return str(self.settings.get("env") or "")

    @property
    def has_policy(self) -> bool:
        """Whether a policy has been saved."""
        return bool(self.settings) and self.default_policy.exists()

    @property
    def kind(self) -> TaskKind:
        """The kind of its task."""
        with contextlib.suppress(InputError), reading(self.default_policy):
            return task_of(self.env, read_header(self.default_policy)["players"]).kind
        return task_of(self.env).kind

    @property
    def has_latent_space(self) -> bool:
        """Whether its algorithm is a built-in one that plans in a latent space."""
        algorithm = ALGORITHMS.get(str(self.settings.get("algorithm")))
        return algorithm is not None and algorithm.has_latent_space

    @property
    def code_names(self) -> list[str]:
        """The names of the user's code that its settings have."""
        names = (self.settings.get(key) for key in user_code.CODE_SETTINGS)
        return [name for name in names if isinstance(name, str) and user_code.is_code_name(name)]

    @property
    def policies(self) -> dict[str, Path]:
        """Its policy files by name, such as "best", with the default first."""
        others = [self.folder.latest_policy, *reversed(self.folder.kept_policies())] if self.folder else []
        return {path.stem: path for path in (self.default_policy, *others) if path.exists()}

    def steady_policy(self) -> str:
        """Return the name of the default policy or, while that keeps changing, of the newest kept one."""
        kept = self.folder.kept_policies() if self.folder and self.run and self.run.is_active else []
        return (kept[-1] if kept else self.default_policy).stem

    def policy(self, name: str = "") -> PolicyFile:
        """Return one of its policy files, by default the steady one, or raise InputError."""
        if not self.has_policy:
            raise InputError(f"{self.name} has no policy yet. One is saved at its first evaluation.")
        if (path := self.policies.get(name or self.steady_policy())) is None:
            raise InputError(f"{self.name} has no policy {name}. A run keeps only some of its earlier ones.")
        names = [self.folder.names] if self.folder else []
        return PolicyFile(path, (stamp_of(path, *names), code_stamp(*self.code_names)))

    def lane(self, name: str) -> Lane:
        """Return the lane for one kind of quick work on this agent."""
        return Lane((name, code_stamp(*self.code_names)))


def code_stamp(*names: str) -> object:
    """Return a value that changes when a file of code is edited, which a worker would not import again."""
    files = [file for name in names if (file := name.rpartition(":")[0]).endswith(".py")]
    return tuple(zip(files, stamp_of(*files), strict=True))
