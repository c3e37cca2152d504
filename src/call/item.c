#include "call/item.h"

#include <math.h>
#include <stdio.h>

#include "call/call.h"
#include "services/auth/auth.h"

static struct item *item_of(const struct call *call) {
    return call->http->origin;
}

/* It gives the job no right over other tenants' state that its own key lacked. */
static const struct access_key *make_substitute_key(const struct call *call,
                                                    const struct item *item) {
    struct access_key *key = arena_alloc(call->arena, sizeof *key);
    struct span tenant = http_header(call->http->head, "x-pacer-tenant");
    if (key)
        *key = (struct access_key){
            .name = arena_copy(call->arena, item->key.len ? item->key : SPAN("resumed")).at,
            .tenant = item->is_bound ? arena_copy(call->arena, tenant).at : NULL};
    if (key)
        key->id = key->name;
    return call->arena->failed ? NULL : key;
}

/* Looked up anew for each item, so that removing a key pauses its jobs. */
const struct access_key *item_find_key(const struct call *call) {
    const struct item *item = item_of(call);
    const struct auth *auth = &call->state->auth;
    if (!item)
        return auth_identify(auth, call->http->head, call->arena);
    if (item->outlives_key && !auth_is_open(auth))
        return make_substitute_key(call, item);
    return auth_key_with_id(auth, item->key, call->arena);
}

static int64_t settings_of(const struct call *call) {
    const struct workflow *workflow = call->caller.workflow;
    const struct overrides *set = workflow->budget.job.set;
    uint64_t sum = workflow_fingerprint(workflow, 0);
    for (size_t i = 0; i < workflow->rule_count; i++)
        sum = sum * 31 + workflow_fingerprint(workflow, UINT64_C(1) << i);
    for (uint64_t rows = set ? set->keys : 0; rows; rows &= rows - 1)
        sum += set->fingerprints[__builtin_ctzll(rows)];
    for (size_t i = 0; !workflow->budget.model_count && i < call->config->model_count; i++)
        sum += call->config->models[i].fingerprint;
    return (int64_t)(sum >> 1);
}

void item_adjust_budget(const struct call *call, struct budget *budget) {
    if (!item_of(call))
        return;
    item_of(call)->has_options = true;
    budget_make_background(budget);
}

/* Its name would go to the upstream as it stands, where it means nothing or another model. */
static bool has_lost_model(const struct call *call) {
    if (!item_of(call)->names_model || call->budget->model_count ||
        config_model(call->config, call->request.model))
        return false;
    const struct workflow *named = config_workflow(call->config, call->request.model);
    return !named || named == call->caller.workflow;
}

static bool refuse_for_room(const struct call *call) {
    return call_refuse(
        call,
        (struct api_error){
            .status = 429,
            .code = SPAN("job_storage_full"),
            .message = SPAN("There is no room for this item's result under limits.job_storage.")});
}

bool item_or_plain_is_allowed(const struct call *call) {
    const struct budget *budget = call->budget;
    if (item_of(call) && item_of(call)->lacks_room)
        return refuse_for_room(call);
    if (item_of(call))
        return !has_lost_model(call) ||
               call_fail(call, CODE_NOT_FOUND,
                         "\"%.*s\" no longer names a model. Put it back in the configuration.",
                         SPAN_ARG(call->request.model));
    if (!(budget->async || budget->approval.is_required) || call->counting)
        return true;
    return call_fail(call, CODE_ASYNC_REQUIRED,
                     "The workflow \"%.*s\" %s. Send the call again with the header \"Prefer: "
                     "respond-async\", or POST it to /pacer/jobs.",
                     SPAN_ARG(call->caller.workflow_name),
                     budget->approval.is_required ? "has results approved, so it runs only jobs"
                                                  : "takes this call only as a job");
}

bool item_may_ask_flex(const struct call *call, const struct model *model, enum api api) {
    static const unsigned apis =
        API_BIT(API_CHAT) | API_BIT(API_RESPONSES) | API_BIT(API_GEMINI) | API_BIT(API_CONVERSE);
    enum kind kind = model->upstream->kind;
    return item_of(call) && call->request.facts.extras.service.tier == SERVICE_UNSAID &&
           apis & API_BIT(api) && !kind_traits[kind].is_engine && kind != KIND_VERTEX;
}

