#include "features/reports/search.h"

#include <stdlib.h>

#include "core/trace/request_id.h"

struct candidate {
    int64_t id, total_us;
};

/* Has room for twice the limit: when that fills, the faster half goes. */
struct shortlist {
    const struct search *search;
    struct candidate *candidates;
    size_t count;
    int64_t cut_us; /* a call must be slower than this to be of interest */
    size_t scanned;
    struct found *found;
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
        trace->total_us <= list->cut_us || !filters_admit(&search->filters, trace))
        return true;
    list->candidates[list->count++] = (struct candidate){trace->id, trace->total_us};
    if (list->count == 2 * search->limit)
        keep_slowest(list);
    return search->slowest || list->count < search->limit;
}

static bool scan_next(void *context, const struct record *record) {
    struct shortlist *list = context;
    const struct search *search = list->search;
    if (search->before_id && record->trace.id >= search->before_id)
        return true;
    bool is_other = search->id.at && !span_equal(search->id, record->trace.client_request_id) &&
                    !span_equal_nocase(search->id, record->trace.trace_id);
    bool wants_more = is_other || consider(list, record);
    list->found->gave_up = wants_more && ++list->scanned == search->scan_limit;
    if (wants_more && !list->found->gave_up)
        return true;
    list->found->stopped_at_id = record->trace.id;
    return false;
}

static void fill(struct database *db, struct shortlist *list) {
    const struct search *search = list->search;
    struct period period = search->period;
    if (search->before_id)
        period.to_us = MIN(period.to_us, request_id_unix_us(search->before_id) + 1);
    int64_t id;
    if (request_id_parse(search->id, &id))
        traces_fetch(db, &id, 1, consider, list);
    if (list->count == 0)
        traces_scan(db, period, NEWEST_FIRST, scan_next, list);
    if (search->slowest)
        keep_slowest(list);
}

struct found search_traces(struct database *db, const struct search *search) {
    INVARIANT(search->limit > 0 && search->limit <= SEARCH_RESULTS_MAX);
    struct found found = {.ids = calloc(search->limit, sizeof *found.ids)};
    struct shortlist list = {.search = search,
                             .candidates = calloc(2 * search->limit, sizeof *list.candidates),
                             .cut_us = INT64_MIN,
                             .found = &found};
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
