"""`search_blocks`: the best binned tree on rows that are only ever seen a block at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log.schema import Matrix, Schema
from iswerm.policies.tree.axes import NumberAxis
from iswerm.policies.tree.cost import PLAIN_BINS, plan
from iswerm.policies.tree.layout import Bins, Ints, Layout, to_costs
from iswerm.policies.tree.model import Tree
from iswerm.policies.tree.pairs import NO_SPLIT, Pairs, Stumps, total
from iswerm.policies.tree.search import check_options, summarise
from iswerm.policies.tree.shapes import (
    Found,
    Path,
    Shape,
    finish,
    grow,
    improvements,
    leaf_rows,
    rows_at,
    tolerance,
)
from iswerm.results.base import Floats
from iswerm.threads import map_threads

Reduce = Callable[[Callable[[Matrix, Floats], Any]], Iterable[Any]]
"""One pass: given a pure function of a block's features and scores, its result on every block."""

SUMMARY_SIZE = 1 << 22
"""The most numbers in the histograms of one block."""
PASS_SIZE = 1 << 25
"""The most numbers that one pass of depth 3 gathers."""


def search_blocks(
    reduce: Reduce,
    X_sample: Matrix,
    scores_sample: Floats,
    schema: Schema,
    *,
    n_rows: int,
    depth: int = 2,
    min_leaf: int = 1,
    max_bins: int | None = 32,
    budget: float | None = None,
) -> Tree:
    """The best tree on all `n_rows` rows, among those that cut at the sample's bin edges.

    Depths 1 and 2 take one pass while the histograms fit in 32 MB. Deeper trees take a few for
    each node that is searched.
    """
    check_options(depth, min_leaf, max_bins, budget)
    n_actions, bins = scores_sample.shape[1], min(max_bins or PLAIN_BINS, PLAIN_BINS)
    options: dict[str, Any] = {"n_rows": n_rows, "depth": depth, "budget": budget}
    planned = plan(X_sample, _costs(scores_sample), n_actions, schema, max_bins=bins, **options)
    axes = [axis.settled() if isinstance(axis, NumberAxis) else axis for axis in planned.axes]
    passes = Passes(reduce, Pairs.of(Layout(axes), n_actions, depth), int(min(min_leaf, n_rows)))
    shape: Shape = None
    if depth > 2 and axes:
        *_, shape = grow(passes.improve, depth)
        leaf_sums = passes.leaf_sums(shape)
    else:
        shape, leaf_sums = passes.shallow(depth)
    search = summarise(planned, depth)
    if len(scores_sample) < n_rows and depth:
        note = f"Its cuts come from a sample of {len(scores_sample):,} rows."
        search = replace(search, optimal=False, summary=f"{search.summary} {note}")
    return Tree(finish(shape, leaf_sums, n_actions), search)


