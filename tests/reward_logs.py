"""Small logs with known mean rewards, for the tests of reward models."""

import numpy as np

from iswerm import Log


def biased(rows=2000, features=3, actions=3, seed=0, binary=False, noise=0.5, **parts):
    """A log whose logger favours one action by the first feature, and the curved true means."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    means = true_means(X, actions)
    favourite = np.digitize(X[:, 0], np.linspace(-1, 1, actions + 1)[1:-1])
    action = np.where(rng.random(rows) < 0.3, rng.integers(actions, size=rows), favourite)
    propensity = 0.3 / actions + 0.7 * (action == favourite)
    mean = means[np.arange(rows), action]
    reward = rng.random(rows) < mean if binary else mean + noise * rng.normal(size=rows)
    outcome = {"cost" if parts.pop("as_cost", False) else "reward": reward * 1.0}
    return Log.from_arrays(X, action, propensity=propensity, **outcome, **parts), means


def true_means(X, actions):
    return 0.5 + 0.4 * np.sin(X[:, :1] * (1 + np.arange(actions) / actions) + X[:, -1:] / 2)


def interacted(Z, action, actions):
    """The design [z, z x one-hot(action)]."""
    return np.hstack([Z, (np.eye(actions)[action][:, :, None] * Z[:, None]).reshape(len(Z), -1)])
