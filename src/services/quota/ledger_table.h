/* ledger_table.h: what was used, by day, tenant, user, key, workflow and model. Limits and bills
 * both come from it, and `retention` never touches it. On the connection's thread; writes go inside
 * the caller's transaction, and failures are left in the database.
 *
 * Each row belongs to one source, which alone writes it: a gateway's process (above 0) or an import
 * (below 0). So a copy to PostgreSQL replaces rows, and can be repeated. */
#pragma once
#include "lib/db/database.h"
#include "services/quota/ledger_batch.h"

enum { LEDGER_DAYS_KEPT = 400 };
/* The source of spend that 0.1.0 stored, and that no imported trace accounts for. */
enum { SOURCE_UNTRACED = 0 };

extern const struct layout ledger_layout;

/* In the order of their enums. */
#define LEDGER_LABEL_COLUMNS "tenant, user_name, key_name, workflow, model"
#define LEDGER_FIGURE_COLUMNS                                                                      \
    "calls, attempts, input_tokens, cached_tokens, output_tokens, nano_usd, estimated_attempts,"   \
    " estimated_input, estimated_output, estimated_nano_usd, unpriced_attempts"
#define LEDGER_KEY_COLUMNS "day, " LEDGER_LABEL_COLUMNS ", source"

/* Plain data: after a commit that failed, go back to a copy from before it. */
struct ledger_writer {
    int64_t source, version;
    /* Past this many rows in a day, names that callers made up are folded; past twice as many,
     * tenants' too. Or NONE. */
    int64_t rows_limit;
    int64_t day, rows;
};

/* A source for a new process, or NONE. */
int64_t ledger_new_source(void);
/* Starts the writer's next version. Once in each transaction, before any of its other writes. */
void ledger_next_version(struct database *db, struct ledger_writer *writer);
void ledger_write(struct database *db, struct ledger_writer *writer, struct ledger_batch *batch);
/* Both days included. */
void ledger_mark_incomplete(struct database *db, int64_t source, int64_t first, int64_t last);
void ledger_remove_expired(struct database *db, int64_t today);

/* Of a user; with none, of the tenant; with neither, of the whole bill. It borrows the names. */
struct spend_total {
    struct span tenant, user;
    int64_t day, today, month; /* the amounts are billionths of a dollar */
    bool monthly;              /* a limit for the month applies */
};
typedef void spend_visitor(void *context, const struct spend_total *total);

/* Each total of the month that starts on `first_day`; those with most spend today come first. */
void ledger_read_totals(struct database *db, int64_t first_day, int64_t today, spend_visitor *visit,
                        void *context);
/* Fills in the amounts on `total->day`. */
void ledger_read_total(struct database *db, struct spend_total *total);

/* What a node remembers of Valkey: all nodes' spend, and how much of its own is not confirmed.
 * Stored on disk. */
enum cluster_spend { CLUSTER_TOTAL, CLUSTER_UNCONFIRMED, CLUSTER_SPEND_KINDS };
void ledger_keep_cluster_spend(struct database *db, enum cluster_spend kind,
                               const struct spend_total *totals, size_t count);
void ledger_read_cluster_spend(struct database *db, enum cluster_spend kind, int64_t first_day,
                               spend_visitor *visit, void *context);

/* A label to group by, beside enum ledger_label. */
enum { BY_DAY = LEDGER_LABELS };

struct ledger_query {
    int64_t from_day, to_day; /* up to but not including the second */
    int by[LEDGER_LABELS + 1];
    size_t by_count;
    struct span tenant, user; /* the only ones; each absent for all */
};

/* Visits a sum for each group, in the order of their labels. Only those of `by` are set. */
void ledger_sum(struct database *db, const struct ledger_query *query,
                void (*visit)(void *context, const struct ledger_entry *sum), void *context);
/* The first day of the query, from `day` on, of which some use may be missing; or NONE. */
int64_t ledger_next_incomplete(struct database *db, const struct ledger_query *query, int64_t day);
