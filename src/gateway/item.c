#include "gateway/item.h"

#include <math.h>
#include <stdio.h>

#include "gateway/call.h"
#include "gateway/door.h"
#include "gateway/run_call.h"

static struct item *item_of(const struct call *call) {
    return call->request->origin;
}

/* Looked up anew for each item, so that removing a key stops its jobs. */
const struct access_key *item_find_key(const struct call *call) {
    const struct config *config = call->config;
    const struct item *item = item_of(call);
    if (!item)
        return door_find_key(config, call->request->head);
    for (size_t i = 0; i < config->key_count; i++)
        if (span_is(item->key, config->keys[i].name))
            return &config->keys[i];
    return NULL;
}

/* Nobody waits for a first token, and an outage is waited out, not papered over. */
static void make_background(struct budget *budget) {
    if (budget->job.set)
        overrides_apply(budget->job.set, budget);
    budget->class = CLASS_BACKGROUND;
    budget->on_late = LATE_WAIT;
    budget->max_ttft_ms = budget->max_first_answer_ms = NONE;
    budget->fallback_reply.text = NULL;
    budget->cache.stale_if_error_ms = NONE;
    if (budget->approval.is_required) /* or a call that needs none could get what is withheld */
        budget->cache.ttl_ms = NONE;
}

void item_set_terms(struct call *call) {
    if (item_of(call))
        make_background(&call->budget);
}

bool item_or_plain_is_allowed(struct call *call) {
    const struct budget *budget = &call->budget;
    if (!(budget->async || budget->approval.is_required) || call->counting || item_of(call))
        return true;
    return call_fail(call, CODE_ASYNC_REQUIRED,
                     "The workflow \"%.*s\" %s. Send the call again with the header \"Prefer: "
                     "respond-async\", or POST it to /pacer/jobs.",
                     SPAN_ARG(call->trace.workflow),
                     budget->approval.is_required ? "has results approved, so it runs only jobs"
                                                  : "takes this call only as a job");
}

uint64_t item_fingerprint(const struct call *call) {
    const struct overrides *set = item_of(call) ? call->budget.job.set : NULL;
    uint64_t sum = 0;
    for (uint64_t rows = set ? set->keys : 0; rows; rows &= rows - 1)
        sum += set->fingerprints[__builtin_ctzll(rows)];
    return sum;
}

static void keep_within_run(struct call *call) {
    if (!call->run)
        return;
    if (run_call_limits_cost(call)) /* or the run's cap would now pass for the workflow's */
        call->budget.max_cost_usd = NAN;
    run_call_tighten(call);
}

void item_await_sending(struct call *call) {
    struct item *item = item_of(call);
    if (!item)
        return;
    item->total_ms = call->budget.max_total_ms;
    call->budget.max_total_ms += ITEM_QUEUE_PATIENCE_MS;
    keep_within_run(call);
}

void item_note_sent(struct call *call, int64_t now) {
    struct item *item = item_of(call);
    if (!item || item->was_sent)
        return;
    item->was_sent = true;
    item->queued_ms = (now - call->zero) / NS_PER_MS;
    call->budget.max_total_ms = item->queued_ms + item->total_ms;
    keep_within_run(call);
}

static const struct upstream_error *upstream_error_of(const struct call *call) {
    return call->passes_error_on && call->attempt ? &call->attempt->error : NULL;
}

static enum setback setback_of_upstream(const struct upstream_error *error) {
    if (error_class_is_permanent(error->class) || error->forbids_retry)
        return SETBACK_NONE;
    bool is_outage = error->class == ERROR_RATE_LIMIT || error->status == 502 ||
                     error->status == 503 || error->status == 504 || error->status == 529;
    return is_outage ? SETBACK_OUTAGE : SETBACK_UNCLEAR;
}

static enum setback setback_of(const struct call *call) {
    struct span code = call->trace.error_code;
    const struct upstream_error *error = upstream_error_of(call);
    if (error)
        return setback_of_upstream(error);
    if (span_is(code, code_name(CODE_UPSTREAM_BROKEN)))
        return SETBACK_UNCLEAR;
    bool was_not_served = span_is(code, code_name(CODE_UPSTREAM_UNREACHABLE)) ||
                          span_is(code, code_name(CODE_OVERLOADED)) ||
                          span_is(code, code_name(CODE_RATE_LIMITED));
    bool ran_out_waiting = call->trace.status == CALL_TIMEOUT &&
                           (!item_of(call)->was_sent || call->plan.waiting.was_in_vain);
    return was_not_served || ran_out_waiting ? SETBACK_OUTAGE : SETBACK_NONE;
}

void item_report(struct call *call) {
    struct item *item = item_of(call);
    if (!item)
        return;
    const struct trace *trace = &call->trace;
    item->may_have_acted =
        call->facts.hosted_tools && call->attempt && call->attempt->fetch.wrote_any;
    item->setback =
        trace->error_code.len && !item->may_have_acted ? setback_of(call) : SETBACK_NONE;
    const struct upstream_error *error = upstream_error_of(call);
    item->retry_after_ms = error ? error->retry_after_ms : call->refusal.retry_after_s * 1000;
    item->request_id = trace->id;
    item->input_tokens = MAX(trace->usage.input, 0);
    item->output_tokens = MAX(trace->usage.output, 0);
    item->cost_usd = trace->attempt_count ? trace->cost_usd : 0;
    snprintf(item->error_code, sizeof item->error_code, "%.*s", SPAN_ARG(trace->error_code));
    item->config = config_hold(call->config);
    item->approval = call->budget.approval;
}

struct call *item_vet(struct worker *worker, struct http_exchange *exchange, enum route route,
                      struct span body, struct span workflow, struct applicant_terms *terms,
                      struct refusal *refusal) {
    struct call *call = call_new(worker, exchange, route);
    if (!call)
        return NULL;
    const struct trace *trace = &call->trace;
    call->body = body;
    call->trace.workflow = workflow;
    if (call_identify(call)) {
        terms_choose(call);
        make_background(&call->budget);
        *terms = (struct applicant_terms){call->key,   trace->tenant, trace->workflow, trace->user,
                                          trace->role, trace->run,    call->budget};
    }
    *refusal = call->refusal;
    return call;
}

void item_end_vetting(struct call *call) {
    if (call)
        call_free(call);
}
