/* A node's claims last as long as it beats. Silence is counted in the watcher's own beats, not by
 * any clock, so neither a wrong time nor an outage of the server makes a living node look dead. */
#include "features/jobs/job_notices.h"
#include "features/jobs/runner.h"
#include "lib/base/log.h"

enum { SILENT_BEATS = 6 };

static int64_t silence_of(const struct job_runner *runner, int64_t node, int64_t beat) {
    for (size_t i = 0; i < runner->peer_count; i++)
        if (runner->peers[i].node == node && runner->peers[i].beat == beat)
            return runner->peers[i].silence + 1;
    return 0;
}

static void look(struct job_runner *runner) {
    struct peer seen[JOB_RUNNER_PEERS_MAX];
    size_t count = 0;
    struct statement *rows = job_nodes_query(&runner->db, runner->node);
    for (; count < JOB_RUNNER_PEERS_MAX && statement_step(rows); count++) {
        int64_t node = statement_int(rows, 0), beat = statement_int(rows, 1);
        seen[count] = (struct peer){node, beat, silence_of(runner, node, beat)};
    }
    statement_free(rows);
    memcpy(runner->peers, seen, count * sizeof *seen);
    runner->peer_count = count;
}

static bool bury(struct job_runner *runner, const struct peer *peer) {
    if (runner->db.failed)
        return false;
    database_begin(&runner->db);
    job_node_bury(&runner->db, peer->node, peer->beat);
    runner->must_sweep = true;
    return database_commit(&runner->db);
}

void peers_watch(struct job_runner *runner) {
    job_node_beat(&runner->db, runner->node);
    look(runner);
    for (size_t i = 0; i < runner->peer_count; i++)
        if (runner->peers[i].silence >= SILENT_BEATS && bury(runner, &runner->peers[i]))
            log_line(LOG_WARNING, "a node has gone silent; the others take over its job items");
}

void peers_bury_all(struct job_runner *runner) {
    look(runner);
    for (size_t i = 0; i < runner->peer_count; i++)
        bury(runner, &runner->peers[i]);
}
