/* A run as spans. Its calls have spans of their own, and so have the steps that an app exported. */
#include <stdlib.h>

#include "core/trace/app_span.h"
#include "core/trace/request_id.h"
#include "features/telemetry/otlp.h"
#include "features/telemetry/otlp_span.h"
#include "lib/base/clock.h"
#include "services/runs/run_view.h"

/* Some collectors take no more than 1 MB in a request. */
#define STEP_BYTES_ENOUGH (200 * KIB)

static void put_figures(struct buf *out, const struct run_summary *run) {
    const struct attributes a = {out, "pacer.", SPAN_ATTRIBUTES};
    otlp_put_text(&(struct attributes){out, "", SPAN_ATTRIBUTES}, "gen_ai.conversation.id",
                  run->id);
    otlp_put_text(&a, "run", run->id);
    otlp_put_text(&a, "tenant", run->tenant);
    otlp_put_text(&a, "workflow", run->workflow);
    otlp_put_text(&a, "tier", run->tier);
    otlp_put_text(&a, "user", run->user);
    /* Under a prefix of their own, so that a sum over spans counts a call's figures once. */
    const struct attributes own = {out, "pacer.run_figures.", SPAN_ATTRIBUTES};
    otlp_put_text(&own, "state", span_of(run_view_state(run, clock_unix_us())));
    otlp_put_text(&own, "run_limit", run->limit);
    otlp_put_number(&own, "calls", ANY_INT, run->calls);
    otlp_put_real(&own, "cost_usd", run->cost_usd);
    otlp_put_number(&own, "success", ANY_BOOL, run->success);
    otlp_put_number(&own, "within_budget", ANY_BOOL, run_has(run, RUN_WITHIN_BUDGET));
    for (int time = 0; time < RUN_TIME_COUNT; time++) {
        char key[32];
        snprintf(key, sizeof key, "%s_ms", run_time_names[time]);
        otlp_put_real(&own, key, (double)run->time_us[time] / 1000);
    }
}

/* ATTRIBUTE_OWN_STEP keeps it from becoming a step again, should a collector send it back. */
static void add_step(struct buf *out, const struct span_place *place, const struct run_step *step) {
    const struct attributes a = {out, "", SPAN_ATTRIBUTES};
    const char *kind = run_time_names[step->time];
    size_t start = otlp_open_span(out, place, SPAN_KIND_INTERNAL,
                                  step->time == TIME_TOOL ? "execute_tool" : kind, step->name,
                                  step->start_us, step->end_us);
    otlp_put_text(&a, span_attribute_names[ATTRIBUTE_OWN_STEP], span_of(kind));
    otlp_put_number(&a, "pacer.step.inferred", ANY_BOOL, !step->part);
    if (step->time == TIME_TOOL)
        otlp_put_text(&a, span_attribute_names[ATTRIBUTE_TOOL], step->name);
    if (step->part && run_part_is(step->part, PART_FAILED))
        otlp_mark_failed(out, span_of(run_view_step_status(step->part)));
    wire_close(out, start);
}

/* A trace of the app's has its own spans of tools, which are better than a guess. */
static void add_steps(struct buf *out, const struct run_log *log, const struct span_place *run,
                      struct random *ids) {
    struct run_steps steps;
    bool is_traced = run_log_is_traced(log);
    size_t enough = out->len + STEP_BYTES_ENOUGH;
    out->failed |= !run_log_steps(log, &steps);
    for (size_t i = 0; i < steps.count && out->len < enough; i++) {
        const struct run_step *step = &steps.all[i];
        if (step->time == TIME_MODEL ||
            (step->part ? run_part_is(step->part, PART_JOINED) : is_traced))
            continue;
        struct span_place place = otlp_place_under(run, ids);
        add_step(out, &place, step);
    }
    free(steps.all);
}

/* The call whose trace the run goes in: one that has no traceparent refers to the run's span. */
static struct run_part leading_call(const struct run_summary *run, const struct run_log *log) {
    const struct run_part *first = run_log_first_call(log);
    struct run_part call = {.id = first ? run_log_anchor(log)
                                        : request_id_floor(run->start_us) +
                                              (int64_t)(span_hash(run->id) % REQUEST_ID_SERIES)};
    for (size_t i = 0; i < log->count; i++)
        if (log->entries[i].part.kind == RUN_PART_CALL && !log->entries[i].part.trace_id.at)
            return call;
    return first ? *first : call;
}

void otlp_add_run(struct buf *out, double sample, const struct run_summary *run,
                  const struct run_log *log) {
    struct run_part call = leading_call(run, log);
    if (call.trace_id.at ? !run_part_is(&call, PART_SAMPLED) : !trace_is_picked(call.id, sample))
        return;
    struct random ids;
    struct span_place place = otlp_place_run(call.id, call.trace_id, call.parent_span_id, &ids);
    size_t start = otlp_open_span(out, &place, SPAN_KIND_INTERNAL, "invoke_workflow", run->workflow,
                                  run->start_us, run->end_us);
    put_figures(out, run);
    if (!run_has(run, RUN_SUCCEEDED) && !run_has(run, RUN_EXCLUDED_FROM_SLO))
        otlp_mark_failed(out,
                         run->limit.len ? run->limit : span_of(call_status_names[run->status]));
    wire_close(out, start);
    add_steps(out, log, &place, &ids);
}
