"""Activation functions as polynomial arithmetic, which LLVM can vectorize, unlike libm calls."""

import numpy as np

from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.jit.simd import Pointer
from stream_tsc.models.neural.causal.layers import CLIP, ELU, ERF, LEAKY, SIGMOID, SOFTPLUS, TANH

F = np.float32


@inlined
def _approximate_exp(x: F) -> F:
    """Compute 2**exponent * e**reduced, by range reduction and a Taylor series."""
    x = F(-87) if x < F(-87) else x
    x = F(87) if x > F(87) else x
    exponent = np.floor(x * F(1.44269504) + F(0.5))
    # Cody-Waite reduction: ln 2 is split into two parts for precision.
    reduced = x - exponent * F(45426 / 65536) - exponent * F(1.42860682e-6)
    tail = F(1 / 24) + reduced * (F(1 / 120) + reduced * (F(1 / 720) + reduced * F(1 / 5040)))
    series = F(1) + reduced * (F(1) + reduced * (F(1 / 2) + reduced * (F(1 / 6) + reduced * tail)))
    return series * np.int32(np.int32(exponent) + 127 << 23).view(F)


@inlined
def _approximate_erf(x: F) -> F:
    """Formula 7.1.26 of Abramowitz and Stegun; the absolute error is at most 1.5e-7."""
    t = F(1) / (F(1) + F(0.3275911) * abs(x))
    tail = F(1.421413741) + t * (F(-1.453152027) + t * F(1.061405429))
    magnitude = F(1) - t * (F(0.254829592) + t * (F(-0.284496736) + t * tail)) * _approximate_exp(
        -x * x
    )
    return -magnitude if x < 0 else magnitude


@inlined
def _approximate_log1p(x: F) -> F:
    """Compute log(1 + x) for 0 <= x <= 1, by the series of 2 atanh(x / (2 + x))."""
    z = x / (F(2) + x)
    square = z * z
    tail = F(2 / 7) + square * (F(2 / 9) + square * (F(2 / 11) + square * F(2 / 13)))
    return z * (F(2) + square * (F(2 / 3) + square * (F(2 / 5) + square * tail)))


@compiled
def apply_activation(values: Pointer, count: int, function: int, alpha: F, beta: F) -> None:
    """Apply `function` in place to `count` values. See `Activation` for `alpha` and `beta`."""
    if function == CLIP:
        for index in range(count):
            x = alpha if values[index] < alpha else values[index]
            values[index] = beta if x > beta else x
    elif function == LEAKY:
        for index in range(count):
            values[index] *= alpha if values[index] < 0 else F(1)
    elif function == ELU:
        for index in range(count):
            negative = alpha * (_approximate_exp(values[index]) - F(1))
            values[index] = negative if values[index] < 0 else values[index]
    elif function == SIGMOID:
        for index in range(count):
            values[index] = F(1) / (F(1) + _approximate_exp(-values[index]))
    elif function == TANH:
        for index in range(count):
            values[index] = F(1) - F(2) / (F(1) + _approximate_exp(F(2) * values[index]))
    elif function == ERF:
        for index in range(count):
            values[index] = _approximate_erf(values[index])
    elif function == SOFTPLUS:
        for index in range(count):
            x = values[index]
            values[index] = (F(0) if x < 0 else x) + _approximate_log1p(_approximate_exp(-abs(x)))
