/* Where a deployment is, and its limits. */
#include <ctype.h>
#include <math.h>

#include "app/import/litellm_parts.h"
#include "core/config/provider.h"
#include "core/config/refine.h"

const struct endpoint *deployment_endpoint(const struct deployment *d) {
    static const struct endpoint compatible = {.prefix = "", .is_local = true};
    return d->endpoint ? d->endpoint : &compatible;
}

/* A key in a path is a long word with digits. A password with a slash ends up there too. */
static bool may_hold_secret(const struct url *url) {
    for (struct span rest = url->path; rest.len;) {
        struct span word = span_cut(&rest, '/');
        if (setting_looks_secret(word) || (word.len && !span_is_word(word, "-_.")) ||
            (word.len >= 16 && strcspn(word.at, "0123456789") < word.len))
            return true;
    }
    return url->credentials.at || url->query.len;
}

static void note_host(struct import *im, struct deployment *d, struct span written) {
    char lowered[IDENTIFIER_MAX];
    unsigned char address[16];
    struct span host = span_lower(span_head(written, sizeof lowered), lowered), label = host;
    if (provider_of_host(host))
        d->provider = provider_of_host(host);
    if (d->endpoint && d->endpoint->kind != KIND_OPENAI)
        return;
    for (struct span rest = host; span_contains(rest, ".");) /* the one before "com" */
        label = span_cut(&rest, '.');
    if (url_host_is_loopback(host) || url_parse_address(host, address))
        d->label = "local";
    else if (span_is_word(label, "-_"))
        d->label = import_format(im, "%.*s", SPAN_ARG(span_head(label, 48)));
}

static const char *spell_written_url(struct import *im, struct deployment *d,
                                     struct setting *base) {
    struct buf text = buf_with_limit(64 * KIB);
    struct url url;
    struct error why;
    const char *spelled = NULL;
    endpoint_add_base(&text, deployment_endpoint(d), span_of(setting_take(base)));
    if (!refine_base_url(&text, &why) || !url_parse(span_of(buf_text(&text)), &url, &why)) {
        setting_remark(base, import_format(im, "it became a variable, as %s", why.message));
    } else {
        if (!span_contains(url.path, "@")) /* or the "host" is a user's name */
            note_host(im, d, url.host);
        spelled = may_hold_secret(&url) ? NULL : spell_text(im, buf_text(&text));
        if (!spelled && strcmp(buf_text(&text), base->text) != 0)
            setting_remark(base, "it became a variable, which must hold the base URL as pacer "
                                 "takes it: with any /v1, and without the route");
    }
    buf_free(&text);
    return spelled ? spelled : spell_secret(im, base, d->label, "URL");
}

/* The SDKs' variable often leads to the proxy itself, so it counts only if the file sets it. */
static const char *sdk_variable(struct import *im, const struct deployment *d) {
    enum kind kind = deployment_endpoint(d)->kind;
    if (kind != KIND_OPENAI && kind != KIND_ANTHROPIC)
        return NULL;
    const char *name = import_format(im, "%s_BASE_URL", d->endpoint->stem);
    if (variable_in_file(im, name))
        return name;
    if (variable_is_given(im, name))
        setting_remark(
            d->entry,
            import_format(
                im,
                "%s is set, but is not used; if LiteLLM called that, make it the upstream's `url`",
                name));
    return NULL;
}

/* NULL where the kind knows it. */
static const char *spell_url(struct import *im, struct deployment *d) {
    const struct endpoint *endpoint = deployment_endpoint(d);
    struct setting *base = PARAM("api_base");
    base = base ? base : PARAM("base_url");
    base = base || endpoint->kind != KIND_BEDROCK ? base : PARAM("aws_bedrock_runtime_endpoint");
    const char *name = value_variable(im, base);
    if (!name && base && base->text)
        return spell_written_url(im, d, base);
    name = name ? name : sdk_variable(im, d);
    char *usual = (char *)import_format(im, "%s_API_BASE", d->endpoint ? endpoint->stem : d->label);
    for (char *c = usual; *c; c++)
        *c = (char)(*c == '-' || *c == '.' ? '_' : toupper((unsigned char)*c));
    bool has_own = endpoint->url || (endpoint->kind != KIND_GENERIC &&
                                     endpoint->kind != KIND_AZURE && !endpoint->is_local);
    if (name || !has_own || variable_is_given(im, usual))
        return import_format(im, "%s%s", spell_variable(im, name ? name : usual),
                             endpoint_adds_version(endpoint) ? "/v1" : "");
    return endpoint->url;
}

