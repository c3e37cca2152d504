/* A workflow for each name that an app may send: its models, fallbacks, timeouts and retries. */
#include <math.h>

#include "app/import/litellm_parts.h"
#include "core/config/wildcard.h"

enum { USUAL_TOTAL_MS = 600000, WEEK_MS = 604800000 };

struct chain {
    const struct deployment *models[CONFIG_CANDIDATES_MAX];
    size_t count;
};

static bool has_wildcards(const struct import *im) {
    for (const struct group *group = im->groups; group; group = group->next)
        if (wildcard_is(span_of(group->name)))
            return true;
    return false;
}

/* The aliases of router_settings, and then those of litellm_settings. */
static struct setting *aliases(struct import *im, size_t which) {
    struct setting *map = router_setting(im, which ? "model_alias_map" : "model_group_alias");
    return map && map->kind == NODE_MAP ? map : NULL;
}

static struct group *target_of(struct import *im, struct setting *alias) {
    return group_serving(im, value_now(im, alias->count ? setting_get(alias, "model") : alias));
}

static struct group *resolve(struct import *im, const char *name) {
    for (size_t i = 0; name && i < 2; i++)
        if (setting_get(aliases(im, i), name))
            return target_of(im, setting_get(aliases(im, i), name));
    return group_serving(im, name);
}

/* Fallbacks are a list of maps of one key each, though a plain map is a common slip. */
static struct setting *fallbacks_in(struct setting *all, const char *name) {
    struct setting *found = setting_get(all, name);
    SETTING_EACH(one, all && all->kind == NODE_LIST ? all : NULL)
        found = found ? found : setting_get(one, name);
    return found;
}

static struct setting *fallbacks_of(struct import *im, const char *name,
                                    const struct group *group) {
    struct setting *all = router_setting(im, "fallbacks");
    struct setting *choices[] = {
        fallbacks_in(all, name),
        fallbacks_in(all, group->name),
        setting_get(group->first->params, "fallbacks"),
        fallbacks_in(all, "*"),
        router_setting(im, "default_fallbacks"),
        all && all->count && all->children->text && all->kind == NODE_LIST ? all : NULL};
    for (size_t i = 0; i < COUNT(choices); i++)
        if (choices[i])
            return choices[i];
    return NULL;
}

static void follow(struct import *im, struct chain *chain, const char *name,
                   const struct group *group, struct setting *cause);

static void follow_all(struct import *im, struct chain *chain, struct setting *names) {
    SETTING_EACH(one, names && names->kind != NODE_MAP ? names : NULL) {
        const char *name = value_now(im, one->count ? setting_get(one, "model") : one);
        const struct group *group = resolve(im, name);
        if (group)
            follow(im, chain, name, group, one);
        else
            setting_remark(one, "no model has that name");
    }
}

/* LiteLLM tries a fallback's own fallbacks before the next one. */
static void follow(struct import *im, struct chain *chain, const char *name,
                   const struct group *group, struct setting *cause) {
    size_t before = chain->count;
    for (size_t i = 0; i < before; i++)
        if (strcmp(chain->models[i]->group, group->name) == 0)
            return;
    for (int unweighted = 0; unweighted < 2; unweighted++) {
        for (const struct deployment *d = group->first; d; d = d->next) {
            if ((d->weight == 0) != unweighted)
                continue;
            if (chain->count < COUNT(chain->models))
                chain->models[chain->count++] = d;
            else
                setting_remark(cause ? cause : d->entry,
                               "a workflow has room for 16 models, so it is left out of one");
        }
    }
    if (chain->count > before)
        follow_all(im, chain, fallbacks_of(im, name, group));
}

static void put_models(json_t *workflow, const struct chain *chain) {
    json_t *models = json_array(), *weights = json_object();
    for (size_t i = 0; i < chain->count; i++) {
        const struct deployment *d = chain->models[i];
        json_array_append_new(models, json_string(d->id));
        if (d->weight > 0 && strcmp(d->group, chain->models[0]->group) == 0)
            put_new(weights, d->id, json_real(d->weight));
        else if (d->weight > 0 && (d->next || strcmp(chain->models[i - 1]->group, d->group) == 0))
            setting_remark(setting_get(d->params, "weight"),
                           "where its group is a fallback, it is asked in turn, not by weight");
        if (strcasestr(d->name, "embed") && strcmp(d->name, chain->models[0]->name) != 0)
            setting_remark(d->entry, "it is never asked in place of an embedding model of another "
                                     "name, whose vectors would not match");
    }
    put_new(workflow, "models", models);
    if (json_object_size(weights) > 1)
        json_object_set(workflow, "weights", weights);
    json_decref(weights);
}

static int64_t looser(int64_t a, int64_t b) {
    return a == NONE || b == NONE ? NONE : MAX(a, b);
}

/* LiteLLM's timeouts are for one attempt at one deployment, and pacer's for a workflow. So the
 * longest is the limit, and after the first model's the next is asked as well. */
