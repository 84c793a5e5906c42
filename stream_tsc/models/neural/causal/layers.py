"""The intermediate representation to which every cacheable graph is lowered.

Time is measured as *age*: the number of time steps before the end of the window. A layer's output
at age `a` is a function of its taps, each of which reads another layer at age `a + delay`.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import Float32Array

# Layer kinds: how the taps are combined. DENSE multiplies each tap by a weight matrix, and SUM
# multiplies each channel of a tap by a scalar weight.
INPUT, DENSE, SUM, PRODUCT, MAXIMUM = range(5)
# Activation functions, applied elementwise to the combined taps.
LINEAR, CLIP, LEAKY, ELU, SIGMOID, TANH, ERF, SOFTPLUS = range(8)


class Activation(NamedTuple):
    function: int = LINEAR
    alpha: float = 0.0  # lower bound of CLIP, negative slope of LEAKY, or scale of ELU
    beta: float = 0.0  # upper bound of CLIP


class Tap(NamedTuple):
    source: Layer
    delay: int
    weights: Float32Array  # DENSE: (source channels, channels). Otherwise (channels,).


@dataclass(eq=False)
class Layer:
    kind: int
    bias: Float32Array
    taps: list[Tap] = field(default_factory=list, repr=False)
    activation: Activation = field(default_factory=Activation)

    @property
    def channels(self) -> int:
        return len(self.bias)

    @property
    def is_activation_only(self) -> bool:
        return (
            self.kind == SUM
            and len(self.taps) == 1
            and bool(np.all(self.taps[0].weights == 1) and not self.bias.any())
        )


def sort_topologically(output: Layer) -> list[Layer]:
    """Return `output` and the layers that it depends on, each after its sources."""
    ordered: dict[Layer, None] = {}
    pending = [output]
    while pending:
        sources = dict.fromkeys(tap.source for tap in pending[-1].taps)
        if unvisited := [source for source in sources if source not in ordered]:
            pending += unvisited
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def fuse_activations(output: Layer) -> None:
    """Fuse each activation-only layer with its source layer, if that has no other consumer."""
    layers = sort_topologically(output)
    consumers = Counter(tap.source for layer in layers for tap in layer.taps)
    for layer in layers:
        if layer.is_activation_only:
            source, delay, _ = layer.taps[0]
            if (
                consumers[source] == 1
                and source.kind != INPUT
                and source.activation == Activation()
            ):
                layer.kind, layer.bias = source.kind, source.bias
                layer.taps = [tap._replace(delay=tap.delay + delay) for tap in source.taps]


def compute_receptive_field(output: Layer) -> int:
    """Return the number of input time steps that `output` spans."""
    max_age: dict[Layer, int] = {}
    for layer in sort_topologically(output):
        max_age[layer] = max((max_age[tap.source] + tap.delay for tap in layer.taps), default=0)
    return max_age[output] + 1
