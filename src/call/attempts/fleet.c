#include "call/attempts/fleet.h"

#include "call/attempts/preempt.h"
#include "core/policy/routing/queueing.h"
#include "core/tokens/estimate.h"
#include "services/upstream/health_news.h"

static struct admission *admission_of(const struct call *call, const struct model *model) {
    return call->state->admissions[model->index];
}

/* 0 unless the provider leaves what it reads from its prompt cache out of its limits. */
static uint64_t prefix_of(const struct call *call, const struct target *target) {
    bool reads_are_free =
        provider_of(target->model->upstream)->free_cache_reads & API_BIT(call->api);
    if (!reads_are_free || !target->candidate || !call->request.body.at)
        return 0;
    return prefix_opening(call->api, call_request_json(call)) | UINT64_C(1) << 63;
}

static struct permit *new_permit(const struct call *call, const struct target *target) {
    struct permit *permit =
        permit_new(admission_of(call, target->model), call->worker->loop, call->task);
    if (!permit)
        return NULL;
    struct queue_entry *entry = &permit->entry;
    struct terms terms = call_terms(call);
    terms_describe_entry(&terms, call->start_time, entry);
    if (!target->candidate) { /* a small request of pacer's own */
        entry->input_tokens = entry->output_cap = 0;
        entry->streams = entry->fails_late = false;
    }
    entry->tenant = map_hash(call->caller.tenant);
    entry->user = map_hash(call->caller.user);
    entry->weight = call->caller.plan.tier.weight;
    entry->prefix = prefix_of(call, target);
    queueing_describe_target(target, entry);
    preempt_describe(call, target, entry);
    return permit;
}

static bool drop_permit(struct target *target) {
    permit_free(target->permit, NULL);
    target->permit = NULL;
    return false;
}

static bool try_admit(const struct fleet *fleet, struct target *target, int64_t now) {
    const struct call *call = fleet->context;
    if (call->counting || !queueing_needs_permit(call->budget, admission_has_limits(admission_of(
                                                                   call, target->model))))
        return true;
    if (!(target->permit = new_permit(call, target)) || !permit_try(target->permit, now))
        return drop_permit(target);
    target->replica = target->permit->entry.replica;
    return true;
}

bool fleet_enqueue(const struct call *call, struct target *target, int64_t now) {
    int64_t limit = queueing_limit(&call->attempts.dispatch, call->config);
    return ((target->permit = new_permit(call, target)) &&
            permit_enqueue(target->permit, limit, now)) ||
           drop_permit(target);
}

static struct health_view look(const struct fleet *fleet, const struct model *model, int64_t now) {
    const struct call *call = fleet->context;
    return health_look(call_health(call, model), call->plan.workload, call->streams, now);
}

static int64_t in_flight(const struct fleet *fleet, const struct model *model, int replica) {
    const struct call *call = fleet->context;
    const struct upstream_load *load = call->state->upstreams[model->upstream->index];
    return replica == NONE ? load->in_flight : load->replica_in_flight[replica];
}

static int warm_replica(const struct fleet *fleet, const struct model *model) {
    const struct call *call = fleet->context;
    return prefix_affinity_find(call->state->commons->prefixes, &call->plan.prefixes,
                                model->upstream);
}

static int claim_replica_probe(const struct fleet *fleet, const struct model *model, int64_t now) {
    return health_claim_replica_probe(call_health(fleet->context, model), &model->upstream->breaker,
                                      now);
}

static bool claim_speed_probe(const struct fleet *fleet, const struct model *model, int64_t now) {
    const struct call *call = fleet->context;
    return health_claim_speed_probe(call_health(call, model), call->plan.workload,
                                    model->upstream->breaker.cooldown_ms, now);
}

static bool spend_retry(const struct fleet *fleet, int64_t now) {
    return state_spend_retry(((const struct call *)fleet->context)->state, now);
}

