"""`RewardModel`: what `fit` returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from iswerm.errors import LogError
from iswerm.files import PathLike
from iswerm.log.blocks import block_rows, map_blocks
from iswerm.log.core import AnyLog, Log, is_on_disk
from iswerm.log.labels import UNKNOWN, label_array, positions
from iswerm.log.schema import Matrix, Schema
from iswerm.log.training import unseen_rows
from iswerm.results.base import Floats, Label, Note, Training, plain
from iswerm.results.table import Table, number, printable
from iswerm.rewards.examples import require_weight
from iswerm.rewards.linear import Linear
from iswerm.rewards.outcome import Outcome
from iswerm.rewards.sandwich import Uncertainty, unscaled
from iswerm.rewards.saved import indices
from iswerm.rewards.weights import weigher
from iswerm.threads import map_threads

if TYPE_CHECKING:
    from iswerm.rewards.estimators import Estimators

LINEAR_FAMILY = ("linear", "ridge", "lasso", "logistic")
_CONDITIONS = {
    "iswerm": "They cover the best linear fit under the target, even if the truth is not linear, "
    "provided that the logger settled on a fixed policy with a floor.",
    "sqrt_is": "They hold only if the mean is truly linear; the logger need not have settled.",
}
_OTHER_CONDITION = "They hold only if the mean is truly linear and the logger settled."


@dataclass(frozen=True, eq=False, repr=False)
class RewardModel:
    """The mean reward of each action in a context; the mean cost, if the log held costs."""

    model: str
    weighting: str
    actions: tuple[Label, ...]
    schema: Schema
    is_cost: bool
    training: Training
    mean: "Outcome | Estimators"
    """From encoded features to rewards, in which higher is always better."""
    chosen: Mapping[str, float] = field(default_factory=dict)
    """Settings such as the penalty, whether given or tuned."""
    notes: tuple[Note, ...] = ()
    uncertainty: Uncertainty | None = None
    untried: tuple[int, ...] = ()
    """Positions of the actions whose predictions are borrowed from the others."""

    @property
    def features(self) -> tuple[str, ...]:
        return self.schema.names

    @property
    def estimators(self) -> dict[Label, Any]:
        """Each action's fitted scikit-learn estimator."""
        return dict(zip(self.actions, self._estimators().fitted, strict=True))

    @property
    def classes(self) -> Floats:
        """The outcomes that a classifier tells apart, in rising order."""
        if self.model == "logistic":
            return np.array([0.0, 1.0])
        if isinstance(self.mean, Outcome) or self.mean.classes is None:
            raise LogError(f"The model {self.model!r} is no classifier: `predict` gives its means.")
        return self.mean.classes

    def predict(self, X: Any = None) -> Floats:
        """(rows, actions), columns as in `actions`.

        `X` is an array, a frame or a log; columns are matched by name where they have names.
        Without features, it may be a number of rows, or None for one.
        """
        means = self._by_blocks(self.mean.predict, X)
        return 0.0 - means if self.is_cost else means

    def predict_proba(self, X: Any = None) -> Floats:
        """(rows, actions, classes) probabilities, from a classifier."""
        if len(self.classes) and not isinstance(self.mean, Outcome):
            return self._by_blocks(self.mean.predict_proba, X)
        chance = self.predict(X)
        return np.stack([1 - chance, chance], axis=2)

    def score(
        self,
        log: AnyLog,
        target: Any = None,
        loss: Callable[[Floats, Floats], Floats] | None = None,
    ) -> float:
        """The importance-weighted mean loss on the rows of `log` after the training rows.

        Lower is better. `loss(outcomes, predictions)` gives one loss per row, by default the
        squared error. `target` is g*, as in `fit`: None weighs all actions alike.
        """
        if not isinstance(log, AnyLog):
            raise LogError(
                f"`score` takes a log, not a {type(log).__name__}: it needs propensities."
            )
        if log.is_cost != self.is_cost:
            raise LogError("The model and the log disagree on whether the outcome is a cost.")
        weigh, sign = weigher(log, "iswerm", target), -1.0 if self.is_cost else 1.0
        codes = positions(label_array(log.actions), self.actions)

        def sums(block: Log) -> Floats:
            weight, action = weigh(block), codes[block.action]
            if (strange := (action == UNKNOWN) & (weight > 0)).any():
                label = block.actions[block.action[strange.argmax()]]
                raise LogError(
                    f"The model never saw the action {label!r}. Refit it, or pass a `target` "
                    "that leaves this action out."
                )
            means = sign * self.mean.predict_chosen(self.schema.encode(block), action.clip(0))
            outcomes = sign * block.reward
            losses = (outcomes - means) ** 2 if loss is None else loss(outcomes, means)
            return np.array([weight @ losses, weight.sum()])

        total, mass = sum(map_blocks(sums, unseen_rows(log, self.training), "Scoring"), np.zeros(2))
        require_weight(mass)
        return float(total / mass)

    def coefficients(self, level: float = 0.95) -> Table:
        """One row per action and term, in the features' own units; logits for "logistic".

        "linear" has sandwich intervals under any weighting but "auto"; the caption gives their
        condition.
        """
        if not 0 < level < 1:
            raise LogError(f"`level` must lie between 0 and 1, as 0.95 does; it is {level!r}.")
        if self.model not in LINEAR_FAMILY or not isinstance(self.mean, Outcome):
            raise LogError(
                f"The model {self.model!r} has no table of coefficients. "
                "Fit with model='linear', weighting='iswerm' for one with intervals."
            )
        linear, design = self.mean.folds[0], self.mean.design
        assert isinstance(linear, Linear)
        estimate = unscaled(linear.coef, design).ravel() * (-1 if self.is_cost else 1) + 0.0
        columns: dict[str, Any] = {
            "action": [action for action in self.actions for _ in range(design.width)],
            "term": design.names(self.schema) * len(self.actions),
            "estimate": estimate,
        }
        if self.uncertainty is None:
            caption = "No intervals: those need model='linear' and weighting='iswerm'."
            return Table(columns, caption)
        half = self.uncertainty.half_widths(level).ravel()
        columns["std_error"] = self.uncertainty.errors.ravel()
        columns["lower"], columns["upper"] = estimate - half, estimate + half
        condition = _CONDITIONS.get(self.weighting, _OTHER_CONDITION)
        return Table(columns, f"{100 * level:g}% sandwich intervals. {condition}")

    def save(self, path: PathLike) -> None:
        import_module("iswerm.store").save(self, path)

    def summary(self) -> dict[str, Any]:
        """What the model is, without its numbers, as strict JSON values."""
        return {
            "rows": self.training.rows,
            "actions": list(self.actions),
            "features": list(self.features),
            "model": self.model,
            "weighting": self.weighting,
            "is_cost": self.is_cost,
            "chosen": dict(self.chosen),
            "notes": plain(self.notes),
        }

    def to_dict(self) -> dict[str, Any]:
        described = {k: v for k, v in self.summary().items() if k not in ("rows", "features")}
        return described | {
            "schema": self.schema.to_dict(),
            "training": self.training.to_dict(),
            "mean": self.mean.to_dict(),
            "untried": list(self.untried),
            "uncertainty": None if self.uncertainty is None else self.uncertainty.to_dict(),
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "RewardModel":
        actions, schema = tuple(saved["actions"]), Schema.from_dict(saved["schema"])
        if not actions or not all(isinstance(action, Label) for action in actions):
            raise ValueError("the actions are not a list of labels")
        mean, errors = (
            Outcome.from_dict(saved["mean"], len(schema), len(actions)),
            saved["uncertainty"],
        )
        if saved["model"] in LINEAR_FAMILY and not isinstance(mean.folds[0], Linear):
            raise ValueError("a linear model has no coefficients")
        return cls(
            str(saved["model"]),
            str(saved["weighting"]),
            actions,
            schema,
            bool(saved["is_cost"]),
            Training.from_dict(saved["training"]),
            mean,
            {str(name): float(value) for name, value in saved["chosen"].items()},
            tuple(Note(str(note["code"]), str(note["message"])) for note in saved["notes"]),
            None
            if errors is None
            else Uncertainty.from_dict(errors, mean.design.width, len(actions)),
            tuple(indices(saved["untried"], None, 0, len(actions)).tolist()),
        )

    def __repr__(self) -> str:
        chosen = "".join(f", {name} {number(value)}" for name, value in self.chosen.items())
        lines = [
            f"A model of the mean {'cost' if self.is_cost else 'reward'} of {len(self.actions):,} "
            f"actions, from {self.training.rows:,} rows and {len(self.schema):,} features "
            f"(model {self.model}, weighting {self.weighting}{chosen}).",
            *(f"Note: {note}" for note in self.notes),
        ]
        return "\n".join(map(printable, lines))

    def _estimators(self) -> "Estimators":
        if isinstance(self.mean, Outcome):
            raise LogError(f"The model {self.model!r} is built in, and holds no estimators.")
        return self.mean

    def _by_blocks(self, predict: Callable[[Matrix], Floats], X: Any) -> Floats:
        if X is None or isinstance(X, int):
            if self.features:
                raise LogError(f"The model needs rows with its {len(self.schema):,} features.")
            X = np.empty((1 if X is None else X, 0))
        if is_on_disk(X):
            blocks = map_blocks(partial(self._by_blocks, predict), X, "Predicting")
            return np.concatenate(list(blocks))
        encoded = self.schema.encode(X)
        size = min(block_rows(len(self.actions)), 1 << 14)
        starts = range(0, max(encoded.shape[0], 1), size)
        return np.concatenate(list(map_threads(lambda s: predict(encoded[s : s + size]), starts)))
