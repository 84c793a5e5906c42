"""The Numba decorators that every compiled function in the package uses."""

from collections.abc import Callable

import numba
from numba.core.codegen import get_host_cpu_features


def compiled[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` on first use, and cache the result on disk.

    fastmath stays off: streaming and batch results are equal only if float operations keep their
    order.
    """
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


def inlined[Function: Callable[..., object]](function: Function) -> Function:
    """Inline `function` into each compiled caller, which specializes constant arguments."""
    return numba.njit(forceinline=True, error_model="numpy")(function)


def has_cpu_feature(name: str) -> bool:
    """Return whether Numba's target CPU has the feature `name`. Features are in its cache key."""
    configured_features = numba.config.CPU_FEATURES
    return f"+{name}" in (
        get_host_cpu_features() if configured_features is None else configured_features
    ).split(",")
