/* trace.h: the record that each call leaves. It holds no prompt, answer or credential.
 * Plain data that borrows its text, attempts and gaps from whoever filled it in. Any thread.
 * What was not observed is NONE (numbers), NAN (money) or an absent span, and is shown as null.
 * Durations are whole microseconds. Enum values and bits are stored on disk: add at the end only.
 * docs/reference/metrics.md defines each field. */
#pragma once
#include "core/api/api.h"
#include "core/api/rate_headers.h"
#include "core/api/usage.h"
#include "lib/base/histogram.h"

/* Names the definitions of the figures. */
enum { METRICS_VERSION = 1 };

enum call_status {
    CALL_OK,
    CALL_TRUNCATED,
    CALL_ERROR,
    CALL_TIMEOUT,
    CALL_REJECTED,
    CALL_CANCELLED,
    CALL_STATUS_COUNT
};
extern const char *const call_status_names[CALL_STATUS_COUNT];

enum stage {
    STAGE_UNSET = NONE,
    STAGE_APP,
    STAGE_RECEIVE,
    STAGE_PREPARE,
    STAGE_QUEUE,
    STAGE_RETRY,
    STAGE_CONNECT,
    STAGE_MODEL,
    STAGE_DELIVER,
    STAGE_COUNT
};
/* "app", "receive" and so on. In `stages` each has "_ms" after it. */
extern const char *const stage_names[STAGE_COUNT];

/* The budget keys that a call can break. */
enum budget_key {
    BUDGET_TTFT,
    BUDGET_TPOT,
    BUDGET_FIRST_ANSWER,
    BUDGET_TOTAL,
    BUDGET_STALL,
    BUDGET_INPUT_TOKENS,
    BUDGET_COST,
    BUDGET_ATTEMPT,
    BUDGET_KEY_COUNT
};
#define BUDGET_BIT(key) (1U << (key))
extern const char *const budget_key_names[BUDGET_KEY_COUNT];

enum degradation {
    DEGRADED_FAILOVER,
    DEGRADED_PRESSURE,
    DEGRADED_STALE,
    DEGRADED_FALLBACK_REPLY,
    DEGRADED_COST,      /* money that was short lowered its cap, or ruled a preferred model out */
    DEGRADED_CLASSIFY,  /* its difficulty could not be rated */
    DEGRADED_SUMMARY,   /* turns were dropped without their summary */
    DEGRADED_WRAP_UP,   /* its run's limit took its tools away */
    DEGRADED_TRUNCATED, /* its deadline cut it short */
    DEGRADATION_COUNT
};
#define DEGRADED_BIT(how) (1U << (how))
/* Every attempt failed, and something else was sent in place of the error. */
#define DEGRADED_STAND_IN (DEGRADED_BIT(DEGRADED_STALE) | DEGRADED_BIT(DEGRADED_FALLBACK_REPLY))
extern const char *const degradation_names[DEGRADATION_COUNT];

enum cache_result {
    CACHE_OFF,
    CACHE_MISS,
    CACHE_HIT,
    CACHE_SIMILAR,
    CACHE_STALE,
    CACHE_RESULT_COUNT
};
extern const char *const cache_result_names[CACHE_RESULT_COUNT];

/* What POST /pacer/feedback said. */
enum verdict { VERDICT_UNSET = NONE, VERDICT_WRONG, VERDICT_CORRECT, VERDICT_COUNT };
extern const char *const verdict_names[VERDICT_COUNT];

struct trace_attempt {
    struct span model;
    struct span reason;  /* why it started, such as "first" */
    struct span outcome; /* how it ended, such as "ok" or "unreachable" */
    int64_t start_us;    /* from the call's start */
    int64_t duration_us;
    int http_status;
    double cost_usd;
    int replica;            /* counted from 1 */
    int64_t first_token_us; /* from its own start */
    int64_t retry_after_ms;
    int64_t rate_limits[RATE_UNIT_COUNT]; /* a minute, as its reply's head gave them */
};

enum { TRACE_ATTEMPTS_MAX = 32 };

