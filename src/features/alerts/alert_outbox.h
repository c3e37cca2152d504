/* alert_outbox.h: how the alerts' messages are delivered. Constant data. */
#pragma once
#include "services/webhook/outbox.h"

/* The outbox's context is the alert_board, which counts the outcomes. */
extern const struct outbox_rules alert_outbox_rules;
