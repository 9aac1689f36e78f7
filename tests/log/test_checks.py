from functools import reduce
from operator import add

import numpy as np
import pytest

import iswerm
from benchmarks.checks import FAULTS, TRUE_LOGS, greedy
from iswerm import Log, LogError
from iswerm.log.betting import Bets
from iswerm.log.checks import Runs


@pytest.mark.parametrize("name", TRUE_LOGS)
def test_true_logs_pass(name):
    for seed in range(3):
        assert (
            Log.from_arrays(**TRUE_LOGS[name](np.random.default_rng(seed), 2000)).order_fault
            is None
        )


@pytest.mark.parametrize("name", FAULTS)
def test_false_logs_are_refused_with_the_cause(name):
    make, cause = FAULTS[name]
    parts = make(np.random.default_rng(0), 5000)
    with pytest.raises(LogError, match=cause):
        Log.from_arrays(**parts)
    assert Log.from_arrays(**parts, checks=False).notes[-1].code == "unchecked"


@pytest.mark.parametrize(
    ("by", "sign"), [("action", 1), ("action", -1), ("reward", 1), ("reward", -1)]
)
def test_sorted_rows_load_but_refuse_what_needs_time_order(by, sign):
    parts = greedy(np.random.default_rng(0), 200, actions=3, epsilon=0.3)
    order = np.argsort(sign * parts[by], kind="stable")
    parts = {name: values[order] for name, values in parts.items()}
    with pytest.raises(LogError, match=f"sorted by {by}"):
        Log.from_arrays(**parts).require_time_order()
    Log.from_arrays(**parts, order=order).require_time_order()


@pytest.mark.parametrize("rows", [300, 3000])
def test_a_true_log_that_shows_only_some_of_many_actions_passes(rows):
    rng = np.random.default_rng(0)
    log = Log.from_arrays(None, rng.integers(5000, size=rows), rng.random(rows) < 0.3, 1 / 5000)
    found = iswerm.evaluate(log, "uniform")
    assert found.lower < 0.3 < found.upper
    assert "unseen_actions" in [note.code for note in iswerm.diagnose(log).notes]


def test_rows_sorted_by_propensity_are_not_blamed_on_a_feature():
    parts = greedy(np.random.default_rng(0), 5000, epsilon=0.9)
    order = np.argsort(-parts["propensity"], kind="stable")
    assert len(Log.from_arrays(**{name: values[order] for name, values in parts.items()})) == 5000


def test_rows_dropped_for_one_action_do_not_convict_the_other():
    parts = greedy(np.random.default_rng(0), 5000, epsilon=1)
    parts["reward"][(parts["action"] == 0) & (np.arange(5000) % 10 > 0)] = np.nan
    assert len(Log.from_arrays(**parts, on_invalid="drop")) < 3000


def test_users_who_keep_their_action_need_a_cluster():
    rng = np.random.default_rng(0)
    user = rng.integers(15, size=5000)
    parts = user, rng.integers(2, size=15)[user], rng.random(5000), 0.5
    with pytest.raises(LogError, match="cluster"):
        Log.from_arrays(*parts)
    assert len(Log.from_arrays(*parts, cluster=user)) == 5000


def test_evidence_never_exceeds_the_wealth_of_the_best_gambler():
    rng = np.random.default_rng(0)
    for scale in (0.5, 1, 1.5, 4):
        p = rng.uniform(0.01, 1, 2000)
        shares = rng.random(2000) < scale * p
        best = max(
            np.log1p(stake * (shares / p - 1)).sum() for stake in np.geomspace(1e-7, 0.99, 200)
        )
        assert Bets.on(shares, p).evidence()[0] <= best


def test_summaries_add_up_over_blocks():
    log = Log.from_arrays(**greedy(np.random.default_rng(0), 500, epsilon=0.02))
    blocks = [log[start : start + 7] for start in range(0, 500, 7)]
    bets = sum((Bets.on(b.action == 1, b.propensity) for b in blocks), Bets.none())
    assert bets.evidence() == pytest.approx(Bets.on(log.action == 1, log.propensity).evidence())
    for name, value in vars(reduce(add, map(Runs.of, blocks))).items():
        assert value == pytest.approx(getattr(Runs.of(log), name))


def test_a_policy_that_peeks_at_the_action_is_refused():
    log = Log.from_arrays(**greedy(np.random.default_rng(0), 500))
    Bets.on(log.action == 1, log.propensity).require_plausible("always:1", log)
    with pytest.raises(LogError, match="'peek' average"):
        Bets.on(np.ones(500), log.propensity).require_plausible("peek", log)