struct trace {
    int64_t id; /* see request_id.h; it also gives `time` */
    int metrics_version;
    struct span client_request_id, upstream_request_id;
    struct span trace_id, parent_span_id; /* from `traceparent` */
    bool trace_sampled;                   /* likewise */
    struct span workflow, tenant, tier, user, role, run;
    struct span job; /* whose item it is */
    struct span risk, difficulty;
    struct span key;  /* the name of the access key */
    struct span node; /* in a cluster */
    struct span model, served_model, upstream;
    enum api api;
    bool stream;          /* the client asked for a stream */
    bool upstream_stream; /* the upstream was asked for one, so a first token could be seen */

    /* What the caller asked for, from which a replay can make the call again. */
    struct span requested_model;
    int64_t requested_output_tokens, estimated_input_tokens, deadline_ms;
    bool has_tools;

    enum call_status status;
    int http_status;
    struct span error_code;
    enum stage failed_stage;
    bool content_sent;
    bool hit_output_cap; /* the answer ended for its length, whoever set the cap */

    int64_t stage_us[STAGE_COUNT]; /* those that are not NONE add up to total_us */
    int64_t total_us;
    int64_t ttft_us, first_answer_us, model_ttft_us, generation_us;
    int64_t tpot_ns; /* finer, as a fast engine's pace is a few microseconds */
    int64_t chunks, icl_max_us;
    int64_t client_wait_us;       /* for how long a slow client held the upstream back */
    const struct histogram *gaps; /* between content events, in microseconds; may be NULL */

    struct usage usage;
    int64_t trimmed_tokens;
    struct span context_dropped; /* percent-encoded ids, with commas between */
    double cost_usd, wasted_usd;
    bool cost_estimated; /* it rests on estimated tokens, or lacks a part whose price is unknown */
    double saved_usd;    /* what the answers that came from the cache had cost */
    /* NONE unless it was preempted: how often, the input that was computed again for that, and the
     * output that was thrown away. */
    int64_t preemptions, wasted_input_tokens, wasted_output_tokens;

    const struct trace_attempt *attempts;
    size_t attempt_count;
    struct span passed_over;   /* the models that could not serve it, each with the reason */
    struct span dropped_hints; /* that a translation left out, with commas between */
    int64_t in_flight, queue_depth;
    int replica;     /* of its upstream, counted from 1 */
    bool background; /* its class is meant to wait */
    /* Keyed hashes of the two ends of a long system prompt, which show whether it stays the same.
     */
    int64_t system_head, system_tail;
    struct span prompt_marks; /* keyed hashes, and no text: see prompt_blocks.h */
    int64_t prompt_bytes;

    enum cache_result cache;
    struct span cache_off_reason; /* where the workflow has a cache, such as "no_user" */
    struct span rules;            /* names, with commas between */
    unsigned degraded;            /* DEGRADED_BITs */
    unsigned missed;              /* BUDGET_BITs */
    bool within_budget;
    /* Left out of attainment and the failure rates: the caller's own mistake, a quota refusal, or
     * a cancel made inside the budget. */
    bool excluded_from_slo;
    double error_budget; /* the workflow's, as a fraction, for burn rate; or NAN */

    bool replayed; /* recorded traffic that an admin sent again, which is charged to no tenant */

    bool in_run;           /* its run has a record of it, and succeeds or fails in its place */
    int64_t run_anchor;    /* the id of its run's first call, which names the run's span; or NONE */
    struct span run_limit; /* the key of `run` that refused it, ended it or made it the last */
    /* These are added to the stored trace later. A run's last call carries the last two. */
    enum verdict verdict, run_verdict;
    bool run_succeeded;
};

/* A trace in which nothing has been observed. */
void trace_init(struct trace *trace);

/* What the call adds to the TTFT distribution, or NONE. A stream that ended without content enters
 * with its wait if that passed the target or it timed out, so that failures don't look fast. */
int64_t trace_ttft_sample_us(const struct trace *trace);

/* How many attempts were made at an answer, but for pacer's own requests and its preemptions. */
size_t trace_answer_attempts(const struct trace *trace);