struct fleet fleet_of(const struct call *call) {
    return (struct fleet){call,
                          &call->worker->random,
                          look,
                          in_flight,
                          warm_replica,
                          claim_replica_probe,
                          claim_speed_probe,
                          try_admit,
                          spend_retry};
}

void fleet_note_head(struct attempt *attempt, const struct http_head *head) {
    struct permit *permit = attempt->target.permit;
    struct reported_rates rates = RATES_UNREPORTED;
    /* The limits of a forwarded key are not those of the next caller's. */
    bool has_rates = !attempt->model->upstream->forward_auth && !attempt->call->counting &&
                     rate_headers_read(head, &rates);
    attempt->prefix = permit      ? permit->entry.prefix
                      : has_rates ? prefix_of(attempt->call, &attempt->target)
                                  : 0;
    if (has_rates)
        record_note_rates(attempt, &rates);
    struct account_rates *accounts = attempt->call->state->rates[attempt->model->index];
    int64_t full_until = has_rates && accounts
                             ? account_rates_note(accounts, attempt->target.replica, &rates,
                                                  attempt->input_tokens, clock_now())
                             : 0;
    if (full_until)
        health_note_busy(call_health(attempt->call, attempt->model), attempt->target.replica,
                         full_until);
    if (has_rates || (permit && !queue_entry_is_foreground(&permit->entry)))
        admission_learn(admission_of(attempt->call, attempt->model), permit, &rates,
                        attempt->started_at);
}

void fleet_note_pace(struct attempt *attempt, bool is_paused, int64_t now) {
    if (!attempt->target.permit || !attempt->content_at)
        return;
    struct queue_entry *entry = &attempt->target.permit->entry;
    /* An event is taken for one token, unless its text shows that it holds several. */
    int64_t events = attempt->reply.content_events,
            by_size = estimate_tokens(attempt->reply.output_size);
    int64_t tokens = by_size > events + events / 2 ? by_size : events;
    bool restarts = !queue_entry_published(&entry->paced_from);
    if (restarts)
        attempt->unpaced_tokens = tokens;
    queue_entry_publish(&entry->tokens, MAX(tokens - attempt->unpaced_tokens, 0));
    queue_entry_publish(&entry->last_token_at, restarts ? now : attempt->quiet_since);
    if (restarts || is_paused)
        queue_entry_publish(&entry->paced_from, is_paused ? 0 : now);
}

/* A full flex tier says nothing of the room for other calls. */
static bool was_throttled(const struct attempt *attempt) {
    const struct upstream_error *error = &attempt->error;
    return attempt->outcome == OUTCOME_REFUSED && !(attempt->edits & EDIT_BIT(EDIT_FLEX)) &&
           health_hear_refusal(&(struct health_news){call_health(attempt->call, attempt->model),
                                                     &attempt->target, attempt->call->plan.workload,
                                                     attempt->started_at, clock_now()},
                               error->class, error->status, error->retry_after_ms);
}

void fleet_note_end(struct attempt *attempt) {
    if (!attempt->target.permit && !attempt->prefix)
        return;
    struct usage usage = attempt_work(attempt);
    int64_t cached = attempt->prefix ? MAX(usage.cached, 0) : 0;
    if (attempt->prefix && attempt->reply.usage.input > 0)
        admission_note_cache(admission_of(attempt->call, attempt->model),
                             &(struct cached_prefix){attempt->prefix, usage.input, cached,
                                                     MAX(usage.cache_write, 0),
                                                     attempt->input_tokens});
    if (!attempt->target.permit)
        return;
    struct queue_entry_end end = {.input_tokens = MAX(usage.input, 0),
                                  .output_tokens = MAX(usage.output, 0),
                                  .cached_tokens = cached,
                                  .completed = attempt->outcome == OUTCOME_OK,
                                  .throttled = was_throttled(attempt),
                                  .retry_after_ms = attempt->error.retry_after_ms};
    permit_free(attempt->target.permit, &end);
    attempt->target.permit = NULL;
}
