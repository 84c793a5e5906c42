"""The view of a traced ONNX node that is passed to a lowering rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_tsc.models.neural.lowering.series import NotCacheableError, Series


@dataclass(frozen=True)
class TracedNode:
    inputs: list[Series | np.ndarray | None]
    attributes: dict[str, Any]
    input_shape: tuple[int, ...]  # of the first input
    output_shapes: list[tuple[int, ...]]

    @property
    def series(self) -> Series:
        """The first input, which must depend on the input window."""
        if not isinstance(self.inputs[0], Series):
            raise NotCacheableError("has a window-dependent input where a constant is required")
        return self.inputs[0]

    def get_constant(self, index: int, attribute: str = "", default: Any = None) -> Any:
        """Return constant input `index`, or else `attribute`, which older opsets use instead."""
        value = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(value, Series):
            raise NotCacheableError("has a window-dependent input where a constant is required")
        return self.attributes.get(attribute, default) if value is None else value


type LoweringRule = Callable[[TracedNode], Series | list[Series]]
