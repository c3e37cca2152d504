/* Completes an upstream: its kind, and each replica's URL, region and credential. */
#include "core/config/sections.h"

enum { HOST_MAX = 256, OLLAMA_PORT = 11434 };

static struct span lowered_host(const char *url, char lowered[HOST_MAX]) {
    return span_lower(span_head(checked_url(url).host, HOST_MAX), lowered);
}

static enum kind kind_of_url(const char *url) {
    char host[HOST_MAX];
    enum kind kind = kind_of_host(lowered_host(url, host));
    struct span path = checked_url(url).path;
    /* A cloud has OpenAI's routes too, under a path of their own. */
    if (kind_is_cloud(kind) && (span_contains(path, "/openai") || span_contains(path, "/openapi") ||
                                (kind == KIND_BEDROCK && path.len)))
        return KIND_GENERIC;
    return kind == KIND_AZURE && span_starts(path, "/anthropic") ? KIND_ANTHROPIC : kind;
}

static bool infer_kind(struct reader *reader, const struct node *map, struct upstream *upstream) {
    bool at_ollamas_port = true;
    if (!node_is_blank(tree_get(map, "kind")))
        return true;
    for (size_t i = 0; i < upstream->settings_count; i++) {
        const char *url = upstream->settings[i].url;
        enum kind kind = url ? kind_of_url(url) : KIND_GENERIC;
        if (i && kind != upstream->kind)
            return REFUSE_KEY(reader, map, "url",
                              "these look like different kinds of server; give each its own "
                              "upstream, or set \"kind\"");
        upstream->kind = kind;
        at_ollamas_port &= url && checked_url(url).port == OLLAMA_PORT;
    }
    if (at_ollamas_port && upstream->kind == KIND_GENERIC)
        upstream->kind = KIND_OLLAMA;
    return true;
}

/* Without `replicas`, there is one for each URL. */
static bool list_replicas(struct reader *reader, const struct node *map,
                          struct upstream *upstream) {
    if (upstream->settings && upstream->url_count > 1)
        return REFUSE_KEY(reader, map, "url", "with \"replicas\", give each URL in its replica");
    bool is_listed = upstream->settings != NULL;
    if (!is_listed) {
        upstream->settings_count = MAX(upstream->url_count, 1);
        upstream->settings =
            arena_array(reader->memory, upstream->settings_count, sizeof *upstream->settings);
    }
    for (size_t i = 0; upstream->settings && i < upstream->settings_count; i++) {
        struct replica_settings *replica = &upstream->settings[i];
        if (!is_listed)
            *replica = (struct replica_settings){.weight = 1, .credential.timeout_ms = NONE};
        if (!replica->url && upstream->urls)
            replica->url = upstream->urls[is_listed ? 0 : i];
    }
    upstream->url_count = upstream->settings_count;
    upstream->urls = arena_array(reader->memory, upstream->url_count, sizeof *upstream->urls);
    upstream->replicas = arena_array(reader->memory, upstream->url_count, sizeof(struct origin *));
    return !reader->memory->failed || REFUSE_FULL(reader, map);
}

/* Absent unless the host is one of a cloud's own. */
static struct span region_in_host(struct span host) {
    static const char vertex[] = "-aiplatform.googleapis.com";
    if (span_ends(host, vertex))
        return span_head(host, host.len - strlen(vertex));
    if (span_is(host, vertex + 1))
        return SPAN("global");
    bool is_aws = span_ends(host, ".amazonaws.com") || span_ends(host, ".api.aws");
    while (is_aws && host.len)
        if (span_starts(span_cut(&host, '.'), "bedrock-"))
            return span_cut(&host, '.');
    return SPAN_NONE;
}

static bool find_region(struct reader *reader, const struct node *map, enum kind kind,
                        struct replica_settings *replica) {
    char host[HOST_MAX];
    if (!replica->region && replica->url)
        replica->region =
            arena_copy(reader->memory, region_in_host(lowered_host(replica->url, host))).at;
    if (kind == KIND_BEDROCK)
        return read_variable(reader, map, "AWS_REGION", refine_host_label, &replica->region) &&
               read_variable(reader, map, "AWS_DEFAULT_REGION", refine_host_label,
                             &replica->region);
    if (kind != KIND_VERTEX)
        return true;
    if (!read_variable(reader, map, "GOOGLE_CLOUD_LOCATION", refine_host_label, &replica->region))
        return false;
    replica->region = replica->region ? replica->region : "global";
    return true;
}

/* Adds nothing where only the file can know. */
static void add_usual_url(struct buf *out, enum kind kind, const char *region) {
    static const char *const fixed[KIND_COUNT] = {[KIND_OPENAI] = "https://api.openai.com",
                                                  [KIND_ANTHROPIC] = "https://api.anthropic.com",
                                                  [KIND_GEMINI] =
                                                      "https://generativelanguage.googleapis.com"};
    if (kind == KIND_BEDROCK && region)
        buf_printf(out, "https://bedrock-runtime.%s.amazonaws.com", region);
    else if (kind != KIND_VERTEX)
        buf_add_text(out, fixed[kind]);
    else if (strcmp(region, "global") == 0)
        buf_add_text(out, "https://aiplatform.googleapis.com");
    else if (strchr(region, '-'))
        buf_printf(out, "https://%s-aiplatform.googleapis.com", region);
    else /* "us" or "eu" */
        buf_printf(out, "https://aiplatform.%s.rep.googleapis.com", region);
}

