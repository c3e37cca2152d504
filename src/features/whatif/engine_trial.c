#include "features/whatif/engine_trial.h"

#include <math.h>
#include <stdlib.h>

#include "lib/base/heap.h"

enum { NEIGHBOURS = 7 /* on each side */, DELAYS_ENOUGH = 40, UNNOTICED_MS = 5 };

static void ignore_token(struct sequence *sequence) {
    (void)sequence;
}

struct resent {
    struct sequence sequence;
    struct heap_node cut;   /* when it was, if it was */
    int64_t wait, modelled; /* for its first token, or else its whole reply; 0 if not known */
};

static void run_until(struct engine *engine, struct heap_node **cuts, int64_t end) {
    while (*cuts && (*cuts)->key <= end) {
        struct resent *call = CONTAINER_OF(*cuts, struct resent, cut);
        heap_remove(cuts, &call->cut);
        engine_run_until(engine, call->cut.key);
        engine_remove(engine, &call->sequence);
    }
    for (int64_t due; (due = engine_next_event(engine)) <= end && due != NEVER;)
        engine_run_until(engine, due);
    if (end != NEVER)
        engine_run_until(engine, end);
}

static void note_wait(const struct observation *seen, struct resent *call) {
    const struct sequence *sequence = &call->sequence;
    bool has_first = seen->wait != NONE;
    if (has_first ? sequence->produced > 0 : observation_is_timed(seen)) {
        call->wait = has_first ? seen->wait : seen->duration;
        call->modelled =
            MAX((has_first ? sequence->first_token_at : sequence->last_token_at) - seen->at, 1);
    }
}

/* One replica's calls. Those that were cut short are load until then. */
static bool resend(const struct learned_engine *learned, const struct observation *calls,
                   size_t count, struct resent *resent) {
    const struct engine_fitted *fitted = &learned->fitted;
    struct engine engine;
    struct heap_node *cuts = NULL;
    bool is_ready = engine_init(&engine, &fitted->options, ignore_token);
    engine.metrics.skips_timings = true;
    for (size_t i = 0; is_ready && i < count; i++) {
        const struct observation *seen = &calls[i];
        run_until(&engine, &cuts, seen->at);
        resent[i] = (struct resent){
            {.arrived_at = seen->at + llround(fitted->delay_ms * NS_PER_MS),
             .prompt_tokens = seen->input + seen->cached,
             .cached_tokens = seen->cached,
             .output_tokens = observation_is_timed(seen) ? source_output(seen) : INT32_MAX,
             .streams = 1,
             .priority = seen->is_background,
             .prompt_excess = prompt_curve_excess(&learned->prompts, seen->input)},
            .cut.key = seen->at + seen->duration};
        engine_add(&engine, &resent[i].sequence);
        if (!observation_is_timed(seen))
            heap_insert(&cuts, &resent[i].cut);
    }
    if (is_ready)
        run_until(&engine, &cuts, NEVER);
    for (size_t i = 0; is_ready && i < count; i++)
        note_wait(&calls[i], &resent[i]);
    engine_free(&engine);
    return is_ready;
}

static int by_value(const void *a, const void *b) {
    return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

/* How much later than modelled it was, beyond what is usual among the calls around it. */
static int64_t excess_of(const struct resent *resent, size_t count, size_t place) {
    int64_t near[2 * NEIGHBOURS + 1];
    size_t known = 0;
    for (size_t i = place - MIN(place, (size_t)NEIGHBOURS); i < MIN(place + NEIGHBOURS + 1, count);
         i++)
        if (resent[i].modelled)
            near[known++] = resent[i].wait - resent[i].modelled;
    qsort(near, known, sizeof *near, by_value);
    return resent[place].wait - resent[place].modelled - near[known / 2];
}

/* In a queue, a small error of the model is a large one in time. */
static bool has_queued(const struct sequence *s) {
    return s->admitted_at - s->arrived_at > 2 * (s->first_token_at - s->admitted_at);
}

/* The model's own errors go both ways, so the delays are what one side has more than the other. */
static void find_delays(int64_t *excesses, size_t count, struct chance_delays *delays) {
    qsort(excesses, count, sizeof *excesses, by_value);
    for (size_t i = 0; count >= DELAYS_ENOUGH && i < DELAY_QUANTILES; i++) {
        size_t rank = (2 * i + 1) * count / DELAY_QUANTILES / 4;
        delays->slower_half[i] = MAX(excesses[count - 1 - rank] + excesses[rank], 0);
    }
}

struct errors {
    double of_engine, of_size, count; /* the first two are sums of squares */
};

static void add_error(struct errors *errors, int64_t time, int64_t by_engine, double by_size) {
    double floor = (double)UNNOTICED_MS * NS_PER_MS;
    errors->of_engine += pow(log(((double)time + floor) / ((double)MAX(by_engine, 0) + floor)), 2);
    errors->of_size += pow(log(((double)time + floor) / (by_size + floor)), 2);
    errors->count++;
}

static void judge(const struct stretch *stretch, const struct resent *resent, int64_t *excesses,
                  struct learned_engine *engine) {
    struct errors errors = {0};
    size_t count = 0;
    for (size_t i = 0; i < stretch->count; i++) {
        const struct observation *seen = &stretch->calls[i];
        const struct resent *call = &resent[i];
        if (!call->modelled)
            continue;
        int64_t excess = excess_of(resent, stretch->count, i);
        if (!has_queued(&call->sequence))
            excesses[count++] = excess;
        if (excess <= call->wait / 2)
            add_error(&errors, call->wait, call->modelled,
                      source_usual_time(seen->source, seen->input,
                                        seen->wait != NONE ? 1 : seen->output));
        if (seen->pace > 0 && observation_is_timed(seen))
            add_error(&errors, seen->duration - seen->wait,
                      call->sequence.last_token_at - call->sequence.first_token_at,
                      seen->source->pace * (double)(seen->output - 1));
    }
    engine->error = sqrt(errors.of_engine / errors.count);
    engine->size_error = sqrt(errors.of_size / errors.count);
    engine->delays = (struct chance_delays){0};
    find_delays(excesses, count, &engine->delays);
}

bool engine_trial_run(struct learned_engine *engine, const struct stretch *stretch) {
    struct resent *resent = calloc(stretch->count, sizeof *resent);
    int64_t *excesses = calloc(stretch->count, sizeof *excesses);
    bool is_whole = resent && excesses;
    prompt_curve_fit(&engine->prompts, &engine->fitted, stretch);
    for (size_t i = 0, first = 0; is_whole && i < stretch->count; i++) {
        if (!stretch_ends_replica(stretch, i))
            continue;
        is_whole = resend(engine, stretch->calls + first, i + 1 - first, resent + first);
        first = i + 1;
    }
    if (is_whole)
        judge(stretch, resent, excesses, engine);
    free(resent);
    free(excesses);
    return is_whole;
}
