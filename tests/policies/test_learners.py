from dataclasses import replace

import numpy as np
import pytest
from policy_logs import contexts, corners, draw, flat, make_log, planes, regret, ring
from scipy.sparse import csr_array

from iswerm import Log, learn
from iswerm.log.schema import Schema
from iswerm.policies import shallow
from iswerm.policies.settings import Settings
from iswerm.policies.tree.cost import plan
from iswerm.policies.tree.layout import to_costs


def policy_of(log, kind="auto", **options):
    return learn(log, kind, holdout=0, **options).policy


@pytest.mark.parametrize(
    ("truth", "kind"), [(flat, "constant"), (planes, "linear"), (corners, "tree"), (ring, "blend")]
)
def test_the_default_takes_the_simplest_class_that_holds_the_truth(truth, kind):
    result = learn(make_log(truth, 4000), holdout=0)
    assert result.policy.kind == kind
    assert [c.name for c in result.candidates if c.chosen] == [kind]
    assert regret(result.policy, truth) < 0.015


@pytest.mark.parametrize(
    "options",
    [{"scores": "ipw"}, {"scores": "dr"}, {"time_weights": True}, {"pessimism": 1.0}],
    ids=str,
)
@pytest.mark.parametrize(
    ("truth", "kind"),
    [(flat, "constant"), (planes, "linear"), (corners, "tree"), (ring, "boosted"), (ring, "auto")],
)
def test_every_learner_works_from_every_kind_of_score(truth, kind, options):
    log = make_log(truth, 1500, floor=np.linspace(0.3, 0.1, 1500))
    # On scores as noisy as these, 375 validation rows may prefer a tree, whose best here is 0.1.
    limit = 0.15 if (kind, options.get("scores")) == ("auto", "ipw") else 0.08
    assert regret(policy_of(log, kind, **options), truth) < limit


def test_a_tree_on_importance_weighted_scores_matches_brute_force():
    log = make_log(corners, 60, seed=3)
    scores = (log.action[:, None] == np.arange(3)) * (log.reward / log.propensity)[:, None]
    sides = [column <= cut for column in log.X.T for cut in column]
    best = max(scores[side].sum(0).max() + scores[~side].sum(0).max() for side in sides)
    picks = policy_of(log, "tree", depth=1, scores="ipw").predict(log)
    assert scores[np.arange(60), picks].sum() == pytest.approx(best)


@pytest.mark.parametrize("kind", ["auto", "constant", "linear", "tree", "boosted", "blend"])
def test_a_logger_that_changed_with_the_times_does_not_mislead(kind):
    X, early = contexts(4000), np.arange(4000)[:, None] < 2000
    means, chances = np.where(early, [4, 5], [0, 1]), np.where(early, [0.8, 0.2], [0.2, 0.8])
    log = Log.from_arrays(X, *draw(means, chances=chances))
    assert policy_of(log, kind).predict(X).mean() > 0.9


def test_a_linear_policy_is_not_misled_by_a_bent_common_effect():
    X = contexts(20_000)
    means = 3 * X[:, :1] ** 2 + [0, 0.2]
    chances = np.where(np.abs(X[:, :1]) > 0.5, [0.95, 0.05], [0.05, 0.95])
    log = Log.from_arrays(X, *draw(means, chances=chances))
    assert policy_of(log, "linear").predict(X).mean() > 0.95


@pytest.mark.parametrize("actions", [3, 7, 11, 30])
def test_a_linear_policy_is_sound_under_a_uniform_logger(actions):
    X, slopes = contexts(3000), np.random.default_rng(actions).normal(size=(3, actions))
    policy = policy_of(Log.from_arrays(X, *draw(X @ slopes)), "linear")
    assert np.abs(policy.predict_rewards(X) - X @ slopes).mean() < 0.06


