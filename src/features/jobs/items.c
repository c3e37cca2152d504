#include "features/jobs/items.h"

#include <inttypes.h>

enum { REQUEST_COLUMNS = 5, ROWS_AT_ONCE = 50, PAGE_ROWS = 1000 };

#define JOB_ID SQL_TEXT(span_of(job->id))

static struct statement *prepare_insert(struct database *db, size_t rows) {
    struct buf sql = buf_with_limit(8 * KIB);
    for (size_t at = 2; at < 2 + rows * REQUEST_COLUMNS; at += REQUEST_COLUMNS)
        buf_printf(&sql, "%s(?1, ?%zu, ?%zu, ?%zu, ?%zu, ?%zu)", sql.len ? "," : "", at, at + 1,
                   at + 2, at + 3, at + 4);
    struct statement *insert = database_prepare(
        db, "INSERT INTO job_requests (job, item, traits, target, custom_id, body) VALUES %s",
        buf_text(&sql));
    buf_free(&sql);
    return insert;
}

/* Many rows go in one statement, as each costs a round trip to a server. */
void job_requests_insert(struct database *db, const struct job *job,
                         const struct job_request *requests, size_t first, size_t end) {
    struct value values[1 + ROWS_AT_ONCE * REQUEST_COLUMNS] = {JOB_ID};
    struct statement *insert = NULL;
    for (size_t item = first; item < end && !db->failed;) {
        size_t rows = MIN(end - item, (size_t)ROWS_AT_ONCE), used = 1;
        if (!insert || rows < ROWS_AT_ONCE) {
            statement_free(insert);
            insert = prepare_insert(db, rows);
        }
        for (; rows--; item++, requests++) {
            values[used++] = SQL_INT((int64_t)item);
            values[used++] = SQL_INT(requests->traits);
            values[used++] = SQL_BLOB(requests->target);
            values[used++] = SQL_BLOB(requests->custom_id);
            values[used++] = SQL_BLOB(requests->body);
        }
        statement_change(insert, values, used);
    }
    statement_free(insert);
}

struct statement *job_requests_query(struct database *db, const struct job *job, int64_t item) {
    return database_query(
        db, "SELECT traits, target, custom_id, body FROM job_requests WHERE job = ?1 AND item = ?2",
        SQL_VALUES(JOB_ID, SQL_INT(item)));
}

bool job_requests_step(struct statement *rows, struct job_request *request) {
    if (!statement_step(rows))
        return false;
    *request = (struct job_request){statement_int(rows, 0), statement_bytes(rows, 1),
                                    statement_bytes(rows, 2), statement_bytes(rows, 3)};
    return true;
}

struct statement *job_requests_query_left(struct database *db, const struct job *job,
                                          int64_t limit) {
    return database_query(
        db, "SELECT item, custom_id FROM job_requests WHERE job = ?1 ORDER BY item LIMIT ?2",
        SQL_VALUES(JOB_ID, SQL_INT(limit)));
}

void job_requests_drop(struct database *db, const struct job *job, int64_t last) {
    database_change(db, "DELETE FROM job_requests WHERE job = ?1 AND item <= ?2",
                    SQL_VALUES(JOB_ID, SQL_INT(last)));
}

void job_claims_drop(struct database *db, const struct job *job) {
    database_change(db, "DELETE FROM job_claims WHERE job = ?1", SQL_VALUES(JOB_ID));
}

bool job_claim_find_due(struct database *db, const struct job *job, int64_t now_us,
                        struct job_claim *claim) {
    struct statement *rows = database_query(
        db,
        "SELECT item, was_lost, tries, strikes, since_us, width, failed_us FROM job_claims"
        " WHERE job = ?1 AND node = 0 AND due_us <= ?2 ORDER BY item LIMIT 1",
        SQL_VALUES(JOB_ID, SQL_INT(now_us)));
    bool found = statement_step(rows);
    if (found)
        *claim = (struct job_claim){.item = statement_int(rows, 0),
                                    .was_lost = statement_int(rows, 1),
                                    .tries = statement_int(rows, 2),
                                    .strikes = statement_int(rows, 3),
                                    .since_us = statement_int(rows, 4),
                                    .width = statement_int(rows, 5),
                                    .failed_us = statement_int(rows, 6)};
    statement_free(rows);
    return found;
}

void job_claim_put(struct database *db, const struct job *job, const struct job_claim *claim) {
    database_change(
        db,
        "INSERT INTO job_claims (job, item, node, token, since_us, width, due_us, was_lost, tries,"
        " strikes) VALUES (?1, ?2, ?3, ?4, ?5, ?6, 0, 0, 0, 0) ON CONFLICT (job, item)"
        " DO UPDATE SET node = excluded.node, token = excluded.token, width = excluded.width",
        SQL_VALUES(JOB_ID, SQL_INT(claim->item), SQL_INT(claim->node), SQL_INT(claim->token),
                   SQL_INT(claim->since_us), SQL_INT(claim->width)));
}

