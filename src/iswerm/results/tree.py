"""A policy tree in the user's own column names and action labels, for reading and drawing."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from importlib import import_module
from typing import Any

from iswerm.results.base import Label, plain_fields
from iswerm.results.table import Table, printable


@dataclass(frozen=True)
class TreeNode:
    """A leaf, which has an `action`, or a fork, which has everything else."""

    rows: int
    share: float
    """Of the training rows."""
    action: Label | None = None
    feature: str | None = None
    condition: str | None = None
    """What holds on the `yes` side, such as "age <= 41.5"."""
    opposite: str | None = None
    yes: "TreeNode | None" = None
    no: "TreeNode | None" = None

    @property
    def is_leaf(self) -> bool:
        return self.yes is None

    @property
    def size(self) -> str:
        return f"{self.rows:,} row{'' if self.rows == 1 else 's'}, {self.share:.1%}"

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in plain_fields(self).items() if value is not None}


@dataclass(frozen=True)
class TreeDescription:
    root: TreeNode
    summary: str
    """Among which trees this one is the best, if any."""

    def leaves(self) -> list[tuple[tuple[str, ...], TreeNode]]:
        """Each leaf, after the conditions that lead to it."""
        return list(_leaves(self.root, ()))

    def table(self) -> Table:
        leaves = self.leaves()
        columns: dict[str, list[Any]] = {
            "rule": [_joined(conditions) for conditions, _ in leaves],
            "action": [leaf.action for _, leaf in leaves],
            "rows": [leaf.rows for _, leaf in leaves],
            "share": [leaf.share for _, leaf in leaves],
        }
        return Table(columns, self.summary)

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self)

    def plot(self) -> Any:
        """The tree as a Matplotlib figure."""
        return import_module("iswerm.report.tree").draw_tree(self)

    def __repr__(self) -> str:
        return "\n".join(map(printable, _lines(self.root, "")))

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre><p>{escape(self.summary)}</p>"


def _leaves(node: TreeNode, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], TreeNode]]:
    if node.yes is None or node.no is None:
        yield path, node
    else:
        yield from _leaves(node.yes, (*path, str(node.condition)))
        yield from _leaves(node.no, (*path, str(node.opposite)))


def _joined(conditions: tuple[str, ...]) -> str:
    if len(conditions) < 2:
        return conditions[0] if conditions else "always"
    return " and ".join(f"({text})" if " or " in text else text for text in conditions)


def _lines(node: TreeNode, indent: str) -> Iterator[str]:
    if node.yes is None or node.no is None:
        yield f"{indent}choose {node.action}  ({node.size})"
    else:
        yield f"{indent}if {node.condition}:"
        yield from _lines(node.yes, indent + "    ")
        yield f"{indent}else:"
        yield from _lines(node.no, indent + "    ")
