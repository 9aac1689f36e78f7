"""`simulate`: turn a labelled table into the log of a bandit whose true rewards are known."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.log.blocks import map_blocks
from iswerm.log.core import Log
from iswerm.log.labels import suggest
from iswerm.log.schema import Schema, is_sparse
from iswerm.log.targets import resolve
from iswerm.results.base import Floats
from iswerm.simulation.environment import Environment
from iswerm.simulation.linear import play_linear, play_thompson
from iswerm.simulation.rounds import Rounds, draw_rounds
from iswerm.simulation.tree import play_tree

if TYPE_CHECKING:
    import polars as pl

LOGGERS = ("linear", "tree", "thompson")
MAX_ROUNDS = 100_000_000
MAX_LOG_CELLS = 1_000_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """A simulated log, and the truth behind it."""

    environment: Environment
    rounds: Rounds
    logger: str
    noise: float
    shares: Floats | None = None
    """Every action's probability in every round, where the logger is not epsilon-greedy."""

    @property
    def rows(self) -> NDArray[np.int64]:
        """The row of the table that each round drew."""
        return self.rounds.row

    @cached_property
    def log(self) -> Log:
        environment = self.environment
        if not is_sparse(environment.X) and len(self.rows) * environment.X.shape[1] > MAX_LOG_CELLS:
            raise LogError(
                f"The log would hold over {MAX_LOG_CELLS:,} feature values. Ask for fewer rounds."
            )
        return replace(self.outcomes, schema=environment.schema, X=environment.X[self.rows])

    @cached_property
    def outcomes(self) -> Log:
        """The log without its features."""
        is_binary = len(self.rounds.coin) > 0
        return Log(
            actions=self.environment.actions,
            schema=Schema(named=False),
            bounds=(0.0, 1.0) if is_binary else None,
            is_binary=is_binary,
            X=np.empty((len(self.rows), 0)),
            action=self.rounds.action,
            reward=self.rounds.reward,
            propensity=self.rounds.propensity,
            floor=self.rounds.epsilon / len(self.environment.actions),
        )

    @cached_property
    def true_rewards(self) -> Floats:
        """(rounds, actions) noise-free mean rewards, columns as in `log.actions`."""
        return self.environment.means[self.rounds.kind]

    @cached_property
    def probabilities(self) -> Floats:
        """(rounds, actions) probabilities that the logger drew from."""
        if self.shares is not None:
            return self.shares
        n_actions, epsilon = len(self.environment.actions), self.rounds.epsilon[:, None]
        is_greedy = self.rounds.greedy[:, None] == np.arange(n_actions)
        return epsilon / n_actions + (1 - epsilon) * is_greedy

    def true_value(self, policy: Any) -> float:
        """The exact mean reward of a policy over the table's rows.

        `policy` is a learned policy, a function of the contexts, "uniform", "always:ACTION" or
        "logger" (the mean, free of noise, of what the logger earned).
        """
        world = self.environment
        ones = np.ones(len(world))
        table = Log(
            actions=world.actions,
            schema=world.schema,
            X=world.X,
            action=np.zeros(len(world), np.int32),
            reward=ones,
            propensity=ones,
        )
        target = resolve(policy, table)
        if target.is_logger:
            return float(world.means[self.rounds.kind, self.rounds.action].mean())

        def total(block: Log) -> float:
            kind = world.kind[block.first_row :][: len(block)]
            return float(target.on(block).expect(world.means[kind]).sum())

        return sum(map_blocks(total, table, "Scoring the policy")) / len(world)

    def to_frame(self) -> "pl.DataFrame":
        """The log as a table: the features, then action, reward, propensity and floor."""
        import polars as pl

        log = self.log
        parts = {
            "action": pl.Series(log.actions).gather(log.action),
            "reward": log.reward,
            "propensity": log.propensity,
            "floor": log.floor,
        }
        if taken := [name for name in log.features if name.casefold() in parts]:
            raise LogError(f"The log needs the column name {taken[0]!r}. Rename that feature.")
        if not log.features:
            return pl.DataFrame(parts)
        X = log.X.toarray() if is_sparse(log.X) else log.X
        features = replace(log.schema, named=True, sparse=False).decode(X)
        return features.hstack(pl.DataFrame(parts))

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": len(self.rows),
            "actions": list(self.environment.actions),
            "features": list(self.environment.schema.names),
            "logger": self.logger,
            "noise": self.noise,
            "logger_value": self.true_value("logger"),
        }

    def __repr__(self) -> str:
        return (
            f"Simulation({len(self.rows):,} rounds, {len(self.environment.actions):,} actions, "
            f"{self.logger} logger, noise {self.noise:g})"
        )


