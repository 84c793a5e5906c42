"""Telegraf's JSON serializer: `data_format = "json"` in an output plugin.

A message is one metric, `{"name": ..., "tags": {...}, "fields": {...}, "timestamp": ...}`, or a
batch, `{"metrics": [...]}`. Channels are read from `fields`. The device is the tag `device`, or
else the record's key; `device = "tags.NAME"` selects another tag. In a batch, metrics with none of
the channels are skipped, and `only = {name = "imu"}` selects one measurement.

The time is `timestamp`, in s, ms, us or ns, or as RFC 3339. Telegraf writes whole seconds unless
`json_timestamp_units` is "1ms", "1us" or "1ns". Above one sample a second, set that, or else
`order = "arrival"`.
"""

from collections.abc import Sequence

from stream_tsc.serialization.decoding.json_decoder import JsonDecoder
from stream_tsc.serialization.mapping import FieldMapping
from stream_tsc.serialization.messages import Decoder


def create_decoder(mapping: FieldMapping, channels: Sequence[str]) -> Decoder:
    defaults = mapping.with_defaults(
        samples="metrics", channels_in="fields", device="tags.device", time="timestamp"
    )
    return JsonDecoder(channels, defaults)