uint64_t item_fingerprint(const struct call *call) {
    const struct overrides *set = item_of(call) ? call->budget->job.set : NULL;
    uint64_t sum = 0;
    for (uint64_t rows = set ? set->keys : 0; rows; rows &= rows - 1)
        sum += set->fingerprints[__builtin_ctzll(rows)];
    return sum;
}

void item_await_sending(const struct call *call) {
    struct item *item = item_of(call);
    if (!item)
        return;
    item->total_ms = call->budget->max_total_ms;
    call_budget_limit(call, item->total_ms + ITEM_QUEUE_TIMEOUT_MS);
}

void item_note_sent(const struct call *call, int64_t now) {
    struct item *item = item_of(call);
    if (item)
        item->awaits_retry = false;
    if (!item || item->was_sent)
        return;
    item->was_sent = true;
    item->queued_ms = (now - call->start_time) / NS_PER_MS;
    call_budget_limit(call, item->queued_ms + item->total_ms);
}

void item_note_waiting(const struct call *call) {
    struct item *item = item_of(call);
    if (!item || !call->attempt || call->attempt->outcome == OUTCOME_PREEMPTED)
        return;
    item->awaits_retry = true;
    if (http_exchange_is_draining(call->exchange) && !http_exchange_is_gone(call->exchange))
        http_exchange_abort(call->exchange);
}

static const struct upstream_error *upstream_error_of(const struct call *call) {
    return call->ending.passes_error_on && call->attempt ? &call->attempt->error : NULL;
}

struct diagnosis {
    enum setback setback;
    bool may_be_cause;
};
static const struct diagnosis own_fault = {.setback = SETBACK_NONE},
                              outage = {.setback = SETBACK_OUTAGE},
                              unclear = {.setback = SETBACK_UNCLEAR, .may_be_cause = true};

static bool ended_with(const struct call *call, enum code code) {
    return !call->ending.passes_error_on && span_is(call->ending.error_code, code_name(code));
}

/* For what is the item's fault unless a reload has brought it about. */
static struct diagnosis judge_settings(const struct call *call) {
    return settings_of(call) == item_of(call)->settings
               ? own_fault
               : (struct diagnosis){.setback = SETBACK_OUTAGE, .may_be_cause = true};
}

/* A backup was too small or too weak for it, while the model before was out of service. */
static struct diagnosis judge_last_resort(const struct call *call) {
    static const char *const not_failures[] = {"ok",       "lost",    "preempted",
                                               "rejected", "refused", "context_too_long"};
    for (size_t i = 0; i < call->records.count; i++) {
        const struct attempt_record *record = &call->records.at[i];
        if (record->model != call->attempt->model &&
            span_index(span_of(record->outcome), not_failures, COUNT(not_failures)) == NONE)
            return (struct diagnosis){.setback = SETBACK_UNCLEAR};
    }
    struct diagnosis diagnosis = judge_settings(call);
    return diagnosis.may_be_cause ? unclear : diagnosis;
}

static struct diagnosis judge_upstream_error(const struct attempt *attempt) {
    const struct upstream_error *error = &attempt->error;
    int status = error->status;
    if (error->class == ERROR_POLICY)
        return own_fault;
    if (attempt_failed_by_caller(attempt))
        return error->class == ERROR_TOO_LONG ? judge_last_resort(attempt->call)
                                              : judge_settings(attempt->call);
    if (error->class == ERROR_AUTH) /* a firewall says 403 to a body that it dislikes */
        return (struct diagnosis){.setback = SETBACK_OUTAGE, .may_be_cause = status == 403};
    bool is_outage = error->class == ERROR_RATE_LIMIT || error->class == ERROR_QUOTA ||
                     error->class == ERROR_NOT_FOUND || (status >= 502 && status <= 504) ||
                     status == 529;
    return is_outage ? outage : unclear;
}

