#include "call/attempts/queue.h"

#include "call/response/deliver.h"
#include "core/api/prefix.h"
#include "core/policy/scheduler/queue_timeout.h"
#include "core/tokens/estimate.h"

enum { LOOK_AGAIN_MS = 250, STATUS_EVERY_MS = 1000, LONGEST_RETRY_AFTER_S = 60 };

static struct admission *admission_of(const struct call *call, const struct model *model) {
    return call->state->admissions[model->index];
}

static int64_t ns_of(int64_t ms) {
    return ms == NONE ? NONE : ms * NS_PER_MS;
}

/* Anthropic does not count what it reads from its prompt cache. */
static uint64_t prefix_of(struct call *call, const struct target *target) {
    enum kind kind = target->model->upstream->kind;
    bool is_anthropic =
        kind == KIND_ANTHROPIC || (kind == KIND_GENERIC && call->api == API_MESSAGES);
    if (!is_anthropic || !target->candidate || !call->body.at)
        return 0;
    return prefix_opening(call->api, call_request_json(call)) | UINT64_C(1) << 63;
}

static struct permit *new_permit(struct call *call, const struct target *target) {
    const struct budget *budget = &call->budget;
    struct permit *permit =
        permit_new(admission_of(call, target->model), call->worker->loop, &call->task);
    if (!permit)
        return NULL;
    struct queue_entry *entry = &permit->entry;
    bool is_answer = target->candidate != NULL; /* else it is a small request of pacer's own */
    int64_t cap = tighter_limit(budget->max_output_tokens, call->facts.max_output_tokens);
    entry->class = budget->class;
    entry->tenant = span_hash(call->trace.tenant);
    entry->user = span_hash(call->trace.user);
    entry->weight = config_tier(call->config, call->trace.tier)->weight;
    entry->deadline = clock_after_ms(call->start_time, budget->max_total_ms);
    entry->input_tokens = is_answer ? call->facts.input_tokens : 0;
    entry->output_cap = is_answer && call->api != API_EMBEDDINGS ? cap : 0;
    entry->prefix = prefix_of(call, target);
    entry->ttft_target = ns_of(budget->max_ttft_ms);
    entry->tpot_target = ns_of(budget->max_tpot_ms);
    entry->streams = is_answer && call->trace.upstream_stream;
    entry->fails_late = entry->streams && budget->on_late == LATE_FAIL;
    entry->replicas = target->replicas;
    entry->preferred_replica = target->replica;
    entry->has_affinity = target->has_affinity;
    return permit;
}

bool queue_try(struct call *call, struct target *target, int64_t now) {
    /* Background work always takes a pass, as a burst of it is how a rate limit gets found. */
    if (call->counting || (call->budget.class != CLASS_BACKGROUND &&
                           !admission_has_limits(admission_of(call, target->model))))
        return true;
    if ((target->permit = new_permit(call, target)) && permit_try(target->permit, now)) {
        target->replica = target->permit->entry.replica;
        return true;
    }
    queue_leave(target);
    return false;
}

void queue_leave(struct target *target) {
    permit_free(target->permit, NULL);
    target->permit = NULL;
}

bool queue_join(struct call *call, const struct target *target, int64_t now) {
    struct waiting *waiting = &call->plan.waiting;
    *waiting = (struct waiting){.target = *target, .due = NEVER};
    waiting->target.permit = new_permit(call, target);
    if (waiting->target.permit &&
        permit_enqueue(waiting->target.permit, call->config->limits.queue, now)) {
        loop_post(call->worker->loop, &call->task);
        return true;
    }
    queue_leave(&waiting->target);
    waiting->was_refused = true;
    waiting->retry_after_s = 1;
    return false;
}

static void tell_position(struct call *call, int64_t position, int64_t now) {
    struct waiting *waiting = &call->plan.waiting;
    if (!call->wants_status)
        return;
    if (now >= waiting->tell_at) {
        if (position != waiting->position)
            deliver_queued(call, position);
        waiting->position = position;
        waiting->tell_at = clock_after_ms(now, STATUS_EVERY_MS);
    }
    waiting->due = MIN(waiting->due, waiting->tell_at);
}

