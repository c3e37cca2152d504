/* rollups.h: an aggregate for each minute and hour, by workflow, model, tier and status.
 * They change in the same transaction as the traces, so a crash cannot set the two apart.
 * On the connection's thread. Failures are left in the database. */
#pragma once
#include "core/trace/groups.h"
#include "services/store/traces.h"

/* Label sets in one minute or hour. Further ones are summed as GROUP_OTHER, by status alone. */
enum { ROLLUP_KEYS_MAX = 500 };

/* Items are in order of id. */
void rollups_add(struct database *db, const struct batch_item *items, size_t count);
/* Adds an aggregate to the minute and hour of that time, under the labels' FIELD_ROLLED fields. */
void rollups_merge(struct database *db, int64_t time_us, const struct trace *labels,
                   const struct aggregate *aggregate);

struct rollup {
    int64_t start_us;
    bool overflow;              /* its names are GROUP_OTHER */
    const struct trace *labels; /* only the FIELD_ROLLED fields are set */
    struct span aggregate;      /* encoded */
};
/* The rollup is valid during the call only. */
typedef void rollup_visitor(void *context, const struct rollup *rollup);

/* Visits the rollups that start in `period`. */
void rollups_scan(struct database *db, enum resolution resolution, struct period period,
                  rollup_visitor *visit, void *context);
/* The start of the first minute or hour in `period` that had too many label sets, or NONE. */
int64_t rollups_first_overflow_us(struct database *db, enum resolution resolution,
                                  struct period period);

/* The start of the oldest one that is kept, or NONE. */
int64_t rollups_oldest_us(struct database *db, enum resolution resolution);
/* What those of one resolution hold, without the database's own overhead. SQLite only. */
int64_t rollups_bytes(struct database *db, enum resolution resolution);
/* Removes about `most` of the oldest that start before `before_us`, in whole minutes or hours.
 * In PostgreSQL it is those of the oldest day. Returns the period that they were in. */
struct period rollups_remove_oldest(struct database *db, enum resolution resolution,
                                    int64_t before_us, int64_t most);
