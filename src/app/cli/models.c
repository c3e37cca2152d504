/* pacer models: what pacer believes of each model, and on whose word. */
#include <inttypes.h>
#include <jansson.h>
#include <time.h>
#include <unistd.h>

#include "app/cli/command.h"
#include "app/cli/table.h"
#include "core/config/models.h"
#include "core/config/wildcard.h"
#include "lib/json/values.h"

struct listing {
    const struct config *config; /* NULL without one */
    const char *provider;        /* the only one to list, or NULL */
    bool as_json, in_detail;
    json_t *json;
    struct table table;
    struct buf out;
    size_t count;
};

static const char *const rate_names[RATE_KINDS] = {
    "input",       "output",      "cached_input", "cache_write",  "cache_write_1h",
    "audio_input", "image_input", "audio_output", "image_output", "reasoning"};

static json_t *condition_of(const struct occasion *when) {
    static const char *const tiers[] = {[SERVICE_FLEX] = "flex",
                                        [SERVICE_BATCH] = "batch",
                                        [SERVICE_BALANCED] = "balanced",
                                        [SERVICE_PRIORITY] = "priority",
                                        [SERVICE_ULTRAFAST] = "ultrafast"};
    struct buf text = buf_with_limit(KIB);
    char day[16] = "";
    struct tm time;
    if (when->unix_s && gmtime_r(&(time_t){when->unix_s}, &time))
        strftime(day, sizeof day, "%Y-%m-%d", &time);
    if (when->service.tier)
        buf_printf(&text, ", %s tier", tiers[when->service.tier]);
    if (when->input)
        buf_printf(&text, ", input over %" PRId64, when->input);
    buf_printf(&text, "%s%s%s%s%s", when->service.is_fast ? ", fast" : "",
               when->service.is_in_us ? ", US only" : "", when->is_off_peak ? ", off peak" : "",
               when->unix_s ? ", from " : "", day);
    json_t *json = json_string(buf_text(&text) + (text.len ? 2 : 0));
    buf_free(&text);
    return json;
}

/* Null without a price. Rates are those of today, where no condition holds. */
static json_t *price_json(const struct price *price) {
    if (isnan(price->input))
        return json_null();
    const struct price_details *details = price->details;
    int64_t now = time(NULL);
    struct rates rates = price_rates(price, &(struct occasion){.unix_s = now});
    json_t *json = json_object(), *cases = json_array();
    for (enum rate rate = 0; rate < RATE_KINDS; rate++)
        if (rate <= RATE_OF_CACHE_WRITE || (details && !isnan(details->ratios[rate])) ||
            (rate == RATE_OF_CACHE_WRITE_1H && price->cache_write_1h != price->cache_write))
            json_object_set_new(json, rate_names[rate],
                                json_real_or_null(rate == RATE_OF_OUTPUT && isnan(price->output)
                                                      ? NAN
                                                      : rates.of[rate]));
    if (details && !isnan(details->web_search))
        json_object_set_new(json, "web_search", json_real(details->web_search));
    if (details && !isnan(details->file_search))
        json_object_set_new(json, "file_search", json_real(details->file_search));
    for (size_t i = 0; details && i < details->adjustment_count; i++) {
        struct occasion when = details->adjustments[i].when;
        if ((when.unix_s && when.unix_s <= now) ||
            (price->is_typed && (when.is_off_peak || when.unix_s)))
            continue;
        json_t *condition = condition_of(&when);
        when.input += when.input > 0;
        when.unix_s = MAX(when.unix_s, now);
        rates = price_rates(price, &when);
        json_array_append_new(cases, json_pack("{so sf sf}", "when", condition, "input",
                                               rates.of[RATE_OF_INPUT], "output",
                                               rates.of[RATE_OF_OUTPUT]));
    }
    json_object_set_new(json, "cases", cases);
    return json;
}

static json_t *refusals_of(const struct abilities *can) {
    const struct {
        bool holds;
        const char *what;
    } rows[] = {{can->always_thinks, "turning thinking off"},
                {can->refuses_sampling, "temperature and top_p"},
                {can->refuses_prefill, "a prefilled answer"},
                {can->refuses_forced_tool, "a forced tool"}};
    json_t *list = json_array();
    for (size_t i = 0; i < COUNT(rows); i++)
        if (rows[i].holds)
            json_array_append_new(list, json_string(rows[i].what));
    return list;
}

