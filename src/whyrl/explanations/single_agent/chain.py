"""The causal chain of an action: what an alternative action would have changed, and along which paths.

The chain follows the real episode, with the later actions fixed as they were taken. The effect of a link is
the change in its child when only its parent takes its counterfactual value.

The inputs of a step are the state variables and then the action variables. Its outputs are the next state and
then the outcomes, such as a learned reward. A *column* indexes the inputs followed by the outputs. A *rule*
is a reward term or the condition for termination, whether it is declared or learned.
"""

from collections.abc import Collection
from typing import NamedTuple, Protocol

import numpy as np

from whyrl.causal.factorisation import BoundRule, Factorisation
from whyrl.causal.transitions import Transitions
from whyrl.explanations.answers import Chain, Link, Node, Value

_TERMINATION_NAME = "episode ends"
_MIN_EFFECT = 0.02  # as a fraction of the std of a variable's one-step change, or as a probability
_KIND_ORDER = ("action", "state", "outcome", "reward", "ending")


class IndexedNode(NamedTuple):
    """One variable at one step after the decision."""

    step: int
    kind: str  # one of _KIND_ORDER
    column: int  # among the inputs for a state or action, the outputs for an outcome, or the reward terms

    @property
    def is_target(self) -> bool:
        """Whether this is where a chain ends: a reward term or the termination of the episode."""
        return self.kind in ("reward", "ending")


class IndexedLink(NamedTuple):
    """The effect of one node on another."""

    parent: IndexedNode
    child: IndexedNode
    effect: float | None  # None where the steps between the two are left out
    attention: float | None = None


class IndexedChain(NamedTuple):
    """A causal chain whose variables are still indices. `to_chain` names them."""

    links: list[IndexedLink]
    values: dict[IndexedNode, tuple[float, float]]  # the actual value and the counterfactual one

    @property
    def nodes(self) -> list[IndexedNode]:
        """The nodes that some link touches, in order of time."""
        linked = {node for link in self.links for node in (link.parent, link.child)}
        return sorted(linked, key=lambda node: (node.step, _KIND_ORDER.index(node.kind), node.column))

    @property
    def reaches_target(self) -> bool:
        """Whether the chain leads to a reward or to termination."""
        return any(link.child.is_target for link in self.links)

    def minimal(self) -> "IndexedChain":
        """Return the minimally complete explanation of Madumal et al. (2020).

        It keeps the start, the action's direct effects, the rewards and their direct causes. A path through
        dropped nodes becomes one link with no effect.
        """
        parents = {link.parent for link in self.links}
        retained = {node for node in self.nodes if node.step == 0 or node not in parents}
        retained |= {link.child for link in self.links if link.parent.kind == "action"}
        retained |= {link.parent for link in self.links if link.child.is_target}
        links: dict[tuple[IndexedNode, IndexedNode], IndexedLink] = {}
        retained_ancestors = {node: {node} for node in retained}
        for link in sorted(self.links, key=lambda link: link.child.step):
            if link.child not in retained:
                retained_ancestors.setdefault(link.child, set()).update(retained_ancestors[link.parent])
            elif link.parent in retained:
                links[link.parent, link.child] = link
            else:
                for ancestor in sorted(retained_ancestors[link.parent]):
                    links.setdefault((ancestor, link.child), IndexedLink(ancestor, link.child, None))
        return IndexedChain(list(links.values()), self.values)

    def to_chain(self, variables: Factorisation) -> Chain:
        """Return the chain with the names and value types that the environment declares."""
        nodes = self.nodes
        index = {node: position for position, node in enumerate(nodes)}
        return Chain(
            [self._named(node, variables) for node in nodes],
            [Link(index[link.parent], index[link.child], link.effect, link.attention) for link in self.links],
        )

    def _named(self, node: IndexedNode, variables: Factorisation) -> Node:
        values: list[Value] = [float(value) for value in self.values[node]]
        if node.kind == "ending":
            name = _TERMINATION_NAME
        elif node.kind == "reward":
            name = variables.reward_terms[node.column].name
        else:
            schema = variables.schema
            variable = (schema.outputs if node.kind == "outcome" else schema.inputs)[node.column]
            name, values = variable.name, [variable.to_json(value) for value in self.values[node]]
        return Node(name, node.step, node.kind, *values)


class Columns(NamedTuple):
    """The actual and counterfactual values of some columns at one step."""

    actual: np.ndarray
    counterfactual: np.ndarray
    change_probability: np.ndarray  # that the column would have had its counterfactual value


