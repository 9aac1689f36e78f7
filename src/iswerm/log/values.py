"""The cells of a column as numbers, labels or categories, however people spell them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from iswerm.errors import LogError
from iswerm.log.labels import (
    FEW_LEVELS,
    UNKNOWN,
    lookalikes,
    positions,
    sorted_labels,
    without_slips,
)
from iswerm.results.base import Codes, Floats, Label

# These mean "missing" among numbers only: in a text column NA may be Namibia.
_NOT_AVAILABLE = ["", "na", "n/a", "nan", "null", "<na>", "#n/a", "\\n"]
_MISSING = [*_NOT_AVAILABLE, "none", "-", "?", ".", "#div/0!", "#value!", "#num!", "#ref!"]
_WORDS = {"true": "1", "yes": "1", "y": "1", "t": "1", "false": "0", "no": "0", "n": "0", "f": "0"}

_EXPONENT = r"(e[+-]?\d+)?$"
_SPELLED_WITH = {
    ".": r"^[+-]?([1-9]\d{0,2}([, ']\d{3})+|\d*)(\.\d*)?" + _EXPONENT,
    ",": r"^[+-]?([1-9]\d{0,2}([. ']\d{3})+|\d*)(,\d+)?" + _EXPONENT,
}
_GROUPING = {".": "[, ']", ",": "[. ']"}
_LEADING_ZERO = r"^\s*[+-]?0\d"
_GLANCE = 200


def to_numbers(column: pl.Series) -> Floats:
    """Floats, with NaN for a missing cell and infinity for one that is no number."""
    if column.dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    elif column.dtype in (pl.Date, pl.Datetime):
        column = column.dt.epoch("us") / 1e6
    elif column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        raise LogError(f"Column {column.name!r} holds {column.dtype}, where numbers are needed.")
    elif is_text(column):
        column = parse_numbers(column.cast(pl.String), words=True)
    return column.cast(pl.Float64).to_numpy(writable=True)  # A copy, which the user cannot change.


def parse_numbers(text: pl.Series, mark: str | None = None, words: bool = False) -> pl.Series:
    """Text as floats: null if missing, infinite if unreadable. With `words`, yes is 1 and no is 0.

    The column's own decimal mark wins over `mark`, which settles only the likes of 1,234.
    """
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count() and mark != ",":
        return numbers
    cells, percent = _bare(text)
    if words:
        cells = cells.replace(_WORDS)
    mark = _own_mark(cells) or mark
    if mark is None and (unclear := cells.str.contains(r"^[+-]?[1-9]\d{0,2},\d{3}$")).any():
        row = unclear.arg_true()[0]
        raise LogError(
            f"Column {text.name!r} holds {text[row]!r} on row {row + 1}, where the comma may mark "
            "decimals or thousands. Say which with decimal=',' or decimal='.'."
        )
    mark = mark or "."
    plain = cells.str.replace_all(_GROUPING[mark], "").str.replace(mark, ".", literal=True)
    plain = (plain + "e-2").zip_with(percent, plain)
    number = pl.when(cells.str.contains(_SPELLED_WITH[mark])).then(plain.cast(float, strict=False))
    return pl.select(
        pl.when(~cells.is_in(_MISSING)).then(number.fill_null(np.inf)).alias(text.name)
    ).to_series()


def decimal_mark(table: pl.DataFrame) -> str | None:
    """The decimal mark that the first rows of a table show, if they show one."""
    head = table.head(_GLANCE)
    texts = [column for column in head.iter_columns() if column.dtype == pl.String]
    if not texts or not pl.concat(texts).str.contains(r"\d,\d").any():
        return "." if not texts or pl.concat(texts).str.contains(r"\d\.\d").any() else None
    marks = {_own_mark(_bare(column)[0], whole=True) for column in texts}
    if "." in marks or any(dtype.is_float() for dtype in head.dtypes):
        return "."
    return "," if "," in marks else None


def typed(text: pl.Series, mark: str | None) -> pl.Series:
    """A column of a text file as numbers or booleans if all of it is such, else as it is."""
    if text.null_count() == len(text):
        return pl.Series(text.name, dtype=pl.Null).extend_constant(None, len(text))
    glance = text.drop_nulls().head(_GLANCE).str.strip_chars()
    if glance.str.to_lowercase().is_in(["true", "false", *_MISSING]).all():
        lower = text.str.strip_chars().str.to_lowercase()
        if (known := lower.is_in(["true", "false"])).any() and (
            known | lower.is_in(_MISSING)
        ).all():
            return (lower == "true").set(~known.fill_null(False), None)
    if glance.str.contains(_LEADING_ZERO).any() or glance.str.contains(r"^\d{20,}$").any():
        return text
    if glance.cast(pl.Int64, strict=False).null_count() == 0:
        whole = text.str.strip_chars().cast(pl.Int64, strict=False)
        if whole.null_count() == text.null_count():
            return text if text.str.contains(_LEADING_ZERO).any() else whole
    try:
        if _unreadable(glance, parse_numbers(glance, mark or ".")):
            return text
        numbers = parse_numbers(text, mark)
    except LogError:  # Unclear commas matter only if the column is used.
        return text
    return text if _unreadable(text, numbers) or numbers.is_null().all() else numbers


def typed_labels(text: pl.Series, mark: str | None) -> pl.Series:
    """Labels as numbers only where nothing is lost: not 007, 10%, or 1.1 beside 1.10."""
    distinct = text.drop_nulls().unique()
    cells = distinct.str.strip_chars().str.to_lowercase()
    number = r"^-?\d+([.,]\d+)?" + _EXPONENT
    if not (cells.str.contains(number) | cells.is_in([*_NOT_AVAILABLE, "true", "false"])).all():
        return text
    values = typed(distinct, mark)
    if values.dtype.is_float():
        fractions = values % 1 != 0
        if values.filter(fractions).n_unique() < cells.filter(fractions).n_unique():
            return text
    if values.dtype in (pl.String, pl.Null):
        return text
    return text.replace_strict(distinct, values, default=None, return_dtype=values.dtype)


def is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum)


def is_category(column: pl.Series) -> bool:
    """Text is a category, unless it is plainly measurements that were stored as text."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        raise LogError(
            f"Feature {column.name!r} holds {column.dtype}. Split it into columns of numbers or "
            "text, or leave it out."
        )
    if column.dtype != pl.String:
        return is_text(column)
    distinct = column.head(10 * _GLANCE).drop_nulls().unique(maintain_order=True).head(_GLANCE)
    if distinct.str.contains(r"\d[.,]\d").sum() <= 20:
        return True
    return parse_numbers(distinct, ".").is_finite().sum() < 0.9 * len(distinct)


