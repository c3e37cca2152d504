#include "call/stages/cache.h"

#include "call/response/deliver.h"
#include "call/write_barrier.h"
#include "core/api/answer/assemble.h"

static void prepare_distributed_lock(const struct call *call) {
    const struct cache_settings *settings = &call->budget->cache;
    struct caching *c = call->cache.open;
    *c->remote =
        stage_distributed_lock(call, &c->claim, CACHE_NAMESPACE, call->config->limits.cache);
    struct valkey_store_query *query = &c->remote->query;
    query->fresh_ms = settings->ttl_ms;
    query->usable_ms = settings->ttl_ms + MAX(settings->stale_if_error_ms, 0);
    if (!c->reads)
        query->count = 0; /* it asks all the same, to learn of invalidations that come later */
    else if (c->inputs)
        query->count = inputs_keys(c->inputs, &query->digests);
}

static bool begin(const struct call *call) {
    struct call_cache *cache = OWN(call, cache);
    bool reads;
    if ((cache->off_reason = span_of(cache_key_obstacle(call, &reads))).at)
        return false;
    struct cache_key key = {.tenant = call->caller.tenant, .workflow = call->caller.workflow_name};
    struct distributed_lock *remote = NULL;
    if (!cache_key_make(call, NULL, &key.digest) ||
        (call->worker->valkey && !(remote = arena_alloc(call->arena, sizeof *remote))) ||
        !(cache->open = arena_alloc(call->arena, sizeof *call->cache.open))) {
        cache->off_reason = SPAN("no_memory");
        return false;
    }
    *call->cache.open = (struct caching){
        .claim = {.loop = call->worker->loop, .wake = call->task, .key = key},
        .reads = reads,
        .inputs = inputs_new(call),
        .remote = remote,
    };
    if (remote)
        prepare_distributed_lock(call);
    cache->result = CACHE_MISS;
    return true;
}

