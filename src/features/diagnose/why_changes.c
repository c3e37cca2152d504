#include "features/diagnose/why_changes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define SAY(...) study_say(c->study, __VA_ARGS__)
#define FACTS (&c->finding->subject->facts)
/* Of a workflow's answers. A cap that cuts more makes things worse, however fast they come. */
#define CUTS_MAX 0.25

/* False where the file cannot hold the name. */
static bool set(const struct why_case *c, struct why_change *change, const char *section,
                const char *name, const char *keys) {
    return keys && (change->config = study_config(c->study, section, name, keys));
}

static bool set_workflow(const struct why_case *c, struct why_change *change, const char *keys) {
    return set(c, change, "workflows", c->finding->workflow, keys);
}

static bool set_upstream(const struct why_case *c, struct why_change *change, const char *keys) {
    return set(c, change, "upstreams", c->upstream->name, keys);
}

/* Capacity */

static bool add_replicas(const struct why_case *c, int step, struct why_change *change) {
    static const double factors[] = {1.25, 2, 3};
    const struct upstream *upstream = c->upstream;
    if (!upstream || (upstream->provider && !upstream->is_self_hosted) || step == COUNT(factors))
        return false;
    size_t has = upstream->replica_count;
    change->upstream = c->finding->upstream;
    change->is_doubtful = !c->is_engine;
    change->replicas = MAX((size_t)ceil(factors[step] * (double)has), has + 1 + (size_t)step);
    change->what = SAY("Run %zu replicas of %s, where there %s %zu.", change->replicas,
                       upstream->name, has == 1 ? "is" : "are", has);
    change->unseen = change->replicas == has + 1
                         ? "One more replica to pay for."
                         : SAY("%zu more replicas to pay for.", change->replicas - has);
    return change->replicas <= CONFIG_REPLICAS_MAX;
}

/* Where no queue shows, only a known engine is taken to be short of capacity. */
static bool add_engines(const struct why_case *c, int step, struct why_change *change) {
    return c->is_engine && add_replicas(c, step, change);
}

/* A retry goes to another replica with no pause. But a new one may fail for the same reason. */
static bool add_engines_to_retry_at(const struct why_case *c, int step, struct why_change *change) {
    bool has_step = add_engines(c, step, change);
    change->is_doubtful = true;
    return has_step;
}

static bool raise_concurrency(const struct why_case *c, int step, struct why_change *change) {
    if (!c->upstream || c->upstream->concurrency < 1 || step == 3)
        return false;
    int64_t limit = c->upstream->concurrency << (step + 1);
    change->what = SAY("Raise the concurrency of %s from %" PRId64 " to %" PRId64 ".",
                       c->upstream->name, c->upstream->concurrency, limit);
    change->unseen = "The upstream must take more at once than it has been seen to.";
    change->is_doubtful = c->is_engine;
    return set_upstream(c, change, SAY("concurrency: %" PRId64, limit));
}

static bool let_pacer_limit(const struct why_case *c, int step, struct why_change *change) {
    if (step || !c->is_engine || c->upstream->concurrency == CONCURRENCY_AUTO)
        return false;
    change->what = SAY("Let pacer choose how many calls %s gets at once.", c->upstream->name);
    return set_upstream(c, change, "concurrency: auto");
}

/* The limits that are set, times `factor`, as keys with commas between; NULL if none is. */
static const char *quota_keys(const struct why_case *c, const struct quota *quota, int64_t factor) {
    const struct {
        const char *name;
        int64_t value;
    } limits[] = {{"requests_per_minute", quota->requests_per_minute},
                  {"tokens_per_minute", quota->tokens_per_minute},
                  {"max_concurrency", quota->max_concurrency}};
    const char *keys = NULL;
    for (size_t i = 0; i < COUNT(limits); i++)
        if (limits[i].value != NONE)
            keys = SAY("%s%s%s: %" PRId64, keys ? keys : "", keys ? ", " : "", limits[i].name,
                       factor * limits[i].value);
    return keys;
}

static bool raise_rate_limits(const struct why_case *c, int step, struct why_change *change) {
    if (!c->upstream || step == 2)
        return false;
    struct quota limits = {c->upstream->requests_per_minute, c->upstream->tokens_per_minute,
                           .max_concurrency = NONE};
    change->what = SAY("Raise the rate limits of %s %d times over.", c->upstream->name, 2 << step);
    change->unseen = "The provider must allow that much.";
    return set_upstream(c, change, quota_keys(c, &limits, 2 << step));
}

