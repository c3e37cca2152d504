/* key_copy.h: moves keys and tenants between a node's file and PostgreSQL. The file is the database
 * itself until the node uses PostgreSQL. Then it is merged into that, and becomes a copy, from
 * which the node starts while PostgreSQL is down. On the connections' thread. Each write is one
 * transaction; failures are left in the databases. */
#pragma once
#include "services/auth/key_rows.h"

/* False unless the file is a copy. If it is, sets how far it goes. */
bool key_copy_read_mark(struct database *file, struct audit_mark *mark);

/* Called now and then during a long copy. It may read PostgreSQL, inside the copy's transaction. */
struct copy_pause {
    void (*run)(void *context);
    void *context;
};
/* Brings a copy from `*mark` up to `end`, which PostgreSQL's log has reached. */
void key_copy_update(struct database *shared, struct database *file, struct audit_mark *mark,
                     struct audit_mark end, const struct copy_pause *pause);
/* Makes a copy the database again, for a node that has left PostgreSQL. */
void key_copy_promote(struct database *file);
/* Adds what a file that is no copy has, and PostgreSQL lacks. The later of two changes stands, but
 * a revoked key stays so. Repeating it changes nothing. Returns how many keys it wrote. */
int64_t key_copy_merge(struct database *file, struct database *shared);
