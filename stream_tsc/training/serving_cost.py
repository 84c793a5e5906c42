"""Measurement of a model's streaming CPU time and memory on this machine."""

import time
from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import MICROSECONDS_PER_SECOND, SampleBatch, WindowBatch
from stream_tsc.models.model import Model
from stream_tsc.streaming.stream import Stream

MAX_DEVICES, MAX_VALUES = 64, 1 << 20
MIN_PUSHES, MAX_PUSHES, TARGET_SECONDS = 3, 30, 0.2


class ServingCost(NamedTuple):
    microseconds_per_window: float  # CPU time, at the model's hop
    bytes_per_device: int


def measure_serving_cost(model: Model, windows: WindowBatch) -> ServingCost:
    """Stream simulated devices through `model`. Each replays samples from one of `windows`."""
    device_count = max(1, min(MAX_DEVICES, MAX_VALUES // (model.window * windows.channels)))
    names = list(map(str, range(device_count)))
    start = windows.start[np.arange(device_count) * len(windows) // device_count]
    # Inference cost is constant for hop >= window.
    stream = Stream(model, min(model.hop, model.window))

    def measure_push(offset: int, count: int) -> float:
        device, step = np.divmod(np.arange(device_count * count), count)
        timestamps_us = ((offset + step) * (MICROSECONDS_PER_SECOND / (model.rate or 1))).astype(
            np.int64
        )
        values = windows.samples.take(start[device] + offset + step, axis=0, mode="wrap")
        samples = SampleBatch(names, device, timestamps_us, values)
        start_time = time.process_time()
        stream.push_samples(samples)
        return time.process_time() - start_time

    measure_push(0, model.window)
    seconds: list[float] = []
    while len(seconds) < (MAX_PUSHES if sum(seconds) < TARGET_SECONDS else MIN_PUSHES):
        seconds.append(measure_push(model.window + len(seconds) * stream.hop, stream.hop))
    return ServingCost(float(np.median(seconds)) / device_count * 1e6, stream.bytes_per_device)
