"""Propensities that were never logged, estimated from the contexts and the time.

Several models of the logger predict each row's action from other rows, and are mixed in the
proportions under which the logged actions are likeliest.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.log.blocks import block_rows
from iswerm.log.choices import Uniform
from iswerm.log.core import Log
from iswerm.log.schema import is_sparse
from iswerm.results.base import Floats, Note
from iswerm.threads import map_threads

Rows = NDArray[np.int64]

FOLDS = 4
PERIODS = (1, 4, 16, 64, 256)
TRAINING_CELLS = 1 << 19
"""Of the rows times actions that a model of the contexts is fitted on."""
MODELLED_ACTIONS = 200
BOOSTED_ACTIONS = 20

ESTIMATED = Note(
    "estimated_propensities",
    "The propensities were estimated from the features and the time, not logged. Results rest on "
    "those estimates, whose error the intervals leave out, and on there being no unlogged "
    "influence on the action.",
)


def with_estimated_propensity(log: Log, seed: int = 0) -> Log:
    if log.probabilities is not None or log.floor is not None:
        raise LogError("propensity='estimate' cannot be combined with `probabilities` or `floor`.")
    if len(log.schema) and log.n_actions > MODELLED_ACTIONS:
        raise LogError(
            f"Propensities can be estimated from features for up to {MODELLED_ACTIONS} actions, "
            f"not {log.n_actions:,}. If the logger used no features, pass features=[]."
        )
    fold = np.random.default_rng(seed).permutation(len(log)) % FOLDS
    if log.cluster is not None:  # A user's other rows would give the action away.
        users = np.unique(log.cluster, return_inverse=True)[1]
        fold = np.random.default_rng(seed).permutation(users.max() + 1)[users] % FOLDS
    splits = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
    models = map_threads(lambda split: np.array(list(_models(log, *split))), splits)
    chances = np.hstack(list(models))[:, np.concatenate([test for _, test in splits]).argsort()]
    propensity = np.minimum(_mixture(chances) @ chances, 1.0)
    if len(log) >= 200 and np.mean(propensity > 0.9) > 0.998 and chances[1].mean() < 0.8:
        raise LogError(
            "The features and the time determine the action, so nothing shows what another action "
            "would have earned. Leave out any feature that was recorded after the action."
        )
    return replace(log, propensity=propensity, notes=(*log.notes, ESTIMATED))


def _models(log: Log, train: Rows, test: Rows) -> Iterator[Floats]:
    """Each model's probability of the logged action on the rows `test`."""
    yield Uniform(log).of_logged()[test]
    frequencies = list(_frequencies(log, train, test))
    yield from frequencies
    if not len(log.schema) or len(log) < 50:
        return
    train = train[:: -(-len(train) * log.n_actions // TRAINING_CELLS) or 1]
    for fit in (_logistic, _boosted)[: 1 + (log.n_actions <= BOOSTED_ACTIONS)]:
        if len(classes := np.unique(log.action[train])) < 2:
            yield frequencies[0]
        else:
            yield _of_logged(log, test, classes, fit(log, train, classes))


def _frequencies(log: Log, train: Rows, test: Rows) -> Iterator[Floats]:
    """How often each action was taken in ever shorter periods, shrunk towards the longer ones."""
    size, seen, held = log.n_actions, log.take(train), log.take(test)
    appeal = np.ones((1, size))
    for periods in PERIODS:
        period, later = train * periods // len(log), test * periods // len(log)
        taken = np.bincount(period * size + seen.action, minlength=periods * size)
        if seen.available is None or held.available is None:
            expected = np.bincount(period, minlength=periods).repeat(size) / size
        else:
            rows, codes = seen.available.pairs()
            even = 1 / seen.available.counts[rows]
            expected = np.bincount(period[rows] * size + codes, even, periods * size).astype(float)
        prior = appeal.repeat(periods // len(appeal), axis=0).ravel()
        appeal = ((taken + 1) / (expected + 1 / prior)).reshape(periods, size)
        if held.available is None:
            total = appeal.sum(axis=1)[later]
        else:
            rows, codes = held.available.pairs()
            total = np.bincount(rows, appeal[later[rows], codes])
        yield appeal[later, held.action] / total


def _of_logged(log: Log, test: Rows, classes: Any, predict: Callable[[Rows], Floats]) -> Floats:
    found = []
    for rows in np.array_split(test, -(-len(test) // block_rows(log.n_actions))):
        shares = np.full((len(rows), log.n_actions), 1e-12)
        shares[:, classes] += predict(rows)
        if log.available is not None:
            shares *= log.available[rows].mask(log.n_actions)
        found.append(shares[np.arange(len(rows)), log.action[rows]] / shares.sum(axis=1))
    return np.concatenate(found)


def _logistic(log: Log, train: Rows, classes: Any) -> Callable[[Rows], Floats]:
    """A softmax in the features whose slopes may drift."""
    from scipy.sparse import csr_array, hstack
    from sklearn.compose import make_column_transformer
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

    is_text = np.array([feature.levels is not None for feature in log.schema.features])
    numbers = SimpleImputer(add_indicator=True, keep_empty_features=True)
    encoder = MaxAbsScaler()
    if not is_sparse(log.X):
        encoder = make_column_transformer(
            (make_pipeline(numbers, StandardScaler()), ~is_text),
            (OneHotEncoder(handle_unknown="ignore", max_categories=200), is_text),
        )
    encoder.fit(log.X[train])

    def design(rows: Rows) -> Any:
        Z, time = encoder.transform(log.X[rows]), (rows / len(log) - 0.5)[:, None]
        if not is_sparse(Z):
            return np.hstack([Z, Z * time, time, time**2])
        return hstack([Z, Z.multiply(time), csr_array(np.hstack([time, time**2]))], format="csr")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = LogisticRegression(max_iter=60).fit(design(train), log.action[train])
    return lambda rows: model.predict_proba(design(rows))


def _boosted(log: Log, train: Rows, classes: Any) -> Callable[[Rows], Floats]:
    import lightgbm
    from scipy.sparse import csr_matrix, hstack

    def design(rows: Rows) -> Any:
        time = rows[:, None].astype(float)
        if is_sparse(log.X):
            return csr_matrix(hstack([log.X[rows], csr_matrix(time)]))
        return np.hstack([log.X[rows], time])

    text = [j for j, feature in enumerate(log.schema.features) if feature.levels is not None]
    is_check = np.arange(len(train)) % 6 == 0
    fitted, check = (
        lightgbm.Dataset(
            design(rows), classes.searchsorted(log.action[rows]), categorical_feature=text
        )
        for rows in (train[~is_check], train[is_check])
    )
    settings = {"objective": "multiclass", "num_class": len(classes), "num_leaves": 8}
    settings |= {"learning_rate": 0.2, "lambda_l2": 5, "max_bin": 63, "num_threads": 1}
    stop = lightgbm.early_stopping(8, verbose=False)
    model = lightgbm.train(settings | {"verbosity": -1}, fitted, 150, [check], callbacks=[stop])
    return lambda rows: np.asarray(model.predict(design(rows), num_threads=1))


def _mixture(chances: Floats) -> Floats:
    """The models' shares that maximise the likelihood, by expectation-maximisation."""
    sample = chances[:, :: max(1, chances.shape[1] // 50_000)]
    shares = np.full(len(sample), 1 / len(sample))
    for _ in range(300):
        shares *= sample @ (1 / (shares @ sample)) / sample.shape[1]
    return shares
