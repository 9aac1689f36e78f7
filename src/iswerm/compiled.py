"""The decorator behind every compiled loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

i64 = cast(Callable[[Any], int], np.int64)
"""In a kernel, gives a number the one type that Numba should compile for."""


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a loop with Numba: cached on disk, and free of the GIL so that threads can share it.

    `options` go to `numba.njit`. Division follows NumPy (inf or NaN, no exception).
    """

    def compile_loop(loop: Function) -> Function:
        settings = {"nogil": True, "error_model": "numpy", **options}
        try:
            return cast(Function, numba.njit(cache=True, **settings)(loop))
        except RuntimeError:  # Numba found no writable cache folder.
            return cast(Function, numba.njit(**settings)(loop))

    return compile_loop if function is None else compile_loop(function)
