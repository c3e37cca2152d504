/* Finds where the period starts, the configurations that were in force, and the calls that were
 * open then. */
#include <stdlib.h>

#include "core/config/outline.h"
#include "core/config/wildcard.h"
#include "features/whatif/history.h"
#include "services/store/configurations.h"
#include "services/store/traces.h"

enum { EPOCHS_AROUND = 4, BACKLOG_CALLS = 20000 /* to look through */, BACKLOG_MINUTES = 60 };

static bool add_epoch(struct history *history, int64_t since_us, struct span text) {
    json_t *outline = json_loadb(text.at, text.len, 0, NULL);
    struct config *config = outline ? outline_load(outline, &history->unknown)
                                    : FAIL_NULL(&history->unknown, "it is damaged");
    struct source **sources = config ? calloc(config->model_count + 1, sizeof(void *)) : NULL;
    if (sources) {
        history->epochs[history->epoch_count++] =
            (struct epoch){since_us, outline, config, sources, false};
        return true;
    }
    if (config)
        database_fail(history->db, DATABASE_NO_MEMORY);
    config_release(config);
    json_decref(outline);
    return false;
}

/* A few from before and after the period are kept too, for the models that it does not show. */
static bool take_stored(void *context, int64_t since_us, struct span text) {
    struct history *history = context;
    size_t count = history->epoch_count;
    if (since_us >= history->period.to_us && count >= EPOCHS_AROUND)
        return true;
    if (count >= EPOCHS_AROUND &&
        history->epochs[count - EPOCHS_AROUND].since_us <= history->period.from_us)
        return false;
    return add_epoch(history, since_us, text) && history->epoch_count + 1 < EPOCHS_MAX;
}

struct search {
    struct history *history;
    int64_t left;    /* calls to read */
    int64_t edge_us; /* when the last that was read arrived */
};

static bool count_down(void *context, const struct record *record) {
    struct search *search = context;
    search->edge_us = request_id_unix_us(record->trace.id);
    search->left -= record->trace.workflow.at != NULL;
    return search->left > 0 && !history_is_cancelled(search->history);
}

/* When the call with that number arrived, counted from 1; or NONE if there are fewer. */
static int64_t arrival_of(struct history *history, struct period period, enum scan_order order,
                          int64_t number) {
    struct search search = {history, .left = number};
    traces_scan(history->db, period, order, count_down, &search);
    return search.left ? NONE : search.edge_us;
}

/* Calls from before any known configuration are left out, unless there are no others. */
static void start_at_first_call(struct history *history) {
    struct period *period = &history->period, known = *period;
    if (history->epoch_count)
        known.from_us = MAX(known.from_us, history->epochs[history->epoch_count - 1].since_us);
    int64_t first_us = arrival_of(history, *period, OLDEST_FIRST, 1);
    int64_t first_known_us = arrival_of(history, known, OLDEST_FIRST, 1);
    history->is_shortened = first_known_us > first_us;
    period->from_us = MAX(MAX(first_us, first_known_us), period->from_us);
}

static bool note_open_call(void *context, const struct record *record) {
    struct search *search = context;
    struct history *history = search->history;
    const struct trace *trace = &record->trace;
    if (aggregate_end_us(trace) > history->period.from_us && trace->workflow.at &&
        history_epoch(history, request_id_unix_us(trace->id)))
        history->backlog[BACKLOG_CALLS - ++history->backlog_count] = trace->id;
    return --search->left > 0;
}

static void find_backlog(struct history *history) {
    int64_t from_us = history->period.from_us, *ids = calloc(BACKLOG_CALLS, sizeof *ids);
    struct period before = {MAX(from_us - BACKLOG_MINUTES * US_PER_MINUTE, 0), from_us};
    if (!(history->backlog = ids)) {
        database_fail(history->db, DATABASE_NO_MEMORY);
        return;
    }
    traces_scan(history->db, before, NEWEST_FIRST, note_open_call,
                &(struct search){history, .left = BACKLOG_CALLS});
    memmove(ids, ids + BACKLOG_CALLS - history->backlog_count,
            history->backlog_count * sizeof *ids);
}

void history_find_period(struct history *history, const struct whatif_query *query) {
    struct period *period = &history->period;
    int64_t oldest_us = query->most_calls > 0
                            ? arrival_of(history, *period, NEWEST_FIRST, query->most_calls)
                            : NONE;
    period->from_us = oldest_us == NONE ? period->from_us : oldest_us;
    configurations_scan(history->db, END_OF_TIME_US, take_stored, history);
    if (query->was && !history_epoch(history, period->from_us))
        add_epoch(history, 0, span_of(query->was->outline));
    start_at_first_call(history);
    find_backlog(history);
}

struct epoch *history_epoch(struct history *history, int64_t unix_us) {
    for (size_t i = 0; i < history->epoch_count; i++)
        if (history->epochs[i].since_us <= unix_us)
            return &history->epochs[i];
    return NULL;
}

const struct model *history_model(const struct config *config, struct span name) {
    const struct model *model = config_model(config, name);
    return model ? model : wildcard_find(config, name);
}
