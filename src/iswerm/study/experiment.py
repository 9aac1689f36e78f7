"""The paper's Figures 1 and 2 as numbers: every data set, model and weighting, over replicates."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

import numpy as np

from iswerm.errors import LogError
from iswerm.files import PathLike
from iswerm.results.base import Floats
from iswerm.results.table import Table
from iswerm.rewards.weights import PAPER_WEIGHTINGS
from iswerm.simulation.simulate import MAX_ROUNDS, whole_number
from iswerm.study.datasets import Dataset
from iswerm.study.jobs import MAX_REPLICATES, Job, run_jobs, seed_for
from iswerm.study.replicate import FOLDS, MODELS, Protocol, run_auto, run_replicate

MAX_GRAM_CELLS = 20_000_000
MAX_VALUE = 1e100


@dataclass(frozen=True, eq=False, repr=False)
class Experiment:
    protocol: Protocol
    seed: int
    datasets: tuple[str, ...]
    weightings: tuple[str, ...]
    errors: Floats
    """(data sets, models, weightings, replicates) mean squared errors; NaN where not run."""
    cpu_seconds: Floats
    """(data sets, replicates)"""
    resumed: int
    """How many replicates an earlier run had finished."""

    @property
    def rivals(self) -> list[str]:
        return [name for name in self.weightings if name != "iswerm"]

    def summary(self, model: str, weighting: str) -> tuple[Floats, Floats]:
        """Each data set's mean error, and its standard error (NaN from one replicate)."""
        return mean_and_error(self.errors[:, MODELS.index(model), self.weightings.index(weighting)])

    def outcomes(self, model: str, rival: str) -> Floats:
        """Per data set: 1 where ISWERM wins by over the two standard errors together, -1 where it
        loses by as much, and else 0."""
        (ours, our_error), (theirs, their_error) = (
            self.summary(model, w) for w in ("iswerm", rival)
        )
        return np.sign(theirs - ours) * (np.abs(theirs - ours) > our_error + their_error)

    def counts(self) -> Table:
        """ISWERM's wins, losses and ties, and the median of the rival's error over its own."""
        rows = []
        for model, rival in product(MODELS, self.rivals):
            outcomes = self.outcomes(model, rival)
            wins, losses, ties = (int((outcomes == sign).sum()) for sign in (1, -1, 0))
            ratio = self.summary(model, rival)[0] / self.summary(model, "iswerm")[0]
            rows.append((model, rival, wins, losses, ties, float(np.median(ratio))))
        return table_of(("model", "rival", "wins", "losses", "ties", "median_ratio"), rows)

    def table(self) -> Table:
        """One row per data set, model and weighting."""
        keys = product(self.datasets, MODELS, self.weightings)
        means, errors = (values.ravel().tolist() for values in mean_and_error(self.errors))
        counts = np.isfinite(self.errors).sum(axis=-1).ravel().tolist()
        rows = [(*key, *rest) for key, *rest in zip(keys, means, errors, counts, strict=True)]
        names = ("dataset", "model", "weighting", "mse", "standard_error", "replicates")
        return table_of(names, rows)

    def to_dict(self) -> dict[str, Any]:
        return {
            **asdict(self.protocol),
            "seed": self.seed,
            "datasets": list(self.datasets),
            "replicates": self.errors.shape[-1],
            "resumed": self.resumed,
            "cpu_seconds": float(self.cpu_seconds.sum()),
            "counts": self.counts().rows(),
        }

    def __repr__(self) -> str:
        return (
            f"ISWERM against each rival on {len(self.datasets):,} data sets "
            f"({self.protocol.logger} logger, {self.protocol.rounds:,} rounds, "
            f"{self.errors.shape[-1]:,} replicates)\n{self.counts()!r}"
        )


def run_experiment(
    datasets: Sequence[Dataset],
    protocol: Protocol,
    out: PathLike,
    *,
    replicates: int = 64,
    auto_replicates: int = 0,
    seed: int = 0,
    jobs: int | None = None,
) -> Experiment:
    """Run what `out` does not hold yet. The numbers do not depend on `jobs`.

    The first `auto_replicates` logs of each data set are also fitted with the weighting "auto".
    """
    replicates = whole_number("replicates", replicates, 1, MAX_REPLICATES)
    auto_replicates = whole_number("auto_replicates", auto_replicates, 0, replicates)
    whole_number("rounds", protocol.rounds, 2 * FOLDS, MAX_ROUNDS)
    whole_number("refit_every", protocol.refit_every, 1, MAX_ROUNDS)
    for dataset in datasets:
        _check(dataset)
    work, places = [], []
    for function, count, mark in [
        (run_replicate, replicates, ""),
        (run_auto, auto_replicates, " auto"),
    ]:
        for replicate, (index, dataset) in product(range(count), enumerate(datasets)):
            identity = f"{dataset.digest} {protocol.identity}{mark}"
            own_seed = seed_for(seed, dataset.name, replicate)
            work.append(Job(function, (dataset.environment, protocol), identity, own_seed))
            places.append((index, replicate))
    done = run_jobs(work, out, "Replicates", jobs)

    weightings = (*PAPER_WEIGHTINGS, "auto") if auto_replicates else PAPER_WEIGHTINGS
    errors = np.full((len(datasets), len(MODELS), len(weightings), replicates), np.nan)
    cpu_seconds = np.zeros((len(datasets), replicates))
    for (index, replicate), value, seconds in zip(
        places, done.values, done.cpu_seconds, strict=True
    ):
        cpu_seconds[index, replicate] += seconds
        for name, by_model in value.items():
            errors[index, :, weightings.index(name), replicate] = [by_model[m] for m in MODELS]
    names = tuple(dataset.name for dataset in datasets)
    return Experiment(protocol, seed, names, weightings, errors, cpu_seconds, done.resumed)


def _check(dataset: Dataset) -> None:
    world = dataset.environment
    if len(world.actions) * (len(world.schema) + 1) ** 2 > MAX_GRAM_CELLS:
        raise LogError(
            f"{dataset.name} has {len(world.actions):,} classes of {dataset.label!r} and "
            f"{len(world.schema):,} features; classes x features^2 is over {MAX_GRAM_CELLS:,}."
        )
    # `distinct` is cached, so that it travels with the jobs and none has to sort the table.
    if (huge := (np.abs(world.distinct[0]) > MAX_VALUE).any(axis=0)).any():
        raise LogError(
            f"{dataset.name}: the feature {world.schema.names[huge.argmax()]!r} passes "
            f"{MAX_VALUE:g}, and the paper's protocol scales nothing. Rescale it."
        )


def mean_and_error(values: Floats) -> tuple[Floats, Floats]:
    """The mean over the last axis, NaN left out, and its standard error (NaN from one value)."""
    count, mean = np.isfinite(values).sum(axis=-1), np.nanmean(values, axis=-1)
    squares = np.nansum((values - mean[..., None]) ** 2, axis=-1)
    return mean, np.sqrt(squares / np.where(count > 1, count * (count - 1), np.nan))


def table_of(names: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> Table:
    return Table(dict(zip(names, zip(*rows, strict=True), strict=True)))
