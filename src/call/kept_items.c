#include "call/kept_items.h"

#include <math.h>

enum {
    KEPT_MS = 3600000, /* from its last use */
    ID_MIN = 20,       /* a shorter id may be a counter's, and stand for another item too */
};

const struct digest *kept_items_owner(const struct call *call, const struct jnode *request) {
    const struct http_head *head = call->http->head;
    bool reads;
    if (!span_contains(http_header(head, "user-agent"), "ai-sdk/") ||
        jnode_has_type(jnode_get(request, "store"), J_FALSE) || call_cache_objection(call, &reads))
        return NULL;
    struct span fields[2 + KIND_COUNT] = {SPAN("items"), call->caller.tenant};
    for (enum kind kind = 0; kind < KIND_COUNT; kind++) /* wherever the caller has put its key */
        fields[2 + kind] = http_header(head, kind_traits[kind].key_header);
    struct digest *owner = arena_alloc(call->arena, sizeof *owner);
    return owner && digest_fields(fields, COUNT(fields), owner) ? owner : NULL;
}

static bool key_of(const struct digest *owner, const struct jnode *item, struct digest *key) {
    struct span id = jnode_inner(jnode_get(item, "id"));
    return id.len >= ID_MIN && digest_keyed(owner, &id, 1, key);
}

static void keep(const struct call *call, const struct digest *key, struct span workflow,
                 struct span item) {
    int64_t now = clock_now();
    struct cache_entry *entry =
        cache_entry_new(&(struct cache_entry){.made_at = now,
                                              .kept_until = clock_after_ms(now, KEPT_MS),
                                              .cost_usd = NAN,
                                              .model = workflow,
                                              .body = item});
    if (entry)
        cache_put(call->worker->cache, &(struct cache_key){*key, call->caller.tenant, workflow},
                  entry, NULL, (size_t)call->config->limits.cache);
    cache_entry_release(entry);
}

bool kept_items_restore(const struct call *call, const struct digest *owner,
                        const struct jnode *request, struct buf *out) {
    struct span body = call->request.body;
    const char *copied = body.at;
    int64_t now = clock_now();
    JNODE_EACH(item, jnode_get(request, "input")) {
        struct digest key;
        struct cache_entry *kept = !out->failed &&
                                           jnode_is(jnode_get(item, "type"), "item_reference") &&
                                           key_of(owner, item, &key)
                                       ? cache_get(call->worker->cache, &key, 0, now)
                                       : NULL;
        if (!kept)
            continue;
        buf_add(out, span_between(copied, item->at));
        buf_add(out, kept->body);
        copied = item->at + item->len;
        if (now > clock_after_ms(kept->made_at, KEPT_MS / 10))
            keep(call, &key, kept->model, kept->body);
        cache_entry_release(kept);
    }
    if (copied != body.at)
        buf_add(out, span_between(copied, body.at + body.len));
    return out->len && !out->failed;
}

static void read_item(const struct call *call, const struct digest *owner,
                      const struct jnode *item) {
    const struct jnode *type = jnode_get(item, "type");
    struct digest key;
    if ((jnode_is(type, "message") || jnode_is(type, "reasoning")) && key_of(owner, item, &key))
        keep(call, &key, call->caller.workflow_name, jnode_raw(item));
}

/* Where one server is all that there is, and has stored them, references do no harm. */
static bool may_move(const struct call *call) {
    return call->budget->model_count > 1 ||
           (call->attempt && (call->attempt->api != API_RESPONSES ||
                              call->attempt->model->upstream->replica_count > 1));
}

void kept_items_read_answer(const struct call *call, const struct digest *owner,
                            struct span bytes) {
    if (!may_move(call))
        return;
    struct jdoc doc = {.max_depth = CONFIG_JSON_DEPTH_MAX, .skip_array_numbers = true};
    struct sse_reader reader = sse_reader_with_limit(bytes.len);
    struct sse_event event;
    bool streams = call->request.facts.stream;
    JNODE_EACH(item, streams ? NULL : jnode_get(jdoc_scan(&doc, bytes), "output"))
        read_item(call, owner, item);
    while (streams && bytes.len && sse_next(&reader, &bytes, &event) == SSE_EVENT)
        if (span_contains(event.data, "\"response.output_item.done\""))
            read_item(call, owner, jnode_get(jdoc_scan(&doc, event.data), "item"));
    sse_reader_free(&reader);
    jdoc_free(&doc);
}
