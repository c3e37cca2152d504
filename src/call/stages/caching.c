#include "call/stages/caching.h"

#include <math.h>

#include "call/response/deliver.h"
#include "core/api/answer/assemble.h"
#include "core/api/answer/body_to_stream.h"
#include "lib/base/text.h"

static void prepare_distributed_lock(struct call *call) {
    const struct cache_settings *settings = &call->budget.cache;
    struct caching *c = call->caching;
    *c->remote = shared_claim_of(call, &c->claim, CACHE_NAMESPACE, call->config->limits.cache);
    struct valkey_store_query *query = &c->remote->query;
    query->fresh_ms = settings->ttl_ms;
    query->usable_ms = settings->ttl_ms + MAX(settings->stale_if_error_ms, 0);
    if (!c->reads)
        query->count = 0; /* it asks all the same, to learn of invalidations that come later */
    else if (c->inputs)
        query->count = inputs_keys(c->inputs, &query->digests);
}

static bool begin(struct call *call) {
    struct trace *trace = &call->trace;
    bool reads;
    if ((trace->cache_off_reason = span_of(cache_key_obstacle(call, &reads))).at)
        return false;
    struct cache_key key = {.tenant = trace->tenant, .workflow = trace->workflow};
    struct distributed_lock *remote = NULL;
    if (!cache_key_make(call, NULL, &key.digest) ||
        (call->worker->valkey && !(remote = arena_alloc(&call->arena, sizeof *remote))) ||
        !(call->caching = arena_alloc(&call->arena, sizeof *call->caching))) {
        trace->cache_off_reason = SPAN("no_memory");
        return false;
    }
    *call->caching = (struct caching){
        .claim = {.loop = call->worker->loop, .wake = &call->task, .key = key},
        .reads = reads,
        .inputs = inputs_new(call),
        .remote = remote,
    };
    if (remote)
        prepare_distributed_lock(call);
    trace->cache = CACHE_MISS;
    return true;
}

/* A response repeats these two from its request, and the caller must not see another's. */
static struct span readdress(struct call *call, struct span body, struct buf *out) {
    static const char *const echoed[][2] = {{"user", "null"}, {"metadata", "{}"}};
    const struct jnode *request = call_request_json(call);
    const struct jnode *reply = jdoc_scan(&call->worker->reply_doc, body);
    struct jedit edit;
    struct span parts[JEDIT_PARTS_MAX];
    jedit_init(&edit, body, call->body.len + KIB);
    for (size_t i = 0; i < COUNT(echoed); i++) {
        const struct jnode *old = jnode_get(reply, echoed[i][0]);
        const struct jnode *own = jnode_get(request, echoed[i][0]);
        if (old)
            buf_add(jedit_replace(&edit, old), own ? jnode_raw(own) : span_of(echoed[i][1]));
    }
    size_t count = reply ? jedit_finish(&edit, parts) : 0;
    for (size_t i = 0; i < count; i++)
        buf_add(out, parts[i]);
    jedit_free(&edit);
    return count && !out->failed ? buf_span(out) : SPAN_NONE;
}

/* In the form that the client asked for. Valid within this task; absent without memory. */
static struct span shape_answer(struct call *call, struct span body) {
    struct worker *worker = call->worker;
    buf_clear(&worker->translated);
    if (call->api == API_RESPONSES)
        body = readdress(call, body, &worker->translated);
    if (!call->facts.stream || call->api == API_EMBEDDINGS || !body.at)
        return body;
    const struct jnode *whole = jdoc_scan(&worker->reply_doc, body);
    buf_clear(&worker->output);
    body_to_stream(call->api, whole, call->facts.wants_usage, &worker->output);
    return whole && !worker->output.failed ? buf_span(&worker->output) : SPAN_NONE;
}

void caching_keep_headers(const struct call *call, struct cache_entry *parts) {
    const struct trace *trace = &call->trace;
    parts->model = trace->model;
    parts->degraded = trace->degraded;
    parts->was_packed = trace->trimmed_tokens != NONE;
    parts->trimmed_tokens = trace->trimmed_tokens;
    parts->context_dropped = trace->context_dropped;
}

void caching_restore_headers(struct call *call, const struct cache_entry *found) {
    struct trace *trace = &call->trace;
    trace->model = arena_copy(&call->arena, found->model);
    trace->degraded |= found->degraded;
    trace->trimmed_tokens = found->was_packed ? found->trimmed_tokens : NONE;
    trace->context_dropped = arena_copy(&call->arena, found->context_dropped);
}

static bool serve(struct call *call, const struct cache_entry *found, enum cache_result result) {
    struct trace *trace = &call->trace;
    struct span answer = shape_answer(call, found->body);
    if (!answer.at)
        return false;
    caching_restore_headers(call, found);
    trace->served_model = arena_copy(&call->arena, found->served_model);
    trace->cache = result;
    trace->cost_usd = trace->wasted_usd = 0;
    trace->saved_usd = result == CACHE_STALE ? NAN : found->cost_usd;
    if (result == CACHE_STALE) {
        trace->status = CALL_OK; /* error_code stays, to say why */
        trace->degraded &= ~DEGRADED_BY_ATTEMPT;
        trace->degraded |= DEGRADED_BIT(DEGRADED_STALE);
        deliver_status(call, "degraded");
    }
    deliver_ready_answer(call, answer, clock_now());
    return true;
}

