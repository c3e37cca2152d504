/* Reads an entry of model_list: its provider and model, with that model's price and limits. */
#include <math.h>

#include "app/import/litellm_parts.h"
#include "core/config/provider.h"
#include "core/config/wildcard.h"

/* LiteLLM tells the provider of a bare name from its list of models. */
static const struct endpoint *endpoint_of_model(const struct import *im, struct span name) {
    struct span maker = span_of(provider_of_model(name));
    for (const struct endpoint *one = endpoints; one < endpoints + endpoint_count; one++) {
        struct span provider = provider_usual_name(span_of(one->prefix));
        if (maker.at ? span_equal(provider, maker)
                     : catalogue_find(&im->catalogue, provider.at, name) != NULL)
            return one;
    }
    return NULL;
}

/* Takes off the words by which LiteLLM is told which API to use. */
static struct span without_route(struct deployment *d, struct span name) {
    static const struct {
        enum kind kind;
        const char *word, *route;
    } routes[] = {{KIND_OPENAI, "responses/", "responses"}, {KIND_AZURE, "responses/", "responses"},
                  {KIND_AZURE, "o_series/", NULL},          {KIND_AZURE, "gpt5_series/", NULL},
                  {KIND_BEDROCK, "converse/", NULL},        {KIND_BEDROCK, "invoke/", NULL},
                  {KIND_BEDROCK, "converse_like/", NULL}};
    for (size_t i = 0; d->endpoint && i < COUNT(routes); i++) {
        if (d->endpoint->kind == routes[i].kind && span_starts(name, routes[i].word)) {
            put_text(d->model, "routes", routes[i].route);
            return span_after(name, strlen(routes[i].word));
        }
    }
    return name;
}

/* Returns the name without its provider's prefix. */
static struct span find_provider(struct import *im, struct deployment *d, struct span model) {
    struct span rest = model, first = span_cut(&rest, '/');
    struct span prefix = span_of(value_now(im, PARAM("custom_llm_provider")));
    bool has_base = PARAM("api_base") || PARAM("base_url");
    if (rest.len && span_is_word(first, "-_") && (!prefix.at || span_equal(first, prefix))) {
        prefix = first;
        model = rest;
    }
    d->endpoint = prefix.at ? endpoint_named(prefix) : endpoint_of_model(im, model);
    if (!prefix.at && (PARAM("vertex_project") || PARAM("vertex_location")))
        d->endpoint = endpoint_named(SPAN("vertex_ai"));
    else if (!prefix.at && has_base && (!d->endpoint || !provider_of_model(model)))
        d->endpoint = endpoint_named(SPAN("openai"));
    if (d->endpoint)
        d->prefix = d->endpoint->prefix;
    else if (span_is_word(prefix, "-_"))
        d->prefix = import_format(im, "%.*s", SPAN_ARG(span_head(prefix, 48)));
    else
        d->prefix = "unknown";
    if (!d->endpoint && !span_is(prefix, "litellm_proxy") && !span_is(prefix, "openai_like"))
        setting_remark(PARAM("model"), "pacer does not know this provider, so its upstream's url "
                                       "must lead to an OpenAI-compatible API");
    if (span_is(prefix, "huggingface") && (has_base || span_contains(span_of(d->group), "embed")))
        setting_remark(PARAM("model"), "pacer calls only Hugging Face's OpenAI-compatible routes");
    return without_route(d, model);
}

/* At Azure, a deployment in the URL goes before the one in `model`. */
static struct span deployment_in_url(struct import *im, const struct deployment *d) {
    static const char mark[] = "/openai/deployments/";
    struct setting *base = deployment_endpoint(d)->kind == KIND_AZURE ? PARAM("api_base") : NULL;
    const char *at = base && base->text ? strstr(base->text, mark) : NULL;
    return at ? (struct span){at + strlen(mark), strcspn(at + strlen(mark), "/?")} : SPAN_NONE;
}

static bool read_name(struct import *im, struct deployment *d, const char *model) {
    struct setting *setting = PARAM("model");
    if (!model) {
        setting_refuse(setting, "its variable is not set, so the provider is taken to be "
                                "OpenAI-compatible, and the name must have no prefix; or set it, "
                                "and import again");
        d->prefix = "unknown";
        d->name = spell_variable(im, value_variable(im, setting));
        return true;
    }
    struct span name = span_trim(find_provider(im, d, span_of(model)));
    const char *id =
        d->endpoint && d->endpoint->kind == KIND_BEDROCK ? value_now(im, PARAM("model_id")) : NULL;
    if (id && span_contains(name, "claude"))
        put_text(d->model, "routes", "messages");
    struct span in_url = deployment_in_url(im, d);
    name = id ? span_of(id) : span_is_word(in_url, "-_.") ? in_url : name;
    d->name = spell_text(im, import_format(im, "%.*s", SPAN_ARG(name)));
    return text_is_identifier(name);
}

