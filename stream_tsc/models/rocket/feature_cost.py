"""An estimate of each MiniRocket feature's inference cost per hop in `minirocket_jit`.

The unit is one comparison of an output with a bias. Costs are constants, not measurements, so that
a seed gives the same model regardless of machine load.
"""

from dataclasses import dataclass

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.models.rocket.minirocket_jit import CLASS_BLOCK
from stream_tsc.models.rocket.minirocket_kernels import KERNEL_LENGTH, MiniRocketKernels

CONVOLUTION_COST = 3.0  # per kernel and output
TAP_SUM_COST = 7.0  # per group and output
CHANNEL_SUM_COST = 0.7  # per mix and sample, for each channel and for the sum
HEAD_COST = 0.4  # per feature, class and part
GROUP_OVERHEAD = 50.0  # per group and part


@dataclass(frozen=True, slots=True)
class FeatureCostModel:
    """The tasks that each feature requires. A task shared by several features is counted once."""

    task_costs: Float32Array  # by task; task n is the one that only feature n requires
    shared_tasks: Int64Array  # (4, features): kernel, group interior, group edges, mix

    @classmethod
    def from_kernels(
        cls, kernels: MiniRocketKernels, hop: int, class_count: int
    ) -> FeatureCostModel:
        span = (KERNEL_LENGTH - 1) * kernels.dilation
        new_outputs, edge_outputs = np.minimum(hop, kernels.window - span), span * kernels.padded
        # new outputs usually have two lifetimes
        part_count = 1 + (new_outputs > 1) + kernels.padded
        mix = np.unique(kernels.channels, axis=0, return_inverse=True)[1]
        group = mix * kernels.window + kernels.dilation
        channel_count = (kernels.channels >= 0).sum(axis=1)
        keys_and_costs = (
            (np.arange(len(mix)), CONVOLUTION_COST * (new_outputs + edge_outputs)),
            (group, TAP_SUM_COST * new_outputs + 2 * GROUP_OVERHEAD),
            (
                2 * group + kernels.padded,
                TAP_SUM_COST * edge_outputs + GROUP_OVERHEAD * kernels.padded,
            ),
            (mix, CHANNEL_SUM_COST * (channel_count + 1) * kernels.window),
        )
        head_cost = HEAD_COST * part_count * (class_count + -class_count % CLASS_BLOCK)
        costs, shared = [(new_outputs + edge_outputs + head_cost)[kernels.kernel_of_feature]], []
        for key, cost in keys_and_costs:
            _, first, task = np.unique(key, return_index=True, return_inverse=True)
            shared.append(sum(map(len, costs)) + task[kernels.kernel_of_feature])
            costs.append(cost[first].astype(np.float64))
        return cls(np.concatenate(costs).astype(np.float32), np.array(shared))

    def compute_cumulative_fractions(self, features: Int64Array) -> Float32Array:
        """Return the cost of each prefix of `features`, as a fraction of the total cost."""
        tasks = np.vstack([features, self.shared_tasks[:, features]]).T
        unique_tasks, first = np.unique(tasks, return_index=True)
        added = np.bincount(first // tasks.shape[1], self.task_costs[unique_tasks], len(features))
        return (added.cumsum() / self.task_costs.sum()).astype(np.float32)
