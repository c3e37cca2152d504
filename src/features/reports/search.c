#include "features/reports/search.h"

#include <stdlib.h>

#include "core/trace/request_id.h"
#include "services/store/segments.h"

/* Reading one trace by its id costs as much as reading this many in a row. */
enum { FETCH_COST = 4, IDS_PER_FETCH = 64 };

/* Has room for twice the limit: when that fills, the faster half goes. */
struct shortlist {
    const struct search *search;
    struct listed_call *candidates;
    size_t count;
    int64_t cut_us; /* a call must be slower than this to be of interest */
    size_t scanned;
    struct found *found;

    struct database *db;
    struct filters facets; /* those of its filters that the index can test */
    struct segment_search listed;
    bool is_indexed; /* the index leaves few calls that are not wanted */
};

static int slowest_first(const void *a, const void *b) {
    const struct listed_call *left = a, *right = b;
    return left->total_us != right->total_us ? COMPARE(right->total_us, left->total_us)
                                             : COMPARE(right->id, left->id);
}

static int latest_first(const void *a, const void *b) {
    return COMPARE(((const struct listed_call *)b)->id, ((const struct listed_call *)a)->id);
}

static bool has_names(const struct search *search, const struct trace *trace) {
    return (!search->workflow.at || span_equal(search->workflow, trace->workflow)) &&
           (search->status == NONE || search->status == (int)trace->status);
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
        !has_names(search, trace) || trace->total_us <= list->cut_us ||
        !filters_admit(&search->filters, trace))
        return true;
    list->candidates[list->count++] = (struct listed_call){trace->id, trace->total_us};
    if (list->count == 2 * search->limit)
        keep_slowest(list);
    return search->slowest || list->count < search->limit;
}

static bool take(void *context, const struct record *record) {
    struct shortlist *list = context;
    const struct search *search = list->search;
    bool is_other = search->id.at && !span_equal(search->id, record->trace.client_request_id) &&
                    !span_equal_nocase(search->id, record->trace.trace_id);
    if (is_other || consider(list, record))
        return true;
    list->found->stopped_at_id = record->trace.id;
    return false;
}

/* Counts that much work, and says whether the search goes on below that id. */
static bool goes_on(struct shortlist *list, size_t work, int64_t id) {
    list->scanned += work;
    if (!list->found->stopped_at_id && list->search->scan_limit &&
        list->scanned >= list->search->scan_limit) {
        list->found->gave_up = true;
        list->found->stopped_at_id = id;
    }
    return !list->found->stopped_at_id;
}

static bool is_before(const struct search *search, int64_t id) {
    return !search->before_id || id < search->before_id;
}

static bool scan_next(void *context, const struct record *record) {
    struct shortlist *list = context;
    return !is_before(list->search, record->trace.id) ||
           (take(list, record) && goes_on(list, 1, record->trace.id));
}

static bool admits_facets(void *context, const struct trace *facets) {
    const struct shortlist *list = context;
    return has_names(list->search, facets) && filters_admit(&list->facets, facets);
}

/* Leaves each call of `part` once, the most wanted first. */
static void sort_listed(struct shortlist *list, struct period part) {
    struct listed_call *calls = list->listed.calls;
    size_t count = 0;
    qsort(calls, list->listed.count, sizeof *calls, latest_first);
    for (size_t i = 0; i < list->listed.count; i++) {
        int64_t id = calls[i].id, time_us = request_id_unix_us(id);
        if (time_us >= part.from_us && time_us < part.to_us && is_before(list->search, id) &&
            (count == 0 || calls[count - 1].id != id))
            calls[count++] = calls[i];
    }
    list->listed.count = count;
    if (list->search->slowest)
        qsort(calls, count, sizeof *calls, slowest_first);
}

/* Gives how many it read. */
static size_t fetch_listed(struct shortlist *list) {
    const struct listed_call *calls = list->listed.calls;
    size_t done = 0;
    for (size_t count = 1; count && !list->found->stopped_at_id; done += count) {
        int64_t ids[IDS_PER_FETCH];
        for (count = 0; count < MIN(COUNT(ids), list->listed.count - done) &&
                        calls[done + count].total_us > list->cut_us;
             count++)
            ids[count] = calls[done + count].id;
        traces_fetch(list->db, ids, count, take, list);
    }
    return done;
}

static bool search_part(void *context, struct period part, const struct period *segment) {
    struct shortlist *list = context;
    if (!segment || !list->is_indexed) {
        traces_scan(list->db, part, NEWEST_FIRST, scan_next, list);
        return !list->found->stopped_at_id;
    }
    if (list->search->slowest)
        keep_slowest(list);
    list->listed.over_us = list->cut_us;
    segments_search(list->db, *segment, &list->listed);
    if (list->listed.count)
        sort_listed(list, part);
    return goes_on(list, FETCH_COST * fetch_listed(list), request_id_floor(part.from_us));
}

static void plan(struct shortlist *list) {
    const struct search *search = list->search;
    const struct filters *filters = &search->filters;
    struct segment_search *listed = &list->listed;
    *listed = (struct segment_search){search->id, filters_value(filters, "tenant"), admits_facets,
                                      .context = list};
    for (const struct filter *filter = filters->all; filter < filters->all + filters->count;
         filter++) {
        if (segments_have_facet(filter->field))
            list->facets.all[list->facets.count++] = *filter;
        else if (segments_have_key(filter->field) && !listed->key.at)
            listed->key = filter->text;
    }
    bool has_facets = list->facets.count || search->workflow.at || search->status != NONE;
    list->is_indexed = listed->key.at || listed->tenant.at ||
                       (list->facets.count == filters->count && (has_facets || search->slowest));
}

static void fill(struct shortlist *list) {
    const struct search *search = list->search;
    struct period period = search->period;
    if (search->before_id)
        period.to_us = MIN(period.to_us, request_id_unix_us(search->before_id) + 1);
    int64_t id;
    if (request_id_parse(search->id, &id))
        traces_fetch(list->db, &id, 1, consider, list);
    plan(list);
    if (list->count == 0)
        segments_walk(list->db, period, search_part, list);
    free(list->listed.calls);
    if (search->slowest)
        keep_slowest(list);
}

struct found search_traces(struct database *db, const struct search *search) {
    INVARIANT(search->limit > 0 && search->limit <= SEARCH_RESULTS_MAX);
    struct found found = {.ids = calloc(search->limit, sizeof *found.ids)};
    struct shortlist list = {.search = search,
                             .candidates = calloc(2 * search->limit, sizeof *list.candidates),
                             .cut_us = INT64_MIN,
                             .found = &found,
                             .db = db};
    if (list.candidates && found.ids)
        fill(&list);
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
