"""The records of NAME.dead: each rejected message's reason, offset and excerpt."""

from collections.abc import Sequence

import msgspec

from stream_tsc.serialization.messages import MessageBatch, Rejection

# An untruncated dead letter could exceed the broker's size limit and block the partition.
MAX_EXCERPT_BYTES = 1024


def encode_dead_letters(
    topic: str, partition: int, messages: MessageBatch, rejections: Sequence[Rejection]
) -> list[bytes]:
    return [
        msgspec.json.encode(
            {
                "reason": reason,
                "detail": detail[:MAX_EXCERPT_BYTES],
                "topic": topic,
                "partition": partition,
                "offset": int(messages.offsets[index]),
                "key": _format_excerpt(messages.keys[index]),
                "payload": _format_excerpt(messages.values[index]),
                "payload_bytes": len(messages.values[index] or b""),
            }
        )
        for index, reason, detail in rejections
    ]


def _format_excerpt(data: bytes | None) -> str | None:
    return None if data is None else data[:MAX_EXCERPT_BYTES].decode(errors="backslashreplace")