static json_t *model_json(const struct model *model, struct span name) {
    const struct catalogue_entry *entry = model->entry;
    const struct {
        bool holds;
        const char *key;
    } typed_keys[] = {
        {!isnan(model->typed_price.input), "price"},
        {model->context_tokens != NONE && !model->context_is_listed, "context_tokens"},
        {model->max_output_tokens != NONE && !model->output_limit_is_listed, "max_output_tokens"},
        {model->tokenizer && !model->tokenizer_is_listed, "tokenizer"}};
    json_t *typed = json_array(), *efforts = json_array();
    for (size_t i = 0; i < COUNT(typed_keys); i++)
        if (typed_keys[i].holds)
            json_array_append_new(typed, json_string(typed_keys[i].key));
    for (int effort = 0; effort < EFFORT_COUNT; effort++)
        if (model->abilities.efforts & EFFORT_BIT(effort))
            json_array_append_new(efforts, json_string(effort_names[effort]));
    return json_pack("{ss% ss? ss? ss? so so so ss? so so so ss? ss? ss?}", "model", name.at,
                     name.len, "name", model->upstream_name, "upstream", model->upstream->name,
                     "provider", model->upstream->provider, "price", price_json(&model->price),
                     "context_tokens", json_integer_or_null(model->context_tokens),
                     "max_output_tokens", json_integer_or_null(model->max_output_tokens),
                     "tokenizer", model->tokenizer_name, "efforts", efforts, "refuses",
                     refusals_of(&model->abilities), "typed", typed, "entry",
                     entry ? entry->key : NULL, "source", entry ? entry->source->name : NULL,
                     "date", entry ? entry->source->date : NULL);
}

static void add_value(struct buf *out, const json_t *value) {
    size_t index;
    const json_t *item;
    if (json_is_string(value))
        buf_add_text(out, json_string_value(value));
    else if (json_is_number(value))
        buf_printf(out, "%.9g", json_number_value(value));
    else if (!json_array_size(value))
        buf_add_char(out, '-');
    json_array_foreach(value, index, item)
        buf_printf(out, "%s%s", index ? ", " : "", json_string_value(item));
}

static void add_cell(struct table *table, const json_t *value, const char *unit) {
    struct buf text = buf_with_limit(4 * KIB);
    add_value(&text, value);
    buf_add_text(&text, json_is_number(value) ? unit : "");
    table_span(table, buf_span(&text));
    buf_free(&text);
}

static void add_price_rows(struct table *table, json_t *price) {
    const char *key;
    json_t *value;
    size_t index;
    json_object_foreach(price, key, value) {
        if (json_is_array(value))
            continue;
        table_cell(table, key);
        add_cell(table, value, span_ends(span_of(key), "search") ? " USD each" : " USD a million");
    }
    json_array_foreach(json_object_get(price, "cases"), index, value) {
        char rates[80];
        snprintf(rates, sizeof rates, "%.9g in, %.9g out",
                 json_number_value(json_object_get(value, "input")),
                 json_number_value(json_object_get(value, "output")));
        add_cell(table, json_object_get(value, "when"), "");
        table_cell(table, rates);
    }
}

static void add_details(struct listing *l, json_t *model) {
    struct table table = table_new("<|<");
    const char *key;
    json_t *value;

    json_object_foreach(model, key, value) {
        if (json_is_object(value)) {
            add_price_rows(&table, value);
        } else {
            table_cell(&table, key);
            add_cell(&table, value, "");
        }
    }
    buf_add_text(&l->out, l->count ? "\n" : "");
    table_finish(&table, &l->out);
}

static void add_row(struct table *table, json_t *model) {
    const json_t *price = json_object_get(model, "price");
    const char *first_typed = json_string_value(json_array_get(json_object_get(model, "typed"), 0));
    bool is_typed = first_typed && strcmp(first_typed, "price") == 0;
    add_cell(table, json_object_get(model, "model"), "");
    add_cell(table, json_object_get(model, "provider"), "");
    add_cell(table, json_object_get(price, "input"), "");
    add_cell(table, json_object_get(price, "output"), "");
    add_cell(table, json_object_get(model, "context_tokens"), "");
    if (is_typed || !json_is_object(price))
        table_cell(table, is_typed ? "typed" : "-");
    else
        add_cell(table, json_object_get(model, "source"), "");
    add_cell(table, is_typed || !json_is_object(price) ? NULL : json_object_get(model, "date"), "");
}

static void show(struct listing *l, const struct model *model, struct span name) {
    json_t *json = model_json(model, name);
    if (l->as_json)
        json_array_append(l->json, json);
    else if (l->in_detail)
        add_details(l, json);
    else
        add_row(&l->table, json);
    l->count++;
    json_decref(json);
}

/* As a model of that name would be, at an upstream with nothing typed but its provider. */
static void show_listed(struct listing *l, const struct config *config, struct span provider,
                        struct span name) {
    char provider_text[IDENTIFIER_MAX + 1];
    snprintf(provider_text, sizeof provider_text, "%.*s", SPAN_ARG(provider));
    struct upstream upstream = {.provider = provider_text};
    struct model model = {.upstream = &upstream,
                          .context_tokens = NONE,
                          .max_output_tokens = NONE,
                          .typed_price = PRICE_UNKNOWN};
    model_describe(config, &model, name);
    show(l, &model, name);
}

