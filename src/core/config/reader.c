/* The half of the reader that walks maps and lists. */
#include "core/config/reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "core/config/config.h"
#include "core/config/source.h"
#include "lib/base/text.h"

void reader_report(struct reader *reader, const struct node *node, const char *format, ...) {
    struct error cause;
    va_list arguments;
    va_start(arguments, format);
    error_vformat(&cause, format, arguments);
    va_end(arguments);
    if (node->flag)
        error_format(reader->error, "%s: %s", node->flag, cause.message);
    else
        error_format(reader->error, "%s:%d: %s%s%s", reader->file ? reader->file : "defaults",
                     MAX(node->line, 1), buf_text(&reader->path), reader->path.len ? ": " : "",
                     cause.message);
}

size_t reader_enter(struct reader *reader, const char *key) {
    size_t len = reader->path.len;
    /* A URL can end up where a name belongs, and its path or query may be a secret. */
    struct span shown =
        strstr(key, "://") ? SPAN("(a URL)") : (struct span){key, strcspn(key, "?")};
    buf_printf(&reader->path, "%s%.*s", len ? "." : "", SPAN_ARG(text_clip(shown, 80)));
    return len;
}

size_t reader_enter_position(struct reader *reader, size_t index) {
    char position[24];
    snprintf(position, sizeof position, "%zu", index + 1);
    return reader_enter(reader, position);
}

bool reader_expect_map(struct reader *reader, const struct node *node) {
    if (source_has_odd_space(span_of(node->text)))
        return REFUSE(reader, node, "expected a map, and " ODD_SPACE_ADVICE);
    return node_is_blank(node) || node->kind == NODE_MAP ||
           REFUSE(reader, node, "expected a map of \"key: value\" lines, not %s",
                  node->kind == NODE_LIST ? "a list" : "a single value");
}

/* Refuses a list or map whose `count` is outside the key's range. */
static bool check_length(struct reader *reader, const struct key *key, const struct node *node,
                         size_t count) {
    if ((int64_t)count < key->min)
        return REFUSE(reader, node, "the list cannot be empty");
    return (int64_t)count <= key->max ||
           REFUSE(reader, node, "at most %" PRId64 " entries fit, not %zu", key->max, count);
}

void key_store_list(const struct key *key, void *field, const void *items, size_t count) {
    INVARIANT(key->size == sizeof items + sizeof count);
    memcpy(field, &items, sizeof items);
    memcpy((char *)field + sizeof items, &count, sizeof count);
}

struct node node_as_list(const struct node *node) {
    return node->kind == NODE_LIST ? *node : (struct node){.children = node, .count = 1};
}

static bool read_choices(struct reader *reader, const struct key *key, const struct node *node,
                         unsigned *bits) {
    struct node list = node_as_list(node);
    for (size_t i = 0; i < list.count; i++) {
        int position;
        if (!read_choice(reader, key, &list.children[i], &position))
            return false;
        *bits |= 1U << position;
    }
    return check_length(reader, key, node, list.count);
}

static bool read_item(struct reader *reader, const struct key *key, const struct node *node,
                      void *field) {
    return key->type == KEY_REFERENCE || key->type == KEY_REFERENCES
               ? read_reference(reader, key, node, field)
               : read_text(reader, key, node, field);
}

static bool read_list(struct reader *reader, const struct key *key, const struct node *node,
                      char *field) {
    struct node list = node_as_list(node);
    if (!check_length(reader, key, node, list.count))
        return false;
    const void **items = arena_array(reader->memory, list.count, sizeof *items);
    if (!items)
        return REFUSE_FULL(reader, node);
    for (size_t i = 0; i < list.count; i++) {
        if (!read_item(reader, key, &list.children[i], &items[i]))
            return false;
        for (size_t j = 0; j < i && key->type != KEY_ARGUMENTS; j++)
            if (key->type == KEY_TEXTS ? strcmp(items[i], items[j]) == 0 : items[i] == items[j])
                return REFUSE(reader, &list.children[i], "entry %zu repeats entry %zu", i + 1,
                              j + 1);
    }
    key_store_list(key, field, items, list.count);
    return true;
}

