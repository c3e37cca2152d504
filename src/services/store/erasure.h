/* erasure.h: the deletion of one tenant's data from one set of tables. Whoever stores a tenant's
 * data gives an `eraser`, and lists it in app/admin/tenant_data.c.
 * It runs on a thread and a connection of its own, beside the tables' usual writer. It may be run
 * again from the start, on any node. Failures are left in the database. */
#pragma once
#include "lib/db/database.h"

struct erasure {
    struct database *db;
    struct span tenant;
    int64_t before_us; /* what was made later stays */
    int64_t cursor;    /* for the eraser; 0 at first */
    bool is_repeat;    /* it has been done once: only what came late is left */
};

/* Does one short piece, in a transaction of its own. False once nothing is left, or it failed. */
typedef bool eraser(struct erasure *erasure);
