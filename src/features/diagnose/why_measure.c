/* Turns a trace into measures, so that each kind of delay is counted under one name only. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/trace/prompt_blocks.h"
#include "features/diagnose/why_sample.h"

/* A stall is a gap that a reader notices, and that is far beyond the stream's others. */
enum { STALL_MS = 400, STALL_GAPS = 8 };
enum { BUFFERED_TOKENS_MIN = 12, BUFFERED_TOKENS_PER_CHUNK = 16, BUFFERED_MS_MIN = 100 };
/* Smaller blocks read well enough, and a busy machine makes them too. */
enum { BLOCK_GAP_MS = 200 };
/* No model writes this fast. */
#define IMPOSSIBLE_TPOT_MS 0.25

static float ms_of(int64_t us) {
    return us == NONE ? NAN : (float)us / 1000;
}

static float stage_ms(const struct trace *trace, enum stage stage) {
    return (float)MAX(trace->stage_us[stage], 0) / 1000;
}

static float count_of(int64_t count) {
    return count == NONE ? NAN : (float)count;
}

static void measure_attempts(struct why_sample *sample, const struct trace *trace,
                             struct why_call *call) {
    float *m = call->measures, failed = 0;
    bool was_silent = false, diverted = trace->degraded != 0;
    for (size_t i = 0; i < trace->attempt_count; i++) {
        const struct trace_attempt *attempt = &trace->attempts[i];
        if (span_choice(attempt->reason, "classify|summary|embed") != NONE)
            continue;
        if (span_choice(attempt->outcome, "lost|timeout") != NONE) {
            was_silent = true;
        } else if (span_choice(attempt->outcome, "ok|truncated|cancelled|stalled|preempted") ==
                   NONE) {
            failed++;
            call->labels[L_DETAIL] = why_sample_label(sample, attempt->outcome);
        } else {
            diverted |= span_choice(attempt->reason, "failover|race|escalation|spill") != NONE;
        }
    }
    m[M_FAILED_ATTEMPTS] = failed;
    m[M_SILENCE] = was_silent && failed == 0 ? m[PART_RETRY] : 0;
    m[M_RETRYING] = failed > 0 ? m[PART_RETRY] : 0;
    m[M_DIVERTED] = diverted;
}

/* Whether most chunks came glued to the one before. */
static bool came_in_blocks(struct span encoded_gaps) {
    struct histogram gaps = {0};
    bool glued = histogram_merge_encoded(&gaps, &encoded_gaps) && gaps.count >= 8 &&
                 histogram_percentile(&gaps, 0.75) < 1000 * IMPOSSIBLE_TPOT_MS;
    histogram_free(&gaps);
    return glued;
}

static bool is_buffered(const struct record *record, float tokens, float model_ms) {
    const struct trace *trace = &record->trace;
    if (model_ms < BUFFERED_MS_MIN || trace->client_wait_us > 0)
        return false;
    return tokens >= (float)(BUFFERED_TOKENS_PER_CHUNK * trace->chunks) ||
           ms_of(trace->generation_us) < IMPOSSIBLE_TPOT_MS * tokens ||
           (ms_of(trace->icl_max_us) >= BLOCK_GAP_MS && record->gaps.len &&
            came_in_blocks(record->gaps));
}

/* The longest gap's excess over the others, if it is a stall. */
static float stall_ms(const struct trace *trace, float held_back_ms) {
    float longest = ms_of(trace->icl_max_us);
    if (trace->chunks < 2)
        return 0;
    float usual = (ms_of(trace->generation_us) - longest) / (float)MAX(trace->chunks - 2, 1);
    longest -= held_back_ms;
    return longest >= STALL_MS && longest >= STALL_GAPS * usual ? longest - usual : 0;
}

