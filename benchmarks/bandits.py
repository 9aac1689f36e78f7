"""Small bandits with known means, for judging intervals, and the baselines that need their past.

Contexts are a few equally likely kinds of visitor. Each run keeps the logger's whole policy after
every update, which no real log has and which StableVar and CADR need.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from iswerm.compiled import kernel
from iswerm.log.core import Log
from iswerm.log.schema import Feature, Schema

LOGGERS = ("fixed", "greedy", "thompson")
CAP = 200.0
Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Scenario:
    name: str
    logger: str
    means: list[list[float]]
    """(contexts, arms). For revenue, the chance of a purchase."""
    reward: str
    """binary, gaussian, uniform, revenue (capped) or lognormal (the same without a cap)."""
    rounds: int
    exploration: float = 1.0
    decay: float = 0.0
    """The floor is exploration * t^-decay / arms."""
    declares_floor: bool = True
    shares: tuple[float, ...] = ()
    """The fixed logger's probabilities."""

    @property
    def values(self) -> np.ndarray:
        """(contexts, arms) mean rewards."""
        mean, cut, below = math.exp(3.5), math.log(CAP) - 3, NormalDist().cdf
        capped = mean * below(cut - 1) + CAP * below(-cut)
        return np.array(self.means) * {"revenue": capped, "lognormal": mean}.get(self.reward, 1)

    @property
    def bounds(self) -> tuple[float, float] | None:
        around = (np.min(self.means) - 1.0, np.max(self.means) + 1.0)
        return {"binary": (0.0, 1.0), "revenue": (0.0, CAP), "uniform": around}.get(self.reward)

    def targets(self) -> dict[str, np.ndarray]:
        """(contexts, arms) probabilities. The starved arm is the worst in the first context."""
        contexts, arms = self.values.shape
        best = np.eye(arms)[arms - 1 - self.values[:, ::-1].argmax(axis=1)]
        starved = np.eye(arms)[[self.values[0].argmin()] * contexts]
        return {"best": best, "starved": starved, "uniform": np.full((contexts, arms), 1 / arms)}

    def truth(self, target: np.ndarray) -> float:
        return float((target * self.values).sum(axis=1).mean())


@dataclass(frozen=True)
class Run:
    log: Log
    context: np.ndarray
    edges: np.ndarray
    policies: np.ndarray
    """(batches, contexts, arms): the logger in the rounds between consecutive `edges`."""
    logger_value: float

    def policy(self, target: np.ndarray) -> object:
        """`target` as a user would give it."""
        if target.max() < 1:
            return "uniform"
        arms = target.argmax(axis=1)
        return f"always:{arms[0]}" if len(set(arms)) == 1 else arms[self.context]


