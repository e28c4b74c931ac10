"""What all groups of settings have in common."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict

from whyrl.core.spaces.env_spaces import Spaces


class Requirement(NamedTuple):
    """A condition that must be met for some settings to have any effect."""

    keys: tuple[str, ...]  # the names of those settings
    is_met: bool
    description: str  # completes "KEY has no effect without ..."
    enabled_by: str | None = None  # the setting that switches the condition on, if there is one
    warn_only: bool = False  # Do not refuse, since one config often serves several environments.


class SettingsModel(BaseModel):
    """An immutable group of settings that refuses unknown names."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    NAME_SUGGESTIONS: ClassVar[dict[str, str]] = {}
    """Other libraries' names for these settings, to suggest ours where spelling distance would not."""

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield a requirement for each setting that does not apply to every run."""
        yield from ()

    def to_dict(self) -> dict[str, Any]:
        """Return every setting as JSON data, under its flat name."""
        return self.model_dump(mode="json")
