#include "features/whatif/fate.h"

#include <math.h>
#include <stdlib.h>

enum {
    TIMELINE_LENGTH = 16384,
    NEIGHBOURS = 16, /* on each side */
    SPELL = 5,       /* attempts in a row that fared badly, which chance seldom gives */
    SAME_TIME_MS = 2000,
    NEAR_MS = 60000,
    PACE_TOKENS = 8, /* fewer show no pace that a longer answer would keep */
};
#define GOLDEN_RATIO 1.618034

bool timelines_add(struct timelines *timelines, const struct observation *seen) {
    const struct source *source = seen->source;
    struct timeline **lanes = &timelines->lanes[source->index];
    if (!source->varies || observation_is_callers(seen))
        return true;
    if (!*lanes && !(*lanes = calloc(CONFIG_REPLICAS_MAX, sizeof **lanes)))
        return false;
    struct timeline *line = *lanes + source->lane_of[seen->replica];
    if (!line->seen && !(line->seen = calloc(TIMELINE_LENGTH, sizeof *seen)))
        return false;
    if (line->count == TIMELINE_LENGTH) {
        line->count -= TIMELINE_LENGTH / 4;
        memmove(line->seen, line->seen + TIMELINE_LENGTH / 4, line->count * sizeof *seen);
    }
    size_t place = line->count++;
    for (; place && line->seen[place - 1].at > seen->at; place--)
        line->seen[place] = line->seen[place - 1];
    line->seen[place] = *seen;
    return true;
}

void timelines_free(struct timelines *timelines) {
    for (size_t i = 0; i < SOURCES_MAX; i++) {
        for (size_t lane = 0; timelines->lanes[i] && lane < CONFIG_REPLICAS_MAX; lane++)
            free(timelines->lanes[i][lane].seen);
        free(timelines->lanes[i]);
    }
}

struct pool {
    const struct observation *from, *to;
};

/* How many to take from `first` on, in one direction: those of a bad spell, or those up to one. */
static size_t reach(const struct observation *first, size_t most, int step, bool in_spell) {
    size_t count = 0, bad = 0;
    for (; count < MIN(most, (size_t)NEIGHBOURS); count++) {
        bad = source_fared_badly(first + step * (ptrdiff_t)count) ? bad + 1 : 0;
        if (in_spell ? !bad : bad == SPELL)
            return in_spell ? count : count + 1 - SPELL;
    }
    return count;
}

static struct pool around(const struct timeline *line, size_t place, bool in_spell) {
    const struct observation *next = line->seen + place;
    return (struct pool){next - (place ? reach(next - 1, place, -1, in_spell) : 0),
                         next + reach(next, line->count - place, 1, in_spell)};
}

/* A spell began or ended at some time between the attempts on both sides of its edge, which is
 * drawn once for each replay. Steps of the golden ratio spread the replays evenly over it. */
static bool is_in_spell(const struct timeline *line, size_t place, struct pool spell,
                        const struct fate_query *query) {
    const struct observation *next = line->seen + place;
    bool was_bad = spell.from < next || place == 0,
         stays_bad = spell.to > next || place == line->count;
    if (was_bad == stays_bad || place == 0 || place == line->count)
        return was_bad && stays_bad;
    double share =
        random_unit(&(struct random){(uint64_t)next->call_id}) + GOLDEN_RATIO * (double)query->run;
    bool is_before_edge =
        (double)(query->now - next[-1].at) < fmod(share, 1) * (double)(next->at - next[-1].at);
    return is_before_edge == was_bad;
}

/* Few attempts go to a model that is down or slow, so within a long row that fared badly, only that
 * row counts. Empty if nothing is near. */
static struct pool neighbours(const struct timeline *line, const struct fate_query *query) {
    int64_t now = query->now;
    size_t low = 0;
    for (size_t high = line->count; low < high;) {
        size_t middle = (low + high) / 2;
        low = line->seen[middle].at <= now ? middle + 1 : low;
        high = line->seen[middle].at <= now ? high : middle;
    }
    const struct observation *next = line->seen + low;
    struct pool spell = around(line, low, true);
    if (spell.to - spell.from >= SPELL && is_in_spell(line, low, spell, query))
        return spell;
    int64_t distance =
        MIN(low ? now - next[-1].at : NEVER, low < line->count ? next->at - now : NEVER);
    struct pool near = around(line, low, false);
    bool is_near =
        near.from < near.to && distance <= MAX(NEAR_MS * NS_PER_MS, near.to[-1].at - near.from->at);
    return is_near ? near : (struct pool){0};
}