def play(scenario: Scenario, seed: object) -> Run:
    rng = np.random.default_rng(seed)
    means, rounds = np.array(scenario.means, dtype=float), scenario.rounds
    contexts, arms = means.shape
    context = rng.integers(contexts, size=rounds)
    rewards = _potential_rewards(scenario.reward, means[context], rng)
    # Five rounds per arm and context come first. Then it updates every round, later every 2%.
    edges = [0, 5 * arms * contexts]
    while edges[-1] < rounds:
        edges.append(min(rounds, edges[-1] + 1 + edges[-1] // 50))
    edges = np.array(edges)
    floors = np.minimum(scenario.exploration * (edges[:-1] + 1.0) ** -scenario.decay, 1) / arms
    policies = np.empty((len(floors), contexts, arms))
    policies[:] = scenario.shares or 1 / arms
    if scenario.logger == "fixed":
        floors[:] = policies.min()
    action = np.empty(rounds, dtype=np.int32)
    kind = LOGGERS.index(scenario.logger)
    _play(kind, context, rewards, rng.random(rounds), edges, floors, policies, action)
    batch = np.repeat(np.arange(len(floors)), np.diff(edges))
    levels = tuple(map(str, range(contexts)))
    log = Log(
        actions=tuple(range(arms)),
        schema=Schema((Feature("visitor", levels),) if contexts > 1 else ()),
        bounds=scenario.bounds,
        is_binary=scenario.reward == "binary",
        X=context[:, None].astype(float) if contexts > 1 else np.empty((rounds, 0)),
        action=action,
        reward=rewards[np.arange(rounds), action],
        propensity=policies[batch, context, action],
        floor=floors[batch] if scenario.declares_floor else None,
    )
    earned = (policies * scenario.values).sum(axis=2).mean(axis=1)
    return Run(log, context, edges, policies, float(np.average(earned, weights=np.diff(edges))))


def _potential_rewards(kind: str, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shape = (len(means), 1)
    if kind == "gaussian":
        return means + rng.standard_normal(shape)
    if kind == "uniform":
        return means + rng.uniform(-1, 1, shape)
    bought = (rng.random(shape) < means).astype(float)
    if kind == "binary":
        return bought
    return bought * rng.lognormal(3, 1, shape).clip(max=CAP if kind == "revenue" else None)


@kernel
def _play(kind, context, rewards, draws, edges, floors, policies, action):  # noqa: ANN001, ANN202
    _, contexts, arms = policies.shape
    counts, totals = np.zeros((contexts, arms)), np.zeros((contexts, arms))
    total, square = 0.0, 0.0
    for batch in range(len(floors)):
        if batch and kind:
            level = total / edges[batch]
            noise = square / edges[batch] - level**2 + 1 / edges[batch]
            for c in range(contexts):
                means = (totals[c] + level) / (counts[c] + 1)
                errors = np.sqrt(noise / (counts[c] + 1))
                wanted = _chance_best(means, errors) if kind == 2 else 1.0 * (means == means.max())
                excess = np.maximum(wanted / wanted.sum() - floors[batch], 1e-12)
                policies[batch, c] = floors[batch] + excess / excess.sum() * (
                    1 - arms * floors[batch]
                )
        for t in range(edges[batch], edges[batch + 1]):
            arm, left = 0, draws[t] - policies[batch, context[t], 0]
            while left > 0 and arm < arms - 1:
                arm += 1
                left -= policies[batch, context[t], arm]
            action[t] = arm
            counts[context[t], arm] += 1
            totals[context[t], arm] += rewards[t, arm]
            total += rewards[t, arm]
            square += rewards[t, arm] ** 2


@kernel
def _chance_best(means, errors):  # noqa: ANN001, ANN202
    """Thompson's probabilities under normal posteriors, by the trapezoid rule."""
    chances = np.zeros(len(means))
    for arm in range(len(means)):
        for step in range(-7, 8):
            x = 0.6 * step
            density = math.exp(-x * x / 2)
            for other in range(len(means)):
                if other != arm:
                    lead = (means[arm] + x * errors[arm] - means[other]) / errors[other]
                    density *= math.erfc(-lead / math.sqrt(2))
            chances[arm] += density
    return chances


def hadad_log(seed: object, rounds: int = 100_000) -> Log:
    """Means 0.9, 1 and 1.1, U[-1, 1] noise, a floor t^-0.7 / 3, and 20 posterior draws a round."""
    rng = np.random.default_rng(seed)
    rewards = np.array([0.9, 1, 1.1]) + rng.uniform(-1, 1, (rounds, 1))
    action, chances = np.empty(rounds, np.int32), np.full((rounds, 3), 1 / 3)
    _play_by_draws(rng, rewards, action, chances)
    return Log.from_arrays(None, action, rewards[np.arange(rounds), action], probabilities=chances)


@kernel
def _play_by_draws(rng, rewards, action, chances):  # noqa: ANN001, ANN202
    count, total, square = np.zeros(3), np.zeros(3), np.zeros(3)
    for t in range(len(action)):
        arm = t % 3
        if t >= 15:
            noise = square / count - (total / count) * (total / count)
            means, errors = total / (count + noise), np.sqrt(noise / (count + noise))
            wins, floor = np.zeros(3), (t + 1) ** -0.7 / 3
            for _ in range(20):
                best, highest = 0, -np.inf
                for k in range(3):
                    draw = means[k] + errors[k] * rng.standard_normal()
                    if draw > highest:
                        best, highest = k, draw
                wins[best] += 1 / 20
            excess = np.maximum(wins - floor, 0)
            chances[t] = floor + excess / excess.sum() * (1 - 3 * floor)
            arm = np.searchsorted(chances[t, :2].cumsum(), rng.random())
        action[t] = arm
        count[arm] += 1
        total[arm] += rewards[t, arm]
        square[arm] += rewards[t, arm] ** 2


def baselines(run: Run, targets: list[np.ndarray]) -> dict[str, list[tuple[float, float]]]:
    """Plain AIPW, StableVar (Zhan et al., 2021) and CADR (Bibaut et al., 2021) at 95%.

    All use the past mean of each context and arm as their reward model.
    """
    log, g = run.log, run.policies
    batch = np.repeat(np.arange(len(g)), np.diff(run.edges))
    cell = np.ravel_multi_index((batch, run.context, log.action), g.shape)

    def by_cell(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(cell, values, g.size).reshape(g.shape)

    def before(sums: np.ndarray) -> np.ndarray:
        return sums.cumsum(axis=0) - sums

    count, first, second = by_cell(None), by_cell(log.reward), by_cell(log.reward**2)
    model = before(first) / before(count).clip(1)
    # Sums of the residual and its square in each batch, context and arm.
    r1, r2 = first - count * model, second - 2 * model * first + count * model**2
    done = run.edges[:-1].clip(1)
    found: dict[str, list[tuple[float, float]]] = {"aipw": [], "stablevar": [], "cadr": []}
    for pi in targets:
        direct = (pi * model).sum(axis=2, keepdims=True)
        d1 = (count * direct + pi / g * r1).sum(axis=(1, 2))
        d2 = (count * direct**2 + 2 * direct * pi / g * r1 + (pi / g) ** 2 * r2).sum(axis=(1, 2))
        visitors = before(count).sum(axis=2)
        proxy = (visitors * (pi**2 / g).sum(axis=2)).sum(axis=1) / done
        # CADR reweighs every earlier row to the present logger.
        mean = g * before(count * direct / g) + pi * before(r1 / g)
        square = g * before(count * direct**2 / g) + 2 * pi * before(direct * r1 / g)
        square += pi**2 / g * before(r2 / g)
        variance = square.sum(axis=(1, 2)) / done - (mean.sum(axis=(1, 2)) / done) ** 2
        for name, spread in (("aipw", 1 + 0 * proxy), ("stablevar", proxy), ("cadr", variance)):
            h = np.where(spread > 1e-12, spread.clip(1e-12) ** -0.5, 0)
            rows = np.diff(run.edges)
            with np.errstate(invalid="ignore"):
                value = h @ d1 / (h @ rows)
                margin = Z * np.sqrt(h**2 @ (d2 - 2 * value * d1 + rows * value**2)) / (h @ rows)
            found[name].append((value - margin, value + margin))
    return found


_CROSSED = [[0.5, 0.6], [0.6, 0.4]]
_FOUR = [[0.0, 0.3, 0.6, 0.2], [0.8, 0.2, 0.0, 0.4], [0.3, 0.9, 0.3, 0.0], [1.0, 1.1, 0.8, 1.5]]
_FIVE = [[0.1, 0.2, 0.3, 0.2, 0.15], [0.5, 0.3, 0.2, 0.35, 0.4], [0.3, 0.3, 0.3, 0.45, 0.25]]
_THIRD = 1 / 3

SCENARIOS = [
    Scenario("fixed, 0/1", "fixed", [[0.2, 0.4, 0.6]], "binary", 500),
    Scenario(
        "fixed 1%, Gaussian", "fixed", [[0, 0.5, 1]], "gaussian", 2000, shares=(0.01, 0.09, 0.9)
    ),
    Scenario("fixed, rare", "fixed", [[0.005, 0.005]], "binary", 10_000, declares_floor=False),
    Scenario("greedy t^-1/3, tied 0/1", "greedy", [[0.5] * 3], "binary", 5000, 1, _THIRD),
    Scenario("greedy 0.01 t^-1/3, Gaussian", "greedy", [[0, 0.2]], "gaussian", 5000, 0.01, _THIRD),
    Scenario("greedy 0.1, lognormal", "greedy", [[0.1, 0.12, 0.15]], "lognormal", 5000, 0.3),
    Scenario(
        "greedy t^-1/3, contexts, Gaussian", "greedy", _FOUR, "gaussian", 5000, 1, _THIRD, False
    ),
    Scenario("Thompson 0.05, 0/1", "thompson", [[0.3, 0.3, 0.4]], "binary", 2000, 0.15),
    Scenario("Thompson 0.05, rare", "thompson", [[0.003, 0.005, 0.007]], "binary", 50_000, 0.15),
    Scenario("Thompson t^-0.7, tied 0/1", "thompson", [[0.1] * 3], "binary", 500, 1, 0.7, False),
    Scenario("Thompson t^-0.7, uniform", "thompson", [[0.9, 1, 1.1]], "uniform", 20_000, 1, 0.7),
    Scenario(
        "Thompson t^-0.5, revenue", "thompson", [[0.02, 0.03, 0.05]], "revenue", 10_000, 1, 0.5
    ),
    Scenario("Thompson 0.01 t^-1/3, 0/1", "thompson", [[0.5, 0.6]], "binary", 5000, 0.01, _THIRD),
    Scenario(
        "Thompson 0.01 t^-1/3, tied Gaussian", "thompson", [[0, 0]], "gaussian", 5000, 0.01, _THIRD
    ),
    Scenario("Thompson 0.01 t^-1/3, contexts", "thompson", _CROSSED, "binary", 5000, 0.01, _THIRD),
    Scenario("Thompson t^-0.5, contexts", "thompson", _FIVE, "binary", 10_000, 1, 0.5, False),
]
