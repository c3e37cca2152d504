#include "services/cache/valkey_store.h"

#include <stdio.h>
#include <stdlib.h>

#include "lib/base/varint.h"

enum { FORM = 1, STAMP_DIGITS = 13 };

extern const char valkey_store_lua[];

static struct span bytes_of(const struct digest *digest) {
    return (struct span){(const char *)digest->bytes, sizeof digest->bytes};
}

/* Fills in the first four words: the command, the prefix, the bucket and the key. */
static bool run(const struct valkey_store *store, struct valkey_request *request,
                const char *command, const struct cache_key *key, struct span *words,
                size_t count) {
    char bucket[2 * IDENTIFIER_MAX + 2];
    int len = snprintf(bucket, sizeof bucket, "%.*s\n%.*s", SPAN_ARG(key->tenant),
                       SPAN_ARG(key->workflow));
    words[0] = span_of(command);
    words[1] = span_of(store->prefix);
    words[2] = (struct span){bucket, (size_t)len};
    words[3] = bytes_of(&key->digest);
    bool is_sent = len < (int)sizeof bucket &&
                   valkey_run(store->valkey, request, valkey_store_lua, 0, words, count);
    words[2] = SPAN_NONE;
    return is_sent;
}

bool valkey_store_look(const struct valkey_store *store, struct valkey_request *request,
                       const struct cache_key *key, const struct valkey_store_query *query) {
    const struct span head[] = {[4] = query->token,
                                VALKEY_NUMBER(query->lead_ms),
                                VALKEY_NUMBER(query->fresh_ms),
                                VALKEY_NUMBER(query->usable_ms)};
    struct span *words = malloc(sizeof head + query->count * sizeof *words);
    valkey_request_end(request);
    if (!words)
        return false;
    memcpy(words, head, sizeof head);
    for (size_t i = 0; i < query->count; i++)
        words[COUNT(head) + i] = bytes_of(&query->digests[i]);
    bool sent = run(store, request, "look", key, words, COUNT(head) + query->count);
    free(words);
    return sent;
}

int64_t valkey_store_asked_at(const redisReply *reply) {
    return valkey_number(valkey_item(reply, 0), 0);
}

int64_t valkey_store_invalidated_at(const redisReply *reply) {
    return valkey_number(valkey_item(reply, 3), 0);
}

struct span valkey_store_leader(const redisReply *reply) {
    return valkey_text(valkey_item(reply, 1));
}

static void add_field(struct buf *out, struct span field) {
    varint_add(out, field.at ? field.len + 1 : 0);
    if (field.at)
        buf_add(out, field);
}

static bool take_field(struct span *bytes, struct span *field) {
    uint64_t size;
    if (!varint_take(bytes, &size) || size > bytes->len + 1)
        return false;
    *field = size ? span_head(*bytes, size - 1) : SPAN_NONE;
    *bytes = span_after(*bytes, field->len);
    return true;
}

static void encode(const struct cache_entry *cache_entry, struct buf *out) {
    uint64_t cost;
    memcpy(&cost, &cache_entry->cost_usd, sizeof cost);
    varint_add(out, FORM);
    varint_add(out, cost);
    const struct span fields[] = {bytes_of(&cache_entry->request), cache_entry->model,
                                  cache_entry->served_model, cache_entry->content_type,
                                  cache_entry->body};
    for (size_t i = 0; i < COUNT(fields); i++)
        add_field(out, fields[i]);
    varint_add(out, cache_entry->degraded);
    varint_add(out, cache_entry->was_packed ? (uint64_t)cache_entry->trimmed_tokens + 1 : 0);
    add_field(out, cache_entry->context_dropped);
}

/* An entry from 0.1.0 ends before these. */
static bool decode_headers(struct span bytes, struct cache_entry *parts) {
    uint64_t degraded, trimmed;
    if (!varint_take(&bytes, &degraded) || !varint_take(&bytes, &trimmed))
        return true;
    parts->degraded = (unsigned)degraded;
    parts->was_packed = trimmed > 0;
    parts->trimmed_tokens = (int64_t)(trimmed - 1);
    return take_field(&bytes, &parts->context_dropped);
}

static bool decode(struct span bytes, struct cache_entry *parts) {
    uint64_t form, cost;
    struct span request;
    if (!varint_take(&bytes, &form) || form != FORM || !varint_take(&bytes, &cost) ||
        !take_field(&bytes, &request) || request.len != sizeof parts->request.bytes)
        return false;
    memcpy(&parts->cost_usd, &cost, sizeof cost);
    memcpy(parts->request.bytes, request.at, request.len);
    return take_field(&bytes, &parts->model) && take_field(&bytes, &parts->served_model) &&
           take_field(&bytes, &parts->content_type) && take_field(&bytes, &parts->body) &&
           decode_headers(bytes, parts);
}

struct cache_entry *valkey_store_found(const redisReply *reply, size_t index, int64_t now) {
    struct span value = valkey_text(valkey_item(valkey_item(reply, 2), index));
    struct cache_entry parts = {.kept_until = NEVER};
    int64_t made_ms;
    if (!span_to_count(span_head(value, STAMP_DIGITS), &made_ms) ||
        !decode(span_after(value, STAMP_DIGITS), &parts))
        return NULL;
    parts.made_at = now - MAX(valkey_store_asked_at(reply) / 1000 - made_ms, 0) * NS_PER_MS;
    return cache_entry_new(&parts);
}

bool valkey_store_lead(const struct valkey_store *store, const struct cache_key *key,
                       struct span token, int64_t lead_ms) {
    struct span words[] = {[4] = token, VALKEY_NUMBER(lead_ms)};
    return run(store, NULL, "lead", key, words, COUNT(words));
}

bool valkey_store_put(const struct valkey_store *store, struct valkey_request *request,
                      const struct cache_key *key, const struct cache_entry *cache_entry,
                      int64_t asked_at) {
    struct buf bytes =
        buf_with_limit(VALKEY_ENTRY_MAX + 2 * KIB + cache_entry->context_dropped.len);
    encode(cache_entry, &bytes);
    struct span words[] = {
        [4] = buf_span(&bytes),
        VALKEY_NUMBER(MAX((cache_entry->kept_until - cache_entry->made_at) / NS_PER_MS, 1)),
        VALKEY_NUMBER(store->limit),
        VALKEY_NUMBER(asked_at)};
    bool sent = !bytes.failed && run(store, request, "put", key, words, COUNT(words));
    buf_free(&bytes);
    return sent;
}

bool valkey_store_remove(const struct valkey_store *store, struct valkey_request *request,
                         const struct cache_key *key) {
    struct span words[4];
    return run(store, request, "remove", key, words, COUNT(words));
}

bool valkey_store_invalidate(const struct valkey_store *store, struct valkey_request *request,
                             struct span pattern, struct span cursor, struct span channel) {
    const struct span words[] = {SPAN("invalidate"), span_of(store->prefix), pattern, cursor,
                                 channel};
    return valkey_run(store->valkey, request, valkey_store_lua, 0, words, COUNT(words));
}
