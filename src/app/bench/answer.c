#include "app/bench/answer.h"

#include <stdio.h>

#include "app/bench/prompts.h"
#include "core/api/accept.h"
#include "core/api/answer/assemble.h"
#include "core/api/codec.h"
#include "core/api/provider_error.h"
#include "core/policy/budget/cost.h"

#define REPLY_LIMIT (64 * MIB)
enum { CHUNK_TOKENS_MAX = 4096 };

static bool is_graded(const struct order *order) {
    return order->prompt && expect_is_set(&order->prompt->expect) &&
           order->shape.api != API_EMBEDDINGS;
}

void answer_init(struct bench_answer *answer, const struct order *order, struct jdoc *doc) {
    *answer = (struct bench_answer){.order = order,
                                    .doc = doc,
                                    .arena = arena_with_limit(MIB),
                                    .events = sse_reader_with_limit(16 * MIB),
                                    .whole = buf_with_limit(REPLY_LIMIT),
                                    .http_status = NONE};
    reply_init(&answer->reply, (enum api)order->shape.api, 1, 0, &answer->arena);
}

void answer_free(struct bench_answer *answer) {
    reply_free(&answer->reply);
    meter_free(&answer->meter);
    sse_reader_free(&answer->events);
    buf_free(&answer->whole);
    assembly_free(answer->assembly);
    histogram_free(&answer->itl);
    arena_free(&answer->arena);
}

void answer_fail(struct bench_answer *answer, enum call_status status, const char *code) {
    if (answer->ended)
        return;
    answer->ended = true;
    answer->status = status;
    snprintf(answer->code, sizeof answer->code, "%s", code);
}

/* The provider's message may repeat the prompt or the key, so only its code is kept. */
static void fail_as_told(struct bench_answer *answer, const struct jnode *json) {
    struct provider_error error =
        provider_error_read(json, answer->http_status, (struct quotable){0});
    struct span label = provider_error_label(&error);
    char code[sizeof answer->code];
    if (label.len)
        snprintf(code, sizeof code, "%.*s", SPAN_ARG(label));
    else
        snprintf(code, sizeof code, "http_%d", answer->http_status);
    bool refused = error.status == 429 || error.status == 503 || error.status == 529;
    answer_fail(answer,
                refused               ? CALL_REJECTED
                : error.status == 504 ? CALL_TIMEOUT
                                      : CALL_ERROR,
                code);
}

void answer_read_head(struct bench_answer *answer, const struct http_head *head) {
    struct span degraded = http_header(head, "x-pacer-degraded");
    answer->http_status = head->status;
    answer->is_stand_in =
        span_contains(degraded, "stale") || span_contains(degraded, "fallback_reply");
    answer->in_events = head->status == 200 && codecs[answer->reply.api]->generates &&
                        span_starts_nocase(http_header(head, "content-type"), "text/event-stream");
    if (answer->in_events && is_graded(answer->order) &&
        !(answer->assembly = assembly_new(answer->reply.api, REPLY_LIMIT)))
        answer_fail(answer, CALL_ERROR, "out_of_memory");
}

static void follow_verdict(struct bench_answer *answer, const struct reply_step *step) {
    if (step->verdict == REPLY_ERROR)
        fail_as_told(answer, step->json);
    else if (step->verdict == REPLY_BROKEN)
        answer_fail(answer, CALL_ERROR, "broken_reply");
    else if (step->verdict == REPLY_ENDS)
        answer->ended = true;
}

/* Where a chunk says how many tokens there are so far, its gap is shared among its own. */
static void count_chunk(struct bench_answer *answer, int64_t now) {
    int64_t tokens = answer->reply.usage.output - answer->counted_tokens;
    if (tokens <= 0 || tokens > CHUNK_TOKENS_MAX)
        return;
    answer->counted_tokens += tokens;
    answer->counted_chunks++;
    for (int64_t i = 0; answer->meter.chunks && i < tokens; i++)
        histogram_add(&answer->itl, (now - answer->meter.last_at) / NS_PER_US / tokens);
}

void answer_read(struct bench_answer *answer, struct span bytes, int64_t now) {
    if (!answer->in_events) {
        buf_add(&answer->whole, bytes);
        if (answer->whole.failed)
            answer_fail(answer, CALL_ERROR, "reply_too_large");
        return;
    }
    struct sse_event event;
    enum sse_result framed;
    while (!answer->ended && (framed = sse_next(&answer->events, &bytes, &event)) != SSE_MORE) {
        if (framed == SSE_TOO_LARGE) {
            answer_fail(answer, CALL_ERROR, "reply_too_large");
            return;
        }
        struct reply_step step = reply_read_event(&answer->reply, &event, answer->doc);
        if (step.content != CONTENT_NONE)
            count_chunk(answer, now);
        meter_add(&answer->meter, step.content, now);
        if (answer->assembly && step.verdict <= REPLY_ENDS)
            assembly_add(answer->assembly, step.json);
        follow_verdict(answer, &step);
    }
}

