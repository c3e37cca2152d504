/* Chooses which calls are suspect, and which they are set against. */
#include <math.h>
#include <stdlib.h>

#include "features/diagnose/why_study.h"

#define WARM 0.9
enum { EPISODES_TRIED = 3, EPISODE_CALL_TIMES = 8, BURST_MS = 5000, BURST_FACTOR = 3 };
enum { SLOW_CALLS_MIN = 10, SLOW_MARGIN_MS = 100, SPREAD_BLOCKS = 16, SPREAD_MIN = 5 };

static struct why_figures figures_of(const struct cohort *cohort, enum why_side side) {
    struct why_figures figures = {.calls = cohort_weight(cohort, side),
                                  .total_ms = cohort_mean(cohort, M_TOTAL, side),
                                  .ttft_ms = cohort_mean(cohort, M_TTFT, side),
                                  .cost_usd = cohort_mean(cohort, M_COST, side),
                                  .failure_rate = cohort_mean(cohort, M_FAILED, side)};
    for (int part = 0; part < PART_COUNT; part++)
        figures.part_ms[part] = cohort_mean(cohort, part, side);
    return figures;
}

/* Gives each call its side: that of the baseline or the window, unless it is among `suspects`. */
static void set_sides(struct study *study, int baseline, int window, struct episode suspects) {
    for (size_t i = 0; i < study->cohort.count; i++)
        study->cohort.calls[i]->side =
            (signed char)(i >= suspects.first && i < suspects.end ? SUSPECT
                          : i < study->first                      ? baseline
                                                                  : window);
}

static void begin(struct study *study, enum why_comparison comparison) {
    const struct cohort *cohort = &study->cohort;
    memset(study->findings, 0, sizeof study->findings);
    study->comparison = comparison;
    study->period = (struct period){END_OF_TIME_US, 0};
    for (size_t i = 0; i < cohort->count; i++) {
        if (cohort->calls[i]->side == SUSPECT)
            study->period = (struct period){MIN(study->period.from_us, cohort->calls[i]->at_us),
                                            cohort->calls[i]->at_us + 1};
    }
    for (enum why_side side = 0; side < SIDE_COUNT; side++)
        study->sides[side] = figures_of(cohort, side);
    const double *parts = study->sides[SUSPECT].part_ms;
    study->scale_ms = comparison == WHY_STANDING
                          ? parts[PART_APP] + parts[PART_GATEWAY] + parts[PART_FIRST_TOKEN] +
                                parts[PART_DECODE] + parts[PART_WHOLE_REPLY] -
                                fmax(cohort_mean(cohort, M_ENGINE_QUEUE, SUSPECT), 0)
                          : study->sides[USUAL].total_ms;
    study->scale_ms = fmax(study->scale_ms, 1);
    study->upstream = cohort_leader(cohort, L_UPSTREAM, NONE, 0).name;
}

static void find_in_calls(struct study *study) {
    double tokens = fmax(cohort_mean(&study->cohort, M_OUTPUT, SUSPECT) - 1, 0);
    struct shift stalls = study_waste(study, PART_STALL);
    study->start_ms = shift_excess(study_model(study, M_START));
    study->whole_ms = shift_excess(study_model(study, M_WHOLE));
    study->pace_ms = shift_excess(study_model(study, M_TPOT)) * tokens;
    study->stall_ms = study_waste(study, M_STALLED).rose ? fmax(stalls.change, 0) : 0;
    why_find_sizes(study);
    why_find_engine(study);
    why_find_delays(study);
    why_find_mix(study);
    why_find_load(study);
}

static bool finds_cause(struct study *study, bool judges_mix) {
    study->judges_mix = judges_mix;
    (study->of_runs ? why_find_tools : find_in_calls)(study);
    for (size_t cause = 0; cause < CAUSE_COUNT; cause++)
        if (study->findings[cause].score > 0)
            return true;
    return false;
}

