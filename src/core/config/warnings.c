#include "core/config/warnings.h"

#include <inttypes.h>
#include <math.h>

#include "core/config/alert_warnings.h"
#include "core/config/models.h"
#include "core/config/refine.h"

struct review {
    void (*warn)(void *context, const char *message);
    void *context;
    const char *noun, *name; /* of what is under review */
    const struct rule *rule; /* applied to that workflow, or NULL */
    struct buf said;         /* of the workflow itself, so that it is not said again of each rule */
};

PRINTF_LIKE(2, 3) static void say(struct review *review, const char *format, ...) {
    char detail[1024], message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    if (review->rule)
        snprintf(message, sizeof message, "%s \"%s\", under rule \"%s\": %s", review->noun,
                 review->name, review->rule->name, detail);
    else
        snprintf(message, sizeof message, "%s \"%s\": %s", review->noun, review->name, detail);
    size_t size = strlen(detail) + 1;
    if (memmem(buf_span(&review->said).at, review->said.len, detail, size))
        return;
    if (!review->rule)
        buf_add(&review->said, (struct span){detail, size});
    review->warn(review->context, message);
}

/* Turns to the next thing to review. */
static struct review *about(struct review *review, const char *noun, const char *name) {
    review->noun = noun;
    review->name = name;
    buf_clear(&review->said);
    return review;
}

static bool sends_a_key(const struct upstream *upstream, const struct credential *credential) {
    for (size_t i = 0; i < upstream->header_count; i++)
        if (header_carries_key(span_of(upstream->headers[i].name)))
            return true;
    return credential->source || upstream->forward_auth;
}

static bool is_exposed(const struct origin *origin) {
    return !origin->url.tls && !url_host_is_loopback(origin->url.host);
}

static void review_replica(struct review *review, const struct upstream *upstream, size_t index) {
    const struct origin *origin = upstream->replicas[index];
    const struct credential *credential = &upstream->settings[index].credential;
    enum credential_source source = credential->source;
    if (is_exposed(origin) && sends_a_key(upstream, credential))
        say(review, "%s goes unencrypted over plain http to %s; use https",
            source == CREDENTIAL_KEY ? "its api_key" : "an API key", origin->host);
    bool posts_a_secret = source == CREDENTIAL_AWS_WEB_IDENTITY ||
                          source == CREDENTIAL_GOOGLE_FILE || source == CREDENTIAL_ENTRA_CLIENT;
    if (posts_a_secret && credential->issuer && is_exposed(credential->issuer))
        say(review, "its credential goes unencrypted over plain http to %s; use https",
            credential->issuer->host);
    if (upstream->settings[index].region && upstream->kind == KIND_GEMINI)
        say(review, "region has no effect, as the Gemini API has none; use kind: vertex");
    if (upstream->settings[index].project && upstream->kind != KIND_VERTEX)
        say(review, "project has no effect, as only kind: vertex has one");
    static const char *const remedies[KIND_COUNT] = {
        [KIND_GEMINI] = "api_key",
        [KIND_VERTEX] = "google.credentials_file, or on Google Cloud google.metadata_url",
        [KIND_BEDROCK] = "api_key or aws; in a container, aws.container_url"};
    enum kind kind = kind_of_host(span_of(origin->host));
    if (remedies[kind] && !sends_a_key(upstream, credential))
        say(review, "it has no credential, so every call will be refused; set %s", remedies[kind]);
}

/* The first in the file of that sort whose calls can go to the upstream, or NULL. */
static const struct workflow *workflow_at(const struct config *config,
                                          const struct upstream *upstream, bool is_background) {
    for (size_t i = 0; i < config->workflow_count; i++) {
        const struct budget *budget = &config->workflows[i].budget;
        bool reaches = !budget->model_count;
        for (size_t model = 0; model < budget->model_count; model++)
            reaches |= budget->models[model]->upstream == upstream;
        if (reaches && config->workflows[i].in_file &&
            (budget->class == CLASS_BACKGROUND) == is_background)
            return &config->workflows[i];
    }
    return NULL;
}

/* A URL does not tell an engine from a proxy for a hosted API, where preemption would cost money.
 * So the scheduler is not turned on unasked. */
