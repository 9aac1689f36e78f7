"""Reading a log, checks included, beside Vowpal Wabbit's own pass and polars' plain reading.

uv run python -m benchmarks.readers [--rows 1000000] [--only vw,vw-adf,dsjson,tables,arrays,obp]
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import iswerm
from benchmarks.harness import measure, print_table, run_peer

ACTIONS, FEATURES = 10, 20
LEARNERS = {"vw": f"--cb {ACTIONS}", "vw-adf": "--cb_adf", "dsjson": "--cb_adf --dsjson"}

Results = Iterator[dict[str, Any]]


def table(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    columns = {f"x{j}": rng.normal(size=rows).round(4) for j in range(FEATURES)}
    return pl.DataFrame(columns).with_columns(
        city=pl.Series([f"city{j}" for j in range(1000)]).gather(rng.integers(1000, size=rows)),
        action=rng.integers(ACTIONS, size=rows),
        reward=rng.integers(2, size=rows),
        propensity=1 / ACTIONS,
    )


def events(format: str) -> pl.Expr:
    """A row of `table` as an event."""

    def joined(*parts: Any, separator: str = "") -> pl.Expr:
        return pl.concat_str(
            [pl.lit(part) if isinstance(part, str) else part for part in parts], separator=separator
        )

    action, cost, p, city = (
        pl.col("action"),
        -pl.col("reward"),
        pl.col("propensity"),
        pl.col("city"),
    )
    if format == "dsjson":
        numbers = (joined(f'"x{j}":', pl.col(f"x{j}")) for j in range(FEATURES))
        multi = ",".join(f'{{"i":{{"id":"item{k}","kind":"k{k % 3}"}}}}' for k in range(ACTIONS))
        ids = joined(*((action + k) % ACTIONS + 1 for k in range(ACTIONS)), separator=",")
        return joined(
            *(
                '{"_label_cost":',
                cost,
                ',"_label_probability":',
                p,
                ',"_label_Action":',
                action + 1,
            ),
            *(',"_labelIndex":', action, ',"a":[', ids, '],"c":{"u":{"city":"', city, '",'),
            joined(*numbers, separator=","),
            f'}},"_multi":[{multi}]}},"p":{[1 / ACTIONS] * ACTIONS}}}',
        )
    context = joined(
        "|u city=", city, *(joined(f" x{j}:", pl.col(f"x{j}")) for j in range(FEATURES))
    )
    if format == "vw":
        return joined(action + 1, ":", cost, ":", p, " ", context)
    label = joined("0:", cost, ":", p, " ")
    lines = (
        joined(pl.when(action == k).then(label).otherwise(pl.lit("")), f"|i id={k} kind={k % 3}\n")
        for k in range(ACTIONS)
    )
    return joined("shared ", context, "\n", *lines)


def vowpal_wabbit(format: str, rows: int, folder: Path, repeats: int) -> Results:
    path = folder / f"{rows}.{format}"
    if not path.exists():
        table(rows).lazy().select(events(format)).sink_csv(
            path, include_header=False, quote_style="never"
        )
    ours = measure(lambda: len(iswerm.read_log(path, format=format)), repeats)
    assert ours.value == rows
    for name, flags in (("learning", ""), ("parsing alone", " --noop")):
        arguments = LEARNERS[format] + flags
        run = partial(run_peer, "vowpalwabbit", "vw_pass", path=str(path), arguments=arguments)
        if runs := [found for _ in range(repeats) if (found := run())]:
            peer = min(runs, key=lambda found: found["wall"])
            yield compared(format, ours, f"vw, {name}", peer["cpu"], peer["wall"])


def tables(rows: int, folder: Path, repeats: int) -> Results:
    frame = table(rows)
    for format in ("csv", "parquet", "ndjson"):
        getattr(frame, f"write_{format}")(path := folder / f"{rows}.{format}")
        ours = measure(partial(iswerm.read_log, path), repeats)
        theirs = measure(partial(getattr(pl, f"read_{format}"), path), repeats)
        yield compared(format, ours, f"polars.read_{format}", theirs.cpu, theirs.wall)


def arrays(rows: int, repeats: int) -> Results:
    rng = np.random.default_rng(0)
    for height, width, actions in ((rows, 20, 10), (rows // 10, 1000, 10), (rows, 20, 10_000)):
        X = rng.random((height, width))
        parts = rng.integers(actions, size=height), rng.random(height), 1 / actions
        ours = measure(lambda: len(iswerm.Log.from_arrays(X, *parts)), repeats)  # noqa: B023
        copy = measure(lambda: len(X.copy()), repeats)  # noqa: B023
        name = f"arrays {height:,} x {width:,}, {actions:,} actions"
        yield compared(name, ours, "copying X", copy.cpu, copy.wall)


def compared(name: str, ours: Any, peer: str, cpu: float, wall: float) -> dict[str, Any]:
    times = {"CPU s": ours.cpu, "wall s": ours.wall, "peer": peer, "its CPU s": cpu}
    return {"input": name, **times, "its wall s": wall, "its wall / ours": wall / ours.wall}


def agreement_with_obp(folder: Path) -> Results:
    if theirs := run_peer("obp", "obp_feedback", out=str(folder / "obp.npz")):
        feedback = dict(np.load(folder / "obp.npz"))
        log = iswerm.Log.from_obp(feedback)
        for name, value in theirs.items():
            ours = iswerm.evaluate(log, feedback["action_dist"], estimator=name).value
            yield {"estimator": name, "ours": ours, "obp": value, "difference": ours - value}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", default="vw,vw-adf,dsjson,tables,arrays,obp")
    parser.add_argument("--folder", type=Path, help="keeps the generated files for another run")
    options = parser.parse_args()
    wanted, results = options.only.split(","), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        for format in filter(wanted.__contains__, LEARNERS):
            results += vowpal_wabbit(format, options.rows, folder, options.repeats)
        if "tables" in wanted:
            results += tables(options.rows, folder, options.repeats)
        if "arrays" in wanted:
            results += arrays(options.rows, options.repeats)
        print_table(results, f"{options.rows:,} rows")
        if "obp" in wanted:
            print_table(agreement_with_obp(folder), "Log.from_obp")


if __name__ == "__main__":
    main()
