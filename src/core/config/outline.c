#include "core/config/outline.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/config/keys.h"
#include "core/config/source.h"
#include "lib/net/io/url.h"

#define TEXT_LIMIT (16 * MIB)
#define DIGEST_MARK "sha256:"
#define NO_FILE "any_workflow"

enum treatment { KEEP, DROP, DIGEST, DIGEST_SCHEMA, HOST_ONLY };

/* Secrets live at the top and in upstreams, so a key that is added there is left out until it is
 * listed here. */
static const char *const top_keys[] = {"catalogue", "upstreams", "models",       "tiers", "tenants",
                                       "workflows", "spend",     "retry_budget", "limits"};
static const char *const upstream_keys[] = {"kind",
                                            "provider",
                                            "routes",
                                            "connect_timeout_ms",
                                            "forward_auth",
                                            "breaker",
                                            "concurrency",
                                            "requests_per_minute",
                                            "tokens_per_minute",
                                            "replicas",
                                            "weight",
                                            "region",
                                            "failures",
                                            "cooldown"};
/* In models and workflows: what names a file or a webhook; and text, of which only a change counts.
 */
static const char *const dropped_keys[] = {"tokenizer", "notify", "messages"};
static const char *const text_keys[] = {"instructions", "text", "regex", "not_regex", "rubric"};

static bool is_among(const char *key, const char *const *names, size_t count) {
    return span_index(span_of(key), names, count) != NONE;
}

/* `top` is the key at the top that leads to this one. Those at depth 1 are names. */
static enum treatment treatment_of(const char *top, int depth, const char *key) {
    if (depth == 0)
        return is_among(key, top_keys, COUNT(top_keys)) || !section_key(&config_section, key)
                   ? KEEP
                   : DROP;
    if (!key || depth == 1)
        return KEEP;
    if (strcmp(top, "upstreams") == 0) {
        if (strcmp(key, "url") == 0)
            return HOST_ONLY;
        const struct section *section = section_key(&config_section, top)->section;
        bool is_wrong = depth == 2 && !section_key(section, key);
        return is_wrong || is_among(key, upstream_keys, COUNT(upstream_keys)) ? KEEP : DROP;
    }
    if (strcmp(key, "schema") == 0)
        return DIGEST_SCHEMA;
    return is_among(key, dropped_keys, COUNT(dropped_keys)) ? DROP
           : is_among(key, text_keys, COUNT(text_keys))     ? DIGEST
                                                            : KEEP;
}

/* As it is written, where a variable is not set. */
static void add_expanded(struct buf *out, const char *text) {
    size_t len = out->len;
    if (source_expand(span_of(text), out, &(struct error){0}))
        return;
    out->len = len;
    buf_add_text(out, text);
}

static void add_content(struct buf *out, const struct node *node) {
    buf_printf(out, "%zu:%s:", node->count, node->key ? node->key : "");
    add_expanded(out, node->text ? node->text : "");
    for (size_t i = 0; i < node->count; i++)
        add_content(out, &node->children[i]);
}

static struct node with_text(struct arena *memory, const struct node *node, struct buf *text) {
    struct node made = {NODE_SCALAR, node->line, node->flag, node->key,
                        .text = arena_copy(memory, buf_span(text)).at};
    memory->failed |= text->failed;
    buf_free(text);
    return made;
}

static struct node digest_of(struct arena *memory, const struct node *node) {
    struct buf text = buf_with_limit(TEXT_LIMIT);
    struct digest digest = {0};
    char hex[DIGEST_HEX_SIZE];
    add_content(&text, node);
    memory->failed |= text.failed || !digest_bytes(buf_span(&text), &digest);
    buf_clear(&text);
    buf_printf(&text, DIGEST_MARK "%.16s", digest_hex(&digest, hex).at);
    return with_text(memory, node, &text);
}

static bool is_digest(const struct node *node) {
    return node && span_starts(span_of(node->text), DIGEST_MARK);
}

static struct node digest_of_schema(struct arena *memory, const struct node *node) {
    if (node->kind != NODE_MAP || is_digest(tree_get(node, "title")))
        return *node;
    struct node title = digest_of(memory, node);
    title.key = "title";
    return tree_with(memory, &(struct node){NODE_MAP, node->line, .key = node->key}, title);
}

/* With the host, these tell the kind of server. */
static const char *telling_path(struct span path) {
    return span_starts(path, "/anthropic")                                     ? "/anthropic"
           : span_contains(path, "/openai") || span_contains(path, "/openapi") ? "/openai"
                                                                               : "";
}

/* `place` keeps two replicas apart. A variable in the path need not be set. */
static struct node host_of(struct arena *memory, const struct node *node, size_t place) {
    struct buf written = buf_with_limit(TEXT_LIMIT), text = written;
    struct url url;
    add_expanded(&written, node->text);
    if (url_parse(span_trim(buf_span(&written)), &url, &(struct error){0}))
        buf_printf(&text, "%s://%.*s%s/%zu", url.tls ? "https" : "http", SPAN_ARG(url.authority),
                   telling_path(url.path), place + 1);
    buf_free(&written);
    return text.len ? with_text(memory, node, &text) : *node;
}

