"""A client of Confluent's Schema Registry API.

A message is rejected only if the registry still reports its schema as not found after a grace
period. Any other failure is an outage or a configuration error, and the messages are retried.
"""

import ssl
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from stream_tsc.errors import InputError
from stream_tsc.kafka.config import LOOPBACK_HOSTS
from stream_tsc.kafka.http_client import send_request
from stream_tsc.records.messages import Unavailable
from stream_tsc.serialization.mapping import FieldMapping
from stream_tsc.serialization.messages import DecoderPendingError

from .missing_schemas import GRACE_PERIOD_SECONDS, MissingSchemaTracker

SCHEMA_NOT_FOUND = 40403
MAX_RESPONSE_BYTES = 16 << 20
HEADERS = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
BACKOFF_SECONDS = 1.0  # after a failure, a "not found" response or a burst of unknown ids
UNKNOWN_ID_BURST_SIZE, MAX_UNKNOWN_IDS = 50, 100_000
UNKNOWN_ID_TTL_SECONDS = 10.0


class SchemaReference(msgspec.Struct, frozen=True):
    name: str
    subject: str
    version: int


class Schema(msgspec.Struct):
    text: str = msgspec.field(name="schema")
    schema_type: str = msgspec.field(name="schemaType", default="AVRO")
    references: list[SchemaReference] | None = None


class _ErrorResponse(msgspec.Struct):
    error_code: int


