#include "app/import/litellm.h"

#include <math.h>

#include "app/import/litellm_parts.h"
#include "app/import/yaml_text.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

#define MEMORY_LIMIT (256 * MIB)
#define DAY_MS 86400e3
enum { INCLUDES_MAX = 64 };

/* Pastes `more` after the root's own settings. As in LiteLLM, all but a model_list replace theirs.
 */
static void add_to_root(struct import *im, const struct node *more, const char *file) {
    struct setting *root = im->root;
    struct setting *all = arena_array(&im->memory, root->count + more->count + 1, sizeof *all);
    if (!all)
        return;
    for (size_t i = 0; i < root->count; i++) {
        all[i] = root->children[i];
        all[i].is_replaced |= tree_get(more, all[i].key) && strcmp(all[i].key, "model_list") != 0;
        for (size_t j = 0; j < all[i].count; j++)
            all[i].children[j].parent = &all[i];
    }
    for (size_t i = 0; i < more->count; i++, root->count++) {
        setting_copy(&all[root->count], &more->children[i], file, &im->memory);
        all[root->count].parent = root;
    }
    root->children = all;
}

/* The values of LiteLLM's Helm chart hold the file under proxy_config. */
static bool add_file(struct import *im, struct span text, const char *file, struct error *error) {
    struct node root;
    buf_add(&im->sources, text);
    if (!tree_parse_loosely(text, file, &im->memory, &root, error))
        return false;
    const struct node *inner = tree_get(&root, "proxy_config"), *map = inner ? inner : &root;
    if (map->kind != NODE_MAP && !node_is_blank(map))
        return FAIL(error, "%s: expected a map with a model_list", file);
    add_to_root(im, map, file);
    return true;
}

static bool add_includes(struct import *im, const char *file, struct error *error) {
    const char *slash = strrchr(file, '/'), *paths[INCLUDES_MAX];
    size_t count = 0;
    SETTING_EACH(one, setting_get(im->root, "include"))
        if (count < INCLUDES_MAX && setting_take(one))
            paths[count++] = import_format(im, "%.*s%s",
                                           slash && *one->text != '/' ? (int)(slash + 1 - file) : 0,
                                           file, one->text);
    bool is_good = true;
    for (size_t i = 0; is_good && i < count; i++) {
        struct buf text = buf_with_limit(IMPORT_FILE_MAX);
        is_good =
            buf_read_file(&text, paths[i], error) && add_file(im, buf_span(&text), paths[i], error);
        buf_free(&text);
    }
    return is_good;
}

/* pacer's periods are the UTC day and month. Any other gets the same rate over the nearer one. */
static json_t *read_budget(struct import *im, struct setting *amount, struct setting *period) {
    const char *variable = value_variable(im, amount);
    double usd = variable ? 1 : value_number(im, amount), days = 30, months = 0;
    if (usd == 0)
        setting_remark(amount, "a budget of 0 is taken as none");
    if (!(usd > 0))
        return NULL;
    struct span text = span_of(value_now(im, period));
    int64_t ms = 0;
    if (span_ends(text, "mo") && span_to_double(span_head(text, text.len - 2), &months) &&
        months >= 1)
        days = 30 * months;
    else if (units_parse_duration(text, &ms) && ms > 0)
        days = (double)ms / DAY_MS;
    else
        setting_remark(amount,
                       "it has no period that pacer can read, so it starts anew each month");
    bool is_daily = days < 28;
    double scale = is_daily ? 1 / days : days <= 31 ? 1 : 30 / days;
    if (scale != 1)
        setting_remark(period, variable
                                   ? "the amount is now for a day or a month; adjust it"
                                   : "the budget became the same rate by the day or the month");
    im->limits_spend = true;
    return json_pack("{so}", is_daily ? "usd_per_day" : "usd_per_month",
                     variable ? json_string(spell_variable(im, variable))
                              : json_real(fmin(usd * scale, 1e9)));
}

static void put_limits(struct import *im, json_t *document) {
    struct setting *holder = setting_get(im->library, "max_budget") ? im->library : im->general;
    put_new(
        document, "spend",
        read_budget(im, setting_get(holder, "max_budget"), setting_get(holder, "budget_duration")));
    json_t *tier = json_object();
    put_new(tier, "max_concurrency",
            value_count(im, setting_get(im->general, "global_max_parallel_requests"), 1e9));
    put_new(tier, "per_user",
            read_budget(im, setting_get(im->library, "max_end_user_budget"), NULL));
    if (json_object_size(tier))
        put_new(document, "tiers", json_pack("{sO}", "default", tier));
    json_decref(tier);
}

/* A proxy that checks its callers in a way that pacer cannot must not become an open one. */
static bool checks_callers(struct import *im) {
    static const char *const keys[] = {"master_key", "custom_auth", "enable_jwt_auth",
                                       "enable_oauth2_auth", "enable_oauth2_proxy_auth"};
    for (size_t i = 0; i < COUNT(keys); i++) {
        struct setting *one = setting_get(im->general, keys[i]);
        if (one && span_choice(span_of(one->text), "false|no|off") == NONE)
            return true;
    }
    return false;
}

