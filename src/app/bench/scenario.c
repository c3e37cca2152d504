#include "app/bench/scenario.h"

#include "app/bench/settings.h"
#include "core/config/source.h"
#include "core/config/tree.h"
#include "lib/base/text.h"

struct scenario {
    struct bench_plan *plan;
    const char *file;
    struct buf text;
    struct error *error;
};

static const char *const top_keys[] = {"groups", "seed", "labels"};

static bool refuse(struct scenario *s, const struct node *node, const char *problem) {
    return FAIL(s->error, "%s:%d: %.*s: %s", s->file, node->line,
                SPAN_ARG(tree_shown_key(node->key ? node->key : "an item")), problem);
}

/* Adds a scalar to `s->text`. */
static bool expand(struct scenario *s, const struct node *node) {
    if (node->kind != NODE_SCALAR)
        return refuse(s, node,
                      node_is_blank(node) ? "the value is missing"
                                          : "expected a single value; put JSON in single quotes");
    if (!source_expand(span_of(node->text), &s->text, s->error))
        return refuse(s, node, s->error->message);
    return !s->text.failed || refuse(s, node, "the value is too long");
}

static bool apply(struct scenario *s, const struct setting *setting, struct bench_group *group,
                  const struct node *node) {
    return expand(s, node) &&
           (setting_apply(setting, group, buf_span(&s->text), &s->plan->memory, s->error) ||
            refuse(s, node, s->error->message));
}

/* A path is taken from the scenario's own folder. */
static bool read_path(struct scenario *s, const struct setting *setting, struct bench_group *group,
                      const struct node *node) {
    if (!expand(s, node))
        return false;
    bool is_absolute = span_starts(buf_span(&s->text), "/");
    buf_clear(&s->text);
    if (!is_absolute)
        buf_add(&s->text, span_between(s->file, basename(s->file)));
    return apply(s, setting, group, node);
}

static bool read_setting(struct scenario *s, const struct setting *setting,
                         struct bench_group *group, const struct node *node) {
    buf_clear(&s->text);
    setting_start_over(setting, group);
    if (setting->type == SETTING_FILE)
        return read_path(s, setting, group, node);
    if (!setting_adds_up(setting) || (node->kind != NODE_MAP && node->kind != NODE_LIST))
        return apply(s, setting, group, node);
    for (const struct node *child = node->children; child < node->children + node->count; child++) {
        buf_clear(&s->text);
        if (node->kind == NODE_MAP)
            buf_printf(&s->text, "%s:", child->key);
        if (!apply(s, setting, group, child))
            return false;
    }
    return true;
}

static bool read_key(struct scenario *s, struct bench_group *group, const struct node *node,
                     bool at_top) {
    struct spelling spelling = {.word = span_of(node->key)};
    if (at_top && span_index(spelling.word, top_keys, COUNT(top_keys)) != NONE)
        return true;
    for (size_t i = 0; at_top && i < COUNT(top_keys); i++)
        spelling_offer(&spelling, top_keys[i]);
    for (const struct setting *setting = settings; setting < settings + SETTING_ROWS; setting++) {
        if (span_is(spelling.word, setting->key))
            return read_setting(s, setting, group, node);
        spelling_offer(&spelling, setting->key);
    }
    if (source_has_odd_space(spelling.word))
        return refuse(s, node, ODD_SPACE_ADVICE);
    if (span_is(spelling.word, "url"))
        return refuse(s, node, "a scenario names no endpoint; give it with --url");
    if (!spelling.best)
        return refuse(s, node, "unknown key");
    error_format(s->error, "unknown key; did you mean %s?", spelling.best);
    return refuse(s, node, s->error->message);
}

static bool read_keys(struct scenario *s, struct bench_group *group, const struct node *map,
                      bool at_top) {
    for (size_t i = 0; i < map->count; i++)
        if (!read_key(s, group, &map->children[i], at_top))
            return false;
    return true;
}

static bool read_seed(struct scenario *s, const struct node *node) {
    buf_clear(&s->text);
    return !node || (expand(s, node) && (span_to_count(buf_span(&s->text), &s->plan->seed) ||
                                         refuse(s, node, "expected a whole number")));
}

static bool read_labels(struct scenario *s, const struct node *map) {
    if (map && map->kind != NODE_MAP)
        return refuse(s, map, "expected a map, such as {gpu: h100}");
    for (size_t i = 0; map && i < map->count; i++) {
        const struct node *label = &map->children[i];
        buf_clear(&s->text);
        if (!expand(s, label))
            return false;
        struct span value = arena_copy(&s->plan->memory, buf_span(&s->text));
        if (!pairs_set(&s->plan->labels, span_of(label->key), value, s->error))
            return refuse(s, map, s->error->message);
    }
    return true;
}

static bool read_group(struct scenario *s, const struct bench_group *shared,
                       const struct node *map) {
    if (map->kind != NODE_MAP && !node_is_blank(map))
        return refuse(s, map, "expected a map of settings");
    struct bench_group *group = plan_add_group(s->plan, shared, span_of(map->key), s->error);
    if (!group)
        return refuse(s, map, s->error->message);
    return read_keys(s, group, map, false) &&
           (plan_load_group(s->plan, group, s->error) || refuse(s, map, s->error->message));
}

static bool read_root(struct scenario *s, const struct node *root, scenario_overrides *override,
                      void *context) {
    struct bench_group shared = plan_blank_group();
    if (root->kind == NODE_MAP && !read_keys(s, &shared, root, true))
        return false;
    const struct node *groups = tree_get(root, "groups");
    if (!groups || groups->kind != NODE_MAP || groups->count == 0)
        return FAIL(s->error, "%s:%d: expected `groups`: a map from names to settings", s->file,
                    groups ? groups->line : 1);
    if (!read_seed(s, tree_get(root, "seed")) || !read_labels(s, tree_get(root, "labels")) ||
        !override(context, &shared, &s->plan->memory, s->error))
        return false;
    for (size_t i = 0; i < groups->count; i++)
        if (!read_group(s, &shared, &groups->children[i]))
            return false;
    return true;
}

bool scenario_load(struct bench_plan *plan, const char *file, scenario_overrides *override,
                   void *context, struct error *error) {
    struct scenario s = {plan, file, buf_with_limit(MIB), error};
    struct node root;
    bool loaded = buf_read_file(&s.text, file, error) &&
                  tree_parse(buf_span(&s.text), file, &plan->memory, &root, error) &&
                  read_root(&s, &root, override, context);
    buf_free(&s.text);
    return loaded;
}
