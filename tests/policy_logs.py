"""Small logs with known mean rewards, for the tests of policies and of `learn`."""

import numpy as np

from iswerm import Log


def corners(X):
    """A depth-2 tree is best: action 1 in one corner, 2 on one side, else 0."""
    first, second = X[:, 0] > 0, X[:, 1] > 0
    return np.column_stack([np.full(len(X), 0.5), 1.0 * (first & second), 1.0 * ~first])


def planes(X):
    return np.column_stack([np.zeros(len(X)), X[:, 0] + X[:, 1], X[:, 2] - X[:, 0]])


def ring(X):
    return np.column_stack([np.full(len(X), 1.0), (X[:, :3] ** 2).sum(axis=1)])


def flat(X):
    return np.tile([0.0, 0.5, 0.1], (len(X), 1))


def contexts(rows, seed=0, features=3):
    return np.random.default_rng([seed, 1]).uniform(-1, 1, (rows, features))


def draw(means, seed=0, noise=0.3, chances=None):
    """(action, reward, propensity) of a logger that is uniform unless `chances` are given."""
    rng = np.random.default_rng([seed, 2])
    chances = np.full(means.shape, 1 / means.shape[1]) if chances is None else chances
    rows = np.arange(len(means))
    action = (chances.cumsum(axis=1)[:, :-1] < rng.random((len(means), 1))).sum(axis=1)
    return action, means[rows, action] + noise * rng.normal(size=len(rows)), chances[rows, action]


def make_log(truth, rows=2000, seed=0, noise=0.3, **parts):
    X = contexts(rows, seed)
    return Log.from_arrays(X, *draw(truth(X), seed, noise), **parts)


def regret(policy, truth):
    X = contexts(4000, seed=99)
    means = truth(X)
    return float(np.mean(means.max(axis=1) - means[np.arange(len(X)), policy.predict(X)]))
