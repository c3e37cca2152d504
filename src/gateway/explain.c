#include <inttypes.h>

#include "gateway/call.h"

static int64_t ms_between(int64_t from, int64_t to) {
    return (to - from) / NS_PER_MS;
}

void explain_limit(struct call *call, enum budget_key key, int64_t now) {
    const struct budget *budget = &call->budget;
    struct span workflow = call->trace.workflow;
    struct error in_app = {""};
    if (call->has_app_time)
        error_format(&in_app, " (%" PRId64 " of them in the app)",
                     ms_between(call->zero, call->request->first_byte_at));
    call->trace.missed |= BUDGET_BIT(key);
    if (key == BUDGET_TTFT)
        call_fail(call, CODE_TTFT_EXCEEDED,
                  "No first token after %" PRId64 " ms%s; max_ttft_ms of the workflow \"%.*s\" is "
                  "%" PRId64 ". Raise it, use a faster model, or set on_late: wait.",
                  ms_between(call->zero, now), in_app.message, SPAN_ARG(workflow),
                  budget->max_ttft_ms);
    else if (key == BUDGET_STALL)
        call_fail(call, CODE_STREAM_STALLED,
                  "The stream was silent for %" PRId64 " ms; max_stall_ms of the workflow \"%.*s\" "
                  "is %" PRId64 ". Raise it if this model pauses for that long.",
                  ms_between(call->attempt->quiet_since, now), SPAN_ARG(workflow),
                  budget->max_stall_ms);
    else
        call_fail(call, CODE_DEADLINE_EXCEEDED,
                  "The answer was not complete after %" PRId64 " ms%s; %s the workflow \"%.*s\" to "
                  "%" PRId64 " ms. Allow more time, or ask for fewer tokens.",
                  ms_between(call->zero, now), in_app.message,
                  call->deadline_from_header ? "x-pacer-deadline-ms tightens max_total_ms of"
                                             : "max_total_ms limits",
                  SPAN_ARG(workflow), budget->max_total_ms);
}

static bool is_callers_doing(const struct attempt *attempt) {
    switch (attempt->error.class) {
    case ERROR_CALLER:
    case ERROR_TOO_LONG:
        return true;
    case ERROR_AUTH:
        return attempt->model->upstream->forward_auth;
    case ERROR_NOT_FOUND:
        return !attempt->model->name || attempt->call->facts.pinned;
    default:
        return false;
    }
}

static void pass_error_on(struct call *call, const struct attempt *attempt) {
    const struct upstream_error *error = &attempt->error;
    struct span code = error->code.len ? error->code : SPAN("upstream_error");
    call->passes_error_on = true;
    call->refusal = (struct refusal){
        .status = error->status,
        .code = code,
        .type = error->type,
        .message = error->message.len ? error->message : SPAN("The upstream reported an error.")};
    call->trace.status = CALL_ERROR;
    call->trace.error_code = code;
    call->trace.counted_apart = is_callers_doing(attempt);
}

void explain_attempt(struct call *call, const struct attempt *attempt) {
    const struct upstream *upstream = attempt->model->upstream;
    const struct upstream_error *error = &attempt->error;
    if (attempt->outcome == OUTCOME_UNREACHABLE)
        call_fail(
            call, CODE_UPSTREAM_UNREACHABLE,
            "The upstream \"%s\" is unreachable: %.*s. Check its url, and that it is running.",
            upstream->name, SPAN_ARG(attempt->problem));
    else if (attempt->outcome != OUTCOME_REFUSED)
        call_fail(call, CODE_UPSTREAM_BROKEN, "The upstream \"%s\" gave no whole answer: %.*s.",
                  upstream->name, SPAN_ARG(attempt->problem));
    else if (error->class == ERROR_AUTH && !upstream->forward_auth) /* its body may quote the key */
        call_fail(call, CODE_UPSTREAM_AUTH,
                  "The upstream \"%s\" refused pacer's key (%d). Check its api_key.",
                  upstream->name, error->status);
    else if (call->trace.content_sent)
        call_fail(call, CODE_UPSTREAM_BROKEN,
                  "The upstream \"%s\" reported an error in mid-answer: %.*s%s%.*s", upstream->name,
                  SPAN_ARG(error->code), error->code.len ? ": " : "", SPAN_ARG(error->message));
    else
        pass_error_on(call, attempt);
}
