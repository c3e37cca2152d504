/* api_error.h: pacer's own errors, and how each codec writes one. Pure functions. */
#pragma once
#include "core/api/api.h"
#include "lib/base/buf.h"

/* Each with its name and its HTTP status. */
#define CODES(X)                                                                                   \
    X(CODE_INVALID_REQUEST, "invalid_request", 400)                                                \
    X(CODE_UNKNOWN_WORKFLOW, "unknown_workflow", 400)                                              \
    X(CODE_INPUT_TOO_LARGE, "input_too_large", 400)                                                \
    X(CODE_FORBIDDEN, "forbidden", 403)                                                            \
    X(CODE_NOT_FOUND, "not_found", 404)                                                            \
    X(CODE_BODY_TOO_LARGE, "body_too_large", 413)                                                  \
    X(CODE_UPSTREAM_UNREACHABLE, "upstream_unreachable", 502)                                      \
    X(CODE_UPSTREAM_BROKEN, "upstream_broken", 502)                                                \
    X(CODE_UPSTREAM_AUTH, "upstream_auth", 502)                                                    \
    X(CODE_OVERLOADED, "overloaded", 503)                                                          \
    X(CODE_TTFT_EXCEEDED, "ttft_exceeded", 504)                                                    \
    X(CODE_DEADLINE_EXCEEDED, "deadline_exceeded", 504)                                            \
    X(CODE_STREAM_STALLED, "stream_stalled", 504)                                                  \
    X(CODE_COST_BUDGET_EXCEEDED, "cost_budget_exceeded", 400)                                      \
    X(CODE_IDEMPOTENCY_CONFLICT, "idempotency_conflict", 422)                                      \
    X(CODE_ANSWER_REJECTED, "answer_rejected", 422)                                                \
    X(CODE_UNAUTHORIZED, "unauthorized", 401)                                                      \
    X(CODE_RATE_LIMITED, "rate_limited", 429)                                                      \
    X(CODE_SPEND_LIMIT_REACHED, "spend_limit_reached", 429)                                        \
    X(CODE_RUN_BUDGET_EXCEEDED, "run_budget_exceeded", 400)                                        \
    X(CODE_ASYNC_REQUIRED, "async_required", 400)                                                  \
    X(CODE_OUTCOME_UNKNOWN, "outcome_unknown", 502)                                                \
    X(CODE_JOB_CONFLICT, "job_conflict", 409)                                                      \
    X(CODE_ANSWER_GONE, "answer_gone", 409)

#define AS_CODE(code, name, status) code,
enum code { CODES(AS_CODE) CODE_COUNT };
const char *code_name(enum code code);
/* CODE_INVALID_REQUEST for any other name. */
enum code code_named(struct span name);

struct api_error {
    int status;
    struct span code, message;
    struct span type;      /* absent to derive it from the status */
    int64_t retry_after_s; /* for overloaded and rate_limited; 0 means 1 */
};

struct api_error api_error_of(enum code code, struct span message);
/* A whole error body, in the API's layout. */
void api_error_write_body(struct buf *out, enum api api, const struct api_error *api_error,
                          struct span request_id);
/* The one frame on which every SDK's stream raises. */
void api_error_write_frame(struct buf *out, enum api api, const struct api_error *api_error,
                           int64_t sequence);

/* For a codec's write_error. The last leaves the member "error" open. */
void api_error_write_openai(struct buf *out, const struct api_error *error, bool is_body,
                            struct span request_id);
const char *api_error_openai_type(int status);
void api_error_open(struct buf *out, const struct api_error *error, const char *usual_type);
