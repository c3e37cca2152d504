#include "services/upstream/cloud_urls.h"

#include "lib/base/text.h"
#include "lib/net/http/fetch.h"

/* Google's own SDKs leave the '@' of a version as it is. */
#define GOOGLE_RESERVED " !\"#$%&'()*+,/:;<=>?[\\]^`{|}"

static const struct origin *origin_of(const struct upstream_request *r) {
    return r->page ? r->page : r->upstream->replicas[r->replica];
}

static bool names_model(const struct upstream_request *r) {
    return r->model.at && r->api != API_CHAT && r->api != API_COMPLETIONS &&
           r->api != API_RESPONSES;
}

/* Takes the path. A caller's query, such as Claude Code's "beta=true", is an error on these routes.
 */
static void add_line(struct buf *head, const struct upstream_request *r, struct buf *path) {
    struct span query = !r->model.at                         ? r->query
                        : r->api == API_GEMINI && r->streams ? SPAN("alt=sse")
                                                             : SPAN_NONE;
    fetch_add_request_line(head, origin_of(r), r->method, r->page ? r->path : buf_span(path),
                           query);
    head->failed |= path->failed;
    buf_free(path);
}

void azure_write_url(struct buf *head, const struct upstream_request *r) {
    struct origin origin = *origin_of(r);
    struct span *base = &origin.url.path;
    const char *own =
        r->api == API_MESSAGES ? memmem(base->at, base->len, "/openai", strlen("/openai")) : NULL;
    struct buf path = buf_with_limit(head->limit);
    if (own) { /* Claude is beside it, and has no api-version */
        *base = span_between(base->at, own);
        origin.url.query = SPAN_NONE;
        buf_add_text(&path, "/anthropic");
    }
    if (own || span_ends(*base, "/anthropic")) {
        buf_add_text(&path, "/v1");
        buf_add(&path, r->path);
    }
    fetch_add_request_line(head, &origin, r->method, path.len ? buf_span(&path) : r->path,
                           r->query);
    head->failed |= path.failed;
    buf_free(&path);
}

static void add_version(struct buf *path, const struct upstream_request *r, const char *usual) {
    struct span base = origin_of(r)->url.path, last = SPAN_NONE;
    while (base.len)
        last = span_cut(&base, '/');
    if (!span_starts(last, "v1"))
        buf_add_text(path, usual);
}

/* Takes `prefix` off the front, if it is there. */
static bool skip(struct span *name, const char *prefix) {
    bool is_there = span_starts(*name, prefix);
    *name = span_after(*name, is_there ? strlen(prefix) : 0);
    return is_there;
}

static const char *gemini_verb(const struct upstream_request *r) {
    return r->counts ? ":countTokens" : r->streams ? ":streamGenerateContent" : ":generateContent";
}

void gemini_write_url(struct buf *head, const struct upstream_request *r) {
    struct buf path = buf_with_limit(head->limit);
    struct span name = r->model;
    add_version(&path, r, "/v1beta");
    if (names_model(r)) {
        buf_add_text(&path, !skip(&name, "models/") && skip(&name, "tunedModels/") ? "/tunedModels/"
                                                                                   : "/models/");
        text_add_percent_encoded(&path, name, GOOGLE_RESERVED);
        buf_add_text(&path, r->api == API_EMBEDDINGS ? ":batchEmbedContents" : gemini_verb(r));
    } else {
        buf_printf(&path, "%s%.*s", name.at ? "/openai" : "", SPAN_ARG(r->path));
    }
    add_line(head, r, &path);
}

/* A name may be a whole resource's, but the project and the region are always the upstream's. */
static void add_vertex_model(struct buf *path, const struct upstream_request *r) {
    struct span rest = r->model, name = SPAN_NONE, collection = SPAN_NONE;
    while (rest.len) {
        collection = name;
        name = span_cut(&rest, '/');
    }
    bool is_claude = r->api == API_MESSAGES;
    buf_add_text(path, span_is(collection, "endpoints") ? "/endpoints/"
                       : is_claude                      ? "/publishers/anthropic/models/"
                                                        : "/publishers/google/models/");
    text_add_percent_encoded(path, is_claude && r->counts ? SPAN("count-tokens") : name,
                             GOOGLE_RESERVED);
    bool embeds_content =
        span_starts(name, "gemini-embedding-") && !span_is(name, "gemini-embedding-001");
    if (r->api == API_EMBEDDINGS)
        buf_add_text(path, embeds_content ? ":embedContent" : ":predict");
    else
        buf_add_text(path, !is_claude   ? gemini_verb(r)
                           : r->streams ? ":streamRawPredict"
                                        : ":rawPredict");
}

void vertex_write_url(struct buf *head, const struct upstream_request *r) {
    const struct replica_settings *replica = &r->upstream->settings[r->replica];
    struct buf path = buf_with_limit(head->limit);
    bool is_whole = span_contains(origin_of(r)->url.path, "/projects/");
    if (!is_whole)
        add_version(&path, r, r->api == API_MESSAGES ? "/v1" : "/v1beta1");
    if (!is_whole && replica->project) {
        buf_add_text(&path, "/projects/");
        text_add_percent_encoded(&path, span_of(replica->project), URL_RESERVED);
        buf_printf(&path, "/locations/%s", replica->region);
    }
    if (names_model(r))
        add_vertex_model(&path, r);
    else
        buf_printf(&path, "%s%.*s", r->model.at ? "/endpoints/openapi" : "", SPAN_ARG(r->path));
    add_line(head, r, &path);
}

void bedrock_write_url(struct buf *head, const struct upstream_request *r) {
    static const char *const verbs[2][2] = {{"/invoke", "/invoke-with-response-stream"},
                                            {"/converse", "/converse-stream"}};
    struct buf path = buf_with_limit(head->limit);
    if (names_model(r)) {
        struct span name = r->model;
        if (r->counts) /* that route takes no inference profile */
            catalogue_cut_geography(&name);
        buf_add_text(&path, "/model/");
        text_add_percent_encoded(&path, name, URL_RESERVED);
        buf_add_text(&path,
                     r->counts ? "/count-tokens" : verbs[r->api == API_CONVERSE][r->streams]);
    } else {
        bool has_base = span_ends(origin_of(r)->url.path, "/v1");
        buf_printf(&path, "%s%.*s", r->model.at && !has_base ? "/openai/v1" : "",
                   SPAN_ARG(r->path));
    }
    add_line(head, r, &path);
}
