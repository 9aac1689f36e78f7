import numpy as np
import pytest

from iswerm import Log, LogError, importance_weights


def small(**parts):
    return Log.from_arrays(None, ["a", "b", "a"], [1.0, 0.0, 2.0], [0.5, 0.25, 0.8], **parts)


@pytest.mark.parametrize(
    ("weighting", "expected"),
    [
        ("unweighted", [1, 1, 1]),
        ("iswerm", [2, 4, 1.25]),
        ("is_floor", [4, 4, 10]),
        ("sqrt_is", [2**0.5, 2, 1.25**0.5]),
        ("sqrt_is_floor", [2, 2, 10**0.5]),
        ("mrdr", [2, 12, 0.3125]),
        ("mrdr_floor", [12, 12, 90]),
    ],
)
def test_each_weighting_by_hand(weighting, expected):
    assert importance_weights(small(floor=[0.25, 0.25, 0.1]), weighting) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("uniform", [1, 2, 0.625]),
        ("always:b", [0, 4, 0]),
        ("logger", [1, 1, 1]),
        (["a", "a", "a"], [2, 0, 1.25]),
        (np.array([[0.1, 0.9]] * 3), [0.2, 3.6, 0.125]),
    ],
)
def test_any_policy_is_a_target(target, expected):
    assert importance_weights(small(), target=target) == pytest.approx(expected)


def test_a_row_counts_as_often_as_its_weight_says():
    assert importance_weights(small(row_weight=[1, 3, 2])) == pytest.approx([2, 12, 2.5])


def test_the_floor_comes_from_all_probabilities_but_never_from_the_chosen_ones():
    log = small(probabilities=[[0.5, 0.5], [0.75, 0.25], [0.8, 0.2]])
    assert importance_weights(log, "is_floor") == pytest.approx([2, 4, 5])
    with pytest.raises(LogError, match="floor"):
        importance_weights(small(), "is_floor")


def test_a_misspelt_weighting_gets_the_nearest():
    with pytest.raises(LogError, match="'sqrt_is'"):
        importance_weights(small(), "sqrtis")


def test_auto_takes_time_weights_from_a_falling_floor_and_from_no_other():
    def ratio(floor):
        log = Log.from_arrays(None, [0, 1, 0], [1.0, 0, 2], floor, floor=floor)
        return importance_weights(log, "auto") / importance_weights(log)

    assert ratio([0.5, 0.1, 0.01]) == pytest.approx([0.5, 0.1, 0.01])
    assert ratio([0.1, 0.5, 0.01]) == pytest.approx(1)