static void review_sharing(struct review *review, const struct config *config,
                           const struct upstream *upstream) {
    bool may_be_engine = upstream->is_self_hosted || !upstream->replicas[0]->url.tls;
    if (upstream->kind != KIND_GENERIC || upstream->provider || !may_be_engine ||
        upstream_shares_admission(upstream))
        return;
    const struct workflow *bulk = workflow_at(config, upstream, true),
                          *foreground = workflow_at(config, upstream, false);
    if (bulk && foreground)
        say(review,
            "workflow \"%s\" is not held back for \"%s\" here, as pacer does not know this server; "
            "set kind (vllm, sglang, llamacpp, ollama or tgi), or else concurrency or provider",
            bulk->name, foreground->name);
}

static void review_upstream(struct review *review, const struct config *config,
                            const struct upstream *upstream) {
    bool uses_tls = false;
    for (size_t i = 0; i < upstream->replica_count; i++) {
        const struct origin *issuer = upstream->settings[i].credential.issuer;
        uses_tls |= upstream->replicas[i]->url.tls || (issuer && issuer->url.tls);
        review_replica(review, upstream, i);
    }
    if (upstream->ca_file && !uses_tls)
        say(review, "ca_file has no effect, as no url is https");
    review_sharing(review, config, upstream);
}

static void review_times(struct review *review, const struct budget *budget) {
    const struct {
        const char *key;
        int64_t ms;
    } targets[] = {{"max_ttft_ms", budget->max_ttft_ms},
                   {"max_tpot_ms", budget->max_tpot_ms},
                   {"max_first_answer_ms", budget->max_first_answer_ms},
                   {"max_attempt_ms", budget->max_attempt_ms}};
    for (size_t i = 0; i < COUNT(targets); i++)
        if (targets[i].ms > budget->max_total_ms)
            say(review,
                "%s (%" PRId64 ") is beyond max_total_ms (%" PRId64 "), which ends the call first",
                targets[i].key, targets[i].ms, budget->max_total_ms);
    if (budget->max_first_answer_ms != NONE && budget->max_first_answer_ms < budget->max_ttft_ms)
        say(review,
            "max_first_answer_ms (%" PRId64 ") is below max_ttft_ms (%" PRId64
            "), but an answer cannot start before the first token",
            budget->max_first_answer_ms, budget->max_ttft_ms);
    if (budget->on_late == LATE_FAIL && budget->max_ttft_ms == NONE)
        say(review, "on_late: fail has no effect without max_ttft_ms");
}

static void review_hedge(struct review *review, const struct budget *budget) {
    int64_t after_ms = budget->backup_after_ms;
    int64_t end_ms = tighter_limit(budget->max_attempt_ms, budget->max_total_ms);
    if (budget->on_late == LATE_FAIL)
        end_ms = tighter_limit(end_ms, budget->max_ttft_ms);
    /* A rule that only moves calls to the background means to stop hedging. */
    if (after_ms >= 0 && budget->class == CLASS_BACKGROUND && !review->rule)
        say(review, "backup_after_ms has no effect, as background calls are never hedged");
    else if (after_ms >= end_ms)
        say(review,
            "backup_after_ms (%" PRId64 ") has no effect, as a silent attempt ends after %" PRId64
            " ms",
            after_ms, end_ms);
}

static void review_classify(struct review *review, const struct budget *budget) {
    int64_t first_ms = tighter_limit(budget->max_ttft_ms, budget->max_total_ms);
    if (budget->classify.model && budget->classify.timeout_ms >= first_ms)
        say(review, "classify.timeout_ms (%" PRId64 ") can use up %s (%" PRId64 ")",
            budget->classify.timeout_ms,
            first_ms == budget->max_ttft_ms ? "max_ttft_ms" : "max_total_ms", first_ms);
}

