/* How a call ends: its status, and for a failure a message that says what to change. */
#include <inttypes.h>
#include <stdio.h>

#include "call/call.h"
#include "call/item.h"
#include "call/stages/run.h"
#include "lib/base/memory.h"

enum { LONGEST_RETRY_AFTER_S = 60 };

static struct ending *own(const struct call *call) {
    return OWN(call, ending);
}

bool call_refuse(const struct call *call, struct api_error error) {
    error.message = arena_copy(call->arena, error.message);
    if (!error.message.at && memory_lacked())
        error = api_error_of(CODE_OVERLOADED, SPAN_NONE);
    int status = error.status;
    *own(call) = (struct ending){status == 504   ? CALL_TIMEOUT
                                 : status == 502 ? CALL_ERROR
                                                 : CALL_REJECTED,
                                 error, error.code, .excluded_from_slo = status < 500,
                                 .missed = call->ending.missed};
    return false;
}

bool call_fail(const struct call *call, enum code code, const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return call_refuse(call, api_error_of(code, span_of(message)));
}

bool call_lack_memory(const struct call *call) {
    return call_fail(call, CODE_OVERLOADED, "pacer is out of memory.");
}

void call_miss(const struct call *call, enum budget_key key) {
    own(call)->missed |= BUDGET_BIT(key);
}

void call_retry_after(const struct call *call, int64_t seconds) {
    own(call)->error.retry_after_s = seconds;
}

/* After a stand-in the error code stays, to say why. */
void call_end_as(const struct call *call, enum call_status status) {
    own(call)->status = status;
    if (status == CALL_CANCELLED)
        own(call)->error_code = SPAN_NONE;
    if (status == CALL_TRUNCATED)
        call_miss(call, BUDGET_TOTAL);
}

void call_conclude(const struct call *call, unsigned missed) {
    own(call)->missed |= missed;
    if (call->ending.status == CALL_CANCELLED)
        own(call)->excluded_from_slo = !call->ending.missed;
}

bool explain_identifier(const struct call *call, const char *name, struct span value) {
    if (value.len > IDENTIFIER_MAX)
        return call_fail(call, CODE_INVALID_REQUEST,
                         "%s is over the limit of %d bytes for an identifier. Shorten it.", name,
                         IDENTIFIER_MAX);
    return call_fail(call, CODE_INVALID_REQUEST,
                     "%s must be UTF-8 text without control characters, and not empty.", name);
}

static int64_t ms_between(int64_t from, int64_t to) {
    return (to - from) / NS_PER_MS;
}

void explain_limit(const struct call *call, enum budget_key key, int64_t now) {
    const struct budget *budget = call->budget;
    struct span workflow = call->caller.workflow_name;
    struct error in_app = {""};
    const struct item *item = call->http->origin;
    int64_t queued_ms = item ? item->queued_ms : 0, total_ms = budget->max_total_ms - queued_ms;
    if (call->caller.has_app_time)
        error_format(&in_app, " (%" PRId64 " of them in the app)",
                     ms_between(call->start_time, call->http->first_byte_at));
    call_miss(call, key);
    if (key == BUDGET_TOTAL && run_explain_deadline(call))
        return;
    if (key == BUDGET_TTFT)
        call_fail(call, CODE_TTFT_EXCEEDED,
                  "No first token after %" PRId64 " ms%s; max_ttft_ms of the workflow \"%.*s\" is "
                  "%" PRId64 ". Raise it, use a faster model, or set on_late: wait.",
                  ms_between(call->start_time, now), in_app.message, SPAN_ARG(workflow),
                  budget->max_ttft_ms);
    else if (key == BUDGET_ATTEMPT)
        call_fail(call, CODE_DEADLINE_EXCEEDED,
                  "The last model gave no answer in %" PRId64
                  " ms; max_attempt_ms of the workflow \"%.*s\" is %" PRId64
                  ". Raise it, or add another model.",
                  ms_between(call->attempt->started_at, now), SPAN_ARG(workflow),
                  budget->max_attempt_ms);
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
                  ms_between(call->start_time, now) - queued_ms, in_app.message,
                  call->caller.deadline_ms == total_ms
                      ? "x-pacer-deadline-ms tightens max_total_ms of"
                      : "max_total_ms limits",
                  SPAN_ARG(workflow), total_ms);
}

static void pass_error_on(const struct call *call, const struct attempt *attempt) {
    const struct upstream_error *error = &attempt->error;
    struct span code = error->code.len ? error->code : SPAN("upstream_error");
    if (attempt->api != call->api && error->class == ERROR_TOO_LONG)
        code = SPAN("context_length_exceeded"); /* by which agents know to shorten their history */
    *own(call) = (struct ending){
        CALL_ERROR,
        {.status = error->status,
         .code = code,
         .type = attempt->api == call->api ? error->type : SPAN_NONE, /* in the client's words */
         .message = error->message.len ? error->message : SPAN("The upstream reported an error.")},
        code,
        .passes_error_on = true,
        .excluded_from_slo = attempt_failed_by_caller(attempt),
        .missed = call->ending.missed};
}

