/* summaries.h: what the writer makes from each hour's traces once the hour is over, so that no long
 * query reads them all: sums by tenant (tenant_sums.h) and an index (segments.h). Callers choose
 * tenants' names, so keeping these up with every commit could swamp the writer.
 * A call that comes or changes later adds a correction, which readers add in. An hour with many is
 * summarized again. On the connection's thread. Failures are left in the database. */
#pragma once
#include "services/store/pieces.h"

/* An hour waits this long after its end, as a trace is filed under its call's arrival. It waits as
 * long before it is done again. */
#define SUMMARIES_SETTLING_US (5 * US_PER_MINUTE)
enum { CORRECTIONS_MAX = 1000 }; /* of an hour */

/* A reader takes a file from before these tables as it is. */
static inline bool summaries_exist(const struct database *db) {
    return !db->older_version || db->older_version >= 8;
}

/* These go inside the transaction that makes the change. The first is for any change to the
 * rollups, with the traces that it adds, all of that hour and in order. */
void summaries_add(struct database *db, int64_t time_us, const struct batch_item *traces,
                   size_t count);
void summaries_amend(struct database *db, const struct trace *before, const struct trace *after);
void summaries_outdate(struct database *db, int64_t time_us);
/* The index goes with the traces, and the rest with the hours' rollups. */
void summaries_remove(struct database *db, enum resolution resolution, int64_t before_us);

/* Does one short piece of what is due, in a transaction of its own. False when nothing was due, or
 * when it failed. Without room, the hours that an older pacer summed get no index, which would push
 * traces out. */
bool summaries_step(struct database *db, int64_t now_us, bool has_room);
/* The same, due or not, for hours that are over and whose traces before that time are to go. */
bool summaries_step_before(struct database *db, int64_t before_us, int64_t now_us);

/* Visits the corrections of the calls that arrived in `period`, but for those of some calls, whose
 * ids are in order. */
void summaries_scan_corrections(const struct summary_scan *scan, struct period period,
                                const int64_t *skipped, size_t count);

/* After traces_erase, or an hour could be summed again with them. */
eraser summaries_erase;
