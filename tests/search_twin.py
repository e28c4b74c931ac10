"""The two searches again: one root at a time, recursive, and written straight from the formulas."""

import math
import zlib

import numpy as np

from whyrl.search.base import NodeOutput


def imagine(path, actions):
    """A made-up game: all about a state follows from the path to it. Turns need not alternate."""
    rng = np.random.default_rng(zlib.crc32(repr(path).encode()))
    legal = rng.random(actions) < 0.7
    legal[rng.integers(actions)] = True
    if len(path) > 1 and rng.random() < 0.15:
        legal[:] = False
    logits, (value, reward) = (
        rng.normal(size=actions).astype(np.float32),
        rng.normal(size=2).astype(np.float32),
    )
    return NodeOutput(logits, value, legal, np.int8(rng.integers(2)), reward)


class ImaginedModel:
    def __init__(self, games, actions):
        self.paths, self.actions = {0: [(game,) for game in games]}, actions

    def root(self, nodes):
        return self._nodes(0)

    def expand(self, parent, action, node):
        self.paths[node] = [
            (*self.paths[at][root], int(a)) for root, (at, a) in enumerate(zip(parent, action, strict=True))
        ]
        return self._nodes(node)

    def _nodes(self, node):
        return NodeOutput(
            *map(np.array, zip(*(imagine(path, self.actions) for path in self.paths[node]), strict=True))
        )


class State:
    def __init__(self, path, actions):
        node = imagine(path, actions)
        self.path, self.to_play, self.reward = path, node.to_play, float(node.reward)
        self.legal = np.flatnonzero(node.legal).tolist()
        self.value = float(node.value) if self.legal else 0.0
        weights = {action: math.exp(node.logits[action]) for action in self.legal}
        self.prior = {action: weight / sum(weights.values()) for action, weight in weights.items()}
        self.returns, self.children = [], {}

    def visits(self, action):
        return len(self.children[action].returns) if action in self.children else 0


class Twin:
    def __init__(self, game, actions, method):
        self.method, self.actions, self.seen = method, actions, []
        self.root = State((game,), actions)
        self.root.returns.append(self.root.value)

    def through(self, state, action, value):
        child = state.children[action]
        return child.reward + self.method.gamma * (value if child.to_play == state.to_play else -value)

    def q(self, state, action):
        return self.through(state, action, np.mean(state.children[action].returns))

    def simulate(self, state, action):
        is_new = action not in state.children
        child = state.children.setdefault(action, State((*state.path, action), self.actions))
        if is_new or not child.legal:
            child.returns.append(child.value)
        else:
            self.simulate(child, self.gumbel_choice(child) if self.method.gumbel else self.puct_choice(child))
        self.seen.append(self.q(state, action))
        state.returns.append(self.through(state, action, child.returns[-1]))

    def puct_choice(self, state):
        method, total = self.method, len(state.returns)
        spread = max(np.ptp(self.seen) if self.seen else 0, method.min_value_range)
        weight = method.c1 + math.log((total + method.c2 + 1) / method.c2)

        def score(action):
            q = self.q(state, action) if action in state.children else np.mean(state.returns)
            return q / spread + weight * state.prior[action] * math.sqrt(total) / (1 + state.visits(action))

        return max(state.legal, key=score)

    def sigma(self, state):
        tried, visits = state.children, sum(map(state.visits, state.legal))
        mean_q = (
            np.average([self.q(state, a) for a in tried], weights=[state.prior[a] for a in tried])
            if tried
            else 0
        )
        q = {
            a: self.q(state, a) if a in tried else (state.value + visits * mean_q) / (1 + visits)
            for a in state.legal
        }
        lowest, spread = min(q.values()), max(np.ptp(list(q.values())), self.method.min_value_range)
        gain = (50 + max(map(state.visits, state.legal))) * self.method.gumbel_c_scale
        return {action: gain * (value - lowest) / spread for action, value in q.items()}

    def improved_policy(self, state):
        weights = {
            action: state.prior[action] * math.exp(bonus) for action, bonus in self.sigma(state).items()
        }
        return {action: weight / sum(weights.values()) for action, weight in weights.items()}

    def gumbel_choice(self, state):
        policy, visits = self.improved_policy(state), sum(map(state.visits, state.legal))
        return max(state.legal, key=lambda action: policy[action] - state.visits(action) / (1 + visits))

    def run_puct(self, noise):
        root, share = self.root, self.method.dirichlet_fraction
        for action in root.legal if noise is not None else ():
            root.prior[action] = (1 - share) * root.prior[action] + share * noise[action] / noise[
                root.legal
            ].sum()
        for _ in range(self.method.simulations):
            self.simulate(root, self.puct_choice(root))
        return {action: root.visits(action) / self.method.simulations for action in root.legal}

    def run_gumbel(self, noise):
        """Also the action that it picks."""
        root, left = self.root, self.method.simulations
        bias = {action: math.log(root.prior[action]) + noise[action] for action in root.legal}
        survivors = sorted(root.legal, key=bias.get, reverse=True)[: min(self.method.gumbel_actions, left)]
        rounds = max(1, math.ceil(math.log2(len(survivors))))
        while left:
            turns = (survivors * max(1, self.method.simulations // (rounds * len(survivors))))[:left]
            for action in turns:
                self.simulate(root, action)
            left, sigma = left - len(turns), self.sigma(root)
            survivors = sorted(survivors, key=lambda a: -bias[a] - sigma[a])[: max(2, len(survivors) // 2)]
        return self.improved_policy(root), survivors[0]
