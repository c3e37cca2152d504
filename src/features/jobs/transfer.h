/* transfer.h: moves the jobs of a node's data directory into PostgreSQL. Blocks; on the
 * connection's thread, in the process that holds the directory. */
#pragma once
#include "lib/db/database.h"

/* Does nothing if there are none. The file is deleted once all of it is in `shared`, as it would
 * keep prompts beyond their time. After a failure of `shared`, call again: it goes on where it was.
 * A file that cannot be read is logged and left. */
void job_transfer_local(const struct location *location, struct database *shared);
