"""An app's OpenTelemetry spans, written and read with the official opentelemetry-proto package."""

import base64
import gzip
import json
import os
import re
import time

from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

PATH = "/pacer/otlp/v1/traces"
PROTOBUF = {"content-type": "application/x-protobuf"}


def pairs(attributes):
    return [
        KeyValue(key=key, value=AnyValue(string_value=text)) for key, text in attributes.items()
    ]


class Trace:
    def __init__(self):
        self.id = os.urandom(16).hex()
        self.header = {"traceparent": f"00-{self.id}-{os.urandom(8).hex()}-01"}

    def span(self, name, attributes, ms=1, failed=False, **fields):
        """One that ends now."""
        end = time.time_ns()
        usual = {"trace_id": bytes.fromhex(self.id), "span_id": os.urandom(8), "name": name}
        usual |= {"start_time_unix_nano": end - ms * 10**6, "end_time_unix_nano": end}
        status = Status(code=Status.STATUS_CODE_ERROR, message="canary") if failed else None
        return Span(**usual | fields, attributes=pairs(attributes), status=status)

    def tool(self, name, ms=1, more=None, **fields):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        attributes |= {"gen_ai.tool.call.arguments": '{"city": "canary"}'} | (more or {})
        return self.span(f"execute_tool {name}", attributes, ms, **fields)


def export_request(spans, resource=None):
    scope = {"scope": {"name": "app"}, "spans": spans}
    whole = {"resource": {"attributes": pairs(resource or {})}, "scope_spans": [scope]}
    return ExportTraceServiceRequest(resource_spans=[whole])


def as_json(request):
    """OTLP differs from protobuf's own mapping: ids are in hex, and enums are numbers."""
    text = MessageToJson(request, use_integers_for_enums=True)
    ids = r'(?<=Id": ")[^"]+'
    return json.loads(re.sub(ids, lambda found: base64.b64decode(found[0]).hex(), text))


def post(gateway, spans, headers=None, form="protobuf", resource=None):
    request, own = export_request(spans, resource), {}
    if "json" in form:
        body = json.dumps(as_json(request)).encode()
    elif "mapped" in form:
        body = MessageToJson(request, preserving_proto_field_name=True).encode()
    else:
        body, own = request.SerializeToString(), dict(PROTOBUF)
    if "gzip" in form:
        body, own = gzip.compress(body), own | {"content-encoding": "gzip"}
    return gateway.request("POST", PATH, body, own | (headers or {}))


def send(gateway, *spans, **options):
    response = post(gateway, spans, **options)
    assert response.status == 200 and response.body in (b"", b"{}"), response
