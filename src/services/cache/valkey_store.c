#include "services/cache/valkey_store.h"

#include <stdlib.h>

#include "lib/base/varint.h"

enum { FORM = 1, STAMP_DIGITS = 13 };

/* ARGV starts with the prefix and the shelf's name. A shelf is a hash of its entries, each after
 * the time that it was made, and a sorted set of when they expire. So it can be dropped in one
 * step. */
#define PRELUDE                                                                                    \
    "local prefix, shelf = ARGV[1], ARGV[2]\n"                                                     \
    "local time = redis.call('TIME')\n"                                                            \
    "local now_us = time[1] * 1e6 + time[2]\n"                                                     \
    "local now = math.floor(now_us / 1000)\n"                                                      \
    "local sizes, ends, total = prefix .. 'sizes', prefix .. 'ends', prefix .. 'bytes'\n"          \
    "local function entries(s) return prefix .. 'entries:' .. s end\n"                             \
    "local function expiry(s) return prefix .. 'expiry:' .. s end\n"                               \
    "local function is_alive(field)\n"                                                             \
    "  return tonumber(redis.call('ZSCORE', expiry(shelf), field) or 0) > now\n"                   \
    "end\n"                                                                                        \
    "local function count(s, bytes)\n"                                                             \
    "  redis.call('ZINCRBY', sizes, bytes, s)\n"                                                   \
    "  redis.call('INCRBY', total, bytes)\n"                                                       \
    "end\n"                                                                                        \
    "local function drop_shelf(s)\n"                                                               \
    "  local bytes = redis.call('ZSCORE', sizes, s)\n"                                             \
    "  if bytes then redis.call('DECRBY', total, bytes) end\n"                                     \
    "  redis.call('ZREM', sizes, s)\n"                                                             \
    "  redis.call('ZREM', ends, s)\n"                                                              \
    "  redis.call('UNLINK', entries(s), expiry(s))\n"                                              \
    "end\n"                                                                                        \
    "local overhead = 256\n"                                                                       \
    "local function drop(s, field)\n"                                                              \
    "  local size = redis.call('HSTRLEN', entries(s), field)\n"                                    \
    "  redis.call('HDEL', entries(s), field)\n"                                                    \
    "  redis.call('ZREM', expiry(s), field)\n"                                                     \
    "  if redis.call('EXISTS', entries(s), expiry(s)) < 2 then drop_shelf(s)\n"                    \
    "  elseif size > 0 then count(s, -size - overhead) end\n"                                      \
    "end\n"

/* Then: the flight's key, a token, how long to lead, the two ages, and the entries' keys. */
static const char look_script[] =
    PRELUDE "local flight, token, leader = prefix .. 'flight:' .. ARGV[3], ARGV[4], ''\n"
            "local found, all_fresh, room = {}, true, 16 * 2 ^ 20 + 4096\n"
            "for i = 8, #ARGV do\n"
            "  local value = room > 0 and is_alive(ARGV[i])\n"
            "    and redis.call('HGET', entries(shelf), ARGV[i])\n"
            "  local age = value and now - value:sub(1, 13) or math.huge\n"
            "  all_fresh = all_fresh and age < tonumber(ARGV[6])\n"
            "  found[i - 7] = age < tonumber(ARGV[7]) and value or ''\n"
            "  room = room - #found[i - 7]\n"
            "end\n"
            "if token ~= '' and not all_fresh then\n"
            "  redis.call('SET', flight, token, 'NX', 'PX', ARGV[5])\n"
            "  leader = redis.call('GET', flight)\n"
            "  if leader ~= token and leader ~= '" VALKEY_STORE_NO_LEADER "' then found = {} end\n"
            "end\n"
            "return {now_us, leader, found}\n";

static const char lead_script[] =
    "local flight = ARGV[1] .. 'flight:' .. ARGV[3]\n"
    "if (redis.call('GET', flight) or ARGV[4]) ~= ARGV[4] then return 0 end\n"
    "if ARGV[5] == '0' then return redis.call('DEL', flight) end\n"
    "if ARGV[5] == '-1' then ARGV[4], ARGV[5] = '" VALKEY_STORE_NO_LEADER "', 1000 end\n"
    "return redis.call('SET', flight, ARGV[4], 'PX', ARGV[5])\n";

