/* days.h: the tables that hold one UTC day of one resolution. In PostgreSQL they are the partitions
 * of `traces` and `rollups`; in SQLite only traces have them. Days count from 1970. On the
 * connection's thread; writes go inside the caller's transaction. */
#pragma once
#include "services/store/schema.h"

struct table_name {
    char text[24];
};

/* Where that day's rows are written. */
struct table_name days_table(const struct database *db, enum resolution resolution, int64_t day);
bool days_has(struct database *db, enum resolution resolution, int64_t day);
/* Makes the table if there is none, and returns its name. */
struct table_name days_ensure(struct database *db, enum resolution resolution, int64_t day);
/* NONE if there is none. */
int64_t days_oldest(struct database *db, enum resolution resolution);
/* The first from that day on, or NONE. */
int64_t days_next(struct database *db, enum resolution resolution, int64_t day);
void days_drop(struct database *db, enum resolution resolution, int64_t day);

/* PostgreSQL only: whether all partitions together are larger than that, and traces have more than
 * one. */
bool days_exceed(struct database *db, int64_t max_bytes);
