/* Replays each finding's changes over its period, and keeps as fixes those that help. */
#include <math.h>

#include "features/diagnose/why_changes.h"

/* These bound the time that one answer takes. Findings are served in their order. */
enum { SUBJECTS_MAX = 4, REPLAYS_MAX = 40, SUBJECT_REPLAYS_MAX = 20 };
/* A larger step must gain this much more than a smaller one. */
#define WORTH_A_STEP 1.2
#define DOUBTFUL_WORTH 0.7
#define NO_CALLS "It holds none of this workflow's calls."

/* The replays of one subject's period. */
struct trials {
    const struct study *study;
    const struct why_subject *subject;
    struct whatif *whatif;
    struct whatif_result unchanged;
    const struct why_change *tried[SUBJECT_REPLAYS_MAX];
    size_t tried_count, most;
};

static const char *words_of(const struct trials *trials, const struct trial_effect *effect,
                            enum trial_side side) {
    struct buf words = buf_with_limit(4 * KIB);
    const char *kept = trial_add_words(&words, effect, side)
                           ? study_say(trials->study, "%s", buf_text(&words))
                           : NULL;
    buf_free(&words);
    return kept;
}

/* What got worse, for whom, in sentences that each end with a space. */
static const char *describe_losses(const struct trials *trials, const struct why_change *change) {
    const char *all = "";
    for (size_t i = 0; i < change->effect_count; i++) {
        const char *words = words_of(trials, &change->effects[i], TRIAL_WORSE);
        if (words)
            all =
                study_say(trials->study, "%sIn %s: %s. ", all, change->effects[i].workflow, words);
    }
    return all;
}

static const char *describe_price(const struct trials *trials, const struct why_change *change,
                                  size_t unjudged) {
    const struct study *study = trials->study;
    const char *losses = describe_losses(trials, change);
    bool knows_cost = !isnan(change->effects[0].figures[TRIAL_COST].after);
    const char *price = study_say(
        study, "%s%s%s%s%s", change->unseen ? change->unseen : "", change->unseen ? " " : "",
        *losses ? losses : "No figure of any workflow gets worse. ",
        knows_cost ? "" : "Calls have no price, so their cost is not known. ",
        unjudged ? study_say(study, "Other workflows that the replay is unsure of: %zu. ", unjudged)
                 : "");
    return study_say(study, "%.*s", SPAN_ARG(span_trim(span_of(price))));
}

static bool moves(const struct trial_effect *effect) {
    for (size_t i = 0; i < TRIAL_FIGURE_COUNT; i++)
        if (effect->figures[i].counts)
            return true;
    return false;
}

/* Notes the effects on the other workflows, and whether one is harmed. Returns how many of them the
 * replay is unsure of. */
static size_t judge_others(const struct trials *trials, const struct whatif_result *before,
                           const struct whatif_result *result, struct why_change *change) {
    double fair_ms = trial_fair_delay_ms(&change->effects[0]);
    size_t unjudged = 0;
    for (const struct whatif_row *row = result->rows; row < result->rows + result->row_count;
         row++) {
        struct trial_effect effect;
        if (span_is(row->workflow, trials->subject->workflow))
            continue;
        unjudged += !trial_measure_another(whatif_row(before, row->workflow), row, &effect);
        bool harms = trial_harms(&effect, (struct trial_terms){.is_for_another = true}, fair_ms);
        change->outcome = harms ? WHY_HARMS : change->outcome;
        if (!moves(&effect) || (change->effect_count == WHY_EFFECTS_MAX && !harms))
            continue;
        effect.workflow = study_say(trials->study, "%.*s", SPAN_ARG(row->workflow));
        change->effect_count = MIN(change->effect_count + 1, (size_t)WHY_EFFECTS_MAX);
        change->effects[change->effect_count - 1] = effect;
    }
    return unjudged;
}

static void judge(const struct trials *trials, const struct whatif_result *before,
                  const struct whatif_result *result, struct why_change *change) {
    const struct study *study = trials->study;
    struct span name = span_of(trials->subject->workflow);
    const struct whatif_row *row = whatif_row(result, name);
    struct trial_effect *own = &change->effects[0];
    if (!trial_measure(whatif_row(before, name), row, own)) {
        change->reason = study_say(study, "%s", row && row->reason ? row->reason : NO_CALLS);
        return;
    }
    own->workflow = trials->subject->workflow;
    change->effect_count = 1;
    change->score = trial_gain(own, change->terms) * (change->is_doubtful ? DOUBTFUL_WORTH : 1);
    change->outcome = trial_harms(own, change->terms, trial_fair_delay_ms(own)) ? WHY_HARMS
                      : change->score > 0                                       ? WHY_HELPS
                                                                                : WHY_NO_GAIN;
    size_t unjudged = judge_others(trials, before, result, change);
    const char *better = words_of(trials, own, TRIAL_BETTER);
    if (change->outcome == WHY_HELPS) {
        change->gain = study_say(study, "In a replay: %s.", better);
        change->price = describe_price(trials, change, unjudged);
    } else if (change->outcome == WHY_HARMS) {
        struct span losses = span_trim(span_of(describe_losses(trials, change)));
        change->reason = losses.len
                             ? study_say(study, "It makes things worse. %.*s", SPAN_ARG(losses))
                             : "It may slow another workflow by more than it gains.";
    } else {
        change->reason =
            better ? study_say(study, "It gains too little: %s.", better) : "It gains nothing.";
    }
}