bool read_sections(struct reader *reader, const struct key *key, const struct node *node,
                   void *field, const char *needs,
                   bool (*check)(struct reader *reader, const struct node *map, void *items,
                                 size_t index)) {
    if (node_is_blank(node))
        return true;
    struct node list = node_as_list(node);
    if (!check_length(reader, key, node, list.count))
        return false;
    char *items = arena_array(reader->memory, list.count, key->section->size);
    if (!items)
        return REFUSE_FULL(reader, node);
    for (size_t i = 0; i < list.count; i++) {
        const struct node *map = &list.children[i];
        size_t outside = reader_enter_position(reader, i);
        if (node_is_blank(map))
            return REFUSE(reader, map, "%s", needs);
        if (!read_section(reader, key->section, map, items + i * key->section->size) ||
            (check && !check(reader, map, items, i)))
            return false;
        reader->path.len = outside;
    }
    key_store_list(key, field, items, list.count);
    return true;
}

static bool read_header(struct reader *reader, const struct key *key, const struct node *node,
                        struct header_setting *header) {
    if (!header_check_name(span_of(node->key), reader->error))
        return REFUSE(reader, node, "%s", reader->error->message);
    header->name = arena_copy(reader->memory, span_of(node->key)).at;
    if (!header->name)
        return REFUSE_FULL(reader, node);
    if (node_is_blank(node)) /* the name is not shown: it may be the tail of a value with a comma */
        return REFUSE(reader, node, "a header has no value; quote a value that holds a comma");
    size_t outside = reader_enter(reader, node->key);
    bool ok = read_text(reader, key, node, &header->value);
    reader->path.len = outside;
    return ok;
}

static bool read_headers(struct reader *reader, const struct key *key, const struct node *map,
                         char *field) {
    if (!reader_expect_map(reader, map) || !check_length(reader, key, map, map->count))
        return false;
    struct header_setting *headers = arena_array(reader->memory, map->count, sizeof *headers);
    if (!headers)
        return REFUSE_FULL(reader, map);
    for (size_t i = 0; i < map->count; i++) {
        const struct node *node = &map->children[i];
        if (!read_header(reader, key, node, &headers[i]))
            return false;
        for (size_t j = 0; j < i; j++)
            if (span_is_nocase(span_of(node->key), headers[j].name))
                return REFUSE(reader, node, "repeated header \"%s\"", node->key);
    }
    key_store_list(key, field, headers, map->count);
    return true;
}

static bool check_name(struct reader *reader, const struct key *key, const struct node *node) {
    struct span name = span_of(node->key);
    if (!text_is_identifier(name) || span_trim(name).len != name.len)
        return REFUSE(
            reader, node,
            "a name must have 1 to %d bytes, with no control character and no space at either end",
            IDENTIFIER_MAX);
    if (span_contains(name, "${"))
        return REFUSE(reader, node, "variables work in values, not in names");
    if (node->kind != NODE_MAP && !node_is_blank(node) && section_key(key->section, node->key))
        return REFUSE(reader, node, "\"%s\" is a key of one %s; indent it under that %s's name",
                      node->key, collection_nouns[key->collection],
                      collection_nouns[key->collection]);
    return true;
}

static bool read_collection(struct reader *reader, const struct key *key, const struct node *map,
                            char *field) {
    if (!reader_expect_map(reader, map) || !check_length(reader, key, map, map->count))
        return false;
    struct names *names = &reader->collections[key->collection];
    if (!names_reserve(names, reader->memory, map->count, key->section->size))
        return REFUSE_FULL(reader, map);
    for (size_t i = 0; i < map->count; i++) {
        const struct node *node = &map->children[i];
        if (!check_name(reader, key, node))
            return false;
        const char *name = arena_copy(reader->memory, span_of(node->key)).at;
        if (!name)
            return REFUSE_FULL(reader, node);
        void *item = names_add(names, name);
        key_store_list(key, field, names->items, names->count); /* for a failure to free */
        size_t outside = reader_enter(reader, name);
        if (!read_section(reader, key->section, node, item))
            return false;
        reader->path.len = outside;
    }
    return true;
}