static bool find_url(struct reader *reader, const struct node *map, enum kind kind,
                     struct replica_settings *replica) {
    if (replica->url)
        return true;
    buf_clear(&reader->text);
    add_usual_url(&reader->text, kind, replica->region);
    if (!reader->text.len)
        return REFUSE(reader, map, "the key \"%s\" is missing",
                      kind == KIND_BEDROCK ? "region" : "url");
    replica->url = arena_copy(reader->memory, buf_span(&reader->text)).at;
    return replica->url || REFUSE_FULL(reader, map);
}

static bool check_place(struct reader *reader, const struct node *map, enum kind kind,
                        const struct replica_settings *replica) {
    enum credential_source source = replica->credential.source;
    if (replica->project && !kind_is_cloud(kind))
        return REFUSE_KEY(reader, map, "project", "only kind: vertex has a project");
    bool may_sign = source == CREDENTIAL_COMMAND || source == CREDENTIAL_AWS_KEYS ||
                    source == CREDENTIAL_AWS_WEB_IDENTITY || source == CREDENTIAL_AWS_CONTAINER;
    if (tree_get(map, "region") && !kind_is_cloud(kind) && !may_sign)
        return REFUSE_KEY(
            reader, map, "region",
            "only kind: vertex and kind: bedrock have a region; here the url decides");
    /* An API key belongs to one project. */
    return kind != KIND_VERTEX || replica->project || source == CREDENTIAL_KEY ||
           source == CREDENTIAL_KEY_FILE ||
           span_contains(checked_url(replica->url).path, "/projects/") ||
           REFUSE(reader, map, "the key \"project\" is missing");
}

/* "${BASE}/v1" then works whether or not the variable ends in "/" or "/v1". "/." is the root. */
static void add_path(struct buf *out, struct span path) {
    if (span_is(path, "/."))
        return;
    if (!span_ends(path, "/v1")) {
        buf_add(out, path);
        return;
    }
    path.len -= strlen("/v1");
    while (span_ends(path, "/"))
        path.len--;
    buf_printf(out, "%.*s%s", SPAN_ARG(path), span_ends(path, "/v1") ? "" : "/v1");
}

static bool add_origin(struct reader *reader, const struct node *map, struct upstream *upstream,
                       const char *text) {
    struct url url = checked_url(text);
    const char *usual_path = kind_is_cloud(upstream->kind)  ? ""
                             : upstream->kind == KIND_AZURE ? "/openai/v1"
                                                            : "/v1";
    buf_clear(&reader->text);
    buf_add(&reader->text, span_between(text, url.authority.at + url.authority.len));
    add_path(&reader->text, url.path.len ? url.path : span_of(usual_path));
    if (url.query.len)
        buf_printf(&reader->text, "?%.*s", SPAN_ARG(url.query));
    const char *whole = buf_text(&reader->text);
    if (reader->text.failed)
        return REFUSE_FULL(reader, map);
    struct origin *origin = origin_new(whole, upstream->ca_file, reader->error);
    if (!origin)
        return REFUSE(reader, map, "%s", reader->error->message);
    upstream->urls[upstream->replica_count] = text;
    upstream->replicas[upstream->replica_count++] = origin;
    return true;
}

/* `own` is the replica's node, which is the upstream's `map` where it lists none. */
static bool finish_replica(struct reader *reader, const struct node *map, const struct node *own,
                           struct upstream *upstream, struct replica_settings *replica) {
    const struct replica_settings *common = &upstream->common;
    bool has_own = own != map && credential_is_in(own);
    int64_t timeout_ms = replica->credential.timeout_ms;
    if (!has_own)
        replica->credential = common->credential;
    replica->credential.timeout_ms =
        timeout_ms == NONE ? common->credential.timeout_ms : timeout_ms;
    replica->region = replica->region ? replica->region : common->region;
    replica->project = replica->project ? replica->project : common->project;
    enum kind kind = upstream->kind;
    if (replica->weight <= 0)
        return REFUSE_KEY(reader, own, "weight", "expected a number above 0");
    if (reader->config->is_outline) { /* which is never called */
        replica->region = replica->region ? replica->region : "global";
        return find_url(reader, own, kind, replica) &&
               add_origin(reader, own, upstream, replica->url);
    }
    return find_region(reader, own, kind, replica) && find_url(reader, own, kind, replica) &&
           (kind != KIND_VERTEX || read_variable(reader, own, "GOOGLE_CLOUD_PROJECT",
                                                 refine_identifier, &replica->project)) &&
           finish_credential(reader, has_own ? own : map, upstream, replica) &&
           check_place(reader, own, kind, replica) &&
           add_origin(reader, own, upstream, replica->url);
}

