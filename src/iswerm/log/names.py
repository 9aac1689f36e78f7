"""Matching the name that a user gives to a column of their table."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from iswerm.errors import LogError
from iswerm.log.labels import suggest

_UNNAMED = re.compile(r"|unnamed: \d+|__unnamed__\d+|__index_level_\d+__", re.IGNORECASE)


@lru_cache(maxsize=1 << 15)
def fold(name: str) -> str:
    """A name without its letter case, spaces, hyphens and underscores."""
    return re.sub(r"^#\s+|[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def words(name: str) -> list[str]:
    """The lower-case words of a name such as `userID`, `user_id` or `User Id`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_unnamed(name: str) -> bool:
    """Whether a column had an empty header, like the row numbers that pandas and R write."""
    return _UNNAMED.fullmatch(name.strip()) is not None


def match_column(name: Any, columns: Sequence[str]) -> str | None:
    name = str(name)
    if name in columns:
        return name
    alike = [column for column in columns if fold(column) == fold(name)]
    if len(alike) > 1:
        raise LogError(
            f"{name!r} could be the column {alike[0]!r} or {alike[1]!r}. Spell it exactly."
        )
    return alike[0] if alike else None


def find_column(name: Any, columns: Sequence[str], option: str | None = None) -> str:
    """The column called `name`, in any letter case and spacing. `option` is what asked for it."""
    purpose = f" (given as `{option}`)" if option else ""
    if not isinstance(name, str | int):
        raise LogError(f"A column name is needed{purpose}, not a {type(name).__name__}.")
    if (column := match_column(name, columns)) is None:
        raise LogError(f"There is no column {name!r}{purpose}. {suggest(name, columns)}")
    return column
