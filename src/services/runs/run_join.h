/* run_join.h: puts apps' spans in the stored runs whose calls carried their trace id. On the
 * writer's thread, unless said otherwise; failures are left in the database.
 *
 * Spans and calls come in any order, from any node, and meet in two tables that keep an hour:
 * `waiting_spans`, and `traced_calls`, an index of the traces. That is kept only for a day after a
 * span has come, so a gateway that gets none does no work for them. Calls that are in no run become
 * one, named after their trace, when a span finds no other. */
#pragma once
#include "core/trace/app_span.h"
#include "services/runs/run_rows.h"

/* Any thread. Of the calls that began last before a span and first after that, the one in whose run
 * it belongs. Each is a request id, or NONE. */
int64_t run_join_choose(const struct run_part *span, int64_t before, int64_t after);

/* Any thread. A note of kind NOTE_RUN_PART. `key` is the sender's, or NULL. */
void run_join_write_note(struct buf *note, struct span tenant, const struct access_key *key,
                         const struct app_step *step);
/* False if it is another note of that kind. */
bool run_join_apply_note(struct database *db, struct span note);
void run_join_see_traces(struct database *db, const struct batch_item *traces, size_t count);

/* traced_calls.c */
#define RUN_JOIN_WINDOW_US US_PER_HOUR

struct trace_name {
    struct span tenant, id;
};
typedef void trace_name_visitor(struct database *db, struct trace_name trace);

/* Notes that a span has come. After a quiet day, it first indexes the last hour's calls. */
void traced_calls_keep(struct database *db, int64_t now_us);
/* Indexes these, if the index is kept. Then it visits the traces among them that have waiting
 * spans, or a run of their own. */
void traced_calls_add(struct database *db, const struct batch_item *traces, size_t count,
                      trace_name_visitor *visit);
/* Puts the trace's calls that are in no run into its own. */
void traced_calls_adopt(struct database *db, struct trace_name trace);
/* Removes some of what is older from both tables, in a transaction of its own. False if there was
 * next to nothing. */
bool traced_calls_remove(struct database *db, int64_t before_us);
