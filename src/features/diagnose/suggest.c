#include "features/diagnose/suggest.h"

#include <math.h>
#include <stdlib.h>

#include "core/api/api.h"
#include "lib/base/clock.h"
#include "lib/base/random.h"
#include "services/store/traces.h"

const char *const suggested_key_names[SUGGEST_KEY_COUNT] = {
    "max_ttft_ms", "max_tpot_ms", "max_total_ms", "max_input_tokens", "max_output_tokens"};
const char *const attainment_basis_names[BASIS_COUNT] = {"exact", "sample", "at_least"};

#define WEEK_MS (7 * INT64_C(86400000))
#define LONG_WAIT_MS 30000.0
#define LONG_STREAM_MS 60000.0
#define HARD_RANK 0.999
enum { SLICES = 1000, TRACES_MIN = 200 };

/* Missing a target only leaves a mark, and a hard limit fails the call, so that gets more room. */
static const struct recipe {
    enum spread spread;
    int64_t unit; /* of the key, in the spread's */
    bool is_hard;
    double headroom;
    int64_t least, most;
} recipes[SUGGEST_KEY_COUNT] = {
    [SUGGEST_TTFT] = {SPREAD_TTFT_US, 1000, false, 1.1, 50, WEEK_MS},
    [SUGGEST_TPOT] = {SPREAD_TPOT_NS, 1000000, false, 1.1, 5, WEEK_MS},
    [SUGGEST_TOTAL] = {SPREAD_TOTAL_US, 1000, true, 1.5, 1000, WEEK_MS},
    [SUGGEST_INPUT] = {SPREAD_INPUT_TOKENS, 1, true, 1.25, 100, 1000000000},
    [SUGGEST_OUTPUT] = {SPREAD_OUTPUT_TOKENS, 1, true, 1.25, RESPONSES_MIN_OUTPUT_TOKENS,
                        1000000000},
};

/* Up to a number that a person would have chosen. */
static int64_t round_up(double value, const struct recipe *recipe) {
    static const int64_t steps[] = {10, 12, 15, 20, 25, 30, 40, 50, 60, 70, 80, 90};
    if (value <= (double)recipe->least)
        return recipe->least;
    if (value <= 10)
        return (int64_t)ceil(value);
    for (int64_t scale = 1; scale < recipe->most; scale *= 10)
        for (size_t i = 0; i < COUNT(steps); i++)
            if ((double)(steps[i] * scale) >= value)
                return MIN(steps[i] * scale, recipe->most);
    return recipe->most;
}

static struct suggested_limit limit_for(const struct recipe *recipe, const struct histogram *spread,
                                        double rank) {
    double unit = (double)recipe->unit;
    double seen =
        histogram_percentile(spread, recipe->is_hard ? fmax(rank, HARD_RANK) : rank) / unit;
    bool shows = spread->count >= SUGGEST_CALLS_MIN && spread->max > 0;
    return (struct suggested_limit){shows ? round_up(seen * recipe->headroom, recipe) : NONE,
                                    histogram_percentile(spread, 0.5) / unit,
                                    histogram_percentile(spread, 0.95) / unit,
                                    histogram_percentile(spread, 0.99) / unit,
                                    NAN,
                                    NONE};
}

/* The deadline must leave room for the longest answer at the slowest pace, or check warns. */
static double needed_ms(const struct suggested_limit *limits) {
    double ms = (double)MAX(limits[SUGGEST_TTFT].value, 0);
    if (limits[SUGGEST_TPOT].value != NONE && limits[SUGGEST_OUTPUT].value != NONE)
        ms += (double)(limits[SUGGEST_OUTPUT].value - 1) * (double)limits[SUGGEST_TPOT].value;
    return ms;
}

void suggestion_reconcile(struct suggestion *s) {
    struct suggested_limit *limits = s->limits, *total = &limits[SUGGEST_TOTAL];
    for (size_t key = 0; key < SUGGEST_KEY_COUNT; key++) {
        struct suggested_limit *limit = &limits[key];
        /* The calls outside an incident are the quick ones, and no ground for a tighter target. */
        bool stays = s->incident_count && !recipes[key].is_hard;
        if (limit->own != NONE && (stays || limit->value == NONE || limit->value > limit->own))
            limit->value = limit->own;
    }
    if (total->value == NONE)
        return;
    total->value = MAX(total->value, round_up(needed_ms(limits), &recipes[SUGGEST_TOTAL]));
    total->value = total->own == NONE ? total->value : MIN(total->value, total->own);
    for (int key = SUGGEST_TPOT; key >= SUGGEST_TTFT; key--)
        if (needed_ms(limits) > (double)total->value && limits[key].own == NONE)
            limits[key].value = NONE;
}

void suggestion_withdraw(struct suggestion *s, enum suggested_key first) {
    for (enum suggested_key key = first; key < SUGGEST_KEY_COUNT; key++)
        s->limits[key].value = s->limits[key].own;
    suggestion_reconcile(s);
}

