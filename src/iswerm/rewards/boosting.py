"""Gradient boosting with LightGBM: one model per fold, all stopped at the same round."""

import threading
from typing import Any

import numpy as np

from iswerm.results.base import Floats
from iswerm.rewards.cells import Cells
from iswerm.rewards.forest import NO_TREES, Forest, Trees
from iswerm.rewards.gram import rows_by_action
from iswerm.threads import map_threads

FEWEST_CELLS = 40
MOST_ACTIONS = 64
"""Only so many, the most logged, get trees of their own."""
ROUNDS_PER_CHECK = 4
PARAMETERS = {
    "objective": "l2",
    "max_depth": 8,
    "min_data_in_leaf": 5,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "use_missing": False,
    "feature_pre_filter": False,
    "boost_from_average": False,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbosity": -1,
}


def boost_shared(
    cells: Cells,
    residuals: Floats,
    loading: Floats,
    patience: float,
    seed: int,
    faintness: float = 1.0,
) -> list[Forest]:
    """One function of the context for all actions, which each takes with its sign in `loading`."""
    folds = _boost(cells, residuals * loading[cells.action], patience, seed, faintness)
    return [Forest([trees], loading) for trees in folds]


def boost_each(
    cells: Cells, residuals: Floats, patience: float, seed: int, faintness: float = 1.0
) -> list[Forest]:
    """A function for each action with enough rows. `residuals` is (folds, cells)."""
    by_size = sorted(rows_by_action(cells.action, cells.n_actions), key=lambda own: -len(own[1]))
    rows_of = dict(by_size[:MOST_ACTIONS])

    def boost(code: int) -> list[Trees]:
        if (rows := rows_of.get(code)) is None or len(rows) < FEWEST_CELLS:
            return [NO_TREES] * cells.folds
        return _boost(cells.take(rows), residuals[:, rows], patience, seed, faintness)

    by_action = list(map_threads(boost, range(cells.n_actions)))
    return [Forest(trees) for trees in zip(*by_action, strict=True)]


def _restraint(faintness: float, size: int) -> dict[str, Any]:
    """The fainter the signal (noise variance over its own), the smaller and smoother the trees."""
    penalty = float(np.clip(min(10 * faintness, size / 3), 10, 1500))
    leaves, rate = (16, 0.1) if faintness < 15 else (6, 0.15) if faintness < 50 else (4, 0.25)
    return {"lambda_l2": penalty, "num_leaves": leaves, "learning_rate": rate}


def _boost(
    cells: Cells, residuals: Floats, patience: float, seed: int, faintness: float
) -> list[Trees]:
    import lightgbm

    sizes = np.bincount(cells.fold, minlength=cells.folds)[: cells.folds]
    if not 0 < sizes.min() <= sizes.max() < len(cells) - 1:
        return [NO_TREES] * cells.folds
    weight = cells.weight / cells.weight.mean()
    share = float(np.clip(4 / cells.Z.shape[1], 0.5, 1))
    parameters = (
        PARAMETERS | _restraint(faintness, len(cells)) | {"seed": seed, "feature_fraction": share}
    )
    if not np.ptp(cells.Z, axis=0).any():
        return [NO_TREES] * cells.folds
    whole: Any = lightgbm.Dataset(
        cells.Z, residuals[0], weight=weight, params=parameters
    ).construct()

    def start(fold: int) -> Any:
        learned, checked = (
            whole.subset(rows, parameters).construct().set_label(residuals[fold, rows])
            for rows in (np.flatnonzero(cells.fold != fold), np.flatnonzero(cells.fold == fold))
        )
        return lightgbm.Booster(parameters, learned).add_valid(
            checked.set_reference(whole), "held out"
        )

    def advance(booster: Any) -> float:
        if threading.get_ident() != home:
            # LightGBM keeps its verbosity per thread, and sets it whenever it reads parameters.
            lightgbm.Dataset(cells.Z[:2, :1], params=PARAMETERS).construct()
        for _ in range(ROUNDS_PER_CHECK):
            booster.update()
        return booster.eval_valid()[0][2]

    home, boosters = threading.get_ident(), [start(fold) for fold in range(cells.folds)]
    mass = np.bincount(cells.fold, weight)[: cells.folds]
    least, best = weight[cells.checked] @ cells.held_out(residuals) ** 2, 0
    for check in range(1, 1 + int(50 * patience)):
        error = mass @ np.array(list(map_threads(advance, boosters)))
        if error < least:
            least, best = error, check
        elif check - best > 1 + best // 8:
            break
    if not best:
        return [NO_TREES] * cells.folds
    return [_read(booster.model_to_string(best * ROUNDS_PER_CHECK)) for booster in boosters]


def _read(model: str) -> Trees:
    """LightGBM's text format numbers splits from 0, and writes the leaf j as the child ~j."""
    child: list[int] = []
    roots, feature, number = [], [], []
    for text in model.partition("end of trees")[0].split("\nTree=")[1:]:
        fields = dict(line.split("=") for line in text.splitlines()[1:] if line)
        values, thresholds = fields["leaf_value"].split(), fields["threshold"].split()
        splits, left, right = (
            list(map(int, fields[name].split()))
            for name in ("split_feature", "left_child", "right_child")
        )
        roots.append(len(child))
        queue = [0 if splits else ~0]
        for node in queue:
            child.append(len(child) if node < 0 else roots[-1] + len(queue))
            feature.append(0 if node < 0 else splits[node])
            number.append(float(values[~node] if node < 0 else thresholds[node]))
            if node >= 0:
                queue += [left[node], right[node]]
    return Trees.from_lists(roots, child, feature, number)
