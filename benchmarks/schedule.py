"""A real-time load generator that sends pre-encoded Produce requests.

A Kafka client's per-message overhead would take half a core from the measured process.
"""

import socket
import struct
import time
from itertools import pairwise

import numpy as np
from kafka.record.memory_records import MemoryRecordsBuilder

from benchmarks.fleet import RATE
from benchmarks.monitoring import CHANNELS, make_sample_batch, simulate_fleet
from benchmarks.service import HOP, PARTITION_COUNT, PERIOD_MS, WINDOW, BenchmarkPipeline
from stream_tsc.serialization.encoding.samples import encode_samples

# Each slot has one request, to one partition. More requests would saturate the broker.
SLOT_MS = PERIOD_MS // PARTITION_COUNT


class SendSchedule:
    """Record batches by time slot, with devices staggered so that windows complete evenly."""

    def __init__(self, device_count: int, seconds: float) -> None:
        sample_count = WINDOW + HOP + round(seconds * RATE)
        samples = make_sample_batch(
            simulate_fleet(np.random.default_rng(1), device_count, sample_count)[0], 0
        )
        origin_us = samples.time[0]
        samples.time += samples.device % PARTITION_COUNT * SLOT_MS * 1000
        device_start_us = origin_us + samples.device // PARTITION_COUNT % HOP * PERIOD_MS * 1000
        keys, bodies, times = encode_samples(samples[samples.time >= device_start_us], CHANNELS)
        self.start_ms = int(origin_us // 1000) + (WINDOW + HOP) * PERIOD_MS
        slot_edges_ms = np.arange(self.start_ms, times[-1] // 1000 + 2 * SLOT_MS, SLOT_MS)
        slot_offsets = times.searchsorted(slot_edges_ms * 1000).tolist()
        self.first_windows = keys[: slot_offsets[0]], bodies[: slot_offsets[0]]
        self.message_counts = np.diff(slot_offsets)  # by slot
        self._batches = [
            _encode_record_batch(keys[first:end], bodies[first:end])
            for first, end in pairwise(slot_offsets)
        ]

    def send_in_real_time(self, pipeline: BenchmarkPipeline) -> np.ndarray:
        """Send each batch at its scheduled time, and return the actual send times."""
        host, port = pipeline.address.split(":")
        with socket.create_connection((host, int(port))) as broker:
            broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            send_times, start_time = [], time.time()
            for slot, batch in enumerate(self._batches):
                time.sleep(max(start_time + slot * SLOT_MS / 1000 - time.time(), 0))
                send_times.append(time.time())
                broker.sendall(
                    _encode_produce_request(pipeline.topic.encode(), slot % PARTITION_COUNT, batch)
                )
        return np.array(send_times)


def _encode_record_batch(keys: list[str], bodies: list[bytes]) -> bytes:
    builder, now = MemoryRecordsBuilder(2, 0, 1 << 30), int(time.time() * 1000)
    for key, body in zip(keys, bodies, strict=True):
        builder.append(now, key.encode(), body)
    builder.close()
    return bytes(builder.buffer())


def _encode_produce_request(topic: bytes, partition: int, batch: bytes) -> bytes:
    """Encode a Produce v3 request with acks=0. The caller verifies delivery by counting outputs."""
    api, version, correlation, no_client, no_transaction, acks, timeout = 0, 3, 0, -1, -1, 0, 0
    header = struct.pack(
        ">hhihhhi", api, version, correlation, no_client, no_transaction, acks, timeout
    )
    header += struct.pack(f">ih{len(topic)}siii", 1, len(topic), topic, 1, partition, len(batch))
    return struct.pack(">i", len(header) + len(batch)) + header + batch
