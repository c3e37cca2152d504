#include "services/runs/run_join.h"

#include "core/trace/request_id.h"
#include "core/trace/wire.h"
#include "lib/base/clock.h"
#include "services/store/traces.h"

enum { TAG_TENANT = RUN_NOTE_TAGS, TAG_TRACE, TAG_WORKFLOWS, TAG_PART, TAG_END };
enum { WAITING_PER_TURN = 2 * RUN_PARTS_MAX };
/* Work that ended this long before the trace's next call was not for that. */
#define LEAD_MAX_US (5 * US_PER_MINUTE)

/* A span, and who sent it. */
struct sent_span {
    struct trace_name trace;
    struct span workflows; /* of its key, each with a line break after it; empty for all */
    struct span bytes;
    struct run_part part;
};

/* A row of `traced_calls`. */
struct traced_call {
    int64_t id; /* or NONE */
    char run[IDENTIFIER_MAX + 1];
};

/* A tool runs for the call that asked for it. Other work may as well prepare the next. */
int64_t run_join_choose(const struct run_part *span, int64_t before, int64_t after) {
    int64_t lead_us = request_id_unix_us(after) - run_part_end_us(span);
    if (after == NONE || lead_us > LEAD_MAX_US)
        return before;
    if (before == NONE)
        return after;
    bool is_nearer = lead_us < span->start_us - request_id_unix_us(before);
    return span->time != TIME_TOOL && is_nearer ? after : before;
}

void run_join_write_note(struct buf *note, struct span tenant, const struct access_key *key,
                         const struct app_step *step) {
    wire_add_bytes(note, TAG_TENANT, tenant);
    wire_add_bytes(note, TAG_TRACE, span_of(step->trace.text));
    size_t start = wire_open(note, TAG_WORKFLOWS);
    for (size_t i = 0; key && i < key->workflow_count; i++)
        buf_printf(note, "%s\n", key->workflows[i]->name);
    wire_close(note, start);
    start = wire_open(note, TAG_PART);
    run_part_encode(&step->part, note);
    wire_close(note, start);
}

static struct traced_call find_call(struct database *db, const struct sent_span *span,
                                    const char *condition) {
    struct traced_call call = {.id = NONE};
    struct statement *row = database_prepare(
        db, "SELECT id, run FROM traced_calls WHERE trace = ?1 AND tenant = ?2 AND %s LIMIT 1",
        condition);
    statement_bind(row, SQL_VALUES(SQL_TEXT(span->trace.id), SQL_TEXT(span->trace.tenant),
                                   SQL_INT(request_id_floor(span->part.start_us))));
    if (statement_step(row)) {
        call.id = statement_int(row, 0);
        snprintf(call.run, sizeof call.run, "%.*s", SPAN_ARG(statement_bytes(row, 1)));
    }
    statement_free(row);
    return call;
}

static bool is_listed(struct span workflows, struct span workflow) {
    while (workflows.len)
        if (span_equal(span_cut(&workflows, '\n'), workflow))
            return true;
    return false;
}

struct access_check {
    struct span workflows;
    bool is_allowed;
};

static bool check_call(void *context, const struct record *record) {
    struct access_check *check = context;
    check->is_allowed = is_listed(check->workflows, record->trace.workflow);
    return false;
}

/* A key that is kept to some workflows needs both the call's and that of the run, if it has one. */
static bool may_join(struct database *db, const struct sent_span *span,
                     const struct traced_call *call) {
    if (!span->workflows.len)
        return true;
    struct access_check check = {.workflows = span->workflows};
    struct run_log log = {0};
    traces_fetch(db, &call->id, 1, check_call, &check);
    runs_load(db, runs_row_of_call(db, span->trace.tenant, span_of(call->run), call->id), &log);
    struct span owner = run_log_workflow(&log);
    check.is_allowed &= !owner.at || is_listed(span->workflows, owner);
    run_log_free(&log);
    return check.is_allowed;
}

/* False if that call's run had closed before the span began. */
static bool add_to_run(struct database *db, const struct sent_span *span,
                       const struct traced_call *call) {
    return !may_join(db, span, call) || runs_add_joined(db, span->trace.tenant, span_of(call->run),
                                                        span->bytes, call->id) != RUN_ELSEWHERE;
}

/* False if a call that is yet to come may change the outcome. */
static bool join_a_run(struct database *db, const struct sent_span *span) {
    struct traced_call before = find_call(db, span, "run <> '' AND id < ?3 ORDER BY id DESC");
    struct traced_call after = find_call(db, span, "run <> '' AND id >= ?3 ORDER BY id");
    if (before.id != NONE && run_join_choose(&span->part, before.id, after.id) == before.id &&
        add_to_run(db, span, &before))
        return true;
    if (run_join_choose(&span->part, NONE, after.id) != NONE)
        add_to_run(db, span, &after);
    return after.id != NONE;
}

/* Embeddings alone make no run, as the call that they prepare may have one. */
static bool join(struct database *db, const struct sent_span *span) {
    if (join_a_run(db, span))
        return true;
    struct traced_call call =
        find_call(db, span, "run = '' AND embeds = 0 AND ?3 >= 0 ORDER BY id DESC");
    if (call.id == NONE)
        return false;
    if (!may_join(db, span, &call))
        return true;
    traced_calls_adopt(db, span->trace);
    return join_a_run(db, span);
}

bool run_join_apply_note(struct database *db, struct span note) {
    struct span at[TAG_END] = {0};
    for (struct wire_value value; note.len && wire_take(&note, &value);)
        if (value.tag < TAG_END)
            at[value.tag] = value.bytes;
    struct sent_span span = {
        {at[TAG_TENANT], at[TAG_TRACE]}, at[TAG_WORKFLOWS], .bytes = at[TAG_PART]};
    if (!span.trace.id.at || !run_part_decode(&span.part, span.bytes))
        return false;
    int64_t now_us = clock_unix_us();
    traced_calls_keep(db, now_us);
    if (!join(db, &span))
        database_change(
            db, "INSERT INTO waiting_spans VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING",
            SQL_VALUES(SQL_TEXT(span.trace.id), SQL_TEXT(span.trace.tenant), SQL_INT(span.part.id),
                       SQL_INT(now_us), SQL_TEXT(span.workflows), SQL_BLOB(span.bytes)));
    return true;
}

static void take_new_calls(struct database *db, struct trace_name trace) {
    if (runs_exist(db, trace.tenant, trace.id))
        traced_calls_adopt(db, trace);
    struct statement *rows = database_query(
        db,
        "SELECT id, workflows, part FROM waiting_spans WHERE trace = ?1 AND tenant = ?2 LIMIT ?3",
        SQL_VALUES(SQL_TEXT(trace.id), SQL_TEXT(trace.tenant), SQL_INT(WAITING_PER_TURN)));
    while (statement_step(rows)) {
        struct sent_span span = {trace, statement_bytes(rows, 1),
                                 .bytes = statement_bytes(rows, 2)};
        if (!run_part_decode(&span.part, span.bytes) || join(db, &span))
            database_change(
                db, "DELETE FROM waiting_spans WHERE trace = ?1 AND tenant = ?2 AND id = ?3",
                SQL_VALUES(SQL_TEXT(trace.id), SQL_TEXT(trace.tenant),
                           SQL_INT(statement_int(rows, 0))));
    }
    statement_free(rows);
}

void run_join_see_traces(struct database *db, const struct batch_item *traces, size_t count) {
    traced_calls_add(db, traces, count, take_new_calls);
}
