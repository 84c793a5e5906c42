"""User-facing exceptions. The command line prints their message without a traceback."""


class StreamTscError(Exception):
    """Base class of errors that the user can correct. The message describes the cause."""


class InputError(StreamTscError, ValueError):
    """A file, array or setting is invalid."""
