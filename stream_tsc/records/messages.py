"""The exceptions that a message format plugin raises."""

from stream_tsc.errors import StreamTscError


class Refused(Exception):
    """Raised by a parser to reject one message, which becomes a dead letter.

    Parameters
    ----------
    reason
        A low-cardinality code such as "malformed", used as a metric label.
    detail
        A description of the error, for the dead letter.
    """

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


class Unavailable(StreamTscError):
    """A dependency of the decoder is unavailable. The caller retries the same batch later."""
