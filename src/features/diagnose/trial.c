#include "features/diagnose/trial.h"

#include <math.h>

#include "lib/base/human.h"
#include "lib/json/values.h"

enum unit { UNIT_SHARE, UNIT_TIME, UNIT_MONEY };

static const struct unit_rule {
    struct human (*show)(double);
    int decimals;
    double least, least_part; /* the smallest change to tell; and as a part of the figure before */
} units[] = {[UNIT_SHARE] = {human_share, 4, 0.005, 0},
             [UNIT_TIME] = {human_ms, 1, 30, 0.1},
             [UNIT_MONEY] = {human_usd, 8, 0, 0.02}};

static const struct figure {
    const char *name, *words;
    enum unit unit;
} figures[TRIAL_FIGURE_COUNT] = {[TRIAL_ATTAINMENT] = {"attainment", "calls in budget", UNIT_SHARE},
                                 [TRIAL_ERRORS] = {"error_rate", "errors", UNIT_SHARE},
                                 [TRIAL_TIMEOUTS] = {"timeout_rate", "timeouts", UNIT_SHARE},
                                 [TRIAL_REFUSALS] = {"refusal_rate", "refusals", UNIT_SHARE},
                                 [TRIAL_CUTS] = {"cut_rate", "cut answers", UNIT_SHARE},
                                 [TRIAL_TTFT_MEAN] = {"ttft_ms.mean", "mean TTFT", UNIT_TIME},
                                 [TRIAL_TTFT_P95] = {"ttft_ms.p95", "p95 TTFT", UNIT_TIME},
                                 [TRIAL_TOTAL_MEAN] = {"total_ms.mean", "mean total", UNIT_TIME},
                                 [TRIAL_TOTAL_P95] = {"total_ms.p95", "p95 total", UNIT_TIME},
                                 [TRIAL_COST] = {"cost_usd", "cost", UNIT_MONEY}};

/* A gain must be wide enough to outlast the replay's own error. */
#define CALLS_SAVED 0.02
#define MISSES_SAVED 0.2
#define TIME_SAVED 0.15
#define TIME_SAVED_FREE 0.1 /* where no answer is cut and none costs more */

#define MONEY_SAVED 0.15
#define MONEY_LOST 0.1
#define CALLS_LOST 0.01
#define TIME_LOST 0.15
#define FAIR_DELAY 0.33
#define FAR_SLOWER 0.5
/* Parts of another workflow's times: the least rise that is told, that is more load, and that no
 * gain is worth; and by how much more than its mean the p95 of other calls may rise. */
#define OTHERS_TOLD 0.05
#define OTHERS_LOADED 0.02
#define OTHERS_SLOWER 0.3
#define LOAD_MARGIN 0.1
/* With that margin, a delay may be this many times the fair one. */
#define MARGIN_FAIR 1.5
/* Of a difference's interval, which is as wide as if the two replays had other calls. */
#define CHANCE_PART 0.5
/* Below this attainment, to be faster and still late is no gain. */
#define MISSING_BUDGET 0.9
enum { P95_CALLS_MIN = 60 };

static bool is_better(const struct trial_shift *shift, enum trial_figure figure) {
    return (shift->after > shift->before) == (figure == TRIAL_ATTAINMENT);
}

static const struct whatif_sample *sample_of(const struct whatif_row *row) {
    return !row ? NULL : row->predicted ? row->predicted : row->doubted;
}

/* By how much the replay of the configuration in force misses what happened. */
static double own_error(const struct whatif_row *row, const struct figure *figure, double value) {
    double actual = whatif_figure(row->actual, figure->name).value;
    double replayed = whatif_figure(row->check, figure->name).value;
    double scale = figure->unit == UNIT_SHARE ? 1 : value / fmax(actual, replayed);
    return fmax(fabs(replayed - actual) * scale, 0);
}

/* The replay of the configuration in force may cost more than the calls did, as when a circuit
 * breaker opens only there. That must not hide a part of a change's price. */
static void price_against_the_bill(const struct whatif_row *before, struct trial_shift *cost) {
    if (cost->counts && cost->after > cost->before)
        cost->before =
            fmin(cost->before, whatif_figure(before->actual, figures[TRIAL_COST].name).value);
}

