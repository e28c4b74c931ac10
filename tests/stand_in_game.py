"""A stand-in for StarCraft II that simulates Build Marines unit by unit, behind pysc2's interface.

It is also the naive reference for whyrl's simulator. pysc2 needs its own protobuf implementation, so this
runs as a script: it reads lists of actions as JSON, and prints the episodes that they give.
"""

import json
import sys
from dataclasses import dataclass
from unittest import mock

import numpy as np

from whyrl.envs.buildmarine.starcraft import StarCraftEnv, import_pysc2

sc2_env, mock_env, environment = (
    import_pysc2(f"env.{name}") for name in ("sc2_env", "mock_sc2_env", "environment")
)
actions, features, named, units = (
    import_pysc2(f"lib.{name}") for name in ("actions", "features", "named_array", "units")
)
CALLS, TERRAN = actions.FUNCTIONS, units.Terran
# For each call: who takes it, what it makes, its price, its ticks of work, and a builder's ticks of walking.
ORDERS = {
    CALLS.Train_SCV_quick.id: (TERRAN.CommandCenter, TERRAN.SCV, 50, 34, 0),
    CALLS.Train_Marine_quick.id: (TERRAN.Barracks, TERRAN.Marine, 50, 50, 0),
    CALLS.Build_Barracks_screen.id: (TERRAN.SCV, TERRAN.Barracks, 150, 130, 5),
    CALLS.Build_SupplyDepot_screen.id: (TERRAN.SCV, TERRAN.SupplyDepot, 100, 60, 10),
}


@dataclass
class Unit:
    kind: int
    place: tuple
    making: "Unit | None" = None
    ticks_left: int = 0  # of its work, or of its walk back
    walk: int = 0
    is_idle: bool = False
    is_finished: bool = True


class StandIn:
    seeds = []  # one for each launch

    def __init__(self, **options):
        mock_env.SC2TestEnv(**options)  # This checks the options as the real game would.
        self.features = features.Features(
            options["agent_interface_format"], map_size=sc2_env.Dimensions(64, 64).screen
        )
        StandIn.seeds.append(options["random_seed"])

    def reset(self):
        self.units = [Unit(units.Neutral.MineralField, (2, 10 + 4 * patch)) for patch in range(8)]
        self.units += [Unit(TERRAN.CommandCenter, (20, 30)), *(Unit(TERRAN.SCV, (10, 30)) for _ in range(12))]
        self.minerals, self.hundredths, self.selected = 50, 0, []
        return self.timesteps()

    def step(self, calls):
        available = self.available()
        for call in calls[0]:
            assert call.function in available, call
            self.features.transform_action(None, call, skip_available=True)  # checks its arguments
            self.execute(call)
        miners = sum(not (unit.ticks_left or unit.is_idle) for unit in self.all(TERRAN.SCV))
        self.hundredths += sum(35 if miner < 16 else 15 if miner < 24 else 0 for miner in range(miners))
        while self.hundredths >= 500:
            self.minerals, self.hundredths = self.minerals + 5, self.hundredths - 500
        for unit in [unit for unit in self.units if unit.ticks_left]:
            unit.ticks_left -= 1
            if unit.making and not unit.ticks_left:
                if unit.making.is_finished:  # A building has been on the map since it was begun.
                    self.units.append(unit.making)
                unit.making.is_finished, unit.making, unit.is_idle = True, None, unit.kind == TERRAN.SCV
        return self.timesteps()

    def execute(self, call):
        if call.function == CALLS.select_point.id:
            hit = next(unit for unit in self.units if unit.place == tuple(call.arguments[1]))
            self.selected = self.all(hit.kind)
        elif call.function == CALLS.select_idle_worker.id:
            self.selected = [unit for unit in self.units if unit.is_idle]
        elif call.function == CALLS.Harvest_Gather_screen.id:
            assert tuple(call.arguments[1]) in [unit.place for unit in self.all(units.Neutral.MineralField)]
            for unit in self.selected:
                unit.is_idle, unit.ticks_left = False, unit.walk
        elif call.function in ORDERS and self.can_order(call.function):
            _, kind, price, work, walk = ORDERS[call.function]
            producer = next(unit for unit in self.selected if not (unit.ticks_left or unit.is_idle))
            place = tuple(call.arguments[1]) if walk else (10, 30) if kind == TERRAN.SCV else (40, 70)
            producer.making, producer.ticks_left, producer.walk = (
                Unit(kind, place, is_finished=not walk),
                walk + work,
                walk,
            )
            self.minerals -= price
            if walk:
                assert place not in [unit.place for unit in self.units], "a site that is taken"
                self.units.append(producer.making)

    def can_order(self, order):
        producer, kind, price, _, walk = ORDERS[order]
        depots = sum(unit.is_finished for unit in self.all(TERRAN.SupplyDepot))
        in_training = sum(unit.making.is_finished for unit in self.units if unit.making)
        supply = len(self.all(TERRAN.SCV) + self.all(TERRAN.Marine)) + in_training
        return (
            any(unit.kind == producer for unit in self.selected)
            and self.minerals >= price
            and (walk or supply < min(200, 15 + 8 * depots))
            and (kind != TERRAN.Barracks or depots)
        )

    def all(self, kind):
        return [unit for unit in self.units if unit.kind == kind]

    def available(self):
        always = (CALLS.no_op, CALLS.select_point, CALLS.select_idle_worker, CALLS.Harvest_Gather_screen)
        return [call.id for call in always] + [order for order in ORDERS if self.can_order(order)]

    def timesteps(self):
        field, rows = features.FeatureUnit, np.zeros((len(self.units), len(features.FeatureUnit)), np.int64)
        rows[:, [field.unit_type, field.x, field.y, field.build_progress, field.order_length]] = [
            (unit.kind, *unit.place, 100 if unit.is_finished else 50, bool(unit.making))
            for unit in self.units
        ]
        player = named.NamedNumpyArray(np.zeros(len(features.Player), np.int64), features.Player)
        player.minerals, player.idle_worker_count = self.minerals, sum(unit.is_idle for unit in self.units)
        observation = named.NamedDict(
            player=player,
            feature_units=named.NamedNumpyArray(rows, [None, field]),
            available_actions=self.available(),
        )
        return [environment.TimeStep(environment.StepType.MID, 0, 1, observation)]

    def close(self):
        pass


def play(env, macro_actions):
    steps = [[env.reset(seed=0)[0].tolist(), 0, False]]
    for action in macro_actions:
        observation, reward, terminated, _, _ = env.step(action)
        steps.append([observation.tolist(), reward, terminated])
    return steps


if __name__ == "__main__":
    with mock.patch.object(sc2_env, "SC2Env", StandIn):
        game = StarCraftEnv()
        report = {"episodes": [play(game, macro_actions) for macro_actions in json.load(sys.stdin)]}
        StandIn.seeds.clear()
        for seed in (5, 6, None):
            game.reset(seed=seed)
        del game._game.units[0]
        game._timestep = game._game.timesteps()[0]
        game.reset()
        report["launches"] = StandIn.seeds
    with mock.patch.object(sc2_env, "SC2Env", mock_env.SC2TestEnv):
        report["in_pysc2s_mock"] = play(StarCraftEnv(), [1])
    print(json.dumps(report))
