/* traces.h: the raw traces, in one table for each UTC day. On the connection's thread; writes go
 * inside the caller's transaction. Failures are left in the database. */
#pragma once
#include "core/trace/record.h"
#include "services/store/batch.h"
#include "services/store/erasure.h"
#include "services/store/schema.h"

/* How many of the first items arrived in the same minute, hour or day as the very first. */
size_t traces_in_same(int64_t length_us, const struct batch_item *items, size_t count);

/* Items are in order of id. Returns how many were new. */
size_t traces_insert(struct database *db, const struct batch_item *items, size_t count);

enum scan_order { OLDEST_FIRST, NEWEST_FIRST };
/* The record is valid during the call only. False ends the scan. */
typedef bool trace_visitor(void *context, const struct record *record);

/* Visits the calls that arrived in `period`. */
void traces_scan(struct database *db, struct period period, enum scan_order order,
                 trace_visitor *visit, void *context);
/* The same, oldest first, but it passes over nearly all that are not of that tenant, if one is
 * given. */
void traces_scan_tenant(struct database *db, struct period period, struct span tenant,
                        trace_visitor *visit, void *context);
/* Whether more than that many calls arrived in `period`. */
bool traces_exceed(struct database *db, struct period period, size_t count);
/* Cuts the period into slices, and visits at least the first `most` calls of each, in order. */
void traces_sample(struct database *db, struct period period, int64_t slice_us, size_t most,
                   trace_visitor *visit, void *context);
/* Visits each of these that exists, in the order given. */
void traces_fetch(struct database *db, const int64_t *ids, size_t count, trace_visitor *visit,
                  void *context);
/* When the oldest call that is kept arrived, or NONE. */
int64_t traces_oldest_us(struct database *db);
/* Removes the oldest traces that arrived before `before_us`: their whole day if all of it did, else
 * about `most`. Returns the period that they were in. */
struct period traces_remove_oldest(struct database *db, int64_t before_us, int64_t most);

/* How a record names that tenant; empty if it is absent. The caller frees it. */
struct buf traces_tenant_label(struct database *db, struct span tenant);
struct condition {
    char text[64];
};
/* Holds if that BLOB column contains ?1, which spares decoding most rows. */
struct condition traces_holding(const struct database *db, const char *column);

/* trace_erasure.c. The rollups, which name no tenant, stay as they are. */
eraser traces_erase;
