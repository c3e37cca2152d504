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
        kind == KIND_ANTHROPIC || (kind == KIND_GENERIC && call->route == ROUTE_MESSAGES);
    if (!is_anthropic || !target->candidate || !call->body.at)
        return 0;
    return prefix_opening(call->route, call_request_json(call)) | UINT64_C(1) << 63;
}

static struct pass *new_pass(struct call *call, const struct target *target) {
    const struct budget *budget = &call->budget;
    struct pass *pass =
        pass_new(admission_of(call, target->model), call->worker->loop, &call->task);
    if (!pass)
        return NULL;
    struct ticket *ticket = &pass->ticket;
    bool is_answer = target->candidate != NULL; /* else it is a small request of pacer's own */
    int64_t cap = tighter_limit(budget->max_output_tokens, call->facts.max_output_tokens);
    ticket->class = budget->class;
    ticket->tenant = span_hash(call->trace.tenant);
    ticket->user = span_hash(call->trace.user);
    ticket->weight = config_tier(call->config, call->trace.tier)->weight;
    ticket->deadline = clock_after_ms(call->zero, budget->max_total_ms);
    ticket->input_tokens = is_answer ? call->facts.input_tokens : 0;
    ticket->output_cap = is_answer && call->route != ROUTE_EMBEDDINGS ? cap : 0;
    ticket->prefix = prefix_of(call, target);
    ticket->ttft_target = ns_of(budget->max_ttft_ms);
    ticket->tpot_target = ns_of(budget->max_tpot_ms);
    ticket->streams = is_answer && call->trace.upstream_stream;
    ticket->fails_late = ticket->streams && budget->on_late == LATE_FAIL;
    ticket->replicas = target->replicas;
    ticket->preferred_replica = target->replica;
    ticket->has_affinity = target->has_affinity;
    return pass;
}

bool queue_try(struct call *call, struct target *target, int64_t now) {
    /* Background work always takes a pass, as a burst of it is how a rate limit gets found. */
    if (call->counting || (call->budget.class != CLASS_BACKGROUND &&
                           !admission_has_limits(admission_of(call, target->model))))
        return true;
    if ((target->pass = new_pass(call, target)) && pass_try(target->pass, now)) {
        target->replica = target->pass->ticket.replica;
        return true;
    }
    queue_leave(target);
    return false;
}

void queue_leave(struct target *target) {
    pass_free(target->pass, NULL);
    target->pass = NULL;
}

bool queue_join(struct call *call, const struct target *target, int64_t now) {
    struct waiting *waiting = &call->plan.waiting;
    *waiting = (struct waiting){.target = *target, .due = NEVER};
    waiting->target.pass = new_pass(call, target);
    if (waiting->target.pass &&
        pass_enqueue(waiting->target.pass, call->config->limits.queue, now)) {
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
    struct pass_news news = pass_poll(waiting->target.pass, now);
    if (news.granted) {
        waiting->target.replica = waiting->target.pass->ticket.replica;
        return QUEUE_GRANTED;
    }
    if (!waiting->has_forecast) {
        struct patience patience = patience_of(&call->budget, call->trace.upstream_stream,
                                               call->zero, &news.forecast, now);
        waiting->has_forecast = true;
        waiting->give_up_at = patience.give_up_at;
        waiting->look_elsewhere_at = call->plan.count > 1 ? patience.look_elsewhere_at : NEVER;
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
    struct pass *pass = attempt->target.pass;
    struct reported_rates rates = RATES_UNREPORTED;
    /* The limits of a forwarded key are not those of the next caller's. */
    bool has_rates = !attempt->model->upstream->forward_auth && !attempt->call->counting &&
                     rate_headers_read(head, &rates);
    attempt->prefix = pass        ? pass->ticket.prefix
                      : has_rates ? prefix_of(attempt->call, &attempt->target)
                                  : 0;
    if (has_rates || (pass && !ticket_is_foreground(&pass->ticket)))
        admission_learn(admission_of(attempt->call, attempt->model), pass, &rates,
                        attempt->started_at);
}

static void publish(_Atomic int64_t *field, int64_t value) {
    atomic_store_explicit(field, value, memory_order_relaxed);
}

void queue_note_pace(struct attempt *attempt, bool is_paused, int64_t now) {
    if (!attempt->target.pass || !attempt->content_at)
        return;
    struct ticket *ticket = &attempt->target.pass->ticket;
    /* An event is taken for one token, unless its text shows that it holds several. */
    int64_t events = attempt->reply.content_events,
            by_size = estimate_tokens(attempt->reply.output_size);
    int64_t tokens = by_size > events + events / 2 ? by_size : events;
    bool restarts = !atomic_load_explicit(&ticket->paced_from, memory_order_relaxed);
    if (restarts)
        attempt->unpaced_tokens = tokens;
    publish(&ticket->tokens, MAX(tokens - attempt->unpaced_tokens, 0));
    publish(&ticket->last_token_at, restarts ? now : attempt->quiet_since);
    if (restarts || is_paused)
        publish(&ticket->paced_from, is_paused ? 0 : now);
}

void queue_note_end(struct attempt *attempt) {
    if (!attempt->target.pass && !attempt->prefix)
        return;
    struct usage usage = attempt_usage(attempt);
    int64_t cached = attempt->prefix ? MAX(usage.cached, 0) : 0;
    if (attempt->prefix && attempt->reply.usage.input > 0)
        admission_note_cache(admission_of(attempt->call, attempt->model),
                             &(struct cached_prefix){attempt->prefix, usage.input, cached,
                                                     MAX(usage.cache_write, 0),
                                                     attempt->input_tokens});
    if (!attempt->target.pass)
        return;
    int status = attempt->outcome == OUTCOME_REFUSED ? attempt->error.status : NONE;
    /* A forwarded key's rate limit is its caller's alone. */
    bool met_rate_limit = status != NONE && attempt->error.class == ERROR_RATE_LIMIT &&
                          !attempt->model->upstream->forward_auth;
    struct ticket_end end = {.input_tokens = MAX(usage.input, 0),
                             .output_tokens = MAX(usage.output, 0),
                             .cached_tokens = cached,
                             .completed = attempt->outcome == OUTCOME_OK,
                             .throttled = met_rate_limit || status == 503 || status == 529,
                             .retry_after_ms = attempt->error.retry_after_ms};
    pass_free(attempt->target.pass, &end);
    attempt->target.pass = NULL;
}
