"""Finding the header among the first rows of a table, below any title."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from iswerm.errors import LogError
from iswerm.log.names import fold

HEAD_LINES = 50


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> tuple[int, int]:
    """The header's place and how many `expected` names it holds.

    It is the first row with the most of them, or else the first that is about as full as any.
    """
    wanted = set(map(fold, expected))
    matches = [len(wanted.intersection(fold(cell[:200]) for cell in row)) for row in rows]
    if best := max(matches, default=0):
        return matches.index(best), best
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    enough = max(0.6 * max(filled, default=0), 1)
    return next((place for place, count in enumerate(filled) if count >= enough), 0), 0


def column_names(header: Sequence[str], file: Path) -> list[str]:
    """The names of a header row. An empty one is named as pandas would."""
    names = [cell.strip() or f"Unnamed: {place}" for place, cell in enumerate(header)]
    for name, count in Counter(names).items():
        if count > 1:
            raise LogError(f"The header of {file} has {count} columns called {name!r}. Rename one.")
    return names
