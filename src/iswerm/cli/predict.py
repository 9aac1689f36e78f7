"""`iswerm predict`."""

import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import iswerm
from iswerm.cli.output import AsJson, Scheduler, Seed, answer, require_writable
from iswerm.cli.reading import Available, DecimalMark, Format, Sheet, names
from iswerm.errors import LogError
from iswerm.progress import track

if TYPE_CHECKING:
    from iswerm.log.rows import Batch, Rows
    from iswerm.policies.policy import LearnedPolicy


def predict(
    saved: Annotated[Path, typer.Argument(metavar="FILE.json", help="A policy or a reward model.")],
    rows: Annotated[str, typer.Argument(metavar="ROWS", help="A file, a folder or a pattern.")],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The rows with their actions: CSV or Parquet.")
    ],
    explore: Annotated[
        float | None,
        typer.Option(metavar="EPS", help="Pick at random this often, and write the propensity."),
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add every action's probability.")
    ] = False,
    rewards: Annotated[
        bool, typer.Option("--rewards", help="Add every action's predicted reward or cost.")
    ] = False,
    column: Annotated[
        str, typer.Option(metavar="NAME", help="The new column.")
    ] = "recommended_action",
    available: Available = None,
    format: Format = None,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Apply a saved policy or reward model to new rows."""
    import polars as pl

    from iswerm.cluster import connected, map_anywhere
    from iswerm.log.parts import find_files, require_same_columns
    from iswerm.log.rows import batches_of
    from iswerm.log.writing import require_table_name, write_table
    from iswerm.results.table import Table

    files = find_files(rows)
    require_writable(out, [saved, *files])
    require_table_name(out)
    if Path(rows).is_dir() and out.resolve().is_relative_to(Path(rows).resolve()):
        raise LogError(f"{out} would pass for one more part of {rows}. Write it elsewhere.")
    loaded = iswerm.load(saved)
    offers = None if available is None else names(available)
    options = {"format": format, "sheet": sheet, "decimal": decimal, "available": offers}
    job = _Job(loaded, options, column, explore, probabilities, rewards, seed)
    batches = [batch for file in files for batch in batches_of(file, format, len(loaded.actions))]
    counts: Counter[Any] = Counter()
    columns: list[str] = []
    added: list[str] = []

    def pieces() -> Iterator[pl.DataFrame]:
        done = track(map_anywhere(job.run, list(enumerate(batches))), "Predicting", len(batches))
        for batch, (given, new) in zip(batches, done, strict=True):
            if not added:
                columns[:], added[:] = given.columns, new.columns
            require_same_columns(files[0], columns, batch.file, given.columns)
            counts.update(dict(new[column].value_counts().iter_rows()))
            yield given[columns].hstack(new)

    with connected(scheduler):
        write_table(pieces(), out)
    picked = dict(counts.most_common())
    table = Table({"action": list(picked), "rows": list(picked.values())})
    text = f"Chose actions for {counts.total():,} rows, in the column {column!r}.\n\n{table!r}"
    summary = {"rows": counts.total(), "actions": loaded.actions, "columns": added}
    answer(text, summary | {"counts": table.rows()}, as_json, [out])


@dataclass(frozen=True)
class _Job:
    saved: Any
    reading: dict[str, Any]
    column: str
    explore: float | None
    probabilities: bool
    rewards: bool
    seed: int

    def run(self, numbered: tuple[int, "Batch"]) -> tuple[Any, Any]:
        """A batch's own columns, and the new ones."""
        import polars as pl

        from iswerm.policies.policy import LearnedPolicy

        is_model = not isinstance(self.saved, LearnedPolicy)
        policy = LearnedPolicy.following(self.saved) if is_model else self.saved
        number, batch = numbered
        rows = batch.read(policy.schema, policy.actions, **self.reading)
        added = _choices(policy, rows, self.column, self.explore, [self.seed, number])
        if self.probabilities:
            shares = policy.predict_proba(rows, rows.offered, self.explore or 0.0)
            added |= _per_action("probability", policy, shares)
        if self.rewards or is_model:
            means = self.saved.predict(rows) if is_model else policy.predict_rewards(rows)
            added |= _per_action(
                f"predicted_{'cost' if policy.is_cost else 'reward'}", policy, means
            )
        if taken := added.keys() & set(rows.table.columns):
            mend = "Name another with --column." if self.column in taken else "Rename it."
            raise LogError(f"The rows already have a column {min(taken)!r}. {mend}")
        return rows.table, pl.DataFrame(added)


def _choices(
    policy: "LearnedPolicy", batch: "Rows", column: str, epsilon: float | None, seed: list[int]
) -> dict[str, Any]:
    import polars as pl

    from iswerm.log.names import fold

    labels = pl.Series(policy.actions, strict=False)
    if epsilon is None:
        return {column: labels.gather(policy.choose_encoded(batch.X, batch.offered))}
    # Other rows get other draws, or the same places in every day's file would explore.
    content = zlib.crc32(batch.table.hash_rows().to_numpy().tobytes())
    drawn, chance = policy.explore(batch, epsilon, batch.offered, [*seed, content])
    is_taken = "propensity" in map(fold, batch.table.columns)
    return {
        column: pl.Series(drawn.tolist(), dtype=labels.dtype),
        "recommended_propensity" if is_taken else "propensity": chance,
    }


def _per_action(prefix: str, policy: "LearnedPolicy", values: Any) -> dict[str, Any]:
    import polars as pl

    pairs = zip(policy.actions, values.T, strict=True)
    return {f"{prefix}_{action}": pl.Series(own, nan_to_null=True) for action, own in pairs}
