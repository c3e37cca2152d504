/* alert_rows.h: the alerts' states, and the messages that no webhook has taken yet. All nodes share
 * them, and each change is a compare-and-set, so one node wins it.
 * On the connection's thread; failures are left in the database. */
#pragma once
#include "lib/base/buf.h"
#include "lib/db/database.h"

extern const struct layout alerts_layout;

enum { ALERT_MESSAGES_MAX = 1000 }; /* for one webhook; then the oldest go */

/* When the alert was last judged, or 0; and its states then, added to `states`. */
int64_t alert_row_read(struct database *db, struct span name, struct buf *states);
/* Inside a transaction. False if it has been judged again since `seen_us`. */
MUST_USE bool alert_row_replace(struct database *db, struct span name, int64_t seen_us,
                                int64_t now_us, struct span states);
/* For a node that has joined a cluster, and holds its directory's lock. From the file there, copies
 * the states that `db` lacks and moves the unsent messages. In a transaction of its own. */
void alert_rows_adopt(struct database *db, const char *data_dir);

struct alert_message {
    int64_t id; /* as a request id is: ordered by time */
    int64_t due_us, tries;
    struct buf json, text; /* both forms, as the webhook's format may change before it is sent */
};

/* Inside the same transaction, so that no alert fires without its message. Returns how many older
 * ones it pushed out. */
int64_t alert_message_add(struct database *db, struct span webhook, struct span json,
                          struct span text);
/* Takes a webhook's oldest message if it is due, and keeps other nodes off it until `until_us`.
 * Otherwise `due_us` says when to ask again, or is NONE. Free the buffers either way. */
MUST_USE bool alert_message_claim(struct database *db, struct span webhook, int64_t now_us,
                                  int64_t until_us, struct alert_message *message);
/* These end a claim, each in a transaction of its own. */
void alert_message_put_off(struct database *db, const struct alert_message *message,
                           int64_t due_us);
void alert_message_remove(struct database *db, const struct alert_message *message);

/* Removes the states of alerts that nobody has judged since `states_before_us`, and messages from
 * before `messages_before_us`, whose number it returns. In a transaction of its own. */
int64_t alert_rows_tidy(struct database *db, int64_t states_before_us, int64_t messages_before_us);