static void read_limits(struct import *im, const struct deployment *d) {
    struct setting *parallel = PARAM("max_parallel_requests");
    put_new(d->upstream, "requests_per_minute", value_count(im, PARAM("rpm"), 1e10));
    put_new(d->upstream, "tokens_per_minute", value_count(im, PARAM("tpm"), 1e10));
    put_new(d->upstream, "concurrency",
            value_count(
                im, parallel ? parallel : setting_get(im->router, "default_max_parallel_requests"),
                1e6));
    double fails = value_number(im, router_setting(im, "allowed_fails"));
    struct setting *own = PARAM("cooldown_time");
    int64_t cooldown = value_seconds_as_ms(im, own ? own : router_setting(im, "cooldown_time"));
    json_t *breaker = json_object();
    if (!isnan(fails))
        put_new(breaker, "failures", json_integer((json_int_t)fmin(fails + 1, 1e6)));
    if (cooldown != NONE)
        put_text(breaker, "cooldown",
                 import_format(im, "%gs", fmin((double)cooldown / 1000, 86400)));
    if (json_object_size(breaker))
        json_object_set(d->upstream, "breaker", breaker);
    json_decref(breaker);
}

/* A server that only resembles OpenAI's gets the APIs that LiteLLM sent it, and no hints that only
 * OpenAI's takes. */
static void describe_server(struct import *im, struct deployment *d, const char *url) {
    const struct endpoint *endpoint = deployment_endpoint(d);
    enum kind kind = endpoint->kind;
    bool is_serverless =
        url && (strstr(url, ".models.ai.azure.com") || strstr(url, ".inference.ai.azure.com"));
    if ((kind == KIND_OPENAI && url) || is_serverless)
        kind = KIND_GENERIC;
    if (kind != KIND_GENERIC)
        put_text(d->upstream, "kind", kind_names[kind]);
    else
        put_new(d->upstream, "routes",
                json_pack("[ssss*]", "chat", "completions", "embeddings",
                          endpoint->kind == KIND_OPENAI ? "responses" : NULL));
    if (!d->provider && (provider_is_known(span_of(d->prefix)) ||
                         catalogue_has_provider(&im->catalogue, span_of(d->prefix))))
        d->provider = provider_usual_name(span_of(d->prefix)).at;
    if (kind == KIND_GENERIC)
        put_text(d->upstream, "provider", d->endpoint && endpoint->is_local ? "none" : d->provider);
    else if (kind_traits[kind].is_engine)
        d->provider = NULL;
}

/* A gateway before Azure may lack the v1 API, so it gets the URL that LiteLLM used. */
static const char *through_gateway(struct import *im, const struct deployment *d, const char *url) {
    struct span base = span_of(url), name = span_of(d->name);
    if (deployment_endpoint(d)->kind != KIND_AZURE || strcmp(d->prefix, "azure") != 0 ||
        span_contains(base, "${") || span_contains(base, ".azure.com") ||
        !span_is_word(name, "-_.") || span_contains(name, "claude") ||
        json_object_get(d->model, "routes"))
        return url;
    base.len -= span_ends(base, "/openai/v1") ? strlen("/openai/v1") : 0;
    const char *version = spell_value(im, PARAM("api_version"), refine_host_label);
    put_new(d->upstream, "routes", json_pack("[sss]", "chat", "completions", "embeddings"));
    return import_format(im, "%.*s/openai/deployments/%s?api-version=%s", SPAN_ARG(base), d->name,
                         version ? version : "2025-02-01-preview");
}

void upstream_read(struct import *im, struct deployment *d) {
    json_t *account = json_object();
    d->label = d->prefix;
    d->upstream = import_keep(im, json_object());
    d->accounts = import_keep(im, json_pack("[O]", account));
    const char *url = through_gateway(im, d, spell_url(im, d));
    put_text(account, "url", url);
    describe_server(im, d, url);
    credential_read(im, d, account);
    read_limits(im, d);
    json_decref(account);
}

/* A limit is one deployment's, so its upstream is not shared, and replicas' limits add up. */
void upstream_place(struct import *im, struct deployment *d) {
    static const char *const limits[] = {"requests_per_minute", "tokens_per_minute", "concurrency"};
    size_t replicas = json_array_size(d->accounts);
    json_t *whole = replicas > 1 ? json_pack("{sO}", "replicas", d->accounts)
                                 : json_copy(json_array_get(d->accounts, 0)),
           *other;
    const char *name;
    bool is_own = false;
    json_object_update(whole, d->upstream);
    for (size_t i = 0; i < COUNT(limits); i++) {
        json_t *limit = json_object_get(whole, limits[i]);
        is_own |= limit != NULL;
        if (json_is_integer(limit) && span_ends(span_of(limits[i]), "minute"))
            put_new(whole, limits[i], json_integer(json_integer_value(limit) * (int)replicas));
    }
    json_object_foreach(im->upstreams, name, other) {
        if (!is_own && json_equal(whole, other))
            d->upstream_id = name;
    }
    for (int n = 1; !d->upstream_id; n++) {
        name = n == 1 ? d->label : import_format(im, "%s-%d", d->label, n);
        if (im->memory.failed || !json_object_get(im->upstreams, name))
            json_object_set(im->upstreams, d->upstream_id = name, whole);
    }
    json_decref(whole);
}
