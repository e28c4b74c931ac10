"""The causal chain of an action: what would have been otherwise under a rival, and by which way.

It follows the real steps, with the later actions as they were taken. The effect of a link is how far its
child moves in the model when its parent alone is set to what it would have been.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from whyrl.causal.factorisation import BoundRule, Factorisation
from whyrl.causal.transitions import Transitions
from whyrl.causal.world_model.ensemble import Prediction, WorldModel

ENDING = "episode ends"
_FAINT = 0.02  # of a quantity's usual step, or of a probability

Predict = Callable[[int, np.ndarray], Prediction]
"""Of inputs [batch, inputs], so many steps after the decision."""


class Node(NamedTuple):
    """`place` is among the inputs for a state or an action, the outputs for an outcome, or the terms."""

    step: int
    kind: str  # action, state, outcome, reward or ending
    column: int


class Link(NamedTuple):
    parent: Node
    child: Node
    effect: float | None  # None where steps between the two are left out
    attention: float | None = None


class Chain(NamedTuple):
    links: list[Link]
    values: dict[Node, tuple[float, float]]  # what each was, and what it would have been

    @property
    def nodes(self) -> list[Node]:
        order = ["action", "state", "outcome", "reward", "ending"]
        ends = {end for link in self.links for end in link[:2]}
        return sorted(ends, key=lambda node: (node.step, order.index(node.kind), node.column))


def is_target(node: Node) -> bool:
    return node.kind in ("reward", "ending")


class ChainTracer:
    def __init__(
        self,
        model: WorldModel,
        variables: Factorisation,
        *,
        is_stochastic: bool,
        predict: Predict | None = None,
    ) -> None:
        self._model, self._variables, schema = model, variables, variables.schema
        self._predict = predict or (lambda step, inputs: model.predict(inputs))
        self._states, self._inputs = len(schema.state), len(schema.inputs)
        self._choices = np.flatnonzero([variable.num_classes for variable in schema.outputs])
        self._is_count = np.array([variable.kind == "integer" for variable in schema.outputs])
        # Without chance, a count moves by a whole unit or not at all.
        self._is_whole = self._is_count & (not is_stochastic)
        self._floor = np.maximum(_FAINT * model.target_std, np.where(self._is_whole, 0.5, 1e-12))
        self._targets = [
            (Node(0, "reward", place), term) for place, term in enumerate(variables.reward_terms)
        ]
        self._targets.append((Node(0, "ending", 0), variables.termination_rule))
        self._learned = {self._output_of(term) for _, term in self._targets if term.is_learned}

    def trace(
        self, real: Transitions, rival: np.ndarray, *, threshold: float, terms: Collection[int] | None = None
    ) -> Chain:
        """`rival` holds the other action's values. With no `terms` it leads to all, and to the ending."""
        chain, paid, states = Chain([], {}), list[Link](), self._states
        other = np.concatenate((real.inputs[0, :states], rival))
        weight = (other != real.inputs[0]).astype(float)  # the chance that each input would have differed
        attention = self._model.attention(real.inputs) if self._model.has_attention else None
        for step, (inputs, outputs) in enumerate(zip(real.inputs, real.outputs, strict=True)):
            effects, others, weights = self._respond(step, inputs, outputs, other, weight)
            salient = (np.abs(effects) >= np.maximum(threshold * np.abs(effects).sum(0), self._floor)).T
            weights *= salient.any(1)
            if step == 0:
                effects[:states] = self._nudged(inputs, outputs)
                matters = np.abs(effects[:states]) >= np.maximum(
                    threshold * self._model.target_std, self._floor
                )
                salient[:, :states] = matters.T & (weights > 0)[:, None]
            nodes = [self._node(step, place) for place in range(self._inputs + len(outputs))]
            were, would_be = np.concatenate((inputs, outputs)), np.concatenate((other, others))
            for node, pair in zip(nodes, zip(were.tolist(), would_be.tolist(), strict=True), strict=True):
                chain.values.setdefault(node, pair)
            for row, column in np.argwhere(salient).tolist():
                if row not in self._learned:
                    share = None if attention is None else float(attention[step, row, min(column, states)])
                    chain.links.append(
                        Link(nodes[column], nodes[self._inputs + row], float(effects[column, row]), share)
                    )
            differ = np.concatenate((weight, weights))
            for target, term in self._targets:
                if terms is None or (target.kind == "reward" and target.column in terms):
                    target = target._replace(step=step + 1)
                    found, chain.values[target] = self._payments(term, were, would_be, differ, effects)
                    paid += [Link(nodes[source], target, effect) for source, effect in found.items()]
            if step + 1 < len(real.inputs):
                weight = np.pad(weights[:states], (0, len(rival)))
                other = np.where(weight > 0, np.pad(others[:states], (0, len(rival))), real.inputs[step + 1])
        paid = _worth_telling(paid, threshold)
        return chain._replace(links=_leading_to(self._goals(chain, paid, terms), chain.links + paid))

    def _respond(
        self, step: int, inputs: np.ndarray, outputs: np.ndarray, other: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Effects [inputs, outputs]; what each output would have been; and the chance that it would."""
        reached, likely = np.flatnonzero(weight), weight >= 0.5
        singly = np.where(np.arange(len(inputs)) == reached[:, None], other, inputs)
        prediction = self._predict(step, np.vstack((inputs, np.where(likely, other, inputs), singly)))
        levels, effects = self._levels(prediction, outputs), np.zeros((len(inputs), len(outputs)))
        effects[reached] = weight[reached, None] * _agreed(levels[:, :1] - levels[:, 2:])
        change = (levels[:, 0] - levels[:, 1]).mean(0) + effects[~likely].sum(0)
        others = outputs - np.where(self._is_whole, change.round(), change)
        weights, chances = np.ones(len(outputs)), prediction.probabilities.mean(0)
        for index, row in enumerate(self._choices.tolist()):
            variable = self._variables.schema.outputs[row]
            gain = (chances[1, index] - chances[0, index])[: variable.num_classes]
            gain[int(outputs[row]) - variable.first_index] = -np.inf
            others[row] = variable.first_index + gain.argmax()
            # Where the action made this value less likely, the rival would have led to it all the more.
            weights[row] = np.clip(change[row] / max(levels[:, 0, row].mean(), 1e-9), 0, 1)
        return effects, others, weights

    def _nudged(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """[states, outputs]: the effect of one usual step upward, measured on the side where it is larger."""
        states, (low, high) = self._states, self._variables.bounds
        now, usual = inputs[:states], self._model.target_std[:states]
        size = np.where(self._is_count[:states], np.maximum(usual.round(), 1), usual)
        sides = [(now + sign * size).clip(np.minimum(low, now), np.maximum(high, now)) for sign in (1, -1)]
        rows = np.tile(inputs, (2, states, 1))
        rows[:, np.arange(states), np.arange(states)] = sides
        levels = self._levels(self._predict(0, np.vstack((inputs, *rows))), outputs)
        up, down = np.split(_agreed(levels[:, 1:] - levels[:, :1]), 2)
        return np.where(np.abs(up) >= np.abs(down), up, -down)

    def _levels(self, prediction: Prediction, outputs: np.ndarray) -> np.ndarray:
        """[members, batch, outputs]: a quantity's mean, or the probability of a choice's real value."""
        levels, choices = prediction.mean.copy(), self._choices
        taken = (outputs - self._model.target_mean)[choices].astype(int)
        levels[..., choices] = prediction.probabilities[..., np.arange(len(choices)), taken]
        return levels

    def _payments(
        self, term: BoundRule, were: np.ndarray, would_be: np.ndarray, differ: np.ndarray, effects: np.ndarray
    ) -> tuple[dict[int, float], tuple[float, float]]:
        """The effect on a term of each source that the action reaches, and the term's two values."""
        if term.is_learned:
            row = self._output_of(term)
            sources = np.flatnonzero(self._model.present_edges[row] * differ[: self._inputs]).tolist()
            value, found = were[self._inputs + row], effects[sources, row]
            found *= np.abs(found) >= self._floor[row]
            found *= -1 if row in self._choices and not value else 1
            return dict(zip(sources, found.tolist(), strict=True)), (value, value - found.sum())
        # A term that pays for a change reads a state twice. That is one cause, shown at the later step.
        reached = [place for place in term.places.values() if differ[place]]
        sources = [place for place in reached if place >= self._states or place + self._inputs not in reached]
        twice = np.array(
            [place - self._inputs if place < self._inputs + self._states else -1 for place in sources]
        )
        places = np.arange(len(were))
        singly = np.where((places == np.array(sources)[:, None]) | (places == twice[:, None]), would_be, were)
        rows = np.vstack((were, np.where(differ >= 0.5, would_be, were), singly))
        paid = term(rows[:, : self._inputs], rows[:, self._inputs :])
        found = differ[sources] * (paid[0] - paid[2:])
        otherwise = paid[1] - found[differ[sources] < 0.5].sum()
        return dict(zip(sources, found.tolist(), strict=True)), (paid[0], otherwise)

    def _goals(self, chain: Chain, paid: list[Link], terms: Collection[int] | None) -> set[Node]:
        """The targets; or if the horizon holds none, whatever may lead to one later."""
        if paid:
            return {link.child for link in paid}
        schema, leads = self._variables.schema, np.zeros(len(self._model.edges), bool)
        for target, term in self._targets:
            if terms is None or (target.kind == "reward" and target.column in terms):
                for place in term.places.values():
                    if not self._states <= place < self._inputs:
                        leads[place if place < self._states else place - self._inputs] = True
        for _ in schema.state:
            leads[: self._states] |= self._model.present_edges[leads, : self._states].any(0)
        return {
            link.child for link in chain.links if leads[link.child.column] or not self._variables.reward_terms
        }

    def _node(self, step: int, place: int) -> Node:
        """Of a place among the inputs followed by the outputs."""
        if place < self._inputs:
            return Node(step, "state" if place < self._states else "action", place)
        row = place - self._inputs
        return Node(step + 1, "state" if row < self._states else "outcome", row)

    def _output_of(self, learned: BoundRule) -> int:
        return next(iter(learned.places.values())) - self._inputs


def _agreed(effects: np.ndarray) -> np.ndarray:
    """The mean over the members, or zero where they differ by more than that."""
    mean = effects.mean(0)
    return np.where(np.abs(mean) >= effects.std(0), mean, 0)


def _worth_telling(paid: list[Link], threshold: float) -> list[Link]:
    """A limit that is not crossed has no effect, yet it is what the action is for: its last links stay."""
    kept = []
    for kind in ("reward", "ending"):
        links = [link for link in paid if link.child.kind == kind]
        if largest := max((abs(link.effect or 0) for link in links), default=0):
            kept += [link for link in links if link.effect and abs(link.effect) >= threshold * largest]
        else:
            last = {link.child.column: link.child for link in links}
            kept += [link for link in links if link.child in last.values()]
    return kept


def _leading_to(goals: set[Node], links: list[Link]) -> list[Link]:
    needed = set(goals)
    for link in sorted(links, key=lambda link: (link.child.step, is_target(link.child)), reverse=True):
        if link.child in needed:
            needed.add(link.parent)
    return [link for link in links if link.child in needed]


def minimal(chain: Chain) -> Chain:
    """The start, the action's direct effects, the rewards and their direct causes (Madumal et al. 2020)."""
    parents = {link.parent for link in chain.links}
    kept = {node for node in chain.nodes if node.step == 0 or node not in parents}
    kept |= {link.child for link in chain.links if link.parent.kind == "action"}
    kept |= {link.parent for link in chain.links if is_target(link.child)}
    links: dict[tuple[Node, Node], Link] = {}
    origins: dict[Node, set[Node]] = {node: {node} for node in kept}
    for link in sorted(chain.links, key=lambda link: link.child.step):
        if link.child not in kept:
            origins.setdefault(link.child, set()).update(origins[link.parent])
        elif link.parent in kept:
            links[link.parent, link.child] = link
        else:
            for origin in sorted(origins[link.parent]):
                links.setdefault((origin, link.child), Link(origin, link.child, None))
    return chain._replace(links=list(links.values()))
