"""Write offers.csv: the made-up log of a shop whose bandit picks one of three offers per visit."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

OFFERS = np.array(["free shipping", "10% off", "no offer"])
VISITS, BATCH, FLOOR = 60_000, 200, 0.08

rng = np.random.default_rng(0)
device = rng.choice(["phone", "desktop", "tablet"], VISITS, p=[0.55, 0.35, 0.1])
basket = rng.lognormal(3.5, 0.7, VISITS).round(2)
age = np.where(rng.random(VISITS) < 0.2, np.nan, rng.integers(18, 75, VISITS))
lift = np.column_stack([0.07 * (basket < 30), 0.06 * (basket >= 30), np.zeros(VISITS)])
chance = 0.06 + 0.04 * (device == "desktop")[:, None] + lift

# Thompson sampling that knows nothing of the visitor, updated after every batch.
bought, shown = np.ones(3), np.full(3, 2.0)
offer, sale, propensity = np.zeros(VISITS, int), np.zeros(VISITS, int), np.zeros(VISITS)
for rows in np.arange(VISITS).reshape(-1, BATCH):
    wins = np.bincount(rng.beta(bought, shown - bought, (1000, 3)).argmax(axis=1), minlength=3)
    shares = FLOOR + (1 - 3 * FLOOR) * wins / 1000
    offer[rows] = rng.choice(3, BATCH, p=shares)
    sale[rows], propensity[rows] = (
        rng.random(BATCH) < chance[rows, offer[rows]],
        shares[offer[rows]],
    )
    bought += np.bincount(offer[rows], sale[rows], 3)
    shown += np.bincount(offer[rows], minlength=3)

pl.DataFrame(
    {
        "visited_at": [datetime(2026, 3, 1) + timedelta(seconds=90 * t) for t in range(VISITS)],
        "visit_id": [f"v{number:08x}" for number in rng.choice(2**32, VISITS, replace=False)],
        "device": device,
        "basket": basket,
        "age": pl.Series(age, nan_to_null=True).cast(pl.Int64),
        "offer": OFFERS[offer],
        "bought": sale,
        "p": propensity.round(6),
    }
).write_csv("offers.csv", datetime_format="%Y-%m-%d %H:%M:%S")
