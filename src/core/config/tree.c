#include "core/config/tree.h"

#include <stdlib.h>
#include <yaml.h>

#include "core/config/source.h"
#include "lib/base/text.h"

enum { DEPTH_MAX = 32, ANCHORS_MAX = 1024, BYTES_PER_WEIGHT = 24 };
/* A node takes two bytes or more, so only aliases can take a file of 4 MiB past this. */
#define WEIGHT_MAX (2 * MIB)
#define TEXT_LIMIT (16 * MIB)

struct anchor {
    const char *name;
    struct node node;
};

struct parser {
    yaml_parser_t yaml;
    yaml_event_t event; /* the current one */
    struct span text;
    const char *file;
    struct arena *memory;
    struct error *error;
    struct anchor *anchors;
    size_t anchor_count;
    size_t weight; /* of all that was read so far */
    bool lets_keys_repeat;
};

#define FAIL_AT(p, line, ...)                                                                      \
    (error_format((p)->error, __VA_ARGS__),                                                        \
     FAIL((p)->error, "%s:%d: %s", (p)->file, (line), (p)->error->message))

static int current_line(const struct parser *p) {
    return (int)p->event.start_mark.line + 1;
}

static bool fail_too_large(struct parser *p) {
    return FAIL_AT(p, current_line(p), "the file is too large%s",
                   p->anchor_count ? ", with its aliases written out" : " to hold in memory");
}

static struct span line_of(struct span text, int line) {
    while (--line > 0)
        span_cut(&text, '\n');
    return span_cut(&text, '\n');
}

static bool is_indented_with_tab(struct span line) {
    while (span_starts(line, " "))
        line = span_after(line, 1);
    return span_starts(line, "\t");
}

static bool fail_syntax(struct parser *p) {
    const yaml_parser_t *yaml = &p->yaml;
    int line = yaml->error == YAML_READER_ERROR ? source_line_at(p->text, yaml->problem_offset)
                                                : (int)yaml->problem_mark.line + 1;
    if (!yaml->problem)
        return FAIL(p->error, "out of memory");
    if (yaml->error == YAML_SCANNER_ERROR && is_indented_with_tab(line_of(p->text, line)))
        return FAIL_AT(p, line, "YAML does not allow a tab in indentation; use spaces");
    if (span_starts(line_of(p->text, line), "```"))
        return FAIL_AT(p, line, "this is a Markdown fence; remove the ``` lines");
    for (int suspect = MAX(line - 1, 1); suspect <= line; suspect++) /* libyaml notices it late */
        if (source_has_odd_space(line_of(p->text, suspect)))
            return FAIL_AT(p, suspect, "not valid YAML (%s), and " ODD_SPACE_ADVICE, yaml->problem);
    if (yaml->context)
        return FAIL_AT(p, line, "not valid YAML: %s (%s that starts on line %zu)", yaml->problem,
                       yaml->context, yaml->context_mark.line + 1);
    return FAIL_AT(p, line, "not valid YAML: %s", yaml->problem);
}

static bool advance(struct parser *p) {
    yaml_event_delete(&p->event);
    return yaml_parser_parse(&p->yaml, &p->event) || fail_syntax(p);
}

static bool check_tag(struct parser *p, const yaml_char_t *tag) {
    static const char *const harmless[] = {
        YAML_STR_TAG, YAML_INT_TAG, YAML_FLOAT_TAG,           YAML_BOOL_TAG,
        YAML_SEQ_TAG, YAML_MAP_TAG, "tag:yaml.org,2002:merge"};
    return !tag || span_index(span_of((const char *)tag), harmless, COUNT(harmless)) != NONE ||
           FAIL_AT(p, current_line(p),
                   "YAML tags are not supported; quote text that starts with !");
}

static bool read_scalar(struct parser *p, struct node *node) {
    static const char *const nulls[] = {"~", "null", "Null", "NULL"};
    char *value = (char *)p->event.data.scalar.value;
    struct span text = {value, source_unmask(value, p->event.data.scalar.length)};
    if (memchr(text.at, '\0', text.len))
        return FAIL_AT(p, node->line, "text cannot hold a NUL character");
    bool plain = p->event.data.scalar.plain_implicit;
    node->kind = NODE_SCALAR;
    node->plain = plain;
    if (plain && text.len == 0)
        node->kind = NODE_EMPTY;
    else if (plain && span_index(text, nulls, COUNT(nulls)) != NONE)
        node->kind = NODE_NULL;
    p->weight += text.len / BYTES_PER_WEIGHT;
    node->text = arena_copy(p->memory, text).at;
    return node->text || fail_too_large(p);
}

