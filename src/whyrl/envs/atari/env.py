"""One Atari game on a single emulator, which renders in colour and has snapshots, and its factory."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.variables import Variables
from whyrl.envs.atari.protocol import ALE_TRAITS, PREFIX, AtariProtocol, EpisodeTracker, ale_module, find_game
from whyrl.envs.atari.vec_env import AtariVecEnv
from whyrl.envs.factory import EnvFactory, VecEnvOptions


class AtariEnv(gymnasium.Env):
    """An Atari game as a Gymnasium environment. Its frames match `AtariVecEnv`'s to within rounding."""

    def __init__(self, game: str, protocol: AtariProtocol, limit: int) -> None:
        ale, self._protocol, self._limit = ale_module(), protocol, limit
        self._rom, self._emulator = str(ale.roms.get_rom_path(game)), ale.ALEInterface()
        if not self._emulator.isSupportedROM(self._rom):
            raise InputError(f"The emulator has no one-player mode of {game}. Choose another game.")
        # Sticky actions are sampled in `step`, since a clone of the emulator leaves its last action out.
        self._emulator.setFloat("repeat_action_probability", 0.0)
        self._emulator.loadROM(self._rom)
        self._actions = (
            self._emulator.getLegalActionSet()
            if protocol.full_action_space
            else self._emulator.getMinimalActionSet()
        )
        self._noop = ale.Action.NOOP
        self._row_weights, self._column_weights = (
            _area_weights(side, protocol.size) for side in self._emulator.getScreenDims()
        )
        self.observation_space = gymnasium.spaces.Box(0, 255, (protocol.size,) * 2, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))
        self.variables = Variables(action={"action": [action.name.lower() for action in self._actions]})
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 60 / protocol.frame_skip}
        self.render_mode = "rgb_array"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Start a game after a random number of no-ops. A seed reloads the ROM."""
        super().reset(seed=seed)
        emulator = self._emulator
        if seed is not None:
            emulator.setInt("random_seed", seed % SEED_LIMIT)
            emulator.loadROM(self._rom)
        emulator.reset_game()
        for _ in range(self.np_random.integers(self._protocol.noop_max or 1)):
            emulator.act(self._noop)
        self._tracker = EpisodeTracker(
            self._protocol, self._actions, limit=self._limit, lives=np.array([emulator.lives()])
        )
        self._last_action = self._noop
        return self._resize(emulator.getScreenGrayscale()), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Repeat the action for `frame_skip` frames, and return the maximum of the last ones."""
        emulator, protocol, reward, screens = self._emulator, self._protocol, 0, []
        ale_action = self._actions[self._tracker.override_with_fire(np.array([action]))[0]]
        pooled_frames = 2 if protocol.max_pool else 1
        for frames_left in reversed(range(protocol.frame_skip)):
            if not (protocol.sticky and self.np_random.random() < protocol.sticky):
                self._last_action = ale_action
            reward += emulator.act(self._last_action)
            if frames_left < pooled_frames or emulator.game_over():
                screens.append(emulator.getScreenGrayscale())
            if emulator.game_over():
                break
        terminated, lives = emulator.game_over(), emulator.lives()
        _, truncated = self._tracker.update(np.array([reward]), np.array([lives]), np.array([terminated]))
        frame = self._resize(np.max(screens, 0))
        return frame, float(reward), terminated, bool(truncated[0]), {"lives": lives}

    def render(self) -> Any:
        """Return the screen in colour, [height, width, 3] uint8."""
        return self._emulator.getScreenRGB()

    def snapshot(self) -> Any:
        """Return the state of the emulator, the tracker, the sticky action and the random generator."""
        state, generator = self._emulator.cloneState(include_rng=True), self.np_random.bit_generator.state
        return state, copy.deepcopy(self._tracker), self._last_action, generator

    def restore(self, snapshot: Any) -> None:
        """Put the game back to a snapshot."""
        state, self._tracker, self._last_action, self.np_random.bit_generator.state = snapshot
        self._emulator.restoreState(state)

    def _resize(self, screen: np.ndarray) -> np.ndarray:
        resized = self._row_weights @ screen.astype(np.float32) @ self._column_weights.T
        return resized.round().astype(np.uint8)


def _area_weights(old_size: int, new_size: int) -> np.ndarray:
    """Return the weights [new_size, old_size] of area resampling: each old pixel's share of a new one."""
    edges, starts = np.linspace(0, old_size, new_size + 1)[:, None], np.arange(old_size)
    overlap = np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)
    return (overlap.clip(0) * new_size / old_size).astype(np.float32)


def env_factory(name: str, args: dict[str, Any], max_episode_steps: int | None) -> EnvFactory:
    """Return the factory of `atari:GAME`. Its vectorized form runs on ale-py's threaded emulators."""
    game, protocol = find_game(name.removeprefix(PREFIX)), AtariProtocol.from_env_args(args)
    limit = max_episode_steps or protocol.max_episode_steps

    def vectorize(_factory: EnvFactory, _spaces: Spaces, options: VecEnvOptions) -> AtariVecEnv:
        return AtariVecEnv(
            game, protocol, limit=limit, num_envs=options.num_envs, threads=options.num_threads
        )

    constructor = partial(AtariEnv, game, protocol, limit)
    traits = replace(
        ALE_TRAITS, is_deterministic=not protocol.sticky, start_is_observed=True, renders_observation=True
    )
    return EnvFactory(
        name, constructor, {}, limit, vectorize=vectorize, traits=traits, is_natively_vectorized=True
    )
