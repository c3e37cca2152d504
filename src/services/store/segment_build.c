#include <inttypes.h>
#include <pthread.h>

#include "lib/db/bulk.h"
#include "services/store/segments.h"

/* These bound a step's time and memory. ROOM is for the calls of one microsecond. */
enum { CALLS_MAX = 100000, TENANT_SUMS_MAX = 8192, ROOM = 1024 };
#define MEMBERS_BYTES_MAX (16 * MIB)
#define PART_BYTES_MAX (128 * MIB)

/* Stored segments lack what is added to either list. No change to a stored call touches a facet. */
static const char *const facet_names[] = {
    "workflow",         "tier",         "model",        "status",
    "upstream",         "served_model", "route",        "stream",
    "http_status",      "error_code",   "failed_stage", "cache",
    "cache_off_reason", "rules",        "degraded",     "missed",
    "replayed",         "run_limit",    "node",         "within_budget"};
static const char *const key_names[] = {"client_request_id", "trace_id", "run", "job"};
static const struct field *tenant_field, *facets[COUNT(facet_names)], *keys[COUNT(key_names)];

static void look_up_fields(void) {
    tenant_field = field_named(SPAN("tenant"));
    for (size_t i = 0; i < COUNT(facets); i++)
        INVARIANT((facets[i] = field_named(span_of(facet_names[i]))));
    for (size_t i = 0; i < COUNT(keys); i++)
        INVARIANT((keys[i] = field_named(span_of(key_names[i]))));
}

bool segments_have_facet(const struct field *label) {
    return span_index(span_of(label->name), facet_names, COUNT(facet_names)) != NONE;
}

bool segments_have_key(const struct field *field) {
    return span_index(span_of(field->name), key_names, COUNT(key_names)) != NONE;
}

/* Gives the length of the tenant's. */
static size_t add_labels(struct buf *out, const struct trace *trace) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, look_up_fields);
    record_encode_fields(trace, &tenant_field, 1, out);
    size_t len = out->len;
    record_encode_fields(trace, facets, COUNT(facets), out);
    return len;
}

void segments_add_labels(struct buf *out, const struct trace *trace) {
    add_labels(out, trace);
}

size_t segment_shard_of(struct span tenant) {
    return span_hash(tenant) % SEGMENT_SHARDS;
}

uint32_t segment_hash_key(struct span key) {
    char lower[RECORD_TEXT_MAX];
    uint64_t hash = span_hash(span_lower(span_head(key, sizeof lower), lower));
    return (uint32_t)(hash ^ hash >> 32);
}

/* A set of facets, or a tenant. */
struct member {
    struct map_node node;
    size_t number; /* its position, or its shard */
    int64_t count, last_id;
    struct buf calls;
};

void segment_start(struct segment *segment, struct database *db) {
    *segment = (struct segment){.db = db,
                                .facets = groups_with_limit(SEGMENT_FACETS_MAX),
                                .tenant_sums = groups_with_limit(TENANT_SUMS_MAX),
                                .members = arena_with_limit(2 * MEMBERS_BYTES_MAX),
                                .labels = buf_with_limit(MIB)};
    for (size_t i = 0; i < SEGMENT_SHARDS; i++)
        segment->keys[i] = buf_with_limit(PART_BYTES_MAX);
}

bool segment_is_full(const struct segment *segment) {
    return segment->calls >= CALLS_MAX || segment->facets.count + ROOM >= SEGMENT_FACETS_MAX ||
           segment->tenant_sums.count + ROOM >= TENANT_SUMS_MAX ||
           segment->members.used >= MEMBERS_BYTES_MAX;
}

/* NULL without memory. */
static struct member *add_member(struct segment *segment, struct map *map, struct span key,
                                 size_t number) {
    struct member *member = key.at ? arena_alloc(&segment->members, sizeof *member) : NULL;
    if (member) {
        *member = (struct member){.number = number, .calls = buf_with_limit(PART_BYTES_MAX)};
        map_add(map, &member->node, key);
    }
    return member;
}

static struct member *facets_for(struct segment *segment, struct span labels) {
    struct member *known = MAP_FIND(&segment->numbers, labels, struct member, node);
    struct group *group = known ? NULL : groups_get(&segment->facets, labels);
    return group ? add_member(segment, &segment->numbers, group->key, segment->facets.count - 1)
                 : known;
}

static struct member *tenant_for(struct segment *segment, struct span label, struct span name) {
    struct member *known = MAP_FIND(&segment->tenants, label, struct member, node);
    return known ? known
                 : add_member(segment, &segment->tenants, arena_copy(&segment->members, label),
                              segment_shard_of(name));
}

static void add_keys(struct segment *segment, const struct trace *trace) {
    for (size_t i = 0; i < COUNT(keys); i++) {
        struct span key = FIELD_VALUE(struct span, keys[i], trace);
        if (!key.len)
            continue;
        uint32_t hash = segment_hash_key(key), shard = hash % SEGMENT_SHARDS;
        varint_add(&segment->keys[shard], hash / SEGMENT_SHARDS);
        varint_add(&segment->keys[shard], (uint64_t)(trace->id - segment->last_keyed[shard]));
        segment->last_keyed[shard] = trace->id;
    }
}

