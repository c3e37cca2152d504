#include "features/whatif/site.h"

#include <math.h>
#include <stdlib.h>

enum { STRETCH_CALLS = 4096, CLOCK_ROUNDS = 2 };
enum { QUEUED_BEHIND = 3 }; /* a call has queued if so many others ended while it waited */

/* Errors are root mean squares of the logarithms of time over predicted time. An engine must
 * explain the calls clearly better than their sizes alone do, unless it is known to be one and is
 * not far off. */
#define CLEARLY_BETTER 0.85
#define ENGINE_ERROR_MAX 0.45
#define NEGLIGIBLE_ERROR 0.05
#define CLOCK_EVIDENCE 0.95 /* a varying speed must leave at most this share of the error */
/* The mean number of other calls; its deviation over that; its correlation with slowness. */
#define LOAD_MIN 0.1
#define LOAD_SPREAD_MIN 0.15
#define CORRELATION_MIN 0.15

static double load_of(const struct stretch *stretch) {
    if (!stretch->count)
        return 0;
    return stretch->busy /
           (double)MAX(stretch->calls[stretch->count - 1].at - stretch->calls->at, 1);
}

static int by_time(const void *a, const void *b) {
    return COMPARE(((const struct observation *)a)->at, ((const struct observation *)b)->at);
}

static void end_stretch(struct site *site) {
    struct stretch other = site->latest;
    if (other.count)
        qsort(other.calls, other.count, sizeof *other.calls, by_time);
    engine_clock_add(&site->clock, &other);
    if (!site->busiest.count ||
        (other.count > STRETCH_CALLS / 2 && load_of(&other) > load_of(&site->busiest))) {
        other = site->busiest;
        site->busiest = site->latest;
    }
    site->latest = (struct stretch){.calls = other.calls};
}

bool site_add(struct site *site, const struct observation *seen) {
    struct stretch *stretch = &site->latest;
    if (site->is_hosted || (observation_is_failure(seen) && seen->wait == NONE))
        return true;
    if (!stretch->calls && !(stretch->calls = malloc(STRETCH_CALLS * sizeof *seen)))
        return false;
    stretch->calls[stretch->count++] = *seen;
    stretch->busy += (double)seen->duration;
    if (stretch->count == STRETCH_CALLS)
        end_stretch(site);
    return true;
}

static int by_replica_and_time(const void *a, const void *b) {
    const struct observation *one = a, *other = b;
    int order = COMPARE(one->replica, other->replica);
    return order ? order : COMPARE(one->at, other->at);
}

static bool fit_engine(const struct site *site, const struct stretch *stretch, int64_t slots,
                       int64_t known_until, struct engine_fitted *fitted) {
    struct engine_fit *fit = engine_fit_new();
    for (size_t i = 0; fit && i < stretch->count; i++) {
        const struct observation *seen = &stretch->calls[i];
        engine_fit_add(fit, &(struct engine_call){
                                .sent_at = seen->at,
                                .first_token_at = seen->wait == NONE ? NONE : seen->at + seen->wait,
                                .ended_at = seen->at + seen->duration,
                                .input_tokens = seen->input + seen->cached,
                                .cached_tokens = seen->cached,
                                .output_tokens = source_output(seen),
                                .cancelled = !observation_is_timed(seen),
                                .streamed = seen->streams,
                                .priority = seen->is_background});
        if (stretch_ends_replica(stretch, i))
            engine_fit_end_replica(fit, known_until);
    }
    bool is_fitted = fit && engine_fit_solve(fit, slots, site->kv_tokens, fitted);
    engine_fit_free(fit);
    return is_fitted;
}

/* The mean number of other calls at its replica, whose own begin at `first`. */
static double load_during(const struct stretch *stretch, size_t first, size_t place) {
    const struct observation *seen = &stretch->calls[place];
    int64_t end = seen->at + seen->duration, shared = -seen->duration;
    for (const struct observation *other = &stretch->calls[first];
         other < stretch->calls + stretch->count && other->replica == seen->replica &&
         other->at < end;
         other++)
        shared += MAX(MIN(end, other->at + other->duration) - MAX(seen->at, other->at), 0);
    return (double)shared / (double)MAX(seen->duration, 1);
}

/* Fitting takes a while, so it is left out where calls met no load, or all kinds and took as long.
 */
