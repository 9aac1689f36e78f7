"""Imports follow the table in docs/architecture.md."""

import ast
from pathlib import Path

import pytest

import iswerm

SOURCE = Path(iswerm.__file__).parent
EVERYWHERE = {"results", "errors", "files", "progress", "threads", "cluster", "compiled"}
MAY_IMPORT = {
    "results": set(),
    "log": set(),
    "rewards": {"log"},
    "policies": {"log", "rewards"},
    "evaluation": {"log", "rewards"},
    "simulation": {"log", "rewards"},
    "study": {"log", "rewards", "policies", "simulation"},
    "report": set(),
}


def imports(node):
    """The rooms that `node` imports when it runs."""
    if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("iswerm."):
        yield node.module.split(".")[1]
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


@pytest.mark.parametrize("room", MAY_IMPORT)
def test_a_room_imports_only_those_below_it(room):
    files = (SOURCE / room).rglob("*.py")
    found = {name for file in files for name in imports(ast.parse(file.read_bytes()))}
    assert room in found
    assert found - EVERYWHERE - {room} <= MAY_IMPORT[room]
