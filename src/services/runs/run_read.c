#include <inttypes.h>
#include <stdio.h>

#include "services/runs/run_rows.h"

#define RUNS_ENDED(more)                                                                           \
    "SELECT id, summary FROM runs WHERE stage = ?1 AND ended_us >= ?2 AND ended_us < ?3"           \
    " AND summary IS NOT NULL " more " ORDER BY ended_us DESC"

static void visit_rows(struct database *db, struct statement *rows, run_visitor *visit,
                       void *context) {
    struct run_summary run;
    for (bool more = true; more && statement_step(rows);) {
        if (run_summary_decode(&run, statement_bytes(rows, 1)))
            more = visit(context, statement_int(rows, 0), &run);
        else
            database_fail(db, DATABASE_BAD_ROW);
    }
    statement_free(rows);
}

void runs_scan_tenant(struct database *db, enum run_stage stage, struct period period,
                      struct span tenant, run_visitor *visit, void *context) {
    const struct value values[] = {SQL_INT(stage), SQL_INT(period.from_us), SQL_INT(period.to_us),
                                   SQL_TEXT(tenant)};
    struct statement *rows =
        database_prepare(db, RUNS_ENDED("%s"), tenant.at ? "AND tenant = ?4" : "");
    statement_bind(rows, values, tenant.at ? 4 : 3);
    statement_expect_many(rows);
    visit_rows(db, rows, visit, context);
}

void runs_scan(struct database *db, enum run_stage stage, struct period period, run_visitor *visit,
               void *context) {
    runs_scan_tenant(db, stage, period, SPAN_NONE, visit, context);
}

int64_t runs_first_end_us(struct database *db, enum run_stage stage) {
    return database_number(db, "SELECT min(ended_us) FROM runs WHERE stage = %d", stage);
}

void runs_scan_last(struct database *db, enum run_stage stage, struct period period, size_t most,
                    run_visitor *visit, void *context) {
    struct statement *rows = database_prepare(db, RUNS_ENDED("") " LIMIT %zu", most);
    statement_bind(rows,
                   SQL_VALUES(SQL_INT(stage), SQL_INT(period.from_us), SQL_INT(period.to_us)));
    statement_expect_few(rows);
    visit_rows(db, rows, visit, context);
}

void runs_scan_open(struct database *db, int64_t now_us, run_visitor *visit, void *context) {
    struct statement *rows =
        database_query(db,
                       "SELECT id, name, tenant FROM runs WHERE stage < ?1 AND finished = 0"
                       " AND closes_us > ?2 ORDER BY stage, ended_us DESC",
                       SQL_VALUES(SQL_INT(RUN_STAGE_SETTLED), SQL_INT(now_us)));
    statement_expect_many(rows);
    for (bool more = true; more && statement_step(rows);) {
        struct run_summary run = {.id = statement_bytes(rows, 1),
                                  .tenant = statement_bytes(rows, 2)};
        more = visit(context, statement_int(rows, 0), &run);
    }
    statement_free(rows);
}

void runs_find_near(struct database *db, struct span tenant, struct span id, int64_t at_us,
                    run_visitor *visit, void *context) {
    const struct value values[] = {SQL_TEXT(id), SQL_TEXT(tenant)};
    char order[48] = "began_us DESC";
    if (at_us != NONE)
        snprintf(order, sizeof order, "abs(began_us - %" PRId64 ")", at_us);
    struct statement *rows =
        database_prepare(db,
                         "SELECT id, summary FROM runs WHERE name = ?1 %s AND summary IS NOT NULL"
                         " ORDER BY %s LIMIT 1000",
                         tenant.at ? "AND tenant = ?2" : "", order);
    statement_bind(rows, values, tenant.at ? 2 : 1);
    visit_rows(db, rows, visit, context);
}

void runs_find(struct database *db, struct span tenant, struct span id, run_visitor *visit,
               void *context) {
    runs_find_near(db, tenant, id, NONE, visit, context);
}

void runs_scan_named(struct database *db, struct span id, struct period period, run_visitor *visit,
                     void *context) {
    struct statement *rows = database_query(
        db,
        "SELECT id, summary FROM runs WHERE name = ?1 AND ended_us >= ?2 AND ended_us < ?3"
        " AND summary IS NOT NULL ORDER BY ended_us DESC, id DESC",
        SQL_VALUES(SQL_TEXT(id), SQL_INT(period.from_us), SQL_INT(period.to_us)));
    statement_expect_many(rows);
    visit_rows(db, rows, visit, context);
}

void runs_fetch(struct database *db, int64_t row, run_visitor *visit, void *context) {
    visit_rows(db,
               database_query(
                   db, "SELECT id, summary FROM runs WHERE id = ?1 AND summary IS NOT NULL LIMIT 1",
                   SQL_VALUES(SQL_INT(row))),
               visit, context);
}

bool runs_exist(struct database *db, struct span tenant, struct span id) {
    struct statement *row =
        database_query(db, "SELECT 1 FROM runs WHERE name = ?1 AND tenant = ?2 LIMIT 1",
                       SQL_VALUES(SQL_TEXT(id), SQL_TEXT(tenant)));
    bool exists = statement_step(row);
    statement_free(row);
    return exists;
}

void runs_load(struct database *db, int64_t row, struct run_log *log) {
    /* Finishes and verdicts have the lowest ids, so the limit never leaves them out. */
    struct statement *parts =
        database_query(db, "SELECT part FROM run_parts WHERE run = ?1 ORDER BY id LIMIT ?2",
                       SQL_VALUES(SQL_INT(row), SQL_INT(2 * RUN_PARTS_MAX + 1)));
    statement_expect_few(parts);
    while (statement_step(parts))
        if (!run_log_append(log, statement_bytes(parts, 0)))
            database_fail(db, DATABASE_BAD_ROW);
    statement_free(parts);
}