def stray_text(levels: Sequence[str]) -> str | None:
    """The odd level out, where nearly all the others are numbers."""
    if not 3 < len(levels) <= 10_000:
        return None
    numbers = parse_numbers(pl.Series(levels, dtype=pl.String), ".")
    odd = numbers.is_infinite().arg_true()
    return levels[odd[0]] if 0 < len(odd) <= min(3, len(levels) / 4) else None


def levels_of(column: pl.Series) -> tuple[str, ...]:
    """The sorted levels of a category, with one for all the spellings of each."""
    distinct = column.unique().cast(pl.String).drop_nulls().sort()
    if distinct.str.contains(r"(?i)^$|^\s|\s$|\.0*$|[^ -~]|^(true|false)$").any():
        return tuple(map(str, sorted_labels(distinct.to_list())))
    return tuple(distinct.to_list())


def to_codes(column: pl.Series, labels: Sequence[Label], lenient: bool = False) -> Codes:
    """The position of each cell in `labels`, or UNKNOWN. `lenient` forgives typing slips."""
    if column.dtype.is_numeric() and not column.has_nulls() and column.dtype != pl.Decimal:
        return positions(column.to_numpy(), labels)
    text = column.cast(pl.String)
    exact = text.cast(pl.Enum([str(label) for label in labels]), strict=False).to_physical()
    codes = exact.cast(pl.Int32).fill_null(UNKNOWN).to_numpy(writable=True)
    if len(others := (exact.is_null() & text.is_not_null()).arg_true()):
        rest = text.gather(others)
        distinct = rest.unique()
        found = positions(distinct.to_numpy(), labels)
        if lenient and len(labels) <= FEW_LEVELS and not lookalikes(labels):
            plain = [without_slips(str(label)) for label in labels]
            meant = positions([without_slips(cell) for cell in distinct], plain)
            found = np.where(found == UNKNOWN, meant, found)
        codes[others.to_numpy()] = rest.replace_strict(distinct, pl.Series(found)).to_numpy()
    return codes


def _bare(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Cells without spaces, one currency or a % sign, and which of them had a % sign."""
    cells = text.str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    cells = cells.str.replace("−", "-").str.replace(r"^\((.*\d.*)\)$|^([\d.,]*\d)-$", "-$1$2")
    if len(symbols := cells.str.extract("([$€£¥₹])").drop_nulls()):
        cells = cells.str.replace(rf" ?[{symbols[0]}] ?", "")
    return cells.str.replace(r"(\d) ?%$", "$1"), cells.str.contains(r"\d ?%$").fill_null(False)


def _own_mark(cells: pl.Series, whole: bool = False) -> str | None:
    """The mark under which more cells are numbers. With `whole`, all of them must be."""
    given = cells.filter(~cells.is_in(_MISSING))
    point, comma = (given.str.contains(_SPELLED_WITH[mark]).sum() for mark in ".,")
    if point == comma or (whole and max(point, comma) < len(given)):
        return None
    return "." if point > comma else ","


def _unreadable(text: pl.Series, numbers: pl.Series) -> bool:
    odd = text.filter(numbers.is_infinite()).str.strip_chars()
    return odd.cast(pl.Float64, strict=False).has_nulls()
