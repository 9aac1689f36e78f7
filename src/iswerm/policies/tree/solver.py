"""Exact search on rows in memory: which method serves which problem."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from iswerm.log.schema import Matrix
from iswerm.policies.tree.axes import Axis
from iswerm.policies.tree.cost import WHOLE_SIZE, coarse_bins
from iswerm.policies.tree.layout import CHUNK_ROWS, Ints, Layout
from iswerm.policies.tree.pairs import Pairs, total
from iswerm.policies.tree.roots import improve_roots
from iswerm.policies.tree.shapes import Found, improvements, last, tolerance
from iswerm.policies.tree.stopping import Stop
from iswerm.policies.tree.sweep import Sweep, coarsened
from iswerm.results.base import Floats
from iswerm.threads import map_threads


class Solver:
    def __init__(
        self, X: Matrix, costs: Floats, n_actions: int, axes: Sequence[Axis], depth: int, stop: Stop
    ) -> None:
        self.X, self.costs, self.n_actions, self.axes, self.stop = X, costs, n_actions, axes, stop
        coarse = coarsened(axes, coarse_bins(axes, len(costs), n_actions, depth))
        self.wide = any(axis.cuts.wide for axis in coarse)
        self.layout = Layout(coarse)
        self.codes = self.layout.encode(X)
        self.pairs = Pairs.of(self.layout, n_actions, depth)
        self.slack = tolerance(total(costs, np.arange(len(costs))), n_actions)

    def improve(self, rows: Ints, depth: int, min_leaf: int) -> Iterator[Found]:
        """Ever better trees of depth 1, 2 or 3 on `rows`. The last is the best there is."""
        best = -np.inf

        def candidates() -> Iterator[Found]:
            common = min_leaf, self.slack
            if self.wide:
                data = self.costs, self.n_actions, rows
                yield from self._sweep.improve(*data, 1, min_leaf, best, self.slack, self.stop)
            if depth > 1 or not self.wide:
                yield from self.pairs.improve(lambda p: self._sums(p, rows), min(depth, 2), *common)
            if depth > 1 and self.wide:
                yield from self._sweep.improve(*data, 2, min_leaf, best, self.slack, self.stop)
            if depth < 3 or best >= -self.slack or len(rows) < 2 * min_leaf:
                return
            if whole := self.pairs.size <= WHOLE_SIZE:
                yield from self._chains(rows, min_leaf)
            if self.wide or not whole:
                yield from improve_roots(self._sweep, self._solve, rows, min_leaf, best, self.slack)

        for found in improvements(candidates(), self.slack):
            best = found.value
            yield found

    @cached_property
    def _sweep(self) -> Sweep:
        return Sweep(self.X, self.axes, self.layout, self.codes)

    def _sums(self, pairs: Pairs, rows: Ints) -> Floats:
        return pairs.sums(self.codes, self.costs, rows, self.stop)

    def _solve(self, rows: Ints, min_leaf: int) -> Found:
        if len(rows) < min_leaf:
            return Found(-np.inf, None)
        return last(self.improve(rows, 2, min_leaf))

    def _chains(self, rows: Ints, min_leaf: int) -> Iterator[Found]:
        sums = self._sums(self.pairs, rows)

        def best_of(chain: Ints) -> Found:
            codes = self.codes[:, chain[0]][rows]
            by_bin = rows.take(np.argsort(codes, kind="stable"))
            starts = np.append(0, np.bincount(codes, minlength=self.layout.bins[chain[0]]).cumsum())

            def add_bins(sums: Floats, bins: Ints) -> None:
                moved = np.concatenate([by_bin[starts[b] : starts[b + 1]] for b in bins])
                for first in range(0, len(moved), CHUNK_ROWS):
                    self.stop.check()
                    self.pairs.add(sums, self.codes, self.costs, moved[first : first + CHUNK_ROWS])

            return self.pairs.best_of_chain(chain, sums, add_bins, min_leaf, self.slack)

        return map_threads(best_of, self.layout.chains())
