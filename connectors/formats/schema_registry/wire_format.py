"""Confluent's wire format: a zero byte, a schema id of four bytes, and then the value."""

from collections.abc import Callable
from functools import lru_cache

from stream_tsc.records.messages import Refused, Unavailable

from .client import RegistryClient, Schema

PREFIX_BYTES = 5
MAX_CACHED_SCHEMAS = 1_000


class ReaderCache[Reader]:
    """An LRU cache of the result of `build` for each schema id."""

    def __init__(
        self, registry: RegistryClient, schema_type: str, build: Callable[[Schema], Reader]
    ) -> None:
        self._registry, self._schema_type, self._build = registry, schema_type, build
        self._cached = lru_cache(MAX_CACHED_SCHEMAS)(self._build_reader_or_error)

    def get_reader(self, body: bytes) -> Reader:
        reader = self._cached(body[:PREFIX_BYTES])
        if type(reader) is str:
            raise Refused("malformed", reader)
        return reader  # type: ignore[return-value]

    def _build_reader_or_error(self, prefix: bytes) -> Reader | str:
        """Exceptions are not cached, so invalid ids cannot evict a schema."""
        if len(prefix) < PREFIX_BYTES or prefix[0]:
            raise Refused("malformed", "expected a zero byte and a schema id at the start")
        schema_id = int.from_bytes(prefix[1:], signed=True)
        # Ids are never negative, and a registry may not respond "not found" for a negative id.
        schema = self._registry.fetch_schema(schema_id) if schema_id >= 0 else None
        if schema is None:
            raise Refused("unknown_schema", f"the registry has no schema {schema_id}")
        if schema.schema_type != self._schema_type:
            return f"schema {schema_id} is {schema.schema_type[:20]}, not {self._schema_type}"
        try:
            return self._build(schema)
        except Unavailable:
            raise
        except Exception as error:  # the libraries raise many exception types for a bad schema
            return f"schema {schema_id} cannot be used: {str(error)[:200]}"
