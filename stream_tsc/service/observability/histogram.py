"""A histogram with vectorized observation, which prometheus-client does not provide."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Histogram:
    """Each of `bounds` is a bucket's inclusive upper bound. A final bucket counts larger values."""

    def __init__(self, bounds: ArrayLike) -> None:
        self.bounds = np.asarray(bounds, dtype=np.float64)
        self.counts = np.zeros(len(self.bounds) + 1, dtype=np.int64)
        self.sum = 0.0

    def observe(self, value: float) -> None:
        self.counts[self.bounds.searchsorted(value)] += 1
        self.sum += value

    def observe_all(self, values: NDArray[np.float64]) -> None:
        self.counts += np.bincount(self.bounds.searchsorted(values), minlength=len(self.counts))
        self.sum += float(values.sum())

    def get_quantile(self, fraction: float) -> float:
        """Return the upper bound of the bucket that contains the `fraction` quantile."""
        cumulative = self.counts.cumsum()
        bucket = cumulative.searchsorted(fraction * cumulative[-1])
        return float(self.bounds[bucket]) if bucket < len(self.bounds) else np.inf

    def get_cumulative_buckets(self) -> list[tuple[str, float]]:
        """Return the `le` label and cumulative count of each bucket, in Prometheus format."""
        labels = [*map(repr, self.bounds.tolist()), "+Inf"]
        return list(zip(labels, self.counts.copy().cumsum().tolist(), strict=True))