class Effects(Protocol):
    """Measures or predicts the effects of one alternative action."""

    @property
    def change_std(self) -> np.ndarray:
        """[outputs]: the std of each output's change in one step, or 1 for a categorical one."""

    @property
    def resolution(self) -> np.ndarray | float:
        """The smallest effect on each output that can be real."""

    @property
    def edges(self) -> np.ndarray | None:
        """[outputs, inputs] bool: the causal graph, if it is known."""

    def attention(self, inputs: np.ndarray) -> np.ndarray | None:
        """Return a model's attention weights [steps, outputs, states + 1], if there are any."""

    def counterfactual_step(
        self, step: int, inputs: Columns, actual: np.ndarray, /
    ) -> tuple[np.ndarray, Columns]:
        """Return the effect of each changed input on each output, and the counterfactual outputs."""

    def state_effects(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return [states, outputs]: the effect of raising each variable by a typical one-step change."""


class ChainTracer:
    """Follows the effects of an alternative action, one real step at a time."""

    def __init__(self, effects: Effects, variables: Factorisation) -> None:
        self._effects, self._variables, schema = effects, variables, variables.schema
        self._num_states, self._num_inputs = len(schema.state), len(schema.inputs)
        self._categorical = np.flatnonzero([variable.num_classes for variable in schema.outputs])
        self._min_effect = np.maximum(_MIN_EFFECT * effects.change_std, effects.resolution)
        rules = (*variables.reward_terms, variables.termination_rule)
        self._learned_targets = {self._output_of(rule) for rule in rules if rule.is_learned}

    def trace(
        self,
        real: Transitions,
        alternative: np.ndarray,
        *,
        threshold: float,
        reward_terms: Collection[int] | None = None,
    ) -> IndexedChain:
        """Return the chain along the `real` steps, had the first action had the values `alternative`.

        A link is kept if it carries `threshold` of the total effect on its child. The chain leads to the
        given `reward_terms`, or by default to all of them and to termination.
        """
        num_states, num_inputs, targets = self._num_states, self._num_inputs, self._targets(reward_terms)
        trace, target_links = IndexedChain([], {}), list[IndexedLink]()
        attention = self._effects.attention(real.inputs)
        counterfactual = np.concatenate((real.inputs[0, :num_states], alternative))
        inputs = Columns(real.inputs[0], counterfactual, (counterfactual != real.inputs[0]).astype(float))
        for step, actual_outputs in enumerate(real.outputs):
            effects, outputs, is_linked = self._propagate(step, inputs, actual_outputs, threshold)
            columns = Columns(*map(np.concatenate, zip(inputs, outputs, strict=True)))
            nodes = [self._node(step, column) for column in range(len(columns.actual))]
            for node, actual, other in zip(nodes, columns.actual, columns.counterfactual, strict=True):
                trace.values.setdefault(node, (float(actual), float(other)))
            for child, parent in np.argwhere(is_linked).tolist():
                if child in self._learned_targets:  # It is linked below, as a target.
                    continue
                # All the action variables share one attention weight, which follows those of the states.
                weight = None if attention is None else float(attention[step, child, min(parent, num_states)])
                effect = float(effects[parent, child])
                trace.links.append(IndexedLink(nodes[parent], nodes[num_inputs + child], effect, weight))
            for kind, index, rule in targets:
                target = IndexedNode(step + 1, kind, index)
                target_effects, trace.values[target] = self._effects_on_target(rule, columns, effects)
                target_links += [
                    IndexedLink(nodes[column], target, effect) for column, effect in target_effects.items()
                ]
            if step + 1 < len(real.inputs):
                inputs = self._next_inputs(outputs, real.inputs[step + 1])
        target_links = _prune_target_links(target_links, threshold)
        goals = {link.child for link in target_links} or self._ancestors_of_targets(targets, trace.links)
        return IndexedChain(_links_leading_to(goals, trace.links + target_links), trace.values)

    def _targets(self, reward_terms: Collection[int] | None) -> list[tuple[str, int, BoundRule]]:
        """Return the kind, the index and the rule of each target that the chain should lead to."""
        rewards = [("reward", index, rule) for index, rule in enumerate(self._variables.reward_terms)]
        if reward_terms is None:
            return [*rewards, ("ending", 0, self._variables.termination_rule)]
        return [(kind, index, rule) for kind, index, rule in rewards if index in reward_terms]

    def _propagate(
        self, step: int, inputs: Columns, actual_outputs: np.ndarray, threshold: float
    ) -> tuple[np.ndarray, Columns, np.ndarray]:
        """Return the effects [inputs, outputs], the outputs, and which links [outputs, inputs] to keep."""
        effects, outputs = self._effects.counterfactual_step(step, inputs, actual_outputs)
        is_linked = (np.abs(effects) >= np.maximum(threshold * np.abs(effects).sum(0), self._min_effect)).T
        outputs.change_probability[~is_linked.any(1)] = 0
        if step == 0:
            # The first state is the same under both actions. Link those of its variables on which the
            # changed outputs depend.
            states = slice(self._num_states)
            effects[states] = self._effects.state_effects(inputs.actual, actual_outputs)
            is_large = np.abs(effects[states]) >= np.maximum(
                threshold * self._effects.change_std, self._min_effect
            )
            is_linked[:, states] = is_large.T & (outputs.change_probability > 0)[:, None]
        return effects, outputs, is_linked

    def _next_inputs(self, outputs: Columns, actual: np.ndarray) -> Columns:
        """Return the next step's inputs: the state that `outputs` led to, and the action that was taken."""
        padding = 0, self._num_inputs - self._num_states
        probability = np.pad(outputs.change_probability[: self._num_states], padding)
        counterfactual = np.pad(outputs.counterfactual[: self._num_states], padding)
        return Columns(actual, np.where(probability > 0, counterfactual, actual), probability)

    def _effects_on_target(
        self, rule: BoundRule, columns: Columns, effects: np.ndarray
    ) -> tuple[dict[int, float], tuple[float, float]]:
        """Return the effect of each changed column on a target, and its actual and counterfactual values."""
        if not rule.is_learned:
            return self._effects_on_declared_rule(rule, columns)
        output, num_inputs = self._output_of(rule), self._num_inputs
        edges = self._effects.edges
        is_parent = np.abs(effects[:, output]) >= self._min_effect[output] if edges is None else edges[output]
        parents = np.flatnonzero(is_parent * columns.change_probability[:num_inputs])
        value, parent_effects = columns.actual[num_inputs + output], effects[parents, output]
        parent_effects *= np.abs(parent_effects) >= self._min_effect[output]
        if output in self._categorical and not value:
            parent_effects *= -1  # They are effects on the probability of the actual value, which is false.
        by_parent = dict(zip(parents.tolist(), parent_effects.tolist(), strict=True))
        return by_parent, (value, value - parent_effects.sum())

    def _effects_on_declared_rule(
        self, rule: BoundRule, columns: Columns
    ) -> tuple[dict[int, float], tuple[float, float]]:
        actual, counterfactual, probability = columns
        num_states, num_inputs = self._num_states, self._num_inputs
        changed = [column for column in rule.columns.values() if probability[column]]
        # A rule that rewards a change reads a variable before and after the step. That is one cause, which
        # is shown at the later step.
        parents = [column for column in changed if column >= num_states or column + num_inputs not in changed]
        one_changed = np.tile(actual, (len(parents), 1))
        for row, column in zip(one_changed, parents, strict=True):
            row[column] = counterfactual[column]
            if num_inputs <= column < num_inputs + num_states:
                row[column - num_inputs] = counterfactual[column - num_inputs]
        rows = np.vstack((actual, np.where(probability >= 0.5, counterfactual, actual), one_changed))
        values = rule(rows[:, :num_inputs], rows[:, num_inputs:])
        parent_effects = probability[parents] * (values[0] - values[2:])
        counterfactual_value = values[1] - parent_effects[probability[parents] < 0.5].sum()
        return dict(zip(parents, parent_effects.tolist(), strict=True)), (values[0], counterfactual_value)

    def _ancestors_of_targets(
        self, targets: list[tuple[str, int, BoundRule]], links: list[IndexedLink]
    ) -> set[IndexedNode]:
        """Return the changed nodes that are ancestors of a target in the causal graph, or all without one."""
        edges = self._effects.edges
        if edges is None:
            return {link.child for link in links}
        num_states, num_inputs = self._num_states, self._num_inputs
        is_ancestor = np.zeros(len(edges), bool)  # [outputs]
        for _, _, rule in targets:
            for column in rule.columns.values():
                if column < num_states:
                    is_ancestor[column] = True
                elif column >= num_inputs:
                    is_ancestor[column - num_inputs] = True
        for _ in range(num_states):
            is_ancestor[:num_states] |= edges[is_ancestor, :num_states].any(0)
        has_rewards = bool(self._variables.reward_terms)
        return {link.child for link in links if is_ancestor[link.child.column] or not has_rewards}

    def _node(self, step: int, column: int) -> IndexedNode:
        if column < self._num_inputs:
            return IndexedNode(step, "state" if column < self._num_states else "action", column)
        output = column - self._num_inputs
        return IndexedNode(step + 1, "state" if output < self._num_states else "outcome", output)

    def _output_of(self, learned_rule: BoundRule) -> int:
        """Return the index of the model's output that predicts a learned reward or termination."""
        return next(iter(learned_rule.columns.values())) - self._num_inputs


def _prune_target_links(target_links: list[IndexedLink], threshold: float) -> list[IndexedLink]:
    """Keep the links whose effect is at least `threshold` of the largest on a target of the same kind.

    A limit that is not crossed within the horizon has no effect, yet avoiding it may be what the action is
    for. So if all effects are zero, the links of the last step are kept.
    """
    pruned = []
    for kind in ("reward", "ending"):
        links = [link for link in target_links if link.child.kind == kind]
        largest = max((abs(link.effect or 0) for link in links), default=0)
        if largest:
            pruned += [link for link in links if link.effect and abs(link.effect) >= threshold * largest]
        else:
            last_nodes = {link.child.column: link.child for link in links}.values()
            pruned += [link for link in links if link.child in last_nodes]
    return pruned


def _links_leading_to(goals: set[IndexedNode], links: list[IndexedLink]) -> list[IndexedLink]:
    """Return the links that lie on a path to one of the `goals`."""
    needed = set(goals)
    for link in sorted(links, key=lambda link: (link.child.step, link.child.is_target), reverse=True):
        if link.child in needed:
            needed.add(link.parent)
    return [link for link in links if link.child in needed]
