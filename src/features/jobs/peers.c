/* A node's claims last as long as it beats. Silence is counted in the watcher's own beats, not by
 * any clock, so neither a wrong time nor an outage of the server makes a living node look dead. */
#include "features/jobs/job_notices.h"
#include "features/jobs/runner.h"
#include "lib/base/log.h"

enum { SILENT_BEATS = 6 };

static int64_t silence_of(const struct office *office, int64_t node, int64_t beat) {
    for (size_t i = 0; i < office->peer_count; i++)
        if (office->peers[i].node == node && office->peers[i].beat == beat)
            return office->peers[i].silence + 1;
    return 0;
}

static void look(struct office *office) {
    struct peer seen[OFFICE_PEERS_MAX];
    size_t count = 0;
    struct statement *rows = job_nodes_query(&office->db, office->node);
    for (; count < OFFICE_PEERS_MAX && statement_step(rows); count++) {
        int64_t node = statement_int(rows, 0), beat = statement_int(rows, 1);
        seen[count] = (struct peer){node, beat, silence_of(office, node, beat)};
    }
    statement_free(rows);
    memcpy(office->peers, seen, count * sizeof *seen);
    office->peer_count = count;
}

static bool bury(struct office *office, const struct peer *peer) {
    if (office->db.failed)
        return false;
    database_begin(&office->db);
    job_node_bury(&office->db, peer->node, peer->beat);
    office->must_sweep = true;
    return database_commit(&office->db);
}

void peers_watch(struct office *office) {
    job_node_beat(&office->db, office->node);
    look(office);
    for (size_t i = 0; i < office->peer_count; i++)
        if (office->peers[i].silence >= SILENT_BEATS && bury(office, &office->peers[i]))
            log_line(LOG_WARNING, "a node has gone silent; the others take over its job items");
}

void peers_bury_all(struct office *office) {
    look(office);
    for (size_t i = 0; i < office->peer_count; i++)
        bury(office, &office->peers[i]);
}