static struct setting *described(struct import *im, const struct deployment *d, const char *key) {
    return setting_either(PARAM(key), setting_get(d->info, key));
}

static void read_price(struct import *im, const struct deployment *d) {
    static const char *const rates[][2] = {
        {"input_cost_per_token", "input"},
        {"output_cost_per_token", "output"},
        {"cache_read_input_token_cost", "cached_input"},
        {"cache_creation_input_token_cost", "cache_write"},
        {"cache_creation_input_token_cost_above_1hr", "cache_write_1h"}};
    json_t *price = json_object();
    for (size_t i = 0; i < COUNT(rates) && (!i || json_object_size(price)); i++) {
        struct setting *rate = described(im, d, rates[i][0]);
        double usd = value_number(im, rate);
        if (usd > 1)
            setting_remark(rate, "it is over 1 USD a token");
        else if (!isnan(usd))
            put_new(price, rates[i][1], json_real(usd * 1e6));
    }
    if (json_object_size(price))
        json_object_set(d->model, "price", price);
    json_decref(price);
}

static void read_info(struct import *im, const struct deployment *d) {
    static const char *const served[] = {"chat", "completion", "embedding", "responses"};
    static const char *const others[] = {"whisper",   "dall-e",     "tts",      "rerank",
                                         "gpt-image", "transcribe", "realtime", "moderation"};
    struct setting *mode = setting_get(d->info, "mode");
    struct span word = span_of(setting_take(mode));
    bool is_other = word.at && span_index(word, served, COUNT(served)) == NONE;
    for (size_t i = 0; !word.at && i < COUNT(others); i++)
        is_other |= strstr(d->name, others[i]) != NULL;
    if (is_other)
        setting_remark(d->entry, "pacer routes only text and embeddings by model; images, audio "
                                 "and the rest go to `passthrough`, under their real names");
    if (span_is(word, "responses") || span_is(word, "embedding"))
        put_text(d->model, "routes", span_is(word, "responses") ? "responses" : "embeddings");
    json_t *input = value_count(im, setting_get(d->info, "max_input_tokens"), 1e8),
           *output = value_count(im, setting_get(d->info, "max_output_tokens"), 1e8);
    if (json_is_integer(input)) /* pacer's limit is on both together */
        json_integer_set(input, json_integer_value(input) + json_integer_value(output));
    put_new(d->model, "context_tokens", input);
    put_new(d->model, "max_output_tokens", output);
    read_price(im, d);
}

static void read_routing(struct import *im, struct deployment *d) {
    struct setting *timeout = setting_either(
        setting_either(PARAM("timeout"), PARAM("request_timeout")),
        setting_either(router_setting(im, "timeout"), router_setting(im, "request_timeout")));
    struct setting *retries =
        setting_either(setting_either(PARAM("num_retries"), PARAM("max_retries")),
                       router_setting(im, "num_retries"));
    d->timeout_ms = value_seconds_as_ms(im, timeout);
    d->stream_timeout_ms = value_seconds_as_ms(
        im, setting_either(PARAM("stream_timeout"), router_setting(im, "stream_timeout")));
    double count = value_number(im, retries);
    if (count > CONFIG_RETRIES_MAX)
        setting_remark(retries, "it became 10, which is the most");
    d->retries = isnan(count) ? NONE : (int64_t)fmin(count, CONFIG_RETRIES_MAX);
    d->order = fmin(value_number(im, described(im, d, "order")), INFINITY);
    d->shares[BY_WEIGHT] = fmax(value_number(im, PARAM("weight")), 0);
    d->shares[BY_REQUESTS] = json_number_value(json_object_get(d->upstream, "requests_per_minute"));
    d->shares[BY_TOKENS] = json_number_value(json_object_get(d->upstream, "tokens_per_minute"));
}

static struct setting *find_credential(struct import *im, struct setting *name) {
    SETTING_EACH(one, name ? setting_get(im->root, "credential_list") : NULL) {
        struct setting *own = setting_get(one, "credential_name");
        if (own && own->text && span_is(span_of(name->text), own->text)) {
            setting_take(own);
            setting_take(name);
            return setting_get(one, "credential_values");
        }
    }
    setting_remark(name, "credential_list has none of that name");
    return NULL;
}

static void add(struct import *im, const struct deployment *like, const char *model) {
    struct deployment *d = arena_alloc(&im->memory, sizeof *d);
    if (!d)
        return;
    *d = *like;
    d->model = import_keep(im, json_object());
    if (!read_name(im, d, model)) {
        setting_refuse(d->entry, "the name of its model is not valid");
        return;
    }
    upstream_read(im, d);
    read_info(im, d);
    read_routing(im, d);
    group_add(im, d);
}