/* A hiccup can delay many calls, but it is over in a few calls' time. And calls that arrive close
 * together by chance slow each other a little, for some seconds. */
static bool lasts(const struct study *study) {
    const struct why_figures *usual = &study->sides[USUAL], *now = &study->sides[SUSPECT];
    double ms = (double)(study->period.to_us - study->period.from_us) / 1000 + now->total_ms;
    bool is_severe = now->total_ms >= BURST_FACTOR * usual->total_ms ||
                     now->cost_usd > BURST_FACTOR * usual->cost_usd ||
                     now->failure_rate >= usual->failure_rate + 0.25;
    return ms >= EPISODE_CALL_TIMES * cohort_quantile(&study->cohort, M_TOTAL, USUAL, 0.5) &&
           (ms >= BURST_MS || is_severe);
}

/* The very first calls meet empty caches, and that mends itself. */
static bool is_warm_up(const struct study *study, struct episode episode) {
    const struct cohort *cohort = &study->cohort;
    return episode.first < WHY_CALLS_MIN / 4 && 4 * episode.end < cohort->count &&
           study->period.to_us - study->period.from_us < US_PER_MINUTE &&
           cohort_mean(cohort, M_CACHED, SUSPECT) < WARM * cohort_mean(cohort, M_CACHED, USUAL);
}

bool why_compare_episode(struct study *study, struct episode episode) {
    set_sides(study, NONE, USUAL, episode);
    begin(study, WHY_CHANGE);
    return lasts(study) && !is_warm_up(study, episode) &&
           finds_cause(study, episode.first >= study->first + WHY_CALLS_MIN);
}

static int by_strength(const void *a, const void *b) {
    return COMPARE(((const struct episode *)b)->strength, ((const struct episode *)a)->strength);
}

/* The strongest episode in the window that has a cause. Its strength is 0 if there is none. */
static struct episode find_change(struct study *study) {
    static const struct {
        int measure, sign;
    } signs[] = {{M_TOTAL, 1},    {M_WAIT, 1},    {M_TTFT, 1},      {M_TPOT, 1},
                 {M_COST, 1},     {M_INPUT, 1},   {M_OUTPUT, 1},    {M_CACHED, -1},
                 {M_HIT, -1},     {M_STALLED, 1}, {M_BUFFERED, 1},  {M_FAILED_ATTEMPTS, 1},
                 {M_UNSTABLE, 1}, {M_FAILED, 1},  {PART_CLIENT, 1}, {PART_APP, 1}};
    struct cohort window = study->cohort;
    struct episode episodes[COUNT(signs)];
    window.calls += study->first;
    window.count -= study->first;
    for (size_t i = 0; i < COUNT(signs); i++) {
        episodes[i] = cohort_episode(&window, signs[i].measure, signs[i].sign);
        episodes[i].first += study->first;
        episodes[i].end += study->first;
    }
    qsort(episodes, COUNT(episodes), sizeof *episodes, by_strength);
    for (size_t i = 0; i < EPISODES_TRIED && episodes[i].strength >= EPISODE_STRENGTH; i++)
        if (why_compare_episode(study, episodes[i]))
            return episodes[i];
    return (struct episode){0};
}

static bool try_baseline(struct study *study, struct episode suspects) {
    set_sides(study, USUAL, NONE, suspects);
    begin(study, WHY_BASELINE);
    return finds_cause(study, true);
}

/* Far beyond the median, and beyond what the spread of the lower half leads one to expect. */
static double outlier_ms(const struct cohort *cohort, int measure) {
    double median = cohort_quantile(cohort, measure, USUAL, 0.5);
    double spread = median / fmax(cohort_quantile(cohort, measure, USUAL, 0.16), 0.001);
    return median * fmax(3, pow(spread, 3)) + SLOW_MARGIN_MS;
}

