"""`whyrl.record`, which writes the steps of any player as a log."""

import contextlib
import itertools
import os
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.config import user_code
from whyrl.config.types import parse_int
from whyrl.core.errors import InputError, short_repr
from whyrl.core.protocols import Policy
from whyrl.core.records import View
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.observed_variables import StateVariables
from whyrl.core.task import TaskKind
from whyrl.data.logs import limits
from whyrl.data.logs.matching import logged_action_names, variables_of
from whyrl.data.logs.writer import require_column_names, require_log_format, write_log
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.evaluation.setup import EvalSetup
from whyrl.players.noisy import add_noise
from whyrl.players.raw_actions import as_raw_action, to_env_action
from whyrl.rollout.episodes import play_episode
from whyrl.runs.files import atomic_write, require_writable
from whyrl.runs.players import PlayerLike, limit_threads_for, load_player
from whyrl.system.memory import require_memory


@dataclass(frozen=True)
class Recording:
    """The result of `whyrl.record`. It can be passed wherever the log's path can.

    Attributes:
        path: The log.
        steps: Its number of rows.
        episodes: The number of episodes that ended within it.
        mean_return: Their mean return, or None if there are none.
    """

    path: Path
    steps: int
    episodes: int
    mean_return: float | None

    def __fspath__(self) -> str:
        return str(self.path)


@user_code.temporary_import_paths()
def record(
    player: PlayerLike,
    env: object = None,
    *,
    steps: int,
    out: str | os.PathLike[str],
    noise: float = 0.0,
    env_args: Mapping[str, Any] | None = None,
    seed: int = 0,
    max_episode_steps: int | None = None,
    allow_import: bool = False,
) -> Recording:
    """Play some steps, and write them as a log that every command can read with no flags.

    Args:
        player: Any player that `evaluate` takes.
        env: The environment. For an agent, the default is the one that it was trained on.
        steps: The number of rows.
        out: A new .csv or .parquet file.
        noise: The chance of a random discrete action, and the std of the noise on a continuous one, where 1
            is half of its range.
        env_args: Arguments of the environment's constructor.
        seed: Seeds the episodes and the noise.
        max_episode_steps: Truncates episodes after this many steps.
        allow_import: Whether to import the code that an agent's policy file names.
    """
    steps, path = parse_int(steps, name="steps"), Path(out)
    if not (isinstance(noise, int | float) and 0 <= noise <= 1):
        raise InputError(f"noise should be between 0 and 1, not {short_repr(noise)}.")
    require_log_format(path)
    if path.exists():
        raise InputError(f"This would overwrite {path}. Choose another --out.")
    require_writable(path, is_folder=False)
    overrides = {"seed": seed} | (
        {} if max_episode_steps is None else {"max_episode_steps": max_episode_steps}
    )
    loaded = load_player(player, allow_import=allow_import)
    eval_setup = EvalSetup(loaded, env, env_args or {}, overrides, allow_import=allow_import)
    with contextlib.closing(eval_setup.env_factory), limit_threads_for(loaded):
        if (kind := eval_setup.env_factory.task.kind) is not TaskKind.SINGLE_AGENT:
            raise InputError(f"A log holds the steps of a single agent, and this is a {kind.value}.")
        table, returns = _play(eval_setup, steps, noise)
    with atomic_write(path) as temporary:
        write_log(table, temporary, path.suffix)
    return Recording(path, steps, len(returns), statistics.fmean(returns) if returns else None)


def _play(eval_setup: EvalSetup, steps: int, noise: float) -> tuple[dict[str, np.ndarray], list[float]]:
    """Return the columns of the log, and the returns of the episodes that ended."""
    env_spaces, seed = eval_setup.env_spaces, derive_seed(eval_setup.settings.seed, "record")
    state, action = variables_of(env_spaces, eval_setup.declared_variables)
    state_names = [variable.name for variable in state]
    names = ["episode", *state_names, *logged_action_names(action), "reward", "terminated", "truncated"]
    names += [f"next_{name}" for name in state_names]
    require_column_names(names)
    try:
        limits.check_shape(steps, len(names))
    except ValueError as error:
        raise InputError(f"This log could not be read again: {error}.") from None
    require_memory(16 * steps * len(names), what=f"A log of {steps:,} steps", fix="Lower --steps.")

    layout = ObservationLayout(env_spaces.observations.space)
    rows = np.empty((steps, len(names)))
    returns = list[float]()
    variables, policy = StateVariables(layout), eval_setup.make_policy()
    if noise:
        policy = _NoisyPolicy(policy, ActionLayout(env_spaces.actions.space), env_spaces.actions, noise, seed)

    def read(observation: Any) -> np.ndarray:
        return variables.read(layout.encode_batch([observation]))[0]

    with contextlib.closing(CheckedEnv(eval_setup.env_factory)) as checked:
        env = eval_setup.single_env(checked)
        episodes = (play_episode(env, policy, seed + episode) for episode in itertools.count())
        for row, (view, _, step) in zip(range(steps), itertools.chain.from_iterable(episodes), strict=False):
            assert view.raw is not None
            assert step.raw is not None
            is_cut = (step.truncated[0] or row == steps - 1) and not step.terminated[0]
            rows[row] = (
                *(len(returns), *read(view.raw.observation), *env_spaces.actions.flatten(env.last_action)),
                *(step.reward[0], step.terminated[0], is_cut, *read(step.raw.observation)),
            )
            if env.has_ended:
                returns.append(float(rows[row + 1 - checked.elapsed : row + 1, names.index("reward")].sum()))
    return dict(zip(names, rows.T, strict=True)), returns


class _NoisyPolicy:
    """Adds noise to a policy's actions. `plain` is their layout without any grid, which `own` may have."""

    def __init__(
        self, policy: Policy, plain: ActionLayout, own: ActionLayout, noise: float, seed: int
    ) -> None:
        self._policy, self._plain, self._own = policy, plain, own
        self._noise, self._rng = noise, np.random.default_rng(seed)

    def act(self, view: View) -> np.ndarray:
        assert view.raw is not None
        plain, chosen = self._plain, to_env_action(self._policy.act(view), self._own)
        action = plain.from_env_values(plain.flatten(chosen)[None])
        legal = plain.encode_mask(view.raw.action_mask)
        return as_raw_action(plain.decode(add_noise(plain, action, legal[None], self._noise, self._rng))[0])
