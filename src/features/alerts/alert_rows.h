/* alert_rows.h: the tables of the alerts' states and of their outbox. All nodes share them. Each
 * change of state is a compare-and-set, so one node wins it.
 * On the connection's thread; failures are left in the database. */
#pragma once
#include "lib/base/buf.h"
#include "lib/db/database.h"

extern const struct layout alerts_layout;

/* When the alert was last judged, or 0; and its states then, added to `states`. */
int64_t alert_row_read(struct database *db, struct span name, struct buf *states);
/* Inside a transaction. False if it has been judged again since `seen_us`. */
MUST_USE bool alert_row_replace(struct database *db, struct span name, int64_t seen_us,
                                int64_t now_us, struct span states);
/* For a node that has joined a cluster, and holds its directory's lock. From the file there, copies
 * the states that `db` lacks and moves the unsent messages. In a transaction of its own. */
void alert_rows_adopt(struct database *db, const char *data_dir);

/* Removes the states of alerts that nobody has judged since `states_before_us`, and messages from
 * before `messages_before_us`, whose number it returns. In a transaction of its own. */
int64_t alert_rows_tidy(struct database *db, int64_t states_before_us, int64_t messages_before_us);
