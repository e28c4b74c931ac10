"""One game at a time as a Gymnasium environment, for checks, videos and scripted players."""

from functools import partial
from typing import Any

import gymnasium
import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.task import SINGLE_AGENT_TASK, TURN_BASED_TASK
from whyrl.envs.factory import EnvFactory
from whyrl.envs.games.game import Game
from whyrl.envs.games.vec_env import vectorize_rules


class GameEnv(gymnasium.Env):
    """A game as a Gymnasium environment. The caller moves for both players, and gets the mover's reward."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.observation_space, self.action_space = game.observation_space, game.action_space
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 2}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        """Start a game, and return its observation and `action_mask`."""
        if seed is None and self.game.chance:
            seed = int(self.np_random.integers(SEED_LIMIT))
        self._position = self.game.start([seed or 0])
        if self.game.chance:  # Reseeding `np_random` then changes the later throws, as in any environment.
            self.np_random = self.game.chance.generator(self._position)
        observed = self.game.observe(self._position)
        self._legal = observed.legal[0]
        return observed.observation[0], {"action_mask": self._legal}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Play a legal move for the player to move."""
        if not self._legal[action]:
            raise InputError(f"The action {action} is not legal here. Choose one that action_mask allows.")
        if self.game.chance:
            self._position, _ = self.game.chance.with_dice(self._position, self.np_random)
        self._position, reward = self.game.play(self._position, np.array([action]))
        observed = self.game.observe(self._position)
        self._legal = observed.legal[0]
        terminated = bool(observed.terminal[0])
        truncated = not terminated and bool(self.game.is_truncated(self._position)[0])
        return observed.observation[0], float(reward[0]), terminated, truncated, {"action_mask": self._legal}

    def snapshot(self) -> Any:
        """Return the current position in the game's own form."""
        return self.game.native_position(self._position)

    def render(self) -> Any:
        """Return a picture of the current position, or None if the game has none."""
        return self.game.render(self._position)


def game_factory(name: str, game: Game, max_episode_steps: int | None) -> EnvFactory:
    """Return the factory of a game, which is both played and searched by the game's rules."""
    return EnvFactory(
        name,
        partial(GameEnv, game),
        max_episode_steps=max_episode_steps or game.move_limit,
        vectorize=vectorize_rules,
        task=TURN_BASED_TASK if game.players == 2 else SINGLE_AGENT_TASK,
        image_layout=game.image_layout,
        game=game,
        rules=game,
        planning_rules=game,
    )
