/* spend_file.h: what was spent, by day, tenant and user, in a file that retention never touches.
 * On the connection's thread. */
#pragma once
#include "store/database.h"

struct spend_row {
    int64_t day;              /* since 1970, in UTC */
    struct span tenant, user; /* no user: the whole tenant. No tenant either: the whole bill */
    int64_t nanos;            /* billionths of a dollar */
    bool monthly;             /* a limit for the month applied */
};

/* The caller holds the directory's lock, and closes `db` even after a failure. */
MUST_USE bool spend_file_open(struct database *db, const char *data_dir);
/* Adds all to what is stored, or none. */
MUST_USE bool spend_file_add(struct database *db, const struct spend_row *rows, size_t count);
/* The same, but in place of what is stored. */
MUST_USE bool spend_file_replace(struct database *db, const struct spend_row *rows, size_t count);
/* The rows of these days, both included. `visit` borrows each, and is false without memory. */
MUST_USE bool spend_file_read(struct database *db, int64_t first_day, int64_t last_day,
                              bool (*visit)(void *context, const struct spend_row *row),
                              void *context);