bool trial_measure(const struct whatif_row *before, const struct whatif_row *after,
                   struct trial_effect *effect) {
    bool has_figure = before && after && before->predicted && after->predicted;
    effect->has_few_calls = whatif_figure(sample_of(before), "calls").value < P95_CALLS_MIN;
    for (enum trial_figure i = 0; i < TRIAL_FIGURE_COUNT; i++) {
        const char *name = figures[i].name;
        const struct unit_rule *unit = &units[figures[i].unit];
        struct interval change = whatif_difference(sample_of(before), sample_of(after), name);
        struct trial_shift *shift = &effect->figures[i];
        shift->before = whatif_figure(sample_of(before), name).value;
        shift->after = whatif_figure(sample_of(after), name).value;
        double size = fabs(change.value);
        shift->chance = CHANCE_PART *
                        (change.value > 0 ? change.value - change.low : change.high - change.value);
        shift->error = before ? own_error(before, &figures[i], shift->before) : 0;
        bool is_sure = has_figure && size > shift->chance && size > shift->error;
        shift->counts = size > 0 && size >= fmax(unit->least, unit->least_part * shift->before) &&
                        (is_sure || !is_better(shift, i));
    }
    if (before)
        price_against_the_bill(before, &effect->figures[TRIAL_COST]);
    return has_figure;
}

/* Whether it counts or not. */
static double raw_growth(const struct trial_shift *shift) {
    return shift->after / shift->before - 1;
}

bool trial_measure_another(const struct whatif_row *before, const struct whatif_row *after,
                           struct trial_effect *effect) {
    bool has_figure = trial_measure(before, after, effect);
    struct trial_shift *mean = &effect->figures[TRIAL_TOTAL_MEAN];
    mean->counts |= raw_growth(mean) >= OTHERS_TOLD;
    return has_figure;
}

static double rise(const struct trial_effect *effect, enum trial_figure figure) {
    const struct trial_shift *shift = &effect->figures[figure];
    return shift->counts ? shift->after - shift->before : 0;
}

static double growth(const struct trial_effect *effect, enum trial_figure figure) {
    double before = effect->figures[figure].before;
    return before > 0 ? rise(effect, figure) / before : 0;
}

static double failures_added(const struct trial_effect *effect) {
    return rise(effect, TRIAL_ERRORS) + rise(effect, TRIAL_TIMEOUTS);
}

static double calls_saved(const struct trial_effect *effect) {
    double misses = 1 - effect->figures[TRIAL_ATTAINMENT].before;
    double kept = rise(effect, TRIAL_ATTAINMENT);
    double answered = -failures_added(effect) - rise(effect, TRIAL_REFUSALS);
    double saved = fmax(kept >= MISSES_SAVED * misses ? kept : 0, answered);
    return saved >= CALLS_SAVED ? saved : 0;
}

bool trial_saves_calls(const struct trial_effect *effect) {
    return calls_saved(effect) > 0;
}

/* A change that cuts answers or costs more does harm unless its gain comes true. So enough of the
 * gain must be left if chance was on its side. */
static bool outlasts_chance(const struct trial_effect *effect, enum trial_figure figure) {
    const struct trial_shift *shift = &effect->figures[figure];
    bool is_paid = rise(effect, TRIAL_CUTS) > CALLS_LOST || growth(effect, TRIAL_COST) > MONEY_LOST;
    if (is_paid && effect->has_few_calls && (figure == TRIAL_TTFT_P95 || figure == TRIAL_TOTAL_P95))
        return false;
    return !is_paid || -rise(effect, figure) - shift->chance >= TIME_SAVED * shift->before;
}

/* The p95 of a model with little history is one or two of its attempts, so a gain may show only in
 * the mean. It counts if it is as many milliseconds as a gain in the p95 would have to be. */
static double mean_wait_saved(const struct trial_effect *effect) {
    double part = -rise(effect, TRIAL_TTFT_MEAN) / effect->figures[TRIAL_TTFT_P95].before;
    return part >= TIME_SAVED && outlasts_chance(effect, TRIAL_TTFT_MEAN) ? part : 0;
}

static double time_saved(const struct trial_effect *effect) {
    double most = 0, sum = 0;
    for (enum trial_figure figure = TRIAL_TTFT_P95; figure <= TRIAL_TOTAL_P95; figure++) {
        most = outlasts_chance(effect, figure) ? fmax(most, -growth(effect, figure)) : most;
        sum += fmax(-growth(effect, figure), 0);
    }
    if (effect->figures[TRIAL_ATTAINMENT].after < MISSING_BUDGET)
        return 0;
    return (most >= TIME_SAVED_FREE ? sum : mean_wait_saved(effect)) / 3;
}

double trial_gain(const struct trial_effect *effect, struct trial_terms terms) {
    double cost = growth(effect, TRIAL_COST);
    double money = terms.saves_money && -cost >= MONEY_SAVED ? -cost : 0;
    double lost = fmax(rise(effect, TRIAL_CUTS), 0) + fmax(rise(effect, TRIAL_REFUSALS), 0);
    double time = terms.moves_the_wait ? 0 : time_saved(effect);
    return (3 * calls_saved(effect) + time + money) / (1 + fmax(cost, 0) + 4 * lost);
}

