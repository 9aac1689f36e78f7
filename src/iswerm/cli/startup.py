"""Settings that shorten a command, and that only a process of our own may choose."""

import atexit
import gc
import os
import sys
from importlib import import_module
from importlib.util import cache_from_source
from pathlib import Path


def prepare_process() -> None:
    # Blocks already fill every core, and idle BLAS threads would spin against them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make a million objects that stay, which the collector would search again and again.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # A read-only install without bytecode would compile every library anew on each run.
    is_compiled = Path(cache_from_source(__file__)).exists()
    if not is_compiled and not os.access(Path(__file__).parent, os.W_OK):
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        sys.pycache_prefix = str(Path(cache, "iswerm", "bytecode"))


def import_lightgbm_alone() -> None:
    """Without its optional wrappers, whose libraries take five times as long to load as it does."""
    unwanted = [name for name in ("sklearn", "pandas") if name not in sys.modules]
    if "sklearn" not in unwanted:
        return
    modules: dict[str, object] = sys.modules  # type: ignore[assignment]
    modules.update(dict.fromkeys(unwanted))  # None makes an import fail.
    try:
        import_module("lightgbm")
    finally:
        for name in unwanted:
            del modules[name]
