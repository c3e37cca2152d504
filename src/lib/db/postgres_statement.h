/* postgres_statement.h: the back end's statements (see backend.h). Private to db/; on the
 * connection's thread. */
#pragma once
#include "lib/db/backend.h"
#include "lib/db/postgres_session.h"

/* Adds portable SQL as PostgreSQL spells it. */
void postgres_respell(struct buf *out, const char *sql);

/* Connects if need be. False after a failure. */
bool postgres_is_ready(struct database *db);

struct statement *postgres_prepare(struct database *db, const char *sql);
void postgres_bind(struct statement *statement, const struct value *values, size_t count);
bool postgres_step(struct statement *statement);
int64_t postgres_changes(struct statement *statement);
struct value postgres_column(struct statement *statement, int column, int type);
void postgres_release(struct statement *statement);
