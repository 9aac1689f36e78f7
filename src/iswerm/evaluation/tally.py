"""The first pass, and for most estimators the only one: sums per stretch of time and group."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from iswerm.evaluation.scoring import EVERY_ACTION, Scoring, Terms
from iswerm.log.betting import Bets
from iswerm.log.blocks import BLOCK_ROWS
from iswerm.log.choices import AsLogged
from iswerm.log.core import AnyLog
from iswerm.results.base import Floats

Pair = tuple[int, int]
ONE, WEIGHT, RESIDUAL, EXPECTED = range(4)
TESTED_ROWS = 1 << 21
"""About so many rows, spread over the log, test whether the weights can be true."""


@dataclass(frozen=True)
class Sums:
    """One policy's sums. The last two axes of each array are stretches and groups."""

    first: Floats
    """Of each term in `Terms.columns`."""
    second: Floats
    """Of each product of two terms."""
    powers: Floats
    """Of w times the second, third and fourth power of the residual."""
    rows: Floats
    matches: Floats
    """Rows whose action the policy might have taken."""
    foreseen: Floats
    """Of E[w^2] as far as each row's probabilities reveal it, whichever action was drawn."""
    blind: Floats
    """Of the policy's probability on actions that the logger could not have taken."""

    def apply(self, function: Any) -> "Sums":
        return Sums(*(function(getattr(self, field.name)) for field in fields(self)))


@dataclass(frozen=True)
class Tally:
    """The sums of every target and pair, with what the notes need."""

    sums: list[Sums]
    cross: dict[Pair, Floats]
    bets: list[Bets]
    heaviest: Floats
    """Each target's largest weight."""
    clipped: Floats
    mass: Floats
    """(targets, actions) probability, complete only if some action was never taken."""
    taken: Floats
    """Rows per action."""
    rewards: tuple[float, float]
    events: tuple[float, float]
    """The least and the largest row weight."""

    def pooled(self) -> "Tally":
        """The same with all groups as one."""
        add_up = partial(np.sum, axis=-1, keepdims=True)
        cross = {pair: add_up(products) for pair, products in self.cross.items()}
        return replace(self, sums=[sums.apply(add_up) for sums in self.sums], cross=cross)


def tally(scoring: Scoring, log: AnyLog, pairs: Sequence[Pair], foresee: bool) -> Tally:
    """Sum the targets' terms, and their products for each of `pairs`."""
    total: Tally | None = None
    widen = partial(_zeros, stretches=len(scoring.edges) - 1)
    every = len(log) // TESTED_ROWS + 1
    summarise = partial(_summarise, pairs=pairs, clip=scoring.clip, foresee=foresee, every=every)
    for where, part in scoring.map(summarise, log):
        if total is None:
            cross = {pair: widen(products) for pair, products in part.cross.items()}
            total = replace(part, sums=[sums.apply(widen) for sums in part.sums], cross=cross)
        else:
            total = _merge_extras(total, part)
        for whole, piece in zip(_arrays(total), _arrays(part), strict=True):
            whole[..., where, :] += piece
    assert total is not None
    for index, target in enumerate(scoring.targets):
        if target is EVERY_ACTION:
            _count_all_rows(total, index)
    return total


def _zeros(like: Floats, stretches: int) -> Floats:
    return np.zeros((*like.shape[:-2], stretches, like.shape[-1]))


def _arrays(tally: Tally) -> list[Floats]:
    own = [getattr(sums, field.name) for sums in tally.sums for field in fields(sums)]
    return [*own, *tally.cross.values()]


def _merge_extras(total: Tally, part: Tally) -> Tally:
    return replace(
        total,
        bets=[old + new for old, new in zip(total.bets, part.bets, strict=True)],
        heaviest=np.maximum(total.heaviest, part.heaviest),
        clipped=total.clipped + part.clipped,
        mass=total.mass + part.mass,
        taken=total.taken + part.taken,
        rewards=(min(total.rewards[0], part.rewards[0]), max(total.rewards[1], part.rewards[1])),
        events=(min(total.events[0], part.events[0]), max(total.events[1], part.events[1])),
    )


