"""Every table that dispatches on the kind of task has an entry for every kind."""

import ast

from helpers import ROOT

from whyrl.core.task import TaskKind


def test_every_dispatch_table_covers_every_kind_of_task():
    tables = {}
    for path in (ROOT / "src/whyrl").rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(source)) if "TaskKind" in source else ():
            keys = {ast.unparse(key) for key in node.keys if key} if isinstance(node, ast.Dict) else set()
            if any(key.startswith("TaskKind.") for key in keys):
                tables[path.relative_to(ROOT / "src/whyrl").parts[0], path.name, node.lineno] = keys

    assert {package for package, _, _ in tables} >= {"evaluation", "explanations", "play", "runs"}
    for place, keys in tables.items():
        assert keys == {str(kind) for kind in TaskKind}, place
