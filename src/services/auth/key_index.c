#include "services/auth/key_index.h"

#include <stdlib.h>

#include "lib/base/clock.h"
#include "lib/base/map.h"
#include "services/auth/rcu_table.h"
#include "services/auth/tenant_settings.h"

/* Readers see neither kind change, but for `generation`, which they do not read. */
struct indexed_key {
    struct span by_digest, by_previous, by_id;
    struct digest digests[2]; /* the keys of the first two */
    int64_t previous_until_us, expires_us;
    unsigned roles, generation;
    size_t text_size;
    char text[]; /* its id, name, tenant and workflows, each with a NUL */
};

struct indexed_tenant {
    struct span by_name;
    unsigned generation;
    struct tenant_settings settings;
    char text[]; /* its name and tier, likewise */
};

struct key_index {
    struct rcu_table by_digest, by_previous, by_id, tenants;
    atomic_bool is_closed;
    unsigned generation; /* of the latest whole load */
};

struct key_index *key_index_new(void) {
    return calloc(1, sizeof(struct key_index));
}

void key_index_free(struct key_index *index) {
    if (!index)
        return;
    struct span *member;
    for (size_t at = 0; (member = rcu_table_next(&index->by_id, &at));)
        free(CONTAINER_OF(member, struct indexed_key, by_id));
    for (size_t at = 0; (member = rcu_table_next(&index->tenants, &at));)
        free(CONTAINER_OF(member, struct indexed_tenant, by_name));
    rcu_table_free(&index->by_digest);
    rcu_table_free(&index->by_previous);
    rcu_table_free(&index->by_id);
    rcu_table_free(&index->tenants);
    free(index);
}

static bool has_passed(int64_t time_us) {
    return time_us && clock_unix_us() >= time_us;
}

static char *after_text(const char *text) {
    return strchr(text, '\0') + 1;
}

/* One that the file no longer has stays in the list, since an empty list would allow all. */
static const struct workflow *workflow_named(const struct config *config, const char *name,
                                             struct arena *arena) {
    const struct workflow *workflow = config_workflow(config, span_of(name));
    struct workflow *lost = workflow ? NULL : arena_alloc(arena, sizeof *lost);
    if (lost)
        lost->name = name;
    return workflow ? workflow : lost;
}

static void resolve_workflows(struct access_key *key, char *names, const struct config *config,
                              struct arena *arena) {
    key->names_no_model = key->tenant && !*names;
    if (!*names || strcmp(names, ALL_WORKFLOWS) == 0)
        return;
    size_t count = 1;
    for (const char *at = names; (at = strchr(at, '\n')); at++)
        count++;
    key->workflows = arena_array(arena, count, sizeof(void *));
    while (key->workflows && names)
        key->workflows[key->workflow_count++] = workflow_named(config, strsep(&names, "\n"), arena);
}

static const struct access_key *copy_key(const struct indexed_key *found,
                                         const struct config *config, struct arena *arena) {
    struct access_key *key =
        has_passed(found->expires_us) ? NULL : arena_alloc(arena, sizeof *key + found->text_size);
    if (!key)
        return NULL;
    key->id = memcpy(key + 1, found->text, found->text_size);
    key->name = after_text(key->id);
    const char *tenant = after_text(key->name);
    key->tenant = *tenant ? tenant : NULL;
    key->digest = found->digests[0];
    key->expires_us = found->expires_us;
    key->admin = found->roles & ROLE_ADMIN;
    key->approver = found->roles & ROLE_APPROVER;
    key->manage = found->roles & ROLE_MANAGE;
    resolve_workflows(key, after_text(tenant), config, arena);
    return arena->failed ? NULL : key;
}

