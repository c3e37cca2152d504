#include "features/experiments/rows.h"

#include <inttypes.h>
#include <math.h>

#include "core/config/keys.h"
#include "core/policy/experiment/verdict.h"
#include "core/policy/quota/quota.h"
#include "core/trace/request_id.h"
#include "lib/base/log.h"

enum { SUBJECTS_MAX = 2000000, REMOVALS_PER_STEP = 5000 };

static const char *const migrations[] = {
    "CREATE TABLE experiments (id INTEGER PRIMARY KEY, basis INTEGER, mode INTEGER,"
    "  set_ppm INTEGER, margin_ppm INTEGER, error_budget_ppm INTEGER, max_nanos INTEGER,"
    "  examples INTEGER, has_accept INTEGER, has_judge INTEGER, promotes INTEGER,"
    "  started_us INTEGER, share_ppm INTEGER, result INTEGER, stop INTEGER, is_judged INTEGER,"
    "  is_spent INTEGER, workflow TEXT, webhook TEXT, lines BLOB, is_listed INTEGER);"
    /* One for each start of a node. `lease` includes `spent`, and outlasts a crash. */
    "CREATE TABLE experiment_leases (experiment INTEGER, holder INTEGER, spent INTEGER NOT NULL,"
    "  lease INTEGER NOT NULL, seen_us INTEGER NOT NULL, PRIMARY KEY (experiment, holder));"
    /* `share_ppm` is 0 for the pairs. */
    "CREATE TABLE experiment_strata (id INTEGER PRIMARY KEY, experiment INTEGER NOT NULL,"
    "  basis INTEGER NOT NULL, share_ppm INTEGER NOT NULL, used_us INTEGER NOT NULL);"
    /* The row whose tenant is empty has all tenants, and the times. */
    "CREATE TABLE experiment_tallies (stratum INTEGER, tenant TEXT, reports INTEGER NOT NULL,"
    "  tally BLOB NOT NULL, times BLOB NOT NULL, PRIMARY KEY (stratum, tenant));"
    "CREATE INDEX experiment_tallies_by_reports ON experiment_tallies (stratum, reports);"
    "CREATE TABLE experiment_units (stratum INTEGER, id INTEGER, tenant TEXT NOT NULL,"
    "  scores BLOB NOT NULL, PRIMARY KEY (stratum, id)) WITHOUT ROWID;"
    /* The calls and runs on which a score may be reported, with the latest ones. */
    "CREATE TABLE experiment_subjects (id INTEGER, experiment INTEGER, stratum INTEGER NOT NULL,"
    "  unit INTEGER NOT NULL, side INTEGER NOT NULL, tenant TEXT NOT NULL, call INTEGER NOT NULL,"
    "  runs_ppm INTEGER, feedback_ppm INTEGER, PRIMARY KEY (id, experiment)) WITHOUT ROWID;"
    "CREATE INDEX experiment_subjects_by_call ON experiment_subjects (call);"
    "CREATE TABLE experiment_examples (experiment INTEGER, call INTEGER, basis INTEGER NOT NULL,"
    "  difference_ppm INTEGER NOT NULL, tenant TEXT NOT NULL, request BLOB NOT NULL,"
    "  baseline BLOB NOT NULL, candidate BLOB NOT NULL, PRIMARY KEY (experiment, call));"
    /* Those that webhooks have yet to take. */
    OUTBOX_ORDERED_TABLE("experiment_messages"),
};
const struct layout experiments_layout = {.file = "experiments.db",
                                          .application_id = 0x70657870 /* "pexp" */,
                                          .migrations = migrations,
                                          .latest = COUNT(migrations),
                                          .durable = true,
                                          .is_private = true};

const struct outbox_rules experiment_outbox_rules = {.table = "experiment_messages",
                                                     .subject = "an experiment's message",
                                                     .id_prefix = "experiment_",
                                                     .times.timeout_ms = 10000,
                                                     .lease_ms = 13000};

/* The numbers of a row, which its table starts with in the same order. */
enum { NUMBERS = offsetof(struct experiment_row, workflow) / sizeof(int64_t) };

static void take_row(struct statement *from, struct experiment_row *row) {
    int64_t numbers[NUMBERS];
    for (int i = 0; i < NUMBERS; i++)
        numbers[i] = statement_int(from, i);
    memcpy(row, numbers, sizeof numbers);
    snprintf(row->workflow, sizeof row->workflow, "%.*s", SPAN_ARG(statement_bytes(from, NUMBERS)));
    snprintf(row->webhook, sizeof row->webhook, "%.*s",
             SPAN_ARG(statement_bytes(from, NUMBERS + 1)));
}

