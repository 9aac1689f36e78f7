"""The chance events of a simulation, drawn in advance, and the record that a logger fills in."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iswerm.compiled import kernel
from iswerm.results.base import Codes, Floats
from iswerm.simulation.environment import Environment


class Rounds(NamedTuple):
    """One entry per round. Loggers write the last four, and may raise `epsilon` to 1."""

    row: NDArray[np.int64]
    kind: NDArray[np.int64]
    """Which row of the environment's `means` applies."""
    dice: Floats
    """The uniform number that picks the action."""
    noise: Floats
    coin: Floats
    """Uniform numbers that settle 0/1 rewards; empty where rewards have normal noise instead."""
    epsilon: Floats
    """The probability that is spread evenly over the actions."""
    greedy: Codes
    action: Codes
    reward: Floats
    propensity: Floats


def draw_rounds(
    environment: Environment,
    epsilon: Floats,
    noise: float,
    redraw: bool,
    random: np.random.Generator,
) -> Rounds:
    count = len(epsilon)
    # A stream each, so that a longer run begins with the rounds of a shorter one.
    for_rows, for_dice, for_noise, for_coins = random.spawn(4)
    row = for_rows.integers(len(environment), size=count) if redraw else np.arange(count)
    is_binary = noise == 0 and environment.means.min() >= 0 and environment.means.max() <= 1
    return Rounds(
        row=row,
        kind=environment.kind[row],
        dice=for_dice.random(count),
        noise=noise * for_noise.standard_normal(count),
        coin=for_coins.random(count if is_binary else 0),
        epsilon=epsilon,
        greedy=np.zeros(count, np.int32),
        action=np.zeros(count, np.int32),
        reward=np.zeros(count),
        propensity=np.zeros(count),
    )


@kernel(inline="always")
def pull(rounds: Rounds, t: int, action: int, propensity: float, means: Floats) -> None:
    mean = means[rounds.kind[t], action]
    rounds.action[t] = action
    rounds.propensity[t] = propensity
    rounds.reward[t] = 1.0 * (rounds.coin[t] < mean) if len(rounds.coin) else mean + rounds.noise[t]


@kernel(inline="always")
def play_epsilon_greedy(rounds: Rounds, t: int, greedy: int, means: Floats) -> None:
    """Record round `t`, in which the logger favours the action `greedy`."""
    n_actions, epsilon = means.shape[1], rounds.epsilon[t]
    action = greedy
    if rounds.dice[t] < epsilon:
        action = int(rounds.dice[t] / epsilon * n_actions) % n_actions
    rounds.greedy[t] = greedy
    pull(rounds, t, action, epsilon / n_actions + (1 - epsilon) * (action == greedy), means)
