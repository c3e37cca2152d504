#include "core/policy/experiment/verdict.h"

#include <math.h>

const char *const result_names[RESULT_COUNT] = {"undecided", "no_worse", "worse"};

#define STANDING_ODDS 2.0
/* Ratios of the two sides' rates of reports: as it stands, and the most that it may really be. */
#define RATE_RATIO_MAX 2.0
#define RATE_RATIO_BOUND 3.0
/* The share of calls outside their budget that stops a canary which has no baseline left. */
#define ERROR_BUDGET_ALONE 0.5
#define GROWTH_MAX 16384.0

/* Nodes that test apart share the chance of error. */
static double odds_of(const struct evidence *e) {
    return VERDICT_ODDS * (double)(1 + e->other_nodes);
}

static bool has_scores(const struct stratum *stratum, enum criterion criterion) {
    return !bet_sample_is_empty(&stratum->all->sides[SIDE_BASELINE].of[criterion]) ||
           !bet_sample_is_empty(&stratum->all->sides[SIDE_CANDIDATE].of[criterion]);
}

static bool is_in_use(const struct evidence *e, enum criterion criterion) {
    for (size_t i = 0; i < e->count; i++)
        if (has_scores(&e->strata[i], criterion))
            return true;
    return false;
}

struct rates {
    double gap, error; /* of the logarithm of their ratio */
};

static struct rates rates_of(const struct tally *tally, enum criterion criterion) {
    double rates[SIDE_COUNT], variance = 0;
    for (int i = 0; i < SIDE_COUNT; i++) {
        const struct tally_side *side = &tally->sides[i];
        bool has_none = bet_sample_is_empty(&side->of[criterion]);
        rates[i] = (has_none ? 0.5 : side->coverage[criterion]) / fmax(side->units, 1);
        variance += (1 - rates[i]) / fmax(side->of[criterion].count, 1);
    }
    return (struct rates){fabs(log(rates[0] / rates[1])), sqrt(fmax(variance, 0))};
}

static bool rates_are_alike(const struct tally *tally, enum criterion criterion) {
    struct rates rates = rates_of(tally, criterion);
    return rates.gap <= log(RATE_RATIO_MAX) && rates.gap + 2 * rates.error <= log(RATE_RATIO_BOUND);
}

static bool rates_differ(const struct tally *tally, enum criterion criterion) {
    struct rates rates = rates_of(tally, criterion);
    return rates.gap > log(RATE_RATIO_MAX) && rates.gap > 2 * rates.error;
}

static bool shows_without_any_tenant(const struct stratum *stratum, enum criterion criterion,
                                     enum direction direction, double bound, double odds) {
    for (size_t i = 0; i < stratum->tenant_count; i++) {
        struct tally rest = *stratum->all;
        tally_merge(&rest, &stratum->tenants[i], -1);
        if (!tally_shows(&rest, criterion, direction, bound, odds))
            return false;
    }
    return true;
}

/* Whether the candidate is on that side of the margin. Notes in `*doubt` what more calls alone
 * would not mend. */
static bool shows(const struct evidence *e, const struct stratum *stratum, enum criterion criterion,
                  enum direction direction, double odds, enum doubt *doubt) {
    if (!tally_shows(stratum->all, criterion, direction, -e->margin, odds))
        return false;
    if (!criterion_is_reported(criterion))
        return true;
    if (!rates_are_alike(stratum->all, criterion))
        return false;
    if (shows_without_any_tenant(stratum, criterion, direction, -e->margin, odds))
        return true;
    *doubt = DOUBT_ONE_TENANT;
    return false;
}

/* So do all the tests that can speak against the candidate. */
static double odds_against(const struct evidence *e) {
    double tests = 0;
    for (size_t i = 0; i < e->count; i++)
        for (enum criterion criterion = 0; criterion < CRITERION_BUDGET; criterion++)
            tests += has_scores(&e->strata[i], criterion);
    return odds_of(e) * fmax(tests, 1);
}

/* Late feedback on an earlier share still counts. */
static bool find_worse(const struct evidence *e, struct finding *f) {
    double odds = odds_against(e);
    for (size_t i = 0; i < e->count; i++) {
        for (enum criterion criterion = 0; criterion < CRITERION_BUDGET; criterion++) {
            if (has_scores(&e->strata[i], criterion) &&
                shows(e, &e->strata[i], criterion, BELOW, odds, &f->doubt)) {
                f->criterion = criterion;
                f->stratum = &e->strata[i];
                return true;
            }
        }
    }
    return false;
}

/* A judge that has given no score, as no call may be repeated say, holds up no reports. */
static bool is_judge_in_use(const struct evidence *e) {
    return e->has_judge && e->pairs && has_scores(e->pairs, CRITERION_JUDGE);
}

/* The judge never sees a call that failed, so what the checks have lost comes off its margin. */
static bool judge_passes(const struct evidence *e, double odds) {
    double best = NAN;
    for (size_t i = 0; i < e->count; i++)
        best = fmax(best, tally_difference(e->strata[i].all, CRITERION_CHECKS));
    return is_judge_in_use(e) &&
           tally_shows(e->pairs->all, CRITERION_JUDGE, ABOVE, -e->margin - fmin(best, 0), odds);
}

