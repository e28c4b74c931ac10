"""Folders for Numba's and Matplotlib's caches on a machine with no writable home folder.

This module runs while `python -m whyrl` still has the current folder on its path, and that folder may be a
stranger's. So it imports only what the interpreter has loaded already, which rules out pathlib and tempfile.
"""

# ruff: noqa: PTH103, PTH111, PTH117, PTH118, PTH120

import os
import stat
import sys

_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")  # A read-only container still has the last.
_USER_CACHE = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"


def redirect_caches() -> None:
    """Point the caches that have no writable folder at a private temporary one. Workers inherit this."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(_USER_CACHE)
    package_cache = os.path.join(os.path.dirname(os.path.dirname(__file__)), "__pycache__")
    numba_folders = (os.environ.get("NUMBA_CACHE_DIR", ""), package_cache, os.path.join(user_cache, "numba"))
    numba_needs_folder = not any(map(can_write, numba_folders))
    matplotlib_needs_folder = "MPLCONFIGDIR" not in os.environ and not can_write(user_cache)
    private = private_temporary_folder() if numba_needs_folder or matplotlib_needs_folder else None
    if private and numba_needs_folder:
        os.environ["NUMBA_CACHE_DIR"] = os.path.join(private, "numba")
        if "numba" in sys.modules:
            sys.modules["numba"].config.reload_config()
    if private and matplotlib_needs_folder:
        os.environ["MPLCONFIGDIR"] = os.path.join(private, "matplotlib")


def can_write(folder: str) -> bool:
    """Return whether `folder` is an absolute path that can be written to, creating it if needed."""
    if not os.path.isabs(folder):  # With no home folder, "~" stays as it is.
        return False
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def private_temporary_folder() -> str | None:
    """Return a temporary folder that only this user can write to, the same each time, if there can be one."""
    if sys.platform == "win32":
        return None
    for parent in filter(os.path.isabs, (os.environ.get("TMPDIR", ""), *_TEMPORARY)):
        folder = os.path.join(parent, f"whyrl-{os.getuid()}")
        try:
            os.makedirs(folder, mode=0o700, exist_ok=True)
            status = os.lstat(folder)
        except OSError:
            continue
        # Numba runs what it finds in its cache, so a folder that another user prepared must not be used.
        is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022
        if is_ours and os.access(folder, os.W_OK):
            return folder
    return None
