#include "features/whatif/doubts.h"

#include <inttypes.h>
#include <math.h>

#include "lib/base/human.h"

/* Shares of a workflow's calls past which there is no figure. */
#define UNKNOWN_MAX 0.02
#define GUESSED_MAX 0.10
/* How far the load on an engine that could not be fitted may move. */
#define LOAD_FACTOR_MAX 1.3

/* Keys whose effect depends on what prompts and answers say, which no trace holds. */
static const struct {
    const char *key, *effect;
} unjudged[] = {
    {"cache", "which calls repeat each other"},
    {"run", "how an agent would go on"},
    {"prompt_cache", "what a provider would have cached"},
    {"accept", "which answers would pass"},
    {"instructions", "how the answers would change"},
    {"thinking", "how the answers would change"},
    {"classify", "how each call would be rated"},
    {"context", "what would be taken out of the prompts"},
    {"async", "what callers would do"},
    {"max_input_tokens", "what the prompts held before they were packed"},
    {"on_oversize", "what the prompts held before they were packed"},
};
enum { UNJUDGED_CACHE, UNJUDGED_RUN, UNJUDGED_IF_PACKED = COUNT(unjudged) - 2 };

/* A canary's settings, and those of a job's items, apply to some calls as a rule's do. */
static void add_section_settings(json_t *list, const json_t *workflow, const char *key) {
    json_t *experiment = json_object_get(workflow, "experiment");
    struct span mode = span_of(json_string_value(json_object_get(experiment, "mode")));
    json_t *value = json_object_get(json_object_get(experiment, "set"), key);
    if (value && span_is_nocase(mode, experiment_mode_names[EXPERIMENT_CANARY]))
        json_array_append_new(list, json_pack("[O?O?O]", json_object_get(experiment, "when"),
                                              json_object_get(experiment, "share"), value));
    if ((value = json_object_get(json_object_get(json_object_get(workflow, "job"), "set"), key)))
        json_array_append_new(list, json_pack("[sO]", "job", value));
}

/* The key's value in the workflow, and all else that sets it. The caller owns the list. */
static json_t *settings_of(const json_t *outline, struct span name, const char *key) {
    const json_t *all = json_object_get(outline, "workflows");
    const json_t *workflow = json_object_getn(all, name.at, name.len);
    workflow = workflow ? workflow : json_object_get(all, "default");
    json_t *list = json_array(), *rules = json_object_get(workflow, "rules");
    json_t *value = json_object_get(workflow, key);
    if (value && !json_is_null(value))
        json_array_append(list, value);
    for (size_t i = 0; i < MAX(json_array_size(rules), (size_t)1); i++) {
        json_t *rule = json_is_array(rules) ? json_array_get(rules, i) : rules;
        if ((value = json_object_get(json_object_get(rule, "set"), key)))
            json_array_append_new(list, json_pack("[OO]", json_object_get(rule, "when"), value));
    }
    add_section_settings(list, workflow, key);
    return list;
}

/* Where each call names its run and none met a limit, these can only cut a run short. */
static void drop_judged_run_keys(json_t **list, const struct feature *feature) {
    static const char *const keys[] = {"max_calls", "max_cost_usd", "max_total_ms", "on_limit",
                                       "target_ms"};
    if (feature->met_run_limit || feature->lacks_run)
        return;
    json_t *rest = json_copy(json_array_get(*list, 0));
    for (size_t i = 0; i < COUNT(keys); i++)
        json_object_del(rest, keys[i]);
    json_decref(*list);
    *list = json_object_size(rest) ? json_pack("[O]", rest) : json_array();
    json_decref(rest);
}

static json_t *unjudged_settings(const json_t *outline, const struct feature *feature, size_t row) {
    json_t *list = settings_of(outline, feature->node.key, unjudged[row].key);
    if (row == UNJUDGED_RUN)
        drop_judged_run_keys(&list, feature);
    return list;
}