enum queue_news queue_poll(struct call *call, int64_t now) {
    struct waiting *waiting = &call->plan.waiting;
    struct permit_news news = permit_poll(waiting->target.permit, now);
    if (news.granted) {
        waiting->target.replica = waiting->target.permit->entry.replica;
        return QUEUE_GRANTED;
    }
    if (!waiting->has_forecast) {
        struct queue_timeout queue_timeout = queue_timeout_of(
            &call->budget, call->trace.upstream_stream, call->start_time, &news.forecast, now);
        waiting->has_forecast = true;
        waiting->give_up_at = queue_timeout.give_up_at;
        waiting->look_elsewhere_at = call->plan.count > 1 ? queue_timeout.look_elsewhere_at : NEVER;
    }
    if (now >= waiting->give_up_at) {
        waiting->was_refused = true;
        waiting->position = news.forecast.position;
        waiting->retry_after_s = MIN(news.forecast.wait / NS_PER_S + 1, LONGEST_RETRY_AFTER_S);
        return QUEUE_HOPELESS;
    }
    bool looks = now >= waiting->look_elsewhere_at;
    if (looks)
        waiting->look_elsewhere_at = clock_after_ms(now, LOOK_AGAIN_MS);
    waiting->due = MIN(news.ask_again_at, MIN(waiting->give_up_at, waiting->look_elsewhere_at));
    if (!looks)
        tell_position(call, news.forecast.position, now);
    return looks ? QUEUE_TOO_SLOW : QUEUE_WAITS;
}

void queue_note_head(struct attempt *attempt, const struct http_head *head) {
    struct permit *permit = attempt->target.permit;
    struct reported_rates rates = RATES_UNREPORTED;
    /* The limits of a forwarded key are not those of the next caller's. */
    bool has_rates = !attempt->model->upstream->forward_auth && !attempt->call->counting &&
                     rate_headers_read(head, &rates);
    attempt->prefix = permit      ? permit->entry.prefix
                      : has_rates ? prefix_of(attempt->call, &attempt->target)
                                  : 0;
    if (has_rates || (permit && !queue_entry_is_foreground(&permit->entry)))
        admission_learn(admission_of(attempt->call, attempt->model), permit, &rates,
                        attempt->started_at);
}

static void publish(_Atomic int64_t *field, int64_t value) {
    atomic_store_explicit(field, value, memory_order_relaxed);
}

void queue_note_pace(struct attempt *attempt, bool is_paused, int64_t now) {
    if (!attempt->target.permit || !attempt->content_at)
        return;
    struct queue_entry *entry = &attempt->target.permit->entry;
    /* An event is taken for one token, unless its text shows that it holds several. */
    int64_t events = attempt->reply.content_events,
            by_size = estimate_tokens(attempt->reply.output_size);
    int64_t tokens = by_size > events + events / 2 ? by_size : events;
    bool restarts = !atomic_load_explicit(&entry->paced_from, memory_order_relaxed);
    if (restarts)
        attempt->unpaced_tokens = tokens;
    publish(&entry->tokens, MAX(tokens - attempt->unpaced_tokens, 0));
    publish(&entry->last_token_at, restarts ? now : attempt->quiet_since);
    if (restarts || is_paused)
        publish(&entry->paced_from, is_paused ? 0 : now);
}

void queue_note_end(struct attempt *attempt) {
    if (!attempt->target.permit && !attempt->prefix)
        return;
    struct usage usage = attempt_usage(attempt);
    int64_t cached = attempt->prefix ? MAX(usage.cached, 0) : 0;
    if (attempt->prefix && attempt->reply.usage.input > 0)
        admission_note_cache(admission_of(attempt->call, attempt->model),
                             &(struct cached_prefix){attempt->prefix, usage.input, cached,
                                                     MAX(usage.cache_write, 0),
                                                     attempt->input_tokens});
    if (!attempt->target.permit)
        return;
    int status = attempt->outcome == OUTCOME_REFUSED ? attempt->error.status : NONE;
    /* A forwarded key's rate limit is its caller's alone. */
    bool met_rate_limit = status != NONE && attempt->error.class == ERROR_RATE_LIMIT &&
                          !attempt->model->upstream->forward_auth;
    struct queue_entry_end end = {.input_tokens = MAX(usage.input, 0),
                                  .output_tokens = MAX(usage.output, 0),
                                  .cached_tokens = cached,
                                  .completed = attempt->outcome == OUTCOME_OK,
                                  .throttled = met_rate_limit || status == 503 || status == 529,
                                  .retry_after_ms = attempt->error.retry_after_ms};
    permit_free(attempt->target.permit, &end);
    attempt->target.permit = NULL;
}