/* Who goes first */

static bool go_first(const struct why_case *c, int step, struct why_change *change) {
    change->what = "Put this workflow ahead of the others in the queue.";
    change->terms.moves_the_wait = true;
    return !step && c->budget->class == CLASS_INTERACTIVE && c->config->workflow_count > 2 &&
           (c->budget->max_ttft_ms != NONE ||
            c->finding->subject->sides[SUSPECT].failure_rate > 0) &&
           set_workflow(c, change, "class: realtime");
}

/* A tenant has one tier, so a new one would free it from the limits that it has. */
static bool cap_tenant(const struct why_case *c, int step, struct why_change *change) {
    const struct tier *tier = config_tier(c->config, span_of(c->finding->tier));
    if (step == 2 || !c->finding->tenant || !(FACTS->in_flight >= 2) ||
        quota_is_set(&tier->per_tenant) || quota_is_set(&tier->per_user) ||
        config_tier(c->config, SPAN("capped")) != c->config->default_tier ||
        !set(c, change, "tenants", c->finding->tenant, "tier: capped"))
        return false;
    double limit = round_setting(FACTS->in_flight / (step ? 4 : 2));
    change->config = SAY("tiers: {capped: {max_concurrency: %.0f}}\n%s", limit, change->config);
    change->what = SAY("Limit tenant %s to %.0f calls at once.", c->finding->tenant, limit);
    change->tenant = c->finding->tenant;
    return true;
}

static bool raise_tier(const struct why_case *c, int step, struct why_change *change) {
    const struct tier *tier = config_tier(c->config, span_of(c->finding->tier));
    change->what = SAY("Raise the limits of tier %s %d times over.", tier->name, 2 << step);
    return step < 3 && span_is(span_of(c->finding->detail), "rate_limited") &&
           set(c, change, "tiers", tier->name, quota_keys(c, &tier->per_tenant, 2 << step));
}

/* Other attempts */

/* The workflow's candidates as a key, with `first` ahead of them and `last` after, if not NULL. */
static const char *models_key(const struct why_case *c, const struct model *first,
                              const struct model *last) {
    const char *list = "";
    for (size_t i = 0; i < c->budget->model_count + 2; i++) {
        const struct model *model = i == 0                        ? first
                                    : i <= c->budget->model_count ? c->budget->models[i - 1]
                                                                  : last;
        if (!model || (i && model == first))
            continue;
        const char *name = study_yaml_name(c->study, model->name);
        if (!name)
            return NULL;
        list = SAY("%s%s%s", list, *list ? ", " : "", name);
    }
    return SAY("models: [%s]", list);
}

static const char *of_unknown_quality(const struct why_case *c, const struct model *model) {
    return SAY("More answers come from %s, and traces do not show their quality.", model->name);
}

/* One that other workflows use, for a workflow that has a single candidate; or NULL. */
static const struct model *spare_model(const struct why_case *c, int step) {
    if (step == WHY_OTHER_MODELS_MAX || !FACTS->other_models[step] || c->budget->model_count != 1)
        return NULL;
    const struct model *model = config_model(c->config, span_of(FACTS->other_models[step]));
    return model == c->budget->models[0] ? NULL : model;
}

static bool promote_model(const struct why_case *c, int step, struct why_change *change) {
    bool is_listed = (size_t)step + 1 < c->budget->model_count;
    const struct model *model = is_listed ? c->budget->models[step + 1] : spare_model(c, step);
    if (step == 2 || !model)
        return false;
    change->is_doubtful = !is_listed;
    change->what = SAY("Ask %s first while this lasts.", model->name);
    change->unseen = of_unknown_quality(c, model);
    return set_workflow(c, change, models_key(c, model, NULL));
}