@dataclass(frozen=True)
class Passes:
    reduce: Reduce
    pairs: Pairs
    min_leaf: int

    def shallow(self, depth: int) -> tuple[Shape, dict[Path, Floats]]:
        """The best tree of depth 2 or less, and the sums in its leaves."""
        pairs, layout = self.pairs, self.pairs.layout
        if pairs.size > SUMMARY_SIZE:
            shape = self._best_in_batches((), depth).shape
            return shape, self.leaf_sums(shape)
        sums = self._sums((), pairs)
        slack = tolerance(sums, pairs.n_actions)
        stumps = pairs.stumps(sums, self.min_leaf, slack)
        root = stumps.best(max(depth, 1), slack)[1]

        def step(cut: int, side: int) -> Path:
            return () if cut == NO_SPLIT else ((layout.split(cut), side == 0),)

        leaf_sums = {}
        for side in range(1 if root == NO_SPLIT else 2):
            child = stumps.cut[root, side]
            for leaf in range(1 if child == NO_SPLIT else 2):
                path = step(root, side) + step(child, leaf)
                leaf_sums[path] = pairs.quadrant(sums, (root, side), (child, leaf))
        return stumps.shape(root, layout), leaf_sums

    def improve(self, path: Path, depth: int) -> Iterator[Found]:
        """Ever better trees of depth 3 at a node."""
        pairs, layout = self.pairs, self.pairs.layout
        if pairs.size * layout.bins.max() > 2 * PASS_SIZE:
            raise LogError(
                f"A tree of depth {depth} or more on so many features and actions needs the rows "
                "in memory. Use fewer features or bins, or depth 2."
            )
        sums = self._sums(path, pairs)
        slack = tolerance(sums, pairs.n_actions)

        def candidates() -> Iterator[Found]:
            yield pairs.best(sums, 2, self.min_leaf, slack)
            at_once = max(1, PASS_SIZE // (pairs.size * int(layout.bins.max())))
            for first in range(1, len(layout), at_once):
                yield from self._roots(path, range(first, len(layout))[:at_once], sums, slack)

        return improvements(candidates(), slack)

    def leaf_sums(self, shape: Shape) -> dict[Path, Floats]:
        def of_block(X: Matrix, scores: Floats) -> dict[Path, Floats]:
            costs, leaves = _costs(scores), leaf_rows(shape, X, np.arange(len(scores)))
            return {path: total(costs, rows) for path, rows in leaves}

        sums: dict[Path, Any] = {}
        for block in self.reduce(of_block):
            sums = {path: sums.get(path, 0) + part for path, part in block.items()}
        return sums

    def _sums(self, path: Path, pairs: Pairs) -> Floats:
        sums = pairs.zeros()
        for block in self.reduce(partial(_histograms, pairs, path)):
            sums += block
        return sums

    def _best_in_batches(self, path: Path, depth: int) -> Found:
        best, slack = Stumps.none(self.pairs.layout), None
        for batch in self.pairs.batches(SUMMARY_SIZE):
            sums = self._sums(path, batch)
            slack = tolerance(sums, batch.n_actions) if slack is None else slack
            best.merge(batch.stumps(sums, self.min_leaf, slack), slack)
        value, root = best.best(depth, slack or 0.0)
        return Found(value, best.shape(root, self.pairs.layout))

    def _roots(self, path: Path, groups: range, sums: Floats, slack: float) -> list[Found]:
        """The best tree for each chain of roots in `groups`, from histograms by the root's bin.

        Those are far larger than a block, so blocks hand over their binned rows instead.
        """
        pairs, layout = self.pairs, self.pairs.layout
        by_bin = {group: np.zeros((layout.bins[group], pairs.size)) for group in groups}

        def add(codes: Bins, costs: Floats, group: int) -> None:
            for number, histograms in enumerate(by_bin[group]):
                pairs.add(histograms, codes, costs, np.flatnonzero(codes[:, group] == number))

        for codes, costs in self.reduce(partial(_binned, layout, path)):
            list(map_threads(partial(add, codes, costs), groups))

        def best_of(chain: Ints) -> Found:
            def add_bins(left: Floats, bins: Ints) -> None:
                for number in bins:
                    left += by_bin[chain[0]][number]

            return pairs.best_of_chain(chain, sums, add_bins, self.min_leaf, slack)

        return list(map_threads(best_of, [c for c in layout.chains() if int(c[0]) in groups]))


def _costs(scores: Floats) -> Floats:
    if np.isneginf(scores).any():
        raise LogError("Scores that are read in blocks must be finite.")
    return to_costs(scores)


def _binned(layout: Layout, path: Path, X: Matrix, scores: Floats) -> tuple[Bins, Floats]:
    if path:
        rows = rows_at(path, X)
        X, scores = X[rows], scores[rows]
    return layout.encode(X), _costs(scores)


def _histograms(pairs: Pairs, path: Path, X: Matrix, scores: Floats) -> Floats:
    codes, costs = _binned(pairs.layout, path, X, scores)
    return pairs.add(pairs.zeros(), codes, costs, np.arange(len(costs)))
