"""Environments written with the habits of other libraries: masks, global generators, old APIs and more."""

import random
import threading
import time

import gymnasium
import numpy as np
from gymnasium import spaces

import whyrl


class Cue(gymnasium.Env):
    """Each of five steps pays `pay` for the action that names the sign of the observation."""

    observation_space, action_space, length = spaces.Box(-1, 1, (1,)), spaces.Discrete(2), 5

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, self.draw()
        return self.observe(), {}

    def step(self, action):
        reward = self.reward(action)
        self.time, self.cue = self.time + 1, self.draw()
        return self.observe(), reward, self.time >= self.length, False, {}

    def draw(self):
        return self.np_random.uniform(-1, 1)

    def observe(self):
        return np.float32([self.cue])

    def reward(self, action):
        return self.pay * float(action == (self.cue > 0))


class Salary(Cue):
    """Every episode returns five times `pay`."""

    def reward(self, action):
        return self.pay


class Gates(Cue):
    """One gate of three is open, as the observation's `action_mask` says. An illegal action raises."""

    observation_space = spaces.Dict(cue=spaces.Box(-1, 1, (1,)), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def observe(self):
        self.open = int(self.np_random.integers(3))
        return {"cue": super().observe(), "action_mask": np.eye(3, dtype=np.int8)[self.open]}

    def reward(self, action):
        assert action == self.open, "an illegal action"
        return 1.0


class NestedGates(Gates):
    observation_space = spaces.Dict(state=Gates.observation_space)

    def observe(self):
        return {"state": super().observe()}


class NumpyNoise(Cue):
    """It samples from NumPy's global generator."""

    def draw(self):
        return np.random.uniform(-1, 1)


class SeedsNumpy(NumpyNoise):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset()


class PythonNoise(Cue):
    def draw(self):
        return random.uniform(-1, 1)


class TorchNoise(Cue):
    def draw(self):
        import torch

        return 2 * torch.rand(()).item() - 1


class OwnGenerator(Cue):
    """It samples from a generator of its own, which ignores the seed of reset()."""

    def __init__(self):
        super().__init__()
        self.parts = {"sensor": np.random.default_rng(42)}

    def draw(self):
        return self.parts["sensor"].uniform(-1, 1)


class Alone(Salary):
    """Only one instance can be open at a time, like a simulator that holds a port."""

    is_open = False

    def __init__(self):
        super().__init__()
        if Alone.is_open:
            raise RuntimeError("the port is taken")
        Alone.is_open = True

    def step(self, action):
        assert Alone.is_open, "it has been closed"
        return super().step(action)

    def close(self):
        Alone.is_open = False


class GlobalClock(Salary):
    """All instances share one clock, like bindings to a C library with global state."""

    clock = [0]
    time = property(lambda self: self.clock[0], lambda self, value: self.clock.__setitem__(0, value))


class Locked(Salary):
    """It holds a lock, so it cannot be deep-copied."""

    def __init__(self, pay):
        super().__init__(pay)
        self.lock = threading.Lock()


class CopiedByArguments(Salary, gymnasium.utils.EzPickle):
    """A deep copy calls the constructor again, and so loses later edits."""

    def __init__(self):
        Salary.__init__(self)
        gymnasium.utils.EzPickle.__init__(self)


class DummyVecEnv:
    """The parts of Stable-Baselines3's DummyVecEnv that whyrl reads."""

    def __init__(self, env_fns):
        self.envs = [make() for make in env_fns]

    def step_wait(self):
        raise AssertionError

    step = reset = step_wait


class OldStyle:
    """The old Gym's API. The second step is truncated if the first action was 0, and else terminates."""

    observation_space, action_space = spaces.Box(0, 2, (2,)), spaces.Discrete(2)

    def seed(self, seed):
        self.noise = seed % 10 / 10

    def reset(self):
        self.actions = []
        return np.float32([0, self.noise])

    def step(self, action):
        self.actions.append(action)
        done = len(self.actions) == 2
        info = {"TimeLimit.truncated": True} if done and not self.actions[0] else {}
        return np.float32([len(self.actions), self.actions[0]]), 1.0, done, info


class Wears(Cue):
    """It stops paying after 1,500 steps in all, which no single episode shows."""

    used = 0

    def reward(self, action):
        self.used += 1
        return super().reward(action) if self.used < 1500 else 0.0


class Tosses(Cue):
    """Guess a coin that is tossed after the guess."""

    def reward(self, action):
        return float(action == self.np_random.integers(2))

    def snapshot(self):
        return self.time, self.cue, self.np_random.bit_generator.state

    def restore(self, snapshot):
        self.time, self.cue, self.np_random.bit_generator.state = snapshot


class NumpyTosses(NumpyNoise):
    def reward(self, action):
        return float(action == np.random.randint(2))

    def snapshot(self):
        return self.time, self.cue, np.random.get_state()

    def restore(self, snapshot):
        self.time, self.cue, state = snapshot
        np.random.set_state(state)


class TossedInAdvance(Tosses):
    """All its coins are tossed at reset, so a snapshot holds the future."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.coins = self.np_random.integers(2, size=self.length)
        return result

    def reward(self, action):
        return float(action == self.coins[self.time])

    def snapshot(self):
        return super().snapshot(), self.coins.copy()

    def restore(self, snapshot):
        super().restore(snapshot[0])
        self.coins = snapshot[1]


class PricesInAdvance(TossedInAdvance):
    """Like TossedInAdvance, with continuous observations that never repeat."""

    length = 20

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.time, self.cue, self.coins = 0, 0, self.np_random.uniform(-1, 1, self.length + 1)
        return self.observe(), {}

    def observe(self):
        return np.float32([self.coins[self.time]])

    def reward(self, action):
        return float(action * self.coins[self.time + 1])


class RewindableSalary(Tosses):
    reward = Salary.reward


class Hangs(Cue):
    """Its `at`th step never returns, and swallows every Exception. `how` is "sleep" or "spin"."""

    def __init__(self, how="sleep", at=1500):
        super().__init__()
        self.how, self.steps_left = how, at

    def step(self, action):
        self.steps_left -= 1
        while self.steps_left == 0:
            try:
                time.sleep(600 if self.how == "sleep" else 0)
            except Exception:
                continue
        return super().step(action)


class Long(Salary):
    """A Salary whose episodes last `length` steps."""

    def __init__(self, length):
        super().__init__()
        self.length = length


class Coin(gymnasium.Env):
    """One seed in four wins at its second step, and the others run out of time at the third."""

    observation_space = spaces.Dict(clock=spaces.Box(0, 3, (1,)), side=spaces.Discrete(4))
    action_space = spaces.Discrete(2)
    variables = whyrl.Variables(["time", "face"])

    def reset(self, *, seed=None, options=None):
        self.time, self.side = 0, seed % 4
        return {"clock": np.float32([0]), "side": self.side}, {"is_success": True}

    def step(self, action):
        self.time += 1
        has_won, is_late = self.time == 2 and self.side == 0, self.time == 3
        info = {"wear": 0.5, "note": "text"} | ({"is_success": True} if has_won else {})
        info |= {"prize": self.side} if has_won or is_late else {}
        return {"clock": np.float32([self.time]), "side": self.side}, 1.0, has_won, is_late, info