static void add_to(struct segment *segment, struct group *group, const struct record *record) {
    if (!group || !aggregate_add_record(&group->aggregate, record))
        database_fail(segment->db, group ? DATABASE_BAD_ROW : DATABASE_NO_MEMORY);
}

void segment_add(struct segment *segment, const struct record *record) {
    const struct trace *trace = &record->trace;
    buf_clear(&segment->labels);
    size_t tenant_len = add_labels(&segment->labels, trace);
    struct span labels = buf_span(&segment->labels);
    struct member *set = facets_for(segment, span_after(labels, tenant_len));
    struct member *tenant = tenant_for(segment, span_head(labels, tenant_len), trace->tenant);
    if (!set || !tenant || segment->labels.failed) {
        database_fail(segment->db, DATABASE_NO_MEMORY);
        return;
    }
    segment->calls++;
    add_to(segment, segment->facets.all[set->number], record);
    if (++tenant->count > SEGMENT_UNSUMMED_CALLS)
        add_to(segment, groups_get(&segment->tenant_sums, labels), record);
    varint_add(&tenant->calls, (uint64_t)(trace->id - tenant->last_id));
    varint_add(&tenant->calls, set->number);
    varint_add(&tenant->calls, (uint64_t)trace->total_us + 1);
    tenant->last_id = trace->id;
    add_keys(segment, trace);
}

typedef struct buf part_rows[SEGMENT_SHARDS];

static void encode_facets(struct segment *segment, part_rows *parts) {
    for (size_t i = 0; i < segment->facets.count; i++) {
        const struct group *group = segment->facets.all[i];
        pieces_add_group(parts[SEGMENT_SUMS], group, &segment->labels);
        buf_clear(&segment->labels);
        varint_add(&segment->labels, (uint64_t)group->aggregate.spreads[SPREAD_TOTAL_US].max);
        pieces_add(parts[SEGMENT_FACETS], (struct piece){group->key, buf_span(&segment->labels)});
    }
}

static void encode_tenants(struct segment *segment, part_rows *parts) {
    MAP_EACH(node, &segment->tenants) {
        const struct member *tenant = CONTAINER_OF(node, struct member, node);
        struct buf *out = &parts[SEGMENT_CALLS][tenant->number];
        pieces_add(out, (struct piece){node->key, buf_span(&tenant->calls)});
        out->failed |= tenant->calls.failed;
    }
    for (size_t i = 0; i < segment->tenant_sums.count; i++) {
        const struct group *group = segment->tenant_sums.all[i];
        struct record labels;
        INVARIANT(record_decode(&labels, 0, group->key));
        pieces_add_group(&parts[SEGMENT_TENANT_SUMS][segment_shard_of(labels.trace.tenant)], group,
                         &segment->labels);
    }
}

void segment_save(struct segment *segment, struct period period) {
    if (segment->calls == 0 || segment->db->failed)
        return;
    part_rows parts[SEGMENT_PART_COUNT];
    for (size_t part = 0; part < SEGMENT_PART_COUNT; part++)
        for (size_t shard = 0; shard < SEGMENT_SHARDS; shard++)
            parts[part][shard] = part == SEGMENT_KEYS ? buf_take(&segment->keys[shard])
                                                      : buf_with_limit(PART_BYTES_MAX);
    encode_facets(segment, parts);
    encode_tenants(segment, parts);
    database_run(segment->db, "INSERT INTO segments VALUES (%" PRId64 ", %" PRId64 ")",
                 period.from_us, period.to_us);
    struct bulk bulk;
    bulk_start(&bulk, segment->db, "INSERT INTO segment_parts", "");
    for (int64_t part = 0; part < SEGMENT_PART_COUNT; part++) {
        for (int64_t shard = 0; shard < SEGMENT_SHARDS; shard++) {
            struct buf *row = &parts[part][shard];
            if (row->failed)
                database_fail(segment->db, DATABASE_NO_MEMORY);
            if (row->len)
                bulk_add(&bulk, SQL_VALUES(SQL_INT(period.from_us), SQL_INT(part), SQL_INT(shard),
                                           SQL_BLOB(buf_span(row))));
            buf_free(row);
        }
    }
    bulk_flush(&bulk);
}

void segment_free(struct segment *segment) {
    MAP_EACH(node, &segment->tenants)
        buf_free(&CONTAINER_OF(node, struct member, node)->calls);
    for (size_t i = 0; i < SEGMENT_SHARDS; i++)
        buf_free(&segment->keys[i]);
    map_free(&segment->tenants);
    map_free(&segment->numbers);
    arena_free(&segment->members);
    groups_free(&segment->facets);
    groups_free(&segment->tenant_sums);
    buf_free(&segment->labels);
}
