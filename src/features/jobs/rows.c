#include "features/jobs/rows.h"

#include "features/jobs/batch_rows.h"
#include "lib/base/clock.h"
#include "lib/base/text.h"
#include "services/webhook/outbox.h"

enum { ERASED_JOBS = 100, ERASED_ITEMS = 1000, ERASED_BYTES = 4 << 20 };

static const char *const migrations[] = {
    "CREATE TABLE jobs (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, workflow TEXT NOT NULL,"
    "  run TEXT NOT NULL, key_name TEXT NOT NULL, webhook TEXT NOT NULL, state INTEGER NOT NULL,"
    "  total INTEGER, at_once INTEGER, next_item INTEGER, claimed INTEGER, done INTEGER,"
    "  failed INTEGER, withheld INTEGER, cost_nanos INTEGER, unpriced INTEGER,"
    "  input_tokens INTEGER, output_tokens INTEGER, created_us INTEGER, started_us INTEGER,"
    "  last_done_us INTEGER, ended_us INTEGER, pace_us INTEGER, pace_samples INTEGER,"
    "  answered_claim_us INTEGER, stalled_us INTEGER, setback TEXT, errors TEXT,"
    "  approval_ms INTEGER, asked_us INTEGER, expires_us INTEGER, decided_us INTEGER,"
    "  decided_by TEXT, decided_for TEXT, reason TEXT,"
    "  idempotency BLOB UNIQUE, request_digest BLOB, head BLOB NOT NULL);"
    "CREATE INDEX jobs_by_state ON jobs (state);"
    "CREATE INDEX jobs_by_tenant ON jobs (tenant, id);"
    "CREATE INDEX jobs_by_end ON jobs (ended_us);"
    /* An item's request is deleted as its result is written. */
    "CREATE TABLE job_requests (job TEXT NOT NULL, item INTEGER NOT NULL, traits INTEGER NOT NULL,"
    "  target BLOB NOT NULL, custom_id BLOB NOT NULL, body BLOB NOT NULL, PRIMARY KEY (job, item));"
    /* A claim rests while its node is 0. */
    "CREATE TABLE job_claims (job TEXT NOT NULL, item INTEGER NOT NULL, node INTEGER NOT NULL,"
    "  token INTEGER NOT NULL, due_us INTEGER NOT NULL, was_lost INTEGER NOT NULL,"
    "  tries INTEGER NOT NULL, strikes INTEGER NOT NULL, since_us INTEGER NOT NULL,"
    "  width INTEGER NOT NULL, PRIMARY KEY (job, item));"
    "CREATE TABLE job_results (job TEXT NOT NULL, item INTEGER NOT NULL, status INTEGER NOT NULL,"
    "  withheld INTEGER NOT NULL, request_id INTEGER NOT NULL, bytes INTEGER NOT NULL,"
    "  error_code TEXT NOT NULL, custom_id BLOB NOT NULL, tool_calls BLOB NOT NULL,"
    "  body BLOB NOT NULL, PRIMARY KEY (job, item));"
    "CREATE TABLE job_nodes (node INTEGER NOT NULL, beat INTEGER NOT NULL, PRIMARY KEY (node));"
    /* The messages that webhooks have yet to take. */
    OUTBOX_UNORDERED_TABLE("job_notices"),
    /* A draft is given up once its node is 0. */
    "CREATE TABLE job_drafts (job TEXT PRIMARY KEY, node INTEGER NOT NULL);",
    "ALTER TABLE jobs ADD COLUMN outage_us INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN unclear_us INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN spent_us INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN given_up INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN settings INTEGER NOT NULL DEFAULT 0;"
    /* Not known of earlier jobs, which need it only if they are resumed without their key. */
    "ALTER TABLE jobs ADD COLUMN is_bound INTEGER NOT NULL DEFAULT -1;"
    "ALTER TABLE jobs ADD COLUMN outlives_key INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN request_bytes INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN kept_bytes INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE job_claims ADD COLUMN failed_us INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE job_results ADD COLUMN degraded INTEGER NOT NULL DEFAULT 0;"
    "UPDATE jobs SET kept_bytes = length(head) + 128 +"
    "  (SELECT coalesce(sum(bytes + 128), 0) FROM job_results WHERE job = jobs.id),"
    "  request_bytes = (SELECT coalesce(sum(length(target) + length(custom_id) + length(body)"
    "    + 128), 0) FROM job_requests WHERE job = jobs.id AND jobs.state < 2);"
    "CREATE INDEX jobs_by_size ON jobs (tenant, state, request_bytes, kept_bytes);",
    "ALTER TABLE jobs ADD COLUMN is_batch INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN cached_tokens INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN reasoning_tokens INTEGER NOT NULL DEFAULT 0;"
    "CREATE TABLE job_batches (job TEXT PRIMARY KEY, stage INTEGER NOT NULL,"
    "  expires_us INTEGER NOT NULL, finished_us INTEGER NOT NULL, output_life_s INTEGER NOT NULL,"
    "  endpoint TEXT NOT NULL, input_file TEXT NOT NULL, output_file TEXT NOT NULL,"
    "  error_file TEXT NOT NULL, model BLOB NOT NULL, metadata BLOB NOT NULL,"
    "  errors BLOB NOT NULL);"
    "CREATE INDEX job_batches_by_stage ON job_batches (stage, expires_us);"
    /* A file has been dropped, and awaits deletion, once its expires_us is 0. */
    "CREATE TABLE job_files (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, workflow TEXT NOT NULL,"
    "  audience INTEGER NOT NULL, purpose INTEGER NOT NULL, is_whole INTEGER NOT NULL,"
    "  bytes INTEGER NOT NULL, created_us INTEGER NOT NULL, expires_us INTEGER NOT NULL,"
    "  name BLOB NOT NULL);"
    "CREATE INDEX job_files_by_tenant ON job_files (tenant, id);"
    "CREATE INDEX job_files_by_age ON job_files (is_whole, created_us);"
    "CREATE INDEX job_files_by_expiry ON job_files (expires_us);"
    "CREATE TABLE job_file_parts (file TEXT NOT NULL, start INTEGER NOT NULL,"
    "  content BLOB NOT NULL, PRIMARY KEY (file, start));",
};
const struct layout jobs_layout = {"jobs.db",         0x70616a62 /* "pajb" */, migrations,
                                   COUNT(migrations), .durable = true,         .is_private = true};

