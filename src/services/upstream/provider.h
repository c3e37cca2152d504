/* provider.h: where a request's bytes go, and how they are signed: one row for each kind of
 * upstream. What the bytes mean is the codec's business. Constant data and pure functions. */
#pragma once
#include "core/config/models.h"
#include "lib/net/http/http_parser.h"

/* Borrows all that it points to. */
struct upstream_request {
    const struct upstream *upstream;
    size_t replica;
    const struct origin *page; /* in place of the replica's URL; may be NULL */
    enum api api;
    struct span method, path, query; /* the path is what follows the base URL */
    const struct http_head *caller;  /* whose headers may be passed on; may be NULL */
    const char *headers;             /* pacer's own, as whole lines */
    const struct span *body;         /* after its last edit */
    size_t part_count;               /* 0 for no body */
    bool is_json;
    struct span model;    /* its name at the upstream; absent for a route that has none */
    bool streams, counts; /* it asks for a stream; for a count of tokens */
};

struct provider {
    /* Adds the request line and the Host header. */
    void (*write_url)(struct buf *head, const struct upstream_request *request);

    enum api own_api; /* whose headers its other routes take */
    bool takes_cache_salt, takes_cache_key;
    bool takes_max_completion_tokens; /* in place of max_tokens, in chat */
    bool may_refuse_usage;            /* when a stream is asked to report it */
    unsigned free_cache_reads; /* the API_BITs of calls whose cache reads count toward no limit */
};

const struct provider *provider_of(const struct upstream *upstream);
/* Whether pacer may put Anthropic's cache marks in what it sends this model. */
bool provider_takes_cache_marks(const struct model *model);
/* Adds the header in which this upstream takes a key or token. */
void provider_add_key(struct buf *head, const struct upstream *upstream, size_t replica,
                      enum api api, const char *key);
/* Writes the whole head, with a fixed key. Every request to an upstream is made by this. Any other
 * credential is added as the request leaves: see credentials/signer.h. */
void provider_write_head(struct buf *head, const struct upstream_request *request);
