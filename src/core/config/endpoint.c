#include "core/config/endpoint.h"

#include "core/api/api.h"
#include "lib/net/io/url.h"

#define AT(address) .url = "https://" address
#define LOCAL(address) .url = (address), .is_local = true

/* Makers come first, as the first to have a model serves it. */
const struct endpoint endpoints[] = {
    {"openai", "OPENAI", .kind = KIND_OPENAI},
    {"anthropic", "ANTHROPIC", .kind = KIND_ANTHROPIC},
    {"gemini", "GEMINI", .kind = KIND_GEMINI, "GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL"},
    {"mistral", "MISTRAL", AT("api.mistral.ai/v1")},
    {"deepseek", "DEEPSEEK", AT("api.deepseek.com/v1")},
    {"xai", "XAI", AT("api.x.ai/v1")},
    {"moonshot", "MOONSHOT", AT("api.moonshot.ai/v1")},
    {"minimax", "MINIMAX", AT("api.minimax.io/v1")},
    {"zai", "ZAI", AT("api.z.ai/api/paas/v4")},
    {"bigmodel", "BIGMODEL", AT("open.bigmodel.cn/api/paas/v4")},
    {"dashscope", "DASHSCOPE", AT("dashscope.aliyuncs.com/compatible-mode/v1")},
    {"cohere", "COHERE", AT("api.cohere.ai/compatibility/v1"), .other_key = "CO_API_KEY"},
    {"codestral", "CODESTRAL", AT("codestral.mistral.ai/v1")},
    {"ai21", "AI21", AT("api.ai21.com/studio/v1")},
    {"voyage", "VOYAGE", AT("api.voyageai.com/v1"), .other_key = "VOYAGE_AI_API_KEY"},
    {"jina_ai", "JINA_AI", AT("api.jina.ai/v1"), .other_key = "JINA_API_KEY"},
    {"perplexity", "PERPLEXITY", AT("api.perplexity.ai/."), .other_key = "PERPLEXITYAI_API_KEY"},
    {"azure", "AZURE", .kind = KIND_AZURE, "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"},
    {"azure_ai", "AZURE_AI", .kind = KIND_AZURE},
    {"bedrock", "BEDROCK", .kind = KIND_BEDROCK, "AWS_BEARER_TOKEN_BEDROCK",
     "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"},
    {"vertex_ai", "VERTEXAI", .kind = KIND_VERTEX},
    {"groq", "GROQ", AT("api.groq.com/openai/v1")},
    {"cerebras", "CEREBRAS", AT("api.cerebras.ai/v1")},
    {"together_ai", "TOGETHERAI", AT("api.together.ai/v1"), .other_key = "TOGETHER_API_KEY",
     "TOGETHER_BASE_URL"},
    {"fireworks_ai", "FIREWORKS_AI", AT("api.fireworks.ai/inference/v1"),
     .other_key = "FIREWORKS_API_KEY", "FIREWORKS_BASE_URL"},
    {"deepinfra", "DEEPINFRA", AT("api.deepinfra.com/v1/openai")},
    {"sambanova", "SAMBANOVA", AT("api.sambanova.ai/v1")},
    {"nvidia_nim", "NVIDIA_NIM", AT("integrate.api.nvidia.com/v1"), .other_key = "NVIDIA_API_KEY"},
    {"nebius", "NEBIUS", AT("api.studio.nebius.com/v1")},
    {"novita", "NOVITA", AT("api.novita.ai/v3/openai")},
    {"baseten", "BASETEN", AT("inference.baseten.co/v1")},
    {"volcengine", "VOLCENGINE", AT("ark.cn-beijing.volces.com/api/v3")},
    {"featherless_ai", "FEATHERLESS_AI", AT("api.featherless.ai/v1")},
    {"friendliai", "FRIENDLIAI", AT("api.friendli.ai/serverless/v1")},
    {"hyperbolic", "HYPERBOLIC", AT("api.hyperbolic.ai/inference/v1")},
    {"nscale", "NSCALE", AT("inference.api.nscale.com/v1")},
    {"ovhcloud", "OVHCLOUD", AT("oai.endpoints.kepler.ai.cloud.ovh.net/v1")},
    {"huggingface", "HUGGINGFACE", AT("router.huggingface.co/v1")},
    {"openrouter", "OPENROUTER", AT("openrouter.ai/api/v1")},
    {"vercel_ai_gateway", "VERCEL_AI_GATEWAY", AT("ai-gateway.vercel.sh/v1")},
    {"ollama", "OLLAMA", LOCAL("http://localhost:11434"), .kind = KIND_OLLAMA},
    {"hosted_vllm", "HOSTED_VLLM", LOCAL(NULL), .kind = KIND_VLLM},
    {"lm_studio", "LM_STUDIO", LOCAL("http://localhost:1234/v1")},
    {"llamafile", "LLAMAFILE", LOCAL("http://127.0.0.1:8080/v1")},
};
const size_t endpoint_count = COUNT(endpoints);