/* With a name, each provider's model of that name; "provider/name" picks one. */
static bool show_catalogue(struct listing *l, const char *name, struct error *error) {
    struct arena memory = arena_with_limit(64 * MIB);
    struct config all = {0};
    bool loaded = catalogue_load(&all.catalogue, l->config ? l->config->catalogue_file : NULL, NULL,
                                 0, &memory, error);
    bool picks_one = false;
    for (size_t i = 0; loaded && name && i < all.catalogue.entries.count; i++)
        picks_one |= span_is_nocase(span_of(names_at(&all.catalogue.entries, i)), name);
    for (size_t i = 0; loaded && i < all.catalogue.entries.count; i++) {
        struct span key = span_of(names_at(&all.catalogue.entries, i)), model = key;
        struct span provider = span_cut(&model, '/');
        if (name ? span_is_nocase(picks_one ? key : model, name)
                 : !l->provider || span_is(provider, l->provider))
            show_listed(l, &all, provider, model);
    }
    arena_free(&memory);
    return loaded;
}

static void show_configured(struct listing *l, const char *name) {
    const struct config *config = l->config;
    for (const struct model *m = config->models; m < config->models + config->model_count; m++)
        if (!name || strcmp(name, m->name) == 0 || strcmp(name, m->upstream_name) == 0)
            show(l, m, span_of(m->name));
    struct arena memory = arena_with_limit(MIB);
    struct model unlisted;
    if (name && !l->count && wildcard_describe(config, span_of(name), &memory, &unlisted) &&
        (unlisted.entry || unlisted.upstream->is_self_hosted))
        show(l, &unlisted, span_of(name));
    arena_free(&memory);
}

static int list(struct listing *l, const char *name, bool all) {
    struct error error;
    if (l->config && !all)
        show_configured(l, name);
    if (l->config && !all && !name && !l->count && l->config->upstreams->provider)
        l->provider = l->config->upstreams->provider;
    if (!l->count && !show_catalogue(l, name, &error))
        return command_fail(EXIT_FAILED, "%s", error.message);
    if (!l->count && name)
        return command_fail(
            EXIT_FAILED,
            "no model is called \"%s\"; \"pacer models --all\" lists those that pacer knows", name);
    if (l->as_json) {
        json_t *page = json_pack("{sO}", "models", l->json);
        json_dumpf(page, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
        json_decref(page);
        buf_add_char(&l->out, '\n');
    } else if (!l->in_detail) {
        table_finish(&l->table, &l->out);
        buf_add_text(&l->out,
                     "Prices are USD a million tokens. \"pacer models NAME\" shows the rest.\n");
    }

    return EXIT_OK;
}

int command_models(int argc, char **argv) {
    struct config_flags given = {.workers = NONE};
    struct flag_list names = {0};
    bool all = false;
    int format = FORMAT_TABLE;
    const struct flag flags[] = {
        {"config", FLAG_TEXT, &given.file, "FILE",
         "The configuration (default: ./pacer.yaml, if any)", .letter = 'c'},
        {"upstream", FLAG_TEXT, &given.upstream, "URL",
         .help = "As \"pacer serve --upstream URL\" would see them"},
        {"all", FLAG_SWITCH, &all, .help = "The whole catalogue, not the configured models"},
        {"format", FLAG_CHOICE, &format, "table|json", .help = "How to print them"},
    };
    flags_read(
        argc, argv,
        (struct usage_page){
            "models", "[NAME] [flags]",
            "Shows the prices, limits and abilities that pacer knows, with their source and date.\n"
            "NAME is a configured model, a provider's name for one, or PROVIDER/NAME.",
            FLAGS(flags), .operands = &names});
    if (names.count > 1)
        command_refuse("give one name, not %zu", names.count);
    struct error error;
    struct config *config = NULL;
    bool has_config = given.file || given.upstream || access(CONFIG_DEFAULT_FILE, F_OK) == 0;
    if (has_config && !(config = config_load(&given, &error)))
        command_refuse("%s", error.message);
    struct listing l = {.config = config,
                        .as_json = format == FORMAT_JSON,
                        .in_detail = names.count > 0,
                        .json = json_array(),
                        .table =
                            table_new("~model|<provider|input|output|context|<price from|<dated"),
                        .out = buf_with_limit(16 * MIB)};
    int status = list(&l, names.count ? names.items[0] : NULL, all);
    json_decref(l.json);
    buf_free(&l.table.cells);

    config_release(config);
    return command_output(&l.out, status);
}
