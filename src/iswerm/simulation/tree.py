"""The logger that is epsilon-greedy on one fully grown regression tree per action."""

import numpy as np

from iswerm.compiled import kernel
from iswerm.errors import LogError
from iswerm.progress import track
from iswerm.results.base import Floats
from iswerm.rewards.cart import Grower, predict
from iswerm.simulation.environment import MAX_CELLS, Environment
from iswerm.simulation.rounds import Rounds, play_epsilon_greedy


def play_tree(environment: Environment, rounds: Rounds, refit_every: int, seed: int) -> None:
    """Each refit costs a few passes over the distinct (context, action) pairs so far.

    A fully grown tree predicts a pair that it has seen by that pair's mean reward. So a tree is
    grown only for the coming batch's unseen pairs, and only along their paths.
    """
    contexts, context_of_row = environment.distinct
    n_actions = len(environment.actions)
    if n_actions * len(contexts) > MAX_CELLS:
        raise LogError(
            f"The tree logger keeps actions x distinct rows means, at most {MAX_CELLS:,}. "
            "Give fewer rows, or use logger='linear'."
        )
    grower = Grower(contexts, seed=seed)
    counts, sums = np.zeros((2, n_actions, len(contexts)))
    pulled = [np.empty(0, np.int64)] * n_actions  # The contexts that each action has met.
    for start in track(range(0, len(rounds.row), refit_every), "Simulating"):
        batch = context_of_row[rounds.row[start : start + refit_every]]
        seen = counts[:, batch]
        predictions = sums[:, batch] / np.maximum(seen, 1)
        if not all(map(len, pulled)):
            rounds.epsilon[start : start + refit_every] = 1.0
        else:
            for action in np.flatnonzero(~seen.all(axis=1)):
                rows, unseen = pulled[action], seen[action] == 0
                weight, asked = counts[action, rows], contexts[batch[unseen]]
                tree = grower.grow(rows, None, sums[action, rows] / weight, weight, only_for=asked)
                predictions[action, unseen] = predict(tree, asked, 1)[:, 0]
        _play_batch(rounds, start, predictions.argmax(axis=0), environment.means)

        chosen = rounds.action[start : start + refit_every]
        is_new = counts[chosen, batch] == 0
        for action in set(chosen[is_new].tolist()):
            pulled[action] = np.append(
                pulled[action], np.unique(batch[is_new & (chosen == action)])
            )
        np.add.at(counts, (chosen, batch), 1.0)
        np.add.at(sums, (chosen, batch), rounds.reward[start : start + refit_every])


@kernel
def _play_batch(rounds: Rounds, start: int, greedy: np.ndarray, means: Floats) -> None:
    for offset in range(len(greedy)):
        play_epsilon_greedy(rounds, start + offset, greedy[offset], means)