static bool add_backup(const struct why_case *c, int step, struct why_change *change) {
    const struct model *model = spare_model(c, step);
    const char *keys = model ? models_key(c, NULL, model) : NULL;
    if (!keys)
        return false;
    double ms = round_setting(FACTS->start_p90_ms);
    bool hedges = c->finding->cause == CAUSE_PROVIDER_SLOW && FACTS->start_p90_ms > 0;
    change->what = SAY("Add %s as a second candidate%s.", model->name,
                       hedges ? SAY(", and hedge with it after %s", MS(ms)) : "");
    change->unseen = of_unknown_quality(c, model);
    return set_workflow(c, change, hedges ? SAY("%s, backup_after_ms: %.0f", keys, ms) : keys);
}

/* At the usual p90. Any sooner, and it would repeat many calls once the delay eases, at a cost that
 * no replay of the incident shows. */
static bool hedge(const struct why_case *c, int step, struct why_change *change) {
    double usual_ms = FACTS->start_p90_ms;
    bool has_backup = c->budget->model_count > 1 || (c->upstream && c->upstream->replica_count > 1);
    if (step || !has_backup || !(usual_ms > 0))
        return false;
    change->what = SAY("Hedge a call that has not begun after %s.", MS(round_setting(usual_ms)));
    if (c->budget->model_count > 1)
        change->unseen = of_unknown_quality(c, c->budget->models[1]);
    return set_workflow(c, change, SAY("backup_after_ms: %.0f", round_setting(usual_ms)));
}

/* A replay has the calls that leave make room for the rest, but other clients take that room. */
static bool hedge_from_queue(const struct why_case *c, int step, struct why_change *change) {
    return !FACTS->has_other_clients && hedge(c, step, change);
}

static bool is_named(const struct rule *rule, struct span names) {
    while (names.len)
        if (span_is(span_cut(&names, ','), rule->name))
            return true;
    return false;
}

/* The last of the finding's rules that chooses models. NULL if any rule chooses them by risk, which
 * no gain in time outweighs. */
static const struct rule *routing_rule(const struct why_case *c) {
    const struct rule *found = NULL;
    for (size_t i = 0; i < c->workflow->rule_count; i++) {
        const struct rule *rule = &c->workflow->rules[i];
        if (rule->set.values.model_count && rule->when.risks)
            return NULL;
        if (rule->set.values.model_count && is_named(rule, span_of(c->finding->detail)))
            found = rule;
    }
    return found;
}

/* As JSON, which YAML reads. NULL where the file cannot hold them. */
static const char *conditions_of(const struct why_case *c, const struct rule *rule) {
    json_t *outline = json_loads(c->config->outline, 0, NULL);
    json_t *rules = json_object_get(
        json_object_get(json_object_get(outline, "workflows"), c->workflow->name), "rules");
    json_t *own =
        json_is_array(rules) ? json_array_get(rules, (size_t)(rule - c->workflow->rules)) : rules;
    char *text = json_dumps(json_object_get(own, "when"), 0);
    const char *kept = text && !strstr(text, "${") ? SAY("%s", text) : NULL;
    free(text);
    json_decref(outline);
    return kept;
}

/* By a later rule, since a change that is merged in cannot take one away. */
static bool overrule_routing(const struct why_case *c, int step, struct why_change *change) {
    const struct rule *rule = step || !c->budget->model_count ? NULL : routing_rule(c);
    const char *when = rule ? conditions_of(c, rule) : NULL, *models = models_key(c, NULL, NULL);
    if (!when || !models)
        return false;
    change->what = SAY("Send the calls of rule %s back to %s while this lasts.", rule->name,
                       c->budget->models[0]->name);
    change->unseen = of_unknown_quality(c, c->budget->models[0]);
    change->terms.saves_money = true;
    return set_workflow(c, change, SAY("rules: [{when: %s, set: {%s}}]", when, models));
}

/* An upstream fails for all who use it, and more retries of one workflow take from the retry budget
 * of the others. So those that retry as often are raised with it. */
static bool retry_more(const struct why_case *c, int step, struct why_change *change) {
    int64_t retries = c->budget->max_retries + (2 << step);
    const char *own = study_yaml_name(c->study, c->finding->workflow), *names = "";
    if (step == 2 || retries > CONFIG_RETRIES_MAX || !own)
        return false;
    const char *entries = SAY("%s: {max_retries: %" PRId64 "}", own, retries);
    for (size_t i = 0; i < WHY_OTHER_WORKFLOWS_MAX && FACTS->failing_workflows[i]; i++) {
        const char *name = FACTS->failing_workflows[i], *key = study_yaml_name(c->study, name);
        const struct workflow *other = config_workflow(c->config, span_of(name));
        if (!key || !other || other->budget.max_retries != c->budget->max_retries)
            continue;
        entries = SAY("%s, %s: {max_retries: %" PRId64 "}", entries, key, retries);
        names = SAY("%s%s%s", names, *names ? ", " : ", here and in ", name);
    }
    change->what = SAY("Retry up to %" PRId64 " times%s.", retries, names);
    change->config = SAY("workflows: {%s}", entries);
    return true;
}

