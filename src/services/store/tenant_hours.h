/* tenant_hours.h: each past hour's calls, summed by tenant and tier. The writer makes it from
 * the traces when an hour is over, and it stays for as long as that hour's rollups.
 * Callers choose tenants' names, so keeping it up with every commit could swamp the writer.
 * On the connection's thread. Failures are left in the database. */
#pragma once
#include "services/store/rollups.h"

/* An hour with more pairs of tenant and tier is left to the traces. */
enum { TENANT_HOURS_KEYS_MAX = 2000 };
/* An hour waits this long after its end, as a trace is filed under its call's arrival. It waits as
 * long after a late change, so that one which changes often is not summed all the time. */
#define TENANT_HOURS_SETTLING_US (15 * US_PER_MINUTE)

bool tenant_hours_keep(const struct field *label);

/* Inside a transaction that adds or changes a trace of that time. */
void tenant_hours_outdate(struct database *db, int64_t time_us);
/* Inside one that removes the hours' rollups before it. */
void tenant_hours_remove(struct database *db, int64_t before_us);
/* Does one short piece of what is due, in a transaction of its own. False when nothing was due, or
 * when it failed. */
bool tenant_hours_step(struct database *db, int64_t now_us);
/* The same, due or not, for hours that are over and whose traces before that time are to go. */
bool tenant_hours_step_before(struct database *db, int64_t before_us, int64_t now_us);

/* How much of `period` a scan would leave out, as neither traces nor aggregates are kept. */
int64_t tenant_hours_missing_us(struct database *db, struct period period);
/* Visits each call of `period` once: within a rollup where there is one, else as a trace. */
void tenant_hours_scan(struct database *db, struct period period, rollup_visitor *visit_rollup,
                       trace_visitor *visit_trace, void *context);

/* After traces_erase, or an hour could be summed again with them. */
eraser tenant_hours_erase;
