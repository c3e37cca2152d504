#include "features/reports/deferred.h"

#define ROLLUPS_BYTES_MAX (64 * MIB)

/* A rollup's bytes follow it. */
struct entry {
    struct aggregate *into;
    size_t len;
};

struct deferred deferred_start(const struct report_query *query, unsigned skipped) {
    struct deferred deferred = {.rollups = buf_with_limit(ROLLUPS_BYTES_MAX)};
    if (query->order.column && query->limit)
        deferred.spreads = columns_skip(query->view, column_bit(query->order.column)) & ~skipped;
    return deferred;
}

bool deferred_merge(struct deferred *deferred, struct aggregate *into, struct span bytes) {
    struct entry entry = {into, bytes.len};
    unsigned skipped = into->skipped;
    if (deferred->spreads && deferred->rollups.len + sizeof entry + bytes.len < ROLLUPS_BYTES_MAX) {
        buf_add(&deferred->rollups, (struct span){(const char *)&entry, sizeof entry});
        buf_add(&deferred->rollups, bytes);
        into->skipped |= deferred->spreads;
    }
    bool is_sound = aggregate_merge_encoded(into, bytes);
    into->skipped = skipped;
    return is_sound;
}

static bool merge_spreads(struct aggregate *into, struct span bytes) {
    double sums[SUM_COUNT]; /* which have the rollup already */
    memcpy(sums, into->sums, sizeof sums);
    bool is_sound = aggregate_merge_encoded(into, bytes);
    memcpy(into->sums, sums, sizeof sums);
    return is_sound;
}

static void add_to_rows(const struct deferred *deferred, struct report *report,
                        struct database *db) {
    /* A group that skips every spread is one that was cut. */
    for (size_t i = 0; i < report->groups.count; i++)
        report->groups.all[i]->aggregate.skipped = ~0U;
    for (size_t i = 0; i < report->row_count; i++)
        ((struct aggregate *)report->rows[i].aggregate)->skipped = ~deferred->spreads;
    report->rest.skipped = ~deferred->spreads;
    for (struct span left = buf_span(&deferred->rollups); left.len;) {
        struct entry entry;
        memcpy(&entry, left.at, sizeof entry);
        if (!merge_spreads(entry.into->skipped == ~0U ? &report->rest : entry.into,
                           (struct span){left.at + sizeof entry, entry.len}))
            database_fail(db, DATABASE_BAD_ROW);
        left = span_after(left, sizeof entry + entry.len);
    }
}

static void total_spreads(struct report *report) {
    for (size_t spread = 0; spread < SPREAD_COUNT; spread++) {
        struct histogram *total = &report->total.spreads[spread];
        histogram_free(total);
        for (size_t i = 0; i < report->row_count; i++)
            histogram_merge(total, &report->rows[i].aggregate->spreads[spread]);
    }
}

void deferred_finish(struct deferred *deferred, struct report *report, struct database *db) {
    if (deferred->rollups.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    if (deferred->rollups.len && !db->failed) {
        add_to_rows(deferred, report, db);
        total_spreads(report);
    }
    buf_free(&deferred->rollups);
}
