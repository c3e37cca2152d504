#include "features/jobs/job_notices.h"

void job_notice_insert(struct database *db, const struct job_notice *notice) {
    database_change(db,
                    "INSERT INTO job_notices (id, webhook, payload, wording, node, due_us, tries)"
                    " VALUES (?1, ?2, ?3, ?4, 0, 0, 0)",
                    SQL_VALUES(SQL_TEXT(notice->id), SQL_TEXT(notice->webhook),
                               SQL_BLOB(notice->payload), SQL_BLOB(notice->wording)));
}

struct statement *job_notices_query_due(struct database *db, int64_t now_us, int64_t limit) {
    return database_query(db,
                          "SELECT id, webhook, payload, wording, tries FROM job_notices"
                          " WHERE due_us <= ?1 ORDER BY due_us, id LIMIT ?2",
                          SQL_VALUES(SQL_INT(now_us), SQL_INT(limit)));
}

bool job_notices_step(struct statement *rows, struct job_notice *notice) {
    if (!statement_step(rows))
        return false;
    *notice = (struct job_notice){statement_bytes(rows, 0), statement_bytes(rows, 1),
                                  statement_bytes(rows, 2), statement_bytes(rows, 3),
                                  statement_int(rows, 4)};
    return true;
}

void job_notice_defer(struct database *db, const struct job_notice *notice, int64_t node,
                      int64_t due_us) {
    database_change(
        db, "UPDATE job_notices SET node = ?2, due_us = ?3, tries = ?4 WHERE id = ?1",
        SQL_VALUES(SQL_TEXT(notice->id), SQL_INT(node), SQL_INT(due_us), SQL_INT(notice->tries)));
}

void job_notice_delete(struct database *db, const struct job_notice *notice) {
    database_change(db, "DELETE FROM job_notices WHERE id = ?1", SQL_VALUES(SQL_TEXT(notice->id)));
}

void job_node_beat(struct database *db, int64_t node) {
    database_change(db,
                    "INSERT INTO job_nodes (node, beat) VALUES (?1, 1)"
                    " ON CONFLICT (node) DO UPDATE SET beat = job_nodes.beat + 1",
                    SQL_VALUES(SQL_INT(node)));
}

/* Claims that were copied from another database may have lost their node's row. */
struct statement *job_nodes_query(struct database *db, int64_t except) {
    return database_query(db,
                          "SELECT node, beat FROM job_nodes WHERE node <> ?1"
                          " UNION SELECT node, 0 FROM job_claims WHERE node <> 0 AND node <> ?1"
                          "  AND node NOT IN (SELECT node FROM job_nodes)",
                          SQL_VALUES(SQL_INT(except)));
}

#define IS_BURIED " WHERE node = ?1 AND node NOT IN (SELECT node FROM job_nodes)"

void job_node_bury(struct database *db, int64_t node, int64_t beat) {
    database_change(db, "DELETE FROM job_nodes WHERE node = ?1 AND beat <= ?2",
                    SQL_VALUES(SQL_INT(node), SQL_INT(beat == NONE ? INT64_MAX : beat)));
    database_change(db,
                    "UPDATE job_claims SET node = 0, due_us = 0, was_lost = 1, width = 0" IS_BURIED,
                    SQL_VALUES(SQL_INT(node)));
    database_change(db, "UPDATE job_drafts SET node = 0" IS_BURIED, SQL_VALUES(SQL_INT(node)));
    database_change(db, "UPDATE job_notices SET node = 0, due_us = 0" IS_BURIED,
                    SQL_VALUES(SQL_INT(node)));
}
