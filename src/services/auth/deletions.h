/* deletions.h: the requests to delete a tenant's data, and how far each has got. A request takes a
 * few passes, as calls that were open leave their traces later. Any node may take one that is due,
 * and holds it for as long as it renews it. On the connection's thread, in keys_layout; failures
 * are left in the database. */
#pragma once
#include "services/auth/key_rows.h"

struct deletion {
    char tenant[IDENTIFIER_MAX + 1];
    int64_t asked_us, passes;
};

/* Inside the transaction of that change. It takes the place of an earlier one. */
void deletion_add(struct database *db, struct span tenant, struct audit_mark change);
/* False if there has been none. */
bool deletion_find(struct database *db, struct span tenant, struct deletion *deletion);
/* The tenant and passes of each one after that change; or with NONE, of each unfinished one. */
struct statement *deletions_query_new(struct database *db, int64_t after);
/* When the next pass is due, in Unix time; or NEVER. */
int64_t deletions_due_us(struct database *db);

/* Each of these is a transaction. False if none is due. */
bool deletion_take(struct database *db, struct deletion *deletion);
enum { DELETION_HELD_S = 30 };
void deletion_renew(struct database *db, const struct deletion *deletion);
void deletion_finish_pass(struct database *db, const struct deletion *deletion);
