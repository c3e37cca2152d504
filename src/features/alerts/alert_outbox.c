#include "features/alerts/alert_outbox.h"

#include "features/alerts/alert_board.h"

static void count(void *context, enum outbox_outcome outcome) {
    struct alert_board *board = context;
    ++*(outcome == OUTBOX_DELIVERED ? &board->delivered : &board->failed_tries);
    board->lost += outcome == OUTBOX_GIVEN_UP;
}

/* In order, since "resolved" must not pass "firing". */
const struct outbox_rules alert_outbox_rules = {.table = "alert_messages",
                                                .subject = "an alert's message",
                                                .id_prefix = "alert_",
                                                .times.timeout_ms = 10000,
                                                .lease_ms = 13000,
                                                .count = count};
