/* alert_sender.h: sends one webhook the stored alert messages, in order, one at a time. On the
 * alert evaluator's thread. Borrows the webhook, and owns the message that it has claimed.
 * A message is removed only once it has been taken, so a crash can repeat one, under the same id.
 */
#pragma once
#include "core/config/config.h"
#include "features/alerts/alert_rows.h"
#include "lib/net/http/background_loop.h"
#include "lib/net/http/post.h"

struct alert_sender {
    const struct webhook *webhook;
    int64_t due; /* when to look for a message; set it to 0 after adding one */

    struct alert_message message;
    struct buf slack_body;
    struct post post;
    int64_t finished_id; /* its removal may have failed, and it must not be sent again */
};

enum sender_news { SENDER_NO_NEWS, SENDER_DELIVERED, SENDER_FAILED, SENDER_GAVE_UP };

/* Call it at `due`, and whenever the background loop's task runs. Failures are left in the
 * database, and while one stands it takes no message. */
enum sender_news alert_sender_advance(struct alert_sender *sender, struct database *db,
                                      struct background_loop *background);
/* Hangs up, and leaves its message for the next one to ask. */
void alert_sender_free(struct alert_sender *sender, struct database *db);
