"""Produces a recording's messages to a topic, at a multiple of the recorded rate."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from time import monotonic, sleep
from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import MICROSECONDS_PER_SECOND, Int64Array
from stream_tsc.core.timestamps import MAX_TIMESTAMP_US
from stream_tsc.errors import InputError
from stream_tsc.kafka.protocols import Producer
from stream_tsc.recordings.label_segments import split_label_intervals
from stream_tsc.recordings.recording import Recording
from stream_tsc.serialization.encoding.samples import encode_samples
from stream_tsc.serialization.labels import encode_labels

MAX_MESSAGES_IN_FLIGHT = 5_000
MAX_LABEL_DURATION_US, LABEL_DELAY_US = 10 * MICROSECONDS_PER_SECOND, 2 * MICROSECONDS_PER_SECOND
# The pause between repetitions must count as a gap, so that no window spans two of them.
MIN_PAUSE_SECONDS, MIN_PAUSE_SAMPLES = 2, 10


class TopicMessages(NamedTuple):
    """The messages for one topic, with their keys and send times."""

    topic: str
    devices: Sequence[str]
    messages: Sequence[bytes]
    times: Int64Array  # ascending, in microseconds


def parse_speed(text: str) -> float:
    """Parse the value of --speed. "max" is infinity."""
    try:
        speed = math.inf if text == "max" else float(text)
    except ValueError:
        speed = math.nan
    if not speed > 0:
        raise InputError(f"--speed must be a positive number or max, not {text!r}")
    return speed


def repeat_recording(recording: Recording, speed: float) -> Iterator[Recording]:
    """Yield time-shifted copies of `recording`, sleeping until each is due at `speed`."""
    samples = recording.samples
    pause = max(MIN_PAUSE_SECONDS, MIN_PAUSE_SAMPLES / recording.rate if recording.rate else 0)
    period_us = int(np.ptp(samples.time)) + round(pause * MICROSECONDS_PER_SECOND)
    start_time = monotonic()
    for shift_us in range(0, MAX_TIMESTAMP_US - int(samples.time.max()), period_us):
        sleep(max(shift_us / MICROSECONDS_PER_SECOND / speed - (monotonic() - start_time), 0))
        yield replace(recording, samples=replace(samples, time=samples.time + shift_us))
    raise InputError(f"--loop reached the maximum timestamp at --speed {speed:g}; lower --speed")


def encode_recording(
    recording: Recording, topic: str, labels_topic: str | None, samples_per_message: int
) -> list[TopicMessages]:
    """Return the sample messages for `topic` and, if `labels_topic` is set, the label messages."""
    encoded = encode_samples(recording.samples, recording.channels, samples_per_message)
    batches = [TopicMessages(topic, *encoded)]
    if labels_topic:
        labels = split_label_intervals(recording, MAX_LABEL_DURATION_US)
        times = np.array([label.end for label in labels], np.int64) + LABEL_DELAY_US
        devices = [label.device for label in labels]
        batches.append(TopicMessages(labels_topic, devices, encode_labels(labels), times))
    return batches


def send_paced_messages(
    producer: Producer, batches: Sequence[TopicMessages], speed: float
) -> Iterator[int]:
    """Send `batches`, merged by time, at `speed` times real time. Yields the delivered count."""
    times = np.concatenate([batch.times for batch in batches])
    order = times.argsort(kind="stable")
    batch_indices = np.arange(len(batches)).repeat([len(batch.times) for batch in batches])[order]
    due_seconds = (times[order] - times[order[:1]]) / MICROSECONDS_PER_SECOND / speed
    start_time = monotonic()
    sent_count, offsets = 0, [0] * len(batches)
    while sent_count < len(due_seconds):
        sleep(max(due_seconds[sent_count] - (monotonic() - start_time), 0))
        due_count = int(due_seconds.searchsorted(monotonic() - start_time, side="right"))
        end = min(due_count, sent_count + MAX_MESSAGES_IN_FLIGHT)
        for index, count in enumerate(np.bincount(batch_indices[sent_count:end]).tolist()):
            topic, devices, messages, _ = batches[index]
            rows = slice(offsets[index], offsets[index] + count)
            producer.send(topic, list(map(str.encode, devices[rows])), messages[rows])
            producer.flush()
            offsets[index] += count
        sent_count = end
        yield sent_count
