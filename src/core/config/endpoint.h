/* endpoint.h: where each provider's API is, and which variables usually hold its key and URL.
 * Constant data. */
#pragma once
#include "core/api/kind.h"
#include "lib/base/buf.h"

struct endpoint {
    const char *prefix; /* that LiteLLM puts before its models' names */
    const char *stem;   /* of STEM_API_KEY, STEM_BASE_URL and STEM_API_BASE */
    const char *url;    /* NULL where its kind knows it, or each account has its own */
    enum kind kind;
    const char *other_key, *other_url; /* more variables for the two, or NULL */
    bool is_local;                     /* people run it themselves, mostly without a key */
};

extern const struct endpoint endpoints[];
extern const size_t endpoint_count;

/* By its prefix or another name for it; or NULL. */
const struct endpoint *endpoint_named(struct span prefix);
/* Adds what pacer takes as the base URL, given one as the provider's SDK or LiteLLM takes it. */
void endpoint_add_base(struct buf *out, const struct endpoint *endpoint, struct span text);
/* Whether those add "/v1" to any path. */
bool endpoint_adds_version(const struct endpoint *endpoint);
