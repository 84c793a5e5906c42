"""Constants and helpers shared by the tests of JSON encoding and decoding."""

import numpy as np

from stream_tsc.serialization.decoding.json_decoder import JsonDecoder
from stream_tsc.serialization.messages import MessageBatch

START_MS = 1_798_884_000_000  # 2027-01-02T10:00:00Z
SPECIAL_NAMES = ['say "hi"', "back\\slash\n", "°C %s {}", "class"]


def decode_bodies(bodies, channels=("x", "y"), keys=None):
    index = np.arange(len(bodies))
    messages = MessageBatch(keys or [None] * len(bodies), bodies, index, START_MS + 1000 + index)
    return JsonDecoder(channels).decode(messages)


def get_device_ids(samples):
    return [samples.names[index] for index in samples.device]