const char *const job_state_names[JOB_STATE_COUNT] = {"queued",    "running", "awaiting_approval",
                                                      "succeeded", "failed",  "cancelled",
                                                      "rejected",  "expired", "paused"};

const enum job_state job_open_states[JOB_OPEN_STATES] = {JOB_QUEUED, JOB_RUNNING,
                                                         JOB_AWAITING_APPROVAL, JOB_PAUSED};

#define WORDS(name, member)                                                                        \
    { name, offsetof(struct job, member), sizeof((struct job *)0)->member }
#define TEXT(member) WORDS(#member, member)
#define FIGURE(name, member)                                                                       \
    { name, offsetof(struct job, member), 0 }
#define NUMBER(member) FIGURE(#member, member)

static const struct column {
    const char *name;
    size_t offset, text_size; /* a number has no size */
} columns[] = {
    // clang-format off
    TEXT(id), TEXT(tenant), TEXT(workflow), TEXT(run), WORDS("key_name", key), TEXT(webhook),
    NUMBER(state), NUMBER(total), FIGURE("at_once", parallel),
    NUMBER(next_item), NUMBER(claimed), NUMBER(done), NUMBER(failed), NUMBER(withheld),
    NUMBER(cost_nanos), NUMBER(unpriced), NUMBER(input_tokens), NUMBER(output_tokens),
    NUMBER(created_us), NUMBER(started_us), NUMBER(last_done_us), NUMBER(ended_us),
    NUMBER(pace_us), NUMBER(pace_samples), NUMBER(answered_claim_us), NUMBER(stalled_us),
    TEXT(setback), TEXT(errors), NUMBER(approval_ms), NUMBER(asked_us), NUMBER(expires_us),
    NUMBER(decided_us), TEXT(decided_by), TEXT(decided_for), TEXT(reason),
    FIGURE("outage_us", waited_us[0]), FIGURE("unclear_us", waited_us[1]),
    FIGURE("spent_us", waited_us[2]), NUMBER(given_up), NUMBER(settings), NUMBER(is_bound),
    NUMBER(outlives_key), NUMBER(request_bytes), NUMBER(kept_bytes), NUMBER(is_batch),
    NUMBER(cached_tokens), NUMBER(reasoning_tokens),
    // clang-format on
};
enum { COLUMN_COUNT = COUNT(columns), FIRST_CHANGING_COLUMN = 6 };

