"""Policies and reward models as versioned JSON. Loading a file never runs code from it."""

import hashlib
import json
from importlib import import_module
from pathlib import Path
from typing import Any

from iswerm import __version__
from iswerm.errors import LogError
from iswerm.files import PathLike, replacing

FORMAT = "iswerm"
VERSION = 1
_KINDS = {
    "policy": ("iswerm.policies.policy", "LearnedPolicy"),
    "reward_model": ("iswerm.rewards.model", "RewardModel"),
}


def save(saved: Any, path: PathLike) -> None:
    """Write a learned policy or a reward model. On failure, an existing file stays as it was."""
    kind = next(kind for kind, (_, name) in _KINDS.items() if type(saved).__name__ == name)
    content = saved.to_dict()
    envelope = {
        "format": FORMAT,
        "version": VERSION,
        "kind": kind,
        "written_by": __version__,
        "sha256": _checksum(content),
        "content": content,
    }
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(envelope, allow_nan=False) + "\n", encoding="utf-8")


def load(path: PathLike) -> Any:
    """Read a policy or a reward model that `save` wrote."""
    try:
        envelope = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise LogError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not valid JSON ({error})") from error
    if not isinstance(envelope, dict) or envelope.get("format") != FORMAT:
        raise LogError(f"{path} is not a policy or reward model that iswerm saved.")
    version = envelope.get("version")
    if isinstance(version, int | float) and version > VERSION:
        raise LogError(
            f"{path} has format version {version}, newer than the version {VERSION} that "
            f"iswerm {__version__} reads. Upgrade iswerm."
        )
    try:
        if version != VERSION:
            raise ValueError(f"its version is {version!r}")
        if envelope["sha256"] != _checksum(envelope["content"]):
            raise ValueError("its content differs from what was saved")
        module, name = _KINDS[envelope["kind"]]
        return getattr(import_module(module), name).from_dict(envelope["content"])
    except KeyError as error:
        raise _damaged(path, f"{error} is missing or unknown") from error
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError) as error:
        raise _damaged(path, str(error).rstrip(".")) from error


def _checksum(content: Any) -> str:
    """Blind to spacing, key order and 1.0 written as 1, so that a JSON formatter does no harm."""
    values = json.loads(json.dumps(content, allow_nan=False), parse_int=float)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _damaged(path: PathLike, cause: str) -> LogError:
    return LogError(f"{path} is damaged: {cause}. Restore it from a copy, or train again.")
