"""The documented format plugin works with the documented import paths."""

import re

import msgspec
import numpy as np

from stream_tsc.serialization.mapping import FieldMapping
from stream_tsc.serialization.messages import MessageBatch
from tests.support.documentation import read_section


def test_documented_plugin_decodes_samples_and_rejects_invalid_messages():
    section = read_section("guides/data-sources.md", "Add a message format")
    plugin = {}
    exec(re.search(r"```python\n(.+?)```", section, re.DOTALL)[1], plugin)
    bodies = [msgspec.msgpack.encode({"device": "a", "ts": 1798884000, "x": 1.5}), b"\xc1"]
    messages = MessageBatch([None, None], bodies, np.arange(2), np.zeros(2, np.int64))
    samples, _, rejections = plugin["decoder"](FieldMapping(), ["x"]).decode(messages)
    assert (samples.time.tolist(), samples.values.tolist()) == ([1798884000_000000], [[1.5]])
    assert [(rejection.message_index, rejection.reason) for rejection in rejections] == [
        (1, "malformed")
    ]
