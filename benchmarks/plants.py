"""Nine small plants, each with a delay, noise, a hidden disturbance and a poor controller.

whyrl's defaults for logs were tuned on `TUNED_ON` alone.
"""

import math
from collections import deque
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from whyrl import Variables


class Plant(gymnasium.Env):
    """A process whose first action takes `delay` steps to act. A subclass gives its physics."""

    variables: ClassVar[Variables]
    delay: ClassVar[int]
    idle: ClassVar[float]  # the delayed action before an episode begins
    episode_steps = 400

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (len(self.variables.state),), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Start from a random state."""
        super().reset(seed=seed)
        self.pipeline, self.time = deque([self.idle] * self.delay), 0
        self.hidden = self.np_random.normal()  # a disturbance with a std of 1, which no sensor shows
        self._begin()
        return np.array(self._readings()), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Advance by one sampling interval."""
        first, *others = np.ravel(action).tolist()
        self.pipeline.append(first)
        self.hidden = 0.97 * self.hidden + self.noise(math.sqrt(1 - 0.97**2))
        reward = self._advance(self.pipeline.popleft(), *others)
        self.time += 1
        return np.array(self._readings()), reward, False, self.time >= self.episode_steps, {}

    def noise(self, std: float) -> float:
        """Return Gaussian noise."""
        return self.np_random.normal(0, std)

    def sometimes(self, value: float, low: float, high: float, every: int) -> float:
        """Return `value`, or about once in `every` steps a new one."""
        return self.np_random.uniform(low, high) if self.np_random.random() < 1 / every else value


class Oven(Plant):
    """A burner heats an oven towards a set-point that changes. The load in the oven is hidden."""

    variables = Variables(["temperature", "setpoint"], action=["burner"])
    action_space, delay, idle = spaces.Box(0, 100, (1,)), 4, 45.0

    def _begin(self) -> None:
        self.temperature, self.setpoint = self.np_random.uniform(160, 240, 2)

    def _readings(self) -> list[float]:
        return [self.temperature + self.noise(0.3), self.setpoint]

    def _advance(self, burner: float) -> float:
        self.temperature += (
            0.24 * burner - 0.06 * (self.temperature - 20) - 0.8 * self.hidden + self.noise(0.3)
        )
        reward = -abs(self.temperature - self.setpoint) / 10 - burner / 500
        self.setpoint = self.sometimes(self.setpoint, 160, 240, 60)
        return reward

    @staticmethod
    def controller(observation: np.ndarray) -> list[float]:
        """Return the action of a timid proportional controller."""
        return [float(np.clip(40 + 0.25 * (observation[1] - observation[0]), 0, 100))]


class Tanks(Plant):
    """A pump fills a tank, which drains into a second one. Its level should be 1 m, and it leaks."""

    variables = Variables(["upper", "lower", "demand"], action=["pump"])
    action_space, delay, idle = spaces.Box(0, 12, (1,)), 2, 5.0

    def _begin(self) -> None:
        self.upper, self.lower = self.np_random.uniform(0.6, 1.4, 2)
        self.demand = self.np_random.uniform(3, 7)

    def _readings(self) -> list[float]:
        return [self.upper + self.noise(0.01), self.lower + self.noise(0.01), self.demand]

    def _advance(self, pump: float) -> float:
        between, outflow = (
            5 * math.sqrt(self.upper),
            (self.demand + 0.5 * self.hidden) * math.sqrt(self.lower),
        )
        self.upper = min(max(self.upper + 0.03 * (pump - between) + self.noise(0.005), 0), 4)
        self.lower = min(max(self.lower + 0.025 * (between - outflow) + self.noise(0.005), 0), 4)
        self.demand = self.sometimes(self.demand, 3, 7, 40)
        return -10 * (self.lower - 1) ** 2 - 0.01 * pump

    @staticmethod
    def controller(observation: np.ndarray) -> list[float]:
        """Return the action of a proportional controller that ignores the demand."""
        return [float(np.clip(5 + 2.5 * (1 - observation[1]), 0, 12))]


class Stockroom(Plant):
    """Pallets of 5 arrive three days after they are ordered. The mean demand drifts unseen."""

    variables = Variables(["stock", "sold"], action=["pallets"])
    action_space, delay, idle = spaces.Discrete(5), 3, 2

    def _begin(self) -> None:
        self.stock, self.sold = int(self.np_random.integers(5, 40)), 8

    def _readings(self) -> list[float]:
        return [self.stock, self.sold]

    def _advance(self, pallets: float) -> float:
        demand = int(self.np_random.poisson(8 * math.exp(0.25 * self.hidden)))
        available = min(self.stock + 5 * pallets, 100)
        self.sold = min(demand, available)
        self.stock = available - self.sold
        return -0.05 * self.stock - 0.6 * (demand - self.sold)

    @staticmethod
    def controller(observation: np.ndarray) -> int:
        """Return a large order whenever the stock is low, whatever is on its way."""
        return 4 if observation[0] < 22 else 0


