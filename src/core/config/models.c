#include "core/config/models.h"

#include "core/api/codec.h"
#include "core/config/provider.h"
#include "core/config/sections.h"
#include "core/config/wildcard.h"
#include "core/tokens/tokenizer.h"

/* A server of no known provider that has a model under one of their names is a proxy for it. */
static const char *const makers[] = {"openai", "anthropic", "google"};

/* Their models think unasked, and take no effort that turns that off. */
static const char *const with_switch[] = {"deepseek", "moonshot", "zai"};

/* They take these efforts wherever they run, and the catalogue does not say so. */
#define LOW_AND_HIGH (EFFORT_BIT(EFFORT_LOW) | EFFORT_BIT(EFFORT_HIGH))
static const struct {
    const char *family;
    struct abilities abilities;
} known_efforts[] = {
    {"gpt-oss",
     {.efforts = LOW_AND_HIGH | EFFORT_BIT(EFFORT_MEDIUM),
      .default_effort = EFFORT_MEDIUM,
      .thinks_unasked = true}},
    {"grok-3-mini",
     {.efforts = LOW_AND_HIGH, .default_effort = EFFORT_HIGH, .thinks_unasked = true}},
};

void finish_provider(struct upstream *upstream, struct span host) {
    bool is_hosted = upstream->kind != KIND_GENERIC && !kind_traits[upstream->kind].is_engine;
    const char *by_kind = is_hosted ? kind_names[upstream->kind] : NULL;
    if (!upstream->provider)
        upstream->provider = provider_of_host(host) ? provider_of_host(host) : by_kind;
    struct span name = span_of(upstream->provider);
    upstream->is_self_hosted =
        name.at ? provider_is_self_hosted(name) : kind_traits[upstream->kind].is_engine;
    upstream->provider = upstream->is_self_hosted || !name.at ? NULL : provider_usual_name(name).at;
    upstream->zone = span_is(host, "us.api.openai.com")   ? ZONE_US
                     : span_is(host, "eu.api.openai.com") ? ZONE_EU
                                                          : ZONE_GLOBAL;
    for (size_t i = 0; upstream->kind == KIND_VERTEX && i < upstream->replica_count; i++)
        if (strcmp(upstream->settings[i].region, "global") != 0)
            upstream->zone = ZONE_REGIONAL;
}

/* It names a model as "maker/model", and its own list has little more than the price. */
static bool is_router(const struct upstream *upstream) {
    return span_is(span_of(upstream->provider), "openrouter");
}

static bool may_host_others(const struct upstream *upstream) {
    return !upstream->is_self_hosted &&
           span_index(span_of(upstream->provider), makers, COUNT(makers)) == NONE;
}

static bool check_provider(struct reader *reader, const struct upstream *upstream) {
    struct span name = span_of(upstream->provider);
    if (!name.at || provider_is_known(name) ||
        catalogue_has_provider(&reader->config->catalogue, name))
        return true;
    struct spelling spelling = {.word = name};
    provider_offer_spellings(&spelling);
    reader->path.len = 0;
    reader_enter(reader, "upstreams");
    reader_enter(reader, upstream->name);
    return REFUSE_KEY(reader, tree_get(tree_get(reader->root, "upstreams"), upstream->name),
                      "provider", "the catalogue has no provider \"%s\"; %s%s%s", name.at,
                      spelling.best ? "did you mean \"" : "\"pacer models --all\" lists them",
                      spelling.best ? spelling.best : "", spelling.best ? "\"?" : "");
}

/* Once the upstreams have been read, and before any model is. Later calls do nothing. */
static bool finish_catalogue(struct reader *reader) {
    struct config *config = reader->config;
    if (config->catalogue.entries.items)
        return true;
    size_t count = 0;
    const char **wanted =
        arena_array(reader->memory, config->upstream_count + COUNT(makers), sizeof *wanted);
    bool has_proxy = false;
    for (size_t i = 0; wanted && i < config->upstream_count; i++) {
        const struct upstream *upstream = &config->upstreams[i];
        if (upstream->provider)
            wanted[count++] = upstream->provider;
        has_proxy |= may_host_others(upstream);
    }
    for (size_t i = 0; has_proxy && i < COUNT(makers); i++)
        wanted[count++] = makers[i];
    struct error why = {"the configuration is too large to hold"};
    if (!wanted || !catalogue_load(&config->catalogue, config->catalogue_file, wanted, count,
                                   reader->memory, &why)) {
        reader->path.len = 0;
        return REFUSE_KEY(reader, reader->root, "catalogue", "%s", why.message);
    }
    for (size_t i = 0; i < config->upstream_count; i++)
        if (!check_provider(reader, &config->upstreams[i]))
            return false;
    return true;
}

static const struct catalogue_entry *entry_of(const struct config *config,
                                              const struct upstream *upstream, struct span name) {
    const struct catalogue_entry *entry =
        catalogue_match(&config->catalogue, upstream->provider, name);
    for (size_t i = 0;
         !upstream->provider && !upstream->is_self_hosted && !entry && i < COUNT(makers); i++)
        entry = catalogue_match(&config->catalogue, makers[i], name);
    return entry;
}

