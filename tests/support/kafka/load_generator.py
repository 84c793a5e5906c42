"""Produces irregular samples continuously, and computes the expected predictions offline."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
from kafka import KafkaProducer

from stream_tsc import Stream
from tests.support.kafka.harness import TIMEOUT_SECONDS
from tests.support.kafka.samples import EPOCH_MS

DEVICE_COUNT = 120
MAX_MESSAGE_SAMPLE_COUNT = 16
MESSAGES_PER_INTERVAL = 10
SEND_INTERVAL_SECONDS = 0.05


class LoadGenerator:
    def __init__(self, address, topic, channels, seed):
        self.topic, self._channels = topic, channels
        self._rng = np.random.default_rng(seed)
        self._producer = KafkaProducer(bootstrap_servers=address)
        self._last_sample_indices = np.zeros(DEVICE_COUNT, np.int64)
        self._sample_batches, self._valid_futures, self._malformed_futures = [], [], []
        self._stopping, self._executor = Event(), ThreadPoolExecutor(1)
        self._sender_future = self._executor.submit(self._send_until_stopped)

    @property
    def sent_count(self):
        return len(self._valid_futures) + len(self._malformed_futures)

    def stop_and_flush(self):
        self._stopping.set()
        self._sender_future.result()
        for future in self._valid_futures + self._malformed_futures:
            future.get(TIMEOUT_SECONDS)

    def close(self):
        self._stopping.set()
        self._executor.shutdown()
        self._producer.close(timeout=TIMEOUT_SECONDS)

    def get_undecodable_offsets(self):
        """Return the (partition, offset) of each malformed message, sorted."""
        return sorted(
            (future.value.partition, future.value.offset) for future in self._malformed_futures
        )

    def predict_offline(self, model):
        """Return the expected devices, times and probabilities, stably sorted by device."""
        stream = Stream(model)
        device, time, values = map(np.concatenate, zip(*self._sample_batches, strict=True))
        predictions = stream.push(device, time.astype("datetime64[ms]"), values)
        order = np.argsort(predictions.device, kind="stable")
        return predictions.device[order], predictions.time[order], predictions.probabilities[order]

    def _send_until_stopped(self):
        while not self._stopping.wait(SEND_INTERVAL_SECONDS):
            for device_index in self._rng.integers(DEVICE_COUNT, size=MESSAGES_PER_INTERVAL):
                device = f"d{device_index}"
                if self._rng.random() < 0.02:
                    self._malformed_futures.append(
                        self._send_message(device, '{"device": "cut sho')
                    )
                else:
                    self._valid_futures.append(
                        self._send_message(device, self._make_message(device_index, device))
                    )

    def _send_message(self, device, text):
        return self._producer.send(self.topic, text.encode(), device.encode())

    def _make_message(self, device_index, device):
        """Return a JSON message with dropouts, long gaps, duplicates and missing values."""
        rng = self._rng
        count = rng.integers(1, MAX_MESSAGE_SAMPLE_COUNT + 1)
        steps = rng.choice([1, 3, 0, 500], count, p=[0.967, 0.02, 0.01, 0.003])
        sample_indices = self._last_sample_indices[device_index] + steps.cumsum()
        self._last_sample_indices[device_index] = sample_indices[-1]
        time = EPOCH_MS + 20 * sample_indices
        values = rng.normal(size=(count, len(self._channels))).astype(np.float32)
        values[rng.random(values.shape) < 0.005] = np.nan
        self._sample_batches.append((np.repeat(device, count), time, values))
        columns = dict(zip(self._channels, values.T.tolist(), strict=True))
        text = json.dumps({"device": device, "time": time.tolist()} | columns)
        return text.replace("NaN", "null")
