#include "features/jobs/job_drafts.h"

#define JOB_ID SQL_TEXT(span_of(job->id))

void job_draft_open(struct database *db, const struct job *job, int64_t node) {
    database_change(db, "INSERT INTO job_drafts (job, node) VALUES (?1, ?2)",
                    SQL_VALUES(JOB_ID, SQL_INT(node)));
}

bool job_draft_is_held(struct database *db, const struct job *job, int64_t node) {
    struct statement *rows =
        database_query(db, "SELECT 1 FROM job_drafts WHERE job = ?1 AND node = ?2",
                       SQL_VALUES(JOB_ID, SQL_INT(node)));
    bool is_held = statement_step(rows);
    statement_free(rows);
    return is_held;
}

void job_draft_close(struct database *db, const struct job *job) {
    database_change(db, "DELETE FROM job_drafts WHERE job = ?1", SQL_VALUES(JOB_ID));
}

void job_draft_give_up(struct database *db, const struct job *job) {
    database_change(db, "UPDATE job_drafts SET node = 0 WHERE job = ?1", SQL_VALUES(JOB_ID));
}

void job_drafts_give_up(struct database *db, int64_t node) {
    database_change(db, "UPDATE job_drafts SET node = 0 WHERE node = ?1",
                    SQL_VALUES(SQL_INT(node)));
}