/* LiteLLM would look for a provider's key when a call names it. */
static void add_every_provider(struct import *im, struct deployment *like) {
    bool has_any = false;
    for (const struct endpoint *one = endpoints; one < endpoints + endpoint_count; one++) {
        like->group = import_format(im, "%s/*", one->prefix);
        const char *key =
            import_format(im, one->is_local ? "%s_API_BASE" : "%s_API_KEY", one->stem);
        bool is_given =
            variable_is_given(im, key) || (one->other_key && variable_is_given(im, one->other_key));
        if (is_given && !group_named(im, like->group))
            add(im, like, like->group);
        has_any |= is_given;
    }
    like->group = "openai/*";
    if (!has_any && !group_named(im, like->group))
        add(im, like, like->group);
    setting_remark(like->entry, "it became a wildcard for each provider whose key is set now, or "
                                "for OpenAI if none is");
}

static void read_entry(struct import *im, struct setting *entry) {
    struct deployment like = {entry, .params = setting_get(entry, "litellm_params"),
                              .info = setting_get(entry, "model_info")},
                      *d = &like;
    d->credential = find_credential(im, PARAM("litellm_credential_name"));
    d->group = value_now(im, setting_get(entry, "model_name"));
    struct setting *setting = PARAM("model");
    const char *model = value_now(im, setting);
    if (!d->group)
        setting_refuse(entry, "it has no model_name, or the variable for that is not set");
    else if (!model && !value_variable(im, setting))
        setting_refuse(entry, "it has no litellm_params.model");
    else if (!group_name_is_valid(d->group))
        setting_refuse(entry, "pacer takes a name of up to 256 bytes, with at most one *, and no "
                              "control character or ${");
    else if (span_contains(span_of(model), "://"))
        setting_refuse(entry, "its model is a URL; give that as api_base, and import again");
    else if (span_starts(span_of(model), "auto_router/"))
        setting_refuse(entry, "pacer chooses among models by a workflow's `rules`");
    else if (span_is(span_of(model), "*") && strcmp(d->group, "*") == 0 && !PARAM("api_base") &&
             !PARAM("api_key") && !PARAM("custom_llm_provider"))
        add_every_provider(im, d);
    else
        add(im, d, model);
}

/* "*" goes last, as it stands only for the providers that have no wildcard of their own. */
void deployments_read(struct import *im) {
    for (int is_last = 0; is_last < 2; is_last++) {
        SETTING_EACH(list, im->root) {
            bool has_models = strcmp(list->key, "model_list") == 0 && list->kind == NODE_LIST;
            SETTING_EACH(entry, has_models ? list : NULL) {
                struct setting *name = setting_get(entry, "model_name");
                if ((name && span_is(span_of(name->text), "*")) == is_last &&
                    im->deployment_count <= DEPLOYMENTS_MAX)
                    read_entry(im, entry);
            }
        }
    }
}

/* A limit on spend needs a price for every model, where LiteLLM counts an unknown one as 0. */
static void complete_price(struct import *im, const struct deployment *d, json_t *model) {
    json_t *price = json_object_get(model, "price");
    const struct catalogue_entry *entry =
        catalogue_match(&im->catalogue, d->provider, span_of(d->name));
    if (json_object_get(price, "output") || wildcard_is(span_of(d->id)) ||
        (entry && !isnan(entry->price.input) && (!isnan(entry->price.output) || entry->embeds)))
        return;
    struct setting *base = described(im, d, "base_model");
    struct span name = span_of(base ? base->text : NULL), rest = name;
    span_cut(&rest, '/');
    entry = catalogue_match(&im->catalogue, d->provider, rest.len ? rest : name);
    bool is_listed = entry && !isnan(entry->price.input) && setting_take(base);
    if (!price)
        put_new(model, "price", json_pack("{sf}", "input", is_listed ? entry->price.input : 0));
    put_new(json_object_get(model, "price"), "output",
            json_real(is_listed ? fmax(entry->price.output, 0) : 0));
    if (!is_listed && !(d->endpoint && d->endpoint->is_local))
        setting_remark(d->entry, "pacer knows no price for it, and the budget needs one, so it "
                                 "counts as 0; type the real one under `price`");
}

void deployment_place(struct import *im, struct deployment *d, const char *id) {
    if (!d->upstream_id)
        upstream_place(im, d);
    d->id = id;
    json_t *model = json_pack("{ss}", "upstream", d->upstream_id);
    put_text(model, "name", strcmp(d->name, id) == 0 ? NULL : d->name);
    json_object_update_new(model, json_deep_copy(d->model));
    if (im->limits_spend)
        complete_price(im, d, model);
    put_new(im->models, id, model);
}
