"""Several policies side by side, and the certificate of a learned one."""

import math
from dataclasses import dataclass
from typing import Any

from iswerm.results.base import plain
from iswerm.results.estimate import (
    Estimate,
    Shown,
    Source,
    Verdict,
    listed,
    remarks,
    spoken,
    table_of,
)
from iswerm.results.table import Table


@dataclass(frozen=True)
class Rank:
    """The places, from 1, that a policy may hold. The ranges hold for all policies at once."""

    policy: str
    best: int
    worst: int

    def __str__(self) -> str:
        return str(self.best) if self.best == self.worst else f"{self.best} to {self.worst}"


@dataclass(frozen=True, repr=False)
class Comparison(Shown):
    source: Source
    estimates: tuple[Estimate, ...]
    """In the order given."""
    ranking: tuple[Rank, ...]
    """From the best estimate to the worst."""

    def __getitem__(self, policy: str | int) -> Estimate:
        if isinstance(policy, int):
            return self.estimates[policy]
        return {estimate.policy: estimate for estimate in self.estimates}[policy]

    def to_dict(self) -> dict[str, Any]:
        summary = {"rows": self.source.rows, "actions": self.source.actions}
        return plain(summary | {"estimates": self.estimates, "ranking": self.ranking})

    def headline(self) -> str:
        leader = self[self.ranking[0].policy]
        if len(self.estimates) == 1 or math.isnan(leader.value):
            return leader.headline()
        contenders = [spoken(rank.policy) for rank in self.ranking if rank.best == 1]
        if len(contenders) == 1:
            claim = f"The best of the {len(self.estimates):,} policies is {contenders[0]}."
        else:
            claim = f"This log cannot tell which policy is best. It may be: {listed(contenders)}."
        return f"{claim}\n{leader.headline()}"

    def table(self) -> Table:
        named = {estimate.policy: estimate for estimate in self.estimates}
        ranks = [str(rank) for rank in self.ranking] if len(self.ranking) > 1 else []
        return table_of([named[rank.policy] for rank in self.ranking], ranks)

    def __repr__(self) -> str:
        return "\n\n".join([self.headline(), repr(self.table()), *remarks(self.estimates)])


@dataclass(frozen=True, repr=False)
class Certificate:
    """What rows that played no part in choosing a policy say about it."""

    value: Estimate
    gain: Estimate
    rivals: tuple[Estimate, ...]
    """The logger, the uniform policy and the constant actions, on the same rows."""

    @property
    def verdict(self) -> Verdict:
        return self.gain.verdict or "cannot_tell"

    def to_dict(self) -> dict[str, Any]:
        return {key: plain(getattr(self, key)) for key in ("verdict", "value", "gain", "rivals")}

    def table(self) -> Table:
        return table_of([self.value, *self.rivals])

    def __repr__(self) -> str:
        return f"{self.gain.headline()}\n\n{self.table()!r}"