/* Adds the times of the workflow's successful calls in a period. */
static void add_times(struct histogram *times, struct database *db, struct span workflow,
                      struct period period) {
    struct report report;
    if (period.from_us >= period.to_us)
        return;
    report_build(&report, db,
                 &(struct report_query){.period = period,
                                        .by = {field_named(SPAN("status"))},
                                        .by_count = 1,
                                        .workflow = workflow});
    for (const struct report_row *row = report.rows; row < report.rows + report.row_count; row++)
        for (size_t key = 0; row->labels.status == CALL_OK && key <= SUGGEST_TOTAL; key++)
            histogram_merge(&times[key], &row->aggregate->spreads[recipes[key].spread]);
    report_free(&report);
}

static void find_own_incidents(struct suggestion *s, const struct why *why) {
    for (size_t i = 0; i < why->incident_count; i++)
        if (span_is(s->workflow, why->incidents[i].workflow) && !s->incident_count++)
            s->incidents = &why->incidents[i];
}

/* Sizes are fitted to all calls, since a cap that left some out would refuse or cut their like. */
static void propose(struct suggestion *s, struct database *db, const struct suggest_query *query) {
    struct histogram calm[SUGGEST_TOTAL + 1] = {0};
    int64_t from_us = query->period.from_us;
    for (size_t i = 0; s->incident_count && i <= s->incident_count; i++) {
        bool is_last = i == s->incident_count;
        int64_t to_us = is_last ? query->period.to_us : s->incidents[i].period.from_us;
        add_times(calm, db, s->workflow, (struct period){from_us, to_us});
        from_us = is_last ? to_us : s->incidents[i].period.to_us;
    }
    for (size_t key = 0; key < SUGGEST_KEY_COUNT; key++) {
        bool is_calm = s->incident_count && key < COUNT(calm);
        s->limits[key] =
            limit_for(&recipes[key], is_calm ? &calm[key] : &s->good->spreads[recipes[key].spread],
                      query->rank);
    }
    for (size_t key = 0; key < COUNT(calm); key++)
        histogram_free(&calm[key]);
}

/* From rollups, and of all calls: those of an incident count as the misses that they are. */
static void estimate_attainment(struct suggestion *s) {
    struct suggested_limit *limits = s->limits;
    const struct aggregate *good = s->good;
    double misses = 0;
    for (size_t key = 0; key < SUGGEST_KEY_COUNT; key++) {
        const struct histogram *spread = &good->spreads[recipes[key].spread];
        int64_t bound = limits[key].value * recipes[key].unit, counts[2] = {0};
        if (limits[key].value == NONE || spread->count == 0)
            continue;
        histogram_split(spread, &bound, 1, counts);
        limits[key].kept = (double)counts[0] / (double)spread->count;
        /* For a lower bound, the bucket that holds the limit counts against it. */
        int64_t below = bound - bound / 64 - 1, surely[2] = {0};
        histogram_split(spread, &below, 1, surely);
        misses += spread->max > bound ? (double)surely[1] : 0;
    }
    s->attainment = fmax(fmin(s->succeeded, good->sums[SUM_SUCCESSES]) - misses, 0) / s->offered;
    s->basis = BASIS_AT_LEAST;
    bool streams = (double)good->spreads[SPREAD_TTFT_US].count * 2 > s->succeeded;
    s->should_be_async = limits[SUGGEST_TOTAL].p95 > (streams ? LONG_STREAM_MS : LONG_WAIT_MS) ||
                         (streams && limits[SUGGEST_TTFT].p95 > LONG_WAIT_MS);
}

/* Takes the rows of one workflow, and returns the first of the next. */
static const struct report_row *add_workflow(struct suggestions *result,
                                             const struct report_row *first,
                                             const struct report_row *end) {
    struct suggestion s = {.workflow = first->labels.workflow};
    const struct aggregate *good = NULL;
    const struct report_row *row = first;
    for (; row < end && span_equal(row->labels.workflow, s.workflow); row++) {
        s.offered += row->aggregate->sums[SUM_OFFERED];
        s.attainment_then += row->aggregate->sums[SUM_WITHIN_BUDGET];
        s.benched += row->aggregate->sums[SUM_REPLAYED];
        s.timeout_rate += row->aggregate->sums[SUM_TIMEOUTS];
        good = row->labels.status == CALL_OK && !row->is_rest ? row->aggregate : good;
    }
    if (s.offered == 0 || s.workflow.len == 0 || span_is(s.workflow, GROUP_OTHER))
        return row;
    s.attainment_then /= s.offered;
    s.timeout_rate /= s.offered;
    s.succeeded = good ? good->sums[SUM_OFFERED] : 0;
    s.has_enough = good && s.succeeded >= SUGGEST_CALLS_MIN;
    s.good = good;
    result->all[result->count++] = s;
    return row;
}

