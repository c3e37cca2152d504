#include "core/config/provider.h"

static const struct provider {
    const char *name;
    const char *hosts[3];  /* each covers the hosts below it; one that ends in '.' is a prefix */
    const char *others[3]; /* its other names; one that ends in '-' is a prefix */
} providers[] = {
    {"openai", {"api.openai.com"}, {"text-completion-openai"}},
    {"anthropic", {"api.anthropic.com"}, {0}},
    {"azure",
     {"openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"},
     {"azure_ai", "azure_text"}},
    {"bedrock",
     {"bedrock-mantle.", "bedrock-runtime."},
     {"bedrock_mantle", "bedrock_converse", "aws"}},
    {"google", {"generativelanguage.googleapis.com"}, {"gemini"}},
    {"vertex", {"aiplatform.googleapis.com"}, {"vertex_ai", "vertex_ai-"}},
    {"alibaba", {"dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com"}, {"dashscope"}},
    {"baseten", {"inference.baseten.co"}, {0}},
    {"cerebras", {"api.cerebras.ai"}, {0}},
    {"cloudflare", {"api.cloudflare.com"}, {0}},
    {"cohere", {"api.cohere.ai", "api.cohere.com"}, {"cohere_chat"}},
    {"crusoe", {"api.crusoe.ai", "api.inference.crusoecloud.com"}, {0}},
    {"databricks", {"cloud.databricks.com", "azuredatabricks.net", "gcp.databricks.com"}, {0}},
    {"deepinfra", {"api.deepinfra.com"}, {0}},
    {"deepseek", {"api.deepseek.com"}, {0}},
    {"fireworks", {"api.fireworks.ai"}, {"fireworks_ai", "fireworks_ai-"}},
    {"groq", {"api.groq.com"}, {0}},
    {"heroku", {"inference.heroku.com"}, {0}},
    {"huggingface", {"router.huggingface.co"}, {0}},
    {"meta", {"api.meta.ai"}, {0}},
    {"minimax", {"api.minimax.io"}, {0}},
    {"mistral", {"api.mistral.ai"}, {0}},
    {"moonshot", {"api.moonshot.ai"}, {"moonshotai"}},
    {"nebius", {"api.studio.nebius.com", "api.tokenfactory.nebius.com"}, {0}},
    {"novita", {"api.novita.ai"}, {0}},
    {"openrouter", {"openrouter.ai"}, {0}},
    {"ovhcloud", {"endpoints.kepler.ai.cloud.ovh.net"}, {0}},
    {"perplexity", {"api.perplexity.ai"}, {0}},
    {"sambanova", {"api.sambanova.ai"}, {0}},
    {"scaleway", {"api.scaleway.ai"}, {0}},
    {"snowflake", {"snowflakecomputing.com"}, {0}},
    {"together", {"api.together.xyz", "api.together.ai"}, {"together_ai"}},
    {"vercel", {"ai-gateway.vercel.sh"}, {"vercel_ai_gateway"}},
    {"voyage", {"api.voyageai.com"}, {"voyageai"}},
    {"xai", {"api.x.ai"}, {"x-ai"}},
    {"zai", {"api.z.ai"}, {0}},
};

static const char *const self_hosted[] = {"none", "ollama",   "lmstudio", "gpustack", "lemonade",
                                          "vllm", "llamacpp", "sglang",   "tgi"};

/* Vertex puts its region in front, with a hyphen. */
static bool is_at(struct span host, const char *listed) {
    size_t len = strlen(listed);
    if (listed[len - 1] == '.')
        return span_starts(host, listed) &&
               (span_ends(host, ".api.aws") || span_ends(host, ".amazonaws.com"));
    return span_ends(host, listed) &&
           (host.len == len || host.at[host.len - len - 1] == '.' ||
            (host.at[host.len - len - 1] == '-' && span_ends(host, ".googleapis.com")));
}

const char *provider_of_host(struct span host) {
    for (const struct provider *p = providers; p < providers + COUNT(providers); p++)
        for (size_t i = 0; i < COUNT(p->hosts) && p->hosts[i]; i++)
            if (is_at(host, p->hosts[i]))
                return p->name;
    return NULL;
}

const char *provider_of_model(struct span name) {
    static const char *const families[][2] = {
        {"gpt-", "openai"},        {"chatgpt-", "openai"},   {"o1", "openai"},
        {"o3", "openai"},          {"o4", "openai"},         {"text-embedding-", "openai"},
        {"ft:gpt-", "openai"},     {"claude-", "anthropic"}, {"gemini-", "google"},
        {"deepseek-", "deepseek"}, {"grok-", "xai"},         {"mistral-", "mistral"}};
    for (size_t i = 0; i < COUNT(families); i++)
        if (span_starts(name, families[i][0]))
            return families[i][1];
    return NULL;
}

static const struct provider *named(struct span name) {
    for (const struct provider *p = providers; p < providers + COUNT(providers); p++) {
        if (span_is_nocase(name, p->name))
            return p;
        for (size_t i = 0; i < COUNT(p->others) && p->others[i]; i++)
            if (span_ends(span_of(p->others[i]), "-") ? span_starts(name, p->others[i])
                                                      : span_is_nocase(name, p->others[i]))
                return p;
    }
    return NULL;
}

struct span provider_usual_name(struct span name) {
    const struct provider *provider = named(name);
    return provider ? span_of(provider->name) : name;
}

bool provider_is_known(struct span name) {
    return named(name) != NULL;
}

bool provider_is_self_hosted(struct span name) {
    return span_index_nocase(name, self_hosted, COUNT(self_hosted)) != NONE;
}

void provider_offer_spellings(struct spelling *spelling) {
    for (const struct provider *p = providers; p < providers + COUNT(providers); p++) {
        spelling_offer(spelling, p->name);
        for (size_t i = 0; i < COUNT(p->others) && p->others[i]; i++)
            if (!span_ends(span_of(p->others[i]), "-"))
                spelling_offer(spelling, p->others[i]);
    }
}