double trial_fair_delay_ms(const struct trial_effect *effect) {
    return trial_saves_calls(effect) ? INFINITY : -FAIR_DELAY * rise(effect, TRIAL_TOTAL_MEAN);
}

/* A percentile rests on a few calls, so where time is saved, only its rise beyond chance is set
 * against that. */
static bool delays(const struct trial_effect *effect, double fair_ms) {
    for (enum trial_figure figure = TRIAL_TTFT_P95; figure <= TRIAL_TOTAL_P95; figure++) {
        double chance = figure == TRIAL_TOTAL_MEAN ? 0 : effect->figures[figure].chance;
        if (growth(effect, figure) >= TIME_LOST &&
            rise(effect, figure) > fair_ms + fmin(chance, 2 * fair_ms))
            return true;
    }
    return false;
}

/* A replay tells well how much more load adds to another workflow's mean. Its long calls slow in
 * proportion or more, and the p95 of those few that were recorded may not show that. */
static bool slows_another(const struct trial_effect *effect, double fair_ms) {
    const struct trial_shift *mean = &effect->figures[TRIAL_TOTAL_MEAN];
    const struct trial_shift *p95 = &effect->figures[TRIAL_TOTAL_P95];
    const struct trial_shift *errors = &effect->figures[TRIAL_ERRORS];
    if (errors->before - errors->after >= CALLS_SAVED) /* failures were quick */
        return false;
    double part = raw_growth(mean);
    double worst =
        fmax(part, (part + raw_growth(p95)) / 2) + mean->error / mean->before + LOAD_MARGIN;
    return growth(effect, TRIAL_TOTAL_MEAN) >= OTHERS_SLOWER ||
           (part >= OTHERS_LOADED && worst >= TIME_LOST &&
            worst * p95->before > MARGIN_FAIR * fair_ms);
}

/* More calls meet their target, because the others wait far longer. Failures are quick, so fewer of
 * them make for a longer mean with no harm. */
static bool starves_the_rest(const struct trial_effect *effect) {
    return rise(effect, TRIAL_ATTAINMENT) > 0 && failures_added(effect) > -CALLS_SAVED &&
           growth(effect, TRIAL_TOTAL_MEAN) >= FAR_SLOWER;
}

bool trial_harms(const struct trial_effect *effect, struct trial_terms terms,
                 double fair_delay_ms) {
    double kept = terms.sets_targets ? 0 : rise(effect, TRIAL_ATTAINMENT);
    double lost = failures_added(effect) + rise(effect, TRIAL_REFUSALS);
    /* An answer may be cut only to bring two calls into their budget. */
    double cuts_allowed = fmax(fmax(terms.may_cut, CALLS_LOST), kept / 2);
    return kept <= -CALLS_LOST || lost >= CALLS_LOST || rise(effect, TRIAL_CUTS) > cuts_allowed ||
           delays(effect, fair_delay_ms) || starves_the_rest(effect) ||
           (terms.is_for_another && slows_another(effect, fair_delay_ms));
}

bool trial_add_words(struct buf *out, const struct trial_effect *effect, enum trial_side side) {
    size_t count = 0;
    for (enum trial_figure i = 0; i < TRIAL_FIGURE_COUNT; i++) {
        const struct trial_shift *shift = &effect->figures[i];
        struct human (*show)(double) = units[figures[i].unit].show;
        if (shift->counts && is_better(shift, i) == (side == TRIAL_BETTER))
            buf_printf(out, "%s%s %s to %s", count++ ? ", " : "", figures[i].words,
                       show(shift->before).text, show(shift->after).text);
    }
    return count > 0;
}

/* "ttft_ms.p95" goes in an object of its own, as in the report. */
static void set_figure(json_t *object, const struct figure *figure, double value) {
    struct span part = span_of(figure->name), column = span_cut(&part, '.');
    if (part.len) {
        if (!json_object_getn(object, column.at, column.len))
            json_object_setn_new(object, column.at, column.len, json_object());
        object = json_object_getn(object, column.at, column.len);
    }
    json_object_set_new(object, part.len ? part.at : figure->name,
                        json_rounded(value, units[figure->unit].decimals));
}

json_t *trial_json(const struct trial_effect *effect) {
    json_t *before = json_object(), *after = json_object();
    for (size_t i = 0; i < TRIAL_FIGURE_COUNT; i++) {
        set_figure(before, &figures[i], effect->figures[i].before);
        set_figure(after, &figures[i], effect->figures[i].after);
    }
    return json_pack("{ss so so}", "workflow", effect->workflow, "before", before, "predicted",
                     after);
}