class RegistryClient:
    def __init__(self, mapping: FieldMapping, serialized: bool = False) -> None:
        """With `serialized`, request Protobuf schemas as descriptors instead of source text."""
        self._mapping = mapping
        self._format = "format=serialized" if serialized else ""
        try:
            url = urlsplit(mapping.registry_url or "")
            host, _ = url.hostname, url.port  # `port` raises if it is invalid
        except ValueError:
            host = None
        if not host:
            raise InputError(f"{mapping.format} needs a registry_url such as https://HOST:8081")
        if bool(mapping.registry_username) != bool(mapping.registry_password_file):
            raise InputError("registry_username and registry_password_file must be set together")
        if mapping.registry_username and url.scheme == "http" and host not in LOOPBACK_HOSTS:
            raise InputError("registry_url must be https:// when registry_username is set")
        self._base_url, self._is_https = url.geturl().rstrip("/"), url.scheme == "https"
        self._load_credentials()  # fail at startup if a file is unreadable
        self._unknown_ids: set[int] = set()
        self._missing_schemas = MissingSchemaTracker()
        self._retry_times: dict[int, float] = {}  # of the ids in their grace period
        self._miss_count = 0
        self._cache_expiry = self._backoff_end = 0.0
        self._backoff_reason, self._backoff_error_type = "", Unavailable

    def fetch_schema(self, schema_id: int) -> Schema | None:
        """Return None if `schema_id` is confirmed missing; raise `Unavailable` until then."""
        if monotonic() > self._cache_expiry or len(self._unknown_ids) >= MAX_UNKNOWN_IDS:
            self._unknown_ids.clear()
            self._miss_count = 0
        if schema_id in self._unknown_ids:
            return None
        if monotonic() < self._retry_times.get(schema_id, 0):
            raise _create_pending_error(schema_id)
        if self._miss_count >= UNKNOWN_ID_BURST_SIZE:
            self._miss_count = 0
            reason = "too many unknown schema ids; rate limiting registry lookups"
            raise self.start_backoff(reason, error_type=DecoderPendingError)
        status, response = self._request_path(f"/schemas/ids/{schema_id}", self._format)
        failure = _try_decode_json(response, _ErrorResponse) if status == 404 else None
        if failure is None or failure.error_code != SCHEMA_NOT_FOUND:
            schema = self._parse_schema(status, response, f"schema {schema_id}")
            self._missing_schemas.record_found(schema_id)
            return schema
        now = monotonic()
        if not self._missing_schemas.confirm_missing(schema_id, now):
            self._retry_times = {key: time for key, time in self._retry_times.items() if time > now}
            self._retry_times[schema_id] = now + BACKOFF_SECONDS
            raise _create_pending_error(schema_id)
        if not self._unknown_ids:
            self._cache_expiry = monotonic() + UNKNOWN_ID_TTL_SECONDS
        self._unknown_ids.add(schema_id)
        self._miss_count += 1
        return None

    def fetch_references(self, schema: Schema) -> dict[SchemaReference, Schema]:
        """Return the transitive references of `schema`, dependencies first."""
        resolved: dict[SchemaReference, Schema] = {}
        seen: set[SchemaReference] = set()

        def visit_references(referrer: Schema) -> None:
            for reference in referrer.references or ():
                if reference not in seen:
                    seen.add(reference)
                    subject = quote(reference.subject, safe="")
                    path = f"/subjects/{subject}/versions/{reference.version}"
                    response = self._request_path(path, "deleted=true", self._format)
                    target = self._parse_schema(
                        *response, f"version {reference.version} of {reference.subject!r}"
                    )
                    visit_references(target)
                    resolved[reference] = target

        visit_references(schema)
        return resolved

    def start_backoff(
        self, reason: str, extra_seconds: float = 0, error_type: type[Unavailable] = Unavailable
    ) -> Unavailable:
        self._backoff_end = monotonic() + BACKOFF_SECONDS + extra_seconds
        # The unknown ids of a deferred batch must stay cached until it is retried.
        self._cache_expiry = self._backoff_end + UNKNOWN_ID_TTL_SECONDS
        self._backoff_reason, self._backoff_error_type = reason, error_type
        return error_type(reason)

    def _parse_schema(self, status: int, response: bytes, description: str) -> Schema:
        """Errors exclude the response, which may echo the password."""
        if status == 200 and (schema := _try_decode_json(response, Schema)):
            return schema
        if status in (401, 403):
            hint = "check registry_username, registry_password_file and the account's permissions"
        elif status in (408, 429) or status >= 500:
            hint = "the registry is unavailable"
        else:
            hint = "check that registry_url is the registry's base URL"
        raise self.start_backoff(
            f"the schema registry did not return {description} (HTTP {status}); {hint}"
        )

    def _request_path(self, path: str, *options: str) -> tuple[int, bytes]:
        """Return the status and body of a GET request. Raise `Unavailable` during a backoff."""
        if (start_time := monotonic()) < self._backoff_end:
            raise self._backoff_error_type(self._backoff_reason)
        url = f"{self._base_url}{path}?{'&'.join(filter(None, options))}".removesuffix("?")
        try:
            return send_request(url, HEADERS, *self._load_credentials(), MAX_RESPONSE_BYTES)
        except (OSError, InputError) as error:
            # Back off longer after a slow failure, so that retries do not starve other partitions.
            reason = f"cannot reach the schema registry: {error}"
            raise self.start_backoff(reason, 2 * (monotonic() - start_time)) from None

    def _load_credentials(self) -> tuple[bytes | None, ssl.SSLContext | None]:
        """Reread the password and CA files, so that they can be rotated without a restart."""
        mapping, credentials = self._mapping, None
        if mapping.registry_password_file:
            try:
                password = Path(mapping.registry_password_file).read_bytes().rstrip(b"\r\n")
            except OSError as error:
                raise InputError(f"cannot read registry_password_file: {error.strerror}") from None
            credentials = f"{mapping.registry_username}:".encode() + password
        if not self._is_https:
            return credentials, None
        try:
            return credentials, ssl.create_default_context(cafile=mapping.registry_ca_file)
        except OSError as error:
            raise InputError(f"cannot load registry_ca_file as PEM: {error.strerror}") from None


def _create_pending_error(schema_id: int) -> DecoderPendingError:
    return DecoderPendingError(
        f"the schema registry has no schema {schema_id} (error {SCHEMA_NOT_FOUND}); retrying for "
        f"up to {GRACE_PERIOD_SECONDS:g} s in case of replication lag"
    )


def _try_decode_json(response: bytes, response_type: type) -> Any:
    try:
        return msgspec.json.decode(response, type=response_type)
    except ValueError, RecursionError:
        return None
