/* Making, listing, rotating and revoking keys; and the audit log. */
#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>

#include "app/admin/key_request.h"
#include "app/admin/query.h"
#include "app/admin/routes.h"

/* So that one customer can neither fill the tables nor push others out of the log. */
enum { TENANT_CHANGES_PER_DAY = 1000 };
enum { ID_RANDOM_DIGITS = 10, ID_SIZE = 32 };

struct key_handler {
    struct manage_handler base;
    struct key_row key;
    struct rotation rotation;
    char id[ID_SIZE], secret[sizeof KEY_PREFIX + KEY_DIGITS];
};

static json_t *describe_workflows(struct span names) {
    json_t *list = names.len ? json_array() : json_null();
    while (names.len)
        json_array_append_new(list, manage_text(span_cut(&names, '\n')));
    return list;
}

static json_t *describe_rights(const struct key_row *key) {
    return json_pack("{so so so sb sb sb so}", "name", manage_text(key->name), "tenant",
                     manage_text(key->tenant), "workflows", describe_workflows(key->workflows),
                     "admin", (key->roles & ROLE_ADMIN) != 0, "approver",
                     (key->roles & ROLE_APPROVER) != 0, "manage", (key->roles & ROLE_MANAGE) != 0,
                     "expires", manage_time(key->expires_us));
}

/* `secret` may be NULL. */
static json_t *describe(const struct key_row *key, const char *secret) {
    int64_t now_us = clock_unix_us();
    bool has_expired = key->expires_us && key->expires_us <= now_us;
    bool overlaps = !key->revoked_us && key->previous_until_us > now_us;
    json_t *page = json_pack("{so ss*}", "id", manage_text(key->id), "key", secret);
    json_object_update_new(page, describe_rights(key));
    json_object_update_new(page,
                           json_pack("{ss so so so}", "state",
                                     key->revoked_us ? "revoked"
                                     : has_expired   ? "expired"
                                                     : "active",
                                     "created_at", manage_time(key->created_us), "overlap_ends_at",
                                     manage_time(overlaps ? key->previous_until_us : 0),
                                     "revoked_at", manage_time(key->revoked_us)));
    return page;
}

/* Fills `out` with that many hexadecimal digits and a NUL. */
static bool write_random(char *out, size_t digits) {
    struct digest bytes;
    char hex[DIGEST_HEX_SIZE];
    if (RAND_bytes(bytes.bytes, sizeof bytes.bytes) != 1)
        return false;
    memcpy(out, digest_hex(&bytes, hex).at, digits);
    out[digits] = '\0';
    return true;
}

static bool make_secret(struct key_handler *k) {
    return (write_random(stpcpy(k->secret, KEY_PREFIX), KEY_DIGITS) &&
            digest_bytes(span_of(k->secret), &k->key.digest)) ||
           handler_out_of_memory(&k->base.handler);
}

/* Ids sort by the time of making. */
static bool make_id(struct key_handler *k) {
    k->key.created_us = clock_unix_us();
    int len = snprintf(k->id, sizeof k->id, "key_%014" PRIx64, k->key.created_us);
    if (!write_random(k->id + len, ID_RANDOM_DIGITS))
        return handler_out_of_memory(&k->base.handler);
    k->base.key = k->key.id = span_of(k->id);
    return true;
}

static bool check_pace(struct manage_handler *m, struct database *db) {
    if (!m->handler.key->tenant ||
        audit_count_since(db, m->tenant, clock_unix_us() - US_PER_DAY, TENANT_CHANGES_PER_DAY) <
            TENANT_CHANGES_PER_DAY)
        return true;
    m->handler.retry_after_s = 3600;
    return REFUSE(
        m, CODE_RATE_LIMITED,
        "A tenant's own key issues no more after %d changes in 24 hours. Try again later.",
        TENANT_CHANGES_PER_DAY);
}

