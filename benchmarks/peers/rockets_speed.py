"""Print aeon's microseconds per window for ROCKET, MultiRocket and Hydra on each saved batch."""

import json
import sys

import numpy as np
from aeon.transformations.collection.convolution_based import HydraTransformer, MultiRocket, Rocket

from benchmarks.stopwatch import measure_median_microseconds

TRANSFORMS = {"rocket": Rocket, "multirocket": MultiRocket, "hydra": HydraTransformer}
# PyTorch is faster with larger batches until they exceed the CPU cache. The other transforms
# process one window at a time.
BATCH_SIZES = {"rocket": [8], "multirocket": [16], "hydra": [8, 32]}


def measure_transform(kind: str, windows: np.ndarray) -> float:
    fitted = TRANSFORMS[kind](n_jobs=1, random_state=0).fit(windows)
    return min(
        measure_median_microseconds(lambda batch=windows[:size]: len(fitted.transform(batch)), 0.5)
        for size in BATCH_SIZES[kind]
    )


window_batches = [np.load(path) for path in sys.argv[1:]]
print(
    json.dumps(
        [
            {kind: measure_transform(kind, windows) for kind in TRANSFORMS}
            for windows in window_batches
        ]
    )
)
