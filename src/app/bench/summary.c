#include "app/bench/summary.h"

#include <inttypes.h>
#include <math.h>

#include "app/bench/document.h"
#include "app/bench/figures.h"
#include "app/bench/settings.h"
#include "lib/json/values.h"

enum { LATE_US = 10000, BEYOND_A_PERCENTILE = 5 };
#define LATE_SHARE 0.02
#define BUSY_SHARE 0.9

/* A burst cannot leave in one instant, so only paced calls count. */
static double late_share(const struct bench_plan *plan, const struct bench_result *result) {
    double late = 0, paced = 0;
    for (size_t i = 0; i < result->count; i++) {
        const struct bench_record *record = &result->records[i];
        bool is_paced = !isinf(plan->groups[record->group].request_rate);
        paced += is_paced;
        late += is_paced && record->lag_us > LATE_US;
    }
    return paced ? late / paced : 0;
}

static double busy_share(const struct bench_result *result) {
    return (double)result->cpu_us / (double)MAX(result->wall_us, 1);
}

static bool was_too_busy(const struct bench_result *result) {
    return result->cpu_us > 100000 && busy_share(result) > BUSY_SHARE;
}

bool summary_fell_behind(const struct bench_plan *plan, const struct bench_result *result) {
    return late_share(plan, result) > LATE_SHARE || was_too_busy(result);
}

PRINTF_LIKE(2, 3) static void warn(json_t *warnings, const char *format, ...) {
    struct buf text = buf_with_limit(4 * KIB);
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&text, format, arguments);
    va_end(arguments);
    json_array_append_new(warnings, document_text(buf_span(&text)));
    buf_free(&text);
}

static void warn_of_small_sample(json_t *warnings, const char *name, const json_t *figures) {
    static const struct {
        const char *which;
        int needed;
    } percentiles[] = {{"any percentile", BEYOND_A_PERCENTILE * 2},
                       {"p95 and p99", BEYOND_A_PERCENTILE * 20},
                       {"p99", BEYOND_A_PERCENTILE * 100}};
    static const int timings[] = {MEASURE_TTFT, MEASURE_TPOT, MEASURE_TOTAL};
    double least = INFINITY;
    for (size_t i = 0; i < COUNT(timings); i++) {
        double count = document_number_at(document_at(figures, measures[timings[i]].name), "n");
        least = count > 0 ? fmin(least, count) : least;
    }
    for (size_t i = 0; i < COUNT(percentiles); i++) {
        if (least < percentiles[i].needed) {
            warn(warnings, "%s%sa sample of %.0f is too small for %s; it takes %d calls", name,
                 *name ? ": " : "", least, percentiles[i].which, percentiles[i].needed);
            return;
        }
    }
}

static void warn_of_run(json_t *warnings, const struct bench_plan *plan,
                        const struct bench_result *result) {
    if (result->interrupted)
        warn(warnings, "interrupted: these figures cover the calls up to then");
    if (*result->stopped_because)
        warn(warnings, "stopped early: %s", result->stopped_because);
    if (*result->first_network_error.message)
        warn(warnings, "the first network error: %s", result->first_network_error.message);
    if (late_share(plan, result) > LATE_SHARE)
        warn(warnings,
             "the generator fell behind: it started %.0f%% of the calls over %d ms late, "
             "which the times include; free a core, or raise ulimit -n",
             late_share(plan, result) * 100, LATE_US / 1000);
    else if (was_too_busy(result))
        warn(warnings,
             "the generator fell behind: it was busy %.0f%% of the time, so it may be "
             "what limits these figures",
             busy_share(result) * 100);
    if (result->repeated_prompts)
        warn(warnings, "%" PRId64 " calls repeated a prompt, which a cache may have served",
             result->repeated_prompts);
    if (result->short_answers * 10 > (int64_t)result->count)
        warn(warnings,
             "%" PRId64 " answers ended well before their length; on an engine, "
             "--ignore-eos makes lengths exact",
             result->short_answers);
}

static json_t *warnings_of(const struct bench_plan *plan, const struct bench_result *result,
                           const json_t *summary) {
    json_t *warnings = json_array();
    warn_of_run(warnings, plan, result);
    for (struct span notes = buf_span(&plan->notes); notes.len;)
        json_array_append_new(warnings, document_text(span_cut(&notes, '\n')));
    if (plan->groups->is_recorded &&
        json_object_get(json_object_get(summary, "errors"), "forbidden"))
        warn(warnings, "calls were forbidden: a replay needs a key with admin: true");
    double estimated = document_number_at(summary, "usage_estimated_calls");
    if (estimated > 0)
        warn(warnings, "%.0f replies reported no usage, so their tokens and TPOT are estimates",
             estimated);
    for (size_t i = 0; i < plan->group_count; i++) {
        const char *name = plan->groups[i].name;
        warn_of_small_sample(warnings, plan->group_count > 1 ? name : "",
                             json_object_get(json_object_get(summary, "groups"), name));
    }
    return warnings;
}

/* The query is left out, as some providers take their key there. */
static json_t *describe_url(const struct url *url) {
    return json_sprintf("%s://%.*s%.*s", url->tls ? "https" : "http", SPAN_ARG(url->authority),
                        SPAN_ARG(url->path));
}

static json_t *conditions_of(const struct bench_plan *plan, const struct url *url) {
    json_t *labels = json_object(), *groups = json_object();
    for (size_t i = 0; i < plan->labels.count; i++) {
        json_t *name = document_text(plan->labels.items[i].name);
        json_object_set_new(labels, json_string_value(name),
                            document_text(plan->labels.items[i].value));
        json_decref(name);
    }
    for (size_t i = 0; i < plan->group_count; i++)
        json_object_set_new(groups, plan->groups[i].name, settings_describe(&plan->groups[i]));
    return json_pack("{so sI so so}", "url", describe_url(url), "seed", (json_int_t)plan->seed,
                     "labels", labels, "groups", groups);
}

static json_t *generator_of(const struct bench_plan *plan, const struct bench_result *result) {
    json_t *generator = json_pack("{sb}", "fell_behind", summary_fell_behind(plan, result));
    document_set_number(generator, "cpu_s", (double)result->cpu_us / 1e6);
    document_set_number(generator, "wall_s", (double)result->wall_us / 1e6);
    document_set_number(generator, "peak_open", (double)result->peak_open);
    return generator;
}

json_t *summary_of(const struct bench_plan *plan, const struct url *url,
                   const struct bench_result *result) {
    json_t *summary =
        json_pack("{ss si si ss so sb so}", "format", SUMMARY_FORMAT, "version", SUMMARY_VERSION,
                  "metrics_version", METRICS_VERSION, "pacer", PACER_VERSION, "time",
                  json_time(result->started_unix_us), "interrupted", result->interrupted,
                  "conditions", conditions_of(plan, url));
    json_t *all = figures_of(result, NONE), *groups = json_object();
    json_object_update(summary, all);
    json_decref(all);
    for (size_t i = 0; i < plan->group_count; i++)
        json_object_set_new(groups, plan->groups[i].name, figures_of(result, (int)i));
    json_object_set_new(summary, "groups", groups);
    json_object_set_new(summary, "generator", generator_of(plan, result));
    json_object_set_new(summary, "warnings", warnings_of(plan, result, summary));
    json_object_set_new(summary, "definitions", figures_definitions());
    return summary;
}
