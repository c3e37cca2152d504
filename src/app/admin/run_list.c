#include "app/admin/run_list.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "app/admin/trace_listing.h"
#include "lib/base/clock.h"
#include "services/runs/run_view.h"

/* Each is well under a second's work. Further runs take another request. */
enum { SCAN_LIMIT = 200000, STEP_CHECKS_MAX = 500 };

/* A run's place in the list, which has the latest end first. */
struct place {
    int64_t end_us, row;
};

struct candidate {
    int64_t rank; /* the highest comes first */
    struct place place;
};

struct list {
    struct handler *h;
    struct listing asked;
    struct span text, step;
    int64_t step_over_us;
    struct place before; /* zero for none */

    struct candidate *candidates; /* room for twice `wanted`: when that fills, half go */
    size_t count, wanted;
    size_t scanned, taken; /* in this stage */
    int64_t last_end_us;
    struct place gave_up_at; /* zero unless it did */
    int64_t now_us;
};

static bool is_older(struct place a, struct place b) {
    return a.end_us != b.end_us ? a.end_us < b.end_us : a.row < b.row;
}

static int by_rank(const void *a, const void *b) {
    const struct candidate *left = a, *right = b;
    if (left->rank != right->rank)
        return left->rank > right->rank ? -1 : 1;
    return is_older(left->place, right->place) - is_older(right->place, left->place);
}

static void keep_best(struct list *list) {
    qsort(list->candidates, list->count, sizeof *list->candidates, by_rank);
    list->count = MIN(list->count, list->wanted);
}

static bool holds_text(struct span name, struct span text) {
    return name.len && memmem(name.at, name.len, text.at, text.len);
}

static bool matches(const struct list *list, const struct run_summary *run) {
    struct span text = list->text;
    if (run_has(run, RUN_EMPTY) || run->end_us < list->asked.period.from_us ||
        run->end_us >= list->asked.period.to_us ||
        (text.at && !holds_text(run->id, text) && !holds_text(run->user, text)))
        return false;
    struct trace labels;
    run_labels(run, &labels);
    bool is_judged = run_has(run, RUN_AT_REST) || list->now_us >= run->closes_us;
    labels.within_budget = !is_judged || run_has(run, RUN_WITHIN_BUDGET);
    /* No step outlasts its run, which spares loading most of those that were quick. */
    return filters_admit(&list->asked.filters, &labels) &&
           (!list->step.at || run->end_us - run->start_us >= list->step_over_us);
}

static bool consider(void *context, int64_t row, const struct run_summary *run) {
    struct list *list = context;
    struct place place = {run->end_us, row};
    if (list->before.row && !is_older(place, list->before))
        return true;
    /* Runs that end in the same microsecond come in any order, so all of them are looked at. */
    if (!list->asked.slowest && list->taken >= list->wanted && run->end_us < list->last_end_us)
        return false;
    list->last_end_us = run->end_us;
    if (matches(list, run)) {
        int64_t rank = list->asked.slowest ? run->time_us[TIME_END_TO_END] : run->end_us;
        list->candidates[list->count++] = (struct candidate){rank, place};
        list->taken++;
    }
    if (list->count == 2 * list->wanted)
        keep_best(list);
    if (++list->scanned == SCAN_LIMIT) {
        list->gave_up_at = is_older(list->gave_up_at, place) ? place : list->gave_up_at;
        return false;
    }
    return true;
}

static void gather(struct list *list) {
    struct period period = list->asked.period;
    if (list->before.row)
        period.to_us = MIN(period.to_us - 1, list->before.end_us) + 1;
    if (list->asked.id.at)
        runs_scan_named(list->h->db, list->asked.id, period, consider, list);
    for (enum run_stage stage = 0; !list->asked.id.at && stage <= RUN_STAGE_SETTLED; stage++) {
        list->scanned = list->taken = 0;
        runs_scan(list->h->db, stage, period, consider, list);
    }
    keep_best(list);
}