void job_copy_text(char *to, size_t size, struct span text) {
    text = text_clip(text, size - 1);
    if (text.len)
        memcpy(to, text.at, text.len);
    to[text.len] = '\0';
}

static void list_values(const struct job *job, struct value *values) {
    for (size_t i = 0; i < COLUMN_COUNT; i++) {
        const void *member = (const char *)job + columns[i].offset;
        values[i] =
            columns[i].text_size ? SQL_TEXT(span_of(member)) : SQL_INT(*(const int64_t *)member);
    }
}

static struct buf start_sql(const char *opening) {
    struct buf sql = buf_with_limit(4 * KIB);
    buf_add_text(&sql, opening);
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        buf_printf(&sql, "%s, ", columns[i].name);
    return sql;
}

/* Frees `sql`. */
static struct statement *prepare(struct database *db, struct buf *sql) {
    const char *text = buf_text(sql);
    if (sql->failed)
        database_fail(db, DATABASE_NO_MEMORY);
    struct statement *statement = database_prepare(db, "%s", text);
    buf_free(sql);
    return statement;
}

static void change(struct database *db, struct buf *sql, const struct value *values, size_t count) {
    struct statement *statement = prepare(db, sql);
    statement_change(statement, values, count);
    statement_free(statement);
}

void job_insert(struct database *db, const struct job *job, struct span head,
                const struct job_identity *identity) {
    struct value values[COLUMN_COUNT + 3];
    list_values(job, values);
    values[COLUMN_COUNT] = identity->who.at ? SQL_BLOB(identity->who) : SQL_NULL;
    values[COLUMN_COUNT + 1] = SQL_BLOB(identity->what);
    values[COLUMN_COUNT + 2] = SQL_BLOB(head);
    struct buf sql = start_sql("INSERT INTO jobs (");
    buf_add_text(&sql, "idempotency, request_digest, head) VALUES (");
    for (size_t i = 1; i <= COUNT(values); i++)
        buf_printf(&sql, "?%zu%s", i, i < COUNT(values) ? ", " : ")");
    change(db, &sql, values, COUNT(values));
}

void job_save(struct database *db, const struct job *job) {
    struct value values[COLUMN_COUNT], *used = values + FIRST_CHANGING_COLUMN - 1;
    list_values(job, values);
    used[0] = values[0];
    struct buf sql = buf_with_limit(4 * KIB);
    size_t count = 1;
    for (size_t i = FIRST_CHANGING_COLUMN; i < COLUMN_COUNT; i++) {
        buf_add_text(&sql, count == 1 ? "UPDATE jobs SET " : ", ");
        buf_printf(&sql, "%s = ?%zu", columns[i].name, ++count);
    }
    buf_add_text(&sql, " WHERE id = ?1");
    change(db, &sql, used, count);
}

bool job_step(struct statement *rows, struct job *job) {
    if (!statement_step(rows))
        return false;
    for (int i = 0; i < COLUMN_COUNT; i++) {
        void *member = (char *)job + columns[i].offset;
        if (columns[i].text_size)
            job_copy_text(member, columns[i].text_size, statement_bytes(rows, i));
        else
            *(int64_t *)member = statement_int(rows, i);
    }
    if (job->state < 0 || job->state >= JOB_STATE_COUNT)
        job->state = JOB_FAILED;
    return true;
}

static struct statement *select_jobs(struct database *db, const char *rest,
                                     const struct value *values, size_t count) {
    struct buf sql = start_sql("SELECT ");
    buf_printf(&sql, "request_digest FROM %s", rest);
    struct statement *rows = prepare(db, &sql);
    statement_bind(rows, values, count);
    return rows;
}

bool job_load(struct database *db, struct span id, struct job *job) {
    struct statement *rows = select_jobs(db, "jobs WHERE id = ?1", SQL_VALUES(SQL_TEXT(id)));
    bool found = job_step(rows, job);
    statement_free(rows);
    return found;
}

void job_load_head(struct database *db, const struct job *job, struct buf *head) {
    struct statement *rows = database_query(db, "SELECT head FROM jobs WHERE id = ?1",
                                            SQL_VALUES(SQL_TEXT(span_of(job->id))));
    if (statement_step(rows))
        buf_add(head, statement_bytes(rows, 0));
    statement_free(rows);
    if (head->failed)
        database_fail(db, DATABASE_NO_MEMORY);
}

