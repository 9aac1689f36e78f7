"""`LearnedPolicy`: what `learn` hands over, and what a saved policy loads as."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.files import PathLike
from iswerm.log.blocks import block_rows, map_blocks
from iswerm.log.core import Log, is_on_disk
from iswerm.log.labels import UNKNOWN, label_array, positions
from iswerm.log.offers import offered_mask
from iswerm.log.schema import Matrix, Schema
from iswerm.policies.rules import Greedy, Ranking, Rule
from iswerm.policies.tree.model import Tree
from iswerm.policies.tree.splits import sql_literal
from iswerm.results.base import Codes, Floats, Label, Mask, Training, plain
from iswerm.results.table import printable
from iswerm.rewards.model import LINEAR_FAMILY, RewardModel
from iswerm.rewards.outcome import Outcome
from iswerm.rewards.saved import indices
from iswerm.threads import map_threads

KINDS = ("constant", "linear", "tree", "boosted", "blend")
_MODELS = {
    "linear": "a linear model",
    "boosted": "boosted trees",
    "blend": "a blend of models",
}


@dataclass(frozen=True, eq=False, repr=False)
class LearnedPolicy:
    """A rule from contexts to actions.

    It never picks an action that is not on offer, nor one that its training rows never tried
    while a tried one is on offer. `X` is an array, a data frame or a `Log`; without features it
    may also be a number of rows. `available` is a (rows, actions) mask or a list of labels per
    row, or one such row for all; a `Log` brings its own.
    """

    kind: str
    rule: Rule
    actions: tuple[Label, ...]
    schema: Schema
    tried: Mask
    is_cost: bool = False
    training: Training | None = None

    @classmethod
    def following(cls, model: RewardModel) -> "LearnedPolicy":
        """The policy that takes the best action by a built-in reward model."""
        assert isinstance(model.mean, Outcome)
        kind = "linear" if model.model in LINEAR_FAMILY else "blend"
        tried = ~np.isin(np.arange(len(model.actions)), model.untried)
        parts = (model.actions, model.schema, tried, model.is_cost, model.training)
        return cls(kind, Greedy(model.mean), *parts)

    def predict(self, X: Any = None, available: Any = None) -> NDArray[Any]:
        """One action label per row."""
        if is_on_disk(X) and available is None:
            return np.concatenate(list(map_blocks(self.predict, X, "Predicting")))
        return label_array(self.actions)[self.choose_encoded(*self._read(X, available))]

    def predict_proba(self, X: Any = None, available: Any = None, epsilon: float = 0.0) -> Floats:
        """(rows, actions) probabilities, with `epsilon` spread evenly over what is on offer."""
        rows, offered = self._read(X, available)
        shares = np.empty((rows.shape[0], len(self.actions)))
        shares[:] = _explored_share(epsilon, offered, len(self.actions))[:, None]
        if offered is not None:
            shares *= offered
        shares[np.arange(len(shares)), self.choose_encoded(rows, offered)] += 1 - epsilon
        return shares

    def explore(
        self, X: Any, epsilon: float, available: Any = None, seed: int | Sequence[int] = 0
    ) -> tuple[NDArray[Any], Floats]:
        """Draw actions epsilon-greedily; returns their labels and the propensities to log.

        The same `seed` repeats the same draws, so give each batch its own.
        """
        rows, offered = self._read(X, available)
        share = _explored_share(epsilon, offered, len(self.actions))
        greedy = self.choose_encoded(rows, offered)
        coin, place = np.random.default_rng(seed).random((len(greedy), 2)).T
        if offered is None:
            random = (place * len(self.actions)).astype(np.int64)
        else:
            counts = offered.sum(axis=1)
            random = offered.nonzero()[1][counts.cumsum() - counts + (place * counts).astype(int)]
        drawn = np.where(coin < epsilon, random, greedy)
        propensity = np.minimum(share + (1 - epsilon) * (drawn == greedy), 1.0)
        return label_array(self.actions)[drawn], propensity

    def predict_rewards(self, X: Any = None) -> Floats:
        """(rows, actions) mean rewards, or costs if the log had costs. NaN for untried actions."""
        if not isinstance(self.rule, Greedy | Ranking):
            raise LogError("A tree picks actions without predicting rewards. Use `fit` for those.")
        means = np.where(self.tried, self.rule.rewards(self._read(X, None)[0]), np.nan)
        return -means if self.is_cost else means

    def choose(self, block: Log, offered: Mask | None) -> Codes:
        """Positions in `actions`; UNKNOWN where a row offers none of them."""
        codes = self.choose_encoded(self.schema.encode(block), offered)
        if offered is not None:
            codes[~offered.any(axis=1)] = UNKNOWN
        return codes

    @property
    def description(self) -> str:
        if isinstance(self.rule, Ranking):
            return f"always {printable(self._favourite())}"
        if self.kind == "tree":
            return f"a tree with {self._tree().n_leaves} leaves"
        return f"the best action according to {_MODELS[self.kind]}"

    def rules(self) -> str:
        """A tree or a constant action as text."""
        if isinstance(self.rule, Ranking):
            return self.description
        return str(self._tree().describe(self.schema, self.actions))

    def to_sql(self) -> str:
        """A tree or a constant action as an SQL expression, for rows that offer every action."""
        if isinstance(self.rule, Ranking):
            return sql_literal(self._favourite())
        return self._tree().to_sql(self.schema, self.actions)

    def save(self, path: PathLike) -> None:
        import_module("iswerm.store").save(self, path)

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "actions": plain(self.actions),
            "untried": np.flatnonzero(~self.tried).tolist(),
            "is_cost": self.is_cost,
            "schema": self.schema.to_dict(),
            "rule": self.rule.to_dict(),
            "training": None if self.training is None else self.training.to_dict(),
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "LearnedPolicy":
        kind, actions = saved["kind"], tuple(saved["actions"])
        if kind not in KINDS:
            raise ValueError(f"the kind of policy is {kind!r}")
        is_label = (isinstance(a, str) or math.isfinite(a) for a in actions)
        if not actions or not all(is_label) or len(set(actions)) < len(actions):
            raise ValueError("the actions are not distinct labels")
        schema = Schema.from_dict(saved["schema"])
        tried = np.ones(len(actions), dtype=bool)
        tried[indices(saved["untried"], None, 0, len(actions))] = False
        rule: Rule
        if kind == "constant":
            rule = Ranking.from_dict(saved["rule"], len(actions))
        elif kind == "tree":
            rule = Tree.from_dict(saved["rule"], schema, len(actions))
        else:
            rule = Greedy.from_dict(saved["rule"], len(schema), len(actions))
        training = None if saved["training"] is None else Training.from_dict(saved["training"])
        return cls(kind, rule, actions, schema, tried, bool(saved["is_cost"]), training)

    def __repr__(self) -> str:
        sizes = f"{len(self.actions):,} actions, {len(self.schema):,} features"
        head = f"LearnedPolicy({self.description}; {sizes})"
        return f"{head}\n{self.rules()}" if self.kind == "tree" else head

    def _tree(self) -> Tree:
        if not isinstance(self.rule, Tree):
            raise LogError(
                f"Only a tree or a constant action can be written out, and this policy is "
                f"{self.description}. Learn one with policy='tree'."
            )
        return self.rule

    def _favourite(self) -> Label:
        return self.actions[self.choose_encoded(np.empty((1, 0)), None)[0]]

    def _read(self, X: Any, available: Any) -> tuple[Matrix, Mask | None]:
        """Encoded rows, and what each offers."""
        X = X.load() if is_on_disk(X) else X
        if available is not None and _is_one_row(available):
            rows = self._read(X, None)[0]
            row = offered_mask([list(available)], self.actions, 1)
            assert row is not None
            return rows, np.broadcast_to(row, (rows.shape[0], len(self.actions)))
        if X is None or isinstance(X, Integral):
            if self.schema.features:
                raise LogError(f"The policy needs rows with {len(self.schema):,} features.")
            count = X if X is not None else 1 if available is None else len(available)
            rows = np.empty((int(count), 0))
        else:
            rows = self.schema.encode(X)
        if available is None and isinstance(X, Log) and X.available is not None:
            available = _offers_of(X, self.actions)
        return rows, offered_mask(available, self.actions, rows.shape[0])

    def choose_encoded(self, X: Matrix, offered: Mask | None) -> Codes:
        size = block_rows(len(self.actions))

        def part(start: int) -> Codes:
            rows = X[start : start + size]
            on_offer = None if offered is None else offered[start : start + size]
            return self.rule.choose(rows, allowed(on_offer, self.tried, rows.shape[0]))

        parts = map_threads(part, range(0, X.shape[0], size))
        return np.concatenate([np.empty(0, np.int32), *parts], dtype=np.int32)


def allowed(offered: Mask | None, tried: Mask, rows: int) -> Mask | None:
    """The tried actions on offer, or whatever is on offer where none was tried. None for all."""
    if tried.all():
        return offered
    if offered is None:
        return np.tile(tried, (rows, 1))
    known = offered & tried
    return np.where(known.any(axis=1, keepdims=True), known, offered)


def _offers_of(log: Log, actions: tuple[Label, ...]) -> Mask:
    offered, codes = log.offered(), positions(label_array(actions), log.actions)
    assert offered is not None
    return offered[:, codes] & (codes != UNKNOWN)


def _is_one_row(available: Any) -> bool:
    """Whether `available` is a flat collection, and so speaks for every row."""
    if isinstance(available, str) or not hasattr(available, "__len__") or not len(available):
        return False
    if len(getattr(available, "shape", ())) > 1:
        return False
    return all(isinstance(item, str) or not hasattr(item, "__len__") for item in available)


def _explored_share(epsilon: float, offered: Mask | None, n_actions: int) -> Floats:
    if not isinstance(epsilon, Real) or not 0 <= epsilon <= 1:
        raise LogError(f"The share of exploration must lie from 0 to 1, not {epsilon!r}.")
    return epsilon / (np.array([n_actions]) if offered is None else offered.sum(axis=1))
