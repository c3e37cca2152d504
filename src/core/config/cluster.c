/* The keys under `cluster`. */
#include <unistd.h>

#include "core/config/sections.h"

static bool refine_redis_url(struct buf *text, struct error *error) {
    return refine_header_value(text, error) &&
           (span_starts(buf_span(text), "redis://") || span_starts(buf_span(text), "rediss://") ||
            FAIL(error,
                 "expected a URL such as redis://:PASSWORD@HOST:6379/0, or rediss:// for TLS"));
}

static bool refine_postgres_url(struct buf *text, struct error *error) {
    return refine_header_value(text, error) &&
           (span_starts(buf_span(text), "postgres://") ||
            span_starts(buf_span(text), "postgresql://") ||
            FAIL(error, "expected a URL such as postgres://USER:PASSWORD@HOST:5432/DATABASE"));
}

static const struct key cluster_keys[] = {
    {"redis", KEY_TEXT, FIELD(cluster_settings, redis),
     .about = "Valkey or Redis, as `redis://USER:PASSWORD@HOST:PORT/DB` or `rediss://`",
     .refine = refine_redis_url},
    {"postgres", KEY_TEXT, FIELD(cluster_settings, postgres),
     .about = "PostgreSQL, as a `postgres://` URL with any of libpq's parameters",
     .refine = refine_postgres_url},
    {"ca_file", KEY_PATH, FIELD(cluster_settings, ca_file),
     .about = "The PEM certificates to trust for `rediss://`", .otherwise = "the system's",
     .refine = refine_path},
    {"node", KEY_TEXT, FIELD(cluster_settings, node), .about = "This node's name in traces",
     .otherwise = "the host's", .refine = refine_identifier},
    {"timeout_ms", KEY_COUNT, FIELD(cluster_settings, timeout_ms),
     .about = "How long Valkey may be silent before it counts as down", .fallback = "500",
     RANGE(1, 60000)},
};

static bool finish_cluster(struct reader *reader, const struct node *map, void *target) {
    struct cluster_settings *cluster = target;
    char host[IDENTIFIER_MAX] = "";
    if (cluster->node || !(cluster->redis || cluster->postgres) ||
        gethostname(host, sizeof host - 1) != 0)
        return true;
    cluster->node = arena_copy(reader->memory, span_of(host)).at;
    return cluster->node || REFUSE_FULL(reader, map);
}

const struct section cluster_section = {KEYS(cluster_keys), .finish = finish_cluster};

static bool is_same(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool cluster_settings_equal(const struct cluster_settings *a, const struct cluster_settings *b) {
    return is_same(a->redis, b->redis) && is_same(a->postgres, b->postgres) &&
           is_same(a->ca_file, b->ca_file) && is_same(a->node, b->node) &&
           a->timeout_ms == b->timeout_ms;
}