/* Returns whether there are enough of them, at more than a moment or two. */
static bool mark_slow_calls(struct study *study) {
    const struct cohort *cohort = &study->cohort;
    set_sides(study, NONE, USUAL, (struct episode){0});
    for (size_t i = study->first; i < cohort->count; i++)
        if (cohort->calls[i]->measures[M_HIT] == 1)
            cohort->calls[i]->side = NONE;
    double total_ms = outlier_ms(cohort, M_TOTAL), ttft_ms = outlier_ms(cohort, M_TTFT);
    double start_ms = cohort_quantile(cohort, M_TTFT, USUAL, 0.5);
    double tpot_ms = cohort_quantile(cohort, M_TPOT, USUAL, 0.5);
    /* A run's models can hide a tool that is far slower than it usually is. */
    bool has_tools = study->of_runs && cohort_quantile(cohort, PART_APP, USUAL, 0.5) > 0;
    double tools_ms = has_tools ? outlier_ms(cohort, PART_APP) : INFINITY;
    size_t slow = 0, window = cohort->count - study->first;
    unsigned blocks = 0;
    for (size_t i = 0; i < window; i++) {
        struct why_call *call = cohort->calls[study->first + i];
        const float *m = call->measures;
        double for_its_length_ms = 2.5 * (start_ms + tpot_ms * m[M_OUTPUT]) + SLOW_MARGIN_MS;
        if (call->side == NONE ||
            !(m[M_MISSED] == 1 || m[M_TOTAL] > total_ms || m[M_TTFT] > ttft_ms ||
              m[M_TOTAL] > for_its_length_ms || m[PART_APP] > tools_ms))
            continue;
        call->side = SUSPECT;
        slow++;
        blocks |= 1U << (i * SPREAD_BLOCKS / window);
    }
    return cohort_independent(cohort, SUSPECT) >= SLOW_CALLS_MIN &&
           window - slow >= WHY_CALLS_MIN && __builtin_popcount(blocks) >= SPREAD_MIN;
}

static bool try_slow_calls(struct study *study) {
    if (!mark_slow_calls(study))
        return false;
    begin(study, WHY_SLOW_CALLS);
    const struct why_figures *usual = &study->sides[USUAL], *slow = &study->sides[SUSPECT];
    double calls = 0; /* with the cache's hits, which are on neither side */
    for (size_t i = study->first; i < study->cohort.count; i++)
        calls += study->cohort.calls[i]->weight;
    double share = slow->calls / (slow->calls + usual->calls);
    double missed = cohort_mean(&study->cohort, M_MISSED, SUSPECT);
    /* All traffic has a tail. This one must weigh on the whole, or on the budget. */
    bool weighs = share * (slow->total_ms - usual->total_ms) >= 0.2 * usual->total_ms ||
                  share * (slow->ttft_ms - usual->ttft_ms) >= 0.4 * usual->ttft_ms ||
                  slow->calls * missed >= 0.05 * calls;
    return weighs && finds_cause(study, missed >= 0.5);
}

bool why_compare_standing(struct study *study) {
    set_sides(study, NONE, SUSPECT, (struct episode){0});
    begin(study, WHY_STANDING);
    return finds_cause(study, false);
}

bool study_found_crowding(const struct study *study) {
    return study->findings[CAUSE_GATEWAY_QUEUE].score > 0 ||
           study->findings[CAUSE_ENGINE_QUEUE].score > 0 ||
           study->findings[CAUSE_KV_PRESSURE].score > 0;
}

bool why_compare(struct study *study) {
    struct episode change = find_change(study), window = {study->first, study->cohort.count, 0};
    bool has_change = change.strength > 0, was_crowded = has_change && study_found_crowding(study);
    if (study->first < WHY_CALLS_MIN)
        return has_change || try_slow_calls(study) || why_compare_standing(study);
    /* Where the window holds a change, that part of it is set against the baseline. If the baseline
     * is much the same, the change is no news; but a queue that comes every day is still one. */
    return (has_change && try_baseline(study, change)) ||
           (was_crowded && why_compare_episode(study, change)) || try_baseline(study, window) ||
           try_slow_calls(study) || why_compare_standing(study);
}