static bool would_keep(const struct suggested_limit *limits, const struct trace *trace) {
    const int64_t seen[SUGGEST_KEY_COUNT] = {trace->ttft_us, trace->tpot_ns, trace->total_us,
                                             trace->usage.input, trace->usage.output};
    bool keeps = trace->status == CALL_OK && !(trace->degraded & DEGRADED_STAND_IN);
    for (size_t key = 0; key < SUGGEST_KEY_COUNT; key++)
        keeps &= limits[key].value == NONE || seen[key] <= limits[key].value * recipes[key].unit;
    return keeps;
}

static int by_name(const void *name, const void *suggestion) {
    struct span a = *(const struct span *)name,
                b = ((const struct suggestion *)suggestion)->workflow;
    int order = memcmp(a.at, b.at, MIN(a.len, b.len));
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

struct counting {
    struct suggestions *result;
    int64_t left; /* in this slice */
};

static bool count_trace(void *context, const struct record *record) {
    struct counting *counting = context;
    const struct trace *trace = &record->trace;
    struct suggestion *s = trace->workflow.len && !trace->excluded_from_slo
                               ? bsearch(&trace->workflow, counting->result->all,
                                         counting->result->count, sizeof *s, by_name)
                               : NULL;
    if (s && s->has_enough) {
        s->read++;
        s->read_within += would_keep(s->limits, trace);
    }
    return --counting->left > 0;
}

/* Reads the same share of each slice of time, so that busy hours weigh as much as they should. */
static void count_sample(struct suggestions *result, struct database *db, struct period period,
                         double share, int64_t most) {
    struct random random = {1};
    double slice_us = (double)(period.to_us - period.from_us) / SLICES;
    for (int i = 0; i < SLICES && slice_us > 0; i++) {
        double start_us = slice_us * (i + random_unit(&random) * (1 - share));
        struct period part = {period.from_us + (int64_t)start_us,
                              period.from_us + (int64_t)(start_us + slice_us * share)};
        traces_scan(db, part, OLDEST_FIRST, count_trace, &(struct counting){result, most});
    }
}

/* Of all workflows, since the traces of one cannot be read alone. */
static double calls_in(struct database *db, const struct suggestions *result,
                       struct period period) {
    if (!result->report.query.workflow.at)
        return result->report.total.sums[SUM_CALLS];
    struct report all;
    report_build(&all, db, &(struct report_query){.period = period});
    double calls = all.total.sums[SUM_CALLS];
    report_free(&all);
    return calls;
}

static void count_attainment(struct suggestions *result, struct database *db,
                             const struct suggest_query *query) {
    const struct report *report = &result->report;
    struct period period = {MAX(report->total.first_us, report->traces_from_us),
                            MIN(report->total.last_us + 1, query->period.to_us)};
    double share = (double)query->sample / calls_in(db, result, query->period);
    if (share >= 1)
        traces_scan(db, query->period, OLDEST_FIRST, count_trace,
                    &(struct counting){result, NEVER});
    else
        count_sample(result, db, period, share, MAX(10 * query->sample / SLICES, 10));
    for (struct suggestion *s = result->all; s < result->all + result->count; s++) {
        bool is_whole = (double)s->read == s->offered;
        if (!is_whole && s->read < TRACES_MIN)
            continue;
        s->basis = is_whole ? BASIS_EXACT : BASIS_SAMPLE;
        s->attainment = (double)s->read_within / (double)s->read;
    }
}

void suggestions_build(struct suggestions *result, struct database *db,
                       const struct suggest_query *query) {
    *result = (struct suggestions){0};
    report_build(
        &result->report, db,
        &(struct report_query){.period = query->period,
                               .by = {field_named(SPAN("workflow")), field_named(SPAN("status"))},
                               .by_count = 2,
                               .workflow = query->workflow});
    if (!(result->all = calloc(result->report.row_count + 1, sizeof *result->all)))
        database_fail(db, DATABASE_NO_MEMORY);
    if (db->failed || !result->all)
        return;
    const struct report_row *row = result->report.rows, *end = row + result->report.row_count;
    while (row < end)
        row = add_workflow(result, row, end);
    if (result->count == 0)
        return;
    why_build(
        &result->why, db,
        &(struct why_query){query->period, .workflow = query->workflow, .goal = WHY_INCIDENTS});
    for (struct suggestion *s = result->all; s < result->all + result->count; s++) {
        find_own_incidents(s, &result->why);
        if (s->has_enough)
            propose(s, db, query);
    }
    suggestions_try(result, db, query);
    for (struct suggestion *s = result->all; s < result->all + result->count; s++)
        if (s->has_enough)
            estimate_attainment(s);
    count_attainment(result, db, query);
}

void suggestions_free(struct suggestions *result) {
    free(result->all);
    report_free(&result->report);
    why_free(&result->why);
}