const struct endpoint *endpoint_named(struct span prefix) {
    static const char *const others[][2] = {{"text-completion-openai", "openai"},
                                            {"custom_openai", "openai"},
                                            {"aiohttp_openai", "openai"},
                                            {"azure_text", "azure"},
                                            {"bedrock_converse", "bedrock"},
                                            {"vertex_ai_beta", "vertex_ai"},
                                            {"cohere_chat", "cohere"},
                                            {"ai21_chat", "ai21"},
                                            {"ollama_chat", "ollama"},
                                            {"vllm", "hosted_vllm"}};
    for (size_t i = 0; i < COUNT(others); i++)
        prefix = span_is(prefix, others[i][0]) ? span_of(others[i][1]) : prefix;
    for (size_t i = 0; i < endpoint_count; i++)
        if (span_is(prefix, endpoints[i].prefix))
            return &endpoints[i];
    return NULL;
}

bool endpoint_adds_version(const struct endpoint *endpoint) {
    return endpoint->kind == KIND_ANTHROPIC || endpoint->kind == KIND_OLLAMA;
}

static struct span without_route(const struct endpoint *endpoint, struct span path) {
    for (size_t i = 0; i < API_COUNT; i++)
        if (span_ends(path, api_paths[i]))
            path.len -= strlen(api_paths[i]);
    if (endpoint->kind == KIND_OLLAMA && span_ends(path, "/api"))
        path.len -= strlen("/api");
    return path;
}

/* Azure's own URLs name a deployment and a version, which its v1 API does without. */
static void add_azure_path(struct buf *out, struct span path) {
    const char *own = memmem(path.at, path.len, "/openai", strlen("/openai"));
    if (span_contains(path, "/anthropic") || span_is(path, "/models"))
        return;
    buf_add(out, own ? span_between(path.at, own) : path);
    buf_add_text(out, span_ends(path, "/v1") && !own ? "" : "/openai/v1");
}

/* An SDK adds no "/v1" to a bare host, and some hosted APIs have none. Engines, which are mostly
 * reached over plain HTTP, all have it. */
static bool is_at_root(const struct endpoint *endpoint, const struct url *url) {
    return url->tls && !endpoint->is_local && !span_is_nocase(url->host, "api.openai.com") &&
           (endpoint->kind == KIND_OPENAI || endpoint->kind == KIND_GENERIC);
}

void endpoint_add_base(struct buf *out, const struct endpoint *endpoint, struct span text) {
    struct url url, usual;
    struct error unused;
    if (!url_parse(text = span_trim(text), &url, &unused)) { /* for its reader to refuse */
        buf_add(out, text);
        return;
    }
    struct span path = without_route(endpoint, url.path);
    if (!path.len && url_parse(span_of(endpoint->url), &usual, &unused) &&
        span_equal_nocase(url.authority, usual.authority))
        path = usual.path;
    if (!path.len && is_at_root(endpoint, &url))
        path = SPAN("/.");
    buf_add(out, span_between(text.at, url.authority.at + url.authority.len));
    if (endpoint->kind == KIND_AZURE && path.len)
        add_azure_path(out, path);
    else
        buf_add(out, path);
    if (path.len && endpoint_adds_version(endpoint) && !span_ends(path, "/v1"))
        buf_add_text(out, "/v1");
    bool is_version = span_starts(url.query, "api-version=") && !span_contains(url.query, "&");
    if (url.query.len && !is_version)
        buf_printf(out, "?%.*s", SPAN_ARG(url.query));
}
