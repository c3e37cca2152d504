#include "app/bench/figures.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "app/bench/document.h"

struct sums {
    double calls, offered, completed, within_budget, failed, timeouts, estimated;
    double input_tokens, output_tokens, cached_tokens, answer_s;
    double cost_usd, graded, correct, graded_cost_usd;
    double first_s, last_s;
};

static void add_record(struct sums *sums, const struct bench_record *record) {
    double start_s = (double)record->start_us / 1e6;
    sums->first_s = sums->calls ? fmin(sums->first_s, start_s) : start_s;
    sums->last_s = fmax(sums->last_s, (double)record->end_us / 1e6);
    sums->calls++;
    sums->offered += !record->excluded_from_slo;
    sums->within_budget += record->within_budget;
    sums->failed += record->status == CALL_ERROR || record->status == CALL_REJECTED;
    sums->timeouts += record->status == CALL_TIMEOUT;
    sums->cost_usd += record->cost_usd;
    if (record->correct != NONE) {
        sums->graded++;
        sums->correct += record->correct;
        sums->graded_cost_usd += record->cost_usd;
    }
    if (record->status != CALL_OK)
        return;
    sums->completed++;
    sums->estimated += record->usage_estimated;
    sums->input_tokens += (double)MAX(record->input_tokens, 0);
    sums->cached_tokens += (double)MAX(record->cached_tokens, 0);
    sums->output_tokens += (double)MAX(record->output_tokens, 0);
    sums->answer_s += record->output_tokens > 0 ? (double)record->total_us / 1e6 : 0;
}

static json_t *spread(double p50, double p95, double p99, double mean, double count) {
    return json_pack("{so so so so so}", "p50", document_number(p50), "p95", document_number(p95),
                     "p99", document_number(p99), "mean", document_number(mean), "n",
                     document_number(count));
}

static json_t *figures_of_sample(const struct sample *sample) {
    double sum = 0, count = (double)sample->count;
    for (size_t i = 0; i < sample->count; i++)
        sum += sample->values[i];
    return spread(sample_percentile(sample, 0.5), sample_percentile(sample, 0.95),
                  sample_percentile(sample, 0.99), sum / count, count);
}

static json_t *spread_of_gaps(const struct bench_result *result, int group, bool per_token) {
    struct histogram all = {0};
    for (size_t i = 0; i < result->group_count; i++)
        if (group == NONE || i == (size_t)group)
            histogram_merge(&all, per_token ? &result->gaps[i].itl : &result->gaps[i].icl);
    json_t *figures = spread(
        histogram_percentile(&all, 0.5) / 1e3, histogram_percentile(&all, 0.95) / 1e3,
        histogram_percentile(&all, 0.99) / 1e3, histogram_mean(&all) / 1e3, (double)all.count);
    histogram_free(&all);
    return figures;
}

static void add_spreads(json_t *figures, const struct bench_result *result, int group) {
    for (const struct measure *measure = measures; measure < measures + MEASURE_COUNT; measure++) {
        struct sample sample = result_sample(result, group, measure);
        json_object_set_new(figures, measure->name, figures_of_sample(&sample));
        free(sample.values);
    }
    json_object_set_new(figures, "icl_ms", spread_of_gaps(result, group, false));
    json_object_set_new(figures, "itl_ms", spread_of_gaps(result, group, true));
}

static void count_under(json_t *counts, const char *name) {
    json_object_set_new(counts, name,
                        json_integer(json_integer_value(json_object_get(counts, name)) + 1));
}

static void add_counts(json_t *figures, const struct bench_result *result, int group) {
    json_t *errors = json_object(), *statuses = json_object();
    for (size_t i = 0; i < result->count; i++) {
        const struct bench_record *record = &result->records[i];
        char status[16];
        snprintf(status, sizeof status, "%d", record->http_status);
        if (record_is_in(record, group) && record->error)
            count_under(errors, record->error);
        if (record_is_in(record, group) && record->http_status != NONE)
            count_under(statuses, status);
    }
    json_object_set_new(figures, "errors", errors);
    json_object_set_new(figures, "http_statuses", statuses);
}

