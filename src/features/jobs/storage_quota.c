/* limits.job_storage, for new jobs and for items that are about to add a result. */
#include "features/jobs/runner.h"

enum { RECOUNT_SHARE = 50 }; /* summing up all jobs may take one part in this of the time */

static void recount(struct job_runner *runner) {
    int64_t began = clock_now();
    if (began < runner->recount_at)
        return;
    runner->stored_bytes = job_stored_bytes(&runner->db, SPAN_NONE);
    if (!runner->db.failed)
        runner->recount_at = began + MAX(NS_PER_S, RECOUNT_SHARE * (clock_now() - began));
}

enum storage_room storage_quota_check(struct job_runner *runner, const char *tenant,
                                      int64_t bytes) {
    int64_t limit = runner->storage_limit;
    recount(runner);
    if (runner->stored_bytes + bytes <= limit / 2)
        return STORAGE_HAS_ROOM;
    if (job_stored_bytes(&runner->db, span_of(tenant)) + bytes > limit / 2)
        return STORAGE_FULL_FOR_TENANT;
    return runner->stored_bytes + bytes > limit ? STORAGE_FULL : STORAGE_HAS_ROOM;
}
