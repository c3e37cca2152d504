/* POST /pacer/whatif: replays a period's calls under a change, on a reader thread. */
#include <inttypes.h>

#include "app/admin/query.h"
#include "app/admin/routes.h"
#include "core/config/tree.h"
#include "features/whatif/whatif.h"
#include "lib/base/text.h"

enum {
    REPLAYS_AT_ONCE = 2, /* which leaves readers for the reports */
    REPLAY_MS = 30000,
    CALLS_MAX = 100000, /* the newest; fewer by the factor of more traffic */
    TRAFFIC_MAX = 100,
    LISTED_MAX = 32,
};

/* A replay that was given up holds its place until its thread lets go, which may be after the
 * server has. */
static _Atomic int replays;

struct whatif_handler {
    struct handler handler;
    struct period period;
    struct whatif_change change; /* borrows from the handler's `json` */
    struct whatif_replicas replicas[LISTED_MAX];
    struct span outages[LISTED_MAX];
};

static bool names_variable(const struct node *node) {
    bool found =
        span_contains(span_of(node->key), "${") || span_contains(span_of(node->text), "${");
    for (size_t i = 0; !found && i < node->count; i++)
        found = names_variable(&node->children[i]);
    return found;
}

/* A file may name the environment's variables and other files, and an error would quote them. What
 * names a file inside these sections is left out by the merge. */
static bool check_tree(const struct node *root, struct error *error) {
    static const char *const sections[] = {"upstreams", "models", "workflows",    "tiers",
                                           "tenants",   "spend",  "retry_budget", "limits"};
    if (root->kind != NODE_MAP)
        return FAIL(error, "it must be a map, laid out as the configuration is");
    for (size_t i = 0; i < root->count; i++)
        if (span_index(span_of(root->children[i].key), sections, COUNT(sections)) == NONE)
            return FAIL(
                error,
                "\"%.*s\" cannot be tried; it may have upstreams, models, workflows, tiers, "
                "tenants, spend, retry_budget and limits",
                SPAN_ARG(tree_shown_key(root->children[i].key)));
    return !names_variable(root) || FAIL(error, "it may hold no ${VARIABLE}; write the value");
}

static bool check_patch(struct span patch, struct error *error) {
    struct arena memory = arena_with_limit(16 * MIB);
    struct node root;
    bool is_good = !patch.len ||
                   (tree_parse(patch, "config", &memory, &root, error) && check_tree(&root, error));
    arena_free(&memory);
    return is_good;
}

static void predict(struct whatif_handler *w, struct whatif *whatif, int64_t most_calls) {
    struct buf *out = &w->handler.body;
    struct whatif_result result;
    struct error error;
    if (whatif_predict(whatif, &w->change, &result, &error)) {
        buf_printf(out, "{\"calls_limit\":%" PRId64 ",", most_calls);
        whatif_add_members(out, &result);
        buf_add_text(out, "}\n");
    } else {
        REFUSE(w, CODE_INVALID_REQUEST, "The change cannot be tried: %s.", error.message);
    }
    whatif_result_free(&result);
}

static void replay(struct handler *h) {
    struct whatif_handler *w = (struct whatif_handler *)h;
    struct whatif_query query = {w->period, (int64_t)(CALLS_MAX / MAX(w->change.traffic, 1)),
                                 .cancel = &h->has_ended};
    struct error error;
    if (!check_patch(w->change.patch, &error)) {
        REFUSE(w, CODE_INVALID_REQUEST, "The change cannot be tried: %s.", error.message);
        return;
    }
    struct whatif *whatif = whatif_open(h->db, &query, &error);
    if (whatif)
        predict(w, whatif, query.most_calls);
    else
        REFUSE(w, CODE_INVALID_REQUEST, "Nothing was replayed: %s.", error.message);
    whatif_close(whatif);
}

/* NULL if it is missing or null. */
static json_t *member(const struct whatif_handler *w, const char *name) {
    json_t *value = json_object_get(w->handler.json, name);
    return json_is_null(value) ? NULL : value;
}

static bool read_replicas(struct whatif_handler *w) {
    json_t *all = member(w, "replicas"), *value;
    bool is_good = !all || (json_is_object(all) && json_object_size(all) <= LISTED_MAX);
    const char *name;
    json_object_foreach(all, name, value) {
        json_int_t count = json_integer_value(value);
        if ((is_good = is_good && count >= 1 && count <= CONFIG_REPLICAS_MAX))
            w->replicas[w->change.replica_count++] =
                (struct whatif_replicas){span_of(name), (size_t)count};
    }
    return is_good || REFUSE(w, CODE_INVALID_REQUEST,
                             "replicas must give up to %d upstreams a whole number from 1 to %d.",
                             LISTED_MAX, CONFIG_REPLICAS_MAX);
}

static bool read_outages(struct whatif_handler *w) {
    const json_t *all = member(w, "outages");
    size_t count = w->change.outage_count = json_array_size(all);
    bool is_good = !all || (json_is_array(all) && count <= LISTED_MAX);
    for (size_t i = 0; is_good && i < count; i++)
        is_good =
            text_is_identifier(w->outages[i] = span_of(json_string_value(json_array_get(all, i))));
    return is_good ||
           REFUSE(w, CODE_INVALID_REQUEST, "outages must list up to %d models.", LISTED_MAX);
}

static bool read_change(struct whatif_handler *w) {
    static const char *const names[] = {"config", "traffic", "replicas", "outages"};
    if (!query_read_body(&w->handler, names, COUNT(names)))
        return false;
    const json_t *config = member(w, "config"), *traffic = member(w, "traffic");
    struct span patch = span_of(json_string_value(config));
    w->change = (struct whatif_change){.patch = span_trim(patch).len ? patch : SPAN_NONE,
                                       .traffic = traffic ? json_number_value(traffic) : 1,
                                       .replicas = w->replicas,
                                       .outages = w->outages};
    if (config && !patch.at)
        return REFUSE(w, CODE_INVALID_REQUEST, "config must be a string that holds YAML.");
    if (w->change.traffic <= 0 || w->change.traffic > TRAFFIC_MAX)
        return REFUSE(w, CODE_INVALID_REQUEST, "traffic must be a factor above 0 and up to %d.",
                      TRAFFIC_MAX);
    return read_replicas(w) && read_outages(w);
}

static void leave_place(struct handler *h) {
    (void)h;
    replays--;
}

static bool serve_whatif(struct handler *h) {
    static const char *const names[] = {"since", "from", "to"};
    struct whatif_handler *w = (struct whatif_handler *)h;
    if (!query_expect(h, names, COUNT(names)) || !query_period(h, US_PER_DAY, &w->period) ||
        !read_change(w))
        return false;
    h->on_free = leave_place;
    if (replays++ < REPLAYS_AT_ONCE)
        return handler_read_within(h, replay, REPLAY_MS);
    h->retry_after_s = 1;
    return REFUSE(w, CODE_OVERLOADED, "%d replays are under way. Try again shortly.",
                  REPLAYS_AT_ONCE);
}

const struct route whatif_routes[] = {
    {"POST", "/pacer/whatif", ACCESS_ADMIN, serve_whatif, .size = sizeof(struct whatif_handler)},
    {0},
};
