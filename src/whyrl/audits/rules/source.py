"""A tree as a Python file with no imports, and as sentences. The file is what is scored."""

import keyword
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.audits.rules.tree import Leaf, Split, Tree, nodes
from whyrl.audits.rules.vocabulary import TreeVocabulary
from whyrl.core.spaces.tree import leaves as space_leaves
from whyrl.core.spaces.tree import unflatten
from whyrl.viz.formatting import join_words, quote_action

_RESERVED = {"observation", "action_mask", "policy", "float", "min", "max", "round", "choice", "next"}
_INDENT = "    "


class _Code(str):
    """Source text that stays as it is inside the `repr` of a list or a dict."""

    def __repr__(self) -> str:
        return str(self)


class RulesWriter:
    """Writes the trees of one environment. With `has_masks`, a leaf takes its first legal choice."""

    def __init__(self, vocabulary: TreeVocabulary, *, has_masks: bool) -> None:
        self._vocabulary, self.has_masks, self._identifiers = vocabulary, has_masks, list[str]()
        taken = set(_RESERVED)
        for variable in vocabulary.variables:
            # The user's text enters the file only as these identifiers, or through `ascii`.
            name = re.sub(r"[^A-Za-z0-9]+", "_", variable.name).strip("_")[:40] or "x"
            name = f"x_{name}" if name[0].isdigit() else name
            while name in taken or keyword.iskeyword(name):
                name += "_"
            taken.add(name)
            self._identifiers.append(name)

    def source(self, tree: Tree, summary: str = "", *, function: str = "policy") -> str:
        """Return the text of a file whose `function` acts as the tree does."""
        columns = {node.column for _, node in nodes(tree) if isinstance(node, Split)}
        columns |= {
            column
            for _, node in nodes(tree)
            if isinstance(node, Leaf)
            for terms in node.terms
            for column, _ in terms
        }
        lines = [f'"""{summary}"""', "", ""] if summary else []
        lines.append(f"def {function}(observation{', action_mask=None' if self.has_masks else ''}):")
        lines += [
            f"{_INDENT}{self._identifiers[column]} = {self._reading(column)}" for column in sorted(columns)
        ]
        return "\n".join([*lines, *self._statements(tree, 1), ""])

    def function(self, tree: Tree) -> Callable[..., Any]:
        """Return the function that the file of a tree defines."""
        namespace: dict[str, Any] = {}
        exec(self.source(tree), namespace)
        return namespace["policy"]

    def sentences(self, tree: Tree, tests: tuple[tuple[Split, bool], ...] = ()) -> list[str]:
        """Return one sentence for each leaf."""
        if isinstance(tree, Split):
            return self.sentences(tree.yes, (*tests, (tree, True))) + self.sentences(
                tree.no, (*tests, (tree, False))
            )
        conditions = [
            self._describe_tests(column, tests) for column in dict.fromkeys(test.column for test, _ in tests)
        ]
        action = self._describe_action(tree)
        return [f"If {join_words(conditions)}, {action}." if tests else f"Always {action}."]

    def _reading(self, column: int) -> str:
        leaf, index = self._vocabulary.state.locations[column]
        keys = [*leaf.path, *map(int, np.unravel_index(index, leaf.space.shape))]
        return f"float(observation{''.join(f'[{key!a}]' for key in keys)})"

    def _statements(self, tree: Tree, depth: int) -> Iterator[str]:
        while isinstance(tree, Split):
            comparison = "==" if tree.is_category else "<="
            yield f"{_INDENT * depth}if {self._identifiers[tree.column]} {comparison} {tree.threshold:.12g}:"
            yield from self._statements(tree.yes, depth + 1)
            tree = tree.no
        actions = self._vocabulary.actions
        has_name = len(actions.variables) == 1 and actions.variables[0].categories
        comment = f"  # {ascii(actions.name_values(np.array(tree.constants)))[1:-1]}" if has_name else ""
        yield f"{_INDENT * depth}return {self._action_code(tree)}{comment}"

    def _action_code(self, leaf: Leaf) -> str:
        actions = self._vocabulary.actions
        if self.has_masks:
            order = [int(value) for value in (*leaf.constants, *leaf.fallbacks)]
            start = int(actions.layout.space.start)
            index = f"choice - {start}" if start else "choice"
            return f"next(choice for choice in {order} if action_mask is None or action_mask[{index}])"
        entries = []
        for variable, constant, terms, low, high in zip(
            actions.variables, leaf.constants, leaf.terms, *actions.layout.bounds.tolist(), strict=True
        ):
            is_real = variable.kind == "real"
            code = repr(float(constant) if is_real or terms else int(constant))
            if terms:
                code = _formula(constant, terms, self._identifiers)
                code = f"max({code}, {low!r})" if np.isfinite(low) else code
                code = f"min({code}, {high!r})" if np.isfinite(high) else code
            entries.append(_Code(code if is_real or not terms else f"round({code})"))
        remaining = iter(entries)
        parts = [_nested(remaining, part.space.shape) for part in space_leaves(actions.layout.space)]
        is_nested = isinstance(actions.layout.space, spaces.Dict | spaces.Tuple)
        return ascii(unflatten(actions.layout.space, iter(parts)) if is_nested else parts[0])

    def _describe_tests(self, column: int, tests: tuple[tuple[Split, bool], ...]) -> str:
        vocabulary = self._vocabulary
        variable = vocabulary.variables[column]
        passed, failed = (
            [test.threshold for test, holds in tests if test.column == column and holds == outcome]
            for outcome in (True, False)
        )
        if variable.kind == "boolean":
            return f"{variable.name} is {'false' if passed else 'true'}"
        if variable.categories:
            names = [variable.format_value(value) for value in passed or failed]
            return f"{variable.name} is {'' if passed else 'not '}{join_words(names, 'or')}"
        bounds = [f"above {max(failed):.12g}"] if failed else []
        bounds += [f"at most {min(passed):.12g}"] if passed else []
        return f"{variable.name} is {' but '.join(bounds)} {vocabulary.units.get(variable.name, '')}".rstrip()

    def _describe_action(self, leaf: Leaf) -> str:
        actions, names = self._vocabulary.actions, [variable.name for variable in self._vocabulary.variables]
        if not any(leaf.terms):
            return f"choose {quote_action(actions.name_values(np.array(leaf.constants)))}"
        settings = [
            f"{variable.name} to "
            f"{_formula(constant, terms, names) if terms else variable.format_value(constant)}"
            for variable, constant, terms in zip(actions.variables, leaf.constants, leaf.terms, strict=True)
        ]
        return f"set {'; '.join(settings)}"


def _formula(constant: float, terms: tuple[tuple[int, float], ...], names: list[str]) -> str:
    parts = [f"{'-' if factor < 0 else '+'} {abs(factor):.12g} * {names[column]}" for column, factor in terms]
    if constant == 0:
        return " ".join(parts).removeprefix("+ ")
    return " ".join([f"{constant:.12g}", *parts])


def _nested(entries: Iterator[_Code], shape: tuple[int, ...]) -> Any:
    return [_nested(entries, shape[1:]) for _ in range(shape[0])] if shape else next(entries)