static double refusals_in(const struct whatif_result *result) {
    double count = 0;
    for (size_t i = 0; i < result->row_count; i++)
        count += fmax(whatif_figure(result->rows[i].predicted, "refused").value, 0);
    return count;
}

/* A limit on a tenant is judged by everyone else's calls. `whole` has the tenant's too. */
static bool judge_apart(const struct trials *trials, const struct whatif_result *whole,
                        struct why_change *change, struct error *error) {
    struct whatif_change asked = {.apart_tenant = span_of(change->tenant)};
    struct whatif_result before, after = {0};
    bool is_valid = whatif_predict(trials->whatif, &asked, &before, error);
    asked.patch = span_of(change->config);
    is_valid = is_valid && whatif_predict(trials->whatif, &asked, &after, error);
    change->unseen = study_say(
        trials->study, "%s calls of %s are refused. The other figures leave that tenant out.",
        NUMBER(fmax(refusals_in(whole) - refusals_in(&trials->unchanged), 0)), change->tenant);
    if (is_valid)
        judge(trials, &before, &after, change);
    whatif_result_free(&before);
    whatif_result_free(&after);
    return is_valid;
}

static void replay(const struct trials *trials, struct why_change *change) {
    struct whatif_replicas replicas = {span_of(change->upstream), change->replicas};
    struct whatif_change asked = {.patch = span_of(change->config),
                                  .replicas = &replicas,
                                  .replica_count = change->upstream != NULL};
    struct whatif_result result;
    struct error error;
    if (!whatif_predict(trials->whatif, &asked, &result, &error) ||
        (change->tenant && !judge_apart(trials, &result, change, &error)))
        change->reason = study_say(trials->study, "It cannot be replayed: %s.", error.message);
    else if (!change->tenant)
        judge(trials, &trials->unchanged, &result, change);
    whatif_result_free(&result);
}

/* A change that comes with a reason is one that traces cannot judge. NULL without memory. */
static const struct why_change *try_change(struct trials *trials,
                                           const struct why_change *proposed) {
    for (size_t i = 0; i < trials->tried_count; i++)
        if (strcmp(trials->tried[i]->what, proposed->what) == 0)
            return trials->tried[i];
    struct why_change *change = arena_alloc(trials->study->sample->memory, sizeof *change);
    if (!change)
        return NULL;
    *change = *proposed;
    change->outcome = WHY_NO_FIGURE;
    if (!change->reason && trials->tried_count == trials->most)
        change->reason = "Too many changes were replayed before it. Ask about this workflow alone.";
    if (change->reason)
        return change;
    replay(trials, change);
    return trials->tried[trials->tried_count++] = change;
}

static bool is_enough(const struct trials *trials, const struct why_change *change) {
    const struct trial_shift *figures = change->effects[0].figures;
    double usual_ms = trials->subject->sides[USUAL].total_ms;
    return figures[TRIAL_ATTAINMENT].after >= 0.99 &&
           (trial_saves_calls(&change->effects[0]) ||
            figures[TRIAL_TOTAL_MEAN].after <= WORTH_A_STEP * usual_ms);
}

/* The smallest step that gains about as much as any; if none helps, the first. NULL if none. */
static const struct why_change *try_remedy(struct trials *trials, const struct why_case *c,
                                           why_remedy *remedy) {
    const struct why_change *best = NULL;
    for (int step = 0;; step++) {
        struct why_change proposed = {0};
        const struct why_change *change =
            remedy(c, step, &proposed) ? try_change(trials, &proposed) : NULL;
        if (!change)
            return best;
        bool has_fix = best && best->outcome == WHY_HELPS, helps = change->outcome == WHY_HELPS;
        if (has_fix && !(helps && change->score >= WORTH_A_STEP * best->score))
            return best;
        best = helps || !best ? change : best;
        if (helps ? is_enough(trials, change) : change->outcome == WHY_NO_FIGURE)
            return best;
    }
}

