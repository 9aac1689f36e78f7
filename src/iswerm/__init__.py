"""Reward models, better policies and honest intervals from bandit logs."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `iswerm --help` does not wait for NumPy or Numba.
_HOMES = {
    "Diagnosis": "results.diagnosis",
    "Estimate": "results.estimate",
    "Learned": "results.learned",
    "Log": "log.core",
    "LogError": "errors",
    "Policy": "results.base",
    "PolicyTree": "policies.tree.estimator",
    "compare": "evaluation.evaluate",
    "diagnose": "evaluation.diagnose",
    "evaluate": "evaluation.evaluate",
    "fit": "rewards.fit",
    "importance_weights": "rewards.weights",
    "learn": "learning",
    "load": "store",
    "read_log": "log.read",
    "scan_log": "log.scan",
    "simulate": "simulation.simulate",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'iswerm' has no attribute {name!r}")
    return getattr(import_module(f"iswerm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
