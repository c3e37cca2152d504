#include "services/runtime/counters.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/trace/groups.h"
#include "lib/base/lock.h"

const char *const attempt_reason_labels[ATTEMPT_REASON_COUNT] = {
    "first", "retry",    "failover", "race",     "escalation", "resume", "probe",
    "spill", "continue", "restart",  "classify", "summary",    "embed",  "other"};
const char *const attempt_outcome_labels[ATTEMPT_OUTCOME_COUNT] = {
    "ok",         "unreachable", "broken",           "truncated",    "timeout",      "stalled",
    "cancelled",  "lost",        "rejected",         "server_error", "rate_limited", "out_of_quota",
    "auth_error", "not_found",   "context_too_long", "refused",      "preempted",    "other"};

const int64_t *curve_bounds(enum curve curve) {
    static const int64_t waits[CURVE_BOUNDS] = {
        10000,   25000,   50000,   100000,  250000,   500000,   750000,   1000000,
        1500000, 2000000, 3000000, 5000000, 10000000, 20000000, 60000000, 300000000};
    static const int64_t totals[CURVE_BOUNDS] = {
        25000,   100000,   250000,   500000,   1000000,  2000000,  3000000,   5000000,
        7500000, 10000000, 15000000, 20000000, 30000000, 60000000, 120000000, 600000000};
    static const int64_t paces[CURVE_BOUNDS] = {1000,   2500,   5000,    10000,  15000,  20000,
                                                30000,  40000,  50000,   75000,  100000, 150000,
                                                250000, 500000, 1000000, 5000000};
    static const int64_t tokens[CURVE_BOUNDS] = {16,    32,     64,     128,    256,   512,
                                                 1024,  2048,   4096,   8192,   16384, 32768,
                                                 65536, 131072, 262144, 1048576};
    static const int64_t *const bounds[CURVE_COUNT] = {
        [CURVE_TTFT] = waits,          [CURVE_FIRST_ANSWER] = waits,  [CURVE_TPOT] = paces,
        [CURVE_ICL] = paces,           [CURVE_QUEUE] = waits,         [CURVE_TOTAL] = totals,
        [CURVE_INPUT_TOKENS] = tokens, [CURVE_OUTPUT_TOKENS] = tokens};
    return bounds[curve];
}

typedef _Atomic double cell_value;

struct label_set {
    uint64_t hash;
    struct span labels[LABEL_COUNT];
    cell_value *_Atomic shards[]; /* each made by its loop on first use; then the labels' text */
};

enum { SLOTS = 4 * COUNTERS_SETS_MAX, CACHE_LINE = 64 };

struct counters {
    size_t shard_count;
    pthread_mutex_t adding; /* readers never take it */
    _Atomic size_t count, invented;
    struct label_set *all[COUNTERS_SETS_MAX];
    struct label_set *_Atomic slots[SLOTS];
};

static uint64_t hash_of(const struct span *labels) {
    uint64_t hash = 0;
    for (int i = 0; i < LABEL_COUNT; i++)
        hash = hash * 31 + span_hash(labels[i]);
    return hash;
}

/* The set with these labels, or NULL and the slot where it belongs. */
static struct label_set *find(struct counters *c, const struct span *labels, size_t *slot) {
    uint64_t hash = hash_of(labels);
    for (*slot = hash % SLOTS;; *slot = (*slot + 1) % SLOTS) {
        struct label_set *set = atomic_load_explicit(&c->slots[*slot], memory_order_acquire);
        bool same = set && set->hash == hash;
        for (int i = 0; same && i < LABEL_COUNT; i++)
            same = span_equal(set->labels[i], labels[i]);
        if (same || !set)
            return set;
    }
}

static struct label_set *set_new(const struct span *labels, size_t shards) {
    size_t text_at = sizeof(struct label_set) + shards * sizeof(void *), size = text_at;
    for (int i = 0; i < LABEL_COUNT; i++)
        size += labels[i].len;
    struct label_set *set = calloc(1, size);
    if (!set)
        return NULL;
    set->hash = hash_of(labels);
    char *text = (char *)set + text_at;
    for (int i = 0; i < LABEL_COUNT; text += labels[i++].len) {
        set->labels[i] = (struct span){text, labels[i].len};
        if (labels[i].len)
            memcpy(text, labels[i].at, labels[i].len);
    }
    return set;
}

static bool has_room(const struct counters *c, bool is_invented) {
    return c->count < COUNTERS_SETS_MAX && !(is_invented && c->invented >= COUNTERS_INVENTED_MAX);
}

static struct label_set *find_or_add(struct counters *c, const struct span *labels,
                                     bool is_invented) {
    size_t slot;
    struct label_set *set = find(c, labels, &slot);
    if (set || !has_room(c, is_invented))
        return set;
    HOLD_LOCK(&c->adding);
    set = find(c, labels, &slot);
    if (!set && has_room(c, is_invented) && (set = set_new(labels, c->shard_count))) {
        c->all[c->count] = set;
        c->slots[slot] = set;
        c->invented += is_invented;
        c->count++;
    }
    return set;
}