/* Takes the reference, and accepts NULL. */
static bool serve_found(struct call *call, struct cache_entry *found, enum cache_result result) {
    bool served = found && serve(call, found, result);
    cache_entry_release(found);
    return served;
}

static bool serve_inputs(struct call *call, int64_t since, int64_t now, enum cache_result result) {
    struct cache_entry reply = {0};
    return inputs_find(call, since, now, &reply) && serve(call, &reply, result);
}

/* A follower gets the answer only once that is whole. One that fails without a first token cannot
 * wait for that, and keeps half of its time to ask for itself. */
static int64_t queue_timeout_at(const struct call *call) {
    const struct budget *budget = &call->budget;
    bool is_hurried = call->trace.upstream_stream && budget->on_late == LATE_FAIL;
    return is_hurried && budget->max_ttft_ms != NONE
               ? clock_after_ms(call->start_time, budget->max_ttft_ms / 2)
               : NEVER;
}

static enum looked look_exactly(struct call *call, int64_t now, int64_t *due) {
    struct caching *c = call->caching;
    struct cache *cache = call->worker->cache;
    struct cache_entry *found = NULL;
    int64_t since = c->remote ? NEVER : caching_since(call, now);
    enum claim_result result =
        c->reads ? cache_claim(cache, &c->claim, since, now, &found) : CLAIM_CONFLICT;
    if (result == CLAIM_WAIT && now < queue_timeout_at(call)) {
        *due = MIN(*due, queue_timeout_at(call));
        c->has_waited = true;
        return LOOKUP_WAIT;
    }
    if (serve_found(call, found, CACHE_HIT))
        return LOOKUP_SERVED;
    if (result != CLAIM_LEAD)
        cache_begin_alone(cache, &c->claim);
    c->is_making = true;
    if (c->remote) { /* one call of each node waits for other nodes */
        c->remote->joins = result == CLAIM_LEAD && !c->claim.goes_alone;
        c->give_up_at = shared_give_up_at(call, now);
    }
    return LOOKUP_MISS;
}

struct cache_entry *caching_get(struct call *call, const struct digest *key, size_t index,
                                int64_t since, int64_t now) {
    const struct caching *c = call->caching;
    if (!c->remote)
        return cache_get(call->worker->cache, key, since, now);
    struct cache_entry *found =
        valkey_store_found(c->remote->lookup.reply, index, c->looked_remote_at);
    if (found && found->made_at > since)
        return found;
    cache_entry_release(found);
    return NULL;
}

static enum looked look_remote(struct call *call, int64_t now, int64_t *due) {
    struct caching *c = call->caching;
    enum remote_result result = distributed_lock_advance(c->remote, now);
    int64_t give_up_at = result == REMOTE_ASKING ? c->give_up_at : queue_timeout_at(call);
    if ((result == REMOTE_ASKING || result == REMOTE_FOLLOWING) && now < give_up_at) {
        *due = MIN(*due, give_up_at);
        return LOOKUP_WAIT;
    }
    c->looked_remote_at = now;
    if (result != REMOTE_ANSWERED)
        distributed_lock_release(c->remote);
    if (c->remote->goes_alone)
        cache_end_flight(call->worker->cache, &c->claim, NULL, false);
    c->has_waited |= c->remote->follows;
    struct cache_entry *found =
        c->inputs ? NULL
                  : caching_get(call, &c->claim.key.digest, 0, caching_since(call, now), now);
    return serve_found(call, found, CACHE_HIT) ? LOOKUP_SERVED : LOOKUP_MISS;
}

static enum looked look_for_similar(struct call *call, int64_t now, int64_t *due) {
    int64_t embedded_by = similar_advance(call, now);
    if (embedded_by) {
        *due = MIN(*due, embedded_by);
        return LOOKUP_WAIT;
    }
    bool served = call->caching->reads && serve_found(call, similar_find(call, now), CACHE_SIMILAR);
    return served ? LOOKUP_SERVED : LOOKUP_MISS;
}

static void end_flight(struct call *call, struct cache_entry *answer, bool hands_over) {
    struct caching *c = call->caching;
    if (c->remote) {
        distributed_lock_stop_leading(c->remote, answer || hands_over);
        valkey_flush(call->worker->valkey); /* the client's next call may reach another node */
    }
    cache_end_flight(call->worker->cache, &c->claim, answer, hands_over);
}

