"""JSON encoding of predictions.

Probabilities always have six decimals, so the text after the label has a fixed width. It is written
for the whole batch at once, into copies of a template.
"""

from collections.abc import Sequence
from functools import lru_cache

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_tsc.core.batches import Float32Array, Int64Array, Predictions

_PLACEHOLDER = b"0.000000"
# Lookup tables of a probability's first and last four characters, each packed in a uint32.
_HIGH_DIGITS = np.array([b"%.2f" % (n / 100) for n in range(101)]).view(np.uint32)
_LOW_DIGITS = np.array([b"%04d" % n for n in range(10_000)]).view(np.uint32)
_encode_json = msgspec.json.encode


def encode_predictions(
    predictions: Predictions, model_id: str, latency_ms: ArrayLike | None = None
) -> list[bytes]:
    """Encode one JSON object per prediction. `latency_ms` is a scalar or one value for each."""
    if not len(predictions):
        return []
    labels, templates, digit_indices = _build_templates(tuple(predictions.classes), model_id)
    numbers = np.column_stack([predictions.confidence, predictions.probabilities])
    text = templates.take(predictions.input_alarm.view(np.uint8), axis=0)
    text[:, digit_indices] = _format_probabilities(numbers)
    columns = [
        map(_encode_json, predictions.device.tolist()),
        predictions.time.astype("datetime64[us]").astype("S26").tolist(),
        labels[predictions.class_index].tolist(),
        text.view(f"S{text.shape[1]}").ravel().tolist(),
    ]
    record_format = b'{"device":%b,"time":"%bZ","label":%b,%b'
    if latency_ms is not None:
        rounded = np.broadcast_to(np.asarray(latency_ms, np.float64).round(3), len(predictions))
        columns.append(map(_encode_json, rounded.tolist()))
        record_format += b',"latency_ms":%b'
    return list(map((record_format + b"}").__mod__, zip(*columns, strict=True)))


def encode_prediction_lines(predictions: Predictions, model_id: str) -> bytes:
    """Encode `predictions` as JSON Lines."""
    return b"\n".join([*encode_predictions(predictions, model_id), b""])


@lru_cache(maxsize=16)
def _build_templates(
    classes: Sequence[str], model_id: str
) -> tuple[NDArray[np.object_], NDArray[np.uint8], Int64Array]:
    """Return the encoded labels, the templates by `input_alarm` value, and the digit indices."""
    labels = [_encode_json(name) for name in classes]
    prefixes = [b'"confidence":', b',"probabilities":{%b:' % labels[0]]
    prefixes += [b",%b:" % label for label in labels[1:]]
    ends = np.cumsum([len(prefix) + len(_PLACEHOLDER) for prefix in prefixes])
    template = _PLACEHOLDER.join([*prefixes, b'},"model":%b' % _encode_json(model_id)])
    digit_indices = (ends[:, None] + np.arange(-len(_PLACEHOLDER), 0)).ravel()
    # The shorter template is padded with a NUL, which `tolist` strips.
    templates = np.array([template + b',"input_alarm":' + flag for flag in (b"false", b"true")])
    return np.array(labels, dtype=object), templates.view(np.uint8).reshape(2, -1), digit_indices


def _format_probabilities(numbers: Float32Array) -> NDArray[np.uint8]:
    high, low = np.divmod(np.rint(numbers.astype(np.float64) * 1e6).astype(np.int32), 10_000)
    words = np.empty((*numbers.shape, 2), np.uint32)
    words[..., 0], words[..., 1] = _HIGH_DIGITS[high], _LOW_DIGITS[low]
    return words.reshape(len(numbers), -1).view(np.uint8)
