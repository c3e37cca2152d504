#include "config/warnings.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/buf.h"
#include "config/refine.h"

struct review {
    void (*warn)(void *context, const char *message);
    void *context;
    const char *noun, *name; /* of what is under review */
};

PRINTF_LIKE(2, 3) static void say(const struct review *review, const char *format, ...) {
    char detail[1024], message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    snprintf(message, sizeof message, "%s \"%s\": %s", review->noun, review->name, detail);
    review->warn(review->context, message);
}

static bool sends_a_key(const struct upstream *upstream) {
    for (size_t i = 0; i < upstream->header_count; i++)
        if (header_carries_key(span_of(upstream->headers[i].name)))
            return true;
    return upstream->api_key || upstream->forward_auth;
}

static void review_upstream(const struct review *review, const struct upstream *upstream) {
    const char *exposed_host = NULL;
    bool uses_tls = false;
    for (size_t i = 0; i < upstream->replica_count; i++) {
        const struct origin *replica = upstream->replicas[i];
        uses_tls |= replica->url.tls;
        if (!exposed_host && !replica->url.tls && !url_host_is_loopback(replica->url.host))
            exposed_host = replica->host;
    }
    if (exposed_host && sends_a_key(upstream))
        say(review, "%s goes unencrypted over plain http to %s; use https",
            upstream->api_key ? "its api_key" : "an API key", exposed_host);
    if (upstream->ca_file && !uses_tls)
        say(review, "ca_file has no effect, as no url is https");
}

static void review_times(const struct review *review, const struct budget *budget) {
    const struct {
        const char *key;
        int64_t ms;
    } targets[] = {{"max_ttft_ms", budget->max_ttft_ms},
                   {"max_tpot_ms", budget->max_tpot_ms},
                   {"max_first_answer_ms", budget->max_first_answer_ms}};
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

static void review_pace(const struct review *review, const struct budget *budget) {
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

/* The ROUTE_BITs that at least one of the budget's models serves. */
static unsigned routes_in_reach(const struct config *config, const struct budget *budget) {
    unsigned routes = 0;
    for (size_t i = 0; i < budget->model_count; i++)
        routes |= budget->models[i]->upstream->routes;
    for (size_t i = 0; budget->model_count == 0 && i < config->upstream_count; i++)
        routes |= config->upstreams[i].routes;
    return routes;
}

static void review_caps(const struct review *review, const struct budget *budget, unsigned routes) {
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
    if (routes & ROUTE_BIT(ROUTE_RESPONSES) && cap != NONE && cap < RESPONSES_MIN_OUTPUT_TOKENS)
        say(review, "max_output_tokens (%" PRId64 ") is under the minimum of %d on /v1/responses",
            cap, RESPONSES_MIN_OUTPUT_TOKENS);
    if (routes & ROUTE_BIT(ROUTE_MESSAGES) && thinks && thinking != NONE &&
        thinking < MESSAGES_MIN_THINKING_TOKENS)
        say(review, "thinking.max_tokens (%" PRId64 ") is under the minimum of %d on /v1/messages",
            thinking, MESSAGES_MIN_THINKING_TOKENS);
}

static void review_fit(const struct review *review, const struct budget *budget,
                       const struct model *model) {
    int64_t output = tighter_limit(budget->max_output_tokens, model->max_output_tokens);
    int64_t input = MAX(budget->max_input_tokens, 0);
    output = budget->max_output_tokens == NONE ? 0 : output;
    if (model->context_tokens != NONE && input + output > model->context_tokens)
        say(review,
            "its caps allow %" PRId64 " input and %" PRId64
            " output tokens, beyond the context_tokens (%" PRId64 ") of model \"%s\"",
            input, output, model->context_tokens, model->name);
}

/* Most kinds of server claim every route, so only the likeliest use is judged: a later candidate
 * should serve the first route that the first candidate serves. */
static void review_reach(const struct review *review, const struct model *first,
                         const struct model *later) {
    int route = __builtin_ctz(first->upstream->routes);
    if (!(later->upstream->routes & ROUTE_BIT(route)))
        say(review,
            "calls to /v1%s cannot reach model \"%s\", as upstream \"%s\" does not serve that "
            "route",
            route_paths[route], later->name, later->upstream->name);
}

static void review_workflow(const struct review *review, const struct config *config,
                            const struct budget *budget) {
    review_times(review, budget);
    review_pace(review, budget);
    review_caps(review, budget, routes_in_reach(config, budget));
    for (size_t i = 0; i < budget->model_count; i++) {
        review_fit(review, budget, budget->models[i]);
        review_reach(review, budget->models[0], budget->models[i]);
    }
}

void config_warnings(const struct config *config, void (*warn)(void *context, const char *message),
                     void *context) {
    for (size_t i = 0; i < config->upstream_count; i++) {
        const struct upstream *upstream = &config->upstreams[i];
        review_upstream(&(struct review){warn, context, "upstream", upstream->name}, upstream);
    }
    for (size_t i = 0; i < config->model_count; i++)
        if (config->models[i].output_price_assumed)
            say(&(struct review){warn, context, "model", config->models[i].name},
                "its price has no output, so output counts as free; write \"output: 0\" if it is");
    for (size_t i = 0; i < config->workflow_count; i++) {
        const struct workflow *workflow = &config->workflows[i];
        review_workflow(&(struct review){warn, context, "workflow", workflow->name}, config,
                        &workflow->budget);
    }
    if (config->limits.held_bodies < config->limits.body)
        warn(context, "limits: held_bodies is below body, so the largest bodies never fit");
    if (!config->unlisted_model && config->model_count == 0)
        warn(context,
             "no call can be served: with several upstreams, list each model under \"models\"");
}