/* A division by 0 gives no finite number, and so null. */
static void add_sums(json_t *figures, const struct sums *s) {
    double seconds = s->last_s - s->first_s;
    const struct {
        const char *name;
        double value;
    } all[] = {
        {"calls", s->calls},
        {"offered", s->offered},
        {"completed", s->completed},
        {"within_budget", s->within_budget},
        {"started_s", s->calls ? s->first_s : NAN},
        {"finished_s", s->calls ? s->last_s : NAN},
        {"duration_s", seconds},
        {"attainment", s->within_budget / s->offered},
        {"goodput", s->within_budget / seconds},
        {"error_rate", s->failed / s->offered},
        {"timeout_rate", s->timeouts / s->offered},
        {"arrival_rate", s->calls / seconds},
        {"completed_rate", s->completed / seconds},
        {"input_tokens_per_s", s->input_tokens / seconds},
        {"output_tokens_per_s", s->output_tokens / seconds},
        {"user_tokens_per_s", 1e3 / document_number_at(figures, "tpot_ms.mean")},
        {"user_tokens_per_s_overall", s->output_tokens / s->answer_s},
        {"input_tokens_served", s->input_tokens},
        {"cached_tokens_served", s->cached_tokens},
        {"output_tokens_served", s->output_tokens},
        {"usage_estimated_calls", s->estimated},
        {"cost_usd", s->calls ? s->cost_usd : NAN},
        {"cost_per_success", s->cost_usd / s->completed},
        {"graded", s->graded},
        {"accuracy", s->correct / s->graded},
        {"cost_per_correct", s->graded_cost_usd / s->correct},
    };
    for (size_t i = 0; i < COUNT(all); i++)
        document_set_number(figures, all[i].name, all[i].value);
}

json_t *figures_of(const struct bench_result *result, int group) {
    struct sums sums = {0};
    for (size_t i = 0; i < result->count; i++)
        if (record_is_in(&result->records[i], group))
            add_record(&sums, &result->records[i]);
    json_t *figures = json_object();
    add_spreads(figures, result, group);
    add_sums(figures, &sums);
    add_counts(figures, result, group);
    return figures;
}

json_t *figures_definitions(void) {
    static const char *const definitions[][2] = {
        {"ttft_ms",
         "From the call's scheduled start to its first content, reasoning included. A "
         "call without content enters with its wait, if it timed out or passed the limit."},
        {"first_answer_ms", "From the scheduled start to the first content that is not reasoning."},
        {"tpot_ms", "First to last content, divided by the streamed output tokens less one."},
        {"icl_ms", "The gap between two content events, pooled over all calls."},
        {"itl_ms", "That gap shared among the event's tokens, for calls where those are known."},
        {"total_ms", "From the scheduled start to the end of the reply, or to its failure."},
        {"lag_ms", "How late the generator itself was in starting a call."},
        {"duration_s", "From the first scheduled start to the last end. Rates are taken over it."},
        {"attainment", "Calls that succeeded within every limit, over calls offered. Failures and "
                       "refusals are misses."},
        {"goodput", "Calls that succeeded within every limit, per second."},
        {"output_tokens_per_s", "Output tokens of the calls that succeeded, per second."},
        {"user_tokens_per_s", "One over the mean TPOT: a user's pace after the first token."},
        {"accuracy", "Right answers over calls with an expectation. A failed call is wrong."},
        {"cost_per_correct", "The cost of the calls with an expectation, over the right answers."},
    };
    json_t *all = json_object();
    for (size_t i = 0; i < COUNT(definitions); i++)
        json_object_set_new(all, definitions[i][0], json_string(definitions[i][1]));
    return all;
}
