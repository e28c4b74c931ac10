"""The macro actions in StarCraft II itself, through pysc2. It is tested only on a stand-in for the game."""

import os
import random
from types import ModuleType
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

from whyrl.core.errors import InputError, import_extra
from whyrl.envs.buildmarine import macros
from whyrl.envs.buildmarine.macros import BARRACKS, DEPOT, MARINE, NONE, WORKER, order_count

COMMAND_CENTRE, MINERALS, PATCHES = 18, 341, 8
UNIT_TYPES = {WORKER: 45, MARINE: 48, BARRACKS: 21, DEPOT: 19}
SCREEN, MINIMAP = 84, 64
_PRODUCERS = {
    WORKER: COMMAND_CENTRE,
    MARINE: UNIT_TYPES[BARRACKS],
    BARRACKS: UNIT_TYPES[WORKER],
    DEPOT: UNIT_TYPES[WORKER],
}
_ORDERS = {
    WORKER: "Train_SCV_quick",
    MARINE: "Train_Marine_quick",
    BARRACKS: "Build_Barracks_screen",
    DEPOT: "Build_SupplyDepot_screen",
}
_SITES = {
    BARRACKS: [(25, 10), (25, 50), (35, 10), (35, 50), (50, 9), (50, 23), (50, 37), (50, 51)],
    DEPOT: [(x, y) for x in (60, 67, 74, 81) for y in range(15, 58, 7)],
}


def import_pysc2(module: str) -> ModuleType:
    """Import and return a module of pysc2, working around two faults of version 4.0.0.

    It shuffles its colours with an argument that Python 3.11 dropped, and its protobuf files are out of date.
    """
    os.environ.setdefault("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        with mock.patch.object(random, "shuffle", lambda items, *_: random.Random(0).shuffle(items)):
            return import_extra(f"pysc2.{module}", extra="sc2", purpose="backend=sc2")
    except TypeError as error:
        if "Descriptors" not in str(error):
            raise
        raise InputError(
            "pysc2 needs protobuf's Python implementation, and another is loaded already. Set "
            "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python before starting."
        ) from None


class StarCraftEnv(gymnasium.Env):
    """The Build Marines mini-game, played in StarCraft II by macro actions."""

    variables = macros.VARIABLES

    def __init__(self, visualize: bool = False) -> None:
        self.observation_space, self.action_space = macros.OBSERVATION_SPACE, macros.ACTION_SPACE
        self._sc2, self._calls = import_pysc2("env.sc2_env"), import_pysc2("lib.actions").FUNCTIONS
        self._visualize, self._ticks = visualize, 0
        self._game: Any = None
        self._timestep: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Start an episode. A seed relaunches the game, since pysc2 takes a seed only at launch."""
        super().reset(seed=seed)
        # Resetting the map does not bring back a mineral patch that is gone.
        if self._game and (seed is not None or len(self._units(MINERALS)) != PATCHES):
            self.close()
        self._game = self._game or self._launch(seed)
        self._timestep, self._ticks = self._game.reset()[0], 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Run one macro action to its end. The reward is the number of new marines."""
        action, before = int(action), self._observe()
        if action != NONE:
            self._order(action, before)
        if self._timestep.observation.player.idle_worker_count:
            self._tick(self._calls.select_idle_worker("select_all"))
            if patches := self._units(MINERALS):
                patch = patches[self.np_random.integers(len(patches))]
                self._tick(self._calls.Harvest_Gather_screen("now", _point(patch)))
        for _ in range(macros.WAIT_TICKS):
            self._tick()
        while action != NONE and self._in_progress(action) and not self._timestep.last():
            self._tick()
        after, terminated = self._observe(), self._ticks >= macros.LAST_TICK or bool(self._timestep.last())
        return after, float(after[1] - before[1]), terminated, False, {}

    def close(self) -> None:
        """Quit the game."""
        if self._game:
            self._game.close()
        self._game = None

    def _launch(self, seed: int | None) -> Any:
        sc2, flags = self._sc2, import_extra("absl.flags", extra="sc2", purpose="backend=sc2").FLAGS
        if not flags.is_parsed():
            flags(["whyrl"])
        sizes = sc2.Dimensions(screen=SCREEN, minimap=MINIMAP)
        try:
            return sc2.SC2Env(
                map_name="BuildMarines",
                players=[sc2.Agent(sc2.Race.terran)],
                agent_interface_format=sc2.AgentInterfaceFormat(
                    feature_dimensions=sizes, use_feature_units=True
                ),
                step_mul=8,
                game_steps_per_episode=0,
                random_seed=seed,
                visualize=self._visualize,
            )
        except Exception as error:
            raise InputError(
                f"StarCraft II did not start ({error}). It belongs in ~/StarCraftII or $SC2PATH, with the "
                "mini-games in Maps/mini_games. Without backend=sc2, whyrl's simulator runs."
            ) from error

    def _order(self, action: int, before: np.ndarray) -> None:
        """Select the units that produce the action's kind, and give them its orders."""
        _, _, barracks, depots, money, _ = map(int, before)
        producers = self._units(_PRODUCERS[action])
        self._tick(*[self._calls.select_point("select_all_type", _point(unit)) for unit in producers[:1]])
        count, order = order_count(action, money, barracks, depots), self._calls[_ORDERS[action]]
        if action in _SITES:
            sites = _SITES[action][barracks if action == BARRACKS else depots :]
            self._tick(*[order("now", site) for site in sites[:count]])
        else:
            self._tick(*[order("now")] * count)

    def _tick(self, *calls: Any) -> None:
        """Send calls to the game, or a no-op if there are none. Unavailable calls are dropped at no cost."""
        available = [call for call in calls if call.function in self._timestep.observation.available_actions]
        if not self._timestep.last() and (available or not calls):
            self._timestep = self._game.step([available or [self._calls.no_op()]])[0]
            self._ticks += 1

    def _in_progress(self, action: int) -> bool:
        if action in _SITES:
            return any(unit.build_progress < 100 for unit in self._units(UNIT_TYPES[action]))
        return any(unit.order_length > 0 for unit in self._units(_PRODUCERS[action]))

    def _units(self, unit_type: int) -> list[Any]:
        return [unit for unit in self._timestep.observation.feature_units if unit.unit_type == unit_type]

    def _observe(self) -> np.ndarray:
        counts = [len(self._units(unit_type)) for unit_type in UNIT_TYPES.values()]
        return np.array([*counts, self._timestep.observation.player.minerals, self._ticks], np.float32)


def _point(unit: Any) -> tuple[int, int]:
    return min(max(int(unit.x), 0), SCREEN - 1), min(max(int(unit.y), 0), SCREEN - 1)
