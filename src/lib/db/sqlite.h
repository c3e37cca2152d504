/* sqlite.h: what only the embedded back end can do. On the connection's thread. */
#pragma once
#include "lib/db/database.h"

/* Copies the log into the file, as far as readers allow. */
void sqlite_checkpoint(struct database *db);
/* Records damage, with advice on what to do with the file. */
void sqlite_fail_damaged(struct database *db, const char *reason);
