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
    beside_code = os.path.join(os.path.dirname(os.path.dirname(__file__)), "__pycache__")
    numba_folders = (os.environ.get("NUMBA_CACHE_DIR", ""), beside_code, os.path.join(user_cache, "numba"))
    if not any(map(can_write, numba_folders)) and (private := private_temporary_folder()):
        os.environ["NUMBA_CACHE_DIR"] = os.path.join(private, "numba")
        if numba := sys.modules.get("numba"):
            numba.config.reload_config()
    if (
        "MPLCONFIGDIR" not in os.environ
        and not can_write(user_cache)
        and (private := private_temporary_folder())
    ):
        os.environ["MPLCONFIGDIR"] = os.path.join(private, "matplotlib")


def can_write(folder: str) -> bool:
    """Return whether `folder` is an absolute path that takes files, making it if need be."""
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
            found = os.lstat(folder)
        except OSError:
            continue
        # Numba runs what it finds in its cache, so a folder that another user prepared must not be used.
        is_ours = stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o022
        if is_ours and os.access(folder, os.W_OK):
            return folder
    return None
