#include "config/custom.h"

#include "base/text.h"
#include "config/config.h"
#include "dialect/refusal.h"

static const char *const status_stages[] = {"waiting", "retrying", "switching", "degraded", "done"};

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
                  "unknown key \"%.*s\"; expected waiting, retrying, switching, degraded, done or "
                  "the code of one of pacer's errors",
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