static bool differs(const struct doubt_facts *facts, const struct feature *feature, size_t row) {
    json_t *now = unjudged_settings(facts->outline, feature, row);
    bool is_judged = row == UNJUDGED_CACHE ? json_array_size(now) == 0 /* it is turned off */
                                           : row >= UNJUDGED_IF_PACKED && !feature->was_packed;
    bool is_same = true;
    for (size_t i = 0; !is_judged && i < facts->history->epoch_count; i++) {
        const struct epoch *epoch = &facts->history->epochs[i];
        json_t *then = unjudged_settings(epoch->outline, feature, row);
        is_same &= !epoch->has_calls || json_equal(then, now);
        json_decref(then);
    }
    json_decref(now);
    return !is_same;
}

static void add_unjudged(struct buf *out, const struct doubt_facts *facts,
                         const struct feature *feature) {
    for (size_t i = 0; i < COUNT(unjudged) && !out->len; i++)
        if (differs(facts, feature, i))
            buf_printf(
                out,
                "Traces cannot judge a change to \"%s\": they do not show %s. Try it on part "
                "of the traffic, or with \"pacer bench\".",
                unjudged[i].key, unjudged[i].effect);
}

/* Past both margins, and past what the check's own draws can explain, the replay is not trusted. */
static const struct margin {
    const char *figure, *title;
    struct human (*show)(double value);
    double by, share;
} margins[] = {
    {"attainment", "the share in budget", human_share, 0.10, 0},
    {"refusal_rate", "the share refused", human_share, 0.10, 0},
    {"ttft_ms.p95", "p95 TTFT", human_ms, 100, 0.4},
    {"total_ms.p50", "the median total", human_ms, 100, 0.3},
    {"total_ms.p95", "the p95 total", human_ms, 100, 0.4},
    {"cost_usd", "the cost", human_usd, 0, 0.15},
};

/* The first figure that is past its margins, or NULL. */
static const struct margin *far_off(const struct feature *feature, const struct replayed *check) {
    for (const struct margin *margin = margins; margin < margins + COUNT(margins); margin++) {
        struct interval was = whatif_figure(&feature->actual, margin->figure);
        double replayed = whatif_figure(&check->samples[feature->index], margin->figure).value;
        double error = fabs(replayed - was.value);
        if (error > margin->by && error > margin->share * fmax(was.value, replayed) &&
            (replayed < was.low || replayed > was.high))
            return margin;
    }
    return NULL;
}

size_t doubts_count_far_off(const struct history *history, const struct replayed *check) {
    size_t count = 0;
    for (size_t i = 0; i < history->feature_count; i++)
        count += far_off(history->features[i], check) != NULL;
    return count;
}

static void add_large_error(struct buf *out, const struct feature *feature,
                            const struct replayed *check) {
    const struct margin *margin = out->len ? NULL : far_off(feature, check);
    if (margin)
        buf_printf(
            out,
            "The replay cannot reproduce what happened: under the configuration in force it "
            "puts %s at %s, and it was %s. Something that traces do not show was at work, "
            "such as other clients of an upstream.",
            margin->title,
            margin->show(whatif_figure(&check->samples[feature->index], margin->figure).value).text,
            margin->show(whatif_figure(&feature->actual, margin->figure).value).text);
}

/* How many times as many requests each one finds at its replica. */
static double load_factor(const struct site *site, const struct replayed *check,
                          const struct replayed *predicted) {
    const struct site_use *was = &check->uses[site->index], *is = &predicted->uses[site->index];
    return is->load / is->sent / (was->load / was->sent);
}

/* A slow replica's calls are mostly slow for that reason, so less load on it changes little. */
bool doubts_need_engine(const struct site *site, const struct replayed *check,
                        const struct replayed *predicted) {
    double factor = load_factor(site, check, predicted);
    return (site->is_engine || site->has_engine) && !(predicted->engines >> site->index & 1) &&
           (factor > LOAD_FACTOR_MAX || (factor < 1 / LOAD_FACTOR_MAX && !site->has_slow_replica));
}

static void add_unfitted(struct buf *out, const struct doubt_facts *facts,
                         const struct whatif_sample *sample) {
    for (size_t i = 0; i < facts->history->site_count && !out->len; i++) {
        const struct site *site = facts->history->sites[i];
        if (sample->sites >> i & 1 && doubts_need_engine(site, facts->check, facts->predicted))
            buf_printf(out,
                       "The change moves the load on \"%.*s\", whose calls fit no model of a "
                       "batching engine in this period. Choose one in which it was healthy and had "
                       "no other clients.",
                       SPAN_ARG(site->node.key));
    }
}

