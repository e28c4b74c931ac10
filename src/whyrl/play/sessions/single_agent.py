"""One episode of a one-player environment in the terminal, and in a window where there can be one."""

import contextlib
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.catalog import action_names
from whyrl.config.files import parse_assignments
from whyrl.core.errors import InputError, join_truncated, short_repr
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.tree import leaves, unflatten
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.evaluation.episode_limit import with_time_limit
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.video import VideoRecorder
from whyrl.play.terminal import Quit, Terminal, parse_move
from whyrl.players.baselines import Retracing, ScriptedPlayer
from whyrl.rollout.episodes import Player, play_single

_MOST_LISTED = 20


class SingleAgentSession:
    """With no `player`, a person types the actions."""

    def __init__(self, eval_setup: EvalSetup, player: Player | None, terminal: Terminal) -> None:
        self._eval_setup, self._player, self._terminal = eval_setup, player, terminal
        self._seed = derive_seed(eval_setup.settings.seed, "evaluate")
        self._last_name = ""
        self._actions: list[Any] = []

    def play(self) -> dict[str, Any]:
        env_factory, total, finished = self._eval_setup.env_factory, 0.0, True
        with contextlib.closing(CheckedEnv(with_time_limit(env_factory))) as copy:
            try:
                for observation, reward in play_single(copy, self, seed=self._seed):
                    total += reward
                    self._tell(copy, observation, reward, total)
            except Quit:
                finished = False
        if finished and self._player and self._terminal.is_interactive:
            camera = VideoRecorder(env_factory, self._eval_setup.env_spaces.observations)
            camera.show(Retracing(self._actions), seed=self._seed, title=f"whyrl: {env_factory.name}")
        steps = len(self._actions)
        cut_off = finished and not copy.terminated
        ending = ", cut off by a time limit" if cut_off else "" if finished else ", left unfinished"
        verdict = f"Return {total:.6g} in {steps:,} steps{ending}."
        return {
            "finished": finished,
            "cut_off": cut_off,
            "returns": [total],
            "steps": steps,
            "verdict": verdict,
        }

    def reset(self) -> None:
        if self._player:
            self._player.reset()

    def act(self, observation: Any, action_mask: Any = None, *, position: Any = None) -> Any:
        names = self._action_names(observation, action_mask, position)
        player = self._player
        action = player.act(observation, action_mask, position=position) if player else self._ask(names)
        self._actions.append(action)
        self._last_name = names[int(action)] if names else _compact(action)
        return action

    def _action_names(self, observation: Any, mask: Any, position: Any) -> dict[int, str]:
        """Of the legal actions, if the space is Discrete."""
        env_factory, actions = self._eval_setup.env_factory, self._eval_setup.env_spaces.actions
        if not isinstance(actions.space, spaces.Discrete):
            return {}
        legal = (np.flatnonzero(actions.encode_mask(mask)) + actions.space.start).tolist()
        if (
            env_factory.game
            and (located := env_factory.game.position_from(observation, mask, position)) is not None
        ):
            return {action: env_factory.game.action_name(located, action) for action in legal}
        names, first = action_names(self._eval_setup.declared_variables), int(actions.space.start)
        is_named = len(names) == actions.space.n
        return {action: names[action - first] if is_named else str(action) for action in legal}

    def _tell(self, copy: CheckedEnv, observation: Any, reward: float, total: float) -> None:
        game, line = self._eval_setup.env_factory.game, "start"
        if self._actions:
            line = f"step {len(self._actions):<4} {self._last_name}  reward {reward:.4g}  return {total:.6g}"
        if game and (position := game.position_from(observation, copy.mask, copy.position())) is not None:
            self._terminal.print(line)
            self._terminal.print_markup(game.show(position))
        else:
            self._terminal.print(f"{line}  sees {_compact(observation)}")

    def _ask(self, names: dict[int, str]) -> Any:
        actions = self._eval_setup.env_spaces.actions
        choices = [name if name == str(action) else f"{action} {name}" for action, name in names.items()]
        while True:
            text = self._terminal.ask(
                f"action ({join_truncated(choices, limit=_MOST_LISTED) or actions.space})> "
            )
            for spelling in (names, {action: str(action) for action in names}):
                if (action := parse_move(text, spelling)) is not None:
                    return action
            if not names:
                with contextlib.suppress(InputError):
                    return _member(text, actions)
            self._terminal.print(f"{short_repr(text)} is not a legal action.", style="red")


def _member(text: str, actions: ActionLayout) -> Any:
    """Typed as a setting's value is: 1.5, [0, 2] or {"valve": 1}."""
    typed = parse_assignments([f"action={text}"])["action"]
    ScriptedPlayer(lambda _: typed, actions).act(None)  # It refuses what is outside the space.
    parts = (leaf.extract(typed, "action").astype(leaf.space.dtype)[()] for leaf in leaves(actions.space))
    return unflatten(actions.space, parts)


def _compact(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_compact(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(_compact, value)) + ")"
    if isinstance(value, str):
        return short_repr(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":  # such as the absent edges of a graph
        return short_repr(value)
    if array.size > 16:
        return f"an array of {'x'.join(map(str, array.shape))}"
    return " ".join(f"{number:.3g}" for number in array.ravel().tolist())
