#include "insight/search.h"

#include <stdlib.h>

#include "trace/request_id.h"

struct candidate {
    int64_t id, total_us;
};

/* Has room for twice the limit: when that fills, the faster half goes. */
struct shortlist {
    const struct search *search;
    struct candidate *candidates;
    size_t count;
    int64_t cut_us; /* a call must be slower than this to be of interest */
};

static int slowest_first(const void *a, const void *b) {
    const struct candidate *left = a, *right = b;
    if (left->total_us != right->total_us)
        return left->total_us > right->total_us ? -1 : 1;
    return (left->id < right->id) - (left->id > right->id);
}

static void keep_slowest(struct shortlist *list) {
    qsort(list->candidates, list->count, sizeof *list->candidates, slowest_first);
    if (list->count > list->search->limit) {
        list->count = list->search->limit;
        list->cut_us = list->candidates[list->count - 1].total_us;
    }
}

static bool consider(void *context, const struct record *record) {
    struct shortlist *list = context;
    const struct search *search = list->search;
    const struct trace *trace = &record->trace;
    int64_t arrival_us = request_id_unix_us(trace->id);
    if (arrival_us < search->period.from_us || arrival_us >= search->period.to_us ||
        (search->workflow.at && !span_equal(search->workflow, trace->workflow)) ||
        (search->status != NONE && search->status != (int)trace->status) ||
        trace->total_us <= list->cut_us)
        return true;
    list->candidates[list->count++] = (struct candidate){trace->id, trace->total_us};
    if (list->count == 2 * search->limit)
        keep_slowest(list);
    return search->slowest || list->count < search->limit;
}

static bool consider_client_id(void *context, const struct record *record) {
    const struct shortlist *list = context;
    return !span_equal(list->search->id, record->trace.client_request_id) ||
           consider(context, record);
}

static void fill(struct database *db, struct shortlist *list) {
    const struct search *search = list->search;
    int64_t id;
    if (request_id_parse(search->id, &id))
        traces_fetch(db, &id, 1, consider, list);
    if (list->count == 0)
        traces_scan(db, search->period, NEWEST_FIRST, search->id.at ? consider_client_id : consider,
                    list);
    if (search->slowest)
        keep_slowest(list);
}

struct found search_traces(struct database *db, const struct search *search) {
    INVARIANT(search->limit > 0 && search->limit <= SEARCH_RESULTS_MAX);
    struct shortlist list = {search, calloc(2 * search->limit, sizeof *list.candidates), 0,
                             INT64_MIN};
    struct found found = {calloc(search->limit, sizeof *found.ids), 0};
    if (list.candidates && found.ids)
        fill(db, &list);
    else
        database_fail(db, DATABASE_NO_MEMORY);
    for (size_t i = 0; i < list.count && found.ids; i++)
        found.ids[found.count++] = list.candidates[search->slowest ? i : list.count - 1 - i].id;
    free(list.candidates);
    return found;
}

void found_free(struct found *found) {
    free(found->ids);
    *found = (struct found){0};
}
