/* table_copy.h: copies one table of a SQLite file, which nothing is writing, into PostgreSQL.
 * Each short transaction also records how far the copy has got. So it can be interrupted, leaves
 * running nodes their turns, and never brings back a row that they have since dealt with.
 * On the connections' thread. Failures are left in the two databases. */
#pragma once
#include "lib/base/buf.h"
#include "lib/db/database.h"

/* Ends each copied trace and each copied rollup's labels. No field has this tag, so readers pass
 * over it; yet it keeps one directory's rollups apart from all others. */
enum { TAG_ORIGIN = 106 };

struct table_copy {
    struct database *from, *to;
    int64_t origin;  /* tells the data directory from others */
    int64_t edition; /* changes whenever a gateway has used it; all is then copied afresh */
};

/* Each returns how many rows it copied. A row of an earlier edition is replaced. */
int64_t table_copy_traces(const struct table_copy *copy, int64_t day);
int64_t table_copy_rollups(const struct table_copy *copy);
/* Any other table that has a primary key, and the same columns on both sides. */
int64_t table_copy_rows(const struct table_copy *copy, const char *table);
