"""How fast ISWERM's excess risk and regret fall with the number of rounds, beside the theorems.

Each case has two actions, 0/1 rewards and an epsilon-greedy logger whose floor is t^(-beta)/4.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from iswerm.files import PathLike
from iswerm.policies.tree.search import search_tree
from iswerm.results.base import Floats, plain
from iswerm.results.table import Table
from iswerm.rewards.gram import gram_of
from iswerm.rewards.ridge import least_squares
from iswerm.rewards.weights import importance_weights
from iswerm.simulation.environment import Environment
from iswerm.simulation.simulate import MAX_ROUNDS, Simulation, run_bandit, whole_number
from iswerm.study.experiment import mean_and_error, table_of
from iswerm.study.jobs import MAX_REPLICATES, Job, run_jobs, seed_for

BETAS = (Fraction(0), Fraction(1, 3), Fraction(1, 2))
HORIZONS = 7
"""Each twice the one before, up to the whole run."""
GAPS = 0.64 / 2 ** np.arange(10)
GRID = (np.arange(2_000) + 0.5) / 2_000


@dataclass(frozen=True)
class Case:
    title: str
    measure: str
    theorems: str
    power: Fraction
    """The theorems bound the measure by (gamma / T)^power, and gamma grows as T^beta."""
    worlds: Callable[[], list[Environment]]
    """The worst mean over these counts."""
    shortfall: Callable[[Simulation, int], float]

    def exponent(self, beta: Fraction) -> float:
        return float(-self.power * (1 - beta))


def _curved() -> list[Environment]:
    curve = 0.1 + 0.8 * GRID**2
    return [Environment.from_means(GRID, np.column_stack([curve, 0.8 - 0.7 * curve]))]


def _near_ties() -> list[Environment]:
    """Two contexts with opposite best actions. Some gap is always too small to tell at T."""
    return [Environment.from_means([0.0, 1.0], 0.5 + gap * (np.eye(2) - 0.5)) for gap in GAPS]


def _crossing() -> list[Environment]:
    """The gap grows linearly from the boundary: a margin with nu = 1."""
    line = 0.1 + 0.8 * GRID
    return [Environment.from_means(GRID, np.column_stack([line, 1 - line]))]


def excess_risk(sim: Simulation, rounds: int) -> float:
    """Of weighted least squares per action, over the best straight lines."""
    world, log = sim.environment, sim.outcomes[:rounds]
    design = np.column_stack([np.ones(len(world)), world.X])
    gram = gram_of(design[sim.rows[:rounds]], log.action, log.reward, importance_weights(log), 2)
    best = np.linalg.lstsq(design, world.means)[0]
    return float(np.mean((design @ (least_squares(gram).T - best)) ** 2))


def regret(sim: Simulation, rounds: int) -> float:
    """Of the one-split policy with the highest importance-weighted reward."""
    world, log = sim.environment, sim.outcomes[:rounds]
    scores = np.zeros_like(world.means)
    np.add.at(scores, (sim.rows[:rounds], log.action), log.reward * importance_weights(log))
    chosen = search_tree(world.X, scores, world.schema, depth=1).choose(world.X)
    return float(np.mean(world.means.max(axis=1) - world.means[np.arange(len(world)), chosen]))


CASES = {
    "least_squares": Case(
        "Least squares, misspecified", "excess risk", "3 and 4", Fraction(1), _curved, excess_risk
    ),
    "hard_policy": Case(
        "Policy learning, worst gap", "regret", "2 and 5", Fraction(1, 2), _near_ties, regret
    ),
    "margin_policy": Case(
        "Policy learning under a margin", "regret", "6", Fraction(2, 3), _crossing, regret
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class Rates:
    horizons: tuple[int, ...]
    shortfalls: dict[tuple[str, Fraction], Floats]
    """By case and beta: (worlds, horizons, replicates)."""
    cpu_seconds: float
    resumed: int

    def curve(self, case: str, beta: Fraction) -> tuple[Floats, Floats]:
        """The worst world's mean at each horizon, and its standard error."""
        means, errors = mean_and_error(self.shortfalls[case, beta])
        worst = (means.argmax(axis=0), np.arange(len(self.horizons)))
        return means[worst], errors[worst]

    def slope(self, case: str, beta: Fraction) -> tuple[float, float]:
        """Of the curve on log-log axes, and its bootstrap standard error over replicates."""
        values = self.shortfalls[case, beta]
        count = values.shape[-1]
        shares = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), 200)
        curves = (values @ np.vstack([np.ones(count), shares]).T).max(axis=0)
        centred = np.log(self.horizons) - np.log(self.horizons).mean()
        slopes = centred @ np.log(np.where(curves > 0, curves, np.nan)) / (centred @ centred)
        return float(slopes[0]), float(slopes[1:].std()) if count > 1 else np.nan

    def slopes(self) -> Table:
        rows = [
            (name, str(beta), *self.slope(name, beta), case.exponent(beta), case.theorems)
            for (name, case), beta in product(CASES.items(), BETAS)
        ]
        return table_of(("case", "beta", "slope", "standard_error", "bound", "theorems"), rows)

    def table(self) -> Table:
        rows = [
            (case, str(beta), *point)
            for case, beta in self.shortfalls
            for point in zip(self.horizons, *self.curve(case, beta), strict=True)
        ]
        return table_of(("case", "beta", "rounds", "mean", "standard_error"), rows)

    def to_dict(self) -> dict[str, Any]:
        return {
            "rounds": list(self.horizons),
            "resumed": self.resumed,
            "cpu_seconds": self.cpu_seconds,
            "slopes": plain(self.slopes().rows()),
        }

    def __repr__(self) -> str:
        return (
            "Fitted slopes against the number of rounds. The theorems give upper bounds, so a "
            f"steeper slope agrees.\n{self.slopes()!r}"
        )


def run_rates(
    out: PathLike,
    *,
    rounds: int = 100_000,
    refit_every: int = 100,
    replicates: int = 64,
    seed: int = 0,
    jobs: int | None = None,
) -> Rates:
    replicates = whole_number("replicates", replicates, 1, MAX_REPLICATES)
    rounds = whole_number("rounds", rounds, 2**HORIZONS, MAX_ROUNDS)
    refit_every = whole_number("refit_every", refit_every, 1, MAX_ROUNDS)
    horizons = tuple(rounds >> halvings for halvings in reversed(range(HORIZONS)))
    keys = list(product(CASES, BETAS))
    work = [
        Job(
            _replicate,
            (case, float(beta), horizons, refit_every),
            f"rates {case} {beta} {horizons} {refit_every}",
            seed_for(seed, case, replicate),
        )
        for replicate, (case, beta) in product(range(replicates), keys)
    ]
    done = run_jobs(work, out, "Replicates", jobs)
    shortfalls = {key: np.stack(done.values[i :: len(keys)], axis=-1) for i, key in enumerate(keys)}
    return Rates(horizons, shortfalls, sum(done.cpu_seconds), done.resumed)


def _replicate(
    name: str, beta: float, horizons: Sequence[int], refit_every: int, seed: int
) -> list[list[float]]:
    case = CASES[name]
    sims = (
        run_bandit(
            world,
            horizons[-1],
            noise=0,
            refit_every=refit_every,
            decay=beta,
            exploration=0.5,
            seed=seed,
        )
        for world in case.worlds()
    )
    return [[case.shortfall(sim, rounds) for rounds in horizons] for sim in sims]
