/* The keys that say who may call, and how much: keys, tenants, tiers and spend. */
#include <math.h>
#include <openssl/crypto.h>
#include <stdlib.h>

#include "core/config/sections.h"

enum { SHORT_KEY_BYTES = 16 };
#define ONE_SECRET "give exactly one of \"key\" and \"key_sha256\""

_Static_assert(STARTS_NAMED(tier), "a collection holds tiers");
_Static_assert(STARTS_NAMED(tenant), "a collection holds tenants");

bool quota_caps_spend(const struct quota *quota) {
    return !isnan(quota->usd_per_day) || !isnan(quota->usd_per_month);
}

bool quota_is_set(const struct quota *quota) {
    return quota->requests_per_minute != NONE || quota->tokens_per_minute != NONE ||
           quota->max_concurrency != NONE || quota_caps_spend(quota);
}

static bool finish_spend(struct reader *reader, const struct node *map, void *target) {
    (void)reader, (void)map;
    struct quota *quota = target;
    quota->requests_per_minute = quota->tokens_per_minute = quota->max_concurrency = NONE;
    return true;
}

static const struct key spend_keys[] = {
    {"usd_per_day", KEY_DECIMAL, FIELD(quota, usd_per_day), .about = "The most spend in a UTC day",
     RANGE(0, 1000000000)},
    {"usd_per_month", KEY_DECIMAL, FIELD(quota, usd_per_month),
     .about = "The most spend in a UTC month", RANGE(0, 1000000000)},
};
const struct section spend_section = {KEYS(spend_keys), .finish = finish_spend};

static const struct key quota_keys[] = {
    {"requests_per_minute", KEY_COUNT, FIELD(quota, requests_per_minute),
     .about = "The most calls in a minute", PER_MINUTE},
    {"tokens_per_minute", KEY_COUNT, FIELD(quota, tokens_per_minute),
     .about = "The most tokens of input and output in a minute", PER_MINUTE},
    {"max_concurrency", KEY_COUNT, FIELD(quota, max_concurrency),
     .about = "The most calls at once, queued ones too", RANGE(1, 1000000000)},
};
static const struct section quota_section = {KEYS(quota_keys), .included = &spend_section};

static bool finish_tier(struct reader *reader, const struct node *map, void *target) {
    struct tier *tier = target;
    tier->in_file = map->line > 0;
    return tier->weight >= 0.001 ||
           REFUSE_KEY(reader, map, "weight", "expected a number from 0.001 to 1000000");
}

static const struct key tier_keys[] = {
    {"weight", KEY_DECIMAL, FIELD(tier, weight),
     .about = "A tenant's share of a busy upstream, from 0.001", .fallback = "1",
     RANGE(0, 1000000)},
    {"per_user", KEY_SECTION, FIELD(tier, per_user),
     .about = "The five limits below, for each user of a tenant", .section = &quota_section},
};
const struct section tier_section = {
    KEYS(tier_keys), .size = sizeof(struct tier), .included = &quota_section,
    .included_offset = offsetof(struct tier, per_tenant), .finish = finish_tier};

static const struct tier *default_tier(const struct reader *reader) {
    return names_find(&reader->collections[COLLECTION_TIERS], SPAN("default"));
}

static bool finish_tenant(struct reader *reader, const struct node *map, void *target) {
    (void)map;
    struct tenant *tenant = target;
    if (!tenant->tier)
        tenant->tier = default_tier(reader);
    return true;
}

static const struct key tenant_keys[] = {
    {"tier", KEY_REFERENCE, FIELD(tenant, tier), .about = "Its plan", .otherwise = "`default`",
     .collection = COLLECTION_TIERS},
};
const struct section tenant_section = {KEYS(tenant_keys), .size = sizeof(struct tenant),
                                       .finish = finish_tenant};

static bool parse_digest(const char *hex, struct digest *digest) {
    size_t len = 0;
    return strlen(hex) == 2 * sizeof digest->bytes &&
           strspn(hex, "0123456789abcdefABCDEF") == strlen(hex) &&
           OPENSSL_hexstr2buf_ex(digest->bytes, sizeof digest->bytes, &len, hex, '\0');
}

static bool finish_access_key(struct reader *reader, const struct node *map, void *target) {
    struct access_key *key = target;
    struct span secret = span_of(key->secret);
    if (!key->secret == !key->secret_sha256)
        return REFUSE(reader, map, ONE_SECRET);
    if (key->secret_sha256 && !parse_digest(key->secret_sha256, &key->digest))
        return REFUSE_KEY(reader, map, "key_sha256",
                          "expected 64 hexadecimal digits, from: printf %%s \"$KEY\" | sha256sum");
    if (secret.at && span_equal(secret, span_of(key->name)))
        return REFUSE_KEY(reader, map, "name",
                          "it goes in traces, so it must not be the key itself");
    if (secret.at && !digest_bytes(secret, &key->digest))
        return REFUSE_FULL(reader, map);
    key->is_short = secret.at && secret.len < SHORT_KEY_BYTES;
    key->secret = key->secret_sha256 = NULL;
    key->id = key->name;
    return true;
}

