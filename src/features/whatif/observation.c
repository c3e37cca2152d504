#include "features/whatif/observation.h"

/* A gap counts as a pause of its own if it is this long, and this many times the usual one. */
enum { PAUSE_MS = 250, PAUSE_GAPS = 10 };
enum { NO_PAUSE_US = 5000 };

/* By their stored names. pacer ended an attempt of any other name. */
static const struct ending {
    const char *name;
    enum outcome outcome;
    enum error_class class;
} endings[] = {
    {"ok", .outcome = OUTCOME_OK},
    {"rejected", .outcome = OUTCOME_REJECTED},
    {"unreachable", .outcome = OUTCOME_UNREACHABLE},
    {"broken", .outcome = OUTCOME_BROKEN},
    {"stalled", .outcome = OUTCOME_STALLED},
    {"server_error", OUTCOME_REFUSED, ERROR_TRANSIENT},
    {"rate_limited", OUTCOME_REFUSED, ERROR_RATE_LIMIT},
    {"out_of_quota", OUTCOME_REFUSED, ERROR_QUOTA},
    {"auth_error", OUTCOME_REFUSED, ERROR_AUTH},
    {"not_found", OUTCOME_REFUSED, ERROR_NOT_FOUND},
    {"context_too_long", OUTCOME_REFUSED, ERROR_TOO_LONG},
    {"refused", OUTCOME_REFUSED, ERROR_CALLER},
    {"unknown_error", OUTCOME_REFUSED, ERROR_UNKNOWN},
    {"edit_refused", OUTCOME_REFUSED, ERROR_EDIT},
};

static struct ending ending_of(struct span name) {
    for (size_t i = 0; i < COUNT(endings); i++)
        if (span_is(name, endings[i].name))
            return endings[i];
    return (struct ending){.outcome = OUTCOME_CANCELLED};
}

bool attempt_is_subrequest(const struct trace_attempt *attempt) {
    return span_index(attempt->reason, reason_names + REASON_CLASSIFY,
                      REASON_EMBED - REASON_CLASSIFY + 1) != NONE;
}

int observation_answer(const struct trace *trace) {
    for (size_t i = trace->upstream.at ? trace->attempt_count : 0; i--;) {
        const struct trace_attempt *attempt = &trace->attempts[i];
        if (span_equal(attempt->model, trace->model) && !span_is(attempt->outcome, "lost") &&
            !attempt_is_subrequest(attempt))
            return (int)i;
    }
    return NONE;
}

static void read_answer(const struct trace *trace, struct observation *seen) {
    seen->output = MAX(trace->usage.output, 0);
    if (seen->wait == NONE && trace->model_ttft_us != NONE) /* before attempts had their own */
        seen->wait = MIN(trace->model_ttft_us * NS_PER_US, seen->duration);
    if (seen->wait == NONE || seen->output < 2)
        return;
    int64_t rest = seen->duration - seen->wait, gap = MAX(trace->icl_max_us, 0) * NS_PER_US;
    int64_t flow = seen->is_complete ? rest : MAX(trace->generation_us, 0) * NS_PER_US;
    int64_t long_gap = MAX(PAUSE_MS * NS_PER_MS, PAUSE_GAPS * (flow - gap) / seen->output);
    seen->pause = gap >= long_gap && trace->chunks > PAUSE_GAPS ? MIN(gap, flow) : 0;
    seen->pace = (double)MAX(flow - seen->pause, 1) / (double)(seen->output - 1);
    if (observation_is_bound(seen) && rest - flow >= MAX(long_gap, NS_PER_S))
        seen->outcome = OUTCOME_STALLED;
}

static int64_t writing_us(const struct trace_attempt *attempt) {
    return attempt->first_token_us < 0 ? 0 : MAX(attempt->duration_us - attempt->first_token_us, 0);
}

/* The attempts of a call that was preempted share its tokens, taken to be in proportion to time. */
static void read_part(const struct trace *trace, size_t place, struct observation *seen) {
    double tokens = (double)(MAX(trace->usage.output, 0) + MAX(trace->wasted_output_tokens, 0));
    double all_us = 1, before_us = 0;
    for (size_t i = 0; i < trace->attempt_count; i++) {
        all_us += (double)writing_us(&trace->attempts[i]);
        before_us += i < place ? (double)writing_us(&trace->attempts[i]) : 0;
    }
    seen->is_complete = false;
    seen->output = (int64_t)(tokens * (double)writing_us(&trace->attempts[place]) / all_us);
    if (span_is(trace->attempts[place].reason, reason_names[REASON_CONTINUE]))
        seen->input += (int64_t)(tokens * before_us / all_us);
}

/* A trace does not tell a kept connection from a new one, but only there does a retry follow with
 * no pause. */
static bool met_idle_close(const struct trace *trace, size_t place) {
    const struct trace_attempt *attempt = &trace->attempts[place], *next = attempt + 1;
    return span_is(attempt->outcome, "broken") && attempt->http_status <= 0 &&
           attempt->duration_us < NS_PER_S / NS_PER_US &&
           (place + 1 == trace->attempt_count ||
            next->start_us - attempt->start_us - attempt->duration_us <= NO_PAUSE_US);
}

bool observation_of(const struct trace *trace, size_t place, int64_t start_time,
                    struct observation *seen) {
    const struct trace_attempt *attempt = &trace->attempts[place];
    struct ending ending = ending_of(attempt->outcome);
    if (ending.class == ERROR_EDIT || attempt->duration_us < 0 || attempt_is_subrequest(attempt))
        return false;
    bool is_answer = observation_answer(trace) == (int)place;
    int64_t input = trace->usage.input > 0 ? trace->usage.input : trace->estimated_input_tokens;
    int64_t cached = is_answer ? MAX(MIN(trace->usage.cached, input - 1), 0) : 0;
    *seen = (struct observation){
        .call_id = trace->id,
        .at = start_time + MAX(attempt->start_us, 0) * NS_PER_US,
        .duration = attempt->duration_us * NS_PER_US,
        .wait = attempt->first_token_us < 0 ? NONE : attempt->first_token_us * NS_PER_US,
        .input = MAX(input - cached, 1),
        .cached = cached,
        .output = NONE,
        .outcome = ending.outcome,
        .class = ending.class,
        .status = attempt->http_status,
        .retry_after_ms = attempt->retry_after_ms,
        .replica = (size_t)MIN(MAX(attempt->replica, 1), CONFIG_REPLICAS_MAX) - 1,
        .is_background = trace->background,
        .met_idle_close = met_idle_close(trace, place),
        .streams = trace->upstream_stream || attempt->first_token_us >= 0};
    seen->is_complete = observation_has_answer(seen);
    if (trace->preemptions > 0)
        read_part(trace, place, seen);
    else if (is_answer)
        read_answer(trace, seen);
    else if (!seen->streams && trace->status == CALL_OK) /* it would have been about as long */
        seen->output = trace->usage.output;
    if (observation_is_bound(seen) && seen->wait != NONE)
        seen->outcome = OUTCOME_OK;
    return true;
}
