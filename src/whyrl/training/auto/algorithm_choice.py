"""The rules by which `auto` chooses an algorithm. They read what the environment does, never its name."""

import math
from collections.abc import Iterator

from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.task import TaskKind
from whyrl.envs.factory import EnvFactory

_MAX_Q_VALUES = 256  # Beyond this many combinations of actions, DQN seldom tries each.
_REPLAYS = "it replays the rare steps that earn a reward"


def candidates_for_game(env_factory: EnvFactory) -> list[Choice]:
    """Return the algorithms for a game, best first, or nothing if the environment has to be probed."""
    kind, game = env_factory.task.kind, env_factory.game
    if kind is TaskKind.REPEATED_MATRIX_GAME:
        return [_algorithm("attention-dqn", "the game repeats, so past moves predict the opponent's next")]
    if kind is TaskKind.TURN_BASED_GAME:
        return [
            _algorithm("alphazero", "two players take turns, and a search can use the game's rules"),
            _algorithm("muzero", "two players take turns"),
        ]
    if game is not None and not game.is_unpredictable:
        return [_algorithm("alphazero", "it is a puzzle, and a search can use its rules")]
    if env_factory.is_natively_vectorized:
        return [_algorithm("dqn", "it is a video game with discrete actions"), _algorithm("ppo", "it fits")]
    return []


def candidates_for_profile(env_spaces: Spaces, profile: EnvProfile) -> Iterator[Choice]:
    """Yield the algorithms for a single agent, best first."""
    actions, speed = env_spaces.actions, profile.describe_speed()
    is_discrete = not actions.num_continuous and math.prod(actions.discrete_sizes.tolist()) <= _MAX_Q_VALUES
    if not is_discrete and actions.why_not_bounded_continuous():
        yield _algorithm("ppo", f"it alone takes these actions ({actions.describe()})")
        return
    off_policy = "dqn" if is_discrete else "sac"
    fallback = _algorithm("ppo", "it depends less on learning the right values")
    if env_spaces.has_goals:
        yield _algorithm(off_policy, "the observation has a goal, which a replay buffer can relabel")
        yield fallback
    elif is_discrete and profile.is_slow:
        yield _algorithm("dqn", f"the actions are discrete and {speed}, so steps are worth replaying")
        yield fallback
    elif is_discrete:
        yield _algorithm("ppo", f"the actions are discrete and {speed}, so new steps are cheap")
        yield _algorithm("dqn", _REPLAYS)
    elif env_spaces.observations.images and not profile.is_slow:
        yield _algorithm("ppo", "images make each update slow, and it needs the fewest updates")
        yield _algorithm("sac", _REPLAYS)
    else:
        yield _algorithm("sac", "every action is a number between two bounds")
        yield fallback


def _algorithm(name: str, reason: str) -> Choice:
    return Choice({"algorithm": name}, reason)
