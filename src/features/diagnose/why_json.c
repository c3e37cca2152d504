/* The findings as JSON. */
#include <stdio.h>

#include "core/trace/request_id.h"
#include "features/diagnose/why.h"
#include "lib/json/values.h"

static json_t *figures_json(const struct why_figures *figures) {
    if (figures->calls == 0)
        return json_null();
    json_t *stages = json_object();
    for (size_t part = 0; part < PART_COUNT; part++) {
        char name[32];
        snprintf(name, sizeof name, "%s_ms", why_part_names[part]);
        json_object_set_new(stages, name, json_rounded(figures->part_ms[part], 1));
    }
    return json_pack("{so so so so so so}", "calls", json_rounded(figures->calls, 0), "total_ms",
                     json_rounded(figures->total_ms, 1), "ttft_ms",
                     json_rounded(figures->ttft_ms, 1), "cost_usd",
                     json_rounded(figures->cost_usd, 8), "failure_rate",
                     json_rounded(figures->failure_rate, 4), "stages", stages);
}

static json_t *fix_json(const struct why_change *change) {
    json_t *effects = json_array();
    for (size_t i = 0; i < change->effect_count; i++)
        json_array_append_new(effects, trial_json(&change->effects[i]));
    json_t *replicas = change->upstream ? json_pack("{ss sI}", "upstream", change->upstream,
                                                    "count", (json_int_t)change->replicas)
                                        : json_null();
    return json_pack("{ss ss? so ss ss so}", "change", change->what, "config", change->config,
                     "replicas", replicas, "gain", change->gain, "price", change->price,
                     "workflows", effects);
}

/* What was dropped has no YAML, so that nobody takes it for advice. */
static json_t *changes_json(const struct why_finding *f, bool that_help) {
    json_t *list = json_array();
    for (size_t i = 0; i < f->change_count; i++) {
        const struct why_change *change = f->changes[i];
        if ((change->outcome == WHY_HELPS) != that_help)
            continue;
        json_array_append_new(list, that_help
                                        ? fix_json(change)
                                        : json_pack("{ss ss ss}", "change", change->what, "outcome",
                                                    why_outcome_names[change->outcome], "reason",
                                                    change->reason));
    }
    return list;
}

static json_t *examples_json(const struct why_finding *f) {
    json_t *list = json_array();
    for (const struct why_example *e = f->examples; e < f->examples + f->example_count; e++) {
        char text[REQUEST_ID_TEXT_SIZE];
        const char *id = e->request_id == NONE ? NULL : request_id_format(e->request_id, text).at;
        json_array_append_new(list,
                              json_pack("{ss? ss? ss? so so}", "request_id", id, "run", e->run,
                                        "tenant", e->tenant, "time", json_time(e->at_us),
                                        "total_ms", json_rounded(e->total_ms, 1)));
    }
    return list;
}

/* The labels that pick out the affected calls among the workflow's. */
static json_t *filter_json(const struct why_finding *f) {
    return json_pack("{ss* ss*}", "error_code", f->cause == CAUSE_REFUSED ? f->detail : NULL,
                     "model", f->cause == CAUSE_ROUTING_SHIFT ? f->model : NULL);
}

static json_t *tool_json(const struct why_tool *tool) {
    if (!tool->name)
        return json_null();
    return json_pack("{ss so so}", "name", tool->name, "usual_ms", json_rounded(tool->usual_ms, 1),
                     "suspect_ms", json_rounded(tool->suspect_ms, 1));
}

/* Times are written to the millisecond, and the end must still be after the last call. */
static json_t *period_json(struct period period) {
    if (period.from_us >= period.to_us)
        return json_null();
    return json_pack("{so so}", "from", json_time(period.from_us), "to",
                     json_time(period.to_us + 999));
}

static json_t *scope_json(const struct why_finding *f) {
    return json_pack("{sb ss ss? ss? ss? so so so}", "ongoing", f->is_ongoing, "view",
                     f->subject->of_runs ? "feature" : "model", "model", f->model, "upstream",
                     f->upstream, "tenant", f->tenant, "tool", tool_json(&f->tool), "filter",
                     filter_json(f), "examples", examples_json(f));
}

static json_t *advice_json(const struct why_finding *f) {
    return json_pack("{ss ss? so so ss? ss sb so}", "advice", f->advice, "config", f->config,
                     "fixes", changes_json(f, true), "dropped", changes_json(f, false), "untried",
                     f->untried, "check", f->check, "replayable", f->is_replayable, "replay",
                     period_json(f->replayed));
}

json_t *why_finding_json(const struct why_finding *f) {
    const struct why_subject *subject = f->subject;
    json_t *all = json_pack(
        "{ss ss ss ss ss so so ss so so}", "cause", why_cause_names[f->cause], "workflow",
        f->workflow, "summary", subject->summary, "evidence", f->evidence, "affected", f->affected,
        "added_ms", json_rounded(f->added_ms, 1), "added_usd", json_rounded(f->added_usd, 8),
        "comparison", why_comparison_names[subject->comparison], "usual",
        figures_json(&subject->sides[USUAL]), "suspect", figures_json(&subject->sides[SUSPECT]));
    if (json_object_update_new(all, period_json(f->period)) == 0 &&
        json_object_update_new(all, scope_json(f)) == 0 &&
        json_object_update_new(all, advice_json(f)) == 0)
        return all;
    json_decref(all);
    return NULL;
}

static json_t *subject_json(const struct why_subject *subject) {
    return json_pack("{ss ss ss so}", "workflow", subject->workflow, "view",
                     subject->of_runs ? "feature" : "model", "verdict",
                     why_verdict_names[subject->verdict], "calls", json_rounded(subject->calls, 0));
}

json_t *why_json(const struct why *why) {
    json_t *page = json_pack("{s[] ss ss sb so so s[]}", "findings", "verdict",
                             why_verdict_names[why->verdict], "summary", why->summary, "sampled",
                             why->sampled, "refused", json_rounded(why->refused, 0), "replayed",
                             json_rounded(why->replayed, 0), "workflows");
    int failed = 0;
    for (size_t i = 0; i < why->finding_count; i++)
        failed |= json_array_append_new(json_object_get(page, "findings"),
                                        why_finding_json(&why->findings[i]));
    for (size_t i = 0; i < why->subject_count; i++)
        failed |= json_array_append_new(json_object_get(page, "workflows"),
                                        subject_json(&why->subjects[i]));
    if (!failed)
        return page;
    json_decref(page);
    return NULL;
}
