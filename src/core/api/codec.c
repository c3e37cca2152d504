#include "core/api/codec.h"

/* In the order of `enum api`. */
#define APIS(X)                                                                                    \
    X(chat, "/chat/completions")                                                                   \
    X(completions, "/completions")                                                                 \
    X(responses, "/responses")                                                                     \
    X(embeddings, "/embeddings")                                                                   \
    X(messages, "/messages")                                                                       \
    X(gemini, ":generateContent")                                                                  \
    X(converse, "/converse")

#define AS_EXTERN(name, path) extern const struct codec name##_codec;
#define AS_CODEC(name, path) &name##_codec,
#define AS_NAME(name, path) #name,
#define AS_PATH(name, path) path,
APIS(AS_EXTERN)
const struct codec *const codecs[UPSTREAM_API_COUNT] = {APIS(AS_CODEC)};
const char *const api_names[UPSTREAM_API_COUNT] = {APIS(AS_NAME)};
const char *const api_paths[UPSTREAM_API_COUNT] = {APIS(AS_PATH)};
_Static_assert(COUNT(((const char *[]){APIS(AS_PATH)})) == UPSTREAM_API_COUNT,
               "each API needs a row");

bool codec_can_translate(enum api from, enum api to) {
    return from != to && codecs[from]->decode && codecs[to]->encode;
}

enum api codec_upstream_api(enum api client, unsigned served) {
    for (enum api api = 0; !(served & API_BIT(client)) && api < UPSTREAM_API_COUNT; api++)
        if (served & API_BIT(api) && codec_can_translate(client, api))
            return api;
    return client;
}
