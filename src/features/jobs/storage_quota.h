/* storage_quota.h: limits.job_storage, for new jobs and for items that are about to add a result.
 * On the job runner's thread, inside a transaction. */
#pragma once
#include "features/jobs/runner.h"

enum storage_room { STORAGE_HAS_ROOM, STORAGE_FULL_FOR_TENANT, STORAGE_FULL };

/* For `bytes` more. Whoever then stores some adds them to the job runner's `stored_bytes`. */
enum storage_room storage_quota_check(struct job_runner *runner, const char *tenant, int64_t bytes);
