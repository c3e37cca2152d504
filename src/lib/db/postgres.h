/* postgres.h: what only the shared back end can do. On the connection's thread.
 * A connection that was lost, or could not be made, is made again at its next use after
 * database_recover. One that is open to read takes rows through cursors, a few at a time; one that
 * is open to write holds all the rows of a query at once, but for statement_expect_many. */
#pragma once
#include "lib/db/database.h"

bool database_is_shared(const struct database *db);

enum postgres_fault {
    POSTGRES_OTHER,
    POSTGRES_ABSENT,   /* the connection was lost, or could not be made */
    POSTGRES_REJECTED, /* for the data's sake, so it would be again */
    POSTGRES_LOCKED,   /* a wait for a lock ran out */
};
/* What kind the connection's failure is. */
enum postgres_fault postgres_fault(struct database *db);

/* The two halves of database_begin, so that work which needs no turn can come between. */
void postgres_begin(struct database *db);
void postgres_take_turn(struct database *db);

struct batch_item {
    int64_t id;
    struct span record;
};
/* Runs a statement whose $1 is an array of the items' ids, and $2 one of their records. Returns
 * how many rows changed. */
int64_t postgres_change_items(struct database *db, const char *sql, const struct batch_item *items,
                              size_t count);

/* From now on, no wait for an answer lasts beyond `*at`, which any thread may set. Borrows it. */
void postgres_give_up_at(struct database *db, const _Atomic int64_t *at);