/* A host's own entry seldom lists the efforts. */
static const struct catalogue_entry *
makers_entry(const struct config *config, const struct upstream *upstream, struct span name) {
    struct span own_name = name, maker = catalogue_cut_maker(&own_name, upstream->provider);
    const struct catalogue_entry *entry = NULL;
    for (size_t i = 0;
         upstream->provider && may_host_others(upstream) && !entry && i < COUNT(makers); i++)
        entry = catalogue_match(&config->catalogue, makers[i],
                                span_is(maker, makers[i]) ? own_name : name);
    return entry;
}

/* Only a provider's own list gives a price. Another's gives no more than proportions. */
static struct price listed_price(const struct upstream *upstream,
                                 const struct catalogue_entry *entry) {
    if (!entry || !upstream->provider)
        return PRICE_UNKNOWN;
    struct price price = entry->price;
    if (upstream->zone)
        price_scale(&price, upstream->zone == ZONE_US   ? entry->us_host_factor
                            : upstream->zone == ZONE_EU ? entry->eu_host_factor
                                                        : entry->regional_factor);
    return price;
}

static struct price price_of(const struct model *model, const struct catalogue_entry *entry) {
    struct price price = model->typed_price;
    if (isnan(price.input))
        return listed_price(model->upstream, entry);
    price_complete(&price, entry && entry->price.details ? &entry->price : NULL,
                   model->upstream->is_self_hosted);
    return price;
}

/* tiktoken's table of models. */
static const char *tokenizer_of(const struct catalogue_entry *entry) {
    static const char *const families[][2] = {{"gpt-4o", "o200k_base"},
                                              {"gpt-4.", "o200k_base"},
                                              {"gpt-5", "o200k_base"},
                                              {"chatgpt-4o", "o200k_base"},
                                              {"o1", "o200k_base"},
                                              {"o3", "o200k_base"},
                                              {"o4", "o200k_base"},
                                              {"gpt-4", "cl100k_base"},
                                              {"gpt-3.5", "cl100k_base"},
                                              {"gpt-35", "cl100k_base"},
                                              {"text-embedding-3", "cl100k_base"},
                                              {"text-embedding-ada", "cl100k_base"}};
    struct span name = span_of(entry->key);
    span_cut(&name, '/');
    for (size_t i = 0; i < COUNT(families); i++)
        if (span_starts(name, families[i][0]))
            return families[i][1];
    return NULL;
}

static unsigned apis_of(const struct model *model, struct span name) {
    const struct upstream *upstream = model->upstream;
    unsigned usual = kind_model_apis(upstream->kind, name);
    if (model->typed_apis || !upstream->lists_apis)
        return model->typed_apis ? model->typed_apis : usual;
    bool name_decides = usual != kind_traits[upstream->kind].apis && usual & upstream->apis;
    return name_decides ? usual : upstream->apis;
}

enum api model_api_for(const struct model *model, enum api client) {
    return codec_upstream_api(client, model->apis);
}

bool model_embeds(const struct model *model) {
    return model->apis == API_BIT(API_EMBEDDINGS) || (model->entry && model->entry->embeds) ||
           (model->name &&
            (strcasestr(model->upstream_name, "embed") || strcasestr(model->name, "embed")));
}

bool model_serves(const struct model *model, enum api client) {
    return model->apis & API_BIT(model_api_for(model, client));
}

void model_describe(const struct config *config, struct model *model, struct span name) {
    model->apis = apis_of(model, name);
    const struct catalogue_entry *entry = model->entry = entry_of(config, model->upstream, name);
    model->price = price_of(model, entry);
    const struct catalogue_entry *original = makers_entry(config, model->upstream, name);
    if (entry && (!original || (entry->abilities.efforts && !is_router(model->upstream))))
        model->abilities = entry->abilities;
    else if (original)
        model->abilities = original->abilities;
    for (size_t i = 0; i < COUNT(known_efforts) && !model->abilities.efforts; i++)
        if (span_contains(name, known_efforts[i].family))
            model->abilities = known_efforts[i].abilities;
    model->abilities.thinks_unasked &= !span_contains(name, "gemini-2.5-flash-lite");
    model->abilities.has_google_budget = span_is(span_of(model->upstream->provider), "google");
    model->abilities.has_thinking_switch =
        span_index(span_of(model->upstream->provider), with_switch, COUNT(with_switch)) != NONE;
    if (!entry || !model->upstream->provider)
        return;
    if ((model->context_is_listed = model->context_tokens == NONE))
        model->context_tokens = entry->max_input_tokens;
    if ((model->output_limit_is_listed = model->max_output_tokens == NONE))
        model->max_output_tokens = entry->max_output_tokens;
    const char *tokenizer = model->tokenizer_name ? NULL : tokenizer_of(entry);
    /* A build may lack the built-in ones. Opening one reads nothing. */
    if (tokenizer && (model->tokenizer = tokenizer_open(tokenizer, &(struct error){0}))) {
        model->tokenizer_name = tokenizer;
        model->tokenizer_is_listed = true;
    }
}