static void review_pace(struct review *review, const struct budget *budget) {
    if (budget->max_tpot_ms == NONE || budget->max_output_tokens == NONE)
        return;
    int64_t first_ms = MAX(budget->max_ttft_ms, 0), gaps = budget->max_output_tokens - 1;
    int64_t full_ms = first_ms + gaps * budget->max_tpot_ms; /* the keys' bounds keep it in range */
    if (full_ms > budget->max_total_ms)
        say(review,
            "the budget cannot hold: max_ttft_ms + (max_output_tokens - 1) * max_tpot_ms is "
            "%" PRId64 " + %" PRId64 " * %" PRId64 " = %" PRId64
            " ms, beyond max_total_ms (%" PRId64 ")",
            first_ms, gaps, budget->max_tpot_ms, full_ms, budget->max_total_ms);
}

/* The API_BITs that at least one of the budget's models serves. */
static unsigned apis_in_reach(const struct config *config, const struct budget *budget) {
    unsigned apis = 0;
    for (size_t i = 0; i < budget->model_count; i++)
        apis |= budget->models[i]->apis;
    for (size_t i = 0; budget->model_count == 0 && i < config->upstream_count; i++)
        apis |= config->upstreams[i].apis;
    return apis;
}

static void review_caps(struct review *review, const struct budget *budget, unsigned apis) {
    int64_t cap = budget->max_output_tokens, thinking = budget->thinking.max_tokens;
    bool thinks = budget->thinking.effort > EFFORT_NONE ||
                  (thinking != NONE && budget->thinking.effort != EFFORT_NONE);
    if (thinks && cap != NONE && thinking >= cap)
        say(review,
            "thinking.max_tokens (%" PRId64 ") can use up max_output_tokens (%" PRId64
            "), and leave no answer",
            thinking, cap);
    /* Providers spend about this much on any effort, so a smaller cap is likely to go on it. */
    if (thinks && cap != NONE && thinking == NONE && cap <= MESSAGES_MIN_THINKING_TOKENS)
        say(review,
            "thinking at effort %s can use up max_output_tokens (%" PRId64 "), and leave no answer",
            effort_names[budget->thinking.effort], cap);
    if (apis & API_BIT(API_RESPONSES) && cap != NONE && cap < RESPONSES_MIN_OUTPUT_TOKENS)
        say(review, "max_output_tokens (%" PRId64 ") is under the minimum of %d on /v1/responses",
            cap, RESPONSES_MIN_OUTPUT_TOKENS);
    if (apis & API_BIT(API_MESSAGES) && thinks && thinking != NONE &&
        thinking < MESSAGES_MIN_THINKING_TOKENS)
        say(review, "thinking.max_tokens (%" PRId64 ") is under the minimum of %d on /v1/messages",
            thinking, MESSAGES_MIN_THINKING_TOKENS);
}

static void review_fit(struct review *review, const struct budget *budget,
                       const struct model *model) {
    int64_t input = MAX(budget->max_input_tokens, 0), cap = budget->max_output_tokens;
    int64_t output = cap == NONE ? 0 : tighter_limit(cap, model->max_output_tokens);
    if (model->context_tokens != NONE && input + output > model->context_tokens)
        say(review,
            "its caps allow %" PRId64 " input and %" PRId64
            " output tokens, beyond the context_tokens (%" PRId64 ") of model \"%s\"",
            input, output, model->context_tokens, model->name);
    double usd = price_of_plain_tokens(&model->price, input, output);
    if (usd > budget->max_cost_usd * (1 + 1e-9)) /* an exact fit must survive rounding */
        say(review,
            "its caps allow %" PRId64 " input and %" PRId64
            " output tokens, which cost %g USD on model \"%s\", beyond max_cost_usd (%g)",
            input, output, usd, model->name, budget->max_cost_usd);
}

/* Most kinds of server claim every route, so only the likeliest use is judged: a later candidate
 * should be in reach on the first route that the first candidate serves. */
static void review_reach(struct review *review, const struct model *first,
                         const struct model *later) {
    int api = model_serves(first, API_CHAT) ? API_CHAT : __builtin_ctz(first->apis);
    if (api < API_COUNT && !model_serves(later, api))
        say(review,
            "calls to /v1%s cannot reach model \"%s\", as upstream \"%s\" does not serve that "
            "route",
            api_paths[api], later->name, later->upstream->name);
}

