#include "core/api/usage.h"

#include "lib/base/text.h"

enum { PLAUSIBLE_TOKENS = 100000000, PLAUSIBLE_USD = 10000, PASSES_MAX = 64 };

enum figure {
    INPUT,
    OUTPUT,
    TOTAL,
    CACHED,
    WRITTEN,
    WRITTEN_FOR_LONG,
    REASONING,
    AUDIO_INPUT,
    IMAGE_INPUT,
    AUDIO_OUTPUT,
    IMAGE_OUTPUT,
    WEB_SEARCHES,
    COUNTS, /* the rest are not whole numbers */
    USD = COUNTS,
    USD_TICKS,
    UPSTREAM_USD,
    UNPRICED, /* an amount that is billed, at a rate that the catalogue lacks */
    FIGURES
};

#define NAME(literal)                                                                              \
    { literal, sizeof(literal) - 1 }
#define TOP(name, figure)                                                                          \
    { NAME(""), NAME(name), figure }
#define IN(object, name, figure)                                                                   \
    { NAME(object), NAME(name), figure }

/* Where a figure stands under two names, the larger counts. Each comment gives its rows' source. */
static const struct usage_field {
    struct span object, name; /* the object that holds it, inside the usage */
    enum figure figure;
} fields[] = {
    /* openai-python, CompletionUsage. */
    TOP("prompt_tokens", INPUT),
    TOP("completion_tokens", OUTPUT),
    TOP("total_tokens", TOTAL),
    IN("prompt_tokens_details", "cached_tokens", CACHED),
    IN("prompt_tokens_details", "cache_write_tokens", WRITTEN),
    IN("prompt_tokens_details", "audio_tokens", AUDIO_INPUT),
    IN("prompt_tokens_details", "image_tokens", IMAGE_INPUT),
    IN("completion_tokens_details", "reasoning_tokens", REASONING),
    IN("completion_tokens_details", "audio_tokens", AUDIO_OUTPUT),
    /* openai-python, ResponseUsage and the image tool's usage. */
    TOP("input_tokens", INPUT),
    TOP("output_tokens", OUTPUT),
    IN("input_tokens_details", "cached_tokens", CACHED),
    IN("input_tokens_details", "cache_write_tokens", WRITTEN),
    IN("input_tokens_details", "image_tokens", IMAGE_INPUT),
    IN("cache_write_tokens_details", "ttl_12h_tokens", WRITTEN_FOR_LONG),
    IN("output_tokens_details", "reasoning_tokens", REASONING),
    IN("output_tokens_details", "image_tokens", IMAGE_OUTPUT),
    /* anthropic-sdk-python, BetaUsage. */
    TOP("cache_read_input_tokens", CACHED),
    TOP("cache_creation_input_tokens", WRITTEN),
    IN("cache_creation", "ephemeral_1h_input_tokens", WRITTEN_FOR_LONG),
    IN("output_tokens_details", "thinking_tokens", REASONING),
    IN("server_tool_use", "web_search_requests", WEB_SEARCHES),
    /* OpenRouter's SDK, ChatUsage. */
    TOP("cost", USD),
    IN("cost_details", "upstream_inference_cost", UPSTREAM_USD),
    IN("server_tool_use_details", "web_search_requests", WEB_SEARCHES),
    /* Perplexity's SDK, UsageInfo. SGLang has the first too. */
    TOP("reasoning_tokens", REASONING),
    TOP("num_search_queries", WEB_SEARCHES),
    IN("cost", "total_cost", USD),
    /* Recorded replies of DeepSeek, Mistral and xAI. */
    TOP("prompt_cache_hit_tokens", CACHED),
    TOP("num_cached_tokens", CACHED),
    TOP("cost_in_usd_ticks", USD_TICKS),
    TOP("prompt_audio_seconds", UNPRICED),
    TOP("num_sources_used", UNPRICED),
    /* The extractors of genai-prices, and LiteLLM's usage types: Moonshot and Together, Alibaba,
     * Perplexity on Responses, and image models behind a chat API. */
    TOP("cached_tokens", CACHED),
    IN("prompt_tokens_details", "cache_creation_input_tokens", WRITTEN),
    IN("input_tokens_details", "cache_read_input_tokens", CACHED),
    IN("input_tokens_details", "cache_creation_input_tokens", WRITTEN),
    IN("completion_tokens_details", "image_tokens", IMAGE_OUTPUT),
    /* botocore's TokenUsage, and recorded replies of Nova. */
    TOP("inputTokens", INPUT),
    TOP("outputTokens", OUTPUT),
    TOP("cacheReadInputTokens", CACHED),
    TOP("cacheWriteInputTokens", WRITTEN),
    TOP("cacheReadInputTokenCount", CACHED),
    TOP("cacheWriteInputTokenCount", WRITTEN),
};

int64_t usage_plausible(int64_t count) {
    return count > PLAUSIBLE_TOKENS ? NONE : count;
}

