#include "features/engines/engine_page.h"

#include <math.h>
#include <stdlib.h>

#include "lib/json/values.h"

enum { STEPS_MAX = 120, SAMPLES_PER_STEP = 2048 };
#define SHORTEST_STEP_US INT64_C(2000000)
/* An idle engine's sample stands for the time until the next, unless that is a gap in the data. */
#define LONGEST_HOLD_US INT64_C(35000000)

static bool add_figures(json_t *entry, const double figures[ENGINE_FIGURE_COUNT]) {
    int failed = 0;
    for (size_t i = 0; i < ENGINE_FIGURE_COUNT; i++)
        failed |= json_object_set_new(entry, engine_figure_names[i], json_rounded(figures[i], 3));
    return !failed;
}

static void add_latest(void *context, const struct engine_status *status) {
    json_t **list = context;
    const struct engine_sample *sample = &status->sample;
    json_t *entry =
        json_pack("{ss% si sb ss? so}", "upstream", sample->upstream.at, sample->upstream.len,
                  "replica", sample->replica, "up", status->is_up, "problem", status->problem,
                  "time", sample->unix_us ? json_time(sample->unix_us) : json_null());
    bool is_whole = add_figures(entry, sample->figures);
    if (json_array_append_new(*list, entry) != 0 || !is_whole) {
        json_decref(*list);
        *list = NULL;
    }
}

json_t *engine_page_latest(struct engine_watch *watch) {
    json_t *list = json_array();
    engine_watch_visit(watch, add_latest, &list);
    return json_pack("{so}", "engines", list);
}

/* One replica's samples within a step. */
struct track {
    struct span upstream;
    int replica;
    json_t *series;
    struct engine_sample held; /* the last one seen, whose time is 0 if there is none */
    double sums[ENGINE_FIGURE_COUNT], weights[ENGINE_FIGURE_COUNT];
};

struct tracks {
    struct track *all;
    size_t count;
};

static void count_held(struct track *track, int64_t from_us, int64_t to_us) {
    to_us = MIN(to_us, track->held.unix_us + LONGEST_HOLD_US);
    from_us = MAX(from_us, track->held.unix_us);
    for (size_t i = 0; from_us < to_us && i < ENGINE_FIGURE_COUNT; i++) {
        if (!isnan(track->held.figures[i])) {
            track->sums[i] += (double)(to_us - from_us) * track->held.figures[i];
            track->weights[i] += (double)(to_us - from_us);
        }
    }
}

struct step {
    struct tracks tracks;
    int64_t from_us, last_us;
};

static void add_sample(void *context, const struct engine_sample *sample) {
    struct step *step = context;
    step->last_us = sample->unix_us;
    for (size_t i = 0; i < step->tracks.count; i++) {
        struct track *track = &step->tracks.all[i];
        if (track->replica == sample->replica && span_equal(track->upstream, sample->upstream)) {
            count_held(track, step->from_us, sample->unix_us);
            track->held = *sample;
            return;
        }
    }
}

static bool end_step(struct track *track, int64_t from_us, int64_t to_us) {
    double means[ENGINE_FIGURE_COUNT], weight = 0;
    count_held(track, from_us, to_us);
    for (size_t i = 0; i < ENGINE_FIGURE_COUNT; i++) {
        means[i] = track->sums[i] / track->weights[i];
        weight += track->weights[i];
        track->sums[i] = track->weights[i] = 0;
    }
    if (weight == 0)
        return true;
    json_t *point = json_pack("{so}", "time", json_time(from_us));
    bool is_whole = add_figures(point, means);
    return json_array_append_new(track->series, point) == 0 && is_whole;
}

static bool add_points(struct tracks tracks, struct database *db, struct period period,
                       int64_t step_us) {
    bool is_whole = true;
    for (int64_t from_us = period.from_us / step_us * step_us; from_us < period.to_us;
         from_us += step_us) {
        struct step step = {tracks, from_us, from_us};
        struct period part = {from_us, MIN(from_us + step_us, period.to_us)};
        if (engine_samples_scan(db, part, SAMPLES_PER_STEP, add_sample, &step) == SAMPLES_PER_STEP)
            part.to_us = step.last_us + 1;
        for (size_t i = 0; i < tracks.count; i++)
            is_whole &= end_step(&tracks.all[i], from_us, part.to_us);
    }
    return is_whole;
}

static void note_time(void *context, const struct engine_sample *sample) {
    *(int64_t *)context = sample->unix_us;
}

void engine_page_add_series(json_t *page, struct database *db, struct period period) {
    json_t *engines = json_object_get(page, "engines");
    struct tracks tracks = {.count = json_array_size(engines)};
    period.to_us = MAX(MIN(period.to_us, clock_unix_us()), period.from_us);
    if (engine_samples_scan(db, period, 1, note_time, &period.from_us) == 0)
        period.from_us = period.to_us;
    int64_t step_us =
        ((period.to_us - period.from_us) / STEPS_MAX / SHORTEST_STEP_US + 1) * SHORTEST_STEP_US;
    tracks.all = calloc(tracks.count + 1, sizeof *tracks.all);
    bool is_whole =
        tracks.all && json_object_set_new(page, "step_ms", json_integer(step_us / 1000)) == 0;
    for (size_t i = 0; is_whole && i < tracks.count; i++) {
        json_t *engine = json_array_get(engines, i);
        tracks.all[i] = (struct track){
            span_of(json_string_value(json_object_get(engine, "upstream"))),
            (int)json_integer_value(json_object_get(engine, "replica")), .series = json_array()};
        is_whole = json_object_set_new(engine, "series", tracks.all[i].series) == 0;
    }
    if (!is_whole || (tracks.count && !add_points(tracks, db, period, step_us)))
        database_fail(db, DATABASE_NO_MEMORY);
    free(tracks.all);
}
