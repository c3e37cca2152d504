#include "core/api/api.h"

#define ALL_APIS (API_BIT(API_COUNT) - 1)
#define OPENAI_APIS                                                                                \
    (API_BIT(API_CHAT) | API_BIT(API_COMPLETIONS) | API_BIT(API_RESPONSES) |                       \
     API_BIT(API_EMBEDDINGS))

/* In the order of `enum kind`: the name, and the members of `struct kind_traits`. */
#define KINDS(X)                                                                                   \
    X(generic, ALL_APIS, "authorization", false)                                                   \
    X(openai, OPENAI_APIS, "authorization", false)                                                 \
    X(azure, OPENAI_APIS, "api-key", false)                                                        \
    X(anthropic, API_BIT(API_MESSAGES), "x-api-key", false)                                        \
    X(vllm, ALL_APIS, "authorization", true)                                                       \
    X(sglang, ALL_APIS, "authorization", true)                                                     \
    X(llamacpp, ALL_APIS, "authorization", true)                                                   \
    X(ollama, ALL_APIS, "authorization", true)                                                     \
    X(tgi, ALL_APIS, "authorization", true)

#define AS_NAME(name, ...) #name,
#define AS_TRAITS(name, ...) {__VA_ARGS__},
const char *const kind_names[KIND_COUNT] = {KINDS(AS_NAME)};
const struct kind_traits kind_traits[KIND_COUNT] = {KINDS(AS_TRAITS)};
_Static_assert(COUNT(((const char *[]){KINDS(AS_NAME)})) == KIND_COUNT, "each kind needs a row");

const char *const effort_names[EFFORT_COUNT] = {"none", "minimal", "low", "medium",
                                                "high", "xhigh",   "max"};

bool header_carries_key(struct span name) {
    for (enum kind kind = 0; kind < KIND_COUNT; kind++)
        if (span_is_nocase(name, kind_traits[kind].key_header))
            return true;
    return false;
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
