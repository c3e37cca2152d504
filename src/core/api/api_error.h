/* api_error.h: pacer's own errors, and how each codec writes one. Pure functions. */
#pragma once
#include "core/api/api.h"
#include "lib/base/buf.h"

enum code {
    CODE_INVALID_REQUEST,
    CODE_UNKNOWN_WORKFLOW,
    CODE_INPUT_TOO_LARGE,
    CODE_FORBIDDEN,
    CODE_NOT_FOUND,
    CODE_BODY_TOO_LARGE,
    CODE_UPSTREAM_UNREACHABLE,
    CODE_UPSTREAM_BROKEN,
    CODE_UPSTREAM_AUTH,
    CODE_OVERLOADED,
    CODE_TTFT_EXCEEDED,
    CODE_DEADLINE_EXCEEDED,
    CODE_STREAM_STALLED,
    CODE_COST_BUDGET_EXCEEDED,
    CODE_IDEMPOTENCY_CONFLICT,
    CODE_ANSWER_REJECTED,
    CODE_UNAUTHORIZED,
    CODE_RATE_LIMITED,
    CODE_SPEND_LIMIT_REACHED,
    CODE_RUN_BUDGET_EXCEEDED,
    CODE_ASYNC_REQUIRED,
    CODE_OUTCOME_UNKNOWN,
    CODE_JOB_CONFLICT,
    CODE_ANSWER_GONE,
    CODE_COUNT
};
/* "invalid_request" and so on. */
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
