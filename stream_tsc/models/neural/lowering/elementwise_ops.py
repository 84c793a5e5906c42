"""Lowering rules for elementwise operators."""

import math

import numpy as np

from stream_tsc.models.neural.causal import layers
from stream_tsc.models.neural.lowering.node import LoweringRule, TracedNode
from stream_tsc.models.neural.lowering.series import (
    NotCacheableError,
    Series,
    add_activation_layer,
    add_affine_layer,
    combine_series,
)


def _multiply_series(*factors: Series) -> Series:
    return combine_series(layers.PRODUCT, [(factor, 1.0) for factor in factors])


def _lower_sum(node: TracedNode, signs: list[int]) -> Series:
    pairs = list(zip(node.inputs, signs, strict=True))
    terms = [(value, sign) for value, sign in pairs if isinstance(value, Series)]
    constants = [sign * value for value, sign in pairs if isinstance(value, np.ndarray)]
    return combine_series(layers.SUM, terms, terms[0][0].broadcast_per_channel(sum(constants)))


def _lower_product(node: TracedNode) -> Series:
    factors = [value for value in node.inputs if isinstance(value, Series)]
    if len(factors) == 2:
        return _multiply_series(*factors)
    constant = node.get_constant(1 if factors[0] is node.inputs[0] else 0)
    return add_affine_layer(factors[0], factors[0].broadcast_per_channel(constant))


def _lower_batch_normalization(node: TracedNode) -> Series:
    if node.attributes.get("training_mode") or not node.series.has_channels_on(1):
        raise NotCacheableError("does not normalize the channel axis with fixed statistics")
    gain, offset, mean, variance = (node.get_constant(index).astype(float) for index in range(1, 5))
    scale = gain / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return add_affine_layer(node.series, scale, offset - mean * scale)


def _apply_relu(series: Series) -> Series:
    return add_activation_layer(series, layers.CLIP, 0, math.inf)


def _lower_clip(node: TracedNode) -> Series:
    minimum, maximum = node.get_constant(1, "min", -math.inf), node.get_constant(2, "max", math.inf)
    return add_activation_layer(
        node.series, layers.CLIP, np.ravel(minimum)[0], np.ravel(maximum)[0]
    )


def _lower_prelu(node: TracedNode) -> Series:
    slope = node.series.broadcast_per_channel(node.get_constant(1))
    return combine_series(layers.SUM, [(_apply_relu(node.series), 1 - slope), (node.series, slope)])


def _lower_selu(node: TracedNode) -> Series:
    elu = add_activation_layer(node.series, layers.ELU, node.attributes.get("alpha", 1.67326319))
    return add_affine_layer(elu, node.attributes.get("gamma", 1.05070102))


def _apply_hard_sigmoid(series: Series, alpha: float = 0.2, beta: float = 0.5) -> Series:
    return add_activation_layer(add_affine_layer(series, alpha, beta), layers.CLIP, 0, 1)


def _lower_gelu(node: TracedNode) -> Series:
    x = node.series
    if node.attributes.get("approximate") == b"tanh":
        scale = math.sqrt(2 / math.pi)
        cubic = combine_series(
            layers.SUM, [(x, scale), (_multiply_series(x, x, x), 0.044715 * scale)]
        )
        gate = add_activation_layer(cubic, layers.TANH)
    else:
        gate = add_activation_layer(add_affine_layer(x, math.sqrt(0.5)), layers.ERF)
    return _multiply_series(x, add_affine_layer(gate, 0.5, 0.5))


def _apply_mish(x: Series) -> Series:
    return _multiply_series(
        x, add_activation_layer(add_activation_layer(x, layers.SOFTPLUS), layers.TANH)
    )


def _make_activation_rule(function: int, alpha: float = 0.0) -> LoweringRule:
    return lambda node: add_activation_layer(
        node.series, function, node.attributes.get("alpha", alpha)
    )


RULES: dict[str, LoweringRule] = {
    "Add": lambda node: _lower_sum(node, [1, 1]),
    "Sub": lambda node: _lower_sum(node, [1, -1]),
    "Sum": lambda node: _lower_sum(node, [1] * len(node.inputs)),
    "Mul": _lower_product,
    "Div": lambda node: add_affine_layer(
        node.series, 1 / node.series.broadcast_per_channel(node.get_constant(1))
    ),
    "Neg": lambda node: add_affine_layer(node.series, -1.0),
    "BatchNormalization": _lower_batch_normalization,
    "Relu": lambda node: _apply_relu(node.series),
    "Clip": _lower_clip,
    "LeakyRelu": _make_activation_rule(layers.LEAKY, 0.01),
    "PRelu": _lower_prelu,
    "Elu": _make_activation_rule(layers.ELU, 1.0),
    "Selu": _lower_selu,
    "Sigmoid": _make_activation_rule(layers.SIGMOID),
    "Tanh": _make_activation_rule(layers.TANH),
    "Erf": _make_activation_rule(layers.ERF),
    "Softplus": _make_activation_rule(layers.SOFTPLUS),
    "HardSigmoid": lambda node: _apply_hard_sigmoid(node.series, **node.attributes),
    "HardSwish": lambda node: _multiply_series(
        node.series, _apply_hard_sigmoid(node.series, 1 / 6)
    ),
    "Gelu": _lower_gelu,
    "Mish": lambda node: _apply_mish(node.series),
}