static void reject_answer(const struct call *call, const struct attempt *attempt) {
    if (pipeline_breach(&attempt->pipeline).at)
        call_fail(call, CODE_ANSWER_REJECTED,
                  "The model \"%.*s\" cannot be held to all of the request's schema, and %.*s.",
                  SPAN_ARG(call_model_name(call, attempt->model)), SPAN_ARG(attempt->problem));
    else
        call_fail(
            call, CODE_ANSWER_REJECTED,
            "No model's answer passed the accept checks of the workflow \"%.*s\". The last, from "
            "\"%.*s\": %.*s. Add a stronger model, or loosen accept.",
            SPAN_ARG(call->caller.workflow_name), SPAN_ARG(call_model_name(call, attempt->model)),
            SPAN_ARG(attempt->problem));
    own(call)->status = CALL_ERROR; /* a 4xx, but not the caller's mistake */
    own(call)->excluded_from_slo = false;
}

void explain_attempt(const struct call *call, const struct attempt *attempt) {
    const struct upstream *upstream = attempt->model->upstream;
    const struct upstream_error *error = &attempt->error;
    if (attempt->outcome == OUTCOME_TIMEOUT || attempt->outcome == OUTCOME_STALLED)
        explain_limit(call, attempt->outcome == OUTCOME_STALLED ? BUDGET_STALL : BUDGET_ATTEMPT,
                      attempt->ended_at);
    else if (attempt->outcome == OUTCOME_REJECTED)
        reject_answer(call, attempt);
    else if (attempt->outcome == OUTCOME_UNREACHABLE && attempt->fetch.awaits_signer)
        call_fail(call, CODE_UPSTREAM_AUTH, "The upstream \"%s\" cannot be asked: %.*s.",
                  upstream->name, SPAN_ARG(attempt->problem));
    else if (attempt->outcome == OUTCOME_UNREACHABLE)
        call_fail(
            call, CODE_UPSTREAM_UNREACHABLE,
            "The upstream \"%s\" is unreachable: %.*s. Check its url, and that it is running.",
            upstream->name, SPAN_ARG(attempt->problem));
    else if (attempt->outcome != OUTCOME_REFUSED)
        call_fail(call, CODE_UPSTREAM_BROKEN, "The upstream \"%s\" gave no whole answer: %.*s.",
                  upstream->name, SPAN_ARG(attempt->problem));
    else if (error->class == ERROR_AUTH && !upstream->forward_auth) /* its body may quote the key */
        call_fail(call, CODE_UPSTREAM_AUTH,
                  "The upstream \"%s\" refused pacer's key (%d). Check its %s.", upstream->name,
                  error->status,
                  credential_key_name(&upstream->settings[attempt->target.replica].credential));
    else if (call->relay.committed)
        call_fail(call, CODE_UPSTREAM_BROKEN,
                  "The upstream \"%s\" reported an error in mid-answer: %.*s%s%.*s", upstream->name,
                  SPAN_ARG(error->code), error->code.len ? ": " : "", SPAN_ARG(error->message));
    else
        pass_error_on(call, attempt);
}

void explain_ineligible(const struct call *call, const struct model *model,
                        const struct ineligible *ineligible) {
    if (ineligible->code == CODE_COST_BUDGET_EXCEEDED)
        call_miss(call, BUDGET_COST);
    call_fail(call, ineligible->code, "The model \"%.*s\" cannot serve this call%s: %s.",
              SPAN_ARG(call_model_name(call, model)),
              call->budget->model_count > 1 ? ", nor can the others" : "", ineligible->why.message);
}

void explain_queue(const struct call *call, int64_t now) {
    const struct dispatch *d = &call->attempts.dispatch;
    const char *upstream = d->queue.target.model->upstream->name;
    bool for_first_token =
        call->budget->on_late == LATE_FAIL && call->streams && call->budget->max_ttft_ms != NONE;
    enum budget_key key = for_first_token ? BUDGET_TTFT : BUDGET_TOTAL;
    if (d->queue.has_forecast) {
        call_miss(call, key);
        call_fail(call, CODE_OVERLOADED,
                  "The upstream \"%s\" is full. At place %" PRId64 " in its queue after %" PRId64
                  " ms, this call cannot meet %s (%" PRId64
                  "). Try again later, or add a replica or another model.",
                  upstream, d->queue.forecast.position, ms_between(call->start_time, now),
                  budget_key_names[key],
                  for_first_token ? call->budget->max_ttft_ms : call->budget->max_total_ms);
    } else {
        call_fail(call, CODE_OVERLOADED,
                  "The upstream \"%s\" is full, and the queue has reached limits.queue (%" PRId64
                  " calls). Try again later, or raise the limit.",
                  upstream, call->config->limits.queue);
    }
    call_retry_after(call, MIN(d->queue.forecast.wait / NS_PER_S + 1, LONGEST_RETRY_AFTER_S));
}

void explain_hopeless(const struct call *call, int64_t least_wait, int64_t now) {
    call_miss(call, BUDGET_TTFT);
    call_fail(call, CODE_TTFT_EXCEEDED,
              "This call cannot meet max_ttft_ms (%" PRId64 ") of the workflow \"%.*s\": "
              "%" PRId64 " ms have passed, and no first token has lately come in under "
              "%" PRId64 " ms. Raise it, add a faster model, or set on_late: wait.",
              call->budget->max_ttft_ms, SPAN_ARG(call->caller.workflow_name),
              ms_between(call->start_time, now), least_wait / NS_PER_MS);
}