bool job_load_same(struct database *db, const struct job_identity *identity, struct job *job,
                   bool *asked_the_same) {
    struct statement *rows =
        select_jobs(db, "jobs WHERE idempotency = ?1", SQL_VALUES(SQL_BLOB(identity->who)));
    bool found = job_step(rows, job);
    *asked_the_same = found && span_equal(statement_bytes(rows, COLUMN_COUNT), identity->what);
    statement_free(rows);
    return found;
}

/* The queries below spell these states as numbers. */
_Static_assert(JOB_QUEUED == 0 && JOB_RUNNING == 1 && JOB_AWAITING_APPROVAL == 2 &&
                   JOB_CANCELLED == 5 && JOB_EXPIRED == 7 && JOB_PAUSED == 8,
               "stored states");

#define UNFINISHED "state IN (0, 1, 8)"

static int64_t sum_up(struct database *db, const char *sum, const char *test, struct span tenant) {
    struct statement *rows =
        database_prepare(db, "SELECT CAST(coalesce(%s, 0) AS INTEGER) FROM jobs WHERE %s%s", sum,
                         test, tenant.at ? " AND tenant = ?1" : "");
    statement_bind(rows, &SQL_TEXT(tenant), tenant.at != NULL);
    int64_t total = statement_step(rows) ? statement_int(rows, 0) : 0;
    statement_free(rows);
    return total;
}

int64_t job_count_in_state(struct database *db, enum job_state state) {
    return database_number(db, "SELECT count(*) FROM jobs WHERE state = %d", (int)state);
}

int64_t job_count_unfinished(struct database *db, struct span tenant) {
    return sum_up(db, "count(*)", UNFINISHED, tenant);
}

int64_t job_backlog_bytes(struct database *db, struct span tenant, bool with_batches) {
    return sum_up(db, "sum(request_bytes)",
                  with_batches ? UNFINISHED : UNFINISHED " AND is_batch = 0", tenant);
}

int64_t job_stored_bytes(struct database *db, struct span tenant) {
    return sum_up(db, "sum(request_bytes + kept_bytes)", "TRUE", tenant) +
           file_stored_bytes(db, tenant);
}

struct statement *job_query_list(struct database *db, const struct job_filter *filter) {
    const struct {
        const char *test;
        bool applies;
        struct value value;
    } conditions[] = {{"tenant =", filter->tenant.at, SQL_TEXT(filter->tenant)},
                      {"workflow =", filter->workflow.at, SQL_TEXT(filter->workflow)},
                      {"run =", filter->run.at, SQL_TEXT(filter->run)},
                      {"id <", filter->before.at, SQL_TEXT(filter->before)},
                      {"state =", filter->state != NONE, SQL_INT(filter->state)},
                      {"is_batch =", filter->only_batches, SQL_INT(1)}};
    struct value values[COUNT(conditions) + 2] = {SQL_INT(filter->ended_after_us),
                                                  SQL_INT(filter->limit)};
    struct error rest = {"jobs WHERE (state IN (0, 1, 2, 8) OR ended_us + 0 > ?1)"};
    size_t count = 2;
    for (size_t i = 0; i < COUNT(conditions); i++) {
        if (!conditions[i].applies)
            continue;
        values[count++] = conditions[i].value;
        error_format(&rest, "%s AND %s ?%zu", rest.message, conditions[i].test, count);
    }
    error_format(&rest, "%s ORDER BY id DESC LIMIT ?2", rest.message);
    return select_jobs(db, rest.message, values, count);
}

#define HAS_ROOM "next_item < total AND claimed < at_once"

struct statement *job_query_ready(struct database *db, int64_t now_us, int64_t limit) {
    return select_jobs(
        db,
        "jobs JOIN (SELECT id AS ready, claimed AS busy,"
        "    row_number() OVER (PARTITION BY tenant ORDER BY claimed, id) AS turn"
        "  FROM jobs WHERE state IN (0, 1) AND (" HAS_ROOM
        "    OR id IN (SELECT job FROM job_claims WHERE node = 0 AND due_us <= ?1))"
        "  ORDER BY turn, busy, ready LIMIT ?2) AS turns ON id = ready ORDER BY turn, busy, ready",
        SQL_VALUES(SQL_INT(now_us), SQL_INT(limit)));
}