void answer_read_end(struct bench_answer *answer, int64_t now) {
    if (answer->ended)
        return;
    if (answer->in_events) {
        answer_read(answer, sse_missing_end(&answer->events), now);
        if (!answer->reply.all_finished)
            answer_fail(answer, CALL_ERROR, "broken_reply");
        answer->ended = true;
    } else if (answer->http_status / 100 != 2) {
        fail_as_told(answer, jdoc_scan(answer->doc, buf_span(&answer->whole)));
    } else {
        struct reply_step step =
            reply_read_whole(&answer->reply, buf_span(&answer->whole), answer->doc);
        follow_verdict(answer, &step);
    }
}

static bool is_correct(struct bench_answer *answer) {
    if (answer->status != CALL_OK ||
        (answer->assembly && !assembly_write(answer->assembly, answer->doc, &answer->whole)))
        return false;
    struct buf text = buf_with_limit(REPLY_LIMIT);
    answer_add_text(answer->reply.api, jdoc_scan(answer->doc, buf_span(&answer->whole)), &text);
    bool correct = expect_is_met(&answer->order->prompt->expect, buf_span(&text));
    buf_free(&text);
    return correct;
}

/* What never came is late once the call has waited past the limit. A NAN limit never passes. */
static bool is_late(int64_t came_us, int64_t total_us, double limit_ms) {
    return (double)(came_us != NONE ? came_us : total_us) > limit_ms * 1e3;
}

static unsigned missed_limits(const double *limits_ms, const struct trace *trace) {
    unsigned missed = is_late(NONE, trace->total_us, limits_ms[GOOD_TOTAL]) << BUDGET_TOTAL;
    if (!trace->upstream_stream)
        return missed;
    return missed | is_late(trace->ttft_us, trace->total_us, limits_ms[GOOD_TTFT]) << BUDGET_TTFT |
           is_late(trace->first_answer_us, trace->total_us, limits_ms[GOOD_FIRST_ANSWER])
               << BUDGET_FIRST_ANSWER |
           ((double)trace->tpot_ns > limits_ms[GOOD_TPOT] * 1e6) << BUDGET_TPOT;
}

static void add_gaps(const struct bench_answer *answer, const struct usage *usage,
                     struct gaps *gaps) {
    const struct meter *meter = &answer->meter;
    histogram_merge(&gaps->icl, &meter->gaps);
    if (answer->counted_chunks == meter->chunks)
        histogram_merge(&gaps->itl, &answer->itl);
    else if (!usage->estimated && reply_streamed_tokens(&answer->reply, usage) == meter->chunks)
        histogram_merge(&gaps->itl, &meter->gaps);
}

void answer_report(struct bench_answer *answer, int64_t start_time, int64_t now,
                   int64_t input_estimate, struct bench_record *record, struct gaps *gaps) {
    const struct bench_group *group = answer->order->group;
    bool was_served = answer->status == CALL_OK || answer->meter.chunks > 0;
    struct usage usage = was_served ? reply_usage(&answer->reply, input_estimate) : USAGE_UNKNOWN;
    struct trace trace;
    trace_init(&trace);
    trace.status = answer->status;
    trace.total_us = (now - start_time) / NS_PER_US;
    trace.upstream_stream = answer->order->shape.stream;
    meter_report(&answer->meter, start_time, reply_streamed_tokens(&answer->reply, &usage), &trace);
    trace.missed = missed_limits(group->goodput_ms, &trace);
    add_gaps(answer, &usage, gaps);

    record->status = answer->status;
    record->http_status = answer->http_status;
    record->within_budget = answer->status == CALL_OK && !trace.missed && !answer->is_stand_in;
    record->excluded_from_slo = answer->status == CALL_CANCELLED && !trace.missed;
    record->ttft_us = trace_ttft_sample_us(&trace);
    record->first_answer_us = trace.first_answer_us;
    record->tpot_ns = trace.tpot_ns;
    record->total_us = trace.total_us;
    record->icl_max_us = trace.icl_max_us;
    record->chunks = trace.chunks;
    record->input_tokens = usage.input;
    record->cached_tokens = usage.cached;
    record->output_tokens = usage.output;
    record->usage_estimated = usage.estimated;
    record->cost_usd = cost_of_usage(&group->price, &usage);
    bool counts = is_graded(answer->order) && answer->status != CALL_CANCELLED;
    record->correct = counts ? is_correct(answer) : NONE;
}
