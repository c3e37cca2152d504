/* Model groups: the deployments that share a model_name, and the calls to it. */
#include <math.h>

#include "app/import/litellm_parts.h"
#include "core/config/provider.h"
#include "core/config/wildcard.h"

/* More would leave a workflow little room for fallbacks. */
enum { UNPOOLED_MAX = CONFIG_CANDIDATES_MAX / 2 };

bool group_name_is_valid(const char *name) {
    struct span text = span_of(name);
    return text_is_identifier(text) && span_trim(text).len == text.len && !strstr(name, "${") &&
           (!strchr(name, '*') || wildcard_is(text));
}

struct group *group_named(struct import *im, const char *name) {
    struct group *group = im->groups;
    while (group && strcmp(group->name, name) != 0)
        group = group->next;
    return group;
}

void group_add(struct import *im, struct deployment *d) {
    struct group *group = group_named(im, d->group);
    if (!group && (group = arena_alloc(&im->memory, sizeof *group))) {
        group->name = d->group;
        *im->end_of_groups = group;
        im->end_of_groups = &group->next;
    }
    if (!group)
        return;
    struct deployment **place = &group->first;
    while (*place && (*place)->order <= d->order)
        place = &(*place)->next;
    d->next = *place;
    *place = d;
    im->deployment_count++;
}

/* As LiteLLM's simple-shuffle: by the first kind of share that any has, among those of the first
 * order. The rest get no weight, and so are asked only when those have failed. */
static void weigh(const struct group *group) {
    size_t kind = SHARE_KINDS;
    double order = group->first->order;
    for (struct deployment *d = group->first; d && d->order == order; d = d->next)
        for (size_t i = 0; i < kind; i++)
            kind = d->shares[i] > 0 ? i : kind;
    for (struct deployment *d = group->first; d && d->order == order; d = d->next) {
        double share = kind == SHARE_KINDS ? 1 : d->shares[kind];
        d->weight = share > 0 ? fmin(fmax(share, 1e-6), 1e9) : 0;
    }
    for (struct deployment *d = group->first; d; d = d->next)
        if (d->order != order)
            setting_remark(setting_get(d->params, "weight"),
                           "deployments of a later order are asked in turn, not by weight");
}

static bool can_pool(const struct deployment *a, const struct deployment *b) {
    return strcmp(a->name, b->name) == 0 && strcmp(a->label, b->label) == 0 &&
           json_equal(a->upstream, b->upstream) && json_equal(a->model, b->model) &&
           a->weight > 0 && b->weight > 0 && a->timeout_ms == b->timeout_ms &&
           a->stream_timeout_ms == b->stream_timeout_ms && a->retries == b->retries &&
           json_array_size(a->accounts) < CONFIG_REPLICAS_MAX;
}

static void weigh_account(const struct deployment *d) {
    if (json_array_size(d->accounts) == 1 && d->weight != 1)
        put_new(json_array_get(d->accounts, 0), "weight", json_real(d->weight));
}

/* Deployments that differ only in their URL and key become one upstream's replicas. */
static void pool(const struct group *group) {
    for (struct deployment *kept = group->first; kept; kept = kept->next) {
        for (struct deployment **other = &kept->next; *other;) {
            if (!can_pool(kept, *other)) {
                other = &(*other)->next;
                continue;
            }
            weigh_account(kept);
            weigh_account(*other);
            json_array_extend(kept->accounts, (*other)->accounts);
            kept->weight += (*other)->weight;
            *other = (*other)->next;
        }
    }
}

static const char *name_member(struct import *im, struct deployment *d) {
    if (!d->upstream_id)
        upstream_place(im, d);
    struct span start = text_clip(span_of(d->group), IDENTIFIER_MAX / 2);
    const char *stem = import_format(im, "%.*s@%s", SPAN_ARG(start), d->upstream_id), *id = stem;
    for (int n = 2; !im->memory.failed && (json_object_get(im->models, id) || group_named(im, id));
         n++)
        id = import_format(im, "%s-%d", stem, n);
    return id;
}

static void place(struct import *im, struct group *group) {
    bool is_wildcard = wildcard_is(span_of(group->name));
    size_t count = 0;
    weigh(group);
    for (struct deployment *d = group->first; d; d = d->next)
        count++;
    if (is_wildcard || count > UNPOOLED_MAX)
        pool(group);
    if (is_wildcard) {
        for (struct deployment *d = group->first->next; d; d = d->next)
            setting_refuse(d->entry, "a wildcard has one upstream, whose replicas may differ only "
                                     "in their URL, key and weight");
        group->first->next = NULL;
    }
    for (struct deployment *d = group->first; d; d = d->next)
        deployment_place(im, d, group->first->next ? name_member(im, d) : group->name);
}

void groups_place(struct import *im) {
    for (struct group *group = im->groups; group; group = group->next)
        place(im, group);
}

/* As wildcard_find will choose. */
static const struct deployment *find_wildcard(const struct import *im, struct span name,
                                              struct span *part) {
    const struct deployment *best = NULL, *maker = NULL;
    for (const struct group *group = im->groups; group; group = group->next) {
        struct span pattern = span_of(group->name), own;
        if (wildcard_fits(pattern, name, &own) && (!best || own.len < part->len)) {
            best = group->first;
            *part = own;
        }
        const char *provider = group->first->provider;
        if (!maker && provider && span_ends(pattern, "/*") &&
            strcmp(group->first->name, "*") == 0 &&
            (span_is(span_of(provider_of_model(name)), provider) ||
             catalogue_match(&im->catalogue, provider, name)))
            maker = group->first;
    }
    *part = best ? *part : name;
    return best ? best : maker;
}

struct group *group_serving(struct import *im, const char *name) {
    if (!name || strchr(name, '*') || !group_name_is_valid(name))
        return NULL;
    if (group_named(im, name))
        return group_named(im, name);
    struct span part = SPAN_NONE;
    const struct deployment *wildcard = find_wildcard(im, span_of(name), &part);
    struct deployment *d = wildcard ? arena_alloc(&im->memory, sizeof *d) : NULL;
    if (!d || im->deployment_count > DEPLOYMENTS_MAX || json_object_get(im->models, name))
        return NULL;
    *d = *wildcard;
    d->group = name;
    d->name = wildcard_fill(span_of(d->name), part, &im->memory);
    if (!text_is_identifier(span_of(d->name)))
        return NULL;
    group_add(im, d);
    deployment_place(im, d, name);
    return group_named(im, name);
}