bool experiment_row_read(struct database *db, int64_t id, struct experiment_row *row) {
    struct statement *found =
        database_query(db, "SELECT * FROM experiments WHERE id = ?1", SQL_VALUES(SQL_INT(id)));
    bool is_found = statement_step(found);
    if (is_found)
        take_row(found, row);
    statement_free(found);
    if (is_found && ((uint64_t)row->mode >= EXPERIMENT_MODE_COUNT ||
                     (uint64_t)row->result >= RESULT_COUNT || (uint64_t)row->stop >= STOP_COUNT))
        database_fail(db, DATABASE_BAD_ROW);
    return is_found && !db->failed;
}

int64_t experiment_spent_nanos(struct database *db, int64_t id) {
    int64_t spent = database_number(
        db, "SELECT CAST(sum(spent) AS INTEGER) FROM experiment_leases WHERE experiment = %" PRId64,
        id);
    return MAX(spent, 0);
}

void experiment_lease_save(struct database *db, int64_t id, int64_t holder, int64_t spent,
                           int64_t lease, int64_t seen_us) {
    database_change(
        db,
        "INSERT INTO experiment_leases VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT"
        " (experiment, holder) DO UPDATE SET spent = ?3, lease = ?4, seen_us = ?5",
        SQL_VALUES(SQL_INT(id), SQL_INT(holder), SQL_INT(spent), SQL_INT(lease), SQL_INT(seen_us)));
}

void experiment_row_save(struct database *db, const struct experiment_row *row) {
    database_change(db,
                    "UPDATE experiments SET share_ppm = ?2, result = ?3, stop = ?4, is_judged = ?5,"
                    " is_spent = ?6 WHERE id = ?1",
                    SQL_VALUES(SQL_INT(row->id), SQL_INT(row->share_ppm), SQL_INT(row->result),
                               SQL_INT(row->stop), SQL_INT(row->is_judged),
                               SQL_INT(row->is_spent)));
}

static void replace_row(struct database *db, const struct experiment_row *row, struct span lines,
                        bool is_listed) {
    int64_t numbers[NUMBERS];
    struct value values[NUMBERS + 4] = {[NUMBERS] = SQL_TEXT(span_of(row->workflow)),
                                        SQL_TEXT(span_of(row->webhook)),
                                        SQL_BLOB(lines),
                                        SQL_INT(is_listed)};
    memcpy(numbers, row, sizeof numbers);
    for (int i = 0; i < NUMBERS; i++)
        values[i] = SQL_INT(numbers[i]);
    database_change(db, "DELETE FROM experiments WHERE id = ?1", values, 1);
    database_change(db,
                    "INSERT INTO experiments VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11,"
                    " ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19, ?20, ?21)",
                    values, COUNT(values));
}

static int64_t ppm_of(double fraction) {
    return isnan(fraction) ? NONE : llround(fraction * PPM);
}

/* Checks that only one side has, or that differ, measure nothing. */
static bool has_common_accept(const struct workflow *workflow) {
    size_t row = (size_t)(section_key(&budget_section, "accept") - budget_section.keys);
    return workflow->budget.accept && !(workflow->experiment->rule.set.keys >> row & 1);
}

/* A stop is never kept quiet for lack of `notify`. Alerts show where the operators listen. */
static const char *webhook_of(const struct config *config, const struct experiment *e) {
    const struct webhook *webhook = e->notify;
    for (size_t i = 0; !webhook && i < config->alert_count; i++)
        webhook = config->alerts[i].notify;
    return webhook ? webhook->name : config->webhook_count ? config->webhooks[0].name : "";
}

static struct experiment_row row_of(const struct config *config, const struct workflow *workflow) {
    const struct experiment *e = workflow->experiment;
    struct experiment_row row = {.id = e->id,
                                 .basis = e->basis,
                                 .mode = e->mode,
                                 .set_ppm = ppm_of(e->share),
                                 .margin_ppm = ppm_of(e->margin),
                                 .error_budget_ppm = ppm_of(workflow->budget.error_budget),
                                 .max_nanos = isnan(e->max_usd) ? NONE : quota_nanos(e->max_usd),
                                 .examples = e->examples,
                                 .has_accept = has_common_accept(workflow),
                                 .has_judge = e->judge.model != NULL,
                                 .promotes = e->promotion == PROMOTE_AUTO,
                                 .started_us = clock_unix_us(),
                                 .share_ppm = ppm_of(e->share)};
    snprintf(row.workflow, sizeof row.workflow, "%s", workflow->name);
    snprintf(row.webhook, sizeof row.webhook, "%s", webhook_of(config, e));
    return row;
}

bool experiment_stop_holds(const struct experiment_row *row, const struct experiment_row *stopped) {
    if (stopped->stop == STOP_WORSE && row->mode == EXPERIMENT_SHADOW)
        return experiment_has_same_test(row, stopped);
    return stopped->stop != STOP_NONE;
}