static const struct key access_key_keys[] = {
    {"name", KEY_TEXT, FIELD(access_key, name), .about = "Its name in traces", .required = true,
     .refine = refine_identifier},
    {"key", KEY_TEXT, FIELD(access_key, secret),
     .about = "What the caller presents, such as the output of `openssl rand -hex 24`",
     .refine = refine_api_key},
    {"key_sha256", KEY_TEXT, FIELD(access_key, secret_sha256),
     .about = "The key's SHA-256 in hex, in place of `key`", .refine = refine_header_value},
    {"tenant", KEY_TEXT, FIELD(access_key, tenant), .about = "The only tenant that it speaks for",
     .refine = refine_identifier},
    {"workflows", KEY_REFERENCES, FIELDS(access_key, workflows, workflow_count),
     .about = "The only workflows that it may call", .otherwise = "all", RANGE(1, 4096),
     .collection = COLLECTION_WORKFLOWS},
    {"admin", KEY_SWITCH, FIELD(access_key, admin),
     .about = "It may read pacer's state, for all tenants", .fallback = "false"},
    {"approver", KEY_SWITCH, FIELD(access_key, approver), .about = "It may approve and reject jobs",
     .fallback = "false"},
    {"manage", KEY_SWITCH, FIELD(access_key, manage), .about = "It may change keys and tenants",
     .fallback = "false"},
};
const struct section access_key_section = {KEYS(access_key_keys), .size = sizeof(struct access_key),
                                           .finish = finish_access_key};

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct access_key *)a)->name, ((const struct access_key *)b)->name);
}

static int by_digest(const void *a, const void *b) {
    return memcmp(&((const struct access_key *)a)->digest, &((const struct access_key *)b)->digest,
                  sizeof(struct digest));
}

/* Returns the first of two that are alike, or NULL. */
static const struct access_key *sort_keys(struct access_key *keys, size_t count,
                                          int (*order)(const void *, const void *)) {
    qsort(keys, count, sizeof *keys, order);
    for (size_t i = 1; i < count; i++)
        if (order(&keys[i - 1], &keys[i]) == 0)
            return &keys[i - 1];
    return NULL;
}

static bool refuse_no_keys(struct reader *reader, const struct node *node) {
    return REFUSE(reader, node,
                  "there are no keys; keep at least one key. Leaving \"keys\" out lets everyone "
                  "in, and is refused if \"listen\" is not a loopback address");
}

bool read_access_keys(struct reader *reader, const struct key *key, const struct node *node,
                      void *field) {
    /* A blank is refused too: whoever wrote "keys:" does not mean to let everyone in. */
    if (node->kind != NODE_LIST)
        return REFUSE(reader, node, "expected a list, such as [{name: app, key: ${APP_KEY}}]");
    if (node->count == 0)
        return refuse_no_keys(reader, node);
    if (!read_sections(reader, key, node, field, ONE_SECRET, NULL))
        return false;
    struct access_key *keys = reader->config->keys;
    const struct access_key *twin = sort_keys(keys, node->count, by_name);
    if (twin)
        return REFUSE(reader, node, "two keys are named \"%s\"", twin->name);
    twin = sort_keys(keys, node->count, by_digest);
    if (twin)
        return REFUSE(reader, node, "\"%s\" and \"%s\" are the same key", twin[0].name,
                      twin[1].name);
    return true;
}

/* The search goes by the digest's first 8 bytes, which a caller cannot steer toward a key. */
const struct access_key *config_key(const struct config *config, struct span secret) {
    struct digest digest;
    if (!secret.len || !digest_bytes(secret, &digest))
        return NULL;
    size_t low = 0, high = config->key_count, prefix = sizeof(uint64_t);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (memcmp(&config->keys[middle].digest, &digest, prefix) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < config->key_count && !memcmp(&config->keys[low].digest, &digest, prefix); low++)
        if (CRYPTO_memcmp(&config->keys[low].digest, &digest, sizeof digest) == 0)
            return &config->keys[low];
    return NULL;
}

bool access_key_allows(const struct access_key *key, const struct workflow *workflow) {
    if (key && key->names_no_model) /* a request that names a model belongs to "default" */
        return workflow && workflow->budget.model_count && strcmp(workflow->name, "default") != 0;
    if (!key || !key->workflow_count)
        return true;
    for (size_t i = 0; i < key->workflow_count; i++)
        if (key->workflows[i] == workflow)
            return true;
    return false;
}

bool tiers_are_named(const struct tier *tiers, size_t count) {
    return count > 1 || tiers[0].in_file;
}

bool finish_callers(struct reader *reader, const struct node *map, struct config *config) {
    config->open_access = !tree_get(map, "keys");
    if (!config->open_access && !config->key_count) /* null */
        return refuse_no_keys(reader, tree_get(map, "keys"));
    config->default_tier = default_tier(reader);
    config->names_tiers = tiers_are_named(config->tiers, config->tier_count);
    for (size_t i = 0; !config->open_access && i < config->upstream_count; i++)
        if (config->upstreams[i].forward_auth)
            return REFUSE_KEY(reader, map, "keys",
                              "upstream \"%s\" has forward_auth (as --upstream implies), which "
                              "would send these keys to it; give it an api_key instead",
                              config->upstreams[i].name);
    return true;
}
