/* alert_outbox.h: how the alerts' messages are delivered. On the alert evaluator's thread. */
#pragma once
#include "features/alerts/alert_board.h"
#include "services/webhook/outbox.h"

extern const struct outbox_rules alert_outbox_rules;

/* What an outbox with those rules must live in. */
struct alert_outbox {
    struct outbox outbox;
    struct alert_board *board; /* counts the outcomes */
};
