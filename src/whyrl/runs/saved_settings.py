"""Turning the settings in run.json or in a policy file's header back into a `Settings` object."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from whyrl.catalog.algorithms import find_algorithm
from whyrl.config import user_code
from whyrl.config.settings import Settings
from whyrl.config.validation import validate
from whyrl.core.errors import InputError
from whyrl.runs.files import reading
from whyrl.runs.migrations import migrate_settings


def parse_saved_settings(
    content: Mapping[str, Any],
    path: Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    allow_import: bool = False,
) -> Settings:
    """Return the migrated and validated settings in `content`, which was read from `path`.

    `overrides` replace saved values. A user's algorithm is imported through the trust gate. With
    `allow_import`, this process may import all the code that the settings name.
    """
    with reading(path):
        data = migrate_settings(content["settings"], content["format_version"]) | dict(overrides or {})
        if allow_import:
            user_code.allow_settings(data)
        is_users_algorithm = user_code.is_code_name(data["algorithm"])
    # Outside `try`, since a refused or failed import does not mean that the file is damaged.
    algorithm = find_algorithm(data["algorithm"]) if is_users_algorithm else None
    with reading(path):
        try:
            return validate((algorithm or find_algorithm(data["algorithm"])).settings, data)
        except InputError as error:
            cause = "do not fit its algorithm" if is_users_algorithm else "are damaged, or from a newer whyrl"
            raise InputError(f"The settings in {path} {cause}: {error}") from None