static bool read_alias(struct parser *p, struct node *node) {
    struct spelling spelling = {.word = span_of((const char *)p->event.data.alias.anchor)};
    for (size_t i = p->anchor_count; i-- > 0;) {
        if (span_is(spelling.word, p->anchors[i].name)) {
            *node = p->anchors[i].node;
            node->line = current_line(p);
            p->weight += node->weight;
            return p->weight <= WEIGHT_MAX || fail_too_large(p);
        }
    }
    for (size_t i = 0; i < p->anchor_count; i++)
        spelling_offer(&spelling, p->anchors[i].name);
    if (spelling.best)
        return FAIL_AT(p, node->line, "unknown alias; did you mean *%s?", spelling.best);
    return FAIL_AT(p, node->line,
                   "unknown alias: no anchor (&name) of that name is complete above it");
}

static bool is_merge(const struct node *child) {
    return strcmp(child->key, "<<") == 0;
}

/* Appends what a "<<" brings in. Earlier entries win over later ones. */
static bool add_merged(struct parser *p, struct buf *children, struct node merge) {
    bool several = merge.kind == NODE_LIST;
    for (size_t i = 0; i < (several ? merge.count : 1); i++) {
        const struct node *map = several ? &merge.children[i] : &merge;
        if (map->kind != NODE_MAP && !node_is_blank(map))
            return FAIL_AT(p, merge.line, "<< takes a map, or a list of maps");
        for (size_t j = 0; j < map->count; j++)
            if (!map->children[j].is_replaced)
                buf_add(children, (struct span){(const char *)&map->children[j], sizeof *map});
    }
    return !children->failed || fail_too_large(p);
}

static int by_key_then_place(const void *left, const void *right, void *nodes) {
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    int order = strcmp(((struct node *)nodes)[a].key, ((struct node *)nodes)[b].key);
    return order ? order : COMPARE(a, b);
}

/* Refuses a repeat among the map's `own` keys, and takes the key from merged entries that lose. */
static bool mark_repeats(struct parser *p, struct node *nodes, size_t count, size_t own) {
    size_t *order = arena_array(p->memory, count, sizeof *order);
    if (!order)
        return fail_too_large(p);
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof *order, by_key_then_place, nodes);
    for (size_t i = 1, first = 0; i < count; i++) {
        struct node *node = &nodes[order[i]], *winner = &nodes[order[first]];
        bool repeats = strcmp(node->key, winner->key) == 0;
        if (repeats && order[i] >= own) {
            node->key = NULL;
            continue;
        }
        if (repeats && !p->lets_keys_repeat)
            return FAIL_AT(p, node->line, "repeated key \"%.*s\" (first on line %d)",
                           SPAN_ARG(tree_shown_key(node->key)), winner->line);
        winner->is_replaced = repeats;
        first = i;
    }
    return true;
}

static struct node *nodes_of(struct buf *children) {
    return (struct node *)(void *)children->data;
}

static bool settle_keys(struct parser *p, struct buf *children) {
    size_t own = children->len / sizeof(struct node), kept = 0;
    for (size_t i = 0; i < own; i++)
        if (is_merge(&nodes_of(children)[i]) && !add_merged(p, children, nodes_of(children)[i]))
            return false;
    struct node *nodes = nodes_of(children);
    size_t count = children->len / sizeof *nodes;
    if (!mark_repeats(p, nodes, count, own))
        return false;
    for (size_t i = 0; i < count; i++)
        if (nodes[i].key && !is_merge(&nodes[i]))
            nodes[kept++] = nodes[i];
    children->len = kept * sizeof *nodes;
    return true;
}

static bool read_node(struct parser *p, struct node *node, int depth);

static bool read_entry(struct parser *p, struct node *child, int depth) {
    struct node key;
    if (!read_node(p, &key, depth))
        return false;
    if (!key.text)
        return FAIL_AT(p, key.line, "a key must be text, not a list or a map");
    if (!advance(p) || !read_node(p, child, depth))
        return false;
    child->key = key.text;
    child->line = key.line;
    return true;
}

static bool read_children(struct parser *p, bool is_map, struct buf *children, int depth) {
    while (advance(p)) {
        if (p->event.type == YAML_MAPPING_END_EVENT || p->event.type == YAML_SEQUENCE_END_EVENT)
            return !is_map || settle_keys(p, children);
        struct node child;
        if (!(is_map ? read_entry(p, &child, depth) : read_node(p, &child, depth)))
            return false;
        buf_add(children, (struct span){(const char *)&child, sizeof child});
        if (children->failed)
            return fail_too_large(p);
    }
    return false;
}

