"""One game on a plain emulator, which can be drawn in colour and rewound; and the recipe of a game."""

import copy
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.variables import Variables
from whyrl.envs.atari.protocol import PREFIX, AtariProtocol, EpisodeTracker, ale_module, find_game
from whyrl.envs.atari.vec_env import AtariVecEnv
from whyrl.envs.factory import EnvFactory, VecEnvOptions


class AtariEnv(gymnasium.Env):
    """It shows the frames that the threaded emulators do, give or take a shade in rounding."""

    def __init__(self, game: str, protocol: AtariProtocol, limit: int) -> None:
        ale, self._protocol, self._limit = ale_module(), protocol, limit
        self._rom, self._emulator = str(ale.roms.get_rom_path(game)), ale.ALEInterface()
        if not self._emulator.isSupportedROM(self._rom):
            raise InputError(f"The emulator has no one-player mode of {game}. Choose another game.")
        # Sticky actions are drawn in `step`, since a clone of the emulator leaves its last action out.
        self._emulator.setFloat("repeat_action_probability", 0.0)
        self._emulator.loadROM(self._rom)
        self._actions = (
            self._emulator.getLegalActionSet()
            if protocol.full_action_space
            else self._emulator.getMinimalActionSet()
        )
        self._noop = ale.Action.NOOP
        self._down, self._across = (
            _area_weights(side, protocol.size) for side in self._emulator.getScreenDims()
        )
        self.observation_space = gymnasium.spaces.Box(0, 255, (protocol.size,) * 2, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))
        self.variables = Variables(action={"action": [action.name.lower() for action in self._actions]})
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 60 / protocol.frame_skip}
        self.render_mode = "rgb_array"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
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
        return self._shrunk(emulator.getScreenGrayscale()), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        emulator, protocol, reward, screens = self._emulator, self._protocol, 0, []
        pressed = self._actions[self._tracker.override_with_fire(np.array([action]))[0]]
        for left in reversed(range(protocol.frame_skip)):
            if not (protocol.sticky and self.np_random.random() < protocol.sticky):
                self._last_action = pressed
            reward += emulator.act(self._last_action)
            if left <= protocol.max_pool or emulator.game_over():
                screens.append(emulator.getScreenGrayscale())
            if emulator.game_over():
                break
        over, lives = emulator.game_over(), emulator.lives()
        _, cut_off = self._tracker.update(np.array([reward]), np.array([lives]), np.array([over]))
        return self._shrunk(np.max(screens, 0)), float(reward), over, bool(cut_off[0]), {"lives": lives}

    def render(self) -> Any:
        return self._emulator.getScreenRGB()

    def snapshot(self) -> Any:
        state, generator = self._emulator.cloneState(include_rng=True), self.np_random.bit_generator.state
        return state, copy.deepcopy(self._tracker), self._last_action, generator

    def restore(self, snapshot: Any) -> None:
        state, self._tracker, self._last_action, self.np_random.bit_generator.state = snapshot
        self._emulator.restoreState(state)

    def _shrunk(self, screen: np.ndarray) -> np.ndarray:
        return (self._down @ screen.astype(np.float32) @ self._across.T).round().astype(np.uint8)


def _area_weights(old: int, new: int) -> np.ndarray:
    """[new, old]: the share of each new pixel that each old one covers."""
    edges, starts = np.linspace(0, old, new + 1)[:, None], np.arange(old)
    overlap = np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)
    return (overlap.clip(0) * new / old).astype(np.float32)


def env_factory(name: str, args: dict[str, Any], max_episode_steps: int | None) -> EnvFactory:
    """Return the factory of `atari:GAME`. Its vectorized form runs on ale-py's threaded emulators."""
    game, protocol = find_game(name.removeprefix(PREFIX)), AtariProtocol.from_env_args(args)
    limit = max_episode_steps or protocol.max_episode_steps

    def vectorize(_factory: EnvFactory, _spaces: Spaces, options: VecEnvOptions) -> AtariVecEnv:
        return AtariVecEnv(
            game, protocol, limit=limit, num_envs=options.num_envs, threads=options.num_threads
        )

    constructor = partial(AtariEnv, game, protocol, limit)
    return EnvFactory(name, constructor, {}, limit, vectorize=vectorize, is_natively_vectorized=True)