struct statement *job_query_overdue(struct database *db, int64_t now_us) {
    return select_jobs(db,
                       "jobs WHERE id IN (SELECT id FROM jobs WHERE state IN (2, 8)"
                       " AND expires_us <= ?1 UNION ALL SELECT job" BATCHES_RUNNING
                       " AND expires_us <= ?1) ORDER BY id LIMIT 100",
                       SQL_VALUES(SQL_INT(now_us)));
}

static int64_t time_at(struct statement *rows, int column) {
    int64_t us = statement_int(rows, column);
    return us == NONE ? NEVER : us;
}

struct job_schedule job_read_schedule(struct database *db) {
    struct statement *rows = database_prepare(
        db, "SELECT (SELECT created_us FROM jobs WHERE state IN (0, 1) AND " HAS_ROOM " LIMIT 1),"
            " (SELECT min(due_us) FROM job_claims WHERE node = 0"
            "   AND job NOT IN (SELECT id FROM jobs WHERE state = 8)),"
            " (SELECT min(due_us) FROM job_notices),"
            " (SELECT min(expires_us) FROM jobs WHERE state IN (2, 8)),"
            " (SELECT min(ended_us) FROM jobs WHERE ended_us >= 0),"
            " (SELECT expires_us" BATCHES_RUNNING " ORDER BY expires_us LIMIT 1),"
            " (SELECT min(created_us) FROM job_files WHERE is_whole = 1),"
            " (SELECT min(expires_us) FROM job_files),"
            " (SELECT stage" BATCHES_WRITING " LIMIT 1)");
    struct job_schedule schedule = {NEVER, NEVER, NEVER, NEVER, NEVER, false};
    if (statement_step(rows))
        schedule = (struct job_schedule){time_at(rows, 0) == NEVER ? time_at(rows, 1) : 0,
                                         time_at(rows, 2),
                                         MIN(time_at(rows, 3), time_at(rows, 5)),
                                         MIN(time_at(rows, 4), time_at(rows, 6)),
                                         time_at(rows, 7),
                                         statement_int(rows, 8) != NONE};
    statement_free(rows);
    return schedule;
}

/* Such a batch still needs its requests and results. */
#define IS_WRITTEN_OUT " AND id NOT IN (SELECT job FROM job_batches WHERE stage = 1)"

bool job_sweep_some(struct database *db) {
    if (database_change(db,
                        "DELETE FROM job_requests WHERE (job, item) IN (SELECT job, item"
                        " FROM job_requests WHERE job IN (SELECT id FROM jobs WHERE state IN (5, "
                        "7)" IS_WRITTEN_OUT
                        " UNION ALL SELECT job FROM job_drafts WHERE node = 0) LIMIT ?1)",
                        SQL_VALUES(SQL_INT(ERASED_ITEMS))) == ERASED_ITEMS)
        return true;
    database_run(db, "UPDATE job_files SET expires_us = 0"
                     " WHERE id IN (SELECT job FROM job_drafts WHERE node = 0)");
    database_run(db, "DELETE FROM job_drafts WHERE node = 0 AND NOT EXISTS"
                     " (SELECT 1 FROM job_requests WHERE job_requests.job = job_drafts.job)");
    return file_sweep_some(db);
}

#define OLDEST                                                                                     \
    "SELECT id FROM jobs WHERE ended_us BETWEEN 0 AND ?1" IS_WRITTEN_OUT                           \
    " ORDER BY ended_us, id LIMIT ?2"
#define THEIR_RESULTS " FROM job_results WHERE job IN (" OLDEST ") LIMIT ?3"

void job_erase_some(struct database *db, int64_t ended_by_us) {
    if (job_sweep_some(db))
        return;
    struct value values[] = {SQL_INT(ended_by_us), SQL_INT(ERASED_JOBS), SQL_INT(ERASED_ITEMS)};
    struct statement *sizes = database_query(db, "SELECT bytes" THEIR_RESULTS, values, 3);
    int64_t rows = 0, bytes = 0;
    for (; bytes < ERASED_BYTES && statement_step(sizes); rows++)
        bytes += statement_int(sizes, 0);
    statement_free(sizes);
    values[2] = SQL_INT(rows);
    database_change(
        db, "DELETE FROM job_results WHERE (job, item) IN (SELECT job, item" THEIR_RESULTS ")",
        values, 3);
    if (rows == ERASED_ITEMS || bytes >= ERASED_BYTES)
        return;
    database_change(db, "DELETE FROM job_batches WHERE job IN (" OLDEST ")", values, 2);
    database_change(db, "DELETE FROM jobs WHERE id IN (" OLDEST ")", values, 2);
}
