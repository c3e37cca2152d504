/* kind.h: the kinds of server that offer the APIs. Constant data.
 * The order of the enum is stored on disk: add at the end only. */
#pragma once
#include "lib/base/span.h"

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
    KIND_GEMINI,
    KIND_VERTEX,
    KIND_BEDROCK,
    KIND_COUNT
};
extern const char *const kind_names[KIND_COUNT];

extern const struct kind_traits {
    unsigned apis; /* the API_BITs that it serves, unless its upstream says otherwise */
    const char *key_header;
    bool is_engine;
} kind_traits[KIND_COUNT];

/* Whether its URLs name the model. */
static inline bool kind_is_cloud(enum kind kind) {
    return kind == KIND_GEMINI || kind == KIND_VERTEX || kind == KIND_BEDROCK;
}

/* Those of the API_BITs in which a kind serves the model of this name. */
unsigned kind_model_apis(enum kind kind, struct span model);
/* Whether any kind takes its key in this header. */
bool header_carries_key(struct span name);
/* The kind of a provider's own host, else KIND_GENERIC. */
enum kind kind_of_host(struct span host);