static bool read_collection(struct parser *p, struct node *node, int depth) {
    if (depth == DEPTH_MAX)
        return FAIL_AT(p, node->line, "lists and maps are nested more than %d deep", DEPTH_MAX);
    node->kind = p->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    struct buf children = buf_with_limit(WEIGHT_MAX * sizeof *node);
    bool ok = read_children(p, node->kind == NODE_MAP, &children, depth + 1);
    if (ok) {
        node->children = (const void *)arena_copy(p->memory, buf_span(&children)).at;
        node->count = children.len / sizeof *node;
        ok = node->children || fail_too_large(p);
    }
    buf_free(&children);
    return ok;
}

/* Reads the node that the current event starts, up to and including its last event. */
static bool read_node(struct parser *p, struct node *node, int depth) {
    *node = (struct node){.line = current_line(p)};
    if (p->event.type == YAML_ALIAS_EVENT)
        return read_alias(p, node);
    /* The events of scalars, lists and maps all start with these two. */
    yaml_char_t *anchor = p->event.data.scalar.anchor, *tag = p->event.data.scalar.tag;
    const char *name = arena_copy(p->memory, span_of((const char *)anchor)).at;
    size_t weight_before = p->weight++;
    if (p->weight > WEIGHT_MAX || p->memory->failed)
        return fail_too_large(p);
    bool is_scalar = p->event.type == YAML_SCALAR_EVENT;
    if (!check_tag(p, tag) || !(is_scalar ? read_scalar(p, node) : read_collection(p, node, depth)))
        return false;
    node->weight = p->weight - weight_before;
    if (name && p->anchor_count == ANCHORS_MAX)
        return FAIL_AT(p, node->line, "a file may have at most %d anchors", ANCHORS_MAX);
    if (name)
        p->anchors[p->anchor_count++] = (struct anchor){name, *node};
    return true;
}

/* An empty document, such as a stray "---" leaves, does not count. */
static bool read_documents(struct parser *p, struct node *root) {
    while (advance(p)) {
        if (p->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (p->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        int line = current_line(p);
        struct node document;
        if (!advance(p) || !read_node(p, &document, 0))
            return false;
        if (node_is_blank(&document))
            continue;
        if (!node_is_blank(root))
            return FAIL_AT(p, line, "a second YAML document starts here; keep to one");
        *root = document;
    }
    return false;
}

static bool parse_prepared(struct parser *p, struct node *root) {
    p->anchors = arena_array(p->memory, ANCHORS_MAX, sizeof *p->anchors);
    if (!p->anchors || !yaml_parser_initialize(&p->yaml))
        return FAIL(p->error, "out of memory");
    yaml_parser_set_input_string(&p->yaml, (const unsigned char *)p->text.at, p->text.len);
    bool ok = read_documents(p, root);
    yaml_event_delete(&p->event);
    yaml_parser_delete(&p->yaml);
    return ok;
}

static bool parse(struct parser *p, struct span bytes, struct node *root) {
    *root = (struct node){.line = 1};
    struct buf text = buf_with_limit(TEXT_LIMIT);
    bool ok = source_prepare(bytes, p->file, &text, p->error);
    p->text = buf_span(&text);
    ok = ok && parse_prepared(p, root);
    buf_free(&text);
    return ok;
}

bool tree_parse(struct span bytes, const char *file, struct arena *memory, struct node *root,
                struct error *error) {
    return parse(&(struct parser){.file = file, .memory = memory, .error = error}, bytes, root);
}

bool tree_parse_loosely(struct span bytes, const char *file, struct arena *memory,
                        struct node *root, struct error *error) {
    struct parser p = {.file = file, .memory = memory, .error = error, .lets_keys_repeat = true};
    return parse(&p, bytes, root);
}

const struct node *tree_get(const struct node *map, const char *key) {
    for (size_t i = 0; map && map->kind == NODE_MAP && i < map->count; i++)
        if (strcmp(map->children[i].key, key) == 0)
            return &map->children[i];
    return NULL;
}

struct node tree_with(struct arena *memory, const struct node *map, struct node child) {
    struct node copy = *map;
    struct node *children = arena_array(memory, map->count + 1, sizeof *children);
    if (!children || (map->kind != NODE_MAP && !node_is_blank(map)))
        return copy;
    for (size_t i = 0; i < map->count; i++)
        children[i] = map->children[i];
    const struct node *old = tree_get(map, child.key);
    children[old ? (size_t)(old - map->children) : copy.count++] = child;
    copy.kind = NODE_MAP;
    copy.children = children;
    return copy;
}

struct span tree_shown_key(const char *key) {
    return text_clip((struct span){key, strcspn(key, ":= ")}, 64);
}
