"""Policy files: the weights, normalizer statistics, settings and spaces that a policy needs to act."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, cast

from whyrl import zoo
from whyrl.agents.columns.policy import ColumnPolicy
from whyrl.catalog.algorithms import find_algorithm
from whyrl.catalog.environments import task_of
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError
from whyrl.core.protocols import Policy, fork_policy
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.tree import space_from_json, space_to_json
from whyrl.core.state import capture, restore
from whyrl.core.variables import Variables
from whyrl.data.logs.matching import bind
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.redaction import recover_redacted_settings, redacted_header
from whyrl.runs.saved_settings import parse_saved_settings
from whyrl.runs.tensor_files import read_arrays, read_header, write_arrays


class _PlaysOpenLoop(Protocol):
    """The policy of an algorithm that declares `has_latent_space`."""

    def open_loop(self, observations: ObservationLayout, refresh: int) -> Policy: ...


@dataclass(frozen=True)
class SavedPolicy:
    """A policy together with everything else that its file holds."""

    policy: Policy
    env_spaces: Spaces
    settings: Settings
    steps: int  # environment steps of training
    saw_masks: bool  # whether any action was ever masked in training
    refresh: int | None = None  # for open-loop ("blind") play: the steps between real observations
    path: Path | None = None  # the file that it was read from

    def fork(self, seed: int | None = 0) -> Policy:
        """Return a policy with the same weights, and its own recurrent state and random generator."""
        if self.refresh is None:
            return fork_policy(self.policy, seed)
        return cast(_PlaysOpenLoop, self.policy).open_loop(self.env_spaces.observations, self.refresh)

    def bound_to(self, env_spaces: Spaces, declared: Variables | None, env: str) -> "SavedPolicy":
        """Return a policy from a log as one for an environment, or raise InputError if they do not match."""
        assert isinstance(self.policy, ColumnPolicy)
        columns = bind(self.policy.history.columns, env_spaces, declared, env)
        settings = self.settings.model_copy(update={"log_columns": columns, "env": env})
        return replace(
            self, policy=self.policy.rebound(columns, env_spaces), env_spaces=env_spaces, settings=settings
        )


def locate_policy(agent: str | os.PathLike[str]) -> Path:
    """Return the policy file for "zoo:NAME", a file, or a run folder (its best policy, else its latest)."""
    if isinstance(agent, str) and agent.lower().startswith(zoo.PREFIX):
        return zoo.shipped_policy(agent[len(zoo.PREFIX) :])
    path = Path(agent)
    if not os.path.exists(path):  # noqa: PTH110, since pathlib's raises on a name that is too long
        raise InputError(f"There is no run folder or policy file at {str(path)[:300]}.")
    if path.is_dir():
        folder = RunFolder(path)
        folder.read_record()  # This refuses a folder that holds no run, or a damaged or newer one.
        return folder.default_policy
    return path


def write_policy(
    path: Path,
    saved: SavedPolicy,
    *,
    evaluation: float | None = None,
    rank: Sequence[float] | None = None,
    run_id: str | None = None,
) -> None:
    """Write a policy file, with the policy's mean return and its rank if it has just been evaluated."""
    header = {
        **redacted_header(saved.settings, run_id),
        "observation_space": space_to_json(saved.env_spaces.observations.space),
        "action_space": space_to_json(saved.env_spaces.actions.space),
        "players": saved.env_spaces.num_players,
        "steps": saved.steps,
        "saw_masks": saved.saw_masks,
        "evaluation": evaluation,
        "rank": rank,
    }
    write_arrays(path, capture(saved.policy), header)


def read_policy_settings(path: Path, *, allow_import: bool = False) -> tuple[Settings, Spaces]:
    """Return a policy file's settings and spaces, without reading its weights.

    Of the user's code, only an algorithm is imported, through the trust gate. With `allow_import`, this
    process may import the algorithm, the environment and the encoder that the file names.
    """
    header = read_header(path)
    if "observation_space" not in header:
        raise InputError(f"{path} is not a policy. Give the run folder, or a file from its policies folder.")
    redacted = recover_redacted_settings(header, path)
    settings = parse_saved_settings(header, path, overrides=redacted, allow_import=allow_import)
    with reading(path):
        observation_space = space_from_json(header["observation_space"])
        action_space = space_from_json(header["action_space"])
        num_players = int(header["players"])
        algorithm = find_algorithm(settings.algorithm)
        env_spaces = algorithm.make_spaces(observation_space, action_space, settings, num_players)
        return settings, replace(env_spaces, task=task_of(settings.env, num_players))


def read_policy(path: Path, **overrides: Any) -> SavedPolicy:
    """Load a policy file onto the CPU. `overrides` replace those of its settings that its algorithm has."""
    import torch

    settings, env_spaces = read_policy_settings(path)
    overrides = {key: value for key, value in overrides.items() if key in type(settings).model_fields}
    settings = settings.model_copy(update={"gpu": -1, "precision": "float32", **overrides})
    arrays, header = read_arrays(path)
    with torch.random.fork_rng(devices=[]):  # Initializing weights must not advance the caller's generator.
        policy = find_algorithm(settings.algorithm).make_policy(env_spaces, settings)
    with reading(path):
        restore(policy, arrays)
        steps, saw_masks = int(header["steps"]), bool(header["saw_masks"])
    return SavedPolicy(policy, env_spaces, settings, steps, saw_masks, path=path.absolute())


def read_policy_steps(path: Path) -> int:
    """Return the number of environment steps that a saved policy was trained for."""
    with reading(path):
        return int(read_header(path)["steps"])
