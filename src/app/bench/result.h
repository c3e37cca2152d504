/* result.h: what a run measured: a record for each call, and the gaps between chunks for each
 * group. It holds no prompt, answer or credential. One thread at a time. Owns its records and
 * histograms, and borrows the plan's names. What was not observed is NONE or NAN. */
#pragma once
#include "app/bench/plan.h"
#include "core/trace/trace.h"

struct bench_record {
    size_t group;
    const char *tenant;
    const char *error; /* a code, or NULL */
    int64_t line;      /* in the file of prompts, or else of the trace; 0 without one */
    int64_t start_us;  /* when it was due, from the run's start */
    int64_t end_us;
    int64_t lag_us;  /* how late the generator itself was in starting it */
    int64_t ttft_us; /* or the wait of a call that failed late without content */
    int64_t first_answer_us, tpot_ns, total_us, icl_max_us, chunks;
    int64_t input_tokens, cached_tokens, output_tokens;
    double cost_usd;
    enum call_status status;
    int http_status;
    int correct; /* NONE without an expectation */
    bool within_budget, usage_estimated;
    bool excluded_from_slo; /* cut off by an interruption while it was still inside its budget */
};

struct gaps {
    struct histogram icl, itl; /* microseconds */
};

enum { RESULT_CODES_MAX = 64 };

struct bench_result {
    struct bench_record *records; /* in order of their start, once the run is over */
    size_t count, capacity;
    struct gaps *gaps; /* for each group */
    size_t group_count;
    int64_t started_unix_us, wall_us, cpu_us, peak_open;
    int64_t repeated_prompts;
    int64_t short_answers; /* that ended well before a cap which stood for their length */
    bool interrupted;
    char stopped_because[128];        /* why the run gave up early, or "" */
    struct error first_network_error; /* its message is "" without one */
    const char *codes[RESULT_CODES_MAX];
    size_t code_count;
    struct arena memory;
};

/* False without memory. Free it either way. */
MUST_USE bool result_init(struct bench_result *result, size_t group_count);
void result_free(struct bench_result *result);
/* Makes room for `count` records in all, so that adding them cannot fail. */
MUST_USE bool result_reserve(struct bench_result *result, size_t count);
/* A lasting copy of an error code. Past RESULT_CODES_MAX different ones, "other". */
const char *result_code(struct bench_result *result, struct span code);
void result_sort(struct bench_result *result);

/* One of a record's measurements. */
struct measure {
    const char *name;
    size_t offset;
    double divisor; /* from the record's unit to the name's */
};
enum {
    MEASURE_TTFT,
    MEASURE_FIRST_ANSWER,
    MEASURE_TPOT,
    MEASURE_TOTAL,
    MEASURE_INPUT,
    MEASURE_OUTPUT,
    MEASURE_LAG,
    MEASURE_COUNT
};
extern const struct measure measures[MEASURE_COUNT];

/* NAN if the call adds nothing to that distribution. */
double record_measure(const struct bench_record *record, const struct measure *measure);

struct sample {
    double *values; /* ascending; the caller frees them */
    size_t count;
};
/* `group` is NONE for all. Empty without memory. */
struct sample result_sample(const struct bench_result *result, int group,
                            const struct measure *measure);
void sample_sort(struct sample *sample);
/* Interpolated as NumPy does. NAN when empty. */
double sample_percentile(const struct sample *sample, double rank);

static inline bool record_is_in(const struct bench_record *record, int group) {
    return group == NONE || record->group == (size_t)group;
}
