"""Write docs/reference.md from the docstrings of the public interface.

python scripts/reference.py
"""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from pydantic import BaseModel

import whyrl
from whyrl import algorithm_api

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference.md"
_WIDTH = 100
_INTRODUCTION = """\
# Python reference

This page describes every public function and class. [The page on training](runs.md#from-python) shows
them in use, and [Your own algorithm](algorithms.md) introduces `whyrl.algorithm_api`. The page is generated
from the docstrings by `python scripts/reference.py`, so edit those and not this file.
"""


def _definition(member: object) -> ast.FunctionDef | ast.ClassDef:
    # Signatures come from the source, because the repr of an annotation differs between Python versions.
    node = ast.parse(textwrap.dedent(inspect.getsource(member))).body[0]
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    return node


def _signature(name: str, function: ast.FunctionDef) -> str:
    arguments = function.args
    if arguments.args and arguments.args[0].arg in ("self", "cls"):
        del arguments.args[0]
    returns = (
        f" -> {ast.unparse(function.returns)}" if function.returns and function.name != "__init__" else ""
    )
    text = f"{name}({ast.unparse(arguments)}){returns}"
    return "```text\n" + textwrap.fill(text, _WIDTH, subsequent_indent="    ") + "\n```"


def _describe_class(name: str, cls: type) -> Iterator[str]:
    definition = _definition(cls)
    methods = [node for node in definition.body if isinstance(node, ast.FunctionDef)]
    yield from (_signature(name, method) for method in methods if method.name == "__init__")
    yield ast.get_docstring(definition) or ""
    if issubclass(cls, BaseModel):  # `whyrl list` describes settings.
        return
    fields = [
        f"- `{ast.unparse(node.target)}: {ast.unparse(node.annotation)}`"
        for node in definition.body
        if isinstance(node, ast.AnnAssign) and not ast.unparse(node.target).startswith("_")
    ]
    if fields:
        yield "Fields:\n\n" + "\n".join(fields)
    for method in methods:
        if not method.name.startswith("_"):
            yield f"#### `{cls.__name__}.{method.name}`"
            if not any(ast.unparse(decorator).endswith("property") for decorator in method.decorator_list):
                yield _signature(method.name, method)
            yield ast.get_docstring(method) or ""


def _describe_module(module: ModuleType) -> Iterator[str]:
    yield f"## `{module.__name__}`"
    members = {name: getattr(module, name) for name in module.__all__}
    functions = {
        name: inspect.unwrap(member) for name, member in members.items() if inspect.isfunction(member)
    }
    for name, function in functions.items():
        definition = _definition(function)
        assert isinstance(definition, ast.FunctionDef)
        yield from (f"### `{name}`", _signature(name, definition), ast.get_docstring(definition) or "")
    for name, member in members.items():
        if inspect.isclass(member) and member.__module__.startswith("whyrl"):
            yield f"### `{name}`"
            yield from _describe_class(name, member)


def reference() -> str:
    """Return the text of the reference page."""
    paragraphs = [text for module in (whyrl, algorithm_api) for text in _describe_module(module) if text]
    return "\n\n".join([_INTRODUCTION.strip(), *paragraphs]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference())