static bool load_may_matter(const struct stretch *stretch) {
    double count = 0, load = 0, time = 0, load_squares = 0, time_squares = 0, products = 0;
    for (size_t i = 0, first = 0; i < stretch->count; i++) {
        const struct observation *seen = &stretch->calls[i];
        double others = load_during(stretch, first, i);
        first = stretch_ends_replica(stretch, i) ? i + 1 : first;
        if (!observation_is_timed(seen))
            continue;
        double slowness = log((double)MAX(seen->duration, 1) /
                              source_usual_time(seen->source, seen->input, seen->output));
        count++;
        load += others;
        time += slowness;
        load_squares += others * others;
        time_squares += slowness * slowness;
        products += others * slowness;
    }
    double load_spread = sqrt(count * load_squares - load * load);
    double time_spread = sqrt(count * time_squares - time * time);
    if (load < LOAD_MIN * count)
        return false;
    return !(load_spread > LOAD_SPREAD_MIN * load) ||
           count * products - load * time > CORRELATION_MIN * load_spread * time_spread;
}

/* An engine serves in order, so at a call's first token, the earlier ones that have not ended run
 * beside it. Gives the usual number of those among calls that waited long, or NONE. */
static int64_t slots_shown(const struct stretch *stretch) {
    struct histogram counts = {0};
    for (size_t i = 0, first = 0; i < stretch->count; i++) {
        const struct observation *seen = &stretch->calls[i];
        int64_t running = 1, ended = 0;
        for (size_t j = first; seen->wait != NONE && j < i; j++) {
            int64_t end = stretch->calls[j].at + stretch->calls[j].duration;
            running += end > seen->at + seen->wait;
            ended += end > seen->at && end <= seen->at + seen->wait;
        }
        if (ended >= QUEUED_BEHIND)
            histogram_add(&counts, running);
        first = stretch_ends_replica(stretch, i) ? i + 1 : first;
    }
    int64_t slots =
        counts.count >= SOURCE_ENOUGH ? llround(histogram_percentile(&counts, 0.9)) : NONE;
    histogram_free(&counts);
    return slots;
}

/* In a long queue the fit's own search may miss the limit, or take it for the other one. */
static bool learn_engine(const struct site *site, const struct stretch *stretch,
                         int64_t known_until, struct learned_engine *engine) {
    struct engine_fitted *fitted = &engine->fitted, told;
    if (!fit_engine(site, stretch, site->slots, known_until, fitted))
        return false;
    int64_t slots = site->slots == NONE ? slots_shown(stretch) : NONE;
    if (slots != NONE && slots != fitted->options.max_batch &&
        fit_engine(site, stretch, slots, known_until, &told) &&
        told.error < CLEARLY_BETTER * fitted->error)
        *fitted = told;
    return engine_trial_run(engine, stretch);
}

/* The costs and the clock are each found from the other, in turn. */
static void learn_clock(struct site *site, int64_t known_until) {
    struct engine_clock *clock = &site->clock;
    struct stretch retimed = site->busiest;
    struct learned_engine tried = site->engine;
    struct engine_options kept = {0}; /* that the best clock was set by */
    bool has_helped = false;
    retimed.calls = calloc(retimed.count, sizeof *retimed.calls);
    for (int round = 0; retimed.calls && round < CLOCK_ROUNDS; round++) {
        struct engine_options options = tried.fitted.options;
        if (!engine_clock_set(clock, &options))
            break;
        for (size_t i = 0; i < retimed.count; i++)
            retimed.calls[i] = engine_clock_retime(clock, site->busiest.calls[i]);
        if (!learn_engine(site, &retimed, engine_clock_read(clock, known_until), &tried) ||
            !(tried.error < (has_helped ? 1 : CLOCK_EVIDENCE) * site->engine.error))
            break;
        site->engine = tried;
        kept = options;
        has_helped = true;
    }
    clock->is_set = has_helped && engine_clock_set(clock, &kept);
    free(retimed.calls);
}

static bool shows_batching(const struct learned_engine *engine) {
    return engine->size_error > NEGLIGIBLE_ERROR &&
           engine->error < CLEARLY_BETTER * engine->size_error;
}

void site_conclude(struct site *site, int64_t known_until) {
    end_stretch(site);
    struct stretch *stretch = &site->busiest;
    if (stretch->count >= SOURCE_ENOUGH && !site->has_slow_replica) {
        qsort(stretch->calls, stretch->count, sizeof *stretch->calls, by_replica_and_time);
        site->has_engine = (site->is_engine || load_may_matter(stretch)) &&
                           learn_engine(site, stretch, known_until, &site->engine) &&
                           (site->is_engine || shows_batching(&site->engine));
    }
    bool is_batching = site->has_engine && shows_batching(&site->engine);
    if (site->has_engine && site->engine.error > NEGLIGIBLE_ERROR)
        learn_clock(site, known_until);
    site->fits_well = is_batching || (site->has_engine && site->engine.error < ENGINE_ERROR_MAX);
    site_free(site);
}

void site_free(struct site *site) {
    free(site->latest.calls);
    free(site->busiest.calls);
    site->latest = site->busiest = (struct stretch){0};
}
