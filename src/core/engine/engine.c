#include "core/engine/engine.h"

#include <math.h>

#include "core/engine/step.h"

struct engine_options engine_options_for(enum engine_profile profile) {
    static const struct engine_options profiles[] = {
        [PROFILE_H100] = {5.8, 0.020, 0.006, 0.00005, .max_batch = 256, .max_batched_tokens = 2048},
        [PROFILE_A100] = {12, 0.068, 0.018, 0.00008, .max_batch = 256, .max_batched_tokens = 2048},
        [PROFILE_INSTANT] = {.max_batch = NONE, .max_batched_tokens = NONE},
        /* What fit.h makes of the first half of a real run of vLLM on each. */
        [PROFILE_RTX4090] = {14.4, 0.0796, 0, 0.000249, .max_batch = 256,
                             .max_batched_tokens = 2048, .kv_tokens = 41065},
        [PROFILE_RTXPRO6000] = {14.7, 0.0353, 0, 0.0000986, .max_batch = 128,
                                .max_batched_tokens = 2048},
    };
    struct engine_options options = profiles[profile];
    options.kv_tokens = options.kv_tokens ? options.kv_tokens : NONE;
    options.prefix_cache_tokens = 400000;
    return options;
}

bool engine_init(struct engine *e, const struct engine_options *options,
                 void (*on_token)(struct sequence *sequence)) {
    *e = (struct engine){.options = *options, .on_token = on_token};
    list_init(&e->waiting);
    list_init(&e->running);
    return prefix_cache_init(&e->cache, options->prefix_cache_tokens);
}

void engine_free(struct engine *e) {
    prefix_cache_free(&e->cache);
}

static int64_t ms_to_ns(double ms) {
    return llround(ms * NS_PER_MS);
}

static bool fits(int64_t amount, int64_t limit) {
    return limit == NONE || amount <= limit;
}

/* With room for its next token. */
static int64_t kv_tokens(const struct sequence *s) {
    return context_tokens(s) + s->streams;
}

static void take_out(struct engine *e, struct sequence *s) {
    if (link_is_listed(&s->link))
        --*(s->running ? &e->metrics.running : &e->metrics.waiting);
    link_remove(&s->link);
    s->running = s->in_step = false;
}

void engine_remove(struct engine *e, struct sequence *s) {
    take_out(e, s);
    prefix_chain_free(&s->prefix);
}

static void admit(struct engine *e, struct sequence *s, int64_t now) {
    take_out(e, s);
    list_append(&e->running, &s->link);
    e->metrics.running++;
    s->running = true;
    s->to_prefill = context_tokens(s);
    if (s->admitted_before)
        return;
    s->admitted_before = true;
    s->admitted_at = now;
    int64_t matched = prefix_cache_match(&e->cache, &s->prefix, s->prompt_tokens);
    s->cached_tokens = MAX(matched, MIN(s->cached_tokens, s->prompt_tokens - 1));
    s->to_prefill -= s->cached_tokens;
    e->metrics.prompt_tokens += s->prompt_tokens;
    e->metrics.cached_tokens += s->cached_tokens;
}

static bool goes_before(const struct sequence *a, const struct sequence *b) {
    return a->priority != b->priority ? a->priority < b->priority : a->arrived_at < b->arrived_at;
}

static void wait_by_priority(struct engine *e, struct sequence *s) {
    struct link *next = &e->waiting;
    while (next->previous != &e->waiting && goes_before(s, SEQUENCE_AT(next->previous)))
        next = next->previous;
    list_append(next, &s->link);
}

void engine_add(struct engine *e, struct sequence *s) {
    if (e->options.scripted) {
        admit(e, s, s->arrived_at);
        return;
    }
    if (e->options.by_priority)
        wait_by_priority(e, s);
    else
        list_append(&e->waiting, &s->link);
    e->metrics.waiting++;
}

static void finish(struct engine *e, struct sequence *s) {
    struct sim_metrics *m = &e->metrics;
    int64_t decode = s->last_token_at - s->first_token_at;
    sim_metrics_observe(m, SIM_QUEUE, s->admitted_at - s->arrived_at);
    sim_metrics_observe(m, SIM_PREFILL, s->first_token_at - s->admitted_at);
    sim_metrics_observe(m, SIM_DECODE, decode);
    sim_metrics_observe(m, SIM_TOTAL, s->last_token_at - s->arrived_at);
    if (s->produced > 1)
        sim_metrics_observe(m, SIM_TPOT, decode / (s->produced - 1));
    m->finished++;
    take_out(e, s);
}

static void yield_token(struct engine *e, struct sequence *s, int64_t now) {
    if (s->produced++ == 0) {
        s->first_token_at = now;
        sim_metrics_observe(&e->metrics, SIM_TTFT, now - s->arrived_at);
        prefix_cache_store(&e->cache, &s->prefix);
        prefix_chain_free(&s->prefix);
    } else {
        sim_metrics_observe(&e->metrics, SIM_ITL, now - s->last_token_at);
    }
    s->last_token_at = now;
    e->metrics.generated_tokens += s->streams;
    if (s->produced == s->output_tokens)
        finish(e, s);
}

/* It loses its memory and goes to the front of the queue, to be computed again. */
static void preempt(struct engine *e, struct sequence *s) {
    take_out(e, s);
    if (e->options.by_priority)
        wait_by_priority(e, s);
    else
        list_append(e->waiting.next, &s->link);
    e->metrics.waiting++;
    e->metrics.preemptions++;
}