void service_read(struct service *service, const struct jnode *tier, const struct jnode *speed,
                  const struct jnode *geography) {
    /* openai-python's ServiceTier, anthropic's BetaUsage, Groq's replies, LiteLLM's prices and
     * google-genai's TrafficType. */
    static const struct {
        const char *name;
        enum service_tier tier;
    } tiers[] = {{"default", SERVICE_STANDARD},    {"standard", SERVICE_STANDARD},
                 {"auto", SERVICE_STANDARD},       {"on_demand", SERVICE_STANDARD},
                 {"flex", SERVICE_FLEX},           {"standard_only", SERVICE_STANDARD},
                 {"batch", SERVICE_BATCH},         {"balanced", SERVICE_BALANCED},
                 {"priority", SERVICE_PRIORITY},   {"fast", SERVICE_PRIORITY},
                 {"ultrafast", SERVICE_ULTRAFAST}, {"ON_DEMAND", SERVICE_STANDARD},
                 {"ON_DEMAND_FLEX", SERVICE_FLEX}, {"ON_DEMAND_PRIORITY", SERVICE_PRIORITY},
                 {"unspecified", SERVICE_STANDARD}};
    if (jnode_inner(tier).len) {
        size_t row = 0;
        while (row < COUNT(tiers) && !jnode_is(tier, tiers[row].name))
            row++;
        service->tier = row < COUNT(tiers) ? tiers[row].tier : SERVICE_OTHER;
    }
    if (jnode_is_set(speed))
        service->is_fast = jnode_is(speed, "fast");
    if (jnode_is_set(geography))
        service->is_in_us = jnode_is(geography, "us");
}

static void collect(const struct jnode *object, struct span name, int depth,
                    double found[FIGURES]) {
    JNODE_EACH_KEY(key, object) {
        const struct jnode *value = jnode_value(key);
        struct span member = jnode_inner(key);
        if (value->type == J_OBJECT && depth < 2)
            collect(value, member, depth + 1, found);
        for (size_t i = 0; value->type == J_NUMBER && i < COUNT(fields); i++) {
            enum figure figure = fields[i].figure;
            if (!span_equal(member, fields[i].name) || !span_equal(name, fields[i].object))
                continue;
            double number =
                figure < COUNTS ? (double)usage_token_count(value) : jnode_number(value);
            found[figure] = number > found[figure] ? number : found[figure];
            break;
        }
    }
}

static void overwrite(int64_t *count, double found) {
    if (found >= 0)
        *count = (int64_t)found;
}

static void overwrite_part(int32_t *count, double found) {
    if (found >= 0)
        *count = (int32_t)found;
}

/* What the total has beyond its parts is thinking (xAI, Gemini), unless it is just the cache. */
static void reconcile(struct usage *u, int64_t total) {
    int64_t beyond = total - u->input - u->output;
    if (u->input == NONE || u->output == NONE || beyond <= 0)
        return;
    if (beyond != u->reasoning && beyond == MAX(u->cached, 0) + MAX(u->cache_write, 0)) {
        u->input += beyond;
    } else {
        u->output += beyond;
        u->reasoning = MAX(u->reasoning, beyond);
    }
}

static void read_stated_cost(const struct jnode *json, const double found[FIGURES],
                             struct billing *billing) {
    double stated = found[USD] >= 0 ? found[USD] : found[USD_TICKS] / 1e10;
    /* With the customer's own key, OpenRouter's figure is only its fee. */
    if (stated >= 0 && jnode_has_type(jnode_get(json, "is_byok"), J_TRUE)) {
        billing->lacks_a_part |= found[UPSTREAM_USD] < 0;
        stated = found[UPSTREAM_USD] < 0 ? NONE : stated + found[UPSTREAM_USD];
    }
    billing->lacks_a_part |= found[UNPRICED] > 0;
    if (stated >= 0 && stated <= PLAUSIBLE_USD)
        billing->stated_usd = stated;
}