class Reactor(Plant):
    """A reaction yields more when hot, and spoils above 365 K. The feed's strength is hidden."""

    variables = Variables(["concentration", "temperature"], action=["jacket", "feed"])
    action_space = spaces.Box(np.float32([290, 0.02]), np.float32([350, 0.2]))
    delay, idle = 2, 315.0

    def _begin(self) -> None:
        self.concentration, self.temperature = self.np_random.uniform((0.3, 325), (0.7, 345))

    def _readings(self) -> list[float]:
        return [self.concentration + self.noise(0.005), self.temperature + self.noise(0.3)]

    def _advance(self, jacket: float, feed: float) -> float:
        reacted = self.concentration * (1 - math.exp(-0.15 * math.exp((self.temperature - 350) / 25)))
        self.concentration += feed * (1 + 0.1 * self.hidden - self.concentration) - reacted
        self.temperature += (
            0.15 * (jacket - self.temperature) + feed * (330 - self.temperature) + 90 * reacted
        )
        self.temperature += self.noise(0.3)
        return 20 * reacted - 6 * feed - 0.15 * max(self.temperature - 365, 0)

    @staticmethod
    def controller(observation: np.ndarray) -> list[float]:
        """Return the action of a controller that holds a safe, cool temperature."""
        return [float(np.clip(322 + 0.5 * (345 - observation[1]), 290, 350)), 0.1]


class Room(Plant):
    """A heat pump warms a room to 21 degrees, at a price that varies. Draughts are hidden."""

    variables = Variables(["inside", "outside", "price"], action={"heat": ["off", "low", "high"]})
    action_space, delay, idle = spaces.Discrete(3), 3, 1

    def _begin(self) -> None:
        self.inside, self.outside, self.price = self.np_random.uniform((18, 0, 0.1), (23, 12, 0.5))

    def _readings(self) -> list[float]:
        return [self.inside + self.noise(0.05), self.outside + self.noise(0.1), self.price]

    def _advance(self, heat: float) -> float:
        self.inside += (
            0.45 * heat + 0.03 * (self.outside - self.inside) + 0.06 * self.hidden + self.noise(0.03)
        )
        self.outside += 0.02 * (6 - self.outside) + self.noise(0.5)
        reward = -self.price * heat**1.5 - 0.5 * max(abs(self.inside - 21) - 0.3, 0)
        self.price = self.sometimes(self.price, 0.1, 0.5, 25)
        return reward

    @staticmethod
    def controller(observation: np.ndarray) -> int:
        """Return the action of an on-off thermostat."""
        return 2 if observation[0] < 21 else 0


class Mill(Plant):
    """A paper machine, whose valve shows in the weight after six steps. A heavy sheet needs more steam."""

    variables = Variables(["weight", "moisture", "target"], action=["valve", "steam"])
    action_space = spaces.Box(np.float32([20, 1]), np.float32([80, 5]))
    delay, idle = 6, 50.0

    def _begin(self) -> None:
        self.weight, self.moisture, self.target = self.np_random.uniform((70, 5, 65), (90, 9, 95))

    def _readings(self) -> list[float]:
        return [self.weight + self.noise(0.3), self.moisture + self.noise(0.05), self.target]

    def _advance(self, valve: float, steam: float) -> float:
        self.weight += 0.3 * (1.6 * valve * (1 + 0.04 * self.hidden) - self.weight) + self.noise(0.3)
        self.moisture += 0.2 * (self.weight / 4 * math.exp(-0.35 * steam) - self.moisture) + self.noise(0.05)
        reward = -abs(self.weight - self.target) / 5 - 0.3 * (self.moisture - 7) ** 2 - 0.05 * steam
        self.target = self.sometimes(self.target, 65, 95, 80)
        return reward

    @staticmethod
    def controller(observation: np.ndarray) -> list[float]:
        """Return the actions of two weak proportional loops that know nothing of each other."""
        weight, moisture, target = observation
        return np.clip([50 + 0.3 * (target - weight), 2.6 + 0.2 * (moisture - 7)], (20, 1), (80, 5)).tolist()


