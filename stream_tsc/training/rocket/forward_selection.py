"""Cost-aware greedy forward selection of features for ridge regression.

Each step adds the feature with the highest error reduction per unit of cost. It extends a Cholesky
factor by one row, which gives the exact gain of every other feature without refitting.
"""

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.models.rocket.feature_cost import FeatureCostModel

MAX_SELECTED_FEATURES = 1_500  # selection time is quadratic in this
PENALTY = 0.2  # L2 penalty per window
# A shared task is amortized: only this fraction of its cost is assigned to its first feature.
SHARED_COST_FRACTION = 0.25


class ForwardSelector:
    """Ranks standardized `features` for predicting `targets`, at the costs in `cost_model`."""

    def __init__(
        self, features: Float32Array, targets: Float32Array, cost_model: FeatureCostModel
    ) -> None:
        self._features, self._targets, self._cost_model = features, targets, cost_model
        self._scatter = features.T @ features

    def rank_features(self, excluded: Int64Array, fraction: float) -> Int64Array:
        """Rank features without the `excluded` windows, up to `fraction` of the total cost."""
        used = np.ones(len(self._features), bool)
        used[excluded] = False
        count = int(used.sum())
        removed = self._features[excluded]
        # The extra row re-centers the remaining windows on their own mean.
        removed = np.vstack([removed, removed.sum(axis=0) / count**0.5])
        scatter = removed.T @ removed
        np.subtract(self._scatter, scatter, out=scatter)
        targets = (self._targets - self._targets[used].mean(axis=0)) * used[:, None]
        # `cross` is (classes, features); it is updated in place to the products with the residual.
        cross, penalty = targets.T @ self._features, PENALTY * count
        variance = scatter.diagonal() + penalty
        factor = np.empty((min(MAX_SELECTED_FEATURES, len(variance)), len(variance)), np.float32)
        remaining, shared_tasks = self._cost_model.task_costs.copy(), self._cost_model.shared_tasks
        feature_cost, limit = remaining[: len(variance)].copy(), (1 - fraction) * remaining.sum()
        order: list[int] = []
        for step in range(len(factor)):
            cost = feature_cost + SHARED_COST_FRACTION * remaining[shared_tasks].sum(axis=0)
            gain_per_cost = np.einsum("cf,cf->f", cross, cross) / (variance * cost)
            gain_per_cost[order] = -1
            best = int(gain_per_cost.argmax())
            order.append(best)
            remaining[best] = remaining[shared_tasks[:, best]] = 0
            if remaining.sum() < limit:
                break
            root = np.sqrt(variance[best])
            factor[step] = row = (scatter[best] - factor[:step, best] @ factor[:step]) / root
            cross -= np.outer(cross[:, best] / root, row)
            variance = np.maximum(variance - row * row, penalty)
        return np.array(order)
