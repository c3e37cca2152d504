#include "services/runs/run_view.h"

#include <math.h>
#include <stdlib.h>

#include "core/policy/budget/run_limits.h"
#include "core/trace/form.h"
#include "core/trace/request_id.h"
#include "lib/base/clock.h"
#include "services/store/traces.h"

enum { USD_DECIMALS = 12 };

static void add_text(struct buf *out, const char *name, struct span text) {
    buf_printf(out, ",\"%s\":", name);
    form_add_string_or_null(out, text);
}

static void add_ms(struct buf *out, const char *name, int64_t us) {
    buf_printf(out, ",\"%s_ms\":", name);
    if (us >= 0)
        buf_add_thousandths(out, us);
    else
        buf_add_text(out, "null");
}

/* `truth` is 0, 1 or NONE. */
static void add_truth(struct buf *out, const char *name, int64_t truth) {
    buf_printf(out, ",\"%s\":%s", name, truth == NONE ? "null" : truth ? "true" : "false");
}

static void add_cost(struct buf *out, double usd) {
    buf_add_text(out, ",\"cost_usd\":");
    form_add_decimal(out, usd, USD_DECIMALS);
}

const char *run_view_state(const struct run_summary *run, int64_t now_us) {
    return run->success != NONE ? "finished" : now_us >= run->closes_us ? "abandoned" : "open";
}

void run_view_add_figures(struct buf *out, const struct run_summary *run, int64_t now_us) {
    char time[CLOCK_TEXT_SIZE];
    clock_format(run->start_us, time);
    bool is_open = run->success == NONE && now_us < run->closes_us;
    buf_add_text(out, "\"id\":");
    form_add_string(out, run->id);
    add_text(out, "tenant", run->tenant);
    add_text(out, "workflow", run->workflow);
    add_text(out, "tier", run->tier);
    add_text(out, "user", run->user);
    add_text(out, "state", span_of(run_view_state(run, now_us)));
    add_text(out, "time", span_of(time));
    buf_printf(out, ",\"calls\":%lld,\"unpriced_calls\":%lld", (long long)run->calls,
               (long long)run->unpriced_calls);
    add_cost(out, run->cost_usd);
    add_truth(out, "success", run->success);
    add_truth(out, "correct", run->verdict);
    add_truth(out, "within_budget", is_open ? NONE : run_has(run, RUN_WITHIN_BUDGET));
    add_text(out, "run_limit", run->limit);
    add_truth(out, "wrapped_up", run_has(run, RUN_WRAPPED_UP));
    add_ms(out, "target", run->target_ms == NONE ? NONE : run->target_ms * 1000);
    for (int kind = 0; kind < RUN_TIME_COUNT; kind++)
        add_ms(out, run_time_names[kind], run->time_us[kind]);
    add_truth(out, "tool_ms_inferred", run_has(run, RUN_TOOL_INFERRED));
    add_truth(out, "partial", run_has(run, RUN_FULL));
}

const char *run_view_step_status(const struct run_part *part) {
    if (run_part_is(part, PART_OPEN))
        return "open";
    if (part->status >= 0 && part->status < CALL_STATUS_COUNT)
        return call_status_names[part->status];
    return run_part_is(part, PART_FAILED) ? "error" : "ok";
}

static void add_step(struct buf *out, const struct run_step *step, int64_t zero_us) {
    const struct run_part *part = step->part;
    char id[REQUEST_ID_TEXT_SIZE];
    buf_printf(out, "{\"kind\":\"%s\"", run_time_names[step->time]);
    add_text(out, "name", step->name);
    add_ms(out, "start", MAX(step->start_us - zero_us, 0));
    add_ms(out, "duration",
           part && run_part_is(part, PART_OPEN) ? NONE : step->end_us - step->start_us);
    add_text(out, "status", part ? span_of(run_view_step_status(part)) : SPAN_NONE);
    add_cost(out, part && !run_part_is(part, PART_OPEN) ? part->cost_usd : (double)NAN);
    add_truth(out, "inferred", !part);
    if (part && step->time == TIME_MODEL) {
        add_text(out, "request_id", request_id_format(part->id, id));
        add_ms(out, "queue", part->queue_us);
        add_ms(out, "model", part->model_us);
        add_text(out, "run_limit", part->limit);
    }
    buf_add_char(out, '}');
}

void run_view_add_steps(struct buf *out, const struct run_summary *run, const struct run_log *log) {
    struct run_steps steps;
    out->failed |= !run_log_steps(log, &steps);
    buf_add_text(out, ",\"steps\":[");
    for (size_t i = 0; i < steps.count; i++) {
        buf_add_text(out, i ? "," : "");
        add_step(out, &steps.all[i], run->start_us);
    }
    free(steps.all);
    struct span names[RUN_WITHDRAWN_MAX];
    struct span latest = SPAN_NONE;
    for (size_t i = 0; i < log->count; i++)
        latest = log->entries[i].workflow.at ? log->entries[i].workflow : latest;
    size_t count = run_withdrawn_tools(log, latest, names);
    buf_add_text(out, "],\"withdrawn_tools\":[");
    for (size_t i = 0; i < count; i++) {
        buf_add_text(out, i ? "," : "");
        form_add_string(out, names[i]);
    }
    buf_add_char(out, ']');
}

struct writing {
    struct buf *out;
    struct database *db;
    size_t count;
};

static bool add_trace(void *context, const struct record *record) {
    struct writing *w = context;
    buf_add_text(w->out, w->count++ ? "," : "");
    form_add_trace(w->out, &record->trace);
    return true;
}

void run_view_add_stored(struct buf *out, struct database *db, int64_t row,
                         const struct run_summary *run) {
    struct run_log log = {0};
    runs_load(db, row, &log);
    buf_add_char(out, '{');
    run_view_add_figures(out, run, clock_unix_us());
    run_view_add_steps(out, run, &log);
    int64_t *ids = calloc(log.count + 1, sizeof *ids);
    size_t count = 0;
    for (size_t i = 0; ids && i < log.count; i++)
        if (log.entries[i].part.kind == RUN_PART_CALL)
            ids[count++] = log.entries[i].part.id;
    buf_add_text(out, ",\"traces\":[");
    traces_fetch(db, ids, count, add_trace, &(struct writing){.out = out});
    buf_add_text(out, "]}");
    out->failed |= !ids;
    free(ids);
    run_log_free(&log);
}

struct nearest {
    int64_t at_us, row, distance_us;
};

static bool keep_nearest(void *context, int64_t row, const struct run_summary *run) {
    struct nearest *n = context;
    int64_t distance_us = MAX(MAX(run->start_us - n->at_us, n->at_us - run->end_us), 0);
    if (n->row == NONE || distance_us < n->distance_us)
        *n = (struct nearest){n->at_us, row, distance_us};
    return n->at_us != NONE;
}

static bool add_stored(void *context, int64_t row, const struct run_summary *run) {
    struct writing *w = context;
    w->count++;
    run_view_add_stored(w->out, w->db, row, run);
    return false;
}

bool run_view_add_named(struct buf *out, struct database *db, struct span tenant, struct span id,
                        int64_t at_us) {
    struct nearest nearest = {at_us, NONE, 0};
    struct writing w = {out, db, 0};
    runs_find_near(db, tenant, id, at_us, keep_nearest, &nearest);
    runs_fetch(db, nearest.row, add_stored, &w);
    return w.count > 0;
}