/* A response repeats these two from its request, and the caller must not see another's. */
static struct span readdress(const struct call *call, struct span body, struct buf *out) {
    static const char *const echoed[][2] = {{"user", "null"}, {"metadata", "{}"}};
    const struct jnode *request = call_request_json(call);
    const struct jnode *reply = jdoc_scan(&call->worker->reply_doc, body);
    struct jedit edit;
    struct span parts[JEDIT_PARTS_MAX];
    jedit_init(&edit, body, call->request.body.len + KIB);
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
static struct span shape_answer(const struct call *call, struct span body) {
    struct worker *worker = call->worker;
    buf_clear(&worker->translated);
    if (call->api == API_RESPONSES)
        body = readdress(call, body, &worker->translated);
    if (!call->request.facts.stream || !body.at)
        return body;
    const struct jnode *whole = jdoc_scan(&worker->reply_doc, body);
    buf_clear(&worker->output);
    codecs[call->api]->to_stream(whole, call->request.facts.wants_usage, &worker->output);
    return whole && !worker->output.failed ? buf_span(&worker->output) : SPAN_NONE;
}

static bool serve(const struct call *call, const struct cache_entry *found,
                  enum cache_result result) {
    struct span answer = shape_answer(call, found->body);
    if (!answer.at)
        return false;
    struct answer_labels labels = call_labels_of_entry(call, found);
    labels.cache = result;
    if (result == CACHE_STALE)
        labels.degraded |= DEGRADED_BIT(DEGRADED_STALE);
    else
        labels.saved_usd = found->cost_usd;
    deliver_ready_answer(call, answer, labels, clock_now());
    return true;
}

/* Takes the reference, and accepts NULL. */
static bool serve_found(const struct call *call, struct cache_entry *found,
                        enum cache_result result) {
    bool served = found && serve(call, found, result);
    cache_entry_release(found);
    return served;
}

static bool serve_inputs(const struct call *call, int64_t since, int64_t now,
                         enum cache_result result) {
    struct cache_entry reply = {0};
    return inputs_find(call, since, now, &reply) && serve(call, &reply, result);
}

/* A follower gets the answer only once that is whole. One that fails without a first token cannot
 * wait for that, and keeps half of its time to ask for itself. */
static int64_t stop_following_at(const struct call *call) {
    const struct budget *budget = call->budget;
    bool is_hurried = call->streams && budget->on_late == LATE_FAIL;
    return is_hurried && budget->max_ttft_ms != NONE
               ? clock_after_ms(call->start_time, budget->max_ttft_ms / 2)
               : NEVER;
}

static enum step look_exactly(const struct call *call, int64_t now, int64_t *due) {
    struct caching *c = call->cache.open;
    struct cache *cache = call->worker->cache;
    struct cache_entry *found = NULL;
    int64_t since = c->remote ? NEVER : caching_since(call, now);
    enum claim_result result =
        c->reads ? cache_claim(cache, &c->claim, since, now, &found) : CLAIM_CONFLICT;
    if (result == CLAIM_WAIT && now < stop_following_at(call)) {
        *due = MIN(*due, stop_following_at(call));
        c->has_waited = true;
        return STEP_WAIT;
    }
    if (serve_found(call, found, CACHE_HIT))
        return STEP_ANSWERED;
    if (result != CLAIM_LEAD)
        cache_begin_alone(cache, &c->claim);
    c->is_making = true;
    if (c->remote) { /* one call of each node waits for other nodes */
        c->remote->joins = result == CLAIM_LEAD && !c->claim.goes_alone;
        c->give_up_at = stage_valkey_deadline(call, now);
    }
    return STEP_NEXT;
}

struct cache_entry *caching_get(const struct call *call, const struct digest *key, size_t index,
                                int64_t since, int64_t now) {
    const struct caching *c = call->cache.open;
    if (!c->remote)
        return cache_get(call->worker->cache, key, since, now);
    struct cache_entry *found =
        valkey_store_found(c->remote->lookup.reply, index, c->looked_remote_at);
    if (found && found->made_at > since)
        return found;
    cache_entry_release(found);
    return NULL;
}

static enum step look_remote(const struct call *call, int64_t now, int64_t *due) {
    struct caching *c = call->cache.open;
    enum remote_result result = distributed_lock_advance(c->remote, now);
    int64_t give_up_at = result == REMOTE_ASKING ? c->give_up_at : stop_following_at(call);
    if ((result == REMOTE_ASKING || result == REMOTE_FOLLOWING) && now < give_up_at) {
        *due = MIN(*due, give_up_at);
        return STEP_WAIT;
    }
    c->looked_remote_at = now;
    if (result != REMOTE_ANSWERED)
        distributed_lock_release(c->remote);
    if (c->remote->goes_alone)
        cache_end_flight(call->worker->cache, &c->claim, NULL, false);
    c->has_waited |= c->remote->has_followed;
    struct cache_entry *found =
        c->inputs ? NULL
                  : caching_get(call, &c->claim.key.digest, 0, caching_since(call, now), now);
    return serve_found(call, found, CACHE_HIT) ? STEP_ANSWERED : STEP_NEXT;
}

static enum step look_for_similar(const struct call *call, int64_t now, int64_t *due) {
    int64_t embedded_by = similar_advance(call, now);
    if (embedded_by) {
        *due = MIN(*due, embedded_by);
        return STEP_WAIT;
    }
    bool served =
        call->cache.open->reads && serve_found(call, similar_find(call, now), CACHE_SIMILAR);
    return served ? STEP_ANSWERED : STEP_NEXT;
}

static void end_flight(const struct call *call, struct cache_entry *answer, bool hands_over) {
    struct caching *c = call->cache.open;
    if (c->remote)
        distributed_lock_stop_leading(c->remote, answer || hands_over);
    cache_end_flight(call->worker->cache, &c->claim, answer, hands_over);
}

static enum step advance(const struct call *call, int64_t now, int64_t *due) {
    if (!call->cache.open && (call->budget->cache.ttl_ms == NONE || call->counting || !begin(call)))
        return STEP_NEXT;
    struct caching *c = call->cache.open;
    enum step step = c->is_making ? STEP_NEXT : look_exactly(call, now, due);
    if (step == STEP_NEXT && c->remote && !c->looked_remote_at)
        step = look_remote(call, now, due);
    if (step == STEP_NEXT && c->inputs && c->reads) {
        if (serve_inputs(call, caching_since(call, now), now, CACHE_HIT))
            step = STEP_ANSWERED;
        else
            inputs_narrow(call);
    }
    /* Without Valkey, this node would not hear of an invalidation. */
    if (step == STEP_NEXT && call->budget->cache.similar.model &&
        (!c->remote || c->remote->asked_at))
        step = look_for_similar(call, now, due);
    if (step == STEP_ANSWERED && c->is_making)
        end_flight(call, NULL, false);
    return step;
}

static struct cache_entry *put(const struct call *call, const struct digest *key,
                               struct cache_entry *parts, bool here, bool remote) {
    const struct cache_settings *settings = &call->budget->cache;
    struct caching *c = call->cache.open;
    struct cache_key place = {*key, c->claim.key.tenant, c->claim.key.workflow};
    parts->made_at = clock_now();
    parts->asked_at = c->remote ? c->remote->asked_at : 0;
    parts->kept_until =
        clock_after_ms(parts->made_at, settings->ttl_ms + MAX(settings->stale_if_error_ms, 0));
    struct cache_entry *entry = cache_entry_new(parts);
    if (entry && here)
        cache_put(call->worker->cache, &place, entry, &c->claim,
                  (size_t)call->config->limits.cache);
    if (remote && valkey_store_put(&c->remote->store, NULL, &place, parts, c->remote->asked_at))
        write_barrier_valkey(call);
    return entry;
}

struct cache_entry *caching_put(const struct call *call, const struct digest *key,
                                struct cache_entry *parts) {
    const struct distributed_lock *remote = call->cache.open->remote;
    return put(call, key, parts, !remote || parts->vector, remote && remote->asked_at);
}

struct cache_entry *caching_put_here(const struct call *call, const struct digest *key,
                                     struct cache_entry *parts) {
    return put(call, key, parts, true, false);
}

/* A stream is assembled beside its relay. One that outgrows the cache is given up. */
static struct cache_entry *keep_whole(const struct call *call, struct cache_entry *parts,
                                      struct span whole) {
    struct assembly *copy = call->attempt->pipeline.copy;
    struct buf assembled = buf_with_limit((size_t)call->config->limits.cache);
    if (!whole.at && copy && assembly_write(copy, &call->worker->reply_doc, &assembled))
        whole = buf_span(&assembled);
    parts->body = whole;
    similar_describe(call->cache.open, parts);
    struct cache_entry *kept =
        whole.at ? caching_put(call, &call->cache.open->claim.key.digest, parts) : NULL;
    buf_free(&assembled);
    return kept;
}

bool caching_keep(const struct call *call, struct span *whole) {
    struct caching *c = call->cache.open;
    if (!c)
        return true;
    const struct attempt *attempt = call->attempt;
    struct cache_entry parts = {.cost_usd = attempt_cost(attempt).usd,
                                .served_model = attempt_served_model(attempt)};
    call_label_entry(call, &parts);
    bool is_fit = attempt->outcome == OUTCOME_OK && !parts.degraded &&
                  !attempt->reply.has_tool_call && finish_is_final(attempt->reply.finish);
    if (c->inputs &&
        !inputs_join(call, is_fit ? &parts : NULL, whole, &OWN(call, cache)->saved_usd))
        return false;
    struct cache_entry *kept = is_fit && !c->inputs ? keep_whole(call, &parts, *whole) : NULL;
    /* Without an answer to share, the followers ask side by side rather than one after another. */
    end_flight(call, kept, false);
    cache_entry_release(kept);
    return true;
}

bool caching_answer_stale(const struct call *call, int64_t now) {
    struct caching *c = call->cache.open;
    int64_t window_ms = call->budget->cache.stale_if_error_ms;
    if (!c || !c->reads || window_ms == NONE || call->relay.committed ||
        call->ending.excluded_from_slo)
        return false;
    int64_t since = caching_since(call, now) - window_ms * NS_PER_MS;
    if (c->inputs)
        return serve_inputs(call, since, now, CACHE_STALE);
    return serve_found(call, caching_get(call, &c->claim.key.digest, 0, since, now), CACHE_STALE);
}

void caching_step_aside(const struct call *call) {
    if (call->cache.open)
        end_flight(call, NULL, true);
}

static void end(const struct call *call) {
    struct caching *c = call->cache.open;
    if (!c)
        return;
    if (c->is_making) { /* after two leaders have failed, nobody waits for a third */
        bool hands_over = !c->has_waited || call->ending.status == CALL_CANCELLED;
        end_flight(call, NULL, hands_over);
    }
    if (c->remote)
        distributed_lock_release(c->remote);
    if (c->is_making || c->has_waited)
        cache_release(call->worker->cache, &c->claim);
    inputs_free(c->inputs);
    cache_entry_release(c->vector);
    OWN(call, cache)->open = NULL;
}

const struct call_stage cache_stage = {advance, UNTIL_DEADLINE, end};
