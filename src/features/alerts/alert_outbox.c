#include "features/alerts/alert_outbox.h"

#include "features/alerts/alert_board.h"
#include "lib/base/log.h"

enum { FIRST_WAIT_MS = 500, LONGEST_WAIT_MS = 60000, RETRY_AFTER_MAX_MS = 300000 };
enum { BAD_MESSAGE_TRIES = 3 };

/* These say that something is wrong with the message, which would hold up those behind it for ever.
 * Any other failure may pass, or be mended by a reload. */
static bool blames_message(int status) {
    return status == 400 || status == 410 || status == 413 || status == 422;
}

static int64_t retry_ms(int64_t tries, const struct notifier_receipt *receipt, double jitter) {
    (void)jitter;
    if (blames_message(receipt->status) && tries >= BAD_MESSAGE_TRIES)
        return NONE;
    int64_t wait_ms = MIN((int64_t)FIRST_WAIT_MS << MIN(tries - 1, 10), LONGEST_WAIT_MS);
    return MAX(wait_ms, MIN(receipt->retry_after_ms, RETRY_AFTER_MAX_MS));
}

static void report(struct outbox *outbox, const struct outbox_message *message,
                   enum outbox_outcome outcome, const char *why) {
    static _Atomic int64_t logged_at;
    struct alert_board *board = outbox->context;
    if (outcome == OUTBOX_GIVEN_UP || (outcome == OUTBOX_FAILED && log_is_due(&logged_at)))
        log_line(LOG_WARNING, "webhook \"%s\": an alert's message %s: %s", message->webhook.at,
                 outcome == OUTBOX_GIVEN_UP ? "was lost" : "will be sent again", why);
    ++*(outcome == OUTBOX_DELIVERED ? &board->delivered : &board->failed_tries);
    board->lost += outcome == OUTBOX_GIVEN_UP;
}

/* In order, since "resolved" must not pass "firing". */
const struct outbox_rules alert_outbox_rules = {.table = "alert_messages",
                                                .text_column = "words",
                                                .is_ordered = true,
                                                .id_prefix = "alert_",
                                                .capacity = 1000,
                                                .times.timeout_ms = 10000,
                                                .lease_ms = 13000,
                                                .retry_ms = retry_ms,
                                                .report = report};