static void create(struct manage_handler *m, struct database *db) {
    struct key_handler *k = (struct key_handler *)m;
    const struct key_index *index = m->handler.state->commons->keys;
    if (MAX(key_index_key_count(index), key_index_tenant_count(index)) >= KEY_INDEX_MAX) {
        REFUSE(m, CODE_OVERLOADED,
               "pacer holds %d keys or tenants, which is the most. Delete some.", KEY_INDEX_MAX);
    } else if (check_pace(m, db) && make_id(k)) {
        key_put(db, &k->key, manage_audit(m, db, "key.create", describe_rights(&k->key)));
        m->handler.status = 201;
        manage_answer(m, describe(&k->key, k->secret));
    }
}

static bool refuse_missing(struct manage_handler *m) {
    const struct config *config = m->handler.config;
    for (size_t i = 0; m->key.at && !m->tenant.at && i < config->key_count; i++)
        if (span_is(m->key, config->keys[i].name))
            return REFUSE(m, CODE_NOT_FOUND,
                          "That key is in the configuration. Change it there, and send SIGHUP.");
    return REFUSE(m, CODE_NOT_FOUND, "There is no such key. GET /pacer/keys lists their ids.");
}

/* Its text is in the arena. From then on the request is about the key's tenant. */
static bool find(struct manage_handler *m, struct database *db, struct key_row *key) {
    struct statement *row = key_query(db, m->key);
    bool is_found = key_step(db, row, key) && (!m->tenant.at || span_equal(m->tenant, key->tenant));
    if (is_found) {
        struct span *texts[] = {&key->id, &key->name, &key->tenant, &key->workflows};
        for (size_t i = 0; i < COUNT(texts); i++)
            *texts[i] = arena_copy(&m->handler.arena, *texts[i]);
        m->tenant = key->tenant;
    }
    statement_free(row);
    return !m->handler.arena.failed && (is_found || refuse_missing(m));
}

static void show(struct manage_handler *m, struct database *db) {
    struct key_row key;
    if (find(m, db, &key))
        manage_answer(m, describe(&key, NULL));
}

/* Repeating it changes nothing. */
static void revoke_key(struct manage_handler *m, struct database *db) {
    struct key_row key;
    if (!find(m, db, &key) || !key_request_covers(m, &key))
        return;
    handler_tell_change(&m->handler, !key.revoked_us);
    if (!key.revoked_us) {
        struct audit_mark change =
            manage_audit(m, db, "key.revoke", json_pack("{so}", "name", manage_text(key.name)));
        key.revoked_us = change.time_us;
        key_put(db, &key, change);
    }
    manage_answer(m, describe(&key, NULL));
}

static bool may_rotate(struct manage_handler *m, const struct key_row *key, int64_t now_us) {
    if (key->revoked_us)
        return REFUSE(m, CODE_INVALID_REQUEST, "The key is revoked. Make a new one.");
    if (key->expires_us && key->expires_us <= now_us)
        return REFUSE(m, CODE_INVALID_REQUEST, "The key has expired. Give it a new expires.");
    return key_request_may_issue(m, key);
}

/* The old secret never lasts longer than it would have. */
static void rotate(struct manage_handler *m, struct database *db) {
    struct key_handler *k = (struct key_handler *)m;
    struct key_row key;
    if (!find(m, db, &key))
        return;
    int64_t now_us = clock_unix_us();
    key.previous = key.digest;
    key.digest = k->key.digest;
    key.previous_until_us = MIN(k->rotation.overlap_us ? now_us + k->rotation.overlap_us : 0,
                                key.expires_us ? key.expires_us : NEVER);
    key.expires_us = k->rotation.expires_us == NONE ? key.expires_us : k->rotation.expires_us;
    if (!may_rotate(m, &key, now_us) || !check_pace(m, db))
        return;
    json_t *details =
        json_pack("{so so so}", "name", manage_text(key.name), "overlap_ends_at",
                  manage_time(key.previous_until_us), "expires", manage_time(key.expires_us));
    key_put(db, &key, manage_audit(m, db, "key.rotate", details));
    manage_answer(m, describe(&key, k->secret));
}

