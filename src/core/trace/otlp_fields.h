/* otlp_fields.h: the field numbers and values of OTLP's messages, from opentelemetry-proto. */
#pragma once

enum { REQUEST_RESOURCE_SPANS = 1, RESOURCE = 1, RESOURCE_ATTRIBUTES = 1, SCOPE_SPANS = 2 };
enum { SCOPE = 1, SCOPE_NAME = 1, SCOPE_VERSION = 2, SPANS = 2 };
enum { SPAN_TRACE_ID = 1, SPAN_ID = 2, SPAN_PARENT_ID = 4, SPAN_NAME = 5, SPAN_KIND = 6 };
enum { SPAN_START = 7, SPAN_END = 8, SPAN_ATTRIBUTES = 9, SPAN_EVENTS = 11, SPAN_STATUS = 15 };
enum { EVENT_TIME = 1, EVENT_NAME = 2 };
enum { STATUS_MESSAGE = 2, STATUS_CODE = 3 };
enum { PAIR_KEY = 1, PAIR_VALUE = 2 };
enum { ANY_TEXT = 1, ANY_BOOL = 2, ANY_INT = 3, ANY_REAL = 4, ANY_ARRAY = 5, ARRAY_VALUES = 1 };
enum { ANSWER_PARTIAL_SUCCESS = 1, PARTIAL_REJECTED_SPANS = 1, PARTIAL_MESSAGE = 2 };
enum { FAILURE_MESSAGE = 2 }; /* of google.rpc.Status */

enum { SPAN_KIND_INTERNAL = 1, SPAN_KIND_SERVER = 2, SPAN_KIND_CLIENT = 3, STATUS_ERROR = 2 };