static bool has_step(const struct list *list, int64_t row) {
    struct run_log log = {0};
    struct run_steps steps = {0};
    runs_load(list->h->db, row, &log);
    if (log.count && !run_log_steps(&log, &steps))
        database_fail(list->h->db, DATABASE_NO_MEMORY);
    bool has = false;
    for (size_t i = 0; i < steps.count && !has; i++)
        has = span_equal(steps.all[i].name, list->step) &&
              steps.all[i].end_us - steps.all[i].start_us >= list->step_over_us;
    free(steps.all);
    run_log_free(&log);
    return has;
}

static bool add_run(void *context, int64_t row, const struct run_summary *run) {
    struct list *list = context;
    struct buf *out = &list->h->body;
    (void)row;
    buf_add_text(out, span_ends(buf_span(out), "[") ? "\n{" : ",\n{");
    run_view_add_figures(out, run, list->now_us);
    buf_add_char(out, '}');
    return true;
}

static void add_runs(struct list *list) {
    struct buf *out = &list->h->body;
    struct place next = list->gave_up_at;
    size_t seen = 0, shown = 0;
    buf_add_text(out, "{\"runs\":[");
    for (; seen < list->count && shown < list->asked.limit; seen++) {
        struct place place = list->candidates[seen].place;
        if (is_older(place, list->gave_up_at) || (list->step.at && !has_step(list, place.row)))
            continue;
        runs_fetch(list->h->db, place.row, add_run, list);
        shown++;
    }
    bool has_more = seen < list->count || list->count == list->wanted;
    if (has_more && !list->asked.slowest && is_older(next, list->candidates[seen - 1].place))
        next = list->candidates[seen - 1].place;
    char token[2 * 24];
    snprintf(token, sizeof token, "%" PRId64 "-%" PRId64, next.end_us, next.row);
    buf_add_text(out, "],");
    bool stopped_short = next.row && (list->asked.slowest || shown < list->asked.limit);
    listing_add_rest(out, next.row ? token : NULL, stopped_short ? next.end_us : NONE);
}

static bool read_own(struct handler *h, struct list *list) {
    struct span before = span_of(query_get(h, "before"));
    struct span over = span_of(query_get(h, "step_over_ms"));
    int64_t over_ms = 0;
    list->text = span_of(query_get(h, "search"));
    list->step = span_of(query_get(h, "step"));
    if (before.at && (!span_to_count(span_cut(&before, '-'), &list->before.end_us) ||
                      !span_to_count(before, &list->before.row)))
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "The parameter before must be as `next` gives it.");
    if (over.at && (!list->step.at || !span_to_count(over, &over_ms) || over_ms > INT32_MAX))
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "The parameter step_over_ms must be a whole number, beside step.");
    list->step_over_us = over_ms * 1000;
    return !list->step.at || !list->asked.slowest ||
           handler_refuse(h, CODE_INVALID_REQUEST,
                          "Runs with a step are listed latest first. Remove order, and give "
                          "step_over_ms for the slow ones.");
}

void run_list_add(struct handler *h) {
    static const char *const names[] = {
        "view",         "id",    "order",  "limit",   "before",    "search",       "step",
        "step_over_ms", "since", "from",   "to",      "workflow",  "tenant",       "tier",
        "user",         "model", "status", "verdict", "run_limit", "within_budget"};
    static const char *const own[] = {LISTING_PARAMETERS, "search", "step", "step_over_ms", NULL};
    struct list list = {.h = h, .now_us = clock_unix_us()};
    if (!query_expect(h, names, COUNT(names)) || !listing_read(h, own, &list.asked) ||
        !read_own(h, &list))
        return;
    /* One more than is shown tells whether there are more. */
    list.wanted = list.asked.limit + 1;
    if (list.step.at)
        list.wanted = MAX(list.wanted, (size_t)STEP_CHECKS_MAX);
    list.candidates = calloc(2 * list.wanted, sizeof *list.candidates);
    if (!list.candidates) {
        handler_out_of_memory(h);
        return;
    }
    gather(&list);
    add_runs(&list);
    free(list.candidates);
}
