"""Probe environments: a ladder of tiny tasks with known answers, each needing one more ability than the last.

The lowest rung that an agent fails points to the part of it that is broken. Every rung's discount is 0.9.
"""

from dataclasses import dataclass, field

import gymnasium
import numpy as np
from gymnasium import spaces

GAMMA = 0.9


def at(*values):
    """Return an observation with the given entries."""
    return np.array(values, np.float32)


class Probe(gymnasium.Env):
    """The base of the probes. A subclass overrides `see`, the observation, and `earn`, the result of a step.

    `cue` is a coin toss that is made for each episode.
    """

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(2))
        return self.see(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, terminated, truncated = self.earn(action)
        self.time += 1
        return self.see(), reward, terminated, truncated, self.info()

    def see(self):
        return at(0)

    def info(self):
        return {}

    def snapshot(self):
        return self.time, self.cue

    def restore(self, snapshot):
        self.time, self.cue = snapshot


class ConstantReward(Probe):
    """One step with a reward of 1: the value loss and the optimiser work."""

    def earn(self, action):
        return 1.0, True, False


class RewardIsSeen(Probe):
    """One step whose reward is the observation: the value depends on the observation."""

    def see(self):
        return at(2 * self.cue - 1)

    def earn(self, action):
        return 2.0 * self.cue - 1, True, False


class RewardComesLater(Probe):
    """A reward of 1 on the third step: discounting works."""

    def see(self):
        return at(self.time / 3)

    def earn(self, action):
        return float(self.time == 2), self.time == 2, False


class TimeLimit(Probe):
    """The same observation and a reward of 1 for ever, cut off at step 5."""

    def __init__(self, pretend_it_ends=False):
        self.pretend_it_ends = pretend_it_ends

    def earn(self, action):
        is_over = self.time == 4
        return 1.0, is_over and self.pretend_it_ends, is_over


class Bandit(Probe):
    """One step in which one action pays: the policy learns."""

    action_space = spaces.Discrete(3, start=-1)

    def earn(self, action):
        return float(action == -1), True, False


class MatchTheCue(RewardIsSeen):
    """One step in which the observed action pays: the policy depends on the observation."""

    def earn(self, action):
        return float(action == self.cue), True, False


class Patience(Probe):
    """Action 0 takes 0.3 now. Action 1, twice, leads to 1."""

    def see(self):
        return at(self.time / 2)

    def earn(self, action):
        return (0.3, True, False) if action == 0 else (float(self.time), self.time == 1, False)


class ForbiddenPrize(Probe):
    """Half the episodes begin in the last state, where action 2 pays 10.

    The rest begin a step earlier, and find that action illegal when they arrive. A target that ignores the
    action mask values their start at 9, not 0.9.
    """

    action_space = spaces.Discrete(3)

    def see(self):
        return at(self.cue or self.time)

    def info(self):
        return {"action_mask": np.array([1, 1, self.cue], np.int8)}

    def earn(self, action):
        assert self.info()["action_mask"][action], "an illegal action"
        is_last = bool(self.cue or self.time)
        reward = (0.0, 1.0, 10.0)[action] if is_last else 0.0
        return reward, is_last, False


class RememberTheCue(Probe):
    """The action that pays on the second step is observed only on the first."""

    def see(self):
        return at(2 * self.cue - 1 if self.time == 0 else 0)

    def earn(self, action):
        return float(self.time == 1 and action == self.cue), self.time == 1, False


class CueOnAHugeOffset(MatchTheCue):
    """In float32, 1e9 and 1e9 + 1 are the same number."""

    observation_space = spaces.Dict(
        {
            "plant": spaces.Dict({"pressure": spaces.Box(0, 2e9, (), np.float64)}),
            "kelvin": spaces.Box(0, 400, (1,)),
        }
    )

    def see(self):
        return {"plant": {"pressure": 1e9 + self.cue}, "kelvin": at(300)}


class CueInAnImage(MatchTheCue):
    """The action that pays is the bright half of an image."""

    observation_space = spaces.Box(0, 255, (6, 6, 3), np.uint8)

    def see(self):
        image = np.zeros((6, 6, 3), np.uint8)
        image[:, 3 * self.cue : 3 * self.cue + 3] = 255
        return image


class HitTheCorner(Probe):
    """The best action lies on the upper bound of one dimension and the lower bound of the other."""

    action_space = spaces.Box(at(0, -5), at(1, 20))

    def earn(self, action):
        return float(action[0] - (action[1] + 5) / 25), True, False


def with_continuous_action(probe, **arguments):
    """Return a probe whose discrete actions are equal intervals of one continuous action."""
    env = probe(**arguments)
    if not isinstance(space := env.action_space, spaces.Discrete):
        return env
    return gymnasium.wrappers.TransformAction(
        env, lambda action: space.start + min(int(action[0] * space.n), space.n - 1), spaces.Box(0, 1, (1,))
    )


@dataclass(frozen=True)
class Rung:
    """A probe environment, its known answers, and what an agent needs to find them."""

    env: type
    best_return: float | None  # None where it depends on the cue
    values: list = field(default_factory=list)  # (observation, value) under the best policy
    steps: int = 1600  # of training
    settings: dict = field(default_factory=dict)
    tolerance: float = 0.05
    mask: list | None = None  # under which the values hold


LADDER = [
    Rung(ConstantReward, 1, [(at(0), 1)]),
    Rung(RewardIsSeen, None, [(at(-1), -1), (at(1), 1)]),
    Rung(RewardComesLater, 1, [(at(0), 0.81), (at(1 / 3), 0.9), (at(2 / 3), 1)], steps=3200),
    Rung(TimeLimit, 5, [(at(0), 10)], steps=6400),
    Rung(Bandit, 1, [(at(0), 1)]),
    Rung(MatchTheCue, 1, [(at(-1), 1), (at(1), 1)]),
    Rung(Patience, 1, [(at(0), 0.9)], steps=3200),
    # A critic does not see the mask, so it overrates the last state when a rollout ends on it.
    Rung(ForbiddenPrize, None, [(at(0), 0.9)], steps=3200, tolerance=0.5, mask=[1, 1, 0]),
    Rung(RememberTheCue, 1, steps=3200, settings={"frame_stack": 2}),
    Rung(CueOnAHugeOffset, 1),
    Rung(CueInAnImage, 1),
    Rung(HitTheCorner, 1),
]
