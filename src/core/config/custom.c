/* Reads the budget keys that have a form of their own. */
#include "core/api/accept.h"
#include "core/api/api_error.h"
#include "core/config/sections.h"
#include "lib/base/text.h"

#define SCHEMA_LIMIT MIB

static const char *const status_stages[] = {"queued",    "waiting",  "retrying",
                                            "switching", "degraded", "done"};

static bool read_occasion(struct reader *reader, const struct node *node, const char **occasion) {
    struct spelling spelling = {.word = tree_shown_key(node->key)};
    for (size_t i = 0; i < COUNT(status_stages) + CODE_COUNT; i++) {
        *occasion = i < CODE_COUNT ? code_name((enum code)i) : status_stages[i - CODE_COUNT];
        if (strcmp(*occasion, node->key) == 0)
            return true;
        spelling_offer(&spelling, *occasion);
    }
    if (spelling.best)
        return REFUSE(reader, node, "unknown key \"%.*s\"; did you mean \"%s\"?",
                      SPAN_ARG(spelling.word), spelling.best);
    if (node->kind == NODE_EMPTY)
        return REFUSE(reader, node,
                      "an unknown key has no value; quote a message that holds a comma");
    return REFUSE(reader, node,
                  "unknown key \"%.*s\"; expected queued, waiting, retrying, switching, degraded, "
                  "done or the code of one of pacer's errors",
                  SPAN_ARG(spelling.word));
}

bool read_messages(struct reader *reader, const struct key *key, const struct node *map,
                   void *field) {
    if (!reader_expect_map(reader, map))
        return false;
    struct wording *messages = arena_array(reader->memory, map->count, sizeof *messages);
    if (!messages)
        return REFUSE_FULL(reader, map);
    for (size_t i = 0; i < map->count; i++) {
        const struct node *node = &map->children[i];
        if (!read_occasion(reader, node, &messages[i].occasion))
            return false;
        size_t outside = reader_enter(reader, node->key);
        if (node->kind != NODE_NULL && !read_text(reader, key, node, &messages[i].text))
            return false;
        reader->path.len = outside;
    }
    key_store_list(key, field, messages, map->count);
    return true;
}

bool read_schema(struct reader *reader, const struct key *key, const struct node *map,
                 void *field) {
    (void)key;
    if (map->kind != NODE_MAP)
        return REFUSE(reader, map,
                      "expected a JSON Schema, written in place as YAML or unquoted JSON");
    struct buf json = buf_with_limit(SCHEMA_LIMIT);
    bool ok = add_as_json(reader, map, &json);
    const char *text = ok && !json.failed ? arena_copy(reader->memory, buf_span(&json)).at : NULL;
    buf_free(&json);
    *(const char **)field = text;
    return ok &&
           (text || REFUSE(reader, map, "the schema is too large; at most 1MiB of JSON fits"));
}

/* Points at the key that the error of accept_new starts with. */
static bool refuse_accept(struct reader *reader, const struct node *map) {
    struct span cause = span_of(reader->error->message), name = span_cut(&cause, ':');
    for (size_t i = 0; i < map->count; i++)
        if (span_is(name, map->children[i].key))
            return REFUSE_KEY(reader, map, map->children[i].key, "%.*s",
                              SPAN_ARG(span_trim(cause)));
    return REFUSE(reader, map, "%s", reader->error->message);
}

bool read_accept(struct reader *reader, const struct key *key, const struct node *map,
                 void *field) {
    struct accept_settings settings;
    if (!read_section(reader, key->section, map, &settings))
        return false;
    if (!settings.json && !settings.finished && !settings.tool_calls && !settings.schema_json &&
        !settings.regex && !settings.not_regex)
        return true; /* with nothing to check, answers are not held back */
    struct compiled *compiled = arena_alloc(reader->memory, sizeof *compiled);
    if (!compiled)
        return REFUSE_FULL(reader, map);
    *compiled = (struct compiled){accept_new(&settings, reader->error), *reader->compiled};
    *reader->compiled = compiled;
    *(const struct accept **)field = compiled->accept;
    return compiled->accept || refuse_accept(reader, map);
}