def test_one_lucky_heavy_row_does_not_pick_the_constant():
    action = np.r_[np.tile([0, 1, 2], 300), 3]
    reward = np.r_[np.random.default_rng(0).random(900) < np.tile([0.1, 0.3, 0.1], 300), 1]
    log = Log.from_arrays(None, action, reward, np.r_[np.full(900, 0.333), 0.001])
    assert policy_of(log).predict().tolist() == [1]


def test_pessimism_shuns_an_action_that_was_hardly_tried():
    action = np.r_[np.zeros(996, int), np.ones(4, int)]
    reward = np.r_[np.tile([0.0, 1.0], 498), 1, 1, 1, 0]
    log = Log.from_arrays(None, action, reward, np.where(action, 0.004, 0.996))
    for scores in ("ipw", "dr"):
        assert policy_of(log, scores=scores).predict().tolist() == [1]
        assert policy_of(log, scores=scores, pessimism=1).predict().tolist() == [0]


def test_row_weights_count():
    log = Log.from_arrays(None, [0, 0, 1, 1], [0.0, 3, 2, 2], 0.5, row_weight=[1, 9, 1, 1])
    assert policy_of(log).predict_rewards()[0] == pytest.approx([2.7, 2])


@pytest.mark.parametrize("kind", ["linear", "tree"])
def test_shifting_and_scaling_rewards_changes_no_choice(kind):
    log = make_log(planes, 1000)
    moved = replace(log, reward=1e6 + 1000 * log.reward)
    same = policy_of(log, kind).predict(log) == policy_of(moved, kind).predict(log)
    assert same.mean() > 0.99


@pytest.mark.parametrize("kind", ["auto", "linear", "tree", "boosted"])
def test_sparse_features(kind):
    rng = np.random.default_rng(0)
    words = rng.random((3000, 400)) < np.r_[0.5, np.full(399, 0.01)]
    means = np.column_stack([words[:, 0], np.full(3000, 0.5)])
    log = Log.from_arrays(csr_array(words * 1.0), *draw(means))
    result = learn(log, kind)
    assert np.mean(result.policy.predict(log) == means.argmax(axis=1)) > 0.97
    assert next(iter(result.explanation.importance)) == "x0"


@pytest.mark.parametrize("kind", ["auto", "linear", "tree", "boosted"])
def test_changing_offers(kind):
    X, rng = contexts(3000), np.random.default_rng(0)
    offered = rng.random((3000, 3)) < 0.7
    offered[np.arange(3000), rng.integers(3, size=3000)] = True
    chances = offered / offered.sum(axis=1, keepdims=True)
    result = learn(Log.from_arrays(X, *draw(corners(X), chances=chances), available=offered), kind)
    assert result.verdict == "better"
    assert offered[np.arange(3000), result.policy.predict(X, offered)].all()


def test_action_features_let_many_actions_share_strength():
    X, traits = contexts(1500), np.random.default_rng(0).normal(size=(300, 2))

    def truth(X):
        return X[:, :2] @ traits.T

    rows = draw(truth(X), noise=1.0)
    alone = policy_of(Log.from_arrays(X, *rows, actions=range(300)), "linear")
    log = Log.from_arrays(X, *rows, actions=range(300), action_features=traits)
    assert regret(policy_of(log, "linear"), truth) < regret(alone, truth) / 3


def test_a_long_log_keeps_its_features_and_bins():
    schema, X = Schema.infer(contexts(2000, features=10))
    budget = shallow.search_effort(Settings(policy="tree"), 10**8)[1]
    costs = to_costs(np.random.default_rng(0).normal(size=(2000, 5)))
    planned = plan(X, costs, 5, schema, n_rows=10**8, depth=2, max_bins=32, budget=budget)
    assert (len(planned.axes), planned.max_bins) == (10, 32)


def test_a_tree_from_blocks_is_the_tree_from_memory(monkeypatch):
    log = make_log(corners, 3000)
    whole = policy_of(log, "tree", scores="ipw", max_bins=16)
    monkeypatch.setattr(shallow, "MOST_CELLS", 0)
    assert policy_of(log, "tree", scores="ipw", max_bins=16).rules() == whole.rules()
