"""Print each peer's microseconds per window for the MiniRocket transform of a saved batch."""

import json
import sys

import numpy as np
from aeon.transformations.collection.convolution_based import MiniRocket
from sktime_cython.transformations.rocket import rocket_fit, rocket_transform

from benchmarks.stopwatch import measure_median_microseconds

windows = np.load(sys.argv[1])
aeon = MiniRocket(n_jobs=1, random_state=0).fit(windows)
parameters = rocket_fit(windows, random_state=0)
timings = {
    "aeon": measure_median_microseconds(lambda: len(aeon.transform(windows))),
    "sktime-cython": measure_median_microseconds(
        lambda: len(rocket_transform(windows, parameters))
    ),
}
print(json.dumps(timings))