def _count_all_rows(total: Tally, index: int) -> None:
    """A constant action was summed over its own rows; the others count too, with weight 0."""
    sums = total.sums[index]
    for missed in (sums.foreseen, sums.blind):
        missed[:] = missed.sum(axis=-1, keepdims=True) - missed
    sums.foreseen[:] += sums.first[WEIGHT] * sums.rows / sums.first[ONE].clip(1e-300)
    crossed = [products[ONE] for pair, products in total.cross.items() if pair[0] == index]
    for array in (sums.first[ONE], sums.second[ONE, ONE], sums.rows, *crossed):
        array[:] = array.sum(axis=-1, keepdims=True)


def _summarise(
    terms: list[Terms], pairs: Sequence[Pair], clip: float | None, foresee: bool, every: int
) -> tuple[slice, Tally]:
    block = terms[0].block
    taken = np.bincount(block.action, minlength=block.n_actions).astype(float)
    tested = block.first_row // BLOCK_ROWS % every == 0
    columns = [own.columns() for own in terms]
    events = np.ones(1) if block.row_weight is None else block.row_weight
    small = np.zeros(0, int) if clip is None else np.flatnonzero(block.propensity < clip)
    return terms[0].cells.stretches, Tally(
        sums=[_sums(own, its, foresee) for own, its in zip(terms, columns, strict=True)],
        cross={(i, j): _products(terms[i].cells.total, columns[i], columns[j]) for i, j in pairs},
        bets=[Bets.on(own.share, block.propensity) if tested else Bets.none() for own in terms],
        heaviest=np.array([own.weight.max() for own in terms]),
        clipped=np.array([np.count_nonzero(own.share[small]) for own in terms], float),
        mass=np.array([0 * taken if taken.all() else own.choice.mass() for own in terms]),
        taken=taken,
        rewards=(block.reward.min(), block.reward.max()),
        events=(events.min(), events.max()),
    )


def _sums(terms: Terms, columns: list[Any], foresee: bool) -> Sums:
    total = terms.cells.total
    rows = total(None)
    first = np.zeros((4, *rows.shape))
    first[: len(columns)] = [total(column) for column in columns]
    once, square = columns[RESIDUAL], terms.residual * terms.residual
    powers = [
        total(once, terms.residual),
        total(once, square),
        total(once * terms.residual, square),
    ]
    matches, foreseen, blind = 0 * rows, 0 * rows, 0 * rows
    if foresee:
        matches = total(np.sign(terms.share))
        foreseen, blind = map(total, _foresight(terms))
    second = _products(total, columns, columns)
    return Sums(first, second, np.array(powers), rows, matches, foreseen, blind)


def _products(total: Any, left: list[Any], right: list[Any]) -> Floats:
    products = np.zeros((4, 4, *total(None).shape))
    for i, a in enumerate(left):
        for j, b in enumerate(right):
            if left is right and j < i:
                products[i, j] = products[j, i]
            else:
                products[i, j] = total(b) if a is None else total(a, b)
    return products


def _foresight(terms: Terms) -> tuple[Floats, Floats]:
    """Per row: sum of pi^2 / g over the actions, and the share of pi where g = 0.

    Without all of g these are lower bounds, exact for two actions: the other actions had only
    1 - p between them. So a starved action shows even in the rounds that never drew it.
    """
    block = terms.block
    if isinstance(terms.choice, AsLogged):
        return terms.weight, 0 * terms.weight
    if block.probabilities is not None and not terms.in_bulk:
        shares, possible = terms.choice.dense(), block.probabilities > 0
        ratios = np.divide(shares, block.probabilities, np.zeros(shares.shape), where=possible)
        return np.einsum("ij,ij->i", ratios, shares), 1 - np.einsum("ij,ij->i", shares, possible)
    # In bulk, each row gives its part for the actions that it did not take.
    share = 0 * terms.share if terms.in_bulk else terms.share
    rest, room = 1 - share, 1 - block.propensity
    elsewhere = np.divide(rest * rest, room, np.zeros(len(block)), where=room > 0)
    return share * terms.weight + elsewhere, rest * (room <= 0)
