/* The times in which a workflow's calls were far slower than at others, which no budget should be
 * fitted to. */
#include <math.h>

#include "features/diagnose/why_study.h"

enum { INCIDENTS_MAX = 8, CALM_CALLS = 5, APART_CALLS = 40 };
/* The mean of a stretch, over what three in four of the other calls are within. */
#define SLOWER 2.0
/* Less than this, for over a third of the time and with no queue, is the daily round. */
#define FAR_SLOWER 5.0

static const struct sign {
    int measure;
    double least_ms;
} signs[] = {{M_WAIT, 100}, {M_TTFT, 100}, {M_TPOT, 10}};

static enum why_cause likeliest(const struct study *study) {
    enum why_cause best = CAUSE_COUNT;
    for (enum why_cause cause = 0; cause < CAUSE_COUNT; cause++)
        if (study->findings[cause].score > (best == CAUSE_COUNT ? 0 : study->findings[best].score))
            best = cause;
    return best;
}

static struct period period_of(const struct study *study, struct episode episode) {
    struct why_call **calls = study->cohort.calls;
    return (struct period){calls[episode.first]->at_us - study->sample->slice_us,
                           calls[episode.end - 1]->at_us + study->sample->slice_us + 1};
}

static bool is_incident(struct study *study, struct episode episode, const struct sign *sign) {
    const struct cohort *cohort = &study->cohort;
    if (episode.strength < EPISODE_STRENGTH)
        return false;
    why_compare_episode(study, episode);
    double usual_ms = cohort_quantile(cohort, sign->measure, USUAL, 0.75);
    double ms = cohort_mean(cohort, sign->measure, SUSPECT);
    struct period own = period_of(study, episode);
    struct period all = period_of(study, (struct episode){0, cohort->count, 0});
    bool is_rare = 3 * (own.to_us - own.from_us) < all.to_us - all.from_us;
    return ms >= usual_ms + sign->least_ms &&
           ms >= (is_rare || study_found_crowding(study) ? SLOWER : FAR_SLOWER) * usual_ms;
}

/* A queue builds up and drains, so the stretch reaches out until calls are calm again. One that
 * holds two incidents ends after the first. */
static struct episode fit_edges(const struct cohort *cohort, struct episode episode, int measure) {
    double calm_ms = SLOWER * cohort_quantile(cohort, measure, USUAL, 0.3);
    while (episode.first + 1 < episode.end &&
           !(cohort->calls[episode.first]->measures[measure] > calm_ms))
        episode.first++;
    size_t end = episode.first + 1;
    for (size_t i = end;
         i < cohort->count && i < end + (i < episode.end ? APART_CALLS : CALM_CALLS); i++)
        end = cohort->calls[i]->measures[measure] > calm_ms ? i + 1 : end;
    episode.end = end;
    for (size_t i = episode.first; i-- > 0 && i + CALM_CALLS >= episode.first;)
        episode.first = cohort->calls[i]->measures[measure] > calm_ms ? i : episode.first;
    return episode;
}

/* Keeps the workflow's incidents, from `first` on, in order and apart. */
static void add_incident(struct why *why, size_t first, struct why_incident incident) {
    struct why_incident *all = why->incidents;
    size_t at = first;
    while (at < why->incident_count && all[at].period.to_us < incident.period.from_us)
        at++;
    size_t end = at;
    for (; end < why->incident_count && all[end].period.from_us <= incident.period.to_us; end++) {
        incident.period.from_us = MIN(incident.period.from_us, all[end].period.from_us);
        incident.period.to_us = MAX(incident.period.to_us, all[end].period.to_us);
        incident.cause = all[end].cause == CAUSE_COUNT ? incident.cause : all[end].cause;
        incident.calls += all[end].calls;
    }
    memmove(all + at + 1, all + end, (why->incident_count - end) * sizeof *all);
    why->incident_count = why->incident_count + 1 - (end - at);
    all[at] = incident;
}

static void take_out(struct why *why, size_t first, struct study *study, struct episode episode) {
    struct cohort *cohort = &study->cohort;
    struct why_incident incident = {study->workflow, period_of(study, episode),
                                    .cause = likeliest(study)};
    for (size_t i = episode.first; i < episode.end; i++)
        incident.calls += cohort->calls[i]->weight;
    add_incident(why, first, incident);
    memmove(cohort->calls + episode.first, cohort->calls + episode.end,
            (cohort->count - episode.end) * sizeof(struct why_call *));
    cohort->count -= episode.end - episode.first;
}

static bool find_one(struct why *why, size_t first, struct study *study) {
    const struct cohort *cohort = &study->cohort;
    for (const struct sign *sign = signs; sign < signs + COUNT(signs); sign++) {
        struct episode episode = cohort_episode(cohort, sign->measure, 1);
        if (is_incident(study, episode, sign)) {
            take_out(why, first, study, fit_edges(cohort, episode, sign->measure));
            return true;
        }
    }
    if (cohort->count >= WHY_CALLS_MIN && why_compare_standing(study) &&
        study_found_crowding(study))
        take_out(why, first, study, (struct episode){0, cohort->count, 0});
    return false;
}

void why_find_incidents(struct why *why, struct study *study) {
    size_t first = why->incident_count;
    for (size_t i = 0; i < INCIDENTS_MAX && why->incident_count < WHY_INCIDENTS_MAX; i++)
        if (!find_one(why, first, study))
            break;
}
