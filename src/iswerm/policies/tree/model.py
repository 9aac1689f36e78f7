"""`Tree`: a finished policy tree, which chooses, explains itself and is saved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.log.schema import Matrix, Schema
from iswerm.policies.tree.splits import Split, column, index_below, split_from_dict, sql_literal
from iswerm.results.base import Codes, Label, Mask
from iswerm.results.tree import TreeDescription, TreeNode

MAX_DEPTH = 6


@dataclass(frozen=True)
class Leaf:
    rows: int
    ranking: tuple[int, ...]
    """Every action, best first. A row gets the first that it was offered."""


@dataclass(frozen=True)
class Fork:
    split: Split
    left: "Node"
    right: "Node"

    @property
    def rows(self) -> int:
        return self.left.rows + self.right.rows


Node = Leaf | Fork


@dataclass(frozen=True)
class Search:
    optimal: bool
    """No tree of the depth and leaf size asked for has a higher total score."""
    summary: str


@dataclass(frozen=True)
class Tree:
    root: Node
    search: Search

    @property
    def depth(self) -> int:
        return max(depth for depth, _ in _walk(self.root))

    @property
    def n_leaves(self) -> int:
        return sum(isinstance(node, Leaf) for _, node in _walk(self.root))

    @property
    def features(self) -> tuple[int, ...]:
        forks = (node for _, node in _walk(self.root) if isinstance(node, Fork))
        return tuple(sorted({fork.split.feature for fork in forks}))

    def choose(self, X: Matrix, offered: Mask | None = None) -> Codes:
        """The position of each encoded row's action: its leaf's best among those `offered`."""
        chosen = np.empty(X.shape[0], np.int32)
        for leaf, rows in _route(self.root, X, np.arange(X.shape[0])):
            chosen[rows] = leaf.ranking[0]
            if offered is not None:
                ranking, denied = np.array(leaf.ranking), rows[~offered[rows, leaf.ranking[0]]]
                chosen[denied] = ranking[offered[np.ix_(denied, ranking)].argmax(axis=1)]
        return chosen

    def describe(self, schema: Schema, actions: Sequence[Label]) -> TreeDescription:
        def described(node: Node) -> TreeNode:
            share = node.rows / max(self.root.rows, 1)
            if isinstance(node, Leaf):
                return TreeNode(node.rows, share, actions[node.ranking[0]])
            feature = schema.features[node.split.feature]
            children = described(node.left), described(node.right)
            words = node.split.words(feature)
            return TreeNode(node.rows, share, None, feature.name, *words, *children)

        return TreeDescription(described(self.root), self.search.summary)

    def to_sql(self, schema: Schema, actions: Sequence[Label]) -> str:
        """A standard SQL CASE expression for the action, where every action is on offer."""

        def expression(node: Node, indent: str) -> str:
            if isinstance(node, Leaf):
                return sql_literal(actions[node.ranking[0]])
            inner = indent + "  "
            return (
                f"CASE\n{inner}WHEN {node.split.sql(schema.features[node.split.feature])} "
                f"THEN {expression(node.left, inner)}\n"
                f"{inner}ELSE {expression(node.right, inner)}\n{indent}END"
            )

        if isinstance(self.root, Leaf):
            return f"CASE WHEN 1 = 1 THEN {expression(self.root, '')} END"
        return expression(self.root, "")

    def to_dict(self) -> dict[str, Any]:
        def saved(node: Node) -> dict[str, Any]:
            if isinstance(node, Leaf):
                return {"rows": node.rows, "ranking": list(node.ranking)}
            return {**node.split.to_dict(), "left": saved(node.left), "right": saved(node.right)}

        search = self.search
        return {"root": saved(self.root), "optimal": search.optimal, "summary": search.summary}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], schema: Schema, n_actions: int) -> "Tree":
        def restored(node: dict[str, Any], depth: int) -> Node:
            if "ranking" in node:
                ranking = tuple(index_below(n_actions, action) for action in node["ranking"])
                if sorted(ranking) != list(range(n_actions)):
                    raise ValueError("a leaf does not rank every action once")
                return Leaf(index_below(2**63, node["rows"]), ranking)
            if depth == MAX_DEPTH:
                raise ValueError(f"the tree is deeper than {MAX_DEPTH}")
            left, right = (restored(node[side], depth + 1) for side in ("left", "right"))
            return Fork(split_from_dict(node, schema), left, right)

        search = Search(saved["optimal"] is True, str(saved["summary"]))
        return cls(restored(saved["root"], 0), search)


def _walk(node: Node, depth: int = 0) -> Iterator[tuple[int, Node]]:
    yield depth, node
    if isinstance(node, Fork):
        yield from _walk(node.left, depth + 1)
        yield from _walk(node.right, depth + 1)


def _route(node: Node, X: Matrix, rows: NDArray[Any]) -> Iterator[tuple[Leaf, NDArray[Any]]]:
    if isinstance(node, Leaf):
        yield node, rows
    else:
        left = node.split.goes_left(column(X, node.split.feature)[rows])
        yield from _route(node.left, X, rows[left])
        yield from _route(node.right, X, rows[~left])
