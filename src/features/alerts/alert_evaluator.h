/* alert_evaluator.h: judges the alerts and sends their messages, on a thread of its own.
 * Call these on the main thread. It holds its configuration, owns its connection, and borrows the
 * board. While the database is down it judges nothing, says so in the log, and keeps trying. */
#pragma once
#include "core/config/config.h"
#include "features/alerts/alert_board.h"

struct alert_evaluator;

/* `first` says where the data is, which no reload changes. */
struct alert_evaluator *alert_evaluator_start(const struct config *first, struct alert_board *board,
                                              struct error *error);
/* The alerts of `config` must have passed alerts_check. */
void alert_evaluator_configure(struct alert_evaluator *evaluator, const struct config *config);
/* It gives a message that is under way a few seconds. What is unsent stays stored. */
void alert_evaluator_ask_to_stop(struct alert_evaluator *evaluator); /* accepts NULL */
void alert_evaluator_free(struct alert_evaluator *evaluator);        /* likewise */
