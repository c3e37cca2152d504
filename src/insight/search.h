/* search.h: picks single traces out of the database. Blocks; on the connection's thread.
 * The result owns its ids, to be read with traces_fetch. Failures are left in the database. */
#pragma once
#include "store/traces.h"

enum { SEARCH_RESULTS_MAX = 1000000 };

struct search {
    struct period period;
    struct span id;       /* pacer's own, or else a client's; absent for any */
    struct span workflow; /* absent for any */
    int status;           /* NONE for any */
    bool slowest;         /* the slowest, slowest first; otherwise the latest, oldest first */
    size_t limit;
};

struct found {
    int64_t *ids;
    size_t count;
};

struct found search_traces(struct database *db, const struct search *search);
void found_free(struct found *found);
