#include "services/store/engine_samples.h"

#include <inttypes.h>
#include <math.h>

#include "core/trace/wire.h"
#include "services/store/retention.h"
#include "services/store/store.h"

const char *const engine_figure_names[ENGINE_FIGURE_COUNT] = {
    "waiting",           "running",     "kv_use",     "prefix_hit_rate",
    "preemptions_per_s", "queue_ms",    "prefill_ms", "decode_ms",
    "prefill_load",      "decode_load", "slots",      "kv_tokens"};

/* Stored. Within the figures, each is in thousandths, under its position as a tag. */
enum { TAG_TIME = 1, TAG_UPSTREAM, TAG_REPLICA, TAG_FIGURES };
enum { REMOVED_PER_STEP = 20000 };

void engine_samples_add(struct store *store, size_t shard, const struct engine_sample *sample) {
    struct buf note = buf_with_limit(4 * KIB);
    wire_add_number(&note, TAG_TIME, (uint64_t)sample->unix_us);
    wire_add_bytes(&note, TAG_UPSTREAM, sample->upstream);
    wire_add_number(&note, TAG_REPLICA, (uint64_t)sample->replica);
    size_t start = wire_open(&note, TAG_FIGURES);
    for (size_t i = 0; i < ENGINE_FIGURE_COUNT; i++)
        if (sample->figures[i] >= 0)
            wire_add_number(&note, i, (uint64_t)llround(1000 * fmin(sample->figures[i], 1e15)));
    wire_close(&note, start);
    if (!note.failed)
        store_add_note(store, shard, NOTE_ENGINE_SAMPLE, buf_span(&note));
    buf_free(&note);
}

void engine_samples_apply(struct database *db, struct span note) {
    struct wire_value values[TAG_FIGURES + 1] = {0}, value;
    while (note.len && wire_take(&note, &value))
        if (value.tag < COUNT(values))
            values[value.tag] = value;
    if (values[TAG_FIGURES].bytes.at)
        database_change(db,
                        "INSERT INTO engine_samples VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING",
                        SQL_VALUES(SQL_INT((int64_t)values[TAG_TIME].number),
                                   SQL_TEXT(values[TAG_UPSTREAM].bytes),
                                   SQL_INT((int64_t)values[TAG_REPLICA].number),
                                   SQL_BLOB(values[TAG_FIGURES].bytes)));
}

bool engine_samples_tidy(struct database *db, const struct retention *retention, int64_t now_us) {
    int64_t oldest_us = database_number(db, "SELECT min(time_us) FROM engine_samples");
    if (oldest_us == NONE)
        return false;
    int64_t kept_us = retention->traces_ms == NONE ? now_us : retention->traces_ms * 1000;
    /* They also go with the traces that made room. A little slack saves a write each second. */
    int64_t before_us = MAX(now_us - kept_us, retention_removed(db, RESOLUTION_TRACE).to_us);
    if (oldest_us >= before_us - MIN(kept_us / 16, US_PER_HOUR))
        return false;
    int64_t last_us =
        database_number(db, "SELECT time_us FROM engine_samples ORDER BY time_us LIMIT 1 OFFSET %d",
                        REMOVED_PER_STEP);
    database_begin(db);
    database_run(db, "DELETE FROM engine_samples WHERE time_us < %" PRId64,
                 last_us == NONE ? before_us : MIN(before_us, last_us + 1));
    return database_commit(db);
}

static bool read_figures(struct span bytes, double figures[ENGINE_FIGURE_COUNT]) {
    struct wire_value value;
    for (size_t i = 0; i < ENGINE_FIGURE_COUNT; i++)
        figures[i] = NAN;
    while (bytes.len) {
        if (!wire_take(&bytes, &value))
            return false;
        if (value.tag < ENGINE_FIGURE_COUNT)
            figures[value.tag] = (double)value.number / 1000;
    }
    return true;
}

int64_t engine_samples_scan(struct database *db, struct period period, int64_t most,
                            engine_visitor *visit, void *context) {
    struct statement *rows =
        database_query(db,
                       "SELECT time_us, upstream, replica, figures FROM engine_samples"
                       " WHERE time_us >= ?1 AND time_us < ?2 ORDER BY time_us LIMIT ?3",
                       SQL_VALUES(SQL_INT(period.from_us), SQL_INT(period.to_us), SQL_INT(most)));
    int64_t count = 0;
    for (; statement_step(rows); count++) {
        struct engine_sample sample = {.unix_us = statement_int(rows, 0),
                                       .upstream = statement_bytes(rows, 1),
                                       .replica = (int)statement_int(rows, 2)};
        if (read_figures(statement_bytes(rows, 3), sample.figures))
            visit(context, &sample);
        else
            database_fail(db, DATABASE_BAD_ROW);
    }
    statement_free(rows);
    return count;
}
