/* migration.h: copies what one gateway has kept in its data directory into PostgreSQL, where nodes
 * may be at work. It removes nothing but segments that it has delivered. Blocks; main thread. */
#pragma once
#include "lib/db/database.h"

/* Told of each table when it is done. */
typedef void migration_listener(const char *table, int64_t rows_copied);

/* `location` has both a directory and a URL. After a failure, or a kill, it goes on where it was.
 */
MUST_USE bool migration_run(const struct location *location, migration_listener *tell,
                            struct error *error);