/* Each of the two gives one that took longer than `least`, or NULL. */
static const struct observation *pick_near(struct pool pool, const struct fate_query *query,
                                           double least, struct random *random) {
    const struct observation *longer[2 * NEIGHBOURS];
    size_t count = 0;
    for (const struct observation *seen = pool.from; seen < pool.to; seen++)
        if (seen->slowness > least && seen->call_id != query->call_id)
            longer[count++] = seen;
    return count ? longer[random_below(random, count)] : NULL;
}

static const struct observation *pick_any(const struct fate_query *query, double least,
                                          struct random *random) {
    const struct source *source = query->source;
    size_t lane = source->lane_of[query->replica];
    size_t low = source->lane_starts[lane], end = source->lane_starts[lane + 1];
    for (size_t high = end; low < high;) {
        size_t middle = (low + high) / 2;
        low = source->sample[middle].slowness <= least ? middle + 1 : low;
        high = source->sample[middle].slowness <= least ? high : middle;
    }
    return low < end ? &source->sample[low + random_below(random, end - low)] : NULL;
}

/* One that was cancelled hands its turn to those that took longer, which gives the Kaplan-Meier
 * distribution. NULL if none did: then `*least` is all that is known. */
static const struct observation *pick(const struct timelines *timelines,
                                      const struct fate_query *query, double *least,
                                      struct random *random) {
    const struct timeline *line = timelines->lanes[query->source->index];
    line = line ? line + query->source->lane_of[query->replica] : NULL;
    struct pool near = line && line->count ? neighbours(line, query) : (struct pool){0};
    for (;;) {
        const struct observation *seen = pick_near(near, query, *least, random);
        seen = seen ? seen : pick_any(query, *least, random);
        if (!seen || !observation_is_bound(seen))
            return seen;
        *least = seen->slowness;
    }
}

static bool own_holds(const struct fate_query *query) {
    const struct observation *own = query->own;
    const struct source *source = query->source;
    return own && (observation_is_callers(own) ||
                   (source->lane_of[own->replica] == source->lane_of[query->replica] &&
                    (!source->varies || llabs(query->now - own->at) <= SAME_TIME_MS * NS_PER_MS)));
}

static struct fate fate_like(const struct observation *seen, const struct fate_query *query) {
    const struct source *source = query->source;
    bool is_own = seen == query->own;
    struct fate fate = {seen->outcome,        seen->class,          seen->status,
                        seen->retry_after_ms, .fails_after = NONE,  .tokens = query->output,
                        .pause = seen->pause, .pace = source->pace, .is_own = is_own};
    if (observation_is_failure(seen) && seen->wait == NONE && seen->outcome != OUTCOME_STALLED) {
        fate.fails_after = seen->duration;
        fate.met_idle_close = seen->met_idle_close;
        return fate;
    }
    fate.wait = llround(fmin(seen->slowness * source_usual_wait(source, query->input), 1e17));
    if (!seen->streams)
        fate.pace *= seen->slowness;
    else if (seen->pace > 0 && (seen->output >= PACE_TOKENS || seen->output >= query->output))
        fate.pace = seen->pace;
    if (observation_is_failure(seen)) {
        double lasted = (double)(seen->duration - seen->wait) / fmax(fate.pace, 1);
        fate.tokens = seen->output != NONE ? seen->output : (int64_t)fmin(lasted + 1, 1e9);
        fate.tokens = MAX(MIN(fate.tokens, query->output - 1), 1);
    }
    bool splits_whole = (query->streams && !source->streamed) ||
                        llabs(query->output - seen->output) > MAX(seen->output / 5, 1);
    fate.is_guess = source->pace_is_guess && splits_whole && !seen->streams;
    return fate;
}

struct fate fate_draw(const struct timelines *timelines, const struct fate_query *query,
                      struct random *random) {
    const struct observation *seen = own_holds(query) ? query->own : NULL;
    double least = -1;
    if (seen && observation_is_bound(seen)) {
        struct observation sized = *seen;
        sized.output = query->output;
        least = source_slowness(query->source, &sized);
        seen = NULL;
    }
    if (seen || (seen = pick(timelines, query, &least, random)))
        return fate_like(seen, query);
    /* A wait that has gone on for so long is as likely to double as not. */
    struct observation guess = {.outcome = OUTCOME_OK,
                                .output = query->output,
                                .retry_after_ms = NONE,
                                .streams = query->streams,
                                .slowness = fmax(least, 1) / (1 - random_unit(random))};
    struct fate fate = fate_like(&guess, query);
    fate.is_guess = true;
    return fate;
}
