#include "core/api/api.h"

const char *const kind_names[KIND_COUNT] = {"generic", "openai",   "azure",  "anthropic", "vllm",
                                            "sglang",  "llamacpp", "ollama", "tgi"};
const char *const effort_names[EFFORT_COUNT] = {"none", "minimal", "low", "medium",
                                                "high", "xhigh",   "max"};

unsigned kind_apis(enum kind kind) {
    unsigned openai = API_BIT(API_CHAT) | API_BIT(API_COMPLETIONS) | API_BIT(API_RESPONSES) |
                      API_BIT(API_EMBEDDINGS);
    if (kind == KIND_ANTHROPIC)
        return API_BIT(API_MESSAGES);
    return kind == KIND_OPENAI || kind == KIND_AZURE ? openai : openai | API_BIT(API_MESSAGES);
}

bool kind_is_engine(enum kind kind) {
    return kind == KIND_VLLM || kind == KIND_SGLANG || kind == KIND_LLAMACPP ||
           kind == KIND_OLLAMA || kind == KIND_TGI;
}

enum kind kind_of_host(struct span host) {
    if (span_is(host, "api.openai.com") || span_ends(host, ".api.openai.com"))
        return KIND_OPENAI;
    if (span_is(host, "api.anthropic.com"))
        return KIND_ANTHROPIC;
    if (span_ends(host, ".openai.azure.com") || span_ends(host, ".cognitiveservices.azure.com") ||
        span_ends(host, ".services.ai.azure.com"))
        return KIND_AZURE;
    return KIND_GENERIC;
}
