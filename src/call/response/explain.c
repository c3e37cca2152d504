#include <inttypes.h>

#include "call/call.h"
#include "call/item.h"
#include "call/stages/run_call.h"

static int64_t ms_between(int64_t from, int64_t to) {
    return (to - from) / NS_PER_MS;
}

void explain_limit(struct call *call, enum budget_key key, int64_t now) {
    const struct budget *budget = &call->budget;
    struct span workflow = call->trace.workflow;
    struct error in_app = {""};
    const struct item *item = call->request->origin;
    int64_t queued_ms = item ? item->queued_ms : 0, total_ms = budget->max_total_ms - queued_ms;
    if (call->has_app_time)
        error_format(&in_app, " (%" PRId64 " of them in the app)",
                     ms_between(call->start_time, call->request->first_byte_at));
    call->trace.missed |= BUDGET_BIT(key);
    if (key == BUDGET_TOTAL && call->run && run_call_explain_deadline(call))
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
                  call->deadline_ms == total_ms ? "x-pacer-deadline-ms tightens max_total_ms of"
                                                : "max_total_ms limits",
                  SPAN_ARG(workflow), total_ms);
}

static void pass_error_on(struct call *call, const struct attempt *attempt) {
    const struct upstream_error *error = &attempt->error;
    struct span code = error->code.len ? error->code : SPAN("upstream_error");
    call->passes_error_on = true;
    call->api_error = (struct api_error){
        .status = error->status,
        .code = code,
        .type = error->type,
        .message = error->message.len ? error->message : SPAN("The upstream reported an error.")};
    call->trace.status = CALL_ERROR;
    call->trace.error_code = code;
    call->trace.excluded_from_slo = attempt_failed_by_caller(attempt);
}

static void reject_answer(struct call *call, const struct attempt *attempt) {
    call_fail(call, CODE_ANSWER_REJECTED,
              "No model's answer passed the accept checks of the workflow \"%.*s\". The last, from "
              "\"%.*s\": %.*s. Add a stronger model, or loosen accept.",
              SPAN_ARG(call->trace.workflow), SPAN_ARG(call->trace.model),
              SPAN_ARG(attempt->problem));
    call->trace.status = CALL_ERROR; /* a 4xx, but not the caller's mistake */
    call->trace.excluded_from_slo = false;
}

void explain_attempt(struct call *call, const struct attempt *attempt) {
    const struct upstream *upstream = attempt->model->upstream;
    const struct upstream_error *error = &attempt->error;
    if (attempt->outcome == OUTCOME_TIMEOUT || attempt->outcome == OUTCOME_STALLED)
        explain_limit(call, attempt->outcome == OUTCOME_STALLED ? BUDGET_STALL : BUDGET_ATTEMPT,
                      attempt->ended_at);
    else if (attempt->outcome == OUTCOME_REJECTED)
        reject_answer(call, attempt);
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
                  "The upstream \"%s\" refused pacer's key (%d). Check its api_key.",
                  upstream->name, error->status);
    else if (call->committed)
        call_fail(call, CODE_UPSTREAM_BROKEN,
                  "The upstream \"%s\" reported an error in mid-answer: %.*s%s%.*s", upstream->name,
                  SPAN_ARG(error->code), error->code.len ? ": " : "", SPAN_ARG(error->message));
    else
        pass_error_on(call, attempt);
}

void explain_ineligible(struct call *call, const struct model *model,
                        const struct ineligible *ineligible) {
    if (ineligible->code == CODE_COST_BUDGET_EXCEEDED)
        call->trace.missed |= BUDGET_BIT(BUDGET_COST);
    call_fail(call, ineligible->code, "The model \"%.*s\" cannot serve this call%s: %s.",
              SPAN_ARG(call_model_name(call, model)),
              call->budget.model_count > 1 ? ", nor can the others" : "", ineligible->why.message);
}

void explain_queue(struct call *call, int64_t now) {
    const struct waiting *waiting = &call->plan.waiting;
    const char *upstream = waiting->target.model->upstream->name;
    bool for_first_token = call->budget.on_late == LATE_FAIL && call->trace.upstream_stream &&
                           call->budget.max_ttft_ms != NONE;
    enum budget_key key = for_first_token ? BUDGET_TTFT : BUDGET_TOTAL;
    if (waiting->has_forecast) {
        call->trace.missed |= BUDGET_BIT(key);
        call_fail(call, CODE_OVERLOADED,
                  "The upstream \"%s\" is full. At place %" PRId64 " in its queue after %" PRId64
                  " ms, this call cannot meet %s (%" PRId64
                  "). Try again later, or add a replica or another model.",
                  upstream, waiting->position, ms_between(call->start_time, now),
                  budget_key_names[key],
                  for_first_token ? call->budget.max_ttft_ms : call->budget.max_total_ms);
    } else {
        call_fail(call, CODE_OVERLOADED,
                  "The upstream \"%s\" is full, and the queue has reached limits.queue (%" PRId64
                  " calls). Try again later, or raise the limit.",
                  upstream, call->config->limits.queue);
    }
    call->api_error.retry_after_s = waiting->retry_after_s;
}
