"""The slow and obvious search that policy trees are tested against, and problems for it."""

from itertools import combinations

import numpy as np

from iswerm.log.schema import Feature, Schema


def partitions(X, schema):
    """Every way to send rows left: any threshold with the missing on either side, and any
    grouping of a category's levels (one against the rest, past eight)."""
    found = []
    for values, feature in zip(X.T, schema.features, strict=True):
        missing, seen = np.isnan(values), np.unique(values[~np.isnan(values)])
        found.append(missing)
        if feature.levels is None:
            found += [side for v in seen for side in (values <= v, (values <= v) | missing)]
        else:
            largest = len(seen) if len(seen) + missing.any() <= 8 else 1
            sets = (c for size in range(1, largest + 1) for c in combinations(seen, size))
            found += [np.isin(values, chosen) for chosen in sets]
    return np.unique(np.array(found, bool).reshape(-1, len(X)), axis=0)


def best_total(X, scores, schema, depth, min_leaf=1):
    masks, known = partitions(X, schema), {}

    def best(rows, depth):
        if (key := (rows.tobytes(), depth)) not in known:
            lefts, rights = masks & rows, ~masks & rows
            allowed = (lefts.sum(axis=1) >= min_leaf) & (rights.sum(axis=1) >= min_leaf)
            lefts, rights = lefts[allowed], rights[allowed]
            totals = [scores[rows].sum(axis=0).max()]
            if depth == 1:
                totals += list((lefts @ scores).max(axis=1) + (rights @ scores).max(axis=1))
            elif depth > 1:
                sides = zip(lefts, rights, strict=True)
                totals += [best(left, depth - 1) + best(right, depth - 1) for left, right in sides]
            known[key] = max(totals)
        return known[key]

    return best(np.ones(len(X), bool), depth)


KINDS = ("continuous", "binary", "steps", "constant", "category", "large category")


def problem(seed, rows, kinds, actions=3, missing=0.0, ties=False):
    rng = np.random.default_rng(seed)
    columns, features = [], []
    for index, kind in enumerate(kinds):
        values = {"binary": 2, "steps": 7, "constant": 1, "category": 4, "large category": 12}
        count = values.get(kind)
        column = rng.normal(size=rows) if count is None else rng.integers(count, size=rows) + 0.0
        column[rng.random(rows) < missing * rng.integers(2)] = np.nan
        levels = tuple(f"l{level:02}" for level in range(count)) if "category" in kind else None
        columns.append(column)
        features.append(Feature(f"x{index}", levels))
    size = (rows, actions)
    scores = rng.integers(3, size=size) + 0.0 if ties else rng.normal(size=size)
    X = np.array(columns).reshape(-1, rows).T.copy()
    return X, scores, Schema(tuple(features))


def total(tree, X, scores):
    return scores[np.arange(len(scores)), tree.choose(X)].sum()