static void put_master_key(struct import *im, json_t *document) {
    static const char usual[] = "LITELLM_MASTER_KEY";
    struct setting *own = setting_get(im->general, "master_key");
    const char *key =
        spell_secret(im, own ? own : setting_get(im->library, "master_key"), "MASTER", "KEY");
    if (!key && (variable_is_given(im, usual) || checks_callers(im)))
        key = spell_variable(im, usual);
    if (key)
        put_new(
            document, "keys",
            json_pack("[{ss ss sb sb}]", "name", "master", "key", key, "admin", 1, "manage", 1));
}

static bool convert(struct import *im, json_t *document, const char *file, struct error *error) {
    im->router = setting_get(im->root, "router_settings");
    im->library = setting_get(im->root, "litellm_settings");
    im->general = setting_get(im->root, "general_settings");
    struct setting *strategy = router_setting(im, "routing_strategy");
    if (strategy && span_is(span_of(strategy->text), "simple-shuffle"))
        setting_take(strategy);
    if (!catalogue_load(&im->catalogue, NULL, NULL, 0, &im->memory, error))
        return false;
    put_master_key(im, document);
    put_limits(im, document);
    deployments_read(im);
    if (!im->groups)
        return FAIL(error,
                    "%s has no model_list with a model to carry over. Models that are only "
                    "in LiteLLM's database cannot be imported",
                    file);
    groups_place(im);
    workflows_place(im);
    if (im->deployment_count > DEPLOYMENTS_MAX ||
        json_object_size(im->workflows) > DEPLOYMENTS_MAX ||
        json_object_size(im->upstreams) > UPSTREAMS_MAX)
        return FAIL(error, "%s needs more than %d models or %d upstreams, which pacer cannot hold",
                    file, DEPLOYMENTS_MAX, UPSTREAMS_MAX);
    return true;
}

static void add_comment(struct buf *out, const char *title, struct span lines) {
    if (lines.len)
        buf_printf(out, "#\n# %s\n", title);
    while (lines.len) {
        struct span line = span_cut(&lines, '\n');
        buf_add_text(out, "#   ");
        for (; line.len; line = span_after(line, 1)) /* YAML refuses U+FFFF, even in a comment */
            buf_add_char(out, (char)((unsigned char)*line.at > '~' ? '?' : *line.at));
        buf_add_char(out, '\n');
    }
}

static void write_config(struct import *im, json_t *document, struct imported *out) {
    struct buf body = buf_with_limit(IMPORT_FILE_MAX);
    const char *name;
    json_t *place;
    yaml_text_add(&body, document);
    json_object_foreach(im->variables, name, place) {
        if (!span_contains(buf_span(&body), import_format(im, "${%s}", name)))
            continue;
        buf_printf(&out->variables, "%s%s", name,
                   json_string_length(place) ? ": the value at " : "");
        text_add_printable(&out->variables, span_of(json_string_value(place)));
        buf_add_char(&out->variables, '\n');
    }
    buf_add_text(&out->config, "# Imported from LiteLLM. \"pacer check\" validates it, and \"pacer "
                               "serve\" runs it.\n");
    if (!json_object_get(document, "keys"))
        buf_add_text(&out->config, "# Without \"keys\", pacer listens only on loopback.\n");
    add_comment(&out->config, "It needs these variables:", buf_span(&out->variables));
    add_comment(&out->config, "Not carried over, or changed:", buf_span(&out->losses));
    buf_add(&out->config, buf_span(&body));
    out->config.failed |= body.failed;
    buf_free(&body);
}

bool litellm_import(struct span text, const char *file, bool reads_includes, struct imported *out,
                    struct error *error) {
    memory_forget();
    struct setting root = {NODE_MAP, .file = file};
    struct import im = {.memory = arena_with_limit(MEMORY_LIMIT),
                        .sources = buf_with_limit((INCLUDES_MAX + 1) * IMPORT_FILE_MAX),
                        .root = &root,
                        .end_of_groups = &im.groups,
                        .kept = json_array()};

    json_t *document =
        import_keep(&im, json_pack("{s{}s{}s{}}", "upstreams", "models", "workflows"));
    im.upstreams = json_object_get(document, "upstreams");
    im.models = json_object_get(document, "models");
    im.workflows = json_object_get(document, "workflows");
    im.variables = import_keep(&im, json_object());
    im.secrets = import_keep(&im, json_object());
    bool is_good = add_file(&im, text, file, error) &&
                   (!reads_includes || add_includes(&im, file, error)) &&
                   convert(&im, document, file, error);
    if (is_good || (!im.groups && setting_get(&root, "model_list")))
        setting_list(&out->losses, &root, reason_for);
    if (is_good)
        write_config(&im, document, out);
    if (memory_lacked() || im.memory.failed || out->config.failed || out->losses.failed) {
        is_good = memory_lacked()
                      ? FAIL(error, "out of memory")
                      : FAIL(error, "%s is too large, with its aliases written out", file);
        out->losses.len = out->variables.len = 0;
    }
    json_decref(im.kept);
    buf_free(&im.sources);
    arena_free(&im.memory);
    return is_good;
}
