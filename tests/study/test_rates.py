import numpy as np
import pytest

from iswerm.simulation.simulate import run_bandit
from iswerm.study.figures import draw_rates
from iswerm.study.rates import BETAS, CASES, Rates, excess_risk, regret, run_rates


def test_slope_follows_the_worst_world():
    rounds = np.array([100, 1_000, 10_000])
    worlds = np.stack([rounds**-0.5, rounds**-1.0])[:, :, None] * [0.9, 1.0, 1.1]
    rates = Rates(tuple(rounds), {("hard_policy", BETAS[0]): worlds}, 0.0, 0)
    assert rates.slope("hard_policy", BETAS[0]) == pytest.approx((-0.5, 0), abs=1e-9)
    exponents = [case.exponent(BETAS[1]) for case in CASES.values()]
    assert exponents == pytest.approx([-2 / 3, -1 / 3, -4 / 9])


def test_excess_risk_is_the_risk_above_the_best_lines():
    [world] = CASES["least_squares"].worlds()
    sim = run_bandit(world, 900, noise=0)
    log, x, excess = sim.log[:500], world.X[:, 0], 0.0
    for action, mean in enumerate(world.means.T):
        own = log.take(log.action == action)
        fitted = np.polyfit(own.X[:, 0], own.reward, 1, w=own.propensity**-0.5)
        risks = [
            np.mean((np.polyval(line, x) - mean) ** 2) for line in (fitted, np.polyfit(x, mean, 1))
        ]
        excess += (risks[0] - risks[1]) / 2
    assert excess_risk(sim, 500) == pytest.approx(excess)


def test_regret_is_that_of_the_best_weighted_reward():
    world = CASES["hard_policy"].worlds()[4]
    found = []
    for seed in range(12):
        sim = run_bandit(world, 400, noise=0, seed=seed)
        weighted = sim.log.reward / sim.log.propensity
        totals = np.bincount(2 * sim.rows + sim.log.action, weighted).reshape(2, 2)
        found.append(regret(sim, 400))
        assert found[-1] == pytest.approx(0.04 * np.mean(totals.argmax(axis=1) != [0, 1]))
    assert len(set(found)) > 1


def test_less_exploration_learns_more_slowly(tmp_path):
    rates = run_rates(tmp_path, rounds=6_400, replicates=6, jobs=1)
    assert max(rates.slopes()["slope"]) < 0
    even, starved = (rates.curve("least_squares", beta)[0][-1] for beta in BETAS[::2])
    assert starved > 3 * even
    assert len(draw_rates(rates).axes) == 3
