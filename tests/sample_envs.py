"""Environments as users write them: awkward, slow or broken."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

_UNSEEDED = np.random.default_rng()


class Walk(gymnasium.Env):
    """A noisy walk with actions -1, 0 and 1, that ends at a wall or is truncated after 12 steps."""

    observation_space = spaces.Box(-10, 10, (2,))
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, wall=3.0):
        self.wall = wall

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.position = 0, self.np_random.normal()
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        self.position += action + 0.3 * self.noise()
        return self.observe(), -abs(self.position), abs(self.position) > self.wall, self.time == 12, {}

    def noise(self):
        return self.np_random.normal()

    def observe(self):
        return np.array([self.position, self.time / 12], np.float32)


class ReusesItsArray(Walk):
    def __init__(self):
        super().__init__()
        self.obs = np.zeros(2, np.float32)

    def observe(self):
        self.obs[:] = super().observe()
        return self.obs


class IgnoresItsSeed(Walk):
    def noise(self):
        return _UNSEEDED.normal()


class MaskedWalk(Walk):
    def action_masks(self):
        return np.array([self.position > -1, self.time % 2 == 0, self.position < 1])

    def step(self, action):
        assert self.action_masks()[action + 1], "an illegal action"
        return super().step(action)


class RewindableWalk(MaskedWalk):
    def snapshot(self):
        return self.time, self.position, self.np_random.bit_generator.state

    def restore(self, snapshot):
        self.time, self.position, self.np_random.bit_generator.state = snapshot


class ForgetsItsDice(RewindableWalk):
    """Its restore() leaves out the state of the random generator."""

    def restore(self, snapshot):
        self.time, self.position, _ = snapshot


class NoWayOut(Walk):
    """From its eighth step on, no action is legal."""

    def action_masks(self):
        return [self.time < 8] * 3

    def __init__(self):
        super().__init__(wall=100)


class Chatty(Walk):
    """Its constructor prints, both from Python and straight to the file descriptor."""

    def __init__(self):
        super().__init__()
        print("hello from Python")
        os.write(1, b"hello from C\n")


class Slow(Walk):
    def step(self, action):
        time.sleep(0.003)
        return super().step(action)


class Faulty(Walk):
    """It fails at its `at`th step. With `pid_folder`, it writes its process id there just before."""

    def __init__(self, fault, at=20, pid_folder=None):
        super().__init__()
        self.fault, self.steps_left = fault, at
        self.pid_folder = pid_folder

    def step(self, action):
        if self.pid_folder and self.steps_left <= 5:
            Path(self.pid_folder, str(os.getpid())).touch()
        observation, reward, *rest = super().step(action)
        self.steps_left -= 1
        if self.steps_left == 0:
            match self.fault:
                case "raise":
                    raise ZeroDivisionError("the valve is stuck")
                case "exit":
                    os._exit(7)
                case "hang":
                    time.sleep(600)
                case "observation":
                    observation[1] = np.nan
                case "reward":
                    reward = float("nan")
        return observation, reward, *rest


class Counter(gymnasium.Env):
    """It observes its step count, and ends after three steps, by truncation if `truncates`."""

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, truncates=False):
        self.truncates = truncates

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        done = self.count == 3
        return (
            np.full(1, self.count, np.float32),
            1.0,
            done and not self.truncates,
            done and self.truncates,
            {},
        )


class Endless(Counter):
    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, False, {}


class AnySpaces(gymnasium.Env):
    """It observes random members of any space, and asserts that each action is in its space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        return self.observe(), float(self.np_random.random()), self.time == 7, False, {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


def everything():
    """Return an environment with images and nested spaces of every kind."""
    observation_space = spaces.Dict(
        {
            "camera": spaces.Box(0, 255, (9, 7, 3), np.uint8),
            "depth": spaces.Box(0.0, 5.0, (2, 5, 5)),
            "plant": spaces.Dict(
                {"kelvin": spaces.Box(250, 350, (2,), np.float64), "mode": spaces.Discrete(3, start=1)}
            ),
            "panel": spaces.Tuple([spaces.MultiBinary(3), spaces.MultiDiscrete([2, 4])]),
        }
    )
    action_space = spaces.Dict(
        {
            "valve": spaces.Box(np.float32([0, -5]), np.float32([1, 20])),
            "gear": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
        }
    )
    return AnySpaces(observation_space, action_space)


class OldStep(Walk):
    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, info


class OldReset(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class ResetWithoutSeed(Walk):
    def reset(self):
        return super().reset()


class WrongShape(Walk):
    observation_space = spaces.Box(-10, 10, (3,))


class MissingKey(Walk):
    observation_space = spaces.Dict({"position": spaces.Box(-10, 10, ()), "speed": spaces.Box(-1, 1, ())})

    def observe(self):
        return {"position": self.position}


class ShortMask(Walk):
    def action_masks(self):
        return [1, 1]


class ListReward(Walk):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, [reward, reward], *rest


class TextSpace(Walk):
    observation_space = spaces.Text(5)


class NarrowBounds(Walk):
    observation_space = spaces.Box(0, 0.01, (2,))


class RenderBreaks(Walk):
    def render(self):
        if self.time > 0:
            raise RuntimeError("the camera fell off")
        return np.zeros((8, 8, 3), np.uint8)


def lean_home(observation, action_mask):
    """Return the action that moves a Walk toward 0."""
    assert action_mask is None
    return -int(np.sign(observation[0]))


class Drift(gymnasium.Env):
    """A point whose velocity is the action, with noise. It earns more near the origin."""

    observation_space, action_space = spaces.Box(-99, 99, (2,)), spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = self.np_random.normal(size=2), 0
        return self.position.astype(np.float32), {}

    def step(self, action):
        self.position, self.time = self.position + action + 0.1 * self.np_random.normal(size=2), self.time + 1
        return (
            self.position.astype(np.float32),
            -float(np.abs(self.position).sum()),
            False,
            self.time == 11,
            {},
        )
