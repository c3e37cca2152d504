/* The index of calls by their trace id, and the runs that are made of those that had none. */
#include <inttypes.h>
#include <math.h>

#include "core/trace/request_id.h"
#include "lib/base/text.h"
#include "lib/db/bulk.h"
#include "services/runs/run_context.h"
#include "services/runs/run_join.h"
#include "services/runs/run_link.h"
#include "services/store/amendments.h"
#include "services/store/traces.h"

#define KEPT_AFTER_SPAN_US US_PER_DAY
enum { CATCH_UP_CALLS = 200000, IDS_PER_QUERY = 128, ADOPTED_PER_TURN = 512 };
enum { REMOVED_PER_STEP = 20000 };

struct indexing {
    struct bulk bulk;
    size_t seen;
};

static int64_t last_span_us(struct database *db) {
    return database_number(db, "SELECT last_us FROM span_intake");
}

static void start_indexing(struct indexing *indexing, struct database *db) {
    indexing->seen = 0;
    bulk_start(&indexing->bulk, db, "INSERT INTO traced_calls", "ON CONFLICT DO NOTHING");
}

/* A job's item is no user's action, and a replay no tenant's. */
static bool index_call(struct indexing *indexing, const struct trace *call) {
    struct trace_id trace = trace_id_of(call->trace_id);
    if (!trace.text[0] || (!call->in_run && (call->job.at || call->replayed || call->run.at)))
        return false;
    bulk_add(&indexing->bulk,
             SQL_VALUES(SQL_INT(call->id), SQL_TEXT(span_of(trace.text)), SQL_TEXT(call->tenant),
                        SQL_TEXT(call->run), SQL_INT(call->api == API_EMBEDDINGS)));
    return true;
}

static bool index_earlier_call(void *context, const struct record *record) {
    struct indexing *indexing = context;
    index_call(indexing, &record->trace);
    return ++indexing->seen < CATCH_UP_CALLS;
}

void traced_calls_keep(struct database *db, int64_t now_us) {
    int64_t last_us = last_span_us(db);
    if (last_us > now_us - US_PER_MINUTE)
        return;
    database_run(db,
                 "INSERT INTO span_intake VALUES (1, %" PRId64 ")"
                 " ON CONFLICT (only_row) DO UPDATE SET last_us = excluded.last_us",
                 now_us);
    if (last_us > now_us - KEPT_AFTER_SPAN_US)
        return;
    struct indexing indexing;
    start_indexing(&indexing, db);
    traces_scan(db, (struct period){now_us - RUN_JOIN_WINDOW_US, END_OF_TIME_US}, NEWEST_FIRST,
                index_earlier_call, &indexing);
    bulk_flush(&indexing.bulk);
}

static void visit_awaited(struct database *db, const char *ids, trace_name_visitor *visit) {
    struct statement *rows = database_prepare(
        db,
        "SELECT trace, tenant FROM traced_calls c WHERE id IN (%s) AND ("
        "EXISTS (SELECT 1 FROM waiting_spans s WHERE s.trace = c.trace AND s.tenant = c.tenant) OR"
        " (run = '' AND EXISTS (SELECT 1 FROM runs r WHERE r.name = c.trace AND r.tenant = "
        "c.tenant)"
        ")) GROUP BY trace, tenant",
        ids);
    while (statement_step(rows))
        visit(db, (struct trace_name){statement_bytes(rows, 1), statement_bytes(rows, 0)});
    statement_free(rows);
}

/* Takes up to IDS_PER_QUERY of them, and returns how many it has passed. */
static size_t add_some(struct database *db, const struct batch_item *traces, size_t count,
                       trace_name_visitor *visit) {
    char ids[IDS_PER_QUERY * sizeof ",9223372036854775807"], *end = ids;
    struct indexing indexing;
    struct record record;
    start_indexing(&indexing, db);
    size_t at = 0;
    for (; at < count && indexing.seen < IDS_PER_QUERY; at++)
        if (record_decode(&record, traces[at].id, traces[at].record) &&
            index_call(&indexing, &record.trace))
            end += snprintf(end, sizeof ids - (size_t)(end - ids), "%s%" PRId64,
                            indexing.seen++ ? "," : "", traces[at].id);
    bulk_flush(&indexing.bulk);
    if (indexing.seen)
        visit_awaited(db, ids, visit);
    return at;
}

void traced_calls_add(struct database *db, const struct batch_item *traces, size_t count,
                      trace_name_visitor *visit) {
    if (last_span_us(db) <= clock_unix_us() - KEPT_AFTER_SPAN_US)
        return;
    for (size_t at = 0; at < count && !db->failed;)
        at += add_some(db, traces + at, count - at, visit);
}

