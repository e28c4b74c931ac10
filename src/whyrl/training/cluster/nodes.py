"""Checks and sets up a cluster's node, so that a run there gives the result that it would on this machine."""

import functools
import os
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from whyrl.core.errors import join_truncated
from whyrl.core.version import __version__
from whyrl.runs.folder import TRAINING_PACKAGES
from whyrl.runs.redaction import looks_like_credential
from whyrl.system.cpu import CORES_VARIABLE

# Environment variables that describe one machine or login, and so are not sent to another.
_MACHINE_VARIABLE = re.compile(
    r"(_|RAY_|CUDA_|NVIDIA_|HIP_|ROCR_|LD_|DYLD_|SLURM|SSH_|XDG_|DBUS_|CONDA|KUBERNETES_|PYTHON|LC_|TERM|BASH_"
    r"|VIRTUAL_ENV|KMP_|TORCHINDUCTOR_|SPT_).*|.*(_PROXY|_NUM_THREADS)|PATH|HOME|USER|LOGNAME|HOSTNAME|SHELL|SHLVL"
    rf"|LANG|(OLD)?PWD|TMPDIR|TE?MP|(WAYLAND_)?DISPLAY|{CORES_VARIABLE}",
    re.IGNORECASE,
)


class NodeReport(NamedTuple):
    """How a node compares with the driver."""

    error: str  # why the node cannot do the work; empty if it can
    differences: list[str]  # why its results may differ


class DriverEnvironment(NamedTuple):
    """Everything that can affect a run about the driver, the process that submits work to the cluster."""

    cwd: Path
    python_path: list[str]
    variables: dict[str, str]
    credential_names: list[str]  # environment variables whose values are not sent
    versions: dict[str, str]
    readable: Sequence[Path]
    marker: Path | None  # a new folder among the results, which a node sees only if the disk is shared

    @staticmethod
    def capture(*, readable: Sequence[Path], marker: Path | None) -> "DriverEnvironment":
        """Return the environment of this process."""
        variables = _portable_variables(os.environ)
        credential_names = [name for name, value in variables.items() if looks_like_credential(name, value)]
        packages = set(TRAINING_PACKAGES)
        for module, distributions in metadata.packages_distributions().items():
            if module in sys.modules:
                packages.update(distributions)
        python_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        return DriverEnvironment(
            cwd=Path.cwd(),
            python_path=[str(Path(entry).resolve()) for entry in python_path if entry],
            variables={name: value for name, value in variables.items() if name not in credential_names},
            credential_names=credential_names,
            versions={name: _installed_version(name) for name in ("whyrl", "Python", *sorted(packages))},
            readable=[Path.cwd(), *(path.resolve() for path in readable)],
            marker=marker,
        )

    def inspect_node(self) -> NodeReport:
        """Compare the node on which this is called with the driver."""
        differences = [
            f"it has {name} {_installed_version(name)} and not {version}"
            for name, version in self.versions.items()
            if _installed_version(name) not in (version, "")
        ]
        node_variables = set(_initial_variables())
        if extra := sorted(node_variables - {*self.variables, *self.credential_names}):
            differences.append(f"it has variables that this shell lacks ({join_truncated(extra)})")
        if withheld := sorted(set(self.credential_names) - node_variables):
            names = join_truncated(withheld)
            differences.append(f"it lacks variables that look like credentials, which are not sent ({names})")
        return NodeReport(self._node_error(), differences)

    def apply(self, *, cores: int) -> None:
        """Give the worker on which this is called the driver's folder, variables and PYTHONPATH."""
        os.chdir(self.cwd)
        os.environ |= self.variables | {CORES_VARIABLE: str(cores)}
        sys.path += [entry for entry in self.python_path if entry not in sys.path]

    def _node_error(self) -> str:
        if self.versions["whyrl"] != __version__:
            return f"has whyrl {__version__}, not {self.versions['whyrl']}"
        if self.marker and not (self.marker.is_dir() and os.access(self.marker.parent, os.W_OK)):
            return f"does not share {self.marker.parent}, or cannot write there"
        for path in self.readable:
            if not path.exists():
                return f"cannot see {path}"
        return ""


def _portable_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not _MACHINE_VARIABLE.fullmatch(name)}


@functools.cache
def _initial_variables() -> dict[str, str]:
    """Return this worker's portable environment variables as they were before any task changed them."""
    return _portable_variables(os.environ)


@functools.cache
def _installed_version(name: str) -> str:
    """Return the installed version of a package or of Python, or "" if it is not installed."""
    if name == "whyrl":
        return __version__
    if name == "Python":
        return platform.python_version()
    return next((distribution.version for distribution in metadata.distributions(name=name)), "")
