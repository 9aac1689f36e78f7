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
    epsilon: Floats
    """The probability that is spread evenly over the actions."""
    greedy: Codes
    action: Codes
    reward: Floats
    propensity: Floats


def draw_rounds(
    environment: Environment, epsilon: Floats, noise: float, random: np.random.Generator
) -> Rounds:
    count = len(epsilon)
    # A stream each, so that a longer run begins with the rounds of a shorter one.
    for_rows, for_dice, for_noise = random.spawn(3)
    row = for_rows.integers(len(environment), size=count)
    return Rounds(
        row=row,
        kind=environment.kind[row],
        dice=for_dice.random(count),
        noise=noise * for_noise.standard_normal(count),
        epsilon=epsilon,
        greedy=np.zeros(count, np.int32),
        action=np.zeros(count, np.int32),
        reward=np.zeros(count),
        propensity=np.zeros(count),
    )


@kernel(inline="always")
def play_epsilon_greedy(rounds: Rounds, t: int, greedy: int, means: Floats) -> None:
    """Record round `t`, in which the logger favours the action `greedy`."""
    n_actions, epsilon = means.shape[1], rounds.epsilon[t]
    action = greedy
    if rounds.dice[t] < epsilon:
        action = int(rounds.dice[t] / epsilon * n_actions) % n_actions
    rounds.greedy[t] = greedy
    rounds.action[t] = action
    rounds.propensity[t] = epsilon / n_actions + (1 - epsilon) * (action == greedy)
    rounds.reward[t] = means[rounds.kind[t], action] + rounds.noise[t]
