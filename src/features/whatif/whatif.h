/* whatif.h: what a change would have done to a period's calls. It runs their traces through the
 * gateway's own policies in virtual time, against upstreams that are learned from the same traces.
 * Blocks; on the connection's thread, and it touches nothing that a running gateway uses. Failures
 * of the database are left in it. docs/internals/methods.md gives the method. */
#pragma once
#include <stdatomic.h>

#include "core/config/config.h"
#include "features/reports/column.h"
#include "services/store/schema.h"

struct whatif;

struct whatif_query {
    struct period period;
    /* Only the newest this many calls are replayed, and a short period is repeated up to as many;
     * or NONE. A replay takes a few us for each. */
    int64_t most_calls;
    /* For calls from before configurations were stored; may be NULL. */
    const struct config *was;
    /* For a test of the method: upstreams are learned only from earlier calls. 0 for all. */
    int64_t learn_before_us;
    /* A short period is replayed several times, with other draws; at most this often, unless it is
     * 0. */
    int64_t most_replays;
    /* Once another thread sets it, the work soon fails with the reason "cancelled"; may be NULL. */
    const atomic_bool *cancel;
};

/* Learns the upstreams, and replays the configuration that was in force to find its own error.
 * Borrows the database. NULL, with the reason, if there is nothing to replay. */
struct whatif *whatif_open(struct database *db, const struct whatif_query *query,
                           struct error *error);
void whatif_close(struct whatif *whatif); /* accepts NULL */

/* The configuration of the period's last call, as an outline (core/config/outline.h). NULL if none
 * was stored. */
const struct config *whatif_config(const struct whatif *whatif);

/* Whether that upstream's calls were found to slow each other, as a batching engine's do. */
bool whatif_has_engine(const struct whatif *whatif, struct span upstream);

struct whatif_replicas {
    struct span upstream;
    size_t count;
};

/* Borrows all that it points to. Zeroed, it changes nothing: that is the prediction to set others
 * against, as all draw the same random numbers. */
struct whatif_change {
    const struct config *config; /* an outline; NULL for whatif_config */
    /* YAML to merge into it, or absent. Maps merge, null removes a key, `rules` are appended, and
     * any other value replaces. */
    struct span patch;
    double traffic; /* a factor; 0 means 1 */
    const struct whatif_replicas *replicas;
    size_t replica_count;
    const struct span *outages; /* models that are unreachable throughout */
    size_t outage_count;
    struct span apart_tenant; /* its calls are replayed, but left out of `predicted`; or absent */
};

/* A figure with its 95% interval. All are NAN where it is not known. */
struct interval {
    double value, low, high;
};

/* The calls of one or several replays. Read it with whatif_figure. */
struct whatif_sample;

struct whatif_row {
    struct span workflow;
    const struct whatif_sample *actual;
    const struct whatif_sample *check;     /* the configuration in force, replayed; may be NULL */
    const struct whatif_sample *predicted; /* NULL where there is no figure */
    const char *reason;                    /* then a sentence on why */
    const struct whatif_sample *doubted;   /* and then what the replay gave anyway; may be NULL */
};

/* Borrows from its whatif, so free it first. */
struct whatif_result {
    struct whatif_row *rows; /* in order of their names */
    size_t row_count;
    const char **notes; /* sentences on what the figures leave out */
    size_t note_count;
    struct period period; /* that was replayed */
    struct whatif_memory *memory;
};

/* False, with the reason, for a change that is not valid. Free the result either way. */
MUST_USE bool whatif_predict(struct whatif *whatif, const struct whatif_change *change,
                             struct whatif_result *result, struct error *error);
void whatif_result_free(struct whatif_result *result);
/* The members "window", "notes" and "workflows" of a JSON object, without its braces. */
void whatif_add_members(struct buf *out, const struct whatif_result *result);
/* NULL if that workflow had no call. */
const struct whatif_row *whatif_row(const struct whatif_result *result, struct span workflow);

/* Whether any of its calls would go there. */
bool whatif_row_uses(const struct whatif *whatif, const struct whatif_row *row,
                     struct span upstream);

/* Those that a replay gives. The parts of one column follow each other. */
extern const char *const whatif_figure_names[];
extern const size_t whatif_figure_count;

/* By the report's name for it, such as "attainment", "ttft_ms.p95", "cut_rate" or "cost_usd".
 * A prediction's interval covers chance and the replay's own error. Accepts NULL. */
struct interval whatif_figure(const struct whatif_sample *sample, const char *name);
/* `after` less `before`, two predictions of one whatif. The interval covers chance alone, as both
 * have the same error: a change helps if it leaves out 0. */
struct interval whatif_difference(const struct whatif_sample *before,
                                  const struct whatif_sample *after, const char *name);