enum looked caching_look(struct call *call, int64_t now, int64_t *due) {
    if (!call->caching && !begin(call))
        return LOOKUP_MISS;
    struct caching *c = call->caching;
    enum looked lookup = c->is_making ? LOOKUP_MISS : look_exactly(call, now, due);
    if (lookup == LOOKUP_MISS && c->remote && !c->looked_remote_at)
        lookup = look_remote(call, now, due);
    if (lookup == LOOKUP_MISS && c->inputs && c->reads) {
        if (serve_inputs(call, caching_since(call, now), now, CACHE_HIT))
            lookup = LOOKUP_SERVED;
        else
            inputs_narrow(call);
    }
    /* Without Valkey, this node would not hear of an invalidation. */
    if (lookup == LOOKUP_MISS && call->budget.cache.similar.model &&
        (!c->remote || c->remote->asked_at))
        lookup = look_for_similar(call, now, due);
    if (lookup == LOOKUP_SERVED && c->is_making)
        end_flight(call, NULL, false);
    return lookup;
}

static struct cache_entry *put(struct call *call, const struct digest *key,
                               struct cache_entry *parts, bool here, bool remote) {
    const struct cache_settings *settings = &call->budget.cache;
    struct caching *c = call->caching;
    struct cache_key place = {*key, c->claim.key.tenant, c->claim.key.workflow};
    parts->made_at = clock_now();
    parts->kept_until =
        clock_after_ms(parts->made_at, settings->ttl_ms + MAX(settings->stale_if_error_ms, 0));
    struct cache_entry *cache_entry = cache_entry_new(parts);
    if (cache_entry && here)
        cache_put(call->worker->cache, &place, cache_entry, &c->claim,
                  (size_t)call->config->limits.cache);
    if (remote)
        valkey_store_put(&c->remote->store, NULL, &place, parts, c->remote->asked_at);
    return cache_entry;
}

struct cache_entry *caching_put(struct call *call, const struct digest *key,
                                struct cache_entry *parts) {
    const struct distributed_lock *remote = call->caching->remote;
    return put(call, key, parts, !remote || parts->vector, remote && remote->asked_at);
}

struct cache_entry *caching_put_here(struct call *call, const struct digest *key,
                                     struct cache_entry *parts) {
    return put(call, key, parts, true, false);
}

/* A stream is assembled beside its relay. One that outgrows the cache is given up. */
static struct cache_entry *keep_whole(struct call *call, struct cache_entry *parts,
                                      struct span whole) {
    struct assembly *copy = call->attempt->pipeline.copy;
    struct buf assembled = buf_with_limit((size_t)call->config->limits.cache);
    if (!whole.at && copy && assembly_write(copy, &call->worker->reply_doc, &assembled))
        whole = buf_span(&assembled);
    parts->body = whole;
    similar_describe(call->caching, parts);
    struct cache_entry *kept =
        whole.at ? caching_put(call, &call->caching->claim.key.digest, parts) : NULL;
    buf_free(&assembled);
    return kept;
}

bool caching_keep(struct call *call, struct span *whole) {
    struct caching *c = call->caching;
    if (!c)
        return true;
    const struct attempt *attempt = call->attempt;
    struct span served = call_keep_text(call, attempt->reply.model, IDENTIFIER_MAX);
    struct cache_entry parts = {.cost_usd = attempt_cost(attempt).usd,
                                .served_model = text_is_identifier(served) ? served : SPAN_NONE};
    plan_mark_degraded(call, attempt); /* again, now that its end is known */
    caching_keep_headers(call, &parts);
    bool is_fit = attempt->outcome == OUTCOME_OK && !call->trace.degraded &&
                  !attempt->reply.has_tool_call && finish_is_final(attempt->reply.finish);
    if (c->inputs && !inputs_join(call, is_fit ? &parts : NULL, whole))
        return false;
    struct cache_entry *kept = is_fit && !c->inputs ? keep_whole(call, &parts, *whole) : NULL;
    /* Without an answer to share, the followers ask side by side rather than one after another. */
    end_flight(call, kept, false);
    cache_entry_release(kept);
    return true;
}

bool caching_answer_stale(struct call *call) {
    struct caching *c = call->caching;
    int64_t window_ms = call->budget.cache.stale_if_error_ms;
    if (!c || !c->reads || window_ms == NONE || call->committed || call->trace.excluded_from_slo)
        return false;
    int64_t now = clock_now(), since = caching_since(call, now) - window_ms * NS_PER_MS;
    if (c->inputs)
        return serve_inputs(call, since, now, CACHE_STALE);
    return serve_found(call, caching_get(call, &c->claim.key.digest, 0, since, now), CACHE_STALE);
}

void caching_step_aside(struct call *call) {
    if (call->caching)
        end_flight(call, NULL, true);
}

void caching_end(struct call *call) {
    struct caching *c = call->caching;
    if (!c)
        return;
    if (c->is_making) { /* after two leaders have failed, nobody waits for a third */
        bool hands_over = !c->has_waited || call->trace.status == CALL_CANCELLED;
        end_flight(call, NULL, hands_over);
    }
    if (c->remote)
        distributed_lock_release(c->remote);
    if (c->is_making || c->has_waited)
        cache_release(call->worker->cache, &c->claim);
    inputs_free(c->inputs);
    cache_entry_release(c->vector);
    call->caching = NULL;
}
