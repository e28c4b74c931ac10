"""Write docs/reference.md from the docstrings of the public interface.

python scripts/reference.py
"""

import ast
import inspect
import re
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
    """Return a function's signature as a code block, with a line for each parameter if it is long."""
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = [
        _parameter(argument, default)
        for argument, default in zip(positional, defaults, strict=True)
        if argument.arg not in ("self", "cls")
    ]
    if arguments.vararg:
        parameters.append(f"*{_parameter(arguments.vararg)}")
    elif arguments.kwonlyargs:
        parameters.append("*")
    parameters += map(_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        parameters.append(f"**{_parameter(arguments.kwarg)}")

    has_result = function.returns is not None and function.name != "__init__"
    result = f" -> {ast.unparse(function.returns)}" if has_result else ""
    text = f"{name}({', '.join(parameters)}){result}"
    if len(text) > _WIDTH:
        text = "\n".join([f"{name}(", *(f"    {parameter}," for parameter in parameters), f"){result}"])
    return f"```text\n{text}\n```"


def _parameter(argument: ast.arg, default: ast.expr | None = None) -> str:
    return ast.unparse(argument) + (f" = {ast.unparse(default)}" if default else "")


def _docstring(definition: ast.FunctionDef | ast.ClassDef) -> str:
    """Return a docstring as Markdown, with its Args and Attributes as lists."""
    text = re.sub(r"^(Args|Attributes):\n", "", ast.get_docstring(definition) or "", flags=re.MULTILINE)
    text = re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"^ {8}", "  ", text, flags=re.MULTILINE)


def _fields(cls: type, definition: ast.ClassDef) -> Iterator[str]:
    """Yield a list item for each public field, with the comment at the end of its line."""
    lines = inspect.getsource(cls).splitlines()
    for node in definition.body:
        if isinstance(node, ast.AnnAssign) and not ast.unparse(node.target).startswith("_"):
            _, _, comment = lines[node.end_lineno - 1].partition("  # ")
            field = f"- `{ast.unparse(node.target)}: {ast.unparse(node.annotation)}`"
            yield f"{field}: {comment}" if comment else field


def _describe_class(name: str, cls: type) -> Iterator[str]:
    definition = _definition(cls)
    methods = [node for node in definition.body if isinstance(node, ast.FunctionDef)]
    yield from (_signature(name, method) for method in methods if method.name == "__init__")
    yield _docstring(definition)
    if issubclass(cls, BaseModel):
        yield "`whyrl list ALGO` describes each setting."
        return
    if "Attributes:" not in (cls.__doc__ or ""):
        yield "\n".join(_fields(cls, definition))
    for method in methods:
        if not method.name.startswith("_"):
            yield f"#### `{name}.{method.name}`"
            if not any(ast.unparse(decorator).endswith("property") for decorator in method.decorator_list):
                yield _signature(method.name, method)
            yield _docstring(method)


def _describe_module(module: ModuleType) -> Iterator[str]:
    yield f"## `{module.__name__}`"
    members = {name: inspect.unwrap(getattr(module, name)) for name in module.__all__}
    for name, member in members.items():
        if inspect.isfunction(member):
            definition = _definition(member)
            yield from (f"### `{name}`", _signature(name, definition), _docstring(definition))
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