static int64_t flags_of(const struct trace *call) {
    bool is_ok =
        call->status == CALL_OK && !(call->degraded & DEGRADED_BIT(DEGRADED_FALLBACK_REPLY));
    return PART_JOINED | (is_ok ? 0 : PART_FAILED) |
           (call->status != CALL_OK && !call->attempt_count ? PART_REFUSED : 0) |
           (call->excluded_from_slo ? PART_EXCLUDED_FROM_SLO : 0) |
           (call->attempt_count && isnan(call->cost_usd) ? PART_UNPRICED : 0) |
           (call->api == API_EMBEDDINGS ? PART_EMBEDS : 0) |
           (call->trace_sampled ? PART_SAMPLED : 0);
}

static void add_owner(const struct trace *call, struct buf *out) {
    const struct config *config = run_context_hold_config();
    const struct workflow *workflow = config ? config_workflow(config, call->workflow) : NULL;
    if (config)
        run_link_encode_owner(workflow ? workflow : config->default_workflow, call->workflow,
                              call->tier, call->user, out);
    config_release(config);
}

struct adoption {
    struct amendments amendments;
    struct trace_name trace;
    bool is_added; /* the latest call */
};

static bool add_as_part(void *context, const struct record *record) {
    struct adoption *adoption = context;
    struct database *db = adoption->amendments.db;
    const struct trace *call = &record->trace;
    struct buf owner = buf_with_limit(RUN_RECORD_MAX), bytes = owner;
    add_owner(call, &owner);
    struct run_part part = run_part_new(RUN_PART_CALL);
    part.id = call->id;
    part.flags = flags_of(call);
    part.start_us = request_id_unix_us(call->id) - MAX(call->stage_us[STAGE_RECEIVE], 0);
    part.app_us = call->stage_us[STAGE_APP];
    run_part_set_times(&part, call->stage_us);
    part.name = text_clip(call->model, IDENTIFIER_MAX);
    part.owner = buf_span(&owner);
    part.cost_usd = call->cost_usd;
    part.status = call->status;
    part.trace_id = call->trace_id;
    part.parent_span_id = call->parent_span_id;
    run_part_encode(&part, &bytes);
    if (owner.failed || bytes.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    adoption->is_added = runs_add_joined(db, adoption->trace.tenant, adoption->trace.id,
                                         buf_span(&bytes), call->id) == RUN_TAKEN;
    buf_free(&owner);
    buf_free(&bytes);
    return false;
}

void traced_calls_adopt(struct database *db, struct trace_name trace) {
    int64_t ids[ADOPTED_PER_TURN];
    size_t count = 0;
    struct statement *rows = database_query(
        db,
        "SELECT id FROM traced_calls WHERE trace = ?1 AND tenant = ?2 AND run = ''"
        " ORDER BY id LIMIT ?3",
        SQL_VALUES(SQL_TEXT(trace.id), SQL_TEXT(trace.tenant), SQL_INT(ADOPTED_PER_TURN)));
    while (statement_step(rows))
        ids[count++] = statement_int(rows, 0);
    statement_free(rows);
    struct adoption adoption = {amendments_start(db), .trace = trace};
    for (size_t i = 0; i < count; i++) {
        adoption.is_added = false;
        traces_fetch(db, &ids[i], 1, add_as_part, &adoption);
        if (adoption.is_added)
            amendments_join(&adoption.amendments, ids[i], trace.id);
        database_run(db, "UPDATE traced_calls SET run = trace WHERE id = %" PRId64, ids[i]);
    }
    amendments_write(&adoption.amendments);
}

/* Removes the rows of a table whose `column` is below `end`, unless none is below `enough`. */
static bool remove_rows(struct database *db, const char *table, const char *column, int64_t enough,
                        int64_t end) {
    int64_t least = database_number(db, "SELECT min(%s) FROM %s", column, table);
    if (least == NONE || least >= enough)
        return false;
    database_begin(db);
    int64_t far = database_number(db, "SELECT %1$s FROM %2$s ORDER BY %1$s LIMIT 1 OFFSET %3$d",
                                  column, table, REMOVED_PER_STEP);
    database_run(db, "DELETE FROM %s WHERE %s <= %" PRId64, table, column,
                 tighter_limit(far, end - 1));
    return database_commit(db);
}

bool traced_calls_remove(struct database *db, int64_t before_us) {
    int64_t enough_us = before_us - US_PER_MINUTE;
    return remove_rows(db, "traced_calls", "id", request_id_floor(enough_us),
                       request_id_floor(before_us)) ||
           remove_rows(db, "waiting_spans", "came_us", enough_us, before_us);
}
