/* tenant_sums.h: the calls of each past hour and UTC day, summed by tenant and tier. They stay for
 * as long as the hours' rollups. On the connection's thread. Failures are left in the database. */
#pragma once
#include "services/store/pieces.h"

/* An hour with more pairs of tenant and tier is left to the traces. */
enum { TENANT_SUMS_KEYS_MAX = 20000 };

bool tenant_sums_keep(const struct field *label);
/* How much of `period` a scan would leave out, as neither traces nor sums are kept. */
int64_t tenant_sums_missing_us(struct database *db, struct period period);
/* Visits each call of `period` once: within a rollup where there is one, else as a trace. */
void tenant_sums_scan(const struct summary_scan *scan, struct period period);

/* The rest is for summaries.c, inside its transaction. Each names an hour or a day by its start. */
struct tenant_sums {
    struct database *db;
    const struct field *fields[2];
    struct groups groups;
    struct buf scratch;
    bool is_lost; /* they did not fit, or some traces are gone */
};

void tenant_sums_start(struct tenant_sums *sums, struct database *db);
void tenant_sums_load(struct tenant_sums *sums, int64_t hour_us);
void tenant_sums_add(struct tenant_sums *sums, const struct record *record);
/* `covered` starts on the hour. */
void tenant_sums_save(struct tenant_sums *sums, struct period covered);
void tenant_sums_free(struct tenant_sums *sums);

/* How much of the hour they cover, or NONE if it has no row. */
int64_t tenant_sums_covered_us(struct database *db, int64_t hour_us);
/* Leaves the hour with an empty row. */
void tenant_sums_reset(struct database *db, int64_t hour_us);
/* Sums one shard of the tenants over the day's hours. True if another is to follow. */
bool tenant_sums_add_day(struct database *db, int64_t day_us, int64_t shard);
void tenant_sums_remove(struct database *db, int64_t before_us);
/* True if the hour had some of that tenant's, in which case its day has to be summed again. */
bool tenant_sums_erase(const struct erasure *erasure, int64_t hour_us);
