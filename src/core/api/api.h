/* api.h: the APIs that pacer budgets. Constant data.
 * The order of `enum api` is stored on disk: add at the end only. */
#pragma once
#include "core/api/kind.h"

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