static void compare_replicas(struct upstream *upstream) {
    const struct replica_settings *first = upstream->settings;
    for (struct replica_settings *one = upstream->settings; one < first + upstream->replica_count;
         one++) {
        for (const struct replica_settings *earlier = first; earlier < one; earlier++)
            one->twin += strcmp(earlier->url, one->url) == 0;
        upstream->has_weights |= one->weight != first->weight;
        upstream->has_accounts |=
            !digest_equal(&one->credential.identity, &first->credential.identity) ||
            !span_equal(span_of(one->region), span_of(first->region)) ||
            !span_equal(span_of(one->project), span_of(first->project)) ||
            (upstream->kind == KIND_AZURE && strcmp(one->url, first->url) != 0);
    }
}

static bool finish_replicas(struct reader *reader, const struct node *map,
                            struct upstream *upstream) {
    const struct node *listed = tree_get(map, "replicas");
    for (size_t i = 0, outside = reader->path.len; i < upstream->settings_count; i++) {
        const struct node *own = map;
        if (!node_is_blank(listed)) {
            own = &node_as_list(listed).children[i];
            reader_enter(reader, "replicas");
            reader_enter_position(reader, i);
        }
        if (!finish_replica(reader, map, own, upstream, &upstream->settings[i]))
            return false;
        reader->path.len = outside;
    }
    compare_replicas(upstream);
    return true;
}

/* The key that sends the header `name` too, or NULL. */
static const char *rival_key(const struct upstream *upstream, struct span name) {
    for (size_t i = 0; i < upstream->replica_count; i++) {
        const struct credential *credential = &upstream->settings[i].credential;
        bool is_token = credential->source > CREDENTIAL_KEY_FILE;
        if (credential->source &&
            span_is_nocase(name,
                           is_token ? "authorization" : kind_traits[upstream->kind].key_header))
            return credential_key_name(credential);
    }
    if (upstream->forward_auth && header_carries_key(name))
        return "forward_auth";
    if (span_index_nocase(name, upstream->forward_headers, upstream->forward_header_count) != NONE)
        return "forward_headers";
    return NULL;
}

static bool make_metrics_origins(struct reader *reader, const struct node *map,
                                 struct upstream *upstream) {
    struct endpoints *metrics = &upstream->metrics;
    bool is_off = metrics->count
                      ? metrics->count == 1 && strcmp(metrics->urls[0], "off") == 0
                      : !kind_traits[upstream->kind].is_engine || upstream->kind == KIND_OLLAMA;
    if (!is_off && metrics->count && metrics->count != upstream->url_count)
        return REFUSE_KEY(reader, map, "metrics_url",
                          "give one URL for each of the %zu replicas, or off", upstream->url_count);
    metrics->count = is_off ? 0 : upstream->url_count;
    metrics->origins = arena_array(reader->memory, upstream->url_count, sizeof(struct origin *));
    for (size_t i = 0; i < metrics->count; i++) {
        const char *base = upstream->urls[i];
        struct url url = checked_url(base);
        buf_clear(&reader->text);
        buf_printf(&reader->text, "%.*s/metrics",
                   (int)(url.authority.at + url.authority.len - base), base);
        const char *page = metrics->urls ? metrics->urls[i] : buf_text(&reader->text);
        if (!metrics->origins || reader->text.failed)
            return REFUSE_FULL(reader, map);
        if (!(metrics->origins[i] = origin_new(page, upstream->ca_file, reader->error)))
            return REFUSE_KEY(reader, map, "metrics_url", "%s", reader->error->message);
    }
    return true;
}

/* The APIs that only clouds speak put the model in the URL, each in its own way. */
bool check_routes(struct reader *reader, const struct node *map, enum kind kind, unsigned apis) {
    unsigned foreign = apis >> API_COUNT << API_COUNT & ~kind_traits[kind].apis;
    return !foreign || REFUSE_KEY(reader, map, "routes", "an upstream of kind %s cannot serve %s",
                                  kind_names[kind], api_names[__builtin_ctz(foreign)]);
}

bool finish_upstream(struct reader *reader, const struct node *map, void *target) {
    struct upstream *upstream = target;
    if (!list_replicas(reader, map, upstream) || !infer_kind(reader, map, upstream) ||
        !check_routes(reader, map, upstream->kind, upstream->apis) ||
        !finish_replicas(reader, map, upstream) ||
        !fingerprint_keys(reader, map, &upstream->fingerprint))
        return false;
    finish_provider(upstream, span_of(upstream->replicas[0]->host));
    if (upstream->concurrency == NONE)
        upstream->concurrency =
            kind_traits[upstream->kind].is_engine ? CONCURRENCY_AUTO : CONCURRENCY_UNLIMITED;
    if (!(upstream->lists_apis = upstream->apis != 0))
        upstream->apis = kind_traits[upstream->kind].apis;
    for (size_t i = 0; i < upstream->header_count; i++) {
        const char *name = upstream->headers[i].name, *rival = rival_key(upstream, span_of(name));
        if (rival)
            return REFUSE_KEY(reader, map, "headers", "%s sends \"%s\" too; keep one of them",
                              rival, name);
    }
    return make_metrics_origins(reader, map, upstream);
}