/* Then: the entry's key, its bytes, its life, the limit, and when its maker had asked. */
static const char put_script[] = PRELUDE
    "local field, life, limit, asked = ARGV[3], tonumber(ARGV[5]), tonumber(ARGV[6]), "
    "tonumber(ARGV[7])\n"
    "if asked >= 0 then\n"
    "  if asked < now_us - 3600e6 then return 0 end\n"
    "  local tenant, workflow = shelf:match('^(.*\\n)(.*)$')\n"
    "  for _, pattern in ipairs({shelf, tenant, '\\n' .. workflow, '\\n'}) do\n"
    "    if tonumber(redis.call('GET', prefix .. 'void:' .. pattern) or 0) >= asked then return 0 "
    "end\n"
    "  end\n"
    "end\n"
    "drop(shelf, field)\n"
    "for _, s in ipairs(redis.call('ZRANGEBYSCORE', ends, 0, now, 'LIMIT', 0, 4)) do drop_shelf(s) "
    "end\n"
    "for _, old in ipairs(redis.call('ZRANGEBYSCORE', expiry(shelf), 0, now, 'LIMIT', 0, 4)) do\n"
    "  drop(shelf, old)\n"
    "end\n"
    "local size = 13 + #ARGV[4] + overhead\n"
    "if size > limit then return 0 end\n"
    "redis.call('HSET', entries(shelf), field, string.format('%013.0f', now) .. ARGV[4])\n"
    "redis.call('ZADD', expiry(shelf), now + life, field)\n"
    "count(shelf, size)\n"
    "local function last_of(key) return redis.call('ZRANGE', key, -1, -1, 'WITHSCORES') end\n"
    "local shelf_end = last_of(expiry(shelf))[2]\n"
    "redis.call('ZADD', ends, shelf_end, shelf)\n"
    "redis.call('PEXPIREAT', entries(shelf), shelf_end)\n"
    "redis.call('PEXPIREAT', expiry(shelf), shelf_end)\n"
    "local all_end = last_of(ends)[2]\n"
    "for _, key in ipairs({sizes, ends, total}) do redis.call('PEXPIREAT', key, all_end) end\n"
    "for _ = 1, 2000 do\n"
    "  if tonumber(redis.call('GET', total) or 0) <= limit then break end\n"
    "  local largest = last_of(sizes)[1]\n"
    "  if not largest then redis.call('DEL', total) break end\n"
    "  drop(largest, redis.call('ZRANGE', expiry(largest), 0, 0)[1] or '')\n"
    "end\n"
    "return redis.call('HEXISTS', entries(shelf), field)\n";

static const char remove_script[] = PRELUDE "local was_alive = is_alive(ARGV[3])\n"
                                            "drop(shelf, ARGV[3])\n"
                                            "return was_alive and 1 or 0\n";

/* The shelf is a pattern. Then: the cursor and the channel. */
static const char invalidate_script[] =
    PRELUDE "if ARGV[3] == '0' then\n"
            "  redis.call('SET', prefix .. 'void:' .. shelf, now_us, 'EX', 3600)\n"
            "  redis.call('PUBLISH', ARGV[4], shelf)\n"
            "end\n"
            "local tenant, workflow = shelf:match('^(.*)\\n(.*)$')\n"
            "local step, removed = {'0', {shelf}}, 0\n"
            "if tenant == '' or workflow == '' then\n"
            "  step = redis.call('ZSCAN', sizes, ARGV[3], 'COUNT', 500)\n"
            "end\n"
            "for i = 1, #step[2], 2 do\n"
            "  local s = step[2][i]\n"
            "  local t, w = s:match('^(.*)\\n(.*)$')\n"
            "  if (tenant == '' or t == tenant) and (workflow == '' or w == workflow) then\n"
            "    removed = removed + redis.call('ZCOUNT', expiry(s), now + 1, '+inf')\n"
            "    drop_shelf(s)\n"
            "  end\n"
            "end\n"
            "return {step[1], removed}\n";

static struct span bytes_of(const struct digest *digest) {
    return (struct span){(const char *)digest->bytes, sizeof digest->bytes};
}

/* Fills in the first three words: the prefix, the shelf and the key. */
static bool run(const struct valkey_store *store, struct valkey_request *request,
                const char *script, const struct cache_key *key, struct span *words, size_t count) {
    struct buf bucket = buf_with_limit(2 * IDENTIFIER_MAX + 2);
    buf_printf(&bucket, "%.*s\n%.*s", SPAN_ARG(key->tenant), SPAN_ARG(key->workflow));
    words[0] = span_of(store->prefix);
    words[1] = buf_span(&bucket);
    words[2] = bytes_of(&key->digest);
    bool sent = !bucket.failed && valkey_run(store->valkey, request, script, 0, words, count);
    buf_free(&bucket);
    return sent;
}

bool valkey_store_look(const struct valkey_store *store, struct valkey_request *request,
                       const struct cache_key *key, const struct valkey_store_query *query) {
    const struct span head[] = {[3] = query->token,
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
    bool sent = run(store, request, look_script, key, words, COUNT(head) + query->count);
    free(words);
    return sent;
}

int64_t valkey_store_asked_at(const redisReply *reply) {
    return valkey_number(valkey_item(reply, 0), 0);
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
    struct span words[] = {[3] = token, VALKEY_NUMBER(lead_ms)};
    return run(store, NULL, lead_script, key, words, COUNT(words));
}

bool valkey_store_put(const struct valkey_store *store, struct valkey_request *request,
                      const struct cache_key *key, const struct cache_entry *cache_entry,
                      int64_t asked_at) {
    struct buf bytes = buf_with_limit(SHELVED_MAX + 2 * KIB + cache_entry->context_dropped.len);
    encode(cache_entry, &bytes);
    struct span words[] = {
        [3] = buf_span(&bytes),
        VALKEY_NUMBER(MAX((cache_entry->kept_until - cache_entry->made_at) / NS_PER_MS, 1)),
        VALKEY_NUMBER(store->limit),
        VALKEY_NUMBER(asked_at)};
    bool sent = !bytes.failed && run(store, request, put_script, key, words, COUNT(words));
    buf_free(&bytes);
    return sent;
}

bool valkey_store_remove(const struct valkey_store *store, struct valkey_request *request,
                         const struct cache_key *key) {
    struct span words[3];
    return run(store, request, remove_script, key, words, COUNT(words));
}

bool valkey_store_invalidate(const struct valkey_store *store, struct valkey_request *request,
                             struct span pattern, struct span cursor, struct span channel) {
    const struct span words[] = {span_of(store->prefix), pattern, cursor, channel};
    return valkey_run(store->valkey, request, invalidate_script, 0, words, COUNT(words));
}