/* More money lifts a stop for the lack of it. */
static void carry_over(struct experiment_row *row, const struct experiment_row *old) {
    bool has_more = row->max_nanos == NONE || row->max_nanos > old->max_nanos;
    row->started_us = old->started_us;
    row->is_spent = old->is_spent && !has_more;
    if (experiment_stop_holds(row, old) && !(old->stop == STOP_SPENT && has_more))
        row->stop = old->stop;
    if (row->promotes && row->set_ppm == old->set_ppm)
        row->share_ppm = old->share_ppm;
    if (row->stop == STOP_WORSE || experiment_has_same_test(row, old))
        row->result = old->result;
}

void experiment_rows_configure(struct database *db, const struct config *config) {
    database_run(db, "UPDATE experiments SET is_listed = 0");
    for (size_t i = 0; i < config->workflow_count; i++) {
        const struct workflow *workflow = &config->workflows[i];
        if (!workflow->experiment)
            continue;
        struct experiment_row old, row = row_of(config, workflow);
        if (experiment_row_read(db, row.id, &old))
            carry_over(&row, &old);
        replace_row(db, &row, span_of(workflow->experiment->lines), true);
    }
    database_run(db, "DELETE FROM experiment_examples WHERE NOT EXISTS (SELECT 1 FROM experiments e"
                     " WHERE e.id = experiment AND e.basis = experiment_examples.basis"
                     " AND is_listed = 1 AND examples > 0)");
}

static void adopt_rows(struct database *own, struct database *db) {
    struct statement *rows = database_prepare(own, "SELECT * FROM experiments");
    for (struct experiment_row row, shared; statement_step(rows);) {
        take_row(rows, &row);
        if (!experiment_row_read(db, row.id, &shared) || (row.stop && !shared.stop))
            replace_row(db, &row, statement_bytes(rows, NUMBERS + 2), false);
    }
    statement_free(rows);
    rows = database_prepare(own, "SELECT experiment, holder, spent, lease FROM experiment_leases"
                                 " WHERE holder > 0");
    while (statement_step(rows))
        database_change(
            db, "INSERT INTO experiment_leases VALUES (?1, ?2, ?3, ?4, 0) ON CONFLICT DO NOTHING",
            SQL_VALUES(SQL_INT(statement_int(rows, 0)), SQL_INT(statement_int(rows, 1)),
                       SQL_INT(statement_int(rows, 2)), SQL_INT(statement_int(rows, 3))));
    statement_free(rows);
}

/* The file stays, as the sign that this node has tables to look after. */
void experiment_rows_adopt(struct database *db, const char *data_dir) {
    struct database own;
    if (database_open(&own, &(struct location){.data_dir = data_dir}, &experiments_layout,
                      DATABASE_WRITE)) {
        database_begin(db);
        adopt_rows(&own, db);
        outbox_copy(&experiment_outbox_rules, &own, db);
        if (database_commit(db))
            database_run(&own, "DELETE FROM experiments; DELETE FROM experiment_examples;"
                               "DELETE FROM experiment_messages");
    }
    if (own.failed)
        log_line(LOG_WARNING, "earlier experiments are left behind: %s", own.error.message);
    database_close(&own);
}

static int64_t remove_stratum(struct database *db, int64_t id) {
    int64_t removed =
        database_change(db,
                        "DELETE FROM experiment_units WHERE stratum = ?1 AND id IN"
                        " (SELECT id FROM experiment_units WHERE stratum = ?1 LIMIT ?2)",
                        SQL_VALUES(SQL_INT(id), SQL_INT(REMOVALS_PER_STEP)));
    if (!removed)
        database_run(db,
                     "DELETE FROM experiment_tallies WHERE stratum = %" PRId64 ";"
                     "DELETE FROM experiment_strata WHERE id = %" PRId64,
                     id, id);
    return removed + 1;
}

/* Feedback can name a call for as long as its trace is kept. An experiment's own row stays. */
bool experiment_rows_tidy(struct database *db, const struct retention *retention, int64_t now_us) {
    int64_t before_us = now_us - retention->traces_ms * 1000, before = request_id_floor(before_us);
    int64_t surplus = database_number(
        db, "SELECT call FROM experiment_subjects ORDER BY call DESC LIMIT 1 OFFSET %d",
        SUBJECTS_MAX);
    database_begin(db);
    database_change(db, "DELETE FROM experiment_examples WHERE call < ?1",
                    SQL_VALUES(SQL_INT(before)));
    int64_t removed =
        database_change(db,
                        "DELETE FROM experiment_subjects WHERE call IN"
                        " (SELECT call FROM experiment_subjects WHERE call < ?1 LIMIT ?2)",
                        SQL_VALUES(SQL_INT(MAX(before, surplus)), SQL_INT(REMOVALS_PER_STEP)));
    int64_t unused = database_number(
        db,
        "SELECT id FROM experiment_strata s WHERE used_us < %" PRId64 " AND NOT EXISTS (SELECT 1"
        " FROM experiments e WHERE e.id = experiment AND e.basis = s.basis AND is_listed = 1)",
        before_us);
    if (unused != NONE)
        removed += remove_stratum(db, unused);
    return database_commit(db) && removed;
}
