"""The throughput baseline: a hand-written loop with confluent-kafka, msgspec and MiniRocket.

It delivers at least once, keeps no state across restarts, and does no validation or monitoring. Its
head has random weights, which cost the same as fitted ones.
"""

import gc
import sys
from datetime import UTC, datetime
from functools import partial

import msgspec
import numpy as np
from confluent_kafka import Consumer, Producer

WINDOW, HOP, CHANNELS = 128, 16, 6
CLASSES = ("brisk", "rest", "slow", "steady")
BUFFER_CAPACITY = 4 * WINDOW


class Message[Time, Value](msgspec.Struct, gc=False):
    device: str
    time: Time
    acc_x: Value
    acc_y: Value
    acc_z: Value
    gyro_x: Value
    gyro_y: Value
    gyro_z: Value


class Prediction(msgspec.Struct, gc=False):
    device: str
    time: datetime
    label: str
    confidence: float
    probabilities: dict[str, float]


class DeviceBuffer:
    __slots__ = ("end", "next_window_end", "values")

    def __init__(self):
        self.values = np.empty((CHANNELS, BUFFER_CAPACITY), np.float32)
        self.end = 0
        self.next_window_end = WINDOW

    def ensure_capacity(self):
        """Move the last window to a new array, since pending windows are views of the old one."""
        old, self.values = self.values, np.empty_like(self.values)
        self.values[:, :WINDOW] = old[:, self.end - WINDOW : self.end]
        self.end, self.next_window_end = WINDOW, self.next_window_end - self.end + WINDOW


def fit_transform(library, windows):
    if library == "aeon":
        from aeon.transformations.collection.convolution_based import MiniRocket

        return MiniRocket(n_jobs=1, random_state=0).fit(windows).transform
    from sktime_cython.transformations.rocket import rocket_fit, rocket_transform

    return partial(rocket_transform, parameters=rocket_fit(windows, random_state=0))


def collect_completed_windows(messages, devices, is_multi_sample):
    for body in messages:
        device = devices.get(body.device) or devices.setdefault(body.device, DeviceBuffer())
        count = len(body.time) if is_multi_sample else 1
        if device.end + count > BUFFER_CAPACITY:
            device.ensure_capacity()
        first, device.end = device.end, device.end + count
        index = slice(first, device.end) if is_multi_sample else first
        device.values[:, index] = msgspec.structs.astuple(body)[2:]
        while device.next_window_end <= device.end:
            time = body.time[device.next_window_end - first - 1] if is_multi_sample else body.time
            yield (
                body.device,
                time,
                device.values[:, device.next_window_end - WINDOW : device.next_window_end],
            )
            device.next_window_end += HOP


def main(brokers, source, output, library, windows_file, samples_per_message):
    examples, is_multi_sample = np.load(windows_file), int(samples_per_message) > 1
    transform = fit_transform(library, examples)
    shape = transform(examples).shape[1], len(CLASSES)
    weights = np.random.default_rng(0).normal(0, 0.01, shape).astype(np.float32)
    message_type = Message[list[int], list[float]] if is_multi_sample else Message[int, float]
    decode, encode = msgspec.json.Decoder(message_type).decode, msgspec.json.Encoder().encode
    group = {"group.id": output, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": brokers, **group})
    producer = Producer({"bootstrap.servers": brokers, "linger.ms": 20})
    consumer.subscribe([source])
    devices = {}
    gc.freeze()
    while True:
        messages = [decode(message.value()) for message in consumer.consume(5_000, 0.05)]
        completed = list(collect_completed_windows(messages, devices, is_multi_sample))
        for start in range(0, len(completed), 256):
            names, times, windows = zip(*completed[start : start + 256], strict=True)
            logits = transform(np.array(windows)) @ weights
            exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
            rows = (exponentials / exponentials.sum(axis=1, keepdims=True)).tolist()
            for name, time, class_index, row in zip(
                names, times, logits.argmax(axis=1).tolist(), rows, strict=True
            ):
                timestamp = datetime.fromtimestamp(time / 1000, UTC)
                probabilities = dict(zip(CLASSES, row, strict=True))
                body = encode(
                    Prediction(
                        name, timestamp, CLASSES[class_index], row[class_index], probabilities
                    )
                )
                producer.produce(output, body, name)
        producer.poll(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