static void list(struct manage_handler *m, struct database *db) {
    json_t *keys = json_array();
    struct statement *rows = keys_query_list(db, m->tenant, m->cursor, m->limit + 1);
    for (struct key_row key; key_step(db, rows, &key);)
        json_array_append_new(keys, describe(&key, NULL));
    statement_free(rows);
    manage_answer_list(m, "keys", keys, "id");
}

static void list_audit(struct manage_handler *m, struct database *db) {
    int64_t before = INT64_MAX;
    if (m->cursor.at && !span_to_count(m->cursor, &before)) {
        REFUSE(m, CODE_INVALID_REQUEST, "before must be an entry's id.");
        return;
    }
    json_t *entries = json_array();
    struct statement *rows = audit_query(db, m->key, m->tenant, before, m->limit + 1);
    for (struct audit_entry e; audit_step(rows, &e);)
        json_array_append_new(
            entries, json_pack("{sI so so so so so so so?}", "id", (json_int_t)e.mark.number, "at",
                               manage_time(e.mark.time_us), "action", manage_text(e.action), "by",
                               manage_text(e.actor), "by_id", manage_text(e.actor_id), "key_id",
                               manage_text(e.key), "tenant", manage_text(e.tenant), "details",
                               json_loadb(e.details.at, e.details.len, 0, NULL)));
    statement_free(rows);
    manage_answer_list(m, "entries", entries, "id");
}

static void wipe_secret(struct handler *h) {
    struct key_handler *k = (struct key_handler *)h;
    OPENSSL_cleanse(k->secret, sizeof k->secret);
}

static bool read_id(struct manage_handler *m) {
    m->key = query_decode(&m->handler, m->handler.id, false);
    return manage_choose_tenant(m, SPAN_NONE) && (m->key.at || refuse_missing(m));
}

static bool serve_create(struct handler *h) {
    struct key_handler *k = (struct key_handler *)h;
    h->on_free = wipe_secret;
    return manage_reaches_all_nodes(&k->base) && query_expect(h, NULL, 0) &&
           key_request_read_new(&k->base, &k->key) && make_secret(k) &&
           manage_ask(&k->base, create, NULL);
}

static bool serve_rotate(struct handler *h) {
    struct key_handler *k = (struct key_handler *)h;
    h->on_free = wipe_secret;
    return query_expect(h, NULL, 0) && read_id(&k->base) &&
           key_request_read_rotation(&k->base, &k->rotation) && make_secret(k) &&
           manage_ask(&k->base, rotate, NULL);
}

static bool serve_show(struct handler *h) {
    struct manage_handler *m = (struct manage_handler *)h;
    return read_id(m) && manage_ask_to_read(m, show, NULL);
}

static bool serve_revoke(struct handler *h) {
    struct manage_handler *m = (struct manage_handler *)h;
    return read_id(m) && manage_ask(m, revoke_key, NULL);
}

static bool serve_list(struct handler *h) {
    struct manage_handler *m = (struct manage_handler *)h;
    return manage_read_list_query(m, "before", false) && manage_ask_to_read(m, list, NULL);
}

static bool serve_audit(struct handler *h) {
    struct manage_handler *m = (struct manage_handler *)h;
    return manage_read_list_query(m, "before", true) && manage_ask_to_read(m, list_audit, NULL);
}

#define SERVE(step) step, .size = sizeof(struct key_handler)

const struct route key_routes[] = {
    {"POST", "/pacer/keys/?", ACCESS_MANAGE, SERVE(serve_create)},
    {"GET", "/pacer/keys/?", ACCESS_ADMIN_OR_MANAGE, SERVE(serve_list)},
    {"GET", "/pacer/keys/*", ACCESS_ADMIN_OR_MANAGE, SERVE(serve_show)},
    {"POST", "/pacer/keys/*/rotate", ACCESS_MANAGE, SERVE(serve_rotate)},
    {"DELETE", "/pacer/keys/*", ACCESS_MANAGE, SERVE(serve_revoke)},
    {"GET", "/pacer/audit", ACCESS_ADMIN_OR_MANAGE, SERVE(serve_audit)},
    {0},
};
