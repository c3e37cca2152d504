#include "call/stages/affinity.h"

#include <assert.h>
#include <stdlib.h>

#include "call/stages/stage.h"
#include "call/write_barrier.h"
#include "lib/base/memory.h"

#define KEPT_MS (30 * INT64_C(86400000))
/* The newest references show the way, and the oldest whether the conversation has moved. */
enum { ROUTED_BY = 8 };

/* An entry's value: hashes of names. */
struct issuer {
    uint64_t upstream, url, model;
    uint64_t tenant; /* 0 for a signature, which gives no right to anything */
};
static_assert(sizeof(struct issuer) == sizeof(struct digest), "it is stored as one");

struct affinity {
    struct worker *worker;
    enum { ASK_VALKEY, AWAIT_VALKEY, AWAIT_DATABASE, ASK_NOBODY } step;
    bool needs_all; /* its entries are all of the request's ids */
    bool has_signature, is_unsure;
    int64_t give_up_at;
    struct valkey_request lookup;
    struct registry_query *query;
    size_t count;
    struct registry_entry entries[]; /* the newest first */
};

static uint64_t hash_of(const struct span *fields, size_t count) {
    struct digest digest;
    return digest_fields(fields, count, &digest) ? digest_hash(&digest) : 0;
}

static uint64_t hash_name(const char *name) {
    struct span text = span_of(name);
    return hash_of(&text, 1);
}

/* Without credentials and the query, which change while the server stays the same. */
static uint64_t hash_url(const struct upstream *upstream, size_t index) {
    const struct origin *replica = upstream->replicas[index];
    const struct span fields[] = {span_of(replica->host), VALKEY_NUMBER(replica->url.port),
                                  replica->url.path};
    return hash_of(fields, COUNT(fields)) + upstream->settings[index].twin;
}

static uint64_t hash_tenant(const struct call *call, const struct digest *id) {
    const struct span fields[] = {{(const char *)id->bytes, sizeof id->bytes}, call->caller.tenant};
    return hash_of(fields, COUNT(fields)) | 1;
}

static struct issuer issuer_of(const struct registry_entry *entry) {
    struct issuer issuer;
    memcpy(&issuer, &entry->value, sizeof issuer);
    return issuer;
}

static struct valkey_store valkey_store_of(const struct worker *worker) {
    return (struct valkey_store){worker->valkey, ISSUER_NAMESPACE,
                                 worker->state->config->limits.idempotency};
}

static void share(const struct worker *worker, const struct registry_entry *entry) {
    struct valkey_store store = valkey_store_of(worker);
    valkey_store_put(
        &store, NULL, &(struct cache_key){entry->key, SPAN(""), SPAN("")},
        &(struct cache_entry){.kept_until = KEPT_MS * NS_PER_MS, .request = entry->value}, NONE);
}

void affinity_note(struct attempt *attempt) {
    if (attempt->issued.len == 0)
        return;
    const struct call *call = attempt->call;
    const struct upstream *upstream = attempt->model->upstream;
    const struct reference *issued = (const void *)attempt->issued.data;
    struct issuer issuer = {.upstream = hash_name(upstream->name),
                            .url = hash_url(upstream, attempt->target.replica),
                            .model = hash_name(attempt->model->upstream_name)};
    struct registry_entry entry = {.kind = REGISTRY_ISSUER,
                                   .expires_us = clock_unix_us() + KEPT_MS * 1000};
    for (size_t i = 0; i < attempt->issued.len / sizeof *issued; i++) {
        entry.key = issued[i].digest;
        issuer.tenant = issued[i].is_id ? hash_tenant(call, &entry.key) : 0;
        memcpy(&entry.value, &issuer, sizeof issuer);
        if (registry_put(call->worker->registry, &entry) && call->worker->valkey)
            share(call->worker, &entry);
    }
    if (call->worker->valkey && valkey_is_up(call->worker->valkey))
        write_barrier_valkey(call);
    else if (call->worker->first_config->cluster.postgres)
        write_barrier_registry(call);
    buf_free(&attempt->issued);
}

static bool has_choice(const struct budget *budget) {
    return budget->model_count > 1 || budget->models[0]->upstream->replica_count > 1;
}

bool affinity_needs_ownership(const struct call *call, const struct upstream *upstream) {
    const struct references *pins = &call->request.facts.pins;
    return (pins->has_id || pins->has_item_id) && call->caller.key && call->caller.key->tenant &&
           !upstream->shared_state;
}

