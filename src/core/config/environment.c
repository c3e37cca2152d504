#include "core/config/environment.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/config/provider.h"
#include "lib/base/clock.h"
#include "lib/base/random.h"
#include "lib/net/io/url.h"

static bool look_up(struct variable *variable, const char *start, const char *end) {
    snprintf(variable->name, sizeof variable->name, "%s%s", start ? start : "", end);
    variable->value = getenv(variable->name);
    if (!span_trim(span_of(variable->value)).len)
        *variable = (struct variable){0};
    return variable->value != NULL;
}

struct variable environment_key(const struct endpoint *endpoint) {
    struct variable key;
    if (!look_up(&key, endpoint->stem, "_API_KEY"))
        look_up(&key, endpoint->other_key, "");
    return key;
}

struct variable environment_url(const struct endpoint *endpoint) {
    struct variable url;
    if (!look_up(&url, endpoint->other_url, "") && !look_up(&url, endpoint->stem, "_BASE_URL"))
        look_up(&url, endpoint->stem, "_API_BASE");
    return url;
}

bool environment_has(const struct endpoint *endpoint) {
    bool has_key = environment_key(endpoint).value, has_url = environment_url(endpoint).value;
    struct variable region;
    switch (endpoint->kind) {
    case KIND_AZURE:
        return has_key && has_url;
    case KIND_BEDROCK:
        return has_key && (has_url || look_up(&region, "AWS_REGION", "") ||
                           look_up(&region, "AWS_DEFAULT_REGION", ""));
    default:
        /* An OpenAI-compatible server may need no key. */
        return endpoint->is_local ? has_url : has_key || (has_url && endpoint->kind == KIND_OPENAI);
    }
}

bool environment_has_providers(void) {
    for (size_t i = 0; i < endpoint_count; i++)
        if (environment_has(&endpoints[i]))
            return true;
    return false;
}

static char via[sizeof VIA_PREFIX + 16];

static void make_via(void) {
    struct random random = {(uint64_t)clock_now() ^ (uint64_t)getpid() << 40};
    snprintf(via, sizeof via, VIA_PREFIX "%016" PRIx64, random_next(&random));
}

const char *environment_via(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_via);
    return via;
}

/* An error about a node names its `source`, as it would a flag. */
static struct node map_from(const char *source, const char *key) {
    return (struct node){NODE_MAP, .flag = source, .key = key};
}

static void set(struct arena *memory, struct node *map, const char *key, const char *text,
                const char *source) {
    struct node value = {NODE_SCALAR, .flag = arena_copy(memory, span_of(source)).at, .key = key,
                         .text = arena_copy(memory, span_of(text)).at};
    *map = tree_with(memory, map, value);
}

static const char *provider_at(const struct endpoint *endpoint, struct span base) {
    struct url url;
    char host[IDENTIFIER_MAX];
    if (endpoint->is_local)
        return "none";
    if (url_parse(base, &url, &(struct error){0}) &&
        provider_of_host(span_lower(span_head(url.host, sizeof host), host)))
        return NULL; /* the host tells */
    return provider_is_known(span_of(endpoint->prefix)) ? endpoint->prefix : NULL;
}

/* Few hosts of OpenAI's chat API have the Responses or Messages API, so those are translated. */
static struct node usual_routes(const char *source) {
    static const struct node routes[] = {{NODE_SCALAR, .text = "chat"},
                                         {NODE_SCALAR, .text = "completions"},
                                         {NODE_SCALAR, .text = "embeddings"}};
    return (struct node){NODE_LIST, .flag = source, .key = "routes", .children = routes,
                         .count = COUNT(routes)};
}

static struct node upstream_of(struct arena *memory, const struct endpoint *endpoint) {
    struct variable key = environment_key(endpoint), url = environment_url(endpoint);
    const char *source = arena_copy(memory, span_of(url.value ? url.name : key.name)).at;
    struct node upstream = map_from(source, endpoint->prefix);
    struct node headers = map_from(source, "headers");
    struct buf base = buf_with_limit(64 * KIB);
    if (url.value || endpoint->url) {
        endpoint_add_base(&base, endpoint, span_of(url.value ? url.value : endpoint->url));
        set(memory, &upstream, "url", buf_text(&base), source);
    }
    if (key.value)
        set(memory, &upstream, "api_key", key.value, key.name);
    set(memory, &upstream, "kind", kind_names[endpoint->kind], source);
    if (endpoint->kind == KIND_GENERIC)
        upstream = tree_with(memory, &upstream, usual_routes(source));
    const char *provider = provider_at(endpoint, span_of(buf_text(&base)));
    if (provider)
        set(memory, &upstream, "provider", provider, source);
    set(memory, &headers, "via", environment_via(), source);
    memory->failed |= base.failed;
    buf_free(&base);
    return tree_with(memory, &upstream, headers);
}

static void add_wildcard(struct arena *memory, struct node *models, const char *pattern,
                         const struct endpoint *endpoint) {
    struct node model = map_from(models->flag, arena_copy(memory, span_of(pattern)).at);
    set(memory, &model, "upstream", endpoint->prefix, models->flag);
    set(memory, &model, "name", "*", models->flag);
    if (model.key)
        *models = tree_with(memory, models, model);
}

struct node environment_tree(struct arena *memory, const struct node *root) {
    static const char source[] = "the environment";
    struct node all = *root, upstreams = map_from(source, "upstreams"),
                models = map_from(source, "models");
    for (const struct endpoint *one = endpoints; one < endpoints + endpoint_count; one++) {
        if (!environment_has(one))
            continue;
        char pattern[IDENTIFIER_MAX];
        snprintf(pattern, sizeof pattern, "%s/*", one->prefix);
        upstreams = tree_with(memory, &upstreams, upstream_of(memory, one));
        add_wildcard(memory, &models, pattern, one);
        /* Such a server has names that no catalogue knows. */
        bool has_own_names = one->is_local || one->kind == KIND_AZURE ||
                             (one->kind == KIND_OPENAI && environment_url(one).value);
        if (has_own_names && !tree_get(&models, "*"))
            add_wildcard(memory, &models, "*", one);
        if (one->kind == KIND_OPENAI)
            set(memory, &all, "passthrough", one->prefix, source);
    }
    all = tree_with(memory, &all, upstreams);
    return tree_with(memory, &all, models);
}