static void measure_stream(const struct record *record, float model_ms, float *m) {
    const struct trace *trace = &record->trace;
    float start = fminf(stage_ms(trace, STAGE_CONNECT) + ms_of(trace->model_ttft_us), model_ms);
    float held_back = fminf((float)MAX(trace->client_wait_us, 0) / 1000, model_ms - start);
    float rest = model_ms - start - held_back, writing = ms_of(trace->generation_us);
    float last_gap = rest - writing; /* a stall that ended the call is no gap between chunks */
    float stalled = stall_ms(trace, held_back);
    /* What piled up during a stall comes all at once, too. */
    bool is_one_pause = stalled > 0 && stalled >= writing / 3;
    /* The same count that the trace's own pace was taken over. */
    float tokens = trace->tpot_ns > 0 ? writing * 1e6F / (float)trace->tpot_ns + 1
                                      : m[M_OUTPUT] - fmaxf(m[M_REASONING], 0);
    if (tokens >= BUFFERED_TOKENS_MIN)
        m[M_BUFFERED] = !is_one_pause && is_buffered(record, tokens, model_ms);
    if (m[M_BUFFERED] == 1) {
        stalled = 0;
    } else {
        m[M_START] = start;
        if (tokens >= 4 && held_back == 0)
            m[M_TPOT] = (writing - stalled) / (tokens - 1);
        stalled += last_gap >= STALL_MS ? last_gap : 0;
        m[M_STALLED] = stalled > 0 || span_is(trace->error_code, "stream_stalled");
    }
    m[PART_FIRST_TOKEN] = start;
    m[PART_STALL] = fminf(stalled, rest);
    m[PART_DECODE] = rest - m[PART_STALL];
    m[PART_CLIENT] += held_back;
    m[M_MODEL_TIME] -= held_back;
}

static void measure_model(const struct record *record, float *m) {
    const struct trace *trace = &record->trace;
    float model_ms = stage_ms(trace, STAGE_CONNECT) + stage_ms(trace, STAGE_MODEL);
    bool answered = m[M_FAILED] == 0, waited = answered || trace->status == CALL_TIMEOUT;
    m[trace->upstream_stream ? PART_FIRST_TOKEN : PART_WHOLE_REPLY] = model_ms;
    if (m[M_HIT] == 1 || trace->stage_us[STAGE_CONNECT] == NONE ||
        (trace->degraded & DEGRADED_STAND_IN))
        return;
    m[M_INPUT] = count_of(trace->usage.input);
    if (answered) {
        m[M_MODEL_TIME] = model_ms;
        m[M_CACHED] = count_of(trace->usage.cached);
        m[M_OUTPUT] = count_of(trace->usage.output);
        m[M_REASONING] = (float)MAX(trace->usage.reasoning, 0);
    }
    if (trace->model_ttft_us != NONE && trace->generation_us != NONE) {
        m[PART_WHOLE_REPLY] = 0;
        measure_stream(record, model_ms, m);
    } else if (waited) {
        m[trace->upstream_stream ? M_START : M_WHOLE] = model_ms;
    }
}

static float shared_part(struct why_sample *sample, const struct trace *trace) {
    struct prompt_block blocks[PROMPT_MARKS_MAX];
    size_t count = prompt_blocks_of(trace, trace->prompt_bytes, blocks);
    int64_t shared = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t *slot = &sample->blocks[blocks[i].id % WHY_BLOCKS_REMEMBERED];
        uint32_t check = (uint32_t)(blocks[i].id >> 32);
        shared = *slot == check ? blocks[i].end_tokens : shared;
        *slot = check;
    }
    return count ? (float)shared / (float)trace->prompt_bytes : NAN;
}

