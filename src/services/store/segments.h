/* segments.h: an index of the traces of an hour, or of a part of a busy one. It sums the calls by
 * their facets, which are the labels that have few values; lists each tenant's calls; and finds a
 * call by an id. It stays for as long as its traces.
 * On the connection's thread. Failures are left in the database. */
#pragma once
#include "services/store/pieces.h"

bool segments_have_facet(const struct field *label);
/* It finds calls by the value of this field. */
bool segments_have_key(const struct field *field);

/* Visits each call of `period` once, as a trace or within a rollup that has the facets. For one
 * tenant they have its name too, and with `wants_traces` there are no rollups. */
void segments_scan(const struct summary_scan *scan, struct period period, bool wants_traces);

/* `segment` is the period of the one that `part` lies in, or NULL. False ends the walk. */
typedef bool segment_visitor(void *context, struct period part, const struct period *segment);
/* Cuts the period at the segments' edges, and visits the parts, newest first. */
void segments_walk(struct database *db, struct period period, segment_visitor *visit,
                   void *context);

struct listed_call {
    int64_t id, total_us; /* INT64_MAX if that is not known */
};

/* The calls of one segment that may be wanted: a superset, in no order, with some twice. */
struct segment_search {
    struct span key; /* one of their ids, in any case; if it is there, the next four don't count */
    struct span tenant;                                        /* absent for any */
    bool (*admits)(void *context, const struct trace *facets); /* NULL for any */
    void *context;
    int64_t over_us; /* they took longer than this */

    struct listed_call *calls; /* the caller frees them */
    size_t count, capacity;
};
void segments_search(struct database *db, struct period segment, struct segment_search *search);

/* The rest is for summaries.c, inside its transaction. */

/* Those that start in the period. */
void segments_remove(struct database *db, struct period period);
void segments_erase(const struct erasure *erasure, struct period period);
/* The call's tenant and facets. */
void segments_add_labels(struct buf *out, const struct trace *trace);

/* The stored form. A tenant's first calls in a segment are only listed, so most tenants need no
 * sums, and none needs many traces read. */
enum { SEGMENT_SHARDS = 32, SEGMENT_UNSUMMED_CALLS = 64, SEGMENT_FACETS_MAX = 4096 };
enum segment_part {
    /* These have one list of pieces. A set of facets is known by its position in the first. */
    SEGMENT_FACETS, /* with the longest total of each, as a varint */
    SEGMENT_SUMS,
    /* These have a row for each shard. The first two are lists of pieces, by a hash of the tenant.
     */
    SEGMENT_CALLS, /* varints for each: its id less the last, its facets, and its total plus 1 */
    SEGMENT_TENANT_SUMS,
    SEGMENT_KEYS, /* two varints for each: a hash of the key, and the call's id less the last */
    SEGMENT_PART_COUNT
};
size_t segment_shard_of(struct span tenant);
uint32_t segment_hash_key(struct span key);

/* segment_build.c: one that is being made. It must not move. */
struct segment {
    struct database *db;
    size_t calls;
    struct groups facets, tenant_sums;
    struct map numbers, tenants;
    struct arena members; /* of those maps */
    struct buf labels, keys[SEGMENT_SHARDS];
    int64_t last_keyed[SEGMENT_SHARDS];
};

void segment_start(struct segment *segment, struct database *db);
/* It has room left only for the calls of the last one's microsecond. */
bool segment_is_full(const struct segment *segment);
/* In order of id. */
void segment_add(struct segment *segment, const struct record *record);
void segment_save(struct segment *segment, struct period period);
void segment_free(struct segment *segment);
