/* job_notices.h: webhook messages that wait for delivery, and the nodes that hold messages and
 * claims. On the connection's thread. Text that is read borrows the statement. */
#pragma once
#include "lib/db/database.h"

struct job_notice {
    struct span id, webhook, payload, wording;
    int64_t tries;
};

void job_notice_insert(struct database *db, const struct job_notice *notice);
struct statement *job_notices_query_due(struct database *db, int64_t now_us, int64_t limit);
bool job_notices_step(struct statement *rows, struct job_notice *notice);
/* Nobody takes it before `due_us`, unless `node` (which may be 0) dies first. */
void job_notice_defer(struct database *db, const struct job_notice *notice, int64_t node,
                      int64_t due_us);
void job_notice_delete(struct database *db, const struct job_notice *notice);

/* Counts the node's beat up, to show that it lives. */
void job_node_beat(struct database *db, int64_t node);
/* Rows of node and beat, of all other nodes. */
struct statement *job_nodes_query(struct database *db, int64_t except);
/* Frees all that it held, unless it has beaten since. A `beat` of NONE frees it regardless. */
void job_node_bury(struct database *db, int64_t node, int64_t beat);
