"""A policy with all that it needs to stand alone: weights, statistics, settings and spaces."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from whyrl import zoo
from whyrl.catalog import find_algorithm
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError
from whyrl.core.protocols import Policy, fork_policy
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.tree import space_from_json, space_to_json
from whyrl.core.state import capture, restore
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder, parse_saved_settings
from whyrl.runs.redaction import redacted_header, with_private_settings
from whyrl.runs.tensor_files import read_arrays, read_header, write_arrays


@dataclass(frozen=True)
class SavedPolicy:
    policy: Policy
    env_spaces: Spaces
    settings: Settings
    steps: int
    saw_masks: bool
    refresh: int | None = None  # for a blind player: the steps between its real observations
    path: Path | None = None  # where it was read from

    def fork(self, seed: int | None = 0) -> Policy:
        if self.refresh is None:
            return fork_policy(self.policy, seed)
        from whyrl.agents.muzero.open_loop import OpenLoopPolicy

        return OpenLoopPolicy(cast(Any, self.policy), self.env_spaces.observations, self.refresh)


def locate_policy(agent: str | os.PathLike[str]) -> Path:
    """A run folder stands for its best policy, or its latest if it has no best."""
    if isinstance(agent, str) and agent.lower().startswith(zoo.PREFIX):
        return zoo.shipped_policy(agent[len(zoo.PREFIX) :])
    path = Path(agent)
    if not os.path.exists(path):  # noqa: PTH110, since pathlib's raises on a name that is too long
        raise InputError(f"There is no run folder or policy file at {str(path)[:300]}.")
    if path.is_dir():
        folder = RunFolder(path)
        folder.read()
        return folder.default_policy
    return path


def write_policy(
    path: Path, saved: SavedPolicy, *, evaluation: float | None = None, run_id: str | None = None
) -> None:
    header = {
        **redacted_header(saved.settings, run_id),
        "observation_space": space_to_json(saved.env_spaces.observations.space),
        "action_space": space_to_json(saved.env_spaces.actions.space),
        "players": saved.env_spaces.num_players,
        "steps": saved.steps,
        "saw_masks": saved.saw_masks,
        "evaluation": evaluation,
    }
    write_arrays(path, capture(saved.policy), header)


def read_policy_settings(path: Path) -> tuple[Settings, Spaces]:
    """Quick, and needs neither torch nor the user's code."""
    header = read_header(path)
    if "observation_space" not in header:
        raise InputError(f"{path} is not a policy. Give the run folder, or a file from its policies folder.")
    settings = parse_saved_settings(header, path)
    with reading(path):
        settings = with_private_settings(settings, header, path)
        spaces = space_from_json(header["observation_space"]), space_from_json(header["action_space"])
        return settings, find_algorithm(settings.algorithm).make_spaces(
            *spaces, settings, int(header["players"])
        )


def read_policy(path: Path, **replaced: Any) -> SavedPolicy:
    """Of the `replaced` settings, those that its algorithm lacks are ignored."""
    import torch

    settings, env_spaces = read_policy_settings(path)
    replaced = {key: value for key, value in replaced.items() if hasattr(settings, key)}
    settings = settings.model_copy(update={"gpu": -1, "precision": "float32", **replaced})
    arrays, header = read_arrays(path)
    with torch.random.fork_rng(devices=[]):  # Initial weights must not move the caller's random stream.
        policy = find_algorithm(settings.algorithm).make_policy(env_spaces, settings)
    with reading(path):
        restore(policy, arrays)
        steps, saw_masks = int(header["steps"]), bool(header["saw_masks"])
    return SavedPolicy(policy, env_spaces, settings, steps, saw_masks, path=path.absolute())


def read_policy_steps(path: Path) -> int:
    with reading(path):
        return int(read_header(path)["steps"])
