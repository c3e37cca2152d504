/* alert_board.h: the alerts' states as the alert evaluator last saw them, for those who show them.
 * Any thread but an event loop's, behind a lock. Holds a reference to the list. */
#pragma once
#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>

#include "lib/base/base.h"

struct alert_board {
    pthread_mutex_t lock;
    json_t *list;
    _Atomic int64_t delivered, failed_tries, lost; /* messages */
    atomic_bool failing;                           /* the states may be out of date */
};

void alert_board_init(struct alert_board *board);
/* Takes the reference. */
void alert_board_set(struct alert_board *board, json_t *list);
/* A copy, which the caller owns. NULL without memory. */
json_t *alert_board_get(struct alert_board *board);
void alert_board_free(struct alert_board *board);