void usage_read(const struct jnode *json, enum usage_style style, struct usage *u,
                struct billing *billing) {
    if (!jnode_has_type(json, J_OBJECT))
        return;
    double found[FIGURES];
    for (int figure = 0; figure < FIGURES; figure++)
        found[figure] = NONE;
    collect(json, SPAN(""), 0, found);
    read_stated_cost(json, found, billing);
    if (style == USAGE_EMBEDDING) {
        overwrite(&u->input, found[INPUT] >= 0 ? found[INPUT] : found[TOTAL]);
        return;
    }
    if (style == USAGE_ANTHROPIC && u->input != NONE)
        u->input = MAX(u->input - MAX(u->cached, 0) - MAX(u->cache_write, 0), 0);
    overwrite(&u->input, found[INPUT]);
    overwrite(&u->cached, found[CACHED]);
    overwrite(&u->cache_write, found[WRITTEN]);
    overwrite(&u->cache_write_1h, found[WRITTEN_FOR_LONG]);
    overwrite(&u->output, found[OUTPUT]);
    overwrite(&u->reasoning, found[REASONING]);
    if (style == USAGE_ANTHROPIC && u->input != NONE)
        u->input += MAX(u->cached, 0) + MAX(u->cache_write, 0);
    if (style == USAGE_OPENAI)
        reconcile(u, (int64_t)found[TOTAL]);
    overwrite_part(&billing->media.audio_input, found[AUDIO_INPUT]);
    overwrite_part(&billing->media.image_input, found[IMAGE_INPUT]);
    overwrite_part(&billing->media.audio_output, found[AUDIO_OUTPUT]);
    overwrite_part(&billing->media.image_output, found[IMAGE_OUTPUT]);
    overwrite_part(&billing->web_searches, found[WEB_SEARCHES]);
    service_read(&billing->service, jnode_get(json, "service_tier"), jnode_get(json, "speed"),
                 jnode_get(json, "inference_geo"));
}

static int64_t count_in(const struct jnode *object, const char *name) {
    return MAX(usage_token_count(jnode_get(object, name)), 0);
}

int32_t usage_listed(const struct jnode *list, const char *label, const char *value,
                     const char *count) {
    JNODE_EACH(item, list)
        if (jnode_is(jnode_get(item, label), value))
            return (int32_t)count_in(item, count);
    return 0;
}

static int32_t of_modality(const struct jnode *json, const char *list, const char *modality) {
    return usage_listed(jnode_get(json, list), "modality", modality, "tokenCount");
}

void usage_read_gemini(const struct jnode *json, struct usage *u, struct billing *billing) {
    const struct jnode *traffic = jnode_get(json, "trafficType");
    service_read(&billing->service, traffic ? traffic : jnode_get(json, "serviceTier"), NULL, NULL);
    if (usage_token_count(jnode_get(json, "promptTokenCount")) == NONE)
        return;
    u->input = count_in(json, "promptTokenCount") + count_in(json, "toolUsePromptTokenCount");
    u->cached = count_in(json, "cachedContentTokenCount");
    u->reasoning = count_in(json, "thoughtsTokenCount");
    u->output = count_in(json, "candidatesTokenCount") + u->reasoning;
    billing->media = (struct media_tokens){of_modality(json, "promptTokensDetails", "AUDIO"),
                                           of_modality(json, "promptTokensDetails", "IMAGE"),
                                           of_modality(json, "candidatesTokensDetails", "AUDIO"),
                                           of_modality(json, "candidatesTokensDetails", "IMAGE")};
}

struct model_pass *usage_read_pass(const struct jnode *json, struct span model,
                                   enum usage_style style, struct arena *arena) {
    struct model_pass *pass = arena_alloc(arena, sizeof *pass);
    struct billing billing = BILLING_UNKNOWN;
    if (!pass)
        return NULL;
    pass->usage = USAGE_UNKNOWN;
    usage_read(json, style, &pass->usage, &billing);
    pass->media = billing.media;
    pass->model = text_is_identifier(model) ? arena_copy(arena, model) : SPAN_NONE;
    return pass;
}

static void add(int64_t *sum, int64_t count) {
    if (count != NONE)
        *sum = MIN(MAX(*sum, 0) + count, PLAUSIBLE_TOKENS);
}

void usage_read_passes(const struct jnode *list, enum usage_style style, struct arena *arena,
                       struct usage *usage, struct billing *billing) {
    struct usage sum = USAGE_UNKNOWN;
    struct model_pass *passes = NULL;
    size_t count = 0;
    if (!jnode_first(list) || billing->passes) /* once, which bounds what goes in the arena */
        return;
    JNODE_EACH(item, list) {
        const struct jnode *nested = jnode_get(item, "usage");
        struct model_pass *pass =
            count++ < PASSES_MAX
                ? usage_read_pass(nested ? nested : item, jnode_inner(jnode_get(item, "model")),
                                  style, arena)
                : NULL;
        /* After a fallback, the reply does not tell whether the model that declined is paid. */
        billing->lacks_a_part |= !pass || jnode_is(jnode_get(item, "type"), "fallback_message");
        if (!pass)
            break;
        add(&sum.input, pass->usage.input);
        add(&sum.cached, pass->usage.cached);
        add(&sum.cache_write, pass->usage.cache_write);
        add(&sum.cache_write_1h, pass->usage.cache_write_1h);
        add(&sum.output, pass->usage.output);
        pass->next = passes;
        passes = pass;
    }
    if (sum.input < usage->input || sum.output < usage->output) { /* the list is not whole */
        billing->lacks_a_part = true;
        return;
    }
    billing->passes = passes;
    billing->unseen_output = (int32_t)(MAX(sum.output, 0) - MAX(usage->output, 0));
    sum.reasoning = usage->reasoning;
    *usage = sum;
}
