"""Estimation of a network's parameter count and training FLOPs, without allocating weights."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from stream_tsc.models.spec import ModelSpec

FORWARD_PASSES_PER_STEP = 3  # the backward pass costs twice the forward one
FLOPS_PER_PARAMETER = 200  # memory traffic per parameter and step, as the equivalent FLOPs


class NetworkCost(NamedTuple):
    parameter_count: int
    step_flops: int  # floating-point operations in one step of training


def estimate_network_cost(
    build_network: Callable[[ModelSpec], nn.Module], spec: ModelSpec, batch_size: int
) -> NetworkCost:
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = build_network(spec)
        network(torch.empty(batch_size, len(spec.channels), spec.window))
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    return NetworkCost(
        parameter_count,
        FORWARD_PASSES_PER_STEP * counter.get_total_flops() + FLOPS_PER_PARAMETER * parameter_count,
    )
