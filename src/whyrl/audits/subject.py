"""Identifies the audited player: its name, its fingerprint, and the commands that play it again."""

import contextlib
import inspect
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.audits.context import AuditContext
from whyrl.config import user_code
from whyrl.envs.inspection.fingerprint import source_digests
from whyrl.players.predict_function import PredictFunction
from whyrl.runs.players import LoadedPlayer, PlayerLike
from whyrl.runs.policy_fingerprint import fingerprint_of, policy_fingerprint
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of
from whyrl.simulation.episodes import Script
from whyrl.system import shell

_FINGERPRINT_STEPS = 200


def name_of(given: object, loaded: object) -> str:
    """Return the name of a player or an environment for a command, as a relative path if possible."""
    if isinstance(loaded, TrainedAgent) and not isinstance(given, str | os.PathLike):
        given = saved_policy_of(loaded).path or "AGENT"
    if not isinstance(given, str | os.PathLike):
        name, file = getattr(given, "__qualname__", ""), None
        with contextlib.suppress(TypeError):
            file = inspect.getsourcefile(given)  # type: ignore[arg-type]
        if not (file and name.isidentifier()):
            return f"FILE.py:{name if name.isidentifier() else type(given).__name__}"
        given = f"{file}:{name}"
    text = os.fspath(given)
    if Path(text).is_absolute():
        with contextlib.suppress(ValueError):  # On Windows, no relative path leads to another drive.
            text = os.path.relpath(text)
    return f"./{text}" if text.startswith("-") else text


def replay_command(
    command: str,
    eval_seed: int,
    varied: Mapping[str, float],
    *,
    player: str,
    env: str | None,
    env_args: Mapping[str, Any],
    max_episode_steps: int | None,
) -> str:
    """Return the line that runs `whyrl eval` or `whyrl explain` on one episode."""
    words = ["whyrl", command, player, *(["--env", env] if env else [])]
    for key, value in (*env_args.items(), *varied.items()):
        words += ["--env-arg", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    if max_episode_steps:
        limit = str(max_episode_steps)
        words += (
            ["--max-episode-steps", limit] if command == "eval" else ["--set", f"max_episode_steps={limit}"]
        )
    return shell.join([*words, "--seed", str(eval_seed)])


def first_actions(context: AuditContext) -> np.ndarray:
    """Return the values of the player's first actions in one episode."""
    (trace,) = context.simulator.play([Script(0, max_steps=_FINGERPRINT_STEPS)], record=False)
    return context.vocabulary.actions.raw_values(trace.actions)


def fingerprint(given: PlayerLike, player: LoadedPlayer, act: Callable[[], np.ndarray]) -> str:
    """Return the digest of an agent's weights, or of a function's source and the actions that `act` gives."""
    if isinstance(player, TrainedAgent):
        return policy_fingerprint(saved_policy_of(player))
    if isinstance(player, str):
        return fingerprint_of(player, {})
    source: Any = source_digests(user_code.canonical(given)) if isinstance(given, str) else None
    with contextlib.suppress(OSError, TypeError):
        source = source or inspect.getsource(player)
    arrays = {}
    if isinstance(player, PredictFunction):
        arrays = player.weights()
    actions = act().astype(np.float16)  # so that rounding is ignored
    return fingerprint_of(source, arrays or {"actions": actions})