static void put_times(json_t *workflow, const struct chain *chain, bool fails_over) {
    const struct deployment *first = chain->models[0];
    int64_t longest = first->timeout_ms, gap = 0, retries = first->retries;
    for (size_t i = 0; i < chain->count; i++) {
        const struct deployment *d = chain->models[i];
        longest = looser(longest, d->timeout_ms);
        gap = looser(gap, d->stream_timeout_ms != NONE ? d->stream_timeout_ms : d->timeout_ms);
        bool is_peer = !fails_over || strcmp(d->group, first->group) == 0;
        retries = is_peer ? MAX(retries, d->retries) : retries;
        if (is_peer && (d->timeout_ms != first->timeout_ms || d->retries != first->retries ||
                        d->stream_timeout_ms != first->stream_timeout_ms))
            setting_remark(d->entry, "it shares a workflow, and so its timeouts and retries, with "
                                     "a deployment that has others");
    }
    bool has_others = fails_over && chain->count > 1;
    int64_t total = MIN(MAX(longest, gap) * (has_others ? (int64_t)chain->count : 1), WEEK_MS);
    if (total > USUAL_TOTAL_MS)
        put_new(workflow, "max_total_ms", json_integer(total));
    if (longest != NONE)
        put_new(workflow, "max_attempt_ms", json_integer(longest));
    if (gap != NONE)
        put_new(workflow, "max_stall_ms", json_integer(gap));
    if (has_others && first->timeout_ms != NONE && first->timeout_ms != longest)
        put_new(workflow, "backup_after_ms", json_integer(first->timeout_ms));
    if (first->stream_timeout_ms != NONE && first->stream_timeout_ms != longest) {
        put_new(workflow, "max_ttft_ms", json_integer(first->stream_timeout_ms));
        put_text(workflow, "on_late", has_others ? NULL : "fail");
    }
    if (retries != NONE)
        put_new(workflow, "max_retries", json_integer(retries));
}

static void put_cache(struct import *im, json_t *workflow) {
    struct setting *params = setting_get(im->library, "cache_params");
    struct setting *mode = setting_get(params, "mode"), *cache = setting_get(im->library, "cache");
    if (!value_is_on(cache))
        return;
    if (mode && span_is(span_of(mode->text), "default_off")) {
        setting_remark(cache, "a call cannot ask for pacer's cache; set `cache` on a workflow");
        return;
    }
    int64_t ttl_ms = value_seconds_as_ms(im, setting_get(params, "ttl"));
    const char *ttl = import_format(im, "%.0fs", ttl_ms == NONE ? 60 : ceil((double)ttl_ms / 1000));
    put_new(workflow, "cache", json_pack("{ssss}", "ttl", ttl, "scope", "tenant"));
}

static void place(struct import *im, const char *name, const struct chain *chain, bool has_models) {
    json_t *workflow = json_object();
    if (has_models)
        put_models(workflow, chain);
    put_times(workflow, chain, has_models);
    put_cache(im, workflow);
    if (json_object_size(workflow))
        json_object_set(im->workflows, name, workflow);
    json_decref(workflow);
}

/* `cause` is the setting that gave the name. */
static void place_named(struct import *im, const char *name, const struct group *group,
                        struct setting *cause) {
    struct chain chain = {0};
    if (strcmp(name, "default") == 0 && has_wildcards(im)) {
        struct deployment only = *group->first;
        deployment_place(im, &only, "default");
        setting_remark(cause, "the workflow \"default\" serves the wildcards, so this name has "
                              "one model and no fallback");
        return;
    }
    if (strcmp(name, "default") == 0)
        setting_remark(cause, "in pacer this name also gets the calls for any unknown one");
    follow(im, &chain, name, group, NULL);
    struct setting *larger = fallbacks_in(router_setting(im, "context_window_fallbacks"), name);
    follow_all(im, &chain, larger);
    setting_remark(larger, "these became fallbacks for any failure");
    place(im, name, &chain, true);
}

/* A name that only a wildcard serves needs a group of its own to have fallbacks. */
static void check_sources(struct import *im, struct setting *map) {
    SETTING_EACH(one, map && map->kind == NODE_MAP ? map : NULL) {
        if (strcmp(one->key, "*") == 0 && !has_wildcards(im))
            continue;
        if (strchr(one->key, '*'))
            setting_remark(one, "the names that a wildcard serves get no fallbacks");
        else if (!resolve(im, one->key))
            setting_remark(one, "no model has that name");
    }
}

static void place_aliases(struct import *im, struct setting *map) {
    SETTING_EACH(one, map) {
        const struct group *group = target_of(im, one);
        if (!group || !group_name_is_valid(one->key) || strchr(one->key, '*'))
            setting_refuse(one, group ? "pacer cannot take that name" : "no model has that name");
        else
            place_named(im, one->key, group, one);
    }
}

void workflows_place(struct import *im) {
    static const char *const lists[] = {"fallbacks", "context_window_fallbacks"};
    for (size_t i = 0; i < COUNT(lists); i++) {
        struct setting *all = router_setting(im, lists[i]);
        check_sources(im, all);
        SETTING_EACH(one, all && all->kind == NODE_LIST ? all : NULL)
            check_sources(im, one);
    }
    if (has_wildcards(im))
        setting_remark(router_setting(im, "default_fallbacks"),
                       "the names that a wildcard serves get no fallbacks");
    struct chain wildcards = {0};
    for (const struct group *group = im->groups; group; group = group->next) {
        if (!wildcard_is(span_of(group->name)))
            place_named(im, group->name, group, group->first->entry);
        else if (wildcards.count < COUNT(wildcards.models))
            wildcards.models[wildcards.count++] = group->first;
    }
    for (size_t i = 2; i-- > 0;)
        place_aliases(im, aliases(im, i));
    if (wildcards.count)
        place(im, "default", &wildcards, false);
}
