/* usage_report.h: the ledger's sums as JSON or CSV, for `pacer usage` and GET /pacer/usage.
 * On the connection's thread; failures are left in the database and the buffer. */
#pragma once
#include "core/policy/quota/quota.h"
#include "services/quota/ledger_table.h"
#include "services/store/period.h"

/* From names with commas between. The error goes after the name of the flag or parameter. */
MUST_USE bool usage_choose_labels(struct ledger_query *query, const char *list,
                                  struct error *error);
/* By default, this month so far. */
MUST_USE bool usage_choose_days(struct ledger_query *query, const struct period_words *words,
                                struct error *error);

struct human usage_date(int64_t day);
/* A label of a sum, which is empty if it is not known. A day's text goes in `room`. */
struct span usage_label(const struct ledger_entry *sum, int label, struct human *room);

/* `is_incomplete` is about the row's day, or without BY_DAY about the whole period. */
typedef void usage_visitor(void *context, const struct ledger_entry *sum, bool is_incomplete);
/* These three return the number of rows. */
int64_t usage_visit(struct database *db, const struct ledger_query *query, usage_visitor *visit,
                    void *context);
/* The members of an object, without its braces. */
int64_t usage_add_json(struct buf *out, struct database *db, const struct ledger_query *query);
int64_t usage_add_csv(struct buf *out, struct database *db, const struct ledger_query *query);

/* An object with each limit that is set, and how much of it is used. Any thread. */
void usage_add_limits(struct buf *out, const struct quota *quota, const struct use *use);
