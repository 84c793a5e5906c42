"""Decoder discovery by format name.

A format registers a callable `(mapping, channels) -> Decoder` in the entry point group
`stream_tsc.formats`.
"""

from collections.abc import Sequence
from importlib.metadata import entry_points

from stream_tsc.errors import InputError
from stream_tsc.serialization.decoding.json_decoder import JsonDecoder
from stream_tsc.serialization.mapping import FieldMapping
from stream_tsc.serialization.messages import Decoder

FORMAT_ENTRY_POINT_GROUP = "stream_tsc.formats"


def load_decoder(mapping: FieldMapping, channels: Sequence[str]) -> Decoder:
    """Create the decoder of `mapping.format` for the model's `channels`."""
    if mapping.format == "json":
        return JsonDecoder(channels, mapping)
    installed = entry_points(group=FORMAT_ENTRY_POINT_GROUP)
    if mapping.format not in installed.names:
        choices = ", ".join(["json", *sorted(installed.names)])
        raise InputError(f"unknown format {mapping.format!r}; choose from: {choices}")
    return installed[mapping.format].load()(mapping, channels)
