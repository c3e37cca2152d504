/* Deletes a tenant's jobs and files. They are first made to look long past retention, which hides
 * them at once, and lets any job runner finish the work if this is cut short. */
#include "features/jobs/jobs.h"

#define ARE_THEIRS " WHERE tenant = ?1 AND created_us < ?2"
#define THEIR_JOBS "SELECT id FROM jobs" ARE_THEIRS

static void mark(const struct erasure *erasure) {
    static const char *const changes[] = {
        "DELETE FROM job_claims WHERE job IN (" THEIR_JOBS ")",
        "DELETE FROM job_notices WHERE substr(id, 1, 32) IN (" THEIR_JOBS ")",
        "UPDATE job_files SET expires_us = 0 WHERE tenant = ?1 AND (created_us < ?2 OR id IN"
        " (SELECT output_file FROM job_batches WHERE job IN (" THEIR_JOBS ")"
        "  UNION ALL SELECT error_file FROM job_batches WHERE job IN (" THEIR_JOBS ")))",
        "UPDATE job_batches SET stage = 2 WHERE job IN (" THEIR_JOBS ")",
        ("UPDATE jobs SET state = 5, ended_us = 0, claimed = 0, request_bytes = 0" ARE_THEIRS)};
    _Static_assert(JOB_CANCELLED == 5 && JOB_ID_SIZE == 32 + 1, "as spelled above");
    for (size_t i = 0; i < COUNT(changes); i++)
        database_change(erasure->db, changes[i],
                        SQL_VALUES(SQL_TEXT(erasure->tenant), SQL_INT(erasure->before_us)));
}

bool jobs_erase(struct erasure *erasure) {
    struct database *db = erasure->db;
    database_begin(db);
    if (erasure->cursor++ == 0)
        mark(erasure);
    else
        job_erase_some(db, 0);
    bool has_more =
        database_number(db, "SELECT ended_us FROM jobs WHERE ended_us = 0 UNION ALL"
                            " SELECT expires_us FROM job_files WHERE expires_us = 0 LIMIT 1") == 0;
    return database_commit(db) && has_more;
}
