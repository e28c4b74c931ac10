"""Naive reference versions of PUCT and Gumbel search: recursive, for one root, straight from the formulas."""

import math
import zlib

import numpy as np

from whyrl.search.base import NodeOutput


def random_node(path, actions):
    """Return a random node that depends only on the `path` of actions to it. Turns need not alternate."""
    rng = np.random.default_rng(zlib.crc32(repr(path).encode()))
    legal = rng.random(actions) < 0.7
    legal[rng.integers(actions)] = True
    if len(path) > 1 and rng.random() < 0.15:
        legal[:] = False
    logits, (value, reward) = (
        rng.normal(size=actions).astype(np.float32),
        rng.normal(size=2).astype(np.float32),
    )
    return NodeOutput(logits, value, legal, np.int8(rng.integers(2)), reward, np.int8(0))


class RandomGameModel:
    """A search model of random games, one for each seed in `games`."""

    compiled_simulations, max_outcomes = None, 0

    def __init__(self, games, actions):
        self.paths, self.actions = {0: [(game,) for game in games]}, actions

    def root(self, num_nodes):
        return self._nodes(0)

    def expand(self, parent, action, node):
        self.paths[node] = [
            (*self.paths[index][root], int(a))
            for root, (index, a) in enumerate(zip(parent, action, strict=True))
        ]
        return self._nodes(node)

    def _nodes(self, node):
        return NodeOutput(
            *map(np.array, zip(*(random_node(path, self.actions) for path in self.paths[node]), strict=True))
        )


class Node:
    def __init__(self, path, actions):
        node = random_node(path, actions)
        self.path, self.to_play, self.reward = path, node.to_play, float(node.reward)
        self.legal = np.flatnonzero(node.legal).tolist()
        self.value = float(node.value) if self.legal else 0.0
        weights = {action: math.exp(node.logits[action]) for action in self.legal}
        self.prior = {action: weight / sum(weights.values()) for action, weight in weights.items()}
        self.returns, self.children = [], {}

    def visits(self, action):
        return len(self.children[action].returns) if action in self.children else 0


class NaiveSearch:
    def __init__(self, game, actions, algorithm):
        self.algorithm, self.actions, self.q_history = algorithm, actions, []
        self.root = Node((game,), actions)
        self.root.returns.append(self.root.value)

    def backed_up(self, state, action, value):
        child = state.children[action]
        return child.reward + self.algorithm.gamma * (value if child.to_play == state.to_play else -value)

    def q(self, state, action):
        return self.backed_up(state, action, np.mean(state.children[action].returns))

    def simulate(self, state, action):
        is_new = action not in state.children
        child = state.children.setdefault(action, Node((*state.path, action), self.actions))
        if is_new or not child.legal:
            child.returns.append(child.value)
        else:
            self.simulate(
                child, self.select_gumbel(child) if self.algorithm.gumbel else self.select_puct(child)
            )
        self.q_history.append(self.q(state, action))
        state.returns.append(self.backed_up(state, action, child.returns[-1]))

    def select_puct(self, state):
        algorithm, total = self.algorithm, len(state.returns)
        value_range = max(np.ptp(self.q_history) if self.q_history else 0, algorithm.min_value_range)
        weight = algorithm.c1 + math.log((total + algorithm.c2 + 1) / algorithm.c2)

        def score(action):
            q = self.q(state, action) if action in state.children else np.mean(state.returns)
            return q / value_range + weight * state.prior[action] * math.sqrt(total) / (
                1 + state.visits(action)
            )

        return max(state.legal, key=score)

    def sigma(self, state):
        visited, visits = state.children, sum(map(state.visits, state.legal))
        mean_q = (
            np.average([self.q(state, a) for a in visited], weights=[state.prior[a] for a in visited])
            if visited
            else 0
        )
        q = {
            a: self.q(state, a) if a in visited else (state.value + visits * mean_q) / (1 + visits)
            for a in state.legal
        }
        lowest, value_range = min(q.values()), max(np.ptp(list(q.values())), self.algorithm.min_value_range)
        scale = (50 + max(map(state.visits, state.legal))) * self.algorithm.gumbel_c_scale
        return {action: scale * (value - lowest) / value_range for action, value in q.items()}

    def improved_policy(self, state):
        weights = {
            action: state.prior[action] * math.exp(sigma) for action, sigma in self.sigma(state).items()
        }
        return {action: weight / sum(weights.values()) for action, weight in weights.items()}

    def select_gumbel(self, state):
        policy, visits = self.improved_policy(state), sum(map(state.visits, state.legal))
        return max(state.legal, key=lambda action: policy[action] - state.visits(action) / (1 + visits))

    def run_puct(self, noise):
        root, fraction = self.root, self.algorithm.dirichlet_fraction
        for action in root.legal if noise is not None else ():
            root.prior[action] = (1 - fraction) * root.prior[action] + fraction * noise[action] / noise[
                root.legal
            ].sum()
        for _ in range(self.algorithm.simulations):
            self.simulate(root, self.select_puct(root))
        return {action: root.visits(action) / self.algorithm.simulations for action in root.legal}

    def run_gumbel(self, noise):
        """Return the improved policy and the chosen action."""
        root, remaining = self.root, self.algorithm.simulations
        gumbel_logits = {action: math.log(root.prior[action]) + noise[action] for action in root.legal}
        considered = sorted(root.legal, key=gumbel_logits.get, reverse=True)[
            : min(self.algorithm.gumbel_actions, remaining)
        ]
        phases = max(1, math.ceil(math.log2(len(considered))))
        while remaining:
            schedule = (considered * max(1, self.algorithm.simulations // (phases * len(considered))))[
                :remaining
            ]
            for action in schedule:
                self.simulate(root, action)
            remaining, sigma = remaining - len(schedule), self.sigma(root)
            considered = sorted(considered, key=lambda a: -gumbel_logits[a] - sigma[a])[
                : max(2, len(considered) // 2)
            ]
        return self.improved_policy(root), considered[0]
