/* bulk.h: inserts many rows with few statements, since each is a round trip to a shared database.
 * Owns copies of the rows that wait. On the connection's thread; failures are left in it. */
#pragma once
#include "lib/base/arena.h"
#include "lib/db/database.h"

enum { BULK_VALUES_MAX = 640 };

struct bulk {
    struct database *db;
    const char *before, *after; /* the SQL around VALUES and its rows; borrowed */
    size_t columns;
    int64_t changed;

    size_t count, bytes;
    struct arena copies;
    struct value values[BULK_VALUES_MAX];
};

void bulk_start(struct bulk *bulk, struct database *db, const char *before, const char *after);
/* Every row has the same number of values. */
void bulk_add(struct bulk *bulk, const struct value *values, size_t count);
/* Inserts what waits, and frees it. Returns how many rows have changed since the start. */
int64_t bulk_flush(struct bulk *bulk);
