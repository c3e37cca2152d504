/* api.h: the APIs that pacer budgets, and the kinds of server that offer them. Constant data.
 * The order of both enums is stored on disk: add at the end only. */
#pragma once
#include "lib/base/span.h"

enum api {
    API_CHAT,
    API_COMPLETIONS,
    API_RESPONSES,
    API_EMBEDDINGS,
    API_MESSAGES,
    API_COUNT, /* of those that clients speak. Only upstreams speak the rest, which are not stored
                */
    API_GEMINI = API_COUNT,
    API_CONVERSE,
    UPSTREAM_API_COUNT
};
#define API_BIT(api) (1U << (api))

/* "chat" and so on. Both come from the rows of codec.c. */
extern const char *const api_names[UPSTREAM_API_COUNT];
/* What follows "/v1", or an upstream's base URL: "/chat/completions" and so on. For an API that
 * only upstreams speak, what follows the model's name. */
extern const char *const api_paths[UPSTREAM_API_COUNT];

enum kind {
    KIND_GENERIC,
    KIND_OPENAI,
    KIND_AZURE,
    KIND_ANTHROPIC,
    KIND_VLLM,
    KIND_SGLANG,
    KIND_LLAMACPP,
    KIND_OLLAMA,
    KIND_TGI,
    KIND_COUNT
};
extern const char *const kind_names[KIND_COUNT];

extern const struct kind_traits {
    unsigned apis; /* the API_BITs that it serves, unless its upstream says otherwise */
    const char *key_header;
    bool is_engine;
} kind_traits[KIND_COUNT];

/* Whether any kind takes its key in this header. */
bool header_carries_key(struct span name);
/* The kind of a provider's own host, else KIND_GENERIC. */
enum kind kind_of_host(struct span host);

/* Ascending, so that a ceiling is a comparison. */
enum effort {
    EFFORT_UNSET = NONE,
    EFFORT_NONE,
    EFFORT_MINIMAL,
    EFFORT_LOW,
    EFFORT_MEDIUM,
    EFFORT_HIGH,
    EFFORT_XHIGH,
    EFFORT_MAX,
    EFFORT_COUNT
};
extern const char *const effort_names[EFFORT_COUNT];

/* A ceiling on reasoning. */
struct thinking {
    enum effort effort;
    int64_t max_tokens; /* or NONE */
};

/* Floors that the providers set. */
enum { RESPONSES_MIN_OUTPUT_TOKENS = 16, MESSAGES_MIN_THINKING_TOKENS = 1024 };