static struct sequence *next_to_preempt(const struct engine *e) {
    struct sequence *last = SEQUENCE_AT(e->running.previous);
    if (e->options.by_priority)
        LIST_EACH(link, &e->running)
            last = goes_before(last, SEQUENCE_AT(link)) ? SEQUENCE_AT(link) : last;
    return last;
}

static void make_room(struct engine *e, struct step *step) {
    LIST_EACH(link, &e->running) {
        step->batch += SEQUENCE_AT(link)->streams;
        step->kv += kv_tokens(SEQUENCE_AT(link));
    }
    while (!fits(step->kv, e->options.kv_tokens) && e->metrics.running > 1) {
        struct sequence *last = next_to_preempt(e);
        step->batch -= last->streams;
        step->kv -= kv_tokens(last);
        preempt(e, last);
    }
}

static int64_t budget_left(const struct engine *e, const struct step *step) {
    int64_t budget = e->options.max_batched_tokens;
    return budget == NONE ? INT64_MAX : MAX(budget - step->decoding - step->prompt_tokens, 0);
}

static void take_chunk(const struct engine *e, struct step *step, struct sequence *s) {
    int64_t chunk = MIN(s->to_prefill, budget_left(e, step));
    step->prompt_tokens += chunk;
    s->to_prefill -= chunk;
    s->in_step = s->to_prefill == 0;
    step->prompts += s->in_step ? 1 + s->prompt_excess : 0;
    step->excess_tokens += (double)chunk * s->prompt_excess;
}

bool engine_has_room(const struct engine *e, const struct step *step, const struct sequence *s) {
    return budget_left(e, step) > 0 &&
           (!step->batch || (fits(step->batch + s->streams, e->options.max_batch) &&
                             fits(step->kv + kv_tokens(s), e->options.kv_tokens)));
}

static void admit_waiting(struct engine *e, struct step *step) {
    LIST_EACH(link, &e->waiting) {
        struct sequence *s = SEQUENCE_AT(link);
        if (s->arrived_at > step->starts_at || !engine_has_room(e, step, s))
            return;
        admit(e, s, step->starts_at);
        step->batch += s->streams;
        step->kv += kv_tokens(s);
        take_chunk(e, step, s);
    }
}

int64_t engine_time_of(const struct engine_options *o, const struct work *work) {
    return ms_to_ns(o->step_ms * work->of[WORK_STEPS] +
                    o->prompt_token_ms * work->of[WORK_PROMPT_TOKENS] +
                    o->prompt_ms * work->of[WORK_SECOND_PROMPT_TOKENS] +
                    o->stream_ms * work->of[WORK_DECODED_TOKENS] +
                    o->context_token_ms * work->of[WORK_CONTEXT_TOKENS]);
}

static void start_step(struct engine *e, int64_t now) {
    struct step step = {.starts_at = now};
    make_room(e, &step);
    LIST_EACH(link, &e->running) {
        struct sequence *s = SEQUENCE_AT(link);
        s->in_step = s->to_prefill == 0;
        if (s->in_step) {
            step.decoding += s->streams;
            step.context += context_tokens(s);
        }
    }
    LIST_EACH(link, &e->running)
        if (!SEQUENCE_AT(link)->in_step)
            take_chunk(e, &step, SEQUENCE_AT(link));
    admit_waiting(e, &step);
    e->stepping = step.batch > 0;
    show_kv_use(e, step.kv);
    if (!e->stepping)
        return;
    e->step_work =
        (struct work){{[WORK_STEPS] = 1,
                       [WORK_PROMPT_TOKENS] = (double)step.prompt_tokens + step.excess_tokens,
                       [WORK_SECOND_PROMPT_TOKENS] = step.prompts,
                       [WORK_DECODED_TOKENS] = (double)step.decoding,
                       [WORK_CONTEXT_TOKENS] = (double)step.context}};
    e->step_ends_at = now + engine_time_of(&e->options, &e->step_work);
    count_work(e, &e->step_work);
}

int64_t engine_due(const struct engine *e) {
    if (e->stepping)
        return e->step_ends_at;
    if (list_is_empty(&e->waiting))
        return NEVER;
    return MAX(SEQUENCE_AT(e->waiting.next)->arrived_at, e->step_ends_at);
}

void engine_end_step(struct engine *e, bool tells_each_token) {
    int64_t now = engine_due(e);
    LIST_EACH(link, &e->running) {
        struct sequence *s = SEQUENCE_AT(link);
        if (!s->in_step)
            continue;
        yield_token(e, s, now);
        if (tells_each_token || s->produced == 1 || s->produced == s->output_tokens)
            e->on_token(s);
    }
    start_step(e, now);
}

void engine_advance(struct engine *e) {
    engine_end_step(e, true);
}

int64_t engine_sequence_due(const struct engine *e, const struct sequence *s) {
    if (!e->options.scripted || !s->running)
        return NEVER;
    return s->arrived_at + ms_to_ns(e->options.ttft_ms + e->options.tpot_ms * (double)s->produced);
}

void engine_sequence_advance(struct engine *e, struct sequence *s) {
    yield_token(e, s, engine_sequence_due(e, s));
}
