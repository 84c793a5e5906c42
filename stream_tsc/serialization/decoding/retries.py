"""Blocking retries, for commands that have no other work while a decoder is pending."""

from time import sleep

from stream_tsc.serialization.messages import (
    DecodedBatch,
    Decoder,
    DecoderPendingError,
    MessageBatch,
)

RETRY_INTERVAL_SECONDS = 0.25


def decode_with_retries(decoder: Decoder, messages: MessageBatch) -> DecodedBatch:
    """Retry on `DecoderPendingError`. An outage propagates, since it may never end."""
    while True:
        try:
            return decoder.decode(messages)
        except DecoderPendingError:
            sleep(RETRY_INTERVAL_SECONDS)
