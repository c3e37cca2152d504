#include "services/store/amendments.h"

#include "core/trace/request_id.h"
#include "core/trace/wire.h"
#include "services/store/days.h"
#include "services/store/rollups.h"
#include "services/store/summaries.h"

enum { GROUPS_MAX = 256 };
enum { TAG_CALL = 1, TAG_VERDICT };

struct amendments amendments_start(struct database *db) {
    return (struct amendments){.db = db, .groups = groups_with_limit(GROUPS_MAX)};
}

void amendments_write(struct amendments *a) {
    for (size_t i = 0; i < a->groups.count; i++) {
        const struct group *group = a->groups.all[i];
        int64_t minute_us;
        memcpy(&minute_us, group->key.at, sizeof minute_us);
        struct record labels;
        INVARIANT(record_decode(&labels, 0, span_after(group->key, sizeof minute_us)));
        if (!aggregate_is_empty(&group->aggregate))
            rollups_merge(a->db, minute_us, &labels.trace, &group->aggregate);
    }
    groups_free(&a->groups);
    aggregate_free(&a->ignored);
}

struct aggregate *amendments_aggregate(struct amendments *a, int64_t time_us,
                                       const struct trace *labels) {
    if (a->groups.count == GROUPS_MAX)
        amendments_write(a);
    int64_t minute_us = time_us - time_us % US_PER_MINUTE;
    struct buf key = buf_with_limit(16 * KIB);
    buf_add(&key, (struct span){(const char *)&minute_us, sizeof minute_us});
    for (const struct field *field = trace_fields; field < trace_fields + trace_field_count;
         field++)
        if (field->use == FIELD_ROLLED)
            record_encode_fields(labels, &field, 1, &key);
    struct group *group = key.failed ? NULL : groups_get(&a->groups, buf_span(&key));
    buf_free(&key);
    if (group)
        return &group->aggregate;
    database_fail(a->db, DATABASE_NO_MEMORY);
    return &a->ignored;
}

/* All else stays byte for byte, as a later pacer on another node may have written more fields. */
static void rewrite(struct span bytes, const struct trace *after, struct buf *out) {
    const struct field *fields[] = {field_named(SPAN("verdict")), field_named(SPAN("run_verdict")),
                                    field_named(SPAN("run_succeeded")), field_named(SPAN("run")),
                                    field_named(SPAN("in_run"))};
    struct wire_value value;
    for (const char *from = bytes.at; bytes.len && wire_take(&bytes, &value); from = bytes.at) {
        bool stays = true;
        for (size_t i = 0; i < COUNT(fields); i++)
            stays &= value.tag != fields[i]->tag;
        if (stays)
            buf_add(out, span_between(from, bytes.at));
    }
    record_encode_fields(after, fields, COUNT(fields), out);
}

/* A stored call, while it is changed. */
struct stored {
    struct table_name table;
    struct buf bytes;
    struct record before;
    struct trace after;
};

static bool fetch(struct database *db, int64_t id, struct stored *call) {
    int64_t day = request_id_unix_us(id) / US_PER_DAY;
    if (!days_has(db, RESOLUTION_TRACE, day))
        return false;
    call->table = days_table(db, RESOLUTION_TRACE, day);
    call->bytes = buf_with_limit(4 * MIB);
    struct statement *row =
        database_prepare(db, "SELECT record FROM %s WHERE id = ?1", call->table.text);
    statement_bind(row, SQL_VALUES(SQL_INT(id)));
    if (statement_step(row))
        buf_add(&call->bytes, statement_bytes(row, 0));
    statement_free(row);
    if (call->bytes.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    if (!call->bytes.len || !record_decode(&call->before, id, buf_span(&call->bytes))) {
        buf_free(&call->bytes);
        return false;
    }
    call->after = call->before.trace;
    return true;
}

static void put_back(struct amendments *a, struct stored *call) {
    const struct trace *before = &call->before.trace, *after = &call->after;
    if (before->verdict != after->verdict || before->run_verdict != after->run_verdict ||
        before->run_succeeded != after->run_succeeded || before->in_run != after->in_run) {
        struct buf bytes = buf_with_limit(call->bytes.len + KIB);
        buf_reserve(&bytes, bytes.limit);
        rewrite(buf_span(&call->bytes), after, &bytes);
        if (bytes.failed)
            database_fail(a->db, DATABASE_NO_MEMORY);
        struct statement *update =
            database_prepare(a->db, "UPDATE %s SET record = ?2 WHERE id = ?1", call->table.text);
        statement_change(update, SQL_VALUES(SQL_INT(before->id), SQL_BLOB(buf_span(&bytes))));
        statement_free(update);
        summaries_amend(a->db, before, after);
        aggregate_amend(amendments_aggregate(a, request_id_unix_us(before->id), before), before,
                        after);
        buf_free(&bytes);
    }
    buf_free(&call->bytes);
}

bool amendments_credit(struct amendments *a, int64_t call_id, bool succeeded,
                       enum verdict verdict) {
    struct stored call;
    if (!fetch(a->db, call_id, &call))
        return false;
    call.after.run_succeeded = succeeded;
    call.after.run_verdict = verdict;
    put_back(a, &call);
    return true;
}

void amendments_join(struct amendments *a, int64_t call_id, struct span run) {
    struct stored call;
    if (!fetch(a->db, call_id, &call))
        return;
    call.after.run = run;
    call.after.in_run = true;
    put_back(a, &call);
}

void feedback_write_note(struct buf *note, int64_t call_id, enum verdict verdict) {
    wire_add_number(note, TAG_CALL, (uint64_t)call_id);
    wire_add_number(note, TAG_VERDICT, (uint64_t)verdict);
}

void feedback_apply_note(struct database *db, struct span note) {
    struct wire_value id, verdict;
    struct stored call;
    if (!wire_take(&note, &id) || !wire_take(&note, &verdict) || verdict.number >= VERDICT_COUNT ||
        !fetch(db, (int64_t)id.number, &call))
        return;
    struct amendments a = amendments_start(db);
    call.after.verdict = (enum verdict)verdict.number;
    put_back(&a, &call);
    amendments_write(&a);
}
