"""What a cluster's node needs so that a run there is the run that it would be on this machine."""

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
from whyrl.system.cpu import CORES_VARIABLE

_DESCRIBES_THE_MACHINE = re.compile(
    r"(_|RAY_|CUDA_|NVIDIA_|HIP_|ROCR_|LD_|DYLD_|SLURM|SSH_|XDG_|DBUS_|CONDA|KUBERNETES_|PYTHON|LC_|TERM|BASH_"
    r"|VIRTUAL_ENV|KMP_|TORCHINDUCTOR_|SPT_).*|.*(_PROXY|_NUM_THREADS)|PATH|HOME|USER|LOGNAME|HOSTNAME|SHELL|SHLVL"
    rf"|LANG|(OLD)?PWD|TMPDIR|TE?MP|(WAYLAND_)?DISPLAY|{CORES_VARIABLE}",
    re.IGNORECASE,
)
_CREDENTIAL_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|COOKIE|(KEY|PASS|PWD|AUTH)(_|$)", re.IGNORECASE)
_URL_WITH_LOGIN = re.compile(r"://[^/\s]+@")
_TRAINING_PACKAGES = ("torch", "numpy", "numba", "gymnasium")


class NodeReport(NamedTuple):
    fault: str  # why the node cannot do the work
    differences: list[str]  # why it may do it differently


class Driver(NamedTuple):
    """The process that gives a cluster its work, as far as that can affect a run."""

    folder: Path
    python_path: list[str]
    variables: dict[str, str]
    credentials: list[str]  # the names of variables that are not sent
    versions: dict[str, str]
    readable: Sequence[Path]
    probe: Path | None  # a new folder among the results

    @staticmethod
    def here(*, readable: Sequence[Path], probe: Path | None) -> "Driver":
        variables = _portable(os.environ)
        credentials = [name for name, value in variables.items() if _is_credential(name, value)]
        imported = (names for top, names in metadata.packages_distributions().items() if top in sys.modules)
        packages = sorted({*_TRAINING_PACKAGES, *(name for names in imported for name in names)})
        python_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        return Driver(
            Path.cwd(),
            [str(Path(entry).resolve()) for entry in python_path if entry],
            {name: value for name, value in variables.items() if name not in credentials},
            credentials,
            {name: _version(name) for name in ("whyrl", "Python", *packages)},
            [Path.cwd(), *(path.resolve() for path in readable)],
            probe,
        )

    def inspect_node(self) -> NodeReport:
        """On a node: compare it with the driver."""
        differences = [
            f"it has {name} {_version(name)} and not {version}"
            for name, version in self.versions.items()
            if _version(name) not in (version, "")
        ]
        if extra := sorted(set(_starting_variables()) - {*self.variables, *self.credentials}):
            differences.append(f"it has variables that this shell lacks ({join_truncated(extra)})")
        if withheld := sorted(set(self.credentials) - set(_starting_variables())):
            differences.append(
                f"it lacks variables that look like credentials, which are not sent ({join_truncated(withheld)})"
            )
        return NodeReport(self._fault(), differences)

    def adopt(self, *, cores: int) -> None:
        """On a node: take the driver's folder, variables and PYTHONPATH."""
        os.chdir(self.folder)
        os.environ |= self.variables | {CORES_VARIABLE: str(cores)}
        sys.path += [entry for entry in self.python_path if entry not in sys.path]

    def _fault(self) -> str:
        if self.versions["whyrl"] != __version__:
            return f"has whyrl {__version__}, not {self.versions['whyrl']}"
        if self.probe and not (self.probe.is_dir() and os.access(self.probe.parent, os.W_OK)):
            return f"does not share {self.probe.parent}, or cannot write there"
        return next((f"cannot see {path}" for path in self.readable if not path.exists()), "")


def _portable(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not _DESCRIBES_THE_MACHINE.fullmatch(name)}


def _is_credential(name: str, value: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name) or _URL_WITH_LOGIN.search(value))


@functools.cache
def _starting_variables() -> dict[str, str]:
    """Return this worker's variables as they were before any work changed them."""
    return _portable(os.environ)


@functools.cache
def _version(name: str) -> str:
    """Return the installed version of a package or of Python, or "" if it is not installed."""
    if name in ("whyrl", "Python"):
        return __version__ if name == "whyrl" else platform.python_version()
    return next((found.version for found in metadata.distributions(name=name)), "")