static bool must_own_ids(const struct call *call) {
    for (size_t i = 0; i < call->budget->model_count; i++)
        if (affinity_needs_ownership(call, call->budget->models[i]->upstream))
            return true;
    return false;
}

/* NULL without memory. */
static struct affinity *affinity_new(struct worker *worker, struct task *wake, size_t room,
                                     int64_t give_up_at) {
    struct affinity *a = memory_noted(calloc(1, sizeof *a + room * sizeof a->entries[0]));
    if (a) {
        a->worker = worker;
        a->lookup.wake = wake;
        a->give_up_at = give_up_at;
    }
    return a;
}

static void add_entry(struct affinity *a, const struct digest *key) {
    a->entries[a->count] = (struct registry_entry){*key, .kind = REGISTRY_ISSUER};
    registry_recall(a->worker->registry, &a->entries[a->count++]);
}

static struct affinity *begin(const struct call *call, bool must_own, int64_t now) {
    const struct jnode *json = call_request_json(call);
    struct buf list = buf_with_limit(REFERENCES_LIMIT);
    bool needs_all = json && references_of_request(call->api, json, &list) && must_own;
    const struct reference *used = (const void *)list.data;
    size_t count = list.len / sizeof *used, most = needs_all ? count : MIN(count, ROUTED_BY);
    struct affinity *a =
        affinity_new(call->worker, call->task, most, stage_registry_deadline(call, now));
    for (size_t i = count; a && i--;) {
        a->has_signature |= !used[i].is_id;
        if (needs_all ? used[i].is_id : a->count + 1 < most || i == 0)
            add_entry(a, &used[i].digest);
    }
    buf_free(&list);
    if (a)
        a->needs_all = needs_all;
    return a;
}

struct affinity *affinity_of_path(struct worker *worker, struct task *wake, struct span path) {
    static const char *const kinds[] = {"responses", "conversations", "containers"};
    struct digest key;
    path = span_after(path, 1);
    if (span_index(span_cut(&path, '/'), kinds, COUNT(kinds)) == NONE || path.len == 0 ||
        !digest_bytes(span_cut(&path, '/'), &key))
        return NULL;
    struct affinity *a = affinity_new(worker, wake, 1, NEVER);
    if (a)
        add_entry(a, &key);
    return a;
}

static const struct registry_entry *newest_found(const struct affinity *a) {
    for (size_t i = 0; a && i < a->count; i++)
        if (a->entries[i].is_found)
            return &a->entries[i];
    return NULL;
}

static bool knows_enough(const struct affinity *a) {
    size_t found = 0;
    for (size_t i = 0; i < a->count; i++)
        found += a->entries[i].is_found;
    return found == a->count || (found && !a->needs_all);
}

static void learn(struct affinity *a, struct registry_entry *entry, const struct digest *value) {
    if (entry->is_found)
        return;
    entry->value = *value;
    entry->is_found = true;
    registry_remember(a->worker->registry, entry);
}

static void ask_valkey(struct affinity *a) {
    struct digest *keys = a->count ? memory_noted(malloc(a->count * sizeof *keys)) : NULL;
    if (!keys)
        return;
    for (size_t i = 0; i < a->count; i++)
        keys[i] = a->entries[i].key;
    struct valkey_store store = valkey_store_of(a->worker);
    valkey_store_look(
        &store, &a->lookup, &(struct cache_key){.tenant = SPAN(""), .workflow = SPAN("")},
        &(struct valkey_store_query){keys, a->count, KEPT_MS, KEPT_MS, .token = SPAN("")});
    free(keys);
}

static void hear_valkey(struct affinity *a) {
    /* Without PostgreSQL, nothing else knows what other nodes issued. */
    a->is_unsure = !a->lookup.reply && !a->worker->first_config->cluster.postgres;
    for (size_t i = 0; i < a->count; i++) {
        struct cache_entry *found = valkey_store_found(a->lookup.reply, i, 0);
        if (found)
            learn(a, &a->entries[i], &found->request);
        cache_entry_release(found);
    }
    valkey_request_end(&a->lookup);
}

/* False while it waits. */
static bool hear_database(struct affinity *a, bool may_wait) {
    const struct registry_entry *stored;
    enum registry_result result = registry_result(a->query, &stored);
    if (result == REGISTRY_WAITING && may_wait)
        return false;
    a->is_unsure |= result != REGISTRY_ANSWERED;
    for (size_t i = 0; result == REGISTRY_ANSWERED && i < a->count; i++)
        if (stored[i].is_found)
            learn(a, &a->entries[i], &stored[i].value);
    registry_release(a->query, false);
    a->query = NULL;
    return true;
}