/* A caller cannot steer a digest, so the time taken tells nothing about any key. */
const struct access_key *key_index_find(const struct key_index *index, const struct config *config,
                                        struct span secret, struct arena *arena) {
    struct digest digest;
    if (!span_starts(secret, KEY_PREFIX) || !digest_bytes(secret, &digest))
        return NULL;
    RCU_READ();
    struct span *member = rcu_table_find(&index->by_digest, MAP_KEY(digest));
    if (member)
        return copy_key(CONTAINER_OF(member, struct indexed_key, by_digest), config, arena);
    if (!(member = rcu_table_find(&index->by_previous, MAP_KEY(digest))))
        return NULL;
    const struct indexed_key *key = CONTAINER_OF(member, struct indexed_key, by_previous);
    return has_passed(key->previous_until_us) ? NULL : copy_key(key, config, arena);
}

const struct access_key *key_index_find_id(const struct key_index *index,
                                           const struct config *config, struct span id,
                                           struct arena *arena) {
    RCU_READ();
    struct span *member = rcu_table_find(&index->by_id, id);
    return member ? copy_key(CONTAINER_OF(member, struct indexed_key, by_id), config, arena) : NULL;
}

bool key_index_has_id(const struct key_index *index, struct span id) {
    RCU_READ();
    struct span *member = rcu_table_find(&index->by_id, id);
    return member && !has_passed(CONTAINER_OF(member, struct indexed_key, by_id)->expires_us);
}

void key_index_adjust_plan(const struct key_index *index, const struct config *config,
                           struct span tenant, bool keeps_tier, struct tenant_plan *plan) {
    if (rcu_table_is_unused(&index->tenants))
        return;
    RCU_READ();
    struct span *member = rcu_table_find(&index->tenants, tenant);
    if (!member)
        return;
    tenant_settings_adjust(&CONTAINER_OF(member, struct indexed_tenant, by_name)->settings, config,
                           keeps_tier, plan);
}

bool key_index_check_tiers(const struct key_index *index, const struct config *config,
                           const struct config *was, struct error *error) {
    RCU_READ();
    struct span *member;
    for (size_t at = 0; (member = rcu_table_next(&index->tenants, &at));) {
        const char *tier = CONTAINER_OF(member, struct indexed_tenant, by_name)->settings.tier;
        if (tier && !tier_named(config, tier) && (!was || tier_named(was, tier)))
            return FAIL(error,
                        "the file lacks the tier \"%s\", which stored tenants such as \"%.*s\" "
                        "have; put it back, or move them with: pacer tenants set",
                        tier, SPAN_ARG(*member));
    }
    return true;
}

bool key_index_has_had_keys(const struct key_index *index) {
    return !rcu_table_is_unused(&index->by_id);
}

void key_index_close(struct key_index *index) {
    index->is_closed = true;
}

bool key_index_is_closed(const struct key_index *index) {
    return index->is_closed;
}

static void drop_key(struct key_index *index, struct span *by_id) {
    struct indexed_key *key = CONTAINER_OF(by_id, struct indexed_key, by_id);
    rcu_table_remove(&index->by_digest, &key->by_digest);
    rcu_table_remove(&index->by_previous, &key->by_previous);
    rcu_table_remove(&index->by_id, &key->by_id);
    rcu_wait();
    free(key);
}

static void drop_tenant(struct key_index *index, struct span *by_name) {
    rcu_table_remove(&index->tenants, by_name);
    rcu_wait();
    free(CONTAINER_OF(by_name, struct indexed_tenant, by_name));
}

/* Returns what follows its NUL. The room is zeroed. */
static char *add_text(char *to, struct span text) {
    size_t len = text.len ? strnlen(text.at, text.len) : 0;
    if (len)
        memcpy(to, text.at, len);
    return to + len + 1;
}