static struct diagnosis judge_timeout(const struct call *call) {
    const struct item *item = item_of(call);
    if (call->run.limit.at)
        return own_fault;
    if (!item->was_sent || call->attempts.ended_in_queue)
        return outage;
    bool was_too_long =
        ended_with(call, CODE_DEADLINE_EXCEEDED) && (call->caller.deadline_ms == item->total_ms ||
                                                     (call->attempt && call->attempt->content_at));
    return was_too_long ? own_fault : unclear;
}

/* Its headers, its workflow and its key's right to that were checked when it was submitted. */
static struct diagnosis judge_refusal(const struct call *call) {
    const struct item *item = item_of(call);
    if (!item->has_options) {
        struct span tier = http_header(call->http->head, "x-pacer-tier");
        bool has_lost_tier = tier.at && call->config->names_tiers &&
                             !span_is(tier, config_tier(call->config, tier)->name);
        return ended_with(call, CODE_INVALID_REQUEST) && !has_lost_tier ? own_fault : outage;
    }
    if (has_lost_model(call))
        return outage;
    return ended_with(call, CODE_RUN_BUDGET_EXCEEDED) ? own_fault : judge_settings(call);
}

static struct diagnosis judge(const struct call *call) {
    if (call->attempt && (call->ending.passes_error_on || ended_with(call, CODE_UPSTREAM_AUTH)))
        return judge_upstream_error(call->attempt);
    if (ended_with(call, CODE_SPEND_LIMIT_REACHED) || item_of(call)->lacks_room ||
        call->caller.plan.is_suspended)
        return (struct diagnosis){.setback = SETBACK_SPENT};
    if (ended_with(call, CODE_UPSTREAM_BROKEN))
        return unclear;
    if (ended_with(call, CODE_ANSWER_REJECTED))
        return judge_last_resort(call);
    if (call->ending.status == CALL_TIMEOUT)
        return judge_timeout(call);
    return call->ending.error.status == 429 || call->ending.error.status >= 500
               ? outage
               : judge_refusal(call);
}

void item_report(const struct call *call, const struct usage *usage) {
    struct item *item = item_of(call);
    if (!item)
        return;
    item->may_have_acted = call->attempt && attempt_may_have_acted(call->attempt);
    struct diagnosis diagnosis =
        call->ending.error_code.len && !item->may_have_acted ? judge(call) : own_fault;
    item->setback = diagnosis.setback;
    item->may_be_cause = diagnosis.may_be_cause;
    if (call->ending.status == CALL_OK)
        item->settings = settings_of(call);
    item->lacks_key = ended_with(call, CODE_UNAUTHORIZED);
    const struct upstream_error *error = upstream_error_of(call);
    item->retry_after_ms = error ? error->retry_after_ms : call->ending.error.retry_after_s * 1000;
    item->request_id = call->id;
    item->degraded = call_labels(call).degraded;
    item->input_tokens = MAX(usage->input, 0);
    item->output_tokens = MAX(usage->output, 0);
    item->cached_tokens = MAX(usage->cached, 0);
    item->reasoning_tokens = MAX(usage->reasoning, 0);
    item->cost_usd = records_spent_usd(call);
    snprintf(item->error_code, sizeof item->error_code, "%.*s", SPAN_ARG(call->ending.error_code));
    item->config = config_hold(call->config);
    item->approval = call->budget->approval;
}

const struct call *item_vet(struct worker *worker, struct http_exchange *exchange, enum api api,
                            struct span body, struct span workflow,
                            struct applicant_options *options, struct api_error *api_error) {
    const struct call *call = call_new(worker, exchange, api, false, body);
    if (!call)
        return NULL;
    if (call_identify(call, workflow)) {
        const struct caller *caller = &call->caller;
        call_budget_choose(call, caller->difficulty);
        *options = (struct applicant_options){
            caller->key,  caller->tenant, caller->workflow_name, caller->user,
            caller->role, caller->run,    *call->budget,         settings_of(call)};
        budget_make_background(&options->budget);
    }
    *api_error = call->ending.error;
    return call;
}

void item_end_vetting(const struct call *call) {
    call_free(call);
}
