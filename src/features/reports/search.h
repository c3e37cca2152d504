/* search.h: picks single traces out of the database. Blocks; on the connection's thread.
 * The result owns its ids, to be read with traces_fetch. Failures are left in the database. */
#pragma once
#include "features/reports/filter.h"
#include "services/store/traces.h"

enum { SEARCH_RESULTS_MAX = 1000000 };

struct search {
    struct period period;
    struct span id;       /* pacer's own, or else a client's or a trace id; absent for any */
    struct span workflow; /* absent for any */
    int status;           /* NONE for any */
    bool slowest;         /* the slowest, slowest first; otherwise the latest, oldest first */
    size_t limit;
    struct filters filters;
    int64_t before_id; /* only earlier calls; 0 for any */
    size_t scan_limit; /* gives up after reading about so many traces; 0 for never */
};

struct found {
    int64_t *ids;
    size_t count;
    int64_t stopped_at_id; /* all from this id on were looked at, if it stopped early; else 0 */
    bool gave_up;
};

struct found search_traces(struct database *db, const struct search *search);
void found_free(struct found *found);
