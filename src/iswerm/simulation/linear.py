"""Loggers that keep one least-squares fit per action: epsilon-greedy, and Thompson sampling.

Each fit is the factorisation L' diag(d) L of the Gram matrix of (reward, features, 1), which
Gentleman's square-root-free rotations update in O(features^2) a round. Unlike an updated inverse,
it stays accurate when features are collinear. `factor` holds L, and `scale` holds d.
"""

import numpy as np

from iswerm.compiled import kernel
from iswerm.errors import LogError
from iswerm.results.base import Floats
from iswerm.simulation.environment import MAX_CELLS, Environment
from iswerm.simulation.rounds import Rounds, play_epsilon_greedy, pull

# So slight a ridge only settles what the data leave open, as the least-norm solution does.
RIDGE = 1e-8
POSTERIOR_DRAWS = 128
DRAW_SETS = 31
REORDER = {"reassoc", "contract"}


def play_linear(environment: Environment, rounds: Rounds, refit_every: int) -> None:
    """Epsilon-greedy on least squares: O(features^2 + actions x features) a round."""
    design, factor, scale = _empty_fits(environment, RIDGE)
    scale[:, -1] = 0.0  # The intercept is free.
    coefficients, stale = np.zeros_like(scale), np.zeros(len(scale), np.bool_)
    state = (factor, scale, coefficients, stale, np.empty(design.shape[1]))
    _play_linear(rounds, design, environment.means, refit_every, *state)


def play_thompson(
    environment: Environment,
    rounds: Rounds,
    refit_every: int,
    noise: float,
    random: np.random.Generator,
) -> Floats:
    """Linear Thompson sampling with a floor: O(actions x features^2) a round.

    Posterior draws only set the probabilities, which are returned; the action is then drawn from
    those very numbers, so the logged propensities carry no Monte Carlo error.
    """
    n_actions = len(environment.actions)
    if len(rounds.row) * n_actions > MAX_CELLS:
        raise LogError(
            f"Thompson sampling keeps rounds x actions probabilities, at most {MAX_CELLS:,}. "
            "Ask for fewer rounds, or use logger='linear'."
        )
    design, factor, scale = _empty_fits(environment, 1.0)
    # What a linear fit misses of a 0/1 mean has a standard deviation of at most 1/2.
    draws = np.hypot(noise, 0.5) * random.standard_normal((DRAW_SETS, n_actions, POSTERIOR_DRAWS))
    shares = np.zeros((len(rounds.row), n_actions))
    _play_thompson(rounds, design, environment.means, refit_every, factor, scale, draws, shares)
    return shares


def _empty_fits(environment: Environment, ridge: float) -> tuple[Floats, Floats, Floats]:
    """The design, whose first column is kept free for the reward, and a fit to no rows."""
    n_actions, features = len(environment.actions), environment.X.shape[1]
    if n_actions * features**2 > MAX_CELLS:
        raise LogError(
            f"Least squares for {n_actions:,} actions on {features:,} features is too large to "
            f"simulate: actions x features^2 may be at most {MAX_CELLS:,}. Give fewer features."
        )
    rows = len(environment)
    design = np.column_stack([np.zeros(rows), environment.standardised, np.ones(rows)])
    width = design.shape[1]
    return design, np.zeros((n_actions, width, width)), np.full((n_actions, width), ridge)


@kernel(fastmath=REORDER)
def _add_row(factor: Floats, scale: Floats, action: int, row: Floats) -> None:
    """Rotate `row`, which is used up, into the fit of `action`."""
    weight = 1.0
    for j in range(len(row) - 1, 0, -1):
        lead = row[j]
        total = scale[action, j] + weight * lead * lead
        keep, take = scale[action, j] / total, weight * lead / total
        scale[action, j] = total
        weight *= keep
        for k in range(j):
            old, value = factor[action, j, k], row[k]
            row[k] = value - lead * old
            factor[action, j, k] = keep * old + take * value


