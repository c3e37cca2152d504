/* jobs_watch.h: follows a job's events, with its progress on stderr. Main thread. */
#pragma once
#include "app/cli/jobs_client.h"

/* Returns once the job has ended, and leaves its last event in `job`. It waits out a restart of the
 * gateway. False with the client's `why`. */
MUST_USE bool jobs_watch(struct client *client, struct span events_path, struct buf *job);