/* Callers' own names have a share of the table, so that they cannot crowd out the configured ones.
 * A workflow that was refused as unknown gets none of it. */
static struct label_set *admit(struct counters *c, const struct config *config,
                               struct span *labels) {
    if (labels[LABEL_WORKFLOW].len && !config->any_workflow &&
        !config_workflow(config, labels[LABEL_WORKFLOW]))
        labels[LABEL_WORKFLOW] = SPAN(GROUP_OTHER);
    const bool listed[LABEL_COUNT] = {
        !config->any_workflow || config_workflow(config, labels[LABEL_WORKFLOW]),
        config_model(config, labels[LABEL_MODEL]) != NULL,
        span_is(labels[LABEL_TIER], config_tier(config, labels[LABEL_TIER])->name)};
    struct span plain[LABEL_COUNT];
    bool is_invented = false;
    for (int i = 0; i < LABEL_COUNT; i++) {
        bool keeps = listed[i] || labels[i].len == 0;
        plain[i] = keeps ? labels[i] : SPAN(GROUP_OTHER);
        is_invented |= !keeps;
    }
    struct label_set *set = find_or_add(c, labels, is_invented);
    if (!set)
        set = find_or_add(c, plain, false);
    return set ? set : c->all[0];
}

/* NULL without memory. */
static cell_value *cells_for(struct counters *c, size_t shard, const struct config *config,
                             const struct trace *trace, struct span model) {
    struct span labels[LABEL_COUNT] = {trace->workflow, model, trace->tier};
    size_t slot;
    struct label_set *set = find(c, labels, &slot);
    if (!set)
        set = admit(c, config, labels);
    cell_value *cells = atomic_load_explicit(&set->shards[shard], memory_order_relaxed);
    if (cells)
        return cells;
    size_t size = (CELL_COUNT * sizeof *cells + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    void *block = aligned_alloc(CACHE_LINE, size); /* so that two loops share no line */
    if (block)
        set->shards[shard] = memset(block, 0, size);
    return block;
}

/* A cell has one writer, so it needs no locked instruction. */
static inline void add(cell_value *cells, size_t cell, double amount) {
    double before = atomic_load_explicit(&cells[cell], memory_order_relaxed);
    atomic_store_explicit(&cells[cell], before + amount, memory_order_relaxed);
}

/* Passes over NONE and NAN. */
static inline void add_known(cell_value *cells, size_t cell, double amount) {
    if (amount > 0)
        add(cells, cell, amount);
}

static void add_bits(cell_value *cells, size_t first, unsigned bits) {
    for (; bits; bits &= bits - 1)
        add(cells, first + (size_t)__builtin_ctz(bits), 1);
}

static inline void observe(cell_value *cells, enum curve curve, int64_t value) {
    if (value < 0)
        return;
    const int64_t *bounds = curve_bounds(curve);
    size_t first = CELL_CURVES + curve * CURVE_CELLS, at = 0;
    while (at < CURVE_BOUNDS && value > bounds[at])
        at++;
    add(cells, first + at, 1);
    add(cells, first + CURVE_SUM, (double)value);
}

static void add_curves(cell_value *cells, const struct trace *trace) {
    observe(cells, CURVE_TTFT, trace_ttft_sample_us(trace));
    observe(cells, CURVE_FIRST_ANSWER, trace->first_answer_us);
    observe(cells, CURVE_TPOT, trace->tpot_ns < 0 ? NONE : (trace->tpot_ns + 500) / 1000);
    observe(cells, CURVE_QUEUE, trace->stage_us[STAGE_QUEUE]);
    observe(cells, CURVE_TOTAL, trace->total_us);
    observe(cells, CURVE_INPUT_TOKENS, trace->usage.input);
    observe(cells, CURVE_OUTPUT_TOKENS, trace->usage.output);
    if (!trace->gaps || trace->gaps->count == 0)
        return;
    int64_t counts[CURVE_BOUNDS + 1] = {0};
    size_t first = CELL_CURVES + CURVE_ICL * CURVE_CELLS;
    histogram_split(trace->gaps, curve_bounds(CURVE_ICL), CURVE_BOUNDS, counts);
    for (size_t i = 0; i < COUNT(counts); i++)
        add_known(cells, first + i, (double)counts[i]);
    add(cells, first + CURVE_SUM, trace->gaps->sum);
}

static size_t code_position(struct span name) {
    size_t code = 0;
    while (code < CODE_COUNT && !span_is(name, code_name((enum code)code)))
        code++;
    return code;
}

static void add_outcome(cell_value *cells, const struct trace *trace) {
    add(cells, CELL_STATUS + trace->status, 1);
    add(cells, CELL_CACHE + trace->cache, 1);
    add_bits(cells, CELL_MISSED, trace->missed);
    add_bits(cells, CELL_DEGRADED, trace->degraded);
    if (trace->error_code.len)
        add(cells, CELL_CODE + code_position(trace->error_code), 1);
    if (trace->attempt_count > 1 && trace_answer_attempts(trace) > 1)
        add(cells, CELL_RETRIED, 1);
    if (trace->excluded_from_slo)
        return;
    add(cells, CELL_OFFERED, 1);
    add(cells, CELL_WITHIN_BUDGET, trace->within_budget);
    add(cells, CELL_FAILED, trace->status == CALL_ERROR || trace->status == CALL_REJECTED);
    add(cells, CELL_TIMED_OUT, trace->status == CALL_TIMEOUT);
    if (trace->error_budget > 0) {
        add(cells, CELL_WITH_ERROR_BUDGET, 1);
        add(cells, CELL_BURN, trace->within_budget ? 0 : 1 / trace->error_budget);
    }
}

static void add_use(cell_value *cells, const struct trace *trace) {
    add_known(cells, CELL_INPUT_TOKENS, (double)trace->usage.input);
    add_known(cells, CELL_CACHED_TOKENS, (double)trace->usage.cached);
    add_known(cells, CELL_CACHE_WRITE_TOKENS, (double)trace->usage.cache_write);
    add_known(cells, CELL_OUTPUT_TOKENS, (double)trace->usage.output);
    add_known(cells, CELL_REASONING_TOKENS, (double)trace->usage.reasoning);
    add_known(cells, CELL_TRIMMED_TOKENS, (double)trace->trimmed_tokens);
    add_known(cells, CELL_PREEMPTIONS, (double)trace->preemptions);
    add_known(cells, CELL_WASTED_INPUT_TOKENS, (double)trace->wasted_input_tokens);
    add_known(cells, CELL_WASTED_OUTPUT_TOKENS, (double)trace->wasted_output_tokens);
    add_known(cells, CELL_COST_USD, trace->cost_usd);
    add_known(cells, CELL_WASTED_USD, trace->wasted_usd);
    add_known(cells, CELL_SAVED_USD, trace->saved_usd);
    if (isfinite(trace->cost_usd))
        add(cells, CELL_PRICED, 1);
    else if (trace->attempt_count)
        add(cells, CELL_UNPRICED, 1);
    for (size_t stage = 0; stage < STAGE_COUNT; stage++)
        add_known(cells, CELL_STAGE_US + stage, (double)trace->stage_us[stage]);
}

static size_t position_among(struct span name, const char *const *names, size_t count) {
    int at = span_index(name, names, count);
    return at == NONE ? count - 1 : (size_t)at;
}

void counters_add(struct counters *c, size_t shard, const struct config *config,
                  const struct trace *trace) {
    INVARIANT(shard < c->shard_count);
    cell_value *cells = cells_for(c, shard, config, trace, trace->model);
    if (!cells)
        return;
    add_outcome(cells, trace);
    add_use(cells, trace);
    add_curves(cells, trace);
    for (size_t i = 0; i < trace->attempt_count; i++) {
        const struct trace_attempt *attempt = &trace->attempts[i];
        cell_value *own = span_equal(attempt->model, trace->model)
                              ? cells
                              : cells_for(c, shard, config, trace, attempt->model);
        if (!own)
            continue;
        add(own,
            CELL_REASON +
                position_among(attempt->reason, attempt_reason_labels, ATTEMPT_REASON_COUNT),
            1);
        add(own,
            CELL_OUTCOME +
                position_among(attempt->outcome, attempt_outcome_labels, ATTEMPT_OUTCOME_COUNT),
            1);
    }
}

size_t counters_count(const struct counters *c) {
    return c->count;
}

void counters_read(const struct counters *c, size_t index, struct reading *reading) {
    const struct label_set *set = c->all[index];
    *reading = (struct reading){0};
    memcpy(reading->labels, set->labels, sizeof set->labels);
    for (size_t shard = 0; shard < c->shard_count; shard++) {
        cell_value *cells = set->shards[shard];
        for (size_t i = 0; cells && i < CELL_COUNT; i++)
            reading->cells[i] += atomic_load_explicit(&cells[i], memory_order_relaxed);
    }
}

struct counters *counters_new(size_t shards) {
    struct counters *c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    c->shard_count = shards;
    pthread_mutex_init(&c->adding, NULL);
    const struct span last_resort[LABEL_COUNT] = {SPAN(GROUP_OTHER), SPAN(GROUP_OTHER),
                                                  SPAN(GROUP_OTHER)};
    if (find_or_add(c, last_resort, false))
        return c;
    counters_free(c);
    return NULL;
}

void counters_free(struct counters *c) {
    if (!c)
        return;
    for (size_t i = 0; i < c->count; i++) {
        for (size_t shard = 0; shard < c->shard_count; shard++)
            free((void *)c->all[i]->shards[shard]);
        free(c->all[i]);
    }
    pthread_mutex_destroy(&c->adding);
    free(c);
}
