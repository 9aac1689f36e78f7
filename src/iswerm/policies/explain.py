"""A view of any policy for people: a small tree, and the features that sway its choices."""

import numpy as np

from iswerm.log.blocks import block_rows
from iswerm.log.core import Log
from iswerm.log.schema import Matrix, is_sparse
from iswerm.policies.policy import LearnedPolicy
from iswerm.policies.rules import Greedy
from iswerm.policies.tree.model import Tree
from iswerm.results.base import Codes
from iswerm.results.learned import Explanation

SHUFFLED_ROWS = 500
MOST_SHUFFLED_FEATURES = 40


def explain(policy: LearnedPolicy, rows: Log) -> Explanation:
    """How `policy` acts in the contexts of `rows`, when every action is on offer."""
    from iswerm.policies.tree.search import search_tree

    X = rows.X[: block_rows(len(policy.actions))]
    picks = policy.choose_encoded(X, None)
    if isinstance(policy.rule, Tree):
        tree = policy.rule
    else:
        scores = (picks[:, None] == np.arange(len(policy.actions))).astype(float)
        depth = 0 if policy.kind == "constant" else 2 if len(np.unique(picks)) <= 3 else 3
        least = max(len(picks) // 100, 1)
        tree = search_tree(
            X, scores, policy.schema, depth=depth, min_leaf=least, max_bins=16, budget=0.15
        )
    importance = _importance(
        policy, X[:SHUFFLED_ROWS], picks[:SHUFFLED_ROWS], _suspects(policy, tree)
    )
    return Explanation(
        tree=tree.describe(policy.schema, policy.actions),
        is_imitation=isinstance(policy.rule, Greedy),
        agreement=float(np.mean(tree.choose(X) == picks)),
        importance=importance,
    )


def _suspects(policy: LearnedPolicy, tree: Tree) -> list[int]:
    """The features worth shuffling: all that the policy reads, or a short list if they are many."""
    suspects = [int(feature) for feature in tree.features]
    if isinstance(policy.rule, Greedy):
        read = np.unique(policy.rule.outcome.design.source).tolist()
        if len(read) <= 2 * MOST_SHUFFLED_FEATURES:
            return read
    return suspects


def _importance(
    policy: LearnedPolicy, X: Matrix, picks: Codes, features: list[int]
) -> dict[str, float]:
    order = np.random.default_rng(0).permutation(X.shape[0])
    changed = {
        policy.schema.names[feature]: float(
            np.mean(policy.choose_encoded(_shuffled(X, feature, order), None) != picks)
        )
        for feature in features
    }
    return {
        name: changed[name] for name in sorted(changed, key=lambda n: -changed[n]) if changed[name]
    }


def _shuffled(X: Matrix, feature: int, order: np.ndarray) -> Matrix:
    if is_sparse(X):
        column = X.multiply(np.arange(X.shape[1]) == feature).tocsr()
        return X - column + column[order]
    shuffled = X.copy()
    shuffled[:, feature] = X[order, feature]
    return shuffled