@kernel(fastmath=REORDER)
def _play_linear(
    rounds: Rounds,
    design: Floats,
    means: Floats,
    refit_every: int,
    factor: Floats,
    scale: Floats,
    coefficients: Floats,
    stale: np.ndarray,
    row: Floats,
) -> None:
    n_actions, width = scale.shape
    untried = n_actions
    for t in range(len(rounds.row)):
        if t % refit_every == 0:
            for action in range(n_actions):
                if stale[action]:
                    stale[action] = False
                    untried -= coefficients[action, 0] == 0
                    coefficients[action, 0] = -1.0
                    for j in range(1, width):
                        total = 0.0
                        for k in range(j):
                            total += factor[action, j, k] * coefficients[action, k]
                        coefficients[action, j] = -total
        for j in range(width):
            row[j] = design[rounds.row[t], j]
        greedy, best = 0, -np.inf
        for action in range(n_actions):
            prediction = 0.0
            for j in range(width):
                prediction += coefficients[action, j] * row[j]
            if prediction > best:
                greedy, best = action, prediction
        if untried:
            rounds.epsilon[t] = 1.0
        play_epsilon_greedy(rounds, t, greedy, means)
        row[0] = rounds.reward[t]
        _add_row(factor, scale, rounds.action[t], row)
        stale[rounds.action[t]] = True


@kernel(fastmath=REORDER)
def _play_thompson(
    rounds: Rounds,
    design: Floats,
    means: Floats,
    refit_every: int,
    factor: Floats,
    scale: Floats,
    draws: Floats,
    shares: Floats,
) -> None:
    n_actions, width = scale.shape
    row, tried = np.empty(width), np.zeros(n_actions, np.bool_)
    best, winner = np.empty(POSTERIOR_DRAWS), np.empty(POSTERIOR_DRAWS, np.int64)
    untried = n_actions
    for t in range(len(rounds.row)):
        if t and t % refit_every == 0:
            for past in range(t - refit_every, t):
                for j in range(width):
                    row[j] = design[rounds.row[past], j]
                row[0] = rounds.reward[past]
                _add_row(factor, scale, rounds.action[past], row)
                untried -= not tried[rounds.action[past]]
                tried[rounds.action[past]] = True
        best[:] = -np.inf
        for action in range(n_actions):
            for j in range(width):
                row[j] = design[rounds.row[t], j]
            variance = 0.0
            for j in range(width - 1, 0, -1):
                lead = row[j]
                variance += lead * lead / scale[action, j]
                for k in range(j):
                    row[k] -= lead * factor[action, j, k]
            mean, deviation = -row[0], np.sqrt(variance)
            for draw in range(POSTERIOR_DRAWS):
                value = mean + deviation * draws[t % DRAW_SETS, action, draw]
                winner[draw] = action if value > best[draw] else winner[draw]
                best[draw] = max(value, best[draw])
        for draw in range(POSTERIOR_DRAWS):
            shares[t, winner[draw]] += 1 / POSTERIOR_DRAWS
        if untried:
            rounds.epsilon[t] = 1.0
        _play_floored(rounds, t, shares[t], means)


@kernel
def _play_floored(rounds: Rounds, t: int, shares: Floats, means: Floats) -> None:
    """Lift low shares to the floor, shrink the others' excess in proportion, and draw."""
    floor = rounds.epsilon[t] / len(shares)
    excess = 0.0
    for share in shares:
        excess += max(share - floor, 0.0)
    shrink = (1 - rounds.epsilon[t]) / excess if excess > 0 else 0.0
    chosen, below = 0, 0.0
    for action in range(len(shares)):
        shares[action] = floor + shrink * max(shares[action] - floor, 0.0)
        if below <= rounds.dice[t]:
            chosen = action
        below += shares[action]
    pull(rounds, t, chosen, shares[chosen], means)
