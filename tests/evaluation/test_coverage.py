"""Intervals against known truths: a seeded slice of the coverage benchmark."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.bandits import SCENARIOS, Scenario, baselines, hadad_log, play
from benchmarks.coverage import coverage
from iswerm import Log, evaluate

NAMED = {scenario.name: scenario for scenario in SCENARIOS}
RUNS = 200
LEAST = 0.91
"""A true 95% falls below this in 200 runs less than once in 100."""


@pytest.mark.parametrize(
    "name",
    ["Thompson 0.01 t^-1/3, 0/1", "Thompson t^-0.5, revenue", "greedy 0.01 t^-1/3, Gaussian"],
)
def test_the_default_covers_a_starved_arm(name):
    scenario, found = NAMED[name], {"value": [], "gain": []}
    target = scenario.targets()["starved"]
    truth = scenario.truth(target)
    for seed in range(RUNS):
        run = play(scenario, [2, seed])
        for kind, baseline in (("value", None), ("gain", "logger")):
            e = evaluate(run.log, run.policy(target), baseline=baseline)
            found[kind].append((e.lower, e.upper, truth - run.logger_value * bool(baseline)))
    assert min(map(coverage, found.values())) >= LEAST


def test_a_logger_that_gave_up_on_a_tied_arm_shows_no_gain():
    runs = (play(NAMED["Thompson 0.01 t^-1/3, tied Gaussian"], [2, seed]) for seed in range(400))
    gains = [evaluate(run.log, "always:0", baseline="logger") for run in runs]
    assert np.mean([gain.verdict == "better" for gain in gains]) <= 0.04


def test_a_few_heavy_rows_make_a_gain_no_vaguer_than_its_two_values():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        action = rng.random(5000) < 0.002
        log = Log.from_arrays(None, action, rng.normal(size=5000), np.where(action, 0.002, 0.998))
        found = [evaluate(log, "uniform", baseline="logger"), evaluate(log, "uniform")]
        gain, value, logger = (e.upper - e.lower for e in [*found, evaluate(log, "logger")])
        assert gain <= 1.25 * np.hypot(value, logger)


def test_the_plain_interval_fails_where_the_default_is_tested():
    scenario = NAMED["greedy 0.01 t^-1/3, Gaussian"]
    target = scenario.targets()["starved"]
    plain = (baselines(play(scenario, [2, seed]), [target])["aipw"][0] for seed in range(RUNS))
    assert coverage([(*interval, scenario.truth(target)) for interval in plain]) < 0.85


@pytest.mark.parametrize("declares_floor", [True, False])
def test_a_sequence_holds_at_all_times_and_narrows(declares_floor):
    scenario = Scenario("", "thompson", [[0.3, 0.3, 0.4]], "binary", 2000, 0.3, 0, declares_floor)
    paths = [evaluate(play(scenario, s).log, "always:0", anytime=True).path for s in range(60)]
    assert sum(max(path.lower) > 0.3 or min(path.upper) < 0.3 for path in paths) <= 4
    assert np.median([path.upper[-1] - path.lower[-1] for path in paths]) < 0.3


def test_a_sequence_does_not_look_ahead():
    log = play(NAMED["Thompson t^-0.5, contexts"], 0).log
    late = np.arange(len(log)) >= 4096
    changed = replace(log, reward=np.where(late, 1 - log.reward, log.reward))
    one, other = (evaluate(rows, "always:1", anytime=True).path for rows in (log, changed))
    early = np.array(one.rows) <= 4096
    assert np.array(one.lower)[early] == pytest.approx(np.array(other.lower)[early])
    assert one.lower[-1] != pytest.approx(other.lower[-1])


def test_betting_is_finite_sample_and_the_default_says_that_it_is_not():
    log = play(NAMED["fixed, 0/1"], 0).log
    exact, default = evaluate(log, "always:2", "betting"), evaluate(log, "always:2")
    assert (exact.guarantee, default.guarantee) == ("finite_sample", "approximate")
    assert exact.lower < default.lower < 0.6 < default.upper < exact.upper


@pytest.mark.parametrize("allocation", ["constant", "two_point"])
def test_named_allocations_follow_hadads_formulas(allocation):
    log = hadad_log(0, rounds := 3000)
    p, t = log.probabilities[:, 0], np.arange(1, rounds + 1)
    spent = p / (rounds - t + 1) + (1 - p) * 0.3 / (0.3 + rounds * (t / rounds) ** 0.7 - t)
    share = spent * np.cumprod(np.r_[1, 1 - spent[:-1]]) if allocation == "two_point" else 1
    weight = np.sqrt(share * p) * (log.action == 0) / p
    found = evaluate(log, "always:0", "stabilized", allocation=allocation)
    assert found.value == pytest.approx(np.average(log.reward, weights=weight), abs=2e-3)
    assert abs(found.value - evaluate(log, "always:0", "snipw").value) > 0.01


def test_a_hundred_effective_rows_give_a_finite_interval_though_time_weights_leave_few():
    found = evaluate(play(NAMED["greedy 0.01 t^-1/3, Gaussian"], [3, 508]).log, "uniform")
    assert found.effective_sample_size > 100
    assert -np.inf < found.lower < 0.1 < found.upper < np.inf


def test_rare_clicks_get_a_useful_upper_end():
    found = [evaluate(play(NAMED["fixed, rare"], seed).log, "always:0") for seed in range(30)]
    assert np.mean([estimate.upper for estimate in found]) < 0.012


def test_clusters_restore_coverage_for_users_who_return():
    found = {"users": [], "rows": []}
    for seed in range(100):
        rng = np.random.default_rng(seed)
        user = rng.integers(60, size=1500)
        reward = rng.normal(size=60)[user] + 0.5 * rng.normal(size=1500)
        action = rng.integers(2, size=1500)
        for kind, cluster in (("users", user), ("rows", None)):
            e = evaluate(Log.from_arrays(None, action, reward, 0.5, cluster=cluster), "always:1")
            found[kind].append((e.lower, e.upper, 0.0))
    assert coverage(found["users"]) >= 0.89
    assert coverage(found["rows"]) < 0.6


def test_a_few_large_rewards_ask_for_a_range():
    rng = np.random.default_rng(0)
    reward = np.where(np.arange(3000) % 500 == 7, rng.lognormal(5, 1, 3000), 0.0)
    found = evaluate(Log.from_arrays(None, rng.integers(2, size=3000), reward, 0.5), "uniform")
    assert any("reward_range" in note.message for note in found.notes)
    assert found.upper - found.value > 3 * found.standard_error