class Dryer(Plant):
    """Hot air dries a belt of pasta, and a fan sweeps out the vapour. The wetness of the dough is hidden."""

    variables = Variables(["moisture", "air", "load"], action=["heater", "fan"])
    action_space = spaces.Box(np.float32([0, 10]), np.float32([60, 100]))
    delay, idle = 3, 30.0

    def _begin(self) -> None:
        self.moisture, self.air, self.load = self.np_random.uniform((10, 60, 0.7), (16, 80, 1.3))

    def _readings(self) -> list[float]:
        return [self.moisture + self.noise(0.1), self.air + self.noise(0.3), self.load]

    def _advance(self, heater: float, fan: float) -> float:
        self.air += 0.25 * (25 + 200 * heater / (80 + fan) - self.air) + self.noise(0.3)
        drying = 0.013 * (self.air - 20) * math.sqrt(fan / 50) / self.load
        self.moisture += 0.2 * ((25 + 0.8 * self.hidden) * math.exp(-drying) - self.moisture) + self.noise(
            0.05
        )
        reward = -abs(self.moisture - 12.5) - 0.01 * heater - 2e-5 * fan**2
        self.load = self.sometimes(self.load, 0.7, 1.3, 50)
        return reward

    @staticmethod
    def controller(observation: np.ndarray) -> list[float]:
        """Return the actions of a proportional heater that ignores the load, and of a constant fan."""
        return [float(np.clip(30 + 2 * (observation[0] - 12.5), 0, 60)), 50.0]


class Chlorinator(Plant):
    """A pump doses a varying flow of water, which should keep 1 mg/l. What the water consumes is hidden."""

    variables = Variables(["residual", "flow"], action=["dose"])
    action_space, delay, idle = spaces.Box(0, 800, (1,)), 5, 380.0

    def _begin(self) -> None:
        self.residual, self.flow = self.np_random.uniform((0.6, 140), (1.4, 260))

    def _readings(self) -> list[float]:
        return [self.residual + self.noise(0.02), self.flow + self.noise(2)]

    def _advance(self, dose: float) -> float:
        left = max(dose / self.flow - 0.8 * math.exp(0.15 * self.hidden), 0)
        self.residual += 0.2 * (left - self.residual) + self.noise(0.01)
        self.flow = self.sometimes(self.flow, 140, 260, 70)
        return -2 * max(1 - self.residual, 0) - max(self.residual - 1, 0) - dose / 5000

    @staticmethod
    def controller(observation: np.ndarray) -> list[float]:
        """Return the action of a weak proportional controller that ignores the flow."""
        return [float(np.clip(380 + 100 * (1 - observation[0]), 0, 800))]


class Servers(Plant):
    """Servers take two steps to start or stop, and each costs money. Part of the traffic is hidden."""

    variables = Variables(["queue", "traffic"], action=["servers"])
    action_space, delay, idle = spaces.Discrete(6, start=1), 2, 3

    def _begin(self) -> None:
        self.queue, self.traffic = self.np_random.uniform((0, 15), (30, 45))

    def _readings(self) -> list[float]:
        return [self.queue, self.traffic + self.noise(1)]

    def _advance(self, servers: float) -> float:
        arrivals = self.np_random.poisson(self.traffic * math.exp(0.1 * self.hidden))
        self.queue = min(max(self.queue + arrivals - servers * (10 + self.noise(0.5)), 0), 300)
        self.traffic = self.sometimes(self.traffic, 15, 45, 40)
        return -0.1 * servers - 0.02 * self.queue

    @staticmethod
    def controller(observation: np.ndarray) -> int:
        """Return a number of servers that follows the queue, and ignores the traffic."""
        return int(min(2 + observation[0] // 20, 6))


class WithHistory(gymnasium.Wrapper):
    """Shows an agent that trains in the simulator its last few readings, and every action still under way."""

    def __init__(self, plant: str) -> None:
        super().__init__(PLANTS[plant]())
        self.observation_space = spaces.Box(-np.inf, np.inf, self.reset()[0].shape, np.float64)

    def reset(self, **arguments: Any) -> tuple[np.ndarray, dict]:
        """Start an episode, whose history repeats its first reading."""
        observation, info = self.env.reset(**arguments)
        self.readings, self.actions = [observation] * 4, [self.env.idle] * (self.env.delay + 3)
        return np.concatenate([*self.readings, self.actions]), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Step the plant."""
        observation, *rest = self.env.step(action)
        self.readings = [observation, *self.readings[:-1]]
        self.actions = [np.ravel(action)[0], *self.actions[:-1]]
        return np.concatenate([*self.readings, self.actions]), *rest


PLANTS = {plant.__name__.lower(): plant for plant in Plant.__subclasses__()}
TUNED_ON = ("oven", "tanks", "stockroom", "reactor", "mill")
