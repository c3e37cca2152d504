/* alert_judge.h: one alert's turn: it measures, steps the stored states, and queues the messages.
 * Blocks; on the alert evaluator's thread. Borrows its alert, and owns what it remembers between
 * turns. Every node tries each turn, and the one whose compare-and-set succeeds has taken it. */
#pragma once
#include "features/alerts/alert_metric.h"

struct alert_judge {
    struct alert_metric metric;
    const _Atomic int64_t *give_up_at; /* borrowed, for postgres_give_up_at */
    int64_t due;
    json_t *shown; /* its entries for GET /pacer/alerts; NULL until the states have been read */

    json_t *baseline;
    int64_t baseline_until;
};

struct alert_turn {
    int64_t queued, pushed_out; /* messages */
};

/* `states` is open to write alerts_layout. Sets `due`, whatever happens. */
MUST_USE bool alert_judge_turn(struct alert_judge *judge, struct database *states,
                               const struct location *traces, struct alert_turn *turn,
                               struct error *error);
void alert_judge_free(struct alert_judge *judge);