static void set_labels(struct why_sample *sample, const struct trace *trace,
                       struct why_call *call) {
    char replica[16] = "";
    if (trace->replica > 0)
        snprintf(replica, sizeof replica, "%d", trace->replica);
    const struct span names[L_COUNT] = {
        [L_WORKFLOW] = trace->workflow, [L_TENANT] = trace->tenant,
        [L_TIER] = trace->tier,         [L_MODEL] = trace->model,
        [L_UPSTREAM] = trace->upstream, [L_REPLICA] = span_of(replica),
        [L_RULES] = trace->rules};
    for (size_t i = 0; i < L_COUNT; i++) {
        /* However many tenants there are, they leave room for the other names. */
        bool is_crowding = i == L_TENANT && sample->name_count >= WHY_NAMES_MAX - 1024;
        call->labels[i] =
            is_crowding ? why_sample_known(sample, names[i]) : why_sample_label(sample, names[i]);
    }
}

void why_measure_call(struct why_sample *sample, const struct record *record,
                      struct why_call *call) {
    const struct trace *trace = &record->trace;
    float *m = call->measures;
    set_labels(sample, trace, call);
    if (trace->run.len)
        call->run = (uint16_t)(1 + span_hash(trace->run) % (WHY_NAMES_MAX - 1));
    call->background = trace->background;
    call->system_head = trace->system_head;
    call->system_tail = trace->system_tail;
    memset(m, 0, PART_COUNT * sizeof *m);
    m[M_UPLOAD] = stage_ms(trace, STAGE_RECEIVE);
    m[PART_APP] = stage_ms(trace, STAGE_APP);
    m[PART_GATEWAY] = stage_ms(trace, STAGE_PREPARE);
    m[PART_QUEUE] = stage_ms(trace, STAGE_QUEUE);
    m[PART_RETRY] = stage_ms(trace, STAGE_RETRY);
    m[PART_CLIENT] = m[M_UPLOAD] + stage_ms(trace, STAGE_DELIVER);
    m[M_TOTAL] = ms_of(trace->total_us);
    m[M_TTFT] = ms_of(trace_ttft_sample_us(trace));
    m[M_FAILED] = trace->status != CALL_OK && trace->status != CALL_TRUNCATED;
    m[M_MISSED] = !trace->within_budget;
    m[M_REFUSED] = m[M_FAILED] == 1 &&
                   (span_is(trace->error_code, "overloaded") || trace->failed_stage == STAGE_QUEUE);
    m[M_HIT] = trace->cache == CACHE_HIT || trace->cache == CACHE_SIMILAR;
    m[M_COST] = isnan(trace->cost_usd) && !isnan(trace->saved_usd) ? 0 : (float)trace->cost_usd;
    m[M_WASTED_USD] = (float)trace->wasted_usd;
    m[M_IN_FLIGHT] = count_of(trace->in_flight);
    m[M_QUEUE_DEPTH] = count_of(trace->queue_depth);
    m[M_SHARED] = shared_part(sample, trace);
    measure_attempts(sample, trace, call);
    measure_model(record, m);
    m[M_WAIT] = m[PART_QUEUE] + m[PART_FIRST_TOKEN] + m[PART_WHOLE_REPLY];
}

/* A table of fixed size in which a newer hash replaces an older, as in a prompt cache. */
enum { REMEMBERED = 16384 };

static bool was_seen(int64_t *table, int64_t hash) {
    int64_t *slot = &table[(uint64_t)hash % REMEMBERED];
    bool seen = *slot == hash + 1;
    *slot = hash + 1;
    return seen;
}

bool why_measure_prompts(struct why_call *const *calls, size_t count) {
    int64_t *heads = calloc((size_t)2 * REMEMBERED, sizeof *heads);
    if (!heads)
        return false;
    for (size_t i = 0; i < count; i++) {
        struct why_call *call = calls[i];
        if (call->system_head == NONE)
            continue;
        bool is_new = !was_seen(heads, call->system_head & UINT32_MAX);
        call->measures[M_NEW_HEAD] = is_new;
        call->measures[M_UNSTABLE] =
            was_seen(heads + REMEMBERED, call->system_tail & UINT32_MAX) && is_new;
    }
    free(heads);
    return true;
}
