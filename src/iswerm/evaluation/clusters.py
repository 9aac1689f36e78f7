"""Variances that allow for users who appear on many rows."""

from dataclasses import dataclass, replace

import numpy as np

from iswerm.evaluation.normal import TINY, Fit
from iswerm.evaluation.scoring import Scoring, Terms
from iswerm.log.core import AnyLog
from iswerm.results.base import Floats

MOST_BUCKETS = 1 << 14
MOST_CELLS = 1 << 20


@dataclass(frozen=True)
class ClusterSums:
    """One policy's (buckets, groups) sums.

    A bucket holds whole users, so it is a cluster too, and memory stays small for any number.
    """

    errors: Floats
    shares: Floats

    def freedom(self) -> Floats:
        return (1 / (self.shares**2).sum(axis=0) - 1).clip(TINY)

    def widen(self, own: Fit) -> Fit:
        """`own` with the clustered variance, where that is the larger."""
        freedom = self.freedom()
        variance = np.maximum(own.variance, squared(self.errors, freedom))
        # Rewards that never vary say nothing on how alike a user's rows are: assume wholly alike.
        worst = np.maximum(own.concentration, 1 / (freedom + 1))
        effect = np.where(own.noise > 0, variance / own.variance.clip(TINY), np.inf)
        concentration = np.minimum(own.concentration * effect, worst)
        return replace(own, variance=variance, concentration=concentration, freedom=freedom)


def squared(errors: Floats, freedom: Floats) -> Floats:
    return (errors**2).sum(axis=0) * (1 + 1 / freedom.clip(1e-6))


def cluster_sums(scoring: Scoring, log: AnyLog, fits: list[Fit]) -> list[ClusterSums]:
    """A second pass: each row's part in the error and in the estimate, added up by user."""
    groups = sum(len(own.value) for own in fits)
    buckets = int(np.clip(MOST_CELLS // groups, 64, MOST_BUCKETS))
    tables = [(own.influence, own.leverage) for own in fits]

    def summarise(terms: list[Terms]) -> list[Floats]:
        assert terms[0].block.cluster is not None
        bucket = _bucket(terms[0].block.cluster, buckets)
        return [
            _by_bucket(own, *table, bucket, buckets)
            for own, table in zip(terms, tables, strict=True)
        ]

    totals = [np.zeros((2, buckets, len(own.value))) for own in fits]
    for parts in scoring.map(summarise, log):
        for total, part in zip(totals, parts, strict=True):
            total += part
    return [ClusterSums(*total) for total in totals]


def _bucket(users: np.ndarray, buckets: int) -> np.ndarray:
    mixed = users.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing.
    return (((mixed >> np.uint64(32)) * np.uint64(buckets)) >> np.uint64(32)).astype(np.intp)


def _by_bucket(
    terms: Terms, influence: Floats, leverage: Floats, bucket: np.ndarray, buckets: int
) -> Floats:
    cells = terms.cells
    columns = [1.0 if column is None else column for column in terms.columns()]
    errors = sum(
        row * column for row, column in zip(cells.spread(influence), columns, strict=False)
    )
    index = bucket * cells.n_groups + (0 if cells.group is None else cells.group)
    parts = (errors, cells.spread(leverage) * columns[1])
    sums = [np.bincount(index, part, buckets * cells.n_groups) for part in parts]
    return np.reshape(sums, (2, buckets, cells.n_groups))
