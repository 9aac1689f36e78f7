"""One test of one feature: on encoded rows, in words, in SQL and in a saved file."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log.schema import Feature, Matrix, Schema, is_sparse
from iswerm.results.base import Floats, Label, Mask


@dataclass(frozen=True)
class Threshold:
    """Numbers up to `value` go left. An infinite `value` parts the present from the missing."""

    feature: int
    value: float
    missing_left: bool
    saw_missing: bool
    """Training rows had missing values, so the rules say where those go."""

    def goes_left(self, values: Floats) -> Mask:
        return ~(values > self.value) if self.missing_left else values <= self.value

    def words(self, feature: Feature) -> tuple[str, str]:
        if self.value == math.inf:
            return f"{feature.name} is not missing", f"{feature.name} is missing"
        value = repr(self.value).removesuffix(".0")
        left, right = f"{feature.name} <= {value}", f"{feature.name} > {value}"
        if not self.saw_missing:
            return left, right
        return (f"{left} or missing", right) if self.missing_left else (left, f"{right} or missing")

    def sql(self, feature: Feature) -> str:
        column = _quoted(feature.name, '"')
        if self.value == math.inf:
            return f"{column} IS NOT NULL"
        return f"{column} <= {self.value!r}" + (f" OR {column} IS NULL" * self.missing_left)

    def to_dict(self) -> dict[str, Any]:
        return {
            "feature": self.feature,
            "threshold": None if self.value == math.inf else self.value,
            "missing_left": self.missing_left,
            "saw_missing": self.saw_missing,
        }


@dataclass(frozen=True)
class Subset:
    """The categories with these codes go left. Others, the missing and the unseen go right."""

    feature: int
    codes: tuple[int, ...]

    def goes_left(self, values: Floats) -> Mask:
        return np.isin(values, self.codes)

    def words(self, feature: Feature) -> tuple[str, str]:
        name, levels = feature.name, self._levels(feature)
        if len(levels) == len(feature.levels or ()):
            return f"{name} is not missing", f"{name} is missing"
        if len(levels) == 1:
            return f"{name} is {levels[0]}", f"{name} is not {levels[0]}"
        listed = "{" + ", ".join(levels) + "}"
        return f"{name} in {listed}", f"{name} not in {listed}"

    def sql(self, feature: Feature) -> str:
        column = _quoted(feature.name, '"')
        return f"{column} IN ({', '.join(map(sql_literal, self._levels(feature)))})"

    def to_dict(self) -> dict[str, Any]:
        return {"feature": self.feature, "codes": list(self.codes)}

    def _levels(self, feature: Feature) -> list[str]:
        return [(feature.levels or ())[code] for code in self.codes]


Split = Threshold | Subset


def split_from_dict(saved: dict[str, Any], schema: Schema) -> Split:
    feature = index_below(len(schema), saved["feature"])
    if (levels := schema.features[feature].levels) is not None:
        if not saved["codes"]:
            raise ValueError("a split lists no categories")
        return Subset(feature, tuple(index_below(len(levels), code) for code in saved["codes"]))
    threshold, flags = saved["threshold"], (saved["missing_left"], saved["saw_missing"])
    if not all(isinstance(flag, bool) for flag in flags):
        raise TypeError("a split's missing_left and saw_missing must be true or false")
    if threshold is None:
        return Threshold(feature, math.inf, False, True)
    if not abs(threshold) <= float(np.finfo(float).max):
        raise ValueError("a threshold is not a finite number")
    return Threshold(feature, float(threshold), *flags)


def index_below(limit: int, saved: Any) -> int:
    if type(saved) is not int or not 0 <= saved < limit:
        raise ValueError(f"{saved!r} is not a whole number from 0 to {limit - 1}")
    return saved


def column(X: Matrix, feature: int) -> Floats:
    return X[:, [feature]].toarray().ravel() if is_sparse(X) else X[:, feature]


def sql_literal(label: Label) -> str:
    if isinstance(label, bool | np.bool_):
        return "TRUE" if label else "FALSE"
    return _quoted(label, "'") if isinstance(label, str) else str(label)


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise LogError(f"SQL cannot hold the NUL character in {text!r}. Rename it.")
    return mark + text.replace(mark, mark * 2) + mark
