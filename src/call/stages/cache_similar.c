/* Gets the vector of a call's question, by which a similar one's answer can be found. */
#include "call/attempts/subrequest.h"
#include "call/stages/cache.h"
#include "services/cache/semantic.h"

/* Embedding models drop the end of a long text, where two questions may differ. */
enum { QUESTION_BYTES_MAX = 512 };

static const struct jnode *last_of(const struct jnode *list) {
    const struct jnode *last = NULL;
    JNODE_EACH(one, list)
        last = one;
    return last;
}

/* The string that ends the request, if it is the user's. */
static const struct jnode *find_question(const struct call *call) {
    if (!call_generates(call))
        return NULL;
    const struct jnode *text = jnode_get(call_request_json(call), codecs[call->api]->turns);
    if (jnode_is(jnode_get(last_of(text), "role"), "user"))
        text = jnode_get(last_of(text), "content");
    if (jnode_has_type(text, J_ARRAY))
        text = jnode_get(last_of(text), "text");
    return jnode_inner(text).len && text->len <= 6 * QUESTION_BYTES_MAX ? text : NULL;
}

/* Its family is all else that the exact key covers. The vector is kept too, for a repeat. */
static bool make_keys(const struct call *call, const struct jnode *question, struct span text) {
    struct caching *c = call->cache.open;
    const struct model *model = call->budget->cache.similar.model;
    struct digest rest;
    if (!cache_key_make(call, question, &rest))
        return false;
    struct hasher *h = worker_hasher(call->worker);
    hasher_start(h, "family");
    hasher_add_digest(h, &rest);
    hasher_add(h, span_of(model->upstream_name));
    hasher_add_number(h, model->fingerprint);
    semantic_add_guard(h, text);
    if (!hasher_finish(h, &c->family))
        return false;
    hasher_start(h, "vector");
    hasher_add_digest(h, &c->family);
    hasher_add(h, text);
    return hasher_finish(h, &c->vector_key);
}

static bool ask(const struct call *call, int64_t now) {
    struct caching *c = call->cache.open;
    const struct jnode *question = find_question(call);
    struct buf text = buf_with_limit(QUESTION_BYTES_MAX);
    jnode_add_text(&text, question);
    bool needs_vector =
        question && !text.failed && make_keys(call, question, buf_span(&text)) &&
        !(c->vector = cache_get(call->worker->cache, &c->vector_key, INT64_MIN, now));
    bool asked =
        needs_vector &&
        subrequest_start(call, &(struct subrequest){.model = call->budget->cache.similar.model,
                                                    .reason = REASON_EMBED,
                                                    .text = buf_span(&text),
                                                    .max_usd = call->budget->max_cost_usd -
                                                               records_spent_usd(call)});
    buf_free(&text);
    return asked;
}

static void take_vector(const struct call *call) {
    float vector[SEMANTIC_DIMENSIONS_MAX];
    const struct jnode *first = jnode_first(jnode_get(subrequest_reply(call), "data"));
    size_t dimensions = semantic_read_vector(jnode_raw(jnode_get(first, "embedding")), vector);
    subrequest_end(call, OUTCOME_TIMEOUT, NULL);
    /* As a body, since a cache entry with a vector would join a family. */
    struct cache_entry parts = {.body = {(const char *)vector, dimensions * sizeof(float)}};
    if (dimensions)
        call->cache.open->vector = caching_put_here(call, &call->cache.open->vector_key, &parts);
}

int64_t similar_advance(const struct call *call, int64_t now) {
    if (!call->subrequest && !ask(call, now))
        return 0;
    int64_t due = subrequest_advance(call, call->budget->cache.similar.timeout_ms, now);
    if (!due)
        take_vector(call);
    return due;
}

void similar_describe(const struct caching *c, struct cache_entry *parts) {
    if (!c->vector)
        return;
    parts->family = c->family;
    parts->vector = (const void *)c->vector->body.at; /* aligned, as nothing stands before it */
    parts->dimensions = c->vector->body.len / sizeof(float);
}

struct cache_entry *similar_find(const struct call *call, int64_t now) {
    struct cache_entry question = {0};
    const struct distributed_lock *remote = call->cache.open->remote;
    similar_describe(call->cache.open, &question);
    if (!question.vector)
        return NULL;
    struct cache_entry *found =
        semantic_find(call->worker->cache, &question, call->budget->cache.similar.threshold,
                      caching_since(call, now), now);
    /* Another node may have answered an invalidation of which this one has yet to hear. */
    if (!found || !remote || found->asked_at > valkey_store_invalidated_at(remote->lookup.reply))
        return found;
    cache_entry_release(found);
    return NULL;
}