void doubts_add_reason(struct buf *out, const struct doubt_facts *facts,
                       const struct feature *feature) {
    const struct whatif_sample *sample = &facts->predicted->samples[feature->index];
    add_unjudged(out, facts, feature);
    if (!out->len && sample->packed)
        buf_printf(out,
                   "%s of its prompts would be packed, and traces do not show what can be taken "
                   "out of them. Try it on part of the traffic.",
                   human_share(sample_share(sample, sample->packed)).text);
    if (!out->len && sample_share(sample, sample->unknown) > UNKNOWN_MAX)
        buf_printf(out,
                   "%s of its calls would go to the model \"%s\", which has too little history. "
                   "Send it some traffic through the gateway with \"pacer bench\", and ask again.",
                   human_share(sample_share(sample, sample->unknown)).text, sample->unknown_model);
    add_large_error(out, feature, facts->check);
    add_unfitted(out, facts, sample);
    if (!out->len && sample_share(sample, sample->guessed) > GUESSED_MAX)
        buf_printf(out,
                   "%s of its calls would go on past anything that the traces show: they have only "
                   "attempts and answers that were cut short. Measure the model without that limit "
                   "with \"pacer bench\", and ask again.",
                   human_share(sample_share(sample, sample->guessed)).text);
}

static void add_site_note(struct buf *out, const struct doubt_facts *facts,
                          const struct site *site) {
    int64_t most = facts->predicted->uses[site->index].most_running;
    const struct engine_fitted *fitted = &site->engine.fitted;
    if (fitted->options.max_batch == NONE && most > fitted->most_running * 5 / 4 + 1)
        buf_printf(out,
                   "\"%.*s\" would run up to %" PRId64 " calls at once, and was seen with %" PRId64
                   ". A limit on its batch or KV cache between those is not in the figures.\n",
                   SPAN_ARG(site->node.key), most, fitted->most_running);
    if (!site->has_engine && !site->is_engine &&
        load_factor(site, facts->check, facts->predicted) > LOAD_FACTOR_MAX)
        buf_printf(out,
                   "\"%.*s\" is taken to be as fast under more load, and to have no rate limit "
                   "but those that it reported or the configuration has.\n",
                   SPAN_ARG(site->node.key));
}

static bool caps_spend(const struct config *config) {
    bool any = quota_caps_spend(&config->spend);
    for (size_t i = 0; i < config->tier_count; i++)
        any |= quota_caps_spend(&config->tiers[i].per_tenant) ||
               quota_caps_spend(&config->tiers[i].per_user);
    return any;
}

static bool has_untraced_calls(const struct config *config) {
    bool any = false;
    for (size_t i = 0; i < config->workflow_count; i++) {
        const struct experiment *experiment = config->workflows[i].experiment;
        any |= experiment && (experiment->mode == EXPERIMENT_SHADOW || experiment->judge.model);
    }
    return any;
}

void doubts_add_notes(struct buf *out, const struct doubt_facts *facts) {
    const struct history *history = facts->history;
    if (history->is_shortened)
        buf_add_text(out, "Earlier calls are left out, as their configuration is not known.\n");
    if (caps_spend(facts->config))
        buf_add_text(out, "Limits on spend count only what the replayed calls cost.\n");
    if (has_untraced_calls(facts->config))
        buf_add_text(out, "The cost and load of shadow and judge calls are not in the figures.\n");
    for (size_t i = 0; i < history->site_count; i++)
        add_site_note(out, facts, history->sites[i]);
    for (size_t i = 0; i < history->feature_count; i++) {
        const struct whatif_sample *is = &facts->predicted->samples[i];
        const struct whatif_sample *was = &facts->check->samples[i];
        if (sample_share(is, is->switched) > sample_share(was, was->switched) + UNKNOWN_MAX)
            buf_printf(
                out,
                "Another model would answer %s of the calls of \"%.*s\". Traces cannot judge the "
                "quality of its answers, nor their length unless it has answered calls like "
                "them.\n",
                human_share(sample_share(is, is->switched)).text,
                SPAN_ARG(history->features[i]->node.key));
    }
}