static bool leave_stalls(const struct why_case *c, int step, struct why_change *change) {
    double ms = round_setting(fmax(FACTS->pause_ms / 3, 300));
    change->what = SAY("Leave a stream that pauses for %s, and resume it.", MS(ms));
    if (!c->budget->resume)
        change->reason = "A stream resumes only if the model repeats its answer, which traces do "
                         "not show.";
    return !step && set_workflow(c, change, SAY("max_stall_ms: %.0f", ms));
}

/* Sizes */

static bool cap_answers(const struct why_case *c, int step, struct why_change *change) {
    if (step == WHY_OUTPUT_CAPS)
        return false;
    double tokens = FACTS->output_caps[step].tokens;
    change->what = SAY("Cap answers at %.0f tokens.", tokens);
    change->unseen =
        SAY("%s of the answers were longer.", SHARE(FACTS->output_caps[step].share_over));
    change->terms = (struct trial_terms){.may_cut = CUTS_MAX, .saves_money = true};
    return tokens > 0 && set_workflow(c, change, SAY("max_output_tokens: %.0f", tokens));
}

static bool pack_prompts(const struct why_case *c, int step, struct why_change *change) {
    change->what = SAY("Pack prompts to %.0f tokens.", round_setting(FACTS->input_cap));
    change->reason = "Traces do not show what a prompt could do without, and one that cannot be "
                     "packed is refused.";
    return !step && FACTS->input_cap > 0;
}

static bool steer_prompt_cache(const struct why_case *c, int step, struct why_change *change) {
    change->what = "Let pacer steer the provider's prompt cache.";
    change->reason = "Traces do not show what the provider's cache would have done.";
    return !step && c->upstream && c->upstream->provider && !c->upstream->is_self_hosted &&
           c->budget->prompt_cache == PROMPT_CACHE_OFF;
}

why_remedy *const *why_remedies(enum why_cause cause) {
#define MORE_ROOM add_replicas, raise_concurrency, let_pacer_limit, raise_rate_limits
    static why_remedy *const remedies[CAUSE_COUNT][WHY_CHANGES_MAX + 1] = {
        [CAUSE_GATEWAY_QUEUE] = {MORE_ROOM, go_first, add_backup, promote_model},
        [CAUSE_NOISY_TENANT] = {cap_tenant, MORE_ROOM, go_first},
        [CAUSE_OVER_CAPACITY] = {MORE_ROOM, go_first, add_backup, promote_model},
        [CAUSE_ENGINE_QUEUE] = {add_replicas, let_pacer_limit, go_first, promote_model,
                                hedge_from_queue},
        [CAUSE_KV_PRESSURE] = {add_replicas, let_pacer_limit, promote_model, hedge_from_queue},
        [CAUSE_CONTEXT_BLOAT] = {add_engines, promote_model, pack_prompts},
        [CAUSE_PROVIDER_SLOW] = {hedge, promote_model, add_backup},
        [CAUSE_SLOW_DECODE] = {add_engines, let_pacer_limit, promote_model},
        [CAUSE_LONG_OUTPUTS] = {cap_answers, add_engines},
        [CAUSE_STALLS] = {promote_model, leave_stalls, add_engines},
        [CAUSE_BUFFERED_STREAM] = {promote_model},
        [CAUSE_RETRY_LOOP] = {retry_more, promote_model, add_backup, hedge,
                              add_engines_to_retry_at},
        [CAUSE_ROUTING_SHIFT] = {overrule_routing, promote_model},
        [CAUSE_CACHE_DROP] = {steer_prompt_cache, add_engines},
        [CAUSE_UNSTABLE_PREFIX] = {add_engines},
        [CAUSE_REFUSED] = {raise_tier}};
    return remedies[cause];
}
