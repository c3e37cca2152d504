#include "features/jobs/storage_quota.h"

enum { RECOUNT_SHARE = 50 }; /* summing up all jobs may take one part in this of the time */

static void recount(struct office *office) {
    int64_t began = clock_now();
    if (began < office->recount_at)
        return;
    office->stored_bytes = job_stored_bytes(&office->db, SPAN_NONE);
    if (!office->db.failed)
        office->recount_at = began + MAX(NS_PER_S, RECOUNT_SHARE * (clock_now() - began));
}

enum storage_room storage_quota_check(struct office *office, const char *tenant, int64_t bytes) {
    int64_t limit = office->storage_limit;
    recount(office);
    if (office->stored_bytes + bytes <= limit / 2)
        return STORAGE_HAS_ROOM;
    if (job_stored_bytes(&office->db, span_of(tenant)) + bytes > limit / 2)
        return STORAGE_FULL_FOR_TENANT;
    return office->stored_bytes + bytes > limit ? STORAGE_FULL : STORAGE_HAS_ROOM;
}