static void review_budget(struct review *review, const struct config *config,
                          const struct budget *budget) {
    review_times(review, budget);
    review_hedge(review, budget);
    review_classify(review, budget);
    review_pace(review, budget);
    review_caps(review, budget, apis_in_reach(config, budget));
    for (size_t i = 0; i < budget->model_count; i++) {
        review_fit(review, budget, budget->models[i]);
        review_reach(review, budget->models[0], budget->models[i]);
    }
}

static bool has_spend_share(const struct config *config) {
    for (size_t i = 0; i < config->tier_count; i++)
        if (quota_caps_spend(&config->tiers[i].per_tenant))
            return true;
    return quota_caps_spend(&config->spend);
}

static void review_workflow(struct review *review, const struct config *config,
                            const struct workflow *workflow) {
    review_budget(review, config, &workflow->budget);
    bool classifies = workflow->budget.classify.model, uses_difficulty = false;
    for (size_t i = 0; i < workflow->rule_count; i++) {
        struct budget budget = workflow->budget;
        review->rule = &workflow->rules[i];
        rule_apply(review->rule, &budget);
        review_budget(review, config, &budget);
        const struct conditions *when = &review->rule->when;
        if (when->difficulties && review->rule->set.values.classify.model)
            say(review, "classify has no effect in a rule that depends on the difficulty");
        if (when->failure_rate_over >= 1)
            say(review, "failure_rate_over: 100%% can never hold");
        if (!isnan(when->spend_share_over) && !has_spend_share(config))
            say(review, "spend_share_over can never hold, as nothing limits a tenant's spend or "
                        "the whole bill");
        classifies |= budget.classify.model != NULL;
        uses_difficulty |= when->difficulties != 0;
    }
    review->rule = NULL;
    if (classifies && !uses_difficulty)
        say(review, "classify has no effect, as no rule has a difficulty in its \"when\"");
}

void config_warnings(const struct config *config, void (*warn)(void *context, const char *message),
                     void *context) {
    struct review review = {warn, context, .said = buf_with_limit(64 * KIB)};
    for (size_t i = 0; i < config->upstream_count; i++)
        review_upstream(about(&review, "upstream", config->upstreams[i].name), config,
                        &config->upstreams[i]);
    for (size_t i = 0; i < config->model_count; i++)
        if (!isnan(config->models[i].price.input) && isnan(config->models[i].price.output))
            say(about(&review, "model", config->models[i].name),
                "its price has no output, so its costs lack that and no limit on money lets it "
                "answer; write \"output: 0\" if it is free");
    for (size_t i = 0; i < config->workflow_count; i++)
        review_workflow(about(&review, "workflow", config->workflows[i].name), config,
                        &config->workflows[i]);
    for (size_t i = 0; i < config->webhook_count; i++)
        if (is_exposed(config->webhooks[i].origin))
            say(about(&review, "webhook", config->webhooks[i].name),
                "its messages go unencrypted over plain http to %s; use https",
                config->webhooks[i].origin->host);
    struct error doubt;
    for (size_t i = 0; i < config->alert_count; i++)
        if (alert_is_doubtful(config, &config->alerts[i], &doubt))
            say(about(&review, "alert", config->alerts[i].name), "%s", doubt.message);
    const struct otlp_settings *otlp = &config->export.otlp;
    if (otlp->origin && otlp->header_count && is_exposed(otlp->origin))
        warn(context, "export.otlp: its headers go unencrypted over plain http; use https");
    if (!config->tls && !url_host_is_loopback(span_of(config->listen_host)))
        warn(context, "listen: callers' keys and prompts arrive unencrypted; set tls, or keep a "
                      "proxy that does in front");
    for (size_t i = 0; i < config->key_count; i++)
        if (config->keys[i].is_short)
            say(about(&review, "key", config->keys[i].name),
                "it is short enough to be guessed; make one with: openssl rand -hex 24");
    buf_free(&review.said);
    if (config->limits.held_bodies < config->limits.body)
        warn(context, "limits: held_bodies is below body, so the largest bodies never fit");
    if (!config->unlisted_model && config->model_count == 0)
        warn(context,
             "no call can be served: with several upstreams, list each model under \"models\"");
}
