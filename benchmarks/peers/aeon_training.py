"""Print the seconds that aeon's MiniRocketClassifier takes to fit saved windows, once compiled."""

import sys
import time

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier

arrays = np.load(sys.argv[1])
windows, label = arrays["windows"], arrays["label"]
MiniRocketClassifier(random_state=0).fit(windows[:30], label[:30])
start_time = time.perf_counter()
MiniRocketClassifier(random_state=0).fit(windows, label)
print(time.perf_counter() - start_time)