static void add_in_order(struct why_finding *f, const struct why_change *change) {
    size_t at = f->change_count++;
    for (; at > 0 && (f->changes[at - 1]->outcome > change->outcome ||
                      (f->changes[at - 1]->outcome == change->outcome &&
                       f->changes[at - 1]->score < change->score));
         at--)
        f->changes[at] = f->changes[at - 1];
    f->changes[at] = change;
}

static void try_finding(struct trials *trials, struct why_finding *f) {
    const struct config *config = whatif_config(trials->whatif);
    const struct workflow *workflow = config_workflow(config, span_of(f->workflow));
    workflow = workflow ? workflow : config->default_workflow;
    struct why_case c = {trials->study, f, config, workflow, .budget = &workflow->budget};
    for (size_t i = 0; f->upstream && i < config->upstream_count; i++)
        if (strcmp(config->upstreams[i].name, f->upstream) == 0)
            c.upstream = &config->upstreams[i];
    c.is_engine = c.upstream && (c.upstream->is_self_hosted ||
                                 whatif_has_engine(trials->whatif, span_of(f->upstream)));
    for (why_remedy *const *remedy = why_remedies(f->cause); *remedy; remedy++) {
        const struct why_change *change = try_remedy(trials, &c, *remedy);
        if (change)
            add_in_order(f, change);
    }
}

static const char *advise(const struct study *study, struct why_finding *f) {
    size_t judged = 0;
    for (size_t i = 0; i < f->change_count; i++) {
        f->config =
            f->config || f->changes[i]->outcome != WHY_HELPS ? f->config : f->changes[i]->config;
        judged += f->changes[i]->outcome != WHY_NO_FIGURE;
    }
    const struct why_change *best = f->change_count ? f->changes[0] : NULL;
    if (best && best->outcome == WHY_HELPS)
        return study_say(study, "%s %s %s", best->what, best->gain, best->price);
    if (f->untried)
        return study_say(study, "%s %s", f->untried, f->check);
    return judged ? study_say(study, "No change that was replayed helps. %s", f->check) : f->check;
}

/* Returns the reason if there can be no replay. */
static const char *open_trials(struct trials *trials) {
    const struct study *study = trials->study;
    struct error error;
    if (!trials->most)
        return "No change was replayed, as more important findings came first. Ask about this "
               "workflow "
               "alone.";
    struct whatif_query query = {trials->subject->period, .most_calls = TRIAL_CALLS_MAX,
                                 .was = study->query->was};
    query.period.from_us -= trials->subject->facts.lead_us;
    if (!(trials->whatif = whatif_open(study->db, &query, &error)) ||
        !whatif_predict(trials->whatif, &(struct whatif_change){0}, &trials->unchanged, &error))
        return study_say(study, "No change could be replayed: %s.", error.message);
    const struct whatif_row *row =
        whatif_row(&trials->unchanged, span_of(trials->subject->workflow));
    if (!whatif_config(trials->whatif))
        return "No change could be replayed, as the configuration of these calls is not known.";
    if (!row || row->reason)
        return study_say(study, "The replay can give no figure. %s", row ? row->reason : NO_CALLS);
    return NULL;
}

static bool awaits_trial(const struct why_finding *f) {
    return !f->advice && f->is_replayable;
}

/* Serves `first` and its subject's later findings. Returns how many replays that took. */
static size_t try_subject(struct why *why, const struct study *study, struct why_finding *first,
                          size_t most) {
    struct trials trials = {study, first->subject, .most = most};
    const char *untried = open_trials(&trials);
    for (struct why_finding *f = first; f < why->findings + why->finding_count; f++) {
        if (f->subject != trials.subject || !awaits_trial(f))
            continue;
        f->untried = untried;
        f->replayed = trials.unchanged.period;
        if (!untried)
            try_finding(&trials, f);
        f->advice = advise(study, f);
    }
    whatif_result_free(&trials.unchanged);
    whatif_close(trials.whatif);
    return trials.tried_count;
}

void why_find_fixes(struct why *why, struct study *study) {
    size_t left = REPLAYS_MAX, subjects = 0;
    for (struct why_finding *f = why->findings; f < why->findings + why->finding_count; f++)
        f->is_replayable = !f->subject->of_runs && *why_remedies(f->cause);
    for (struct why_finding *f = why->findings; f < why->findings + why->finding_count; f++) {
        if (study->query->goal == WHY_FIXES && awaits_trial(f) && !study->db->failed) {
            size_t most = subjects++ < SUBJECTS_MAX ? MIN(left, (size_t)SUBJECT_REPLAYS_MAX) : 0;
            left -= try_subject(why, study, f, most);
        }
        f->advice = f->advice ? f->advice : f->check;
    }
}
