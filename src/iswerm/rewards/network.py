"""A small neural network with one output per action, for the smooth shapes that trees find hard.

All folds train at once, as stacks of single-precision matrices.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.results.base import Codes, Floats
from iswerm.rewards.cells import Cells
from iswerm.rewards.saved import numbers

Singles = NDArray[np.float32]

LINKS = ("identity", "logistic", "softmax")
HIDDEN = (64, 64)
RATE = 0.01
GATE_RATE = 3.0
DECAY = 0.1
AVERAGING = 7
"""The running average looks back over about one part in this many of the steps so far."""
CHECKED_CELLS = 8192
CHUNK = 2048


@dataclass(frozen=True, eq=False)
class Network:
    squash: Floats
    """Per column: a centre, a scale, and the same two after the inverse hyperbolic sine."""
    layers: tuple[tuple[Singles, Singles], ...]
    link: str

    def predict(self, Z: Floats) -> Floats:
        starts = range(0, max(len(Z), 1), CHUNK)
        parts = [
            _forward(self.layers, _squashed(Z[s : s + CHUNK], self.squash))[-1] for s in starts
        ]
        return _linked(np.concatenate(parts), self.link).astype(float)

    def predict_chosen(self, Z: Floats, codes: Codes) -> Floats:
        means = np.empty(len(Z))
        for start in range(0, len(Z), CHUNK):
            rows = slice(start, start + CHUNK)
            if self.link == "softmax":
                means[rows] = np.take_along_axis(self.predict(Z[rows]), codes[rows, None], 1)[:, 0]
                continue
            *inner, (weights, bias) = self.layers
            hidden = np.maximum(_forward(inner, _squashed(Z[rows], self.squash))[-1], 0)
            outputs = np.einsum("ij,ji->i", hidden, weights[:, codes[rows]]) + bias[0, codes[rows]]
            means[rows] = _linked(outputs, self.link)
        return means

    def to_dict(self) -> dict[str, Any]:
        layers = [[weights.tolist(), bias.tolist()] for weights, bias in self.layers]
        return {
            "kind": "network",
            "squash": self.squash.tolist(),
            "layers": layers,
            "link": self.link,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any], width: int, n_actions: int) -> "Network":
        layers, inputs = [], width
        for weights, bias in saved["layers"]:
            matrix = numbers(weights, inputs, None).astype(np.float32)
            inputs = matrix.shape[1]
            layers.append((matrix, numbers(bias, 1, inputs).astype(np.float32)))
        if len(layers) < 2 or inputs != n_actions or saved["link"] not in LINKS:
            raise ValueError("the network does not match the actions")
        return cls(numbers(saved["squash"], 4, width), tuple(layers), saved["link"])


def fit_networks(
    cells: Cells, link: str, traits: Floats, patience: float, seed: int
) -> list[Network]:
    """One network per fold, stopped where the held-out error of all of them is least.

    With the identity link, rewards should be near unit scale. `traits` are the actions' features.
    """
    rng = np.random.default_rng(seed)
    squash = _learn_squash(cells.Z[:: 1 + len(cells) // 4096])
    inputs = _squashed(cells.Z, squash)
    batch = 128 if len(cells) < 20_000 else 256
    between_checks = int(np.clip(len(cells) // (2 * batch), 20, 100))
    most_checks = max(4, int(30 * patience))
    trainer = _Trainer(cells, inputs, link, traits.astype(np.float32), rng)

    def draw(fold: int, held: bool, size: int) -> NDArray[np.int64]:
        """Cells in proportion to their weights, evenly spread and then shuffled."""
        ends = np.cumsum(cells.weight * ((cells.fold == fold) == held))
        return rng.permutation(
            ends.searchsorted((np.arange(size) + rng.random()) / size * ends[-1])
        )

    folds = range(cells.folds)
    size = min(CHECKED_CELLS * (4 if cells.folds == 1 else 1), len(cells))
    checked = np.array([draw(fold, True, size) for fold in folds])
    best, least, stale = trainer.average.copy(), np.inf, 0
    for check in range(most_checks):
        rows = np.array([draw(fold, False, between_checks * batch) for fold in folds])
        for step in np.split(rows, between_checks, axis=1):
            trainer.step(step)
        error = trainer.error(checked)
        stale = 0 if error < least else stale + 1
        if error < least:
            best, least = trainer.average.copy(), error
        if stale > 2 + check // 6:
            break
    return [Network(squash, trainer.layers_of(best, fold), link) for fold in folds]


class _Trainer:
    """AdamW on one flat vector, with a running average of it.

    Each input has a learned gate, which shuts out useless features. The last layer is each action's
    own weights plus shared ones, mixed by the action's traits.
    """

    def __init__(
        self, cells: Cells, inputs: Singles, link: str, traits: Singles, rng: np.random.Generator
    ) -> None:
        self.cells, self.inputs, self.link, self.traits = cells, inputs, link, traits
        self.y, self.noise = cells.y.astype(np.float32), cells.noise.astype(np.float32)
        sizes = [inputs.shape[1], *HIDDEN, cells.n_actions]
        self.shapes = [shape for i, o in pairwise(sizes) for shape in ((i, o), (1, o))]
        self.shapes += [(HIDDEN[-1], traits.shape[1]), (1, sizes[0])]
        self.flat = np.zeros(cells.folds * sum(i * o for i, o in self.shapes), np.float32)
        self.gradient, self.first, self.second = (np.zeros_like(self.flat) for _ in range(3))
        self.rates = np.ones_like(self.flat)
        self.parts, self.gradients = self._split(self.flat), self._split(self.gradient)
        for weights in self.parts[: 2 * len(HIDDEN) : 2]:
            weights[:] = rng.standard_normal(weights.shape) / np.sqrt(weights.shape[1])
        level = np.average(cells.y, weights=cells.weight)
        if link == "logistic":
            level = np.log((level + 1e-6) / (1 - level + 1e-6))
        self.parts[-3][:], self.parts[-1][:] = level, 1
        self._split(self.rates)[-1][:] = GATE_RATE
        self.kept = np.full_like(self.flat, DECAY)
        self._split(self.kept)[-3][:] = 0
        self.average, self.steps = self.flat.copy(), 0

    def step(self, rows: NDArray[np.int64]) -> None:
        inputs, layers = self.inputs[rows], self._layers(self.parts)
        values = _forward(layers, inputs)
        slope = self._slope(_linked(values[-1], self.link), rows)
        ones = np.ones((1, rows.shape[1]), np.float32)
        for depth in reversed(range(len(layers))):
            np.matmul(values[depth].swapaxes(1, 2), slope, out=self.gradients[2 * depth])
            np.matmul(ones, slope, out=self.gradients[2 * depth + 1])
            if depth:
                slope = slope @ layers[depth][0].swapaxes(1, 2)
                slope *= values[depth] > 0
        np.matmul(self.gradients[-4], self.traits, out=self.gradients[-2])
        self.gradients[-1][:, 0] = np.einsum("fio,fio->fi", self.gradients[0], self.parts[0])
        self.gradients[0] *= self.parts[-1].swapaxes(1, 2)

        self.steps += 1
        self.first += 0.1 * (self.gradient - self.first)
        self.second += 0.02 * (self.gradient**2 + 1e-20 - self.second)
        move = self.first / (np.sqrt(self.second / (1 - 0.98**self.steps)) + 1e-5)
        self.flat -= RATE * min(1, self.steps / 20) * self.rates * (move + self.kept * self.flat)
        self.average += AVERAGING / (self.steps + AVERAGING) * (self.flat - self.average)

    def error(self, rows: NDArray[np.int64]) -> float:
        layers, total = self._layers(self._split(self.average)), 0.0
        for part in np.array_split(rows, 1 + rows.shape[1] // 512, axis=1):
            means = _linked(_forward(layers, self.inputs[part])[-1], self.link)
            chosen = np.take_along_axis(means, self.cells.action[part][..., None], 2)[..., 0]
            total += float(((chosen - self.y[part]) ** 2).sum())
        return total

    def layers_of(self, flat: Singles, fold: int) -> tuple[tuple[Singles, Singles], ...]:
        return tuple((w[fold].copy(), b[fold].copy()) for w, b in self._layers(self._split(flat)))

    def _slope(self, means: Singles, rows: NDArray[np.int64]) -> Singles:
        """The loss's gradient in the last layer's outputs."""
        logged = (*np.indices(rows.shape, sparse=True), self.cells.action[rows])
        chance = means[logged]
        miss = chance - self.y[rows]
        if self.link != "softmax":
            slope = np.zeros_like(means)
            slope[logged] = miss
            return slope
        # Squared error over its variance: near cross-entropy if rewards are clean, safe if noisy.
        noise = self.noise[rows]
        miss *= chance * (noise + 0.12) / (noise + 0.05 + chance * (1 - chance))
        slope = -miss[..., None] * means
        slope[logged] += miss
        return slope

    def _split(self, flat: Singles) -> list[Singles]:
        ends = np.cumsum([self.cells.folds * i * o for i, o in self.shapes])
        pieces = zip(np.split(flat, ends[:-1]), self.shapes, strict=True)
        return [piece.reshape(self.cells.folds, *shape) for piece, shape in pieces]

    def _layers(self, parts: list[Singles]) -> list[tuple[Singles, Singles]]:
        *arrays, shared, gate = parts
        arrays[0] = arrays[0] * gate.swapaxes(1, 2)
        arrays[-2] = arrays[-2] + shared @ self.traits.T
        return list(zip(arrays[::2], arrays[1::2], strict=True))


def _forward(layers: Any, inputs: Singles) -> list[Singles]:
    values = [inputs]
    for depth, (weights, bias) in enumerate(layers, 1):
        value = values[-1] @ weights
        value += bias
        values.append(value if depth == len(layers) else np.maximum(value, 0, out=value))
    return values


def _linked(outputs: Singles, link: str) -> Singles:
    if link == "logistic":
        return 0.5 + 0.5 * np.tanh(0.5 * outputs)
    if link == "softmax":
        # The floor keeps the arithmetic clear of subnormal numbers, which are slow.
        odds = np.exp(np.maximum(outputs - outputs.max(axis=-1, keepdims=True), -20))
        return odds / np.einsum("...k->...", odds)[..., None]
    return outputs


def _learn_squash(Z: Floats) -> Floats:
    """Near the identity on a bell-shaped column, and near the logarithm on a long-tailed one."""
    low, quarter, middle, three_quarters, high = np.quantile(Z, [0.02, 0.25, 0.5, 0.75, 0.98], 0)
    spread = np.where(Z.std(axis=0) > 1e-9, Z.std(axis=0), 1.0)
    scale = np.maximum(2 * (three_quarters - quarter), 0.1 * spread)
    above, below = high - middle, middle - low
    skewed = (np.maximum(above, below) > 3 * np.minimum(above, below)) & (above * below > 0)
    centre = np.where(skewed, np.where(above > below, low, high), middle)
    scale = np.where(skewed, np.maximum(0.2 * np.minimum(above, below), 1e-6 * spread), scale)
    bent = np.arcsinh((Z - centre) / scale)
    # A rare flag is not blown up to unit variance.
    after = np.maximum(
        bent.std(axis=0), np.ptp(bent, axis=0) / np.where(quarter < three_quarters, 8, 2)
    )
    return np.array([centre, scale, bent.mean(axis=0), np.where(after > 1e-9, after, 1e30)])


def _squashed(Z: Floats, squash: Floats) -> Singles:
    centre, scale, bent_centre, bent_scale = squash
    bent = np.arcsinh(((Z - centre) / scale).clip(-1e30, 1e30).astype(np.float32))
    bent -= bent_centre.astype(np.float32)
    bent /= bent_scale.astype(np.float32)
    return bent
