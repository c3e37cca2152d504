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
    struct tally tally = {0};
    /* The other view's spreads are the fewer, and only the times matter here. */
    if (!tally_merge_view(&tally, rollup->tally, VIEW_FEATURE))
        database_fail(marks->scan->db, DATABASE_BAD_ROW);
    if (tally.first_us < marks->scan->at_us && tally.last_us >= marks->scan->at_us)
        marks->late |= UINT64_C(1) << (rollup->start_us - marks->from_us) / marks->unit_us;
    tally_free(&tally);
}

static bool visit_if_late(void *context, const struct record *record) {
    const struct scan *scan = context;
    return tally_end_us(&record->trace) < scan->at_us || scan->visit(scan->context, record);
}

static void scan_period(struct scan *scan, enum grain grain, struct period period) {
    if (grain == GRAIN_TRACE) {
        traces_scan(scan->db, period, OLDEST_FIRST, visit_if_late, scan);
        return;
    }
    struct marks marks = {scan, period.from_us, grain_us(grain), 0};
    rollups_scan(scan->db, grain, period, mark, &marks);
    for (int64_t from_us = period.from_us; marks.late; marks.late >>= 1, from_us += marks.unit_us)
        if (marks.late & 1)
            scan_period(scan, grain - 1,
                        (struct period){from_us, MIN(from_us + marks.unit_us, period.to_us)});
}

void late_calls_scan(struct database *db, int64_t at_us, trace_visitor *visit, void *context) {
    int64_t from_us = MAX(at_us - US_PER_DAY, 0) / US_PER_HOUR * US_PER_HOUR;
    scan_period(&(struct scan){db, at_us, visit, context}, GRAIN_HOUR,
                (struct period){from_us, at_us});
}