static bool add_key(struct key_index *index, const struct key_row *row) {
    size_t size = row->id.len + row->name.len + row->tenant.len + row->workflows.len + 4;
    bool overlaps = row->previous_until_us && !has_passed(row->previous_until_us);
    struct indexed_key *key = NULL;
    if (!rcu_table_reserve(&index->by_digest) || !rcu_table_reserve(&index->by_id) ||
        (overlaps && !rcu_table_reserve(&index->by_previous)) ||
        !(key = calloc(1, sizeof *key + size)))
        return false;
    *key = (struct indexed_key){.by_digest = MAP_KEY(key->digests[0]),
                                .by_previous = MAP_KEY(key->digests[1]),
                                .by_id = {key->text, row->id.len},
                                .digests = {row->digest, row->previous},
                                .previous_until_us = row->previous_until_us,
                                .expires_us = row->expires_us,
                                .roles = (unsigned)row->roles,
                                .generation = index->generation,
                                .text_size = size};
    add_text(add_text(add_text(add_text(key->text, row->id), row->name), row->tenant),
             row->workflows);
    if (overlaps)
        rcu_table_put(&index->by_previous, &key->by_previous);
    rcu_table_put(&index->by_digest, &key->by_digest);
    rcu_table_put(&index->by_id, &key->by_id);
    return true;
}

/* The new one goes in before the old one goes, so that no call falls between them. */
static bool put_key(struct key_index *index, const struct key_row *row) {
    struct span *old = rcu_table_find(&index->by_id, row->id);
    if (!row->revoked_us && !has_passed(row->expires_us) && !add_key(index, row))
        return false;
    if (old)
        drop_key(index, old);
    return true;
}

static bool add_tenant(struct key_index *index, struct span name, const json_t *json) {
    struct tenant_settings settings = tenant_settings_read(json);
    struct span tier = span_of(settings.tier);
    struct indexed_tenant *tenant = NULL;
    if (!rcu_table_reserve(&index->tenants) ||
        !(tenant = calloc(1, sizeof *tenant + name.len + tier.len + 2)))
        return false;
    *tenant = (struct indexed_tenant){{tenant->text, name.len}, index->generation, settings};
    char *own_tier = add_text(tenant->text, name);
    add_text(own_tier, tier);
    tenant->settings.tier = tier.at ? own_tier : NULL;
    rcu_table_put(&index->tenants, &tenant->by_name);
    return true;
}

static void put_tenant(struct key_index *index, struct database *db, struct span name,
                       struct span settings) {
    struct span *old = rcu_table_find(&index->tenants, name);
    json_t *json = settings.len ? json_loadb(settings.at, settings.len, 0, NULL) : NULL;
    if (settings.len && !(json && add_tenant(index, name, json)))
        database_fail(db, json ? DATABASE_NO_MEMORY : DATABASE_BAD_ROW);
    else if (old)
        drop_tenant(index, old);
    json_decref(json);
}

static void drop_stale(struct key_index *index) {
    struct span *member;
    for (size_t at = 0; (member = rcu_table_next(&index->by_id, &at));)
        if (CONTAINER_OF(member, struct indexed_key, by_id)->generation != index->generation)
            drop_key(index, member);
    for (size_t at = 0; (member = rcu_table_next(&index->tenants, &at));)
        if (CONTAINER_OF(member, struct indexed_tenant, by_name)->generation != index->generation)
            drop_tenant(index, member);
}

void key_index_load_tenants(struct key_index *index, struct database *db, int64_t after) {
    struct statement *rows = tenants_query_changed(db, after);
    while (statement_step(rows))
        put_tenant(index, db, statement_bytes(rows, 0), statement_bytes(rows, 1));
    statement_free(rows);
}

/* Tenants go first, so that no key works before its limits are known. */
void key_index_load(struct key_index *index, struct database *db, int64_t after) {
    index->generation += after == NONE;
    key_index_load_tenants(index, db, after);
    struct statement *rows = keys_query_changed(db, after);
    for (struct key_row row; key_step(db, rows, &row);)
        if (!put_key(index, &row))
            database_fail(db, DATABASE_NO_MEMORY);
    statement_free(rows);
    if (after == NONE && !db->failed)
        drop_stale(index);
}

void key_index_drop_expired(struct key_index *index) {
    struct span *member;
    for (size_t at = 0; (member = rcu_table_next(&index->by_id, &at));)
        if (has_passed(CONTAINER_OF(member, struct indexed_key, by_id)->expires_us))
            drop_key(index, member);
}

size_t key_index_key_count(const struct key_index *index) {
    return index->by_id.count;
}

size_t key_index_tenant_count(const struct key_index *index) {
    return index->tenants.count;
}