static bool read_value(struct reader *reader, const struct key *key, const struct node *node,
                       void *field) {
    switch (key->type) {
    case KEY_COUNT:
    case KEY_DURATION:
    case KEY_SIZE:
    case KEY_DECIMAL:
    case KEY_SHARE:
        return read_number(reader, key, node, field);
    case KEY_SWITCH:
        return read_switch(reader, node, field);
    case KEY_CHOICE:
        return read_choice(reader, key, node, field);
    case KEY_CHOICES:
        return read_choices(reader, key, node, field);
    case KEY_TEXT:
    case KEY_PATH:
    case KEY_REFERENCE:
        return read_item(reader, key, node, field);
    case KEY_TEXTS:
    case KEY_ARGUMENTS:
    case KEY_REFERENCES:
        return read_list(reader, key, node, field);
    case KEY_HEADERS:
        return read_headers(reader, key, node, field);
    case KEY_SECTION:
        return read_section(reader, key->section, node, field);
    case KEY_COLLECTION:
        return read_collection(reader, key, node, field);
    case KEY_CUSTOM:
        return key->read(reader, key, node, field);
    }
    return false;
}

static void unset(const struct key *key, void *field) {
    memset(field, 0, key->size);
    if (key->type == KEY_COUNT || key->type == KEY_DURATION || key->type == KEY_SIZE)
        *(int64_t *)field = NONE;
    else if (key->type == KEY_DECIMAL || key->type == KEY_SHARE)
        *(double *)field = NAN;
    else if (key->type == KEY_CHOICE)
        *(int *)field = NONE;
}

/* A section that was left out needs none of its keys. */
static bool is_left_out(const struct node *map) {
    return !map->key && map->kind != NODE_MAP;
}

bool read_key(struct reader *reader, const struct key *key, const struct node *map, void *target) {
    char *field = (char *)target + key->offset;
    unset(key, field);
    const struct node *node = tree_get(map, key->name);
    struct node fallback = {.kind = key->fallback ? NODE_SCALAR : NODE_NULL, .text = key->fallback};
    if (!node || node->kind == NODE_NULL || (key->type == KEY_SECTION && node_is_blank(node))) {
        if (key->required && !is_left_out(map))
            return REFUSE(reader, map, "the key \"%s\" is missing", key->name);
        if (!key->fallback && key->type != KEY_SECTION)
            return true;
        node = &fallback;
    }
    size_t outside = reader_enter(reader, key->name);
    bool ok = read_value(reader, key, node, field);
    reader->path.len = outside;
    return ok;
}

static bool refuse_unknown(struct reader *reader, const struct section *section,
                           const struct node *node) {
    if (source_has_odd_space(span_of(node->key)))
        return REFUSE(reader, node, "unknown key: " ODD_SPACE_ADVICE);
    struct span name = tree_shown_key(node->key);
    struct spelling spelling = {.word = name};
    for (; section; section = section->included)
        for (size_t i = 0; i < section->key_count; i++)
            spelling_offer(&spelling, section->keys[i].name);
    if (spelling.best && span_is(name, spelling.best))
        return REFUSE(reader, node, "write a colon and a space after \"%s\"", spelling.best);
    if (spelling.best)
        return REFUSE(reader, node, "unknown key \"%.*s\"; did you mean \"%s\"?", SPAN_ARG(name),
                      spelling.best);
    if (node->kind == NODE_EMPTY) /* not shown: it may be a stray secret, or the tail of one */
        return REFUSE(reader, node,
                      "an unknown key has no value; quote a value that holds a comma");
    return REFUSE(reader, node, "unknown key \"%.*s\"", SPAN_ARG(name));
}

static bool read_keys(struct reader *reader, const struct section *section, const struct node *map,
                      char *target) {
    if (section->included &&
        !read_keys(reader, section->included, map, target + section->included_offset))
        return false;
    for (size_t i = 0; i < section->key_count; i++)
        if (!read_key(reader, &section->keys[i], map, target))
            return false;
    return !section->finish || section->finish(reader, map, target);
}

bool reader_check_keys(struct reader *reader, const struct section *section,
                       const struct node *map) {
    if (!reader_expect_map(reader, map))
        return false;
    for (size_t i = 0; i < map->count; i++)
        if (!section_key(section, map->children[i].key))
            return refuse_unknown(reader, section, &map->children[i]);
    return true;
}

bool read_section(struct reader *reader, const struct section *section, const struct node *map,
                  void *target) {
    return reader_check_keys(reader, section, map) && read_keys(reader, section, map, target);
}
