#include "services/store/membership.h"

#include <inttypes.h>

#include "core/trace/request_id.h"

static void agree_on(struct database *db, struct digest *secret) {
    struct span own = {(const char *)secret->bytes, sizeof secret->bytes};
    database_change(db, "INSERT INTO secret VALUES (1, ?1) ON CONFLICT DO NOTHING",
                    SQL_VALUES(SQL_BLOB(own)));
    struct statement *row = database_prepare(db, "SELECT bytes FROM secret WHERE only_row = 1");
    if (statement_step(row) && statement_bytes(row, 0).len == own.len)
        memcpy(secret->bytes, statement_bytes(row, 0).at, own.len);
    else
        database_fail(db, DATABASE_BAD_ROW);
    statement_free(row);
}

int64_t membership_renew(struct database *db, int64_t sender, struct digest *secret) {
    database_begin(db);
    int64_t series =
        database_number(db,
                        "UPDATE series SET sender = %" PRId64 ", seen = now() WHERE number ="
                        " (SELECT number FROM series ORDER BY sender <> %" PRId64
                        ", seen, number LIMIT 1) RETURNING number",
                        sender, sender);
    if (series < 0 || series >= REQUEST_ID_SERIES)
        database_fail(db, DATABASE_BAD_ROW);
    agree_on(db, secret);
    /* A row is needed while a stopped node might return with segments that were applied. */
    database_run(db, "DELETE FROM senders WHERE seen < now() - interval '400 days'");
    return database_commit(db) ? series : NONE;
}
