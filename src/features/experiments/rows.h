/* rows.h: the experiments' tables, and each experiment's own row.
 * On the connection's thread. Failures are left in the database. */
#pragma once
#include "core/config/config.h"
#include "services/experiments/board.h"
#include "services/store/erasure.h"
#include "services/webhook/outbox.h"

extern const struct layout experiments_layout;
extern const struct outbox_rules experiment_outbox_rules;

/* Why it has stopped. Stored: add at the end only. */
enum stop { STOP_NONE, STOP_WORSE, STOP_BUDGET, STOP_SPENT, STOP_ADMIN, STOP_COUNT };

/* It has all that a verdict needs, so that a reader needs no configuration. */
struct experiment_row {
    int64_t id, basis, mode;
    int64_t set_ppm, margin_ppm, error_budget_ppm, max_nanos, examples; /* NONE where unset */
    int64_t has_accept, has_judge, promotes;

    int64_t started_us, share_ppm, result, stop;
    int64_t is_judged, is_spent; /* either ends a canary's pairs */

    char workflow[IDENTIFIER_MAX + 1], webhook[IDENTIFIER_MAX + 1];
};

static inline bool experiment_has_same_test(const struct experiment_row *a,
                                            const struct experiment_row *b) {
    return a->basis == b->basis && a->margin_ppm == b->margin_ppm;
}

/* Whether another row of the same experiment has a stop that applies to `row`. A shadow harms no
 * user, so one that was worse runs again under another baseline, judge or margin. */
bool experiment_stop_holds(const struct experiment_row *row, const struct experiment_row *stopped);

/* False if there is none. */
MUST_USE bool experiment_row_read(struct database *db, int64_t id, struct experiment_row *row);
/* What its calls have cost, on all nodes. */
int64_t experiment_spent_nanos(struct database *db, int64_t id);

/* The next three are for inside a transaction. */
void experiment_lease_save(struct database *db, int64_t id, int64_t holder, int64_t spent,
                           int64_t lease, int64_t seen_us);
/* Saves what a verdict changes. */
void experiment_row_save(struct database *db, const struct experiment_row *row);
/* Makes these the experiments that are listed. One that is known keeps its stop and its spend. */
void experiment_rows_configure(struct database *db, const struct config *config);

/* With PostgreSQL: brings over the stops, spend and messages of a node that has run by itself. */
void experiment_rows_adopt(struct database *db, const char *data_dir);
/* Removes some of what is too old, or too much. False if there was none. */
bool experiment_rows_tidy(struct database *db, const struct retention *retention, int64_t now_us);