bool affinity_advance(struct affinity *a) {
    struct worker *worker = a->worker;
    bool may_wait = clock_now() < a->give_up_at;
    if (a->step == ASK_VALKEY) {
        if (worker->valkey && !knows_enough(a))
            ask_valkey(a);
        a->step = AWAIT_VALKEY;
    }
    if (a->step == AWAIT_VALKEY) {
        if (a->lookup.waits && may_wait)
            return false;
        if (worker->valkey)
            hear_valkey(a);
        a->step = knows_enough(a) ? ASK_NOBODY : AWAIT_DATABASE;
        if (a->step == AWAIT_DATABASE)
            a->query =
                registry_ask(worker->registry, a->needs_all ? REGISTRY_FIND_ALL : REGISTRY_FIND_ANY,
                             a->entries, a->count, worker->loop, a->lookup.wake);
    }
    if (a->step == AWAIT_DATABASE && hear_database(a, may_wait))
        a->step = ASK_NOBODY;
    return a->step == ASK_NOBODY;
}

static enum step advance(const struct call *call, int64_t now, int64_t *due) {
    if (!call->request.facts.pins.any)
        return STEP_NEXT;
    if (!call->affinity) {
        if (!call_budget_find_model(call))
            return STEP_FAILED;
        bool must_own = must_own_ids(call);
        if (!(must_own || has_choice(call->budget)) ||
            !(*OWN(call, affinity) = begin(call, must_own, now)))
            return STEP_NEXT;
    }
    *due = call->affinity->give_up_at;
    return affinity_advance(call->affinity) ? STEP_NEXT : STEP_WAIT;
}

void affinity_free(struct affinity *a) {
    if (!a)
        return;
    valkey_request_end(&a->lookup);
    registry_release(a->query, false);
    free(a);
}

static void end(const struct call *call) {
    affinity_free(call->affinity);
    *OWN(call, affinity) = NULL;
}

const struct call_stage affinity_stage = {advance, UNTIL_DUE_QUIETLY, end};

static int find_replica(const struct upstream *upstream, uint64_t url) {
    for (size_t i = 0; i < upstream->replica_count; i++)
        if (hash_url(upstream, i) == url)
            return (int)i;
    return NONE;
}

size_t affinity_replica(const struct affinity *a, const struct upstream *upstream) {
    const struct registry_entry *entry = newest_found(a);
    int replica = entry ? find_replica(upstream, issuer_of(entry).url) : NONE;
    return (size_t)MAX(replica, 0);
}

struct affinity_match affinity_match(const struct call *call, const struct model *model) {
    const struct registry_entry *entry = newest_found(call->affinity);
    if (!entry)
        return (struct affinity_match){0};
    struct issuer issuer = issuer_of(entry);
    int replica = find_replica(model->upstream, issuer.url);
    return (struct affinity_match){.rank = 2 * (replica != NONE) +
                                           (hash_name(model->upstream->name) == issuer.upstream),
                                   .replica = (size_t)MAX(replica, 0),
                                   .is_author = hash_name(model->upstream_name) == issuer.model};
}

bool affinity_has_signature(const struct call *call) {
    return call->affinity && call->affinity->has_signature;
}

bool affinity_has_moved(const struct call *call) {
    const struct affinity *a = call->affinity;
    const struct registry_entry *newest = newest_found(a);
    for (size_t i = 0; newest && i < a->count; i++)
        if (a->entries[i].is_found && issuer_of(&a->entries[i]).url != issuer_of(newest).url)
            return true;
    return false;
}

/* Servers may number their ids alike, so all must come from the one that will be asked. */
enum ownership affinity_ownership(const struct call *call, const struct upstream *upstream) {
    const struct affinity *a = call->affinity;
    if (!a || !a->needs_all)
        return memory_lacked() ? OWNERSHIP_UNCHECKED : OWNERSHIP_NONE;
    if (!knows_enough(a))
        return a->is_unsure ? OWNERSHIP_UNCHECKED : OWNERSHIP_NONE;
    for (const struct registry_entry *entry = a->entries; entry < a->entries + a->count; entry++)
        if (issuer_of(entry).tenant != hash_tenant(call, &entry->key))
            return OWNERSHIP_NONE;
    return a->count == 0 || (!affinity_has_moved(call) &&
                             find_replica(upstream, issuer_of(a->entries).url) != NONE)
               ? OWNERSHIP_PROVEN
               : OWNERSHIP_ELSEWHERE;
}