def simulate(
    X: Any,
    labels: Any,
    rounds: int = 100_000,
    logger: str = "linear",
    noise: float = 1.0,
    *,
    refit_every: int | None = None,
    decay: float = 1 / 3,
    exploration: float = 1.0,
    seed: int = 0,
) -> Simulation:
    """Run a bandit on a labelled table, with one action per class.

    Each round draws a row with replacement and pays N(1{action = label}, noise^2). The logger
    picks uniformly until its fit has seen every action.

    Parameters
    ----------
    X : array, sparse matrix, data frame or None
        The contexts. The log keeps text and gaps; the logger sees integer codes and means.
    labels : sequence or str
        The class of each row, or the name of the column of `X` that holds it.
    logger : {"linear", "tree", "thompson"}
        Epsilon-greedy on least squares or on a fully grown regression tree per action, or linear
        Thompson sampling with a floor.
    noise : float
        The standard deviation of rewards. At 0 they are 0 or 1.
    refit_every : int, optional
        Rounds between refits, which also hold epsilon fixed: 1, or 100 for the tree logger.
    decay, exploration : float
        In round t every action has at least the probability exploration * t^(-decay) / actions.
    """
    return run_bandit(
        Environment.from_labels(X, labels),
        rounds,
        logger,
        noise,
        refit_every=refit_every,
        decay=decay,
        exploration=exploration,
        seed=seed,
    )


def run_bandit(
    environment: Environment,
    rounds: int = 100_000,
    logger: str = "linear",
    noise: float = 1.0,
    *,
    refit_every: int | None = None,
    decay: float = 1 / 3,
    exploration: float = 1.0,
    redraw: bool = True,
    seed: int = 0,
) -> Simulation:
    """`simulate` in any environment.

    At `noise=0`, means that all lie in [0, 1] are the chances of a reward of 1. With
    `redraw=False` the rounds take the rows once each, in their order.
    """
    if logger not in LOGGERS:
        raise LogError(f"Unknown logger {logger!r}. {suggest(logger, LOGGERS)}")
    if refit_every is None:
        refit_every = 100 if logger == "tree" else 1
    rounds = whole_number("rounds", rounds, 1, MAX_ROUNDS if redraw else len(environment))
    refit_every = whole_number("refit_every", refit_every, 1, MAX_ROUNDS)
    random = np.random.default_rng(whole_number("seed", seed, 0, 2**64))
    noise = _number("noise", noise, 0, 1e100)
    decay, exploration = (
        _number("decay", decay, 0, 10),
        _number("exploration", exploration, 1e-12, 1),
    )

    first_of_batch = np.arange(1.0, rounds + 1, refit_every)
    epsilon = np.repeat(exploration * first_of_batch**-decay, min(refit_every, rounds))[:rounds]
    record = draw_rounds(environment, epsilon, noise, redraw, random)
    shares = None
    if logger == "linear":
        play_linear(environment, record, refit_every)
    elif logger == "tree":
        play_tree(environment, record, refit_every, int(random.integers(2**63)))
    else:
        shares = play_thompson(environment, record, refit_every, noise, random)
    for values in record:
        values.flags.writeable = False
    return Simulation(environment, record, logger, noise, shares)


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not is_whole or not least <= int(value) <= most:
        raise LogError(f"{name} is {value!r}; give a whole number from {least} to {most:,}.")
    return int(value)


def _number(name: str, value: Any, least: float, most: float) -> float:
    if not isinstance(value, Real) or not least <= float(value) <= most:
        raise LogError(f"{name} is {value!r}; give a number from {least:g} to {most:g}.")
    return float(value)