/* Beside a judge, reports may be too rare to decide. They must only not point the other way. */
static bool passes(const struct evidence *e, const struct stratum *stratum, double odds,
                   enum doubt *doubt) {
    for (enum criterion criterion = CRITERION_FEEDBACK; criterion_is_reported(criterion);
         criterion--) {
        if (is_in_use(e, criterion) &&
            (is_judge_in_use(e) ? tally_difference(stratum->all, criterion) < -e->margin ||
                                      rates_differ(stratum->all, criterion)
                                : !shows(e, stratum, criterion, ABOVE, odds, doubt)))
            return false;
    }
    return (!is_judge_in_use(e) || judge_passes(e, odds)) &&
           shows(e, stratum, CRITERION_CHECKS, ABOVE, odds, doubt);
}

/* An outage that both sides suffer is not the candidate's fault. */
static bool breaks_budget(const struct evidence *e, const struct tally *tally) {
    const struct bet_sample *candidate = &tally->sides[SIDE_CANDIDATE].of[CRITERION_BUDGET];
    bool is_alone = bet_sample_is_empty(&tally->sides[SIDE_BASELINE].of[CRITERION_BUDGET]);
    double odds = odds_against(e);
    if (isnan(e->error_budget))
        return is_alone ? bet_sample_shows(candidate, BELOW, 1 - ERROR_BUDGET_ALONE, odds)
                        : tally_shows(tally, CRITERION_BUDGET, BELOW, -e->margin, odds);
    return bet_sample_shows(candidate, BELOW, 1 - e->error_budget, odds) &&
           (is_alone || tally_shows(tally, CRITERION_BUDGET, BELOW, 0, odds));
}

static bool seems_to_break_budget(const struct evidence *e, const struct tally *tally) {
    double kept = bet_sample_mean(&tally->sides[SIDE_CANDIDATE].of[CRITERION_BUDGET]);
    double difference = tally_difference(tally, CRITERION_BUDGET);
    return isnan(e->error_budget) ? difference < -e->margin
                                  : kept < 1 - e->error_budget && difference < 0;
}

static enum criterion main_criterion(const struct evidence *e) {
    return is_judge_in_use(e)                 ? CRITERION_JUDGE
           : is_in_use(e, CRITERION_FEEDBACK) ? CRITERION_FEEDBACK
           : is_in_use(e, CRITERION_RUNS)     ? CRITERION_RUNS
           : e->has_judge                     ? CRITERION_JUDGE
                                              : CRITERION_CHECKS;
}

static bool find_no_worse(const struct evidence *e, struct finding *f) {
    bool is_canary = e->current != e->pairs;
    if (passes(e, e->current, odds_of(e), &f->doubt)) {
        f->may_grow = is_canary && !seems_to_break_budget(e, e->current->all);
        return true;
    }
    for (size_t i = e->count; i--;) {
        const struct stratum *stratum = &e->strata[i];
        if ((stratum == e->current ? e->was_no_worse : stratum != e->pairs) &&
            passes(e, stratum, e->was_no_worse ? STANDING_ODDS : odds_of(e), &f->doubt)) {
            f->stratum = stratum;
            return true;
        }
    }
    return false;
}

struct finding verdict_find(const struct evidence *e) {
    struct finding f = {
        .doubt = DOUBT_FEW_UNITS, .criterion = main_criterion(e), .stratum = e->current};
    f.breaks_budget = e->current != e->pairs && breaks_budget(e, e->current->all);
    f.is_judged = e->current != e->pairs && judge_passes(e, odds_of(e));
    /* That answers arrive whole says too little of what is in them. */
    bool can_pass = f.criterion == CRITERION_JUDGE
                        ? is_judge_in_use(e)
                        : f.criterion != CRITERION_CHECKS || e->has_accept;
    f.result = find_worse(e, &f)                  ? RESULT_WORSE
               : can_pass && find_no_worse(e, &f) ? RESULT_NO_WORSE
                                                  : RESULT_UNDECIDED;
    if (f.result != RESULT_UNDECIDED)
        f.doubt = DOUBT_NONE;
    else if (!can_pass)
        f.doubt = DOUBT_NO_MEASURE;
    for (enum criterion m = CRITERION_RUNS; f.doubt && criterion_is_reported(m); m++)
        if (has_scores(e->current, m) && rates_differ(e->current->all, m))
            f.doubt = DOUBT_UNEQUAL_RATES;
    return f;
}

static bool is_decided_after(const struct evidence *e, double growth) {
    struct tally current = {0}, pairs = {0};
    const struct stratum strata[] = {{.all = &current}, {.all = &pairs}};
    bool has_both = e->pairs && e->pairs != e->current;
    tally_merge(&current, e->current->all, growth);
    if (has_both)
        tally_merge(&pairs, e->pairs->all, growth);
    struct evidence later = *e;
    later.strata = later.current = strata;
    later.count = 1 + has_both;
    later.pairs = e->pairs ? &strata[has_both] : NULL;
    later.was_no_worse = false;
    return verdict_find(&later).result != RESULT_UNDECIDED;
}

double verdict_growth_needed(const struct evidence *e) {
    double low = 1, high = GROWTH_MAX;
    if (!is_decided_after(e, high))
        return NAN;
    while (high > 1.02 * low) {
        double middle = sqrt(low * high);
        *(is_decided_after(e, middle) ? &high : &low) = middle;
    }
    return high;
}

double verdict_next_share(double share) {
    static const double steps[] = {0.01, 0.05, 0.1, 0.25, 0.5};
    for (size_t i = 0; i < COUNT(steps); i++)
        if (steps[i] >= 1.5 * share)
            return steps[i];
    return 1;
}
