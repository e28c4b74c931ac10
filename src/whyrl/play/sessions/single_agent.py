"""One episode of a single-agent task in the terminal, replayed in a window if one can be opened."""

import contextlib
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.catalog.variables import action_names
from whyrl.config.files import parse_assignments
from whyrl.core.errors import InputError, join_truncated, short_repr
from whyrl.core.protocols import Policy
from whyrl.core.records import RawObservation, View
from whyrl.core.spaces.tree import leaves, unflatten
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.evaluation.episode_limit import with_time_limit
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.video import VideoRecorder
from whyrl.play.sessions.setup import SessionSetup
from whyrl.play.terminal import Quit, Terminal, parse_move
from whyrl.players.raw_actions import ReplayPolicy, as_raw_action
from whyrl.players.user_function import require_in_space
from whyrl.rollout.episodes import finish_episode

_MAX_ACTIONS_LISTED = 20
_MAX_NUMBERS_SHOWN = 16


def play_single_agent(setup: SessionSetup) -> dict[str, Any]:
    """Play one episode with a line of output for each step, and return its result."""
    player, terminal = setup.players[0], setup.terminal
    # A person needs the environment just as `random` does.
    eval_setup = EvalSetup(player or "random", setup.env, setup.env_args, {"seed": setup.seed or 0})
    policy: Policy = _HumanPolicy(eval_setup, terminal) if player is None else eval_setup.make_policy()
    episode_return, actions = 0.0, []
    with contextlib.closing(CheckedEnv(with_time_limit(eval_setup.env_factory))) as checked:
        env = eval_setup.single_env(checked)
        first_view = env.reset(eval_setup.first_seed)
        _print_step(eval_setup, terminal, checked, "start", first_view.raw)
        with contextlib.suppress(Quit):
            for view, _, step in finish_episode(env, policy, first_view):
                actions.append(env.last_action)
                episode_return += step.reward.item()
                names = _legal_action_names(eval_setup, view)
                name = names[int(env.last_action)] if names else _format_value(env.last_action)
                line = (
                    f"step {len(actions):<4} {name}  reward {step.reward[0]:.4g}  return {episode_return:.6g}"
                )
                _print_step(eval_setup, terminal, checked, line, step.raw)
    finished = env.has_ended
    if finished and player is not None and terminal.is_interactive:
        recorder = VideoRecorder(eval_setup.env_factory, eval_setup.env_spaces)
        title = f"whyrl: {eval_setup.env_factory.name}"
        recorder.show(ReplayPolicy(actions), seed=eval_setup.first_seed, title=title)
    cut_off = finished and not checked.terminated
    verdict = f"Return {episode_return:.6g} in {len(actions):,} steps"
    if cut_off:
        verdict += ", cut off by a time limit"
    elif not finished:
        verdict += ", left unfinished"
    return {
        "finished": finished,
        "cut_off": cut_off,
        "returns": [episode_return],
        "steps": len(actions),
        "verdict": f"{verdict}.",
    }


class _HumanPolicy:
    """Asks a person for each action: by name or number if the space is Discrete, and otherwise as a value."""

    def __init__(self, eval_setup: EvalSetup, terminal: Terminal) -> None:
        self._eval_setup, self._terminal = eval_setup, terminal

    def act(self, view: View) -> np.ndarray:
        space, names = self._eval_setup.env_spaces.actions.space, _legal_action_names(self._eval_setup, view)
        numbers = {action: str(action) for action in names}
        options = [name if name == str(action) else f"{action} {name}" for action, name in names.items()]
        prompt = f"action ({join_truncated(options, limit=_MAX_ACTIONS_LISTED) or space})> "
        while True:
            text = self._terminal.ask(prompt)
            for spelling in (names, numbers):
                if (action := parse_move(text, spelling)) is not None:
                    return as_raw_action(action)
            if not names:
                with contextlib.suppress(InputError):
                    return as_raw_action(_parse_action(text, space))
            self._terminal.print(f"{short_repr(text)} is not a legal action.", style="red")


def _legal_action_names(eval_setup: EvalSetup, view: View) -> dict[int, str]:
    """Return the name of each legal action, or nothing if the action is not one discrete choice."""
    space, game = eval_setup.env_spaces.actions.space, eval_setup.env_factory.game
    if not isinstance(space, spaces.Discrete) or eval_setup.env_spaces.actions.quantities:
        return {}
    assert view.raw is not None
    legal = (np.flatnonzero(view.legal[0]) + space.start).tolist()
    position = game.position_from(*view.raw) if game else None
    if game and position is not None:
        return {action: game.action_name(position, action) for action in legal}
    declared_names = action_names(eval_setup.declared_variables)
    if len(declared_names) != space.n:
        return {action: str(action) for action in legal}
    return {action: declared_names[action - int(space.start)] for action in legal}


def _print_step(
    eval_setup: EvalSetup, terminal: Terminal, checked: CheckedEnv, line: str, raw: RawObservation | None
) -> None:
    """Print a line about the latest step, with the board if there is one, and otherwise the observation."""
    assert raw is not None
    game = eval_setup.env_factory.game
    position = game.position_from(raw.observation, raw.action_mask, checked.position()) if game else None
    if game and position is not None:
        terminal.print(line)
        terminal.print_markup(game.show(position))
    else:
        terminal.print(f"{line}  sees {_format_value(raw.observation)}")


def _parse_action(text: str, space: Any) -> Any:
    """Return the member of `space` that is written like a setting's value: 1.5, [0, 2] or {"valve": 1}."""
    value = parse_assignments([f"action={text}"])["action"]
    require_in_space(value, space)
    # Indexing with () turns an array without axes into a scalar.
    parts = (leaf.extract(value, "action").astype(leaf.space.dtype)[()] for leaf in leaves(space))
    return unflatten(space, parts)


def _format_value(value: Any) -> str:
    """Return an observation or an action as short text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(_format_value, value)) + ")"
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":  # such as text, or the absent edges of a graph
        return short_repr(value)
    if array.size > _MAX_NUMBERS_SHOWN:
        return f"an array of {'x'.join(map(str, array.shape))}"
    return " ".join(f"{number:.3g}" for number in array.ravel().tolist())
