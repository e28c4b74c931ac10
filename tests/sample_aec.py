"""Small PettingZoo environments as their users write them, both valid and unsupported."""

import numpy as np
from gymnasium import spaces
from gymnasium.utils import EzPickle
from pettingzoo import AECEnv


class Nim(AECEnv, EzPickle):
    """Take one or two of seven sticks, and whoever takes the last wins. Only taking one wins at the start.

    The observation is one array that is overwritten, and the mask is in the info.
    """

    metadata = {"name": "nim", "render_modes": ["ansi"]}
    possible_agents = ["ann", "bob"]

    def __init__(self, render_mode=None):
        EzPickle.__init__(self, render_mode)
        self.render_mode, self.observation = render_mode, np.zeros(1, np.float32)

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng, self.sticks, self.moves = np.random.default_rng(seed), 7, 0
        self.agents = list(self.possible_agents)
        self.agent_selection = self.agents[0]
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)

    @property
    def infos(self):
        return {agent: {"action_mask": np.int8([1, self.sticks > 1])} for agent in self.agents}

    def observe(self, agent):
        self.observation[0] = self.sticks
        return self.observation

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            raise ValueError("when an agent is dead, the only valid action is None")
        other = self.agents[1 - self.agents.index(mover)]
        self.sticks, self.moves = self.sticks - self.taken(action), self.moves + 1
        if self.sticks <= 0:
            self.rewards = dict(zip((mover, other), self.prizes(), strict=True))
            self.terminations = dict.fromkeys(self.agents, True)
        self.agent_selection = other

    def taken(self, action):
        return action + 1

    def prizes(self):
        return 1, -1

    def render(self):
        return "|" * self.sticks if self.render_mode else None


class WithDice(Nim):
    def taken(self, action):
        return action + 1 + (self.rng.random() < 0.2)


class WithACoinForThePrize(Nim):
    def prizes(self):
        return self.rng.permutation([1, -1])


class WithARandomPile(Nim):
    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.sticks = int(self.rng.integers(5, 10))


class InTheDark(Nim):
    """A player observes only the number of moves, so the opponent's moves are hidden."""

    def observe(self, agent):
        return np.float32([self.moves])


class Cooperative(Nim):
    def prizes(self):
        return 1, 1


class ForThree(Nim):
    possible_agents = ["ann", "bob", "cy"]


class Hurried(Nim):
    """It is truncated after three moves, before anyone can win."""

    def step(self, action):
        super().step(action)
        self.truncations = dict.fromkeys(self.agents, self.moves == 3)


_THE_ONLY_ONE = Nim()


def the_only_one():
    """Return the same instance on every call."""
    return _THE_ONLY_ONE