static bool is_of_family(const struct catalogue_entry *entry, struct span name) {
    struct span own = span_of(entry->key);
    span_cut(&own, '/');
    return span_equal_nocase(catalogue_family(own), catalogue_family(name));
}

struct price model_served_price(const struct config *config, const struct model *model,
                                struct span served) {
    const struct upstream *upstream = model->upstream;
    const struct catalogue *catalogue = &config->catalogue;
    bool is_typed = !isnan(model->typed_price.input);
    if (is_typed ? model->entry != NULL : !upstream->provider)
        return model->price;
    /* An alias or a deployment may stand for any model, so the reply knows best. */
    const struct catalogue_entry *entry = catalogue_find(catalogue, upstream->provider, served);
    if (!entry &&
        !(model->entry && model->entry->price.details && is_of_family(model->entry, served)))
        entry = entry_of(config, upstream, served);
    struct price price = entry && entry->price.details ? price_of(model, entry) : model->price;
    struct span name =
        entry || catalogue_names_release(served) ? served : span_of(model->upstream_name);
    if (!is_typed && catalogue_names_release(name) &&
        !catalogue_find(catalogue, upstream->provider, name))
        price.guessed = (1U << RATE_KINDS) - 1;
    return price;
}

struct price model_other_price(const struct config *config, const struct model *model,
                               struct span other) {
    const struct upstream *upstream = model->upstream;
    const struct model *configured = config_model(config, other);
    if (configured && configured->upstream == upstream && span_is(other, configured->upstream_name))
        return configured->price;
    const struct catalogue_entry *entry = entry_of(config, upstream, other);
    struct price price = listed_price(upstream, entry);
    /* Through a proxy, it is to the first model's typed price as their listed ones are. */
    if (isnan(price.input) && entry && model->entry && model->entry->price.input > 0) {
        price = entry->price;
        price_scale(&price, model->price.input / model->entry->price.input);
    }
    return price;
}

static bool open_tokenizer(struct reader *reader, const struct node *map, struct model *model) {
    static const struct key as_path = {.type = KEY_PATH};
    if (!tokenizer_is_built_in(model->tokenizer_name) &&
        !read_text(reader, &as_path, tree_get(map, "tokenizer"), &model->tokenizer_name))
        return false;
    struct error why;
    model->tokenizer = tokenizer_open(model->tokenizer_name, &why);
    return model->tokenizer || REFUSE_KEY(reader, map, "tokenizer", "%s", why.message);
}

bool finish_model(struct reader *reader, const struct node *map, void *target) {
    struct model *model = target;
    const struct names *upstreams = &reader->collections[COLLECTION_UPSTREAMS];
    if (!model->upstream && upstreams->count != 1)
        return REFUSE(reader, map, "the key \"upstream\" is missing");
    if (!model->upstream)
        model->upstream = (const void *)upstreams->items;
    if (!model->upstream_name)
        model->upstream_name = model->name;
    if (!check_routes(reader, map, model->upstream->kind, model->typed_apis) ||
        !finish_catalogue(reader) || (model->tokenizer_name && !open_tokenizer(reader, map, model)))
        return false;
    model_describe(reader->config, model, span_of(model->upstream_name));
    uint64_t sum = model->upstream->fingerprint; /* apart, as its keys may name the model itself */
    bool summed = fingerprint_keys(reader, map, &sum);
    model->fingerprint = sum;
    return summed;
}

/* Like `unlisted_model`, what stands for many has no name. */
static void add_wildcard(struct config *config, const struct model *model, struct arena *memory) {
    struct model *nameless = arena_alloc(memory, sizeof *nameless);
    if (!nameless)
        return;
    *nameless = *model;
    nameless->name = NULL;
    config->wildcards[config->wildcard_count++] = nameless;
}

bool finish_models(struct reader *reader, const struct node *map, struct config *config) {
    if (!finish_catalogue(reader))
        return false;
    config->wildcards = arena_array(reader->memory, config->model_count + 1, sizeof(void *));
    if (!config->wildcards || !names_reserve(&config->upstream_names, reader->memory,
                                             config->model_count, sizeof(struct model_alias)))
        return REFUSE_FULL(reader, map);
    for (const struct model *model = config->models;
         model && model < config->models + config->model_count; model++)
        if (wildcard_is(span_of(model->name)))
            add_wildcard(config, model, reader->memory);
        else if (!names_find(&config->upstream_names, span_of(model->upstream_name)))
            ((struct model_alias *)names_add(&config->upstream_names, model->upstream_name))
                ->model = model;
    if (reader->memory->failed)
        return REFUSE_FULL(reader, map);
    if (config->upstream_count > 1)
        return true;
    struct model *unlisted = arena_alloc(reader->memory, sizeof *unlisted);
    if (!(config->unlisted_model = unlisted))
        return REFUSE_FULL(reader, map);
    *unlisted = (struct model){.index = config->model_count,
                               .upstream = config->upstreams,
                               .apis = config->upstreams->apis,
                               .context_tokens = NONE,
                               .max_output_tokens = NONE,
                               .typed_price = PRICE_UNKNOWN,
                               .price = PRICE_UNKNOWN};
    return true;
}
