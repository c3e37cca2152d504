/* compare.h: how two runs differ, whether chance explains it, and gates on that. Pure functions. */
#pragma once
#include <jansson.h>

#include "app/bench/estimate.h"

enum change_verdict {
    CHANGE_UNKNOWN, /* one of the runs lacks the figure */
    CHANGE_UNCLEAR,
    CHANGE_LIKELY_BETTER, /* its own 95% interval leaves out 0 */
    CHANGE_LIKELY_WORSE,
    CHANGE_BETTER, /* and would after allowing for how many figures were compared */
    CHANGE_WORSE,
    CHANGE_VERDICT_COUNT
};
extern const char *const change_verdict_names[CHANGE_VERDICT_COUNT];

struct change {
    double before, after;
    struct estimate difference; /* at 95% */
    enum change_verdict verdict;
    bool is_repeat; /* first-answer times that equal TTFT in both runs */
};

struct comparison {
    struct change changes[METRIC_COUNT]; /* in the order of `metrics` */
    size_t paired_calls;
};

/* False without memory. */
MUST_USE bool compare_results(const struct bench_result *before, const struct bench_result *after,
                              struct comparison *comparison);
/* A list of sentences on how the conditions of two summaries differ. `group` may be NULL. */
json_t *compare_conditions(const json_t *before, const json_t *after, const char *group);

struct gate {
    int metric;     /* NONE for any figure that is worse */
    bool above;     /* it trips above the limit, rather than below */
    bool on_change; /* the limit is on the difference, and not on the second run's figure */
    bool relative;  /* and is a share of the first run's figure */
    double limit;
};

enum gate_outcome { GATE_PASSED, GATE_TRIPPED, GATE_UNDECIDED };

/* "worse", "worse>5%", "ttft_ms.p95>+10%", "attainment<-2%", "ttft_ms.p95>1000". */
MUST_USE bool gate_parse(struct span text, struct gate *gate, struct error *error);
/* `*metric` is the figure that decided it. */
enum gate_outcome gate_judge(const struct gate *gate, const struct comparison *comparison,
                             int *metric);
