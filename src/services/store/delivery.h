/* delivery.h: moves the spool's oldest segments into PostgreSQL, exactly once. The transaction that
 * applies them also records their last number, so one whose answer was lost is not repeated.
 * On the connection's thread. */
#pragma once
#include "services/store/spool.h"

struct delivery {
    bool was_due; /* the spool was not empty */
    bool had_notes;
    int64_t written, dropped; /* traces, and of the dropped, notes too */
};

/* One transaction. After a failure, trying again later loses and repeats nothing. */
MUST_USE bool delivery_step(struct spool *spool, struct database *db, struct delivery *done,
                            struct error *error);
