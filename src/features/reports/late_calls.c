#include "features/reports/late_calls.h"

#include "core/trace/aggregate.h"
#include "services/store/rollups.h"

struct scan {
    struct database *db;
    int64_t at_us;
    trace_visitor *visit;
    void *context;
};

/* The hours of a day, or the minutes of an hour. */
struct marks {
    const struct scan *scan;
    int64_t from_us, unit_us;
    uint64_t late; /* a bit for each that has such a call */
};

static void mark(void *context, const struct rollup *rollup) {
    struct marks *marks = context;
    struct aggregate aggregate = {.skipped = ~0U};
    if (!aggregate_merge_encoded(&aggregate, rollup->aggregate))
        database_fail(marks->scan->db, DATABASE_BAD_ROW);
    if (aggregate.first_us < marks->scan->at_us && aggregate.last_us >= marks->scan->at_us)
        marks->late |= UINT64_C(1) << (rollup->start_us - marks->from_us) / marks->unit_us;
    aggregate_free(&aggregate);
}

static bool visit_if_late(void *context, const struct record *record) {
    const struct scan *scan = context;
    return aggregate_end_us(&record->trace) < scan->at_us || scan->visit(scan->context, record);
}

static void scan_period(struct scan *scan, enum resolution resolution, struct period period) {
    if (resolution == RESOLUTION_TRACE) {
        traces_scan(scan->db, period, OLDEST_FIRST, visit_if_late, scan);
        return;
    }
    struct marks marks = {scan, period.from_us, resolution_us(resolution), 0};
    rollups_scan(scan->db, resolution, period, mark, &marks);
    for (int64_t from_us = period.from_us; marks.late; marks.late >>= 1, from_us += marks.unit_us)
        if (marks.late & 1)
            scan_period(scan, resolution - 1,
                        (struct period){from_us, MIN(from_us + marks.unit_us, period.to_us)});
}

void late_calls_scan(struct database *db, int64_t at_us, trace_visitor *visit, void *context) {
    int64_t from_us = MAX(at_us - US_PER_DAY, 0) / US_PER_HOUR * US_PER_HOUR;
    scan_period(&(struct scan){db, at_us, visit, context}, RESOLUTION_HOUR,
                (struct period){from_us, at_us});
}
