#include "core/api/kind.h"

#include "core/api/api.h"

#define CLIENT_APIS (API_BIT(API_COUNT) - 1)
#define EMBEDDINGS API_BIT(API_EMBEDDINGS)
#define MESSAGES API_BIT(API_MESSAGES)
#define OPENAI_APIS (CLIENT_APIS & ~MESSAGES)

/* In the order of `enum kind`: the name, and the members of `struct kind_traits`. */
#define KINDS(X)                                                                                   \
    X(generic, CLIENT_APIS, "authorization", false)                                                \
    X(openai, OPENAI_APIS, "authorization", false)                                                 \
    X(azure, OPENAI_APIS, "api-key", false)                                                        \
    X(anthropic, MESSAGES, "x-api-key", false)                                                     \
    X(vllm, CLIENT_APIS, "authorization", true)                                                    \
    X(sglang, CLIENT_APIS, "authorization", true)                                                  \
    X(llamacpp, CLIENT_APIS, "authorization", true)                                                \
    X(ollama, CLIENT_APIS, "authorization", true)                                                  \
    X(tgi, CLIENT_APIS, "authorization", true)                                                     \
    X(gemini, API_BIT(API_GEMINI) | EMBEDDINGS, "x-goog-api-key", false)                           \
    X(vertex, API_BIT(API_GEMINI) | EMBEDDINGS, "x-goog-api-key", false)                           \
    X(bedrock, API_BIT(API_CONVERSE) | EMBEDDINGS, "authorization", false)

#define AS_NAME(name, ...) #name,
#define AS_TRAITS(name, ...) {__VA_ARGS__},
const char *const kind_names[KIND_COUNT] = {KINDS(AS_NAME)};
const struct kind_traits kind_traits[KIND_COUNT] = {KINDS(AS_TRAITS)};
_Static_assert(COUNT(((const char *[]){KINDS(AS_NAME)})) == KIND_COUNT, "each kind needs a row");

/* Vertex serves other makers' models, named as "meta/llama-4", through its chat route. */
static bool names_another_maker(struct span model) {
    static const char *const own[] = {"google", "models", "publishers", "projects", "endpoints"};
    struct span first = span_cut(&model, '/');
    return model.len && span_index(first, own, COUNT(own)) == NONE;
}

unsigned kind_model_apis(enum kind kind, struct span model) {
    char lowered[IDENTIFIER_MAX];
    if (kind != KIND_AZURE && !kind_is_cloud(kind))
        return kind_traits[kind].apis;
    model = span_lower(span_head(model, sizeof lowered), lowered);
    if (kind != KIND_GEMINI && span_contains(model, "claude"))
        return MESSAGES;
    if (kind != KIND_AZURE && span_contains(model, "embed"))
        return EMBEDDINGS;
    return kind == KIND_VERTEX && names_another_maker(model) ? API_BIT(API_CHAT)
                                                             : kind_traits[kind].apis;
}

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
    if (span_is(host, "generativelanguage.googleapis.com"))
        return KIND_GEMINI;
    if (span_is(host, "aiplatform.googleapis.com") || span_ends(host, "-aiplatform.googleapis.com"))
        return KIND_VERTEX;
    bool is_bedrock = span_starts(host, "bedrock-runtime") && span_ends(host, ".amazonaws.com");
    return is_bedrock ? KIND_BEDROCK : KIND_GENERIC;
}
