import json

import numpy as np
import pytest

from iswerm import Log, LogError
from iswerm.log.training import record_training, unseen_rows
from iswerm.results.base import Training

ROWS, TRAINED = 4000, 3000


def draw(seed, greedy=0.5):
    """Contexts and times are the same for every seed, which makes logs hardest to tell apart."""
    rng = np.random.default_rng(seed)
    action = (rng.random(ROWS) < greedy).astype(int)
    return {
        "x": np.random.default_rng(0).normal(size=ROWS),
        "time": np.arange(ROWS),
        "action": action,
        "reward": (rng.random(ROWS) < 0.01).astype(float),
        "propensity": np.where(action == 1, greedy, 1 - greedy),
    }


def as_log(columns, rows=slice(None), timed=False, features=True):
    part = {name: values[rows] for name, values in columns.items()}
    return Log.from_arrays(
        part["x"][:, None] if features else None,
        part["action"],
        part["reward"],
        part["propensity"],
        **({"order": part["time"]} if timed else {}),
    )


def trained(columns, **options):
    record = record_training(as_log(columns, **options)[:TRAINED])
    return Training.from_dict(json.loads(json.dumps(record.to_dict())))


@pytest.mark.parametrize("features", [True, False])
@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("start", [0, 1, 1700, 2900, TRAINED, 3500])
def test_any_later_stretch_of_the_same_log_keeps_exactly_the_later_rows(start, timed, features):
    columns = draw(1)
    log = as_log(columns, slice(start, None), timed, features)
    later = unseen_rows(log, trained(columns, timed=timed, features=features))
    np.testing.assert_array_equal(later.action, columns["action"][max(start, TRAINED) :])


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("rows", [slice(TRAINED), slice(500), slice(1000, 2000)])
def test_a_log_within_the_training_rows_is_refused(rows, timed):
    columns = draw(2)
    with pytest.raises(LogError, match="No row is left"):
        unseen_rows(as_log(columns, rows, timed), trained(columns, timed=timed))


@pytest.mark.parametrize("greedy", [0.5, 0.97])
@pytest.mark.parametrize("timed", [True, False])
def test_an_independent_log_with_the_same_contexts_and_times_is_used_whole(timed, greedy):
    training = trained(draw(1, greedy), timed=timed)
    for seed in range(2, 22):
        assert len(unseen_rows(as_log(draw(seed, greedy), timed=timed), training)) == ROWS


@pytest.mark.parametrize("timed", [True, False])
def test_the_same_rounds_with_another_reward_are_recognised(timed):
    columns = draw(3)
    revenue = columns | {"reward": np.random.default_rng(9).exponential(size=ROWS)}
    later = unseen_rows(as_log(revenue, timed=timed), trained(columns, timed=timed))
    assert len(later) == ROWS - TRAINED


def test_a_segment_is_cut_by_time_and_refused_without_it():
    columns = draw(4)
    segment = columns["x"] > 0.5
    later = unseen_rows(as_log(columns, segment, timed=True), trained(columns, timed=True))
    assert len(later) == segment[TRAINED:].sum()
    with pytest.raises(LogError, match="filtered or in another order"):
        unseen_rows(as_log(columns, segment), trained(columns))