static struct node outline_of(struct arena *memory, const struct node *node, const char *top,
                              int depth, enum treatment treatment, size_t place) {
    if (node_is_blank(node) || (treatment == DIGEST && is_digest(node)))
        return *node;
    if (treatment == DIGEST || treatment == DIGEST_SCHEMA)
        return (treatment == DIGEST ? digest_of : digest_of_schema)(memory, node);
    if (node->kind == NODE_SCALAR)
        return treatment == HOST_ONLY ? host_of(memory, node, place) : *node;
    struct node made = *node, *children = arena_array(memory, node->count + 1, sizeof *children);
    made.children = children;
    made.count = 0;
    for (size_t i = 0; children && i < node->count; i++) {
        const struct node *child = &node->children[i];
        enum treatment next =
            node->kind == NODE_LIST ? treatment : treatment_of(top, depth, child->key);
        if (next != DROP)
            children[made.count++] = outline_of(memory, child, depth ? top : child->key, depth + 1,
                                                next, node->kind == NODE_LIST ? i : 0);
    }
    return made;
}

struct node outline_tree(struct arena *memory, const struct node *root) {
    return root->kind == NODE_MAP ? outline_of(memory, root, NULL, 0, KEEP, 0) : *root;
}

/* Every scalar is a string, which the reader takes for any type. */
static json_t *json_of_scalar(const char *text) {
    struct buf expanded = buf_with_limit(TEXT_LIMIT), escaped = expanded;
    add_expanded(&expanded, text);
    for (struct span rest = buf_span(&expanded); rest.len; rest = span_after(rest, 1)) {
        buf_add_text(&escaped, span_starts(rest, "${") ? "$" : "");
        buf_add_char(&escaped, rest.at[0]);
    }
    json_t *json = expanded.failed || escaped.failed ? NULL : json_string(buf_text(&escaped));
    buf_free(&expanded);
    buf_free(&escaped);
    return json;
}

static json_t *json_of(const struct node *node) {
    if (node_is_blank(node))
        return json_null();
    if (node->kind == NODE_SCALAR)
        return json_of_scalar(node->text);
    json_t *json = node->kind == NODE_MAP ? json_object() : json_array();
    for (size_t i = 0; json && i < node->count; i++) {
        const struct node *child = &node->children[i];
        if ((node->kind == NODE_MAP ? json_object_set_new(json, child->key, json_of(child))
                                    : json_array_append_new(json, json_of(child))) != 0) {
            json_decref(json);
            return NULL;
        }
    }
    return json;
}

const char *outline_text(struct arena *memory, const struct node *outline,
                         const struct config *config) {
    json_t *json = json_of(outline);
    char *catalogue = config->catalogue_file ? realpath(config->catalogue_file, NULL) : NULL;
    bool is_whole =
        (!config->any_workflow || json_object_set_new(json, NO_FILE, json_true()) == 0) &&
        (!catalogue || json_object_set_new(json, "catalogue", json_string(catalogue)) == 0);
    free(catalogue);
    char *text = is_whole ? json_dumps(json, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    const char *kept = arena_copy(memory, span_of(text)).at;
    free(text);
    json_decref(json);
    return kept;
}

static bool merge(json_t *into, json_t *patch) {
    const char *key;
    json_t *value;
    bool is_whole = true;
    json_object_foreach(patch, key, value) {
        json_t *old = json_object_get(into, key);
        if (json_is_null(value))
            json_object_del(into, key);
        else if (json_is_object(old) && json_is_object(value))
            is_whole &= merge(old, value);
        else if (json_is_array(old) && json_is_array(value) && strcmp(key, "rules") == 0)
            is_whole &= json_array_extend(old, value) == 0;
        else
            is_whole &= json_object_set(into, key, value) == 0;
    }
    return is_whole;
}

bool outline_merge(json_t *outline, struct span yaml, struct error *error) {
    struct arena memory = arena_with_limit(TEXT_LIMIT);
    struct node root;
    bool is_merged = tree_parse(yaml, "the change", &memory, &root, error);
    if (is_merged) {
        root = outline_tree(&memory, &root);
        json_t *patch = memory.failed ? NULL : json_of(&root);
        is_merged = (patch && merge(outline, patch)) || FAIL(error, "out of memory");
        json_decref(patch);
    }
    arena_free(&memory);
    return is_merged;
}

bool outline_set_replicas(json_t *outline, struct span name, size_t count) {
    json_t *upstream = json_object_getn(json_object_get(outline, "upstreams"), name.at, name.len);
    bool has_urls = json_object_get(upstream, "url") && !json_object_get(upstream, "replicas");
    const char *key = has_urls ? "url" : "replicas";
    json_t *old = json_object_get(upstream, key), *all = json_array();
    for (size_t i = 0; i < count; i++) { /* loading numbers the URLs that repeat */
        json_t *like = json_array_size(old) ? json_array_get(old, i % json_array_size(old)) : old;
        json_array_append_new(all, like ? json_incref(like) : json_pack("{ss}", "weight", "1"));
    }
    bool is_whole = json_array_size(all) == count;
    return json_object_set_new(upstream, key, all) == 0 && is_whole;
}

struct config *outline_load(json_t *outline, struct error *error) {
    json_t *keys = json_copy(outline);
    bool has_file = json_object_del(keys, NO_FILE) != 0;
    char *text =
        json_dumps(keys, JSON_COMPACT | JSON_ENSURE_ASCII); /* YAML takes fewer as they are */
    struct config_flags flags = {.file = "outline", .workers = NONE, .as_outline = true};
    struct config *config =
        text ? config_parse(span_of(text), &flags, error) : FAIL_NULL(error, "out of memory");
    if (config)
        config->any_workflow = !has_file;
    free(text);
    json_decref(keys);
    return config;
}
