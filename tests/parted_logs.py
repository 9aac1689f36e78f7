"""A log as one table and as a folder of parts."""

from itertools import pairwise

import numpy as np
import polars as pl


def shop_table(rows=6000, seed=0):
    """The city "Zug" and the action "gift" first appear in the last third."""
    rng = np.random.default_rng(seed)
    late = np.arange(rows) >= 2 * rows // 3
    offers = np.where(late, 3, 2)
    action = rng.integers(offers)
    age = np.where(rng.random(rows) < 0.05, np.nan, rng.uniform(18, 80, rows).round(1))
    city = np.array(["Bern", "Chur", "Zug"])[rng.integers(offers)]
    chance = 0.2 + 0.4 * ((action == 1) == (age > 50)) + 0.1 * (city == "Bern")
    return pl.DataFrame({
        "timestamp": 1_700_000_000 + 7 * np.arange(rows),
        "age": pl.Series(age, nan_to_null=True),
        "city": city,
        "action": np.array(["call", "email", "gift"])[action],
        "reward": (rng.random(rows) < chance).astype(int),
        "propensity": 1 / offers,
    })  # fmt: skip


def write_parts(table, folder, ending="parquet", parts=11):
    """Parts of unequal sizes, one of them empty, whose names sort only as numbers."""
    folder.mkdir(exist_ok=True)
    edges = (table.height * np.linspace(0, 1, parts) ** 1.5).astype(int)
    for number, (start, stop) in enumerate(pairwise([*edges, table.height])):
        getattr(table[start:stop], f"write_{ending}")(folder / f"part-{number}.{ending}")
    (folder / "_SUCCESS").touch()
    return folder
