#include "services/store/segments.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/trace/request_id.h"
#include "lib/base/memory.h"
#include "services/store/summaries.h"

void segments_walk(struct database *db, struct period period, segment_visitor *visit,
                   void *context) {
    struct statement *rows =
        summaries_exist(db)
            ? database_query(
                  db,
                  "SELECT start_us, end_us FROM segments WHERE start_us > ?1 - ?3"
                  " AND start_us < ?2 AND end_us > ?1 ORDER BY start_us DESC",
                  SQL_VALUES(SQL_INT(period.from_us), SQL_INT(period.to_us), SQL_INT(US_PER_HOUR)))
            : NULL;
    statement_expect_few(rows);
    bool more = period.from_us < period.to_us;
    while (more && statement_step(rows)) {
        struct period segment = {statement_int(rows, 0), statement_int(rows, 1)};
        struct period part = {MAX(segment.from_us, period.from_us),
                              MIN(segment.to_us, period.to_us)};
        more = (part.to_us == period.to_us ||
                visit(context, (struct period){part.to_us, period.to_us}, NULL)) &&
               visit(context, part, &segment);
        period.to_us = part.from_us;
    }
    statement_free(rows);
    if (more && period.from_us < period.to_us)
        visit(context, period, NULL);
}

/* The rows of all shards, for NONE. */
static struct statement *open_part(struct database *db, struct period segment,
                                   enum segment_part part, int64_t shard) {
    struct statement *rows = database_prepare(
        db, "SELECT bytes FROM segment_parts WHERE start_us = ?1 AND part = ?2 AND %s",
        shard == NONE ? "shard > ?3" : "shard = ?3");
    statement_expect_few(rows);
    statement_bind(rows, SQL_VALUES(SQL_INT(segment.from_us), SQL_INT(part), SQL_INT(shard)));
    return rows;
}

static struct span next_row(struct statement *rows) {
    return statement_step(rows) ? statement_bytes(rows, 0) : SPAN_NONE;
}

static void add_call(struct database *db, struct segment_search *search, struct listed_call call) {
    struct listed_call *calls =
        memory_grow(search->calls, &search->capacity, search->count + 1, SIZE_MAX, sizeof *calls);
    if (calls)
        (search->calls = calls)[search->count++] = call;
    else
        database_fail(db, DATABASE_NO_MEMORY);
}

static void find_by_key(struct database *db, struct period segment, struct segment_search *search) {
    uint32_t wanted = segment_hash_key(search->key);
    struct statement *row = open_part(db, segment, SEGMENT_KEYS, wanted % SEGMENT_SHARDS);
    uint64_t id = 0, hash, step;
    for (struct span list = next_row(row); list.len && !db->failed;) {
        if (!varint_take(&list, &hash) || !varint_take(&list, &step) || (id += step) > INT64_MAX)
            database_fail(db, DATABASE_BAD_ROW);
        else if (hash == wanted / SEGMENT_SHARDS)
            add_call(db, search, (struct listed_call){(int64_t)id, INT64_MAX});
    }
    statement_free(row);
}

/* False if none is wanted. */
static bool choose_facets(struct database *db, struct period segment,
                          const struct segment_search *search, bool wanted[SEGMENT_FACETS_MAX]) {
    struct statement *row = open_part(db, segment, SEGMENT_FACETS, 0);
    struct span list = next_row(row);
    struct piece piece;
    bool any = false;
    for (size_t i = 0; i < SEGMENT_FACETS_MAX && pieces_next(db, &list, SPAN_NONE, &piece); i++) {
        struct record facets;
        uint64_t longest_us;
        if (!record_decode(&facets, 0, piece.labels) || !varint_take(&piece.value, &longest_us))
            database_fail(db, DATABASE_BAD_ROW);
        else
            any |= wanted[i] = (int64_t)longest_us > search->over_us &&
                               search->admits(search->context, &facets.trace);
    }
    statement_free(row);
    return any;
}

/* Adds a tenant's calls in order, up to `most` in all. `wanted` is NULL for any facets. */
static void add_listed(struct database *db, struct span list, const bool *wanted, size_t most,
                       struct segment_search *search) {
    for (uint64_t id = 0, step, facets, total; list.len && search->count < most && !db->failed;) {
        if (!varint_take(&list, &step) || !varint_take(&list, &facets) ||
            !varint_take(&list, &total) || facets >= SEGMENT_FACETS_MAX || (id += step) > INT64_MAX)
            database_fail(db, DATABASE_BAD_ROW);
        else if ((int64_t)(total - 1) > search->over_us && (!wanted || wanted[facets]))
            add_call(db, search, (struct listed_call){(int64_t)id, (int64_t)(total - 1)});
    }
}

static void find_by_labels(struct database *db, struct period segment, size_t most,
                           struct segment_search *search) {
    bool wanted[SEGMENT_FACETS_MAX] = {0};
    if (search->admits && !choose_facets(db, segment, search, wanted))
        return;
    struct buf label = traces_tenant_label(db, search->tenant);
    struct statement *rows =
        open_part(db, segment, SEGMENT_CALLS,
                  search->tenant.at ? (int64_t)segment_shard_of(search->tenant) : NONE);
    for (struct span list; (list = next_row(rows)).at;)
        for (struct piece piece; pieces_next(db, &list, buf_span(&label), &piece);)
            add_listed(db, piece.value, search->admits ? wanted : NULL, most, search);
    statement_free(rows);
    buf_free(&label);
}

