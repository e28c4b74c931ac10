"""Digests of the source of a user's algorithm and encoder, by which a run notices that they were edited."""

from collections.abc import Mapping
from typing import Any

from whyrl.config import user_code
from whyrl.config.settings import Settings
from whyrl.envs.inspection.fingerprint import source_digests
from whyrl.training.run_setup import RunSetup


def code_entries(setup: RunSetup) -> dict[str, Any]:
    """Return the entries of run.json that identify the environment's behaviour and the user's code."""
    return {"fingerprint": setup.fingerprint, "code_digests": _code_digests(setup.settings)}


def _code_digests(settings: Settings) -> dict[str, list[str]]:
    """Return the digests of the source files of the algorithm and the encoder, where they are the user's.

    Comments and file names do not count. Installed packages, and code that has no file, are left out.
    """
    digests = {}
    for key, name in (("algorithm", settings.algorithm), ("encoder", settings.encoder)):
        if isinstance(name, str) and user_code.is_code_name(name) and (by_file := source_digests(name)):
            digests[key] = sorted(by_file.values())
    return digests


def edited_code(record: Mapping[str, Any], settings: Settings) -> list[str]:
    """Return which of "algorithm" and "encoder" differ from the digests in run.json, if it has any."""
    recorded = record.get("code_digests") or {}
    current = _code_digests(settings)
    return [key for key, digests in current.items() if recorded.get(key, digests) != digests]
