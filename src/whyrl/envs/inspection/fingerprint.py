"""Fingerprints, which record how an environment behaves, to tell later whether it has been edited."""

import ast
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whyrl.config import user_code

Fingerprint = dict[str, Any]
"""JSON that runs store, with these keys.

`steps`: digests of the first 1, 2, 4, ... seeded random steps; empty if a seed does not reproduce them.
`sources`: a digest of the user's file and of each file that it imports, by relative path.
`is_stock`: present for whyrl's and Gymnasium's own environments, which their name and arguments identify.
"""

STOCK_FINGERPRINT: Fingerprint = {"steps": [], "sources": {}, "is_stock": True}


def valid_fingerprint(stored: Any) -> Fingerprint | None:
    """Return a stored fingerprint, or None if it is missing or damaged."""
    if not isinstance(stored, dict):
        return None
    is_valid = isinstance(stored.get("steps"), list) and isinstance(stored.get("sources"), dict)
    return stored if is_valid else None


def same_behaviour(old: Fingerprint | None, new: Fingerprint | None) -> bool | None:
    """Return whether two fingerprints are of the same environment, or None if they cannot tell."""
    old, new = valid_fingerprint(old), valid_fingerprint(new)
    if new and new.get("is_stock") and (not old or old.get("is_stock")):
        return True
    if not old or not new:
        return None
    same_sources = all(new["sources"].get(name, digest) == digest for name, digest in old["sources"].items())
    if old["steps"] and new["steps"]:
        if any(
            old_digest != new_digest
            for old_digest, new_digest in zip(old["steps"], new["steps"], strict=False)
        ):
            return False
        # An edit may lie where random steps do not reach, as the reward of a goal does.
        return True if same_sources else None
    return True if same_sources and old["sources"] and not (old["steps"] or new["steps"]) else None


def source_digests(name: str) -> dict[str, str]:
    """Return a digest of the code of a name's file, and of each file of the user's that it imports.

    Imports are read from the source, so the result does not depend on what else this process has loaded.
    """
    origin, module = user_code.origin(name), name.rpartition(":")[0]
    if origin is None or "site-packages" in origin.parts:
        return {}
    if module.endswith(".py"):
        root, pending = origin.parent, [origin]
    else:
        root = origin.parent.parent if origin.name == "__init__.py" else origin.parent
        pending = list(_files_of(root, module.split(".")))
    digests: dict[str, str] = {}
    while pending:
        path = pending.pop()
        if path.is_relative_to(root) and (key := path.relative_to(root).as_posix()) not in digests:
            try:
                tree = ast.parse(path.read_bytes())
            except (OSError, SyntaxError, ValueError):  # The file is being edited.
                tree = ast.parse("")
            digests[key] = hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:16]  # without comments
            pending += _imported_files(tree, path, root)
    return digests


def _imported_files(tree: ast.AST, path: Path, root: Path) -> Iterator[Path]:
    """Yield the files under `root` that the import statements of the file at `path` would run."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files_of(root, alias.name.split("."))
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            base = path.parents[node.level - 1] if node.level else root
            package = node.module.split(".") if node.module else []
            for alias in node.names:
                yield from _files_of(base, [*package, alias.name])


def _files_of(folder: Path, module: list[str]) -> Iterator[Path]:
    """Yield the files in `folder` that importing a dotted name would run."""
    if module[0] == "whyrl":
        return
    for part in module:
        yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
        folder = folder / part
