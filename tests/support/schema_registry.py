"""A mock Schema Registry on loopback, and helpers for Avro and Protobuf messages."""

import base64
import io
import json
import random
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from threading import Event, Thread
from urllib.parse import parse_qs, unquote, urlsplit

import fastavro
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from stream_tsc.serialization.messages import MessageBatch
from tests.support.mutation import mutate_bytes

RECORD_TIMESTAMP_MS = 1_750_000_000_000


class MockRegistry(ThreadingHTTPServer):
    """`fault` overrides every response with (status, body, *headers), "hang" or "drop"."""

    def __init__(self, tls=None, login=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.login = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        self.schemas, self.subjects, self.requests = {}, {}, []
        self.fault, self.closing = None, Event()
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def register(self, schema, references=(), subject=None):
        """Register an Avro dict or list, or a FileDescriptorProto. Return the message prefix."""
        if isinstance(schema, descriptor_pb2.FileDescriptorProto):
            encoded = base64.b64encode(schema.SerializeToString()).decode()
            entry = {"schemaType": "PROTOBUF", "schema": encoded}
        else:
            entry = {"schema": json.dumps(schema)}
        if references:
            entry["references"] = [{"name": n, "subject": n, "version": 1} for n in references]
        schema_id = len(self.schemas) + 1
        self.schemas[str(schema_id)] = self.subjects[subject] = entry
        return b"\0" + schema_id.to_bytes(4)

    def build_response(self, target, login):
        if self.login and login != self.login:
            return 401, {"error_code": 401, "message": "Unauthorized"}
        url = urlsplit(target)
        match url.path.split("/")[1:]:
            case ["schemas", "ids", schema_id]:
                entry, code = self.schemas.get(schema_id), 40403
            case ["subjects", subject, "versions", "1"]:
                entry, code = self.subjects.get(unquote(subject)), 40401
            case _:
                entry, code = None, 404
        if entry is None:
            return 404, {"error_code": code, "message": "Not found"}
        if "schemaType" in entry and parse_qs(url.query).get("format") != ["serialized"]:
            return 200, entry | {"schema": 'syntax = "proto3";'}
        return 200, entry


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, fault = self.server, self.server.fault
        registry.requests.append(self.path)
        if fault == "hang":
            registry.closing.wait()
        if fault in ("hang", "drop"):
            return
        status, response, *headers = fault or registry.build_response(
            self.path, self.headers["Authorization"]
        )
        body = response if isinstance(response, bytes) else json.dumps(response).encode()
        self.send_response(status)
        for header in [("Content-Length", str(len(body))), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def make_avro_record(name="Sample", /, **types):
    fields = [{"name": field, "type": field_type} for field, field_type in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def encode_avro(schema, value):
    fastavro.schemaless_writer(buffer := io.BytesIO(), schema, value)
    return buffer.getvalue()


def parse_proto_file(text):
    return text_format.Parse(text, descriptor_pb2.FileDescriptorProto())


def format_proto_fields(*declarations):
    """Return descriptor text for declarations such as "repeated float x" or ".pkg.Type name"."""
    fields, oneofs = [], []
    for number, declaration in enumerate(declarations, 1):
        *label, field_type, name = declaration.split()
        parts = [f'name: "{name}" number: {number}']
        parts += [
            f'type_name: "{field_type}"'
            if field_type[0] == "."
            else f"type: TYPE_{field_type.upper()}"
        ]
        parts += ["label: LABEL_REPEATED" if label == ["repeated"] else "label: LABEL_OPTIONAL"]
        if label == ["optional"]:
            parts += [f"proto3_optional: true oneof_index: {len(oneofs)}"]
            oneofs += [f'oneof_decl {{ name: "_{name}" }}']
        fields += [f"field {{ {' '.join(parts)} }}"]
    return " ".join(fields + oneofs)


def build_proto_class(name, *files):
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        for path in file.dependency:
            if path.startswith("google/"):
                module = import_module(path.replace(".proto", "_pb2").replace("/", "."))
                pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def decode_to_rows(decoder, bodies):
    """Return (device, timestamp_us, *values) rows, with None for NaN, and reasons by index."""
    count = len(bodies)
    timestamps = np.full(count, RECORD_TIMESTAMP_MS)
    samples, _, rejections = decoder.decode(
        MessageBatch([b"key"] * count, bodies, np.arange(count), timestamps)
    )
    rows = [
        (samples.names[device], time, *(None if value != value else value for value in values))
        for device, time, values in zip(
            samples.device, samples.time.tolist(), samples.values.tolist(), strict=True
        )
    ]
    return rows, {item.message_index: item.reason for item in rejections}


def get_rejection(decoder, body):
    """Return the reason and detail with which `decoder` rejects `body`."""
    messages = MessageBatch([b"key"], [body], np.arange(1), np.full(1, RECORD_TIMESTAMP_MS))
    (rejection,) = decoder.decode(messages).rejections
    return rejection.reason, rejection.detail


def assert_corrupt_messages_are_isolated(decoder, valid_body):
    rng = random.Random(0)
    bodies = [item for _ in range(400) for item in (valid_body, mutate_bytes(rng, valid_body))]
    individual_results = [decode_to_rows(decoder, [body]) for body in bodies]
    rows, reasons = decode_to_rows(decoder, bodies)
    assert rows == [row for message_rows, _ in individual_results for row in message_rows]
    assert reasons == {
        index: message_reasons[0]
        for index, (_, message_reasons) in enumerate(individual_results)
        if message_reasons
    }
    assert reasons
    assert all(index % 2 for index in reasons)
