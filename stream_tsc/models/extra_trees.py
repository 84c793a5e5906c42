"""Inference for extremely randomized trees (Geurts, Ernst and Wehenkel, 2006)."""

from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import Float32Array, WindowBatch
from stream_tsc.jit.decorators import compiled
from stream_tsc.models.base import NamedArrays, StatelessEngine, cast_arrays, split_windows
from stream_tsc.models.spec import ModelSpec
from stream_tsc.models.window_statistics import STATISTICS_PER_CHANNEL, compute_window_statistics

type NodeReferences = NDArray[np.int32]

MAX_BATCH_FLOATS = 1 << 18
# Model file keys, in the order of the fields of ExtraTrees.
_ARRAY_DTYPES: dict[str, type] = {
    "roots": np.int32,
    "splits": np.int32,
    "thresholds": np.float32,
    "shares": np.float32,
    "calibration": np.float32,
}


@dataclass(frozen=True, eq=False)
class ExtraTrees:
    """Trees over window statistics: logits = scale * log(mean leaf class fractions + floor).

    A node reference is an index into `splits` or, if negative, the bitwise complement of an index
    into `leaf_fractions`.
    """

    kind = "stats"

    roots: NodeReferences
    splits: NodeReferences  # (splits, 3): feature, child if <= threshold, child otherwise
    thresholds: Float32Array
    leaf_fractions: Float32Array  # (distinct leaves, classes)
    calibration: Float32Array  # scale, floor

    @classmethod
    def from_arrays(cls, kind: str, spec: ModelSpec, arrays: NamedArrays) -> Self:
        fields = cast_arrays(arrays, _ARRAY_DTYPES).values()
        roots, splits, thresholds, leaf_fractions, calibration = fields
        feature_count, class_count = len(spec.channels) * STATISTICS_PER_CHANNEL, len(spec.classes)
        split_count = len(splits)
        if not (
            roots.ndim == 1
            and len(roots)
            and splits.shape == (split_count, 3)
            and thresholds.shape == (split_count,)
            and leaf_fractions.shape[1:] == (class_count,)
            and calibration.shape == (2,)
        ):
            raise ValueError(
                f"tree array shapes do not match {split_count} splits, {class_count} classes"
            )
        nodes, feature = np.concatenate([roots, splits[:, 1:].ravel()]), splits[:, 0]
        # If each split is referenced exactly once, no path from a root can contain a cycle.
        if not (
            np.array_equal(np.sort(nodes[nodes >= 0]), np.arange(split_count))
            and nodes.min() >= -len(leaf_fractions)
            and ((feature >= 0) & (feature < feature_count)).all()
        ):
            raise ValueError(f"'splits' must form trees over {feature_count} features")
        if not (
            np.isfinite(thresholds).all()
            and ((leaf_fractions >= 0) & (leaf_fractions <= 1)).all()
            and ((calibration > 0) & (calibration < 1e6)).all()
        ):
            raise ValueError("'thresholds', 'shares' or 'calibration' has a value out of range")
        return cls(*fields)

    def to_arrays(self) -> NamedArrays:
        return dict(zip(_ARRAY_DTYPES, astuple(self), strict=True))

    def get_summary(self) -> dict[str, str]:
        return {
            "trees": f"{len(self.roots):,}",
            "splits": f"{len(self.splits):,}",
            "runs": f"on whole windows, from {STATISTICS_PER_CHANNEL} statistics of each channel",
        }

    def predict_class_fractions(self, features: Float32Array) -> Float32Array:
        """Return the leaf class fractions for `features`, averaged over the trees."""
        votes = np.zeros((len(features), self.leaf_fractions.shape[1]), np.float32)
        _add_votes(features, self.roots, self.splits, self.thresholds, self.leaf_fractions, votes)
        votes /= len(self.roots)
        return votes

    def compute_logits(self, windows: WindowBatch) -> Float32Array:
        batch_size = MAX_BATCH_FLOATS // (windows.channels * STATISTICS_PER_CHANNEL)
        features = map(compute_window_statistics, split_windows(windows, batch_size))
        votes = np.concatenate(list(map(self.predict_class_fractions, features)))
        scale, floor = self.calibration
        return scale * np.log(votes + floor)

    def extract_features(self, windows: WindowBatch) -> tuple[Float32Array, str]:
        return compute_window_statistics(windows), "its statistics of each channel"

    def create_engine(self, hop: int) -> StatelessEngine:
        return StatelessEngine(self.compute_logits)


@compiled
def _add_votes(
    features: Float32Array,
    roots: NodeReferences,
    splits: NodeReferences,
    thresholds: Float32Array,
    leaf_fractions: Float32Array,
    votes: Float32Array,
) -> None:
    """Traverse each tree level by level for all windows, without data-dependent branches.

    The tree stays in the CPU cache, and the CPU can pipeline the steps of different windows.
    """
    count, unsigned = len(features), np.uint32
    node, active_rows = np.empty(count, np.int32), np.empty(count, np.uint32)
    for root in roots:
        for row in range(count):
            node[row], active_rows[row] = root, row
        active_count = count if root >= 0 else 0
        while active_count:
            kept_count = np.uint64(0)
            for index in range(active_count):
                window = active_rows[index]
                split = unsigned(node[window])
                above = features[window, unsigned(splits[split, 0])] > thresholds[split]
                node[window] = child = splits[split, unsigned(1 + above)]
                active_rows[kept_count] = window
                kept_count += np.uint64(child >= 0)
            active_count = int(np.int64(kept_count))
        for row in range(count):
            leaf = unsigned(~node[row])
            for label in range(votes.shape[1]):
                votes[row, label] += leaf_fractions[leaf, label]
