"""Indirect GEMM and channelwise kernels, which evaluate one layer over a list of rows.

Rows are passed by address, so a tap can read a device's ring buffer or the current batch's results
without a copy. For each row, `addresses` holds the output address and then each tap's source
address. A row's result does not depend on the other rows in the batch.
"""

from typing import Any

from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.jit.simd import (
    Pointer,
    cast_int_to_float_pointer,
    load,
    maximum,
    multiply_add,
    offset_pointer,
    splat,
    store,
)
from stream_tsc.models.neural.causal.layers import PRODUCT, SUM
from stream_tsc.models.neural.causal.plan import CACHE_LINE_FLOATS

ROW_BLOCK_SIZE = 6  # Rows that share each weight load. `addresses` is padded to a multiple of this.


@inlined
def _get_source_pointers(addresses: Pointer, stride: int) -> tuple[Pointer, Pointer, Pointer]:
    """Return one tap's source pointers for three consecutive rows, `stride` entries apart."""
    first, second = (
        cast_int_to_float_pointer(addresses[0]),
        cast_int_to_float_pointer(addresses[stride]),
    )
    return first, second, cast_int_to_float_pointer(addresses[2 * stride])


def _make_gemm_kernel(panel: int) -> Any:
    """Compile a matrix product that computes `panel` output columns per pass."""

    def multiply_panels(
        addresses: Pointer,
        row_count: int,
        tap_count: int,
        tap_channels: Pointer,
        width: int,
        bias: Pointer,
    ) -> None:
        depth, stride = 0, tap_count + 1
        for tap in range(tap_count):
            depth += tap_channels[tap]
        for column in range(0, width, panel):
            for first_row in range(0, row_count, ROW_BLOCK_SIZE):
                block = offset_pointer(addresses, first_row * stride)
                weights = offset_pointer(bias, width + column * depth)
                a = b = c = d = e = f = load(bias, column, panel)
                for tap in range(tap_count):
                    sources = offset_pointer(block, tap + 1)
                    x0, x1, x2 = _get_source_pointers(sources, stride)
                    x3, x4, x5 = _get_source_pointers(offset_pointer(sources, 3 * stride), stride)
                    for channel in range(tap_channels[tap]):
                        weight = load(weights, channel * panel, panel)
                        a = multiply_add(splat(x0[channel], panel), weight, a)
                        b = multiply_add(splat(x1[channel], panel), weight, b)
                        c = multiply_add(splat(x2[channel], panel), weight, c)
                        d = multiply_add(splat(x3[channel], panel), weight, d)
                        e = multiply_add(splat(x4[channel], panel), weight, e)
                        f = multiply_add(splat(x5[channel], panel), weight, f)
                    weights = offset_pointer(weights, tap_channels[tap] * panel)
                store(cast_int_to_float_pointer(block[0]), column, a)
                store(cast_int_to_float_pointer(block[stride]), column, b)
                store(cast_int_to_float_pointer(block[2 * stride]), column, c)
                store(cast_int_to_float_pointer(block[3 * stride]), column, d)
                store(cast_int_to_float_pointer(block[4 * stride]), column, e)
                store(cast_int_to_float_pointer(block[5 * stride]), column, f)

    multiply_panels.__qualname__ = f"multiply_{panel}"  # numba caches and links by this name
    return compiled(multiply_panels)


multiply_narrow_panels, multiply_medium_panels, multiply_wide_panels = map(
    _make_gemm_kernel, (CACHE_LINE_FLOATS, 2 * CACHE_LINE_FLOATS, 4 * CACHE_LINE_FLOATS)
)


@compiled
def combine_channelwise(
    kind: int, addresses: Pointer, row_count: int, tap_count: int, width: int, bias: Pointer
) -> None:
    """Evaluate a layer whose `kind` is SUM, PRODUCT or MAXIMUM. The weights follow `bias`."""
    for row in range(row_count):
        entry = offset_pointer(addresses, row * (tap_count + 1))
        for column in range(0, width, CACHE_LINE_FLOATS):
            total = load(cast_int_to_float_pointer(entry[1]), column, CACHE_LINE_FLOATS)
            if kind == SUM:
                total = multiply_add(
                    total,
                    load(bias, width + column, CACHE_LINE_FLOATS),
                    load(bias, column, CACHE_LINE_FLOATS),
                )
            for tap in range(2, tap_count + 1):
                value = load(cast_int_to_float_pointer(entry[tap]), column, CACHE_LINE_FLOATS)
                if kind == SUM:
                    total = multiply_add(
                        value, load(bias, tap * width + column, CACHE_LINE_FLOATS), total
                    )
                elif kind == PRODUCT:
                    total = total * value
                else:
                    total = maximum(total, value)
            store(cast_int_to_float_pointer(entry[0]), column, total)
