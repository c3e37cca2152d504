/* Deletes a tenant's stored runs, and its spans that wait for one. */
#include <inttypes.h>

#include "core/trace/request_id.h"
#include "services/runs/run_rows.h"

enum { RUNS_PER_STEP = 2000 }; /* of all tenants, as no index has a tenant's */

#define OWN_RUNS "FROM runs WHERE id > ?3 AND id <= ?4 AND tenant = ?1 AND began_us < ?2"

/* The spans go first, so that they make no new run. */
bool runs_erase(struct erasure *erasure) {
    struct database *db = erasure->db;
    struct value tenant = SQL_TEXT(erasure->tenant), before = SQL_INT(erasure->before_us);
    database_begin(db);
    if (erasure->cursor == 0) {
        database_change(db, "DELETE FROM waiting_spans WHERE tenant = ?1 AND came_us < ?2",
                        SQL_VALUES(tenant, before));
        database_change(db, "DELETE FROM traced_calls WHERE tenant = ?1 AND id < ?2",
                        SQL_VALUES(tenant, SQL_INT(request_id_floor(erasure->before_us))));
    }
    int64_t last = database_number(db,
                                   "SELECT max(id) FROM (SELECT id FROM runs WHERE id > %" PRId64
                                   " ORDER BY id LIMIT %d) AS step",
                                   erasure->cursor, RUNS_PER_STEP);
    const struct value values[] = {tenant, before, SQL_INT(erasure->cursor), SQL_INT(last)};
    database_change(db, "DELETE FROM run_parts WHERE run IN (SELECT id " OWN_RUNS ")", values,
                    COUNT(values));
    database_change(db, "DELETE " OWN_RUNS, values, COUNT(values));
    if (!database_commit(db) || last == NONE)
        return false;
    erasure->cursor = last;
    return true;
}
