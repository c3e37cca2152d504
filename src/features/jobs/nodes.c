/* A node's claims last as long as it beats. Silence is counted in the watcher's own beats, not by
 * any clock, so neither a wrong time nor an outage of the server makes a living node look dead. */
#include "features/jobs/runner.h"
#include "lib/base/log.h"

enum { SILENT_BEATS = 6 };

void job_node_beat(struct database *db, int64_t node) {
    database_change(db,
                    "INSERT INTO job_nodes (node, beat) VALUES (?1, 1)"
                    " ON CONFLICT (node) DO UPDATE SET beat = job_nodes.beat + 1",
                    SQL_VALUES(SQL_INT(node)));
}

/* Claims that were copied from another database may have lost their node's row. */
static struct statement *query_others(struct database *db, int64_t except) {
    return database_query(db,
                          "SELECT node, beat FROM job_nodes WHERE node <> ?1"
                          " UNION SELECT node, 0 FROM job_claims WHERE node <> 0 AND node <> ?1"
                          "  AND node NOT IN (SELECT node FROM job_nodes)",
                          SQL_VALUES(SQL_INT(except)));
}

#define IS_GONE " WHERE node = ?1 AND node NOT IN (SELECT node FROM job_nodes)"

void job_node_evict(struct database *db, int64_t node, int64_t beat) {
    database_change(db, "DELETE FROM job_nodes WHERE node = ?1 AND beat <= ?2",
                    SQL_VALUES(SQL_INT(node), SQL_INT(beat == NONE ? INT64_MAX : beat)));
    database_change(db,
                    "UPDATE job_claims SET node = 0, due_us = 0, was_lost = 1, width = 0" IS_GONE,
                    SQL_VALUES(SQL_INT(node)));
    database_change(db, "UPDATE job_drafts SET node = 0" IS_GONE, SQL_VALUES(SQL_INT(node)));
    database_change(db, "UPDATE job_notices SET node = 0, due_us = 0" IS_GONE,
                    SQL_VALUES(SQL_INT(node)));
}

static int64_t silence_of(const struct job_runner *runner, int64_t node, int64_t beat) {
    for (size_t i = 0; i < runner->peer_count; i++)
        if (runner->peers[i].node == node && runner->peers[i].beat == beat)
            return runner->peers[i].silence + 1;
    return 0;
}

static void look(struct job_runner *runner) {
    struct peer seen[JOB_PEERS_MAX];
    size_t count = 0;
    struct statement *rows = query_others(&runner->db, runner->node);
    for (; count < JOB_PEERS_MAX && statement_step(rows); count++) {
        int64_t node = statement_int(rows, 0), beat = statement_int(rows, 1);
        seen[count] = (struct peer){node, beat, silence_of(runner, node, beat)};
    }
    statement_free(rows);
    memcpy(runner->peers, seen, count * sizeof *seen);
    runner->peer_count = count;
}

static bool evict(struct job_runner *runner, const struct peer *peer) {
    if (runner->db.failed)
        return false;
    database_begin(&runner->db);
    job_node_evict(&runner->db, peer->node, peer->beat);
    runner->must_sweep = true;
    return database_commit(&runner->db);
}

void job_nodes_watch(struct job_runner *runner) {
    job_node_beat(&runner->db, runner->node);
    look(runner);
    for (size_t i = 0; i < runner->peer_count; i++)
        if (runner->peers[i].silence >= SILENT_BEATS && evict(runner, &runner->peers[i]))
            log_line(LOG_WARNING, "a node has gone silent; the others take over its job items");
}

void job_nodes_evict_others(struct job_runner *runner) {
    look(runner);
    for (size_t i = 0; i < runner->peer_count; i++)
        evict(runner, &runner->peers[i]);
}