#define IS_HELD " WHERE job = ?1 AND item = ?2 AND node = ?3 AND token = ?4"
#define HOLDER JOB_ID, SQL_INT(claim->item), SQL_INT(claim->node), SQL_INT(claim->token)

bool job_claim_finish(struct database *db, const struct job *job, const struct job_claim *claim) {
    if (!database_change(db, "DELETE FROM job_claims" IS_HELD, SQL_VALUES(HOLDER)))
        return false;
    database_change(db, "DELETE FROM job_requests WHERE job = ?1 AND item = ?2",
                    SQL_VALUES(JOB_ID, SQL_INT(claim->item)));
    return true;
}

bool job_claim_rest(struct database *db, const struct job *job, const struct job_claim *claim,
                    int64_t due_us) {
    return database_change(db,
                           "UPDATE job_claims SET node = 0, was_lost = 0, due_us = ?5, tries = ?6,"
                           " strikes = ?7, failed_us = ?8, width = ?9" IS_HELD,
                           SQL_VALUES(HOLDER, SQL_INT(due_us), SQL_INT(claim->tries),
                                      SQL_INT(claim->strikes), SQL_INT(claim->failed_us),
                                      SQL_INT(claim->width)));
}

struct statement *job_claims_query(struct database *db, int64_t node) {
    return database_query(db, "SELECT token FROM job_claims WHERE node = ?1 ORDER BY token",
                          SQL_VALUES(SQL_INT(node)));
}

void job_claim_release(struct database *db, int64_t node, int64_t token) {
    database_change(db, "UPDATE job_claims SET node = 0, due_us = 0 WHERE node = ?1 AND token = ?2",
                    SQL_VALUES(SQL_INT(node), SQL_INT(token)));
}

void job_result_insert(struct database *db, const struct job *job,
                       const struct job_result *result) {
    int64_t bytes = job_result_bytes(result) - JOB_ROW_BYTES;
    database_change(
        db,
        "INSERT INTO job_results (job, item, status, withheld, request_id, bytes, error_code,"
        " custom_id, tool_calls, body, degraded)"
        " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)",
        SQL_VALUES(JOB_ID, SQL_INT(result->item), SQL_INT(result->status),
                   SQL_INT(result->withheld), SQL_INT(result->request_id), SQL_INT(bytes),
                   SQL_TEXT(result->error_code), SQL_BLOB(result->custom_id),
                   SQL_BLOB(result->tool_calls), SQL_BLOB(result->body),
                   SQL_INT(result->degraded)));
}

#define IS_WANTED " FROM job_results WHERE job = ?1 AND item > ?2 AND withheld >= ?3"

/* The sizes are read first, since a server may send all that is asked for in one piece. */
struct statement *job_results_query(struct database *db, const struct job *job, int64_t after,
                                    bool only_withheld, size_t bytes) {
    struct value values[] = {JOB_ID, SQL_INT(after), SQL_INT(only_withheld), SQL_INT(PAGE_ROWS)};
    struct statement *sizes = database_query(db, "SELECT bytes" IS_WANTED " ORDER BY item LIMIT ?4",
                                             values, COUNT(values));
    int64_t rows = 0;
    for (size_t sum = 0; sum < bytes && statement_step(sizes); rows++)
        sum += (size_t)statement_int(sizes, 0);
    statement_free(sizes);
    values[3] = SQL_INT(rows);
    return database_query(db,
                          "SELECT item, status, withheld, request_id, error_code, custom_id,"
                          " tool_calls, body, degraded" IS_WANTED " ORDER BY item LIMIT ?4",
                          values, COUNT(values));
}

bool job_results_step(struct statement *rows, struct job_result *result) {
    if (!statement_step(rows))
        return false;
    *result = (struct job_result){
        statement_int(rows, 0),   statement_int(rows, 1),   statement_int(rows, 2),
        statement_int(rows, 3),   statement_bytes(rows, 4), statement_bytes(rows, 5),
        statement_bytes(rows, 6), statement_bytes(rows, 7), statement_int(rows, 8)};
    return true;
}

void job_results_drop(struct database *db, const struct job *job, int64_t last) {
    database_change(db, "DELETE FROM job_results WHERE job = ?1 AND item <= ?2",
                    SQL_VALUES(JOB_ID, SQL_INT(last)));
}

void job_results_add_errors(struct database *db, const struct job *job, struct buf *errors) {
    struct statement *rows = database_query(db,
                                            "SELECT error_code, count(*) AS times FROM job_results"
                                            " WHERE job = ?1 AND status <> 200 GROUP BY error_code"
                                            " ORDER BY times DESC, error_code LIMIT ?2",
                                            SQL_VALUES(JOB_ID, SQL_INT(JOB_ERROR_KINDS - 1)));
    while (statement_step(rows))
        buf_printf(errors, "%.*s=%" PRId64 " ", SPAN_ARG(statement_bytes(rows, 0)),
                   statement_int(rows, 1));
    statement_free(rows);
}