void segments_search(struct database *db, struct period segment, struct segment_search *search) {
    search->count = 0;
    if (search->key.at)
        find_by_key(db, segment, search);
    else
        find_by_labels(db, segment, SIZE_MAX, search);
    struct statement *rows =
        database_query(db,
                       "SELECT id FROM corrections WHERE id >= ?1 AND id < ?2 AND unlisted = 1"
                       " AND (?3 = 0 OR tenant = ?4)",
                       SQL_VALUES(SQL_INT(request_id_floor(segment.from_us)),
                                  SQL_INT(request_id_floor(segment.to_us)),
                                  SQL_INT(search->tenant.at != NULL), SQL_BLOB(search->tenant)));
    statement_expect_few(rows);
    while (statement_step(rows))
        add_call(db, search, (struct listed_call){statement_int(rows, 0), INT64_MAX});
    statement_free(rows);
}

static void visit_sums(const struct summary_scan *scan, struct period segment) {
    struct statement *row =
        open_part(scan->db, segment, scan->tenant.at ? SEGMENT_TENANT_SUMS : SEGMENT_SUMS,
                  scan->tenant.at ? (int64_t)segment_shard_of(scan->tenant) : 0);
    pieces_visit(scan, segment.from_us, next_row(row));
    statement_free(row);
}

/* A trace that is read has its changes in it, and so needs no correction. False, having visited
 * nothing, if that tenant's first calls are not all that it has and sums will not do. */
static bool visit_tenant(const struct summary_scan *scan, struct period segment,
                         bool wants_traces) {
    struct segment_search first = {.tenant = scan->tenant, .over_us = INT64_MIN};
    int64_t ids[SEGMENT_UNSUMMED_CALLS];
    find_by_labels(scan->db, segment, COUNT(ids) + 1, &first);
    size_t count = MIN(first.count, COUNT(ids));
    for (size_t i = 0; i < count; i++)
        ids[i] = first.calls[i].id;
    free(first.calls);
    bool has_sums = first.count > count;
    if (wants_traces &&
        (has_sums ||
         database_number(scan->db,
                         "SELECT 1 FROM corrections WHERE id >= %" PRId64 " AND id < %" PRId64
                         " AND unlisted = 1 LIMIT 1",
                         request_id_floor(segment.from_us), request_id_floor(segment.to_us)) == 1))
        return false;
    traces_fetch(scan->db, ids, count, scan->visit_trace, scan->context);
    if (has_sums)
        visit_sums(scan, segment);
    if (!wants_traces)
        summaries_scan_corrections(scan, segment, ids, count);
    return true;
}

struct scanning {
    const struct summary_scan *scan;
    bool wants_traces;
};

static bool scan_part(void *context, struct period part, const struct period *segment) {
    const struct scanning *s = context;
    const struct summary_scan *scan = s->scan;
    bool is_whole = segment && part.from_us == segment->from_us && part.to_us == segment->to_us;
    if (is_whole && !scan->tenant.at && !s->wants_traces) {
        visit_sums(scan, part);
        summaries_scan_corrections(scan, part, NULL, 0);
    } else if (!is_whole || !scan->tenant.at || !visit_tenant(scan, part, s->wants_traces)) {
        traces_scan_tenant(scan->db, part, scan->tenant, scan->visit_trace, scan->context);
    }
    return true;
}

void segments_scan(const struct summary_scan *scan, struct period period, bool wants_traces) {
    segments_walk(scan->db, period, scan_part, &(struct scanning){scan, wants_traces});
}

void segments_remove(struct database *db, struct period period) {
    static const char *const tables[] = {"segments", "segment_parts"};
    for (size_t i = 0; i < COUNT(tables); i++)
        database_run(db, "DELETE FROM %s WHERE start_us >= %" PRId64 " AND start_us < %" PRId64,
                     tables[i], period.from_us, period.to_us);
}

/* The sums by facets name no tenant, and the keys are only hashes. Both stay, as the rollups do. */
static bool erase_in(void *context, struct period part, const struct period *segment) {
    const struct erasure *e = context;
    int64_t shard = (int64_t)segment_shard_of(e->tenant);
    for (enum segment_part kind = SEGMENT_CALLS; segment && kind <= SEGMENT_TENANT_SUMS; kind++) {
        struct statement *row = open_part(e->db, part, kind, shard);
        struct span list = next_row(row);
        struct buf kept = buf_with_limit(list.len);
        pieces_erase(e, list, &kept);
        statement_free(row);
        if (kept.len < list.len)
            database_change(e->db,
                            "UPDATE segment_parts SET bytes = ?4"
                            " WHERE start_us = ?1 AND part = ?2 AND shard = ?3",
                            SQL_VALUES(SQL_INT(part.from_us), SQL_INT(kind), SQL_INT(shard),
                                       SQL_BLOB(buf_span(&kept))));
        buf_free(&kept);
    }
    return true;
}

void segments_erase(const struct erasure *erasure, struct period period) {
    struct erasure copy = *erasure;
    segments_walk(erasure->db, period, erase_in, &copy);
}
