"""Messages of a regularly sampled signal, and the windows expected from them."""

import json

import numpy as np

EPOCH_MS = 1_700_000_000_000


def make_messages(model, first, end, device="pump"):
    """Return one message for each sample index in [first, end). Values depend only on the index."""
    return [
        json.dumps(
            {"device": device, "time": EPOCH_MS + 20 * index}
            | {
                channel: np.sin(index * (1 + channel_index))
                for channel_index, channel in enumerate(model.channels)
            }
        ).encode()
        for index in range(first, end)
    ]


def get_last_sample_indices(predictions):
    """Return the index of the last sample in the window of each prediction."""
    times = np.array([p["time"].removesuffix("Z") for p in predictions], dtype="datetime64[ms]")
    return ((times.astype(np.int64) - EPOCH_MS) // 20).tolist()


def compute_window_ends(model, first, end):
    return list(range(first + model.window - 1, end, model.hop))


def encode_message(model, device, time_ms, values):
    """Return one JSON message with all rows of `values`, of shape (samples, channels)."""
    columns = dict(zip(model.channels, values.T.tolist(), strict=True))
    return json.dumps({"device": device, "time": time_ms.tolist()} | columns).encode()
