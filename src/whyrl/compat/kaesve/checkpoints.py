"""Finds the whyrl policy that a ModelConfig's `load_folder_file` refers to."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from whyrl.catalog.environments import built_in_name
from whyrl.compat.kaesve.model_config import ModelConfig
from whyrl.core.errors import InputError, notice
from whyrl.runs.folder import RunFolder


def find_policy(config: ModelConfig, source: str, env: str, env_args: Mapping[str, Any]) -> Path:
    """Return the policy file of the newest run in the config's folder that has its algorithm and `env`.

    In kaesve/muzero that folder holds one model. Here it holds a run for each training with the config.
    """
    folder, file = config.args.load_folder_file or (config.args.checkpoint, "latest")
    if folder is None:
        raise InputError(f"{source} does not say where its model is. Give it args.load_folder_file.")
    if file.endswith(".safetensors"):
        return Path(folder, file)
    if file.lower().startswith("checkpoint_"):
        raise InputError(
            f"In {source}, replace {file} with a file from a run's policies folder: NAME.safetensors."
        )
    runs = list(_matching_runs(Path(folder), config.algorithm, env, env_args))
    if not runs:
        arguments = "".join(f", {key} {value}" for key, value in env_args.items())
        message = f"{source} names {folder}, which holds no {config.algorithm} run for {env}{arguments}."
        if any(Path(folder).glob("*.pth.tar*")):
            message += " Its TensorFlow weights cannot be read."
        raise InputError(f"{message} Train with this file first.")
    newest = max(runs, key=lambda run: run.latest_policy.stat().st_mtime_ns)
    policy = newest.default_policy if file.lower().startswith("best") else newest.latest_policy
    notice(f"{source} loads {policy}.")
    return policy


def _matching_runs(
    folder: Path, algorithm: str, env: str, env_args: Mapping[str, Any]
) -> Iterator[RunFolder]:
    for run in map(RunFolder, [folder, *sorted(folder.glob("*"))]):
        with contextlib.suppress(InputError):  # Not everything in the folder need be a run.
            settings, _ = run.read()
            same_env = (built_in_name(settings.env) or settings.env) == (built_in_name(env) or env)
            same_args = all(settings.env_args.get(key) == value for key, value in env_args.items())
            if settings.algorithm == algorithm and same_env and same_args and run.latest_policy.exists():
                yield run
