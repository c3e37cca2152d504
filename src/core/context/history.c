#include "core/context/history.h"

#include <stdlib.h>

#include "core/api/prompt_size.h"

static bool has_role(const struct jnode *message, const char *role) {
    return jnode_is(jnode_get(message, "role"), role);
}

static bool has_type(const struct jnode *node, const char *type) {
    return jnode_is(jnode_get(node, "type"), type);
}

static bool type_ends(const struct jnode *item, const char *ending) {
    return span_ends(jnode_inner(jnode_get(item, "type")), ending);
}

bool history_is_result(const struct jnode *node) {
    return has_role(node, "tool") || has_role(node, "function") || has_type(node, "tool_result") ||
           type_ends(node, "_call_output");
}

bool history_is_answer(const struct jnode *message) {
    return has_role(message, "assistant") || has_type(message, "reasoning") ||
           type_ends(message, "_call");
}

struct pairing {
    size_t calls, results;
    bool only_results;
};

/* The APIs name these things apart, so one reading serves them all. */
static struct pairing pairing_of(const struct jnode *message) {
    const struct jnode *content = jnode_get(message, "content");
    struct pairing pairing = {
        .calls = jnode_length(jnode_get(message, "tool_calls")) +
                 (size_t)(jnode_is_set(jnode_get(message, "function_call")) ||
                          has_type(message, "mcp_approval_request") ||
                          (type_ends(message, "_call") && jnode_get(message, "call_id"))),
        .results = history_is_result(message) || has_type(message, "mcp_approval_response")};
    JNODE_EACH(part, content) {
        pairing.calls += has_type(part, "tool_use");
        pairing.results += history_is_result(part);
    }
    pairing.only_results = pairing.results && pairing.results >= jnode_length(content);
    return pairing;
}

/* Returns the first turn that may go. A result without its call answers one that the provider
 * holds, so it and all before it stay. */
static size_t find_turns(struct history *history) {
    size_t open_calls = 0, first_cuttable = 0;
    bool follows_reasoning = false, has_orphan = false, is_unanswered = false;
    for (size_t i = 0; i < history->count; i++) {
        struct entry *entry = &history->entries[i];
        struct pairing pairing = pairing_of(entry->message);
        bool is_user = has_role(entry->message, "user");
        bool asks = is_user && !open_calls && !pairing.results && !follows_reasoning;
        entry->stays = !follows_reasoning && (has_role(entry->message, "system") ||
                                              has_role(entry->message, "developer"));
        /* All that the model has not yet answered is one turn: a document and then its question. */
        entry->starts_turn = asks && !is_unanswered;
        is_unanswered = is_user || pairing.results || (is_unanswered && entry->stays);
        if (entry->starts_turn) {
            history->newest_turn = i;
            first_cuttable = has_orphan ? i : first_cuttable;
            has_orphan = false;
        }
        if (is_user && !pairing.only_results)
            history->question = i;
        has_orphan |= pairing.results > open_calls;
        open_calls = open_calls - MIN(open_calls, pairing.results) + pairing.calls;
        follows_reasoning = has_type(entry->message, "reasoning");
    }
    return has_orphan ? history->count : first_cuttable;
}

bool history_read(struct history *history, const struct jnode *list,
                  const struct counter *counter) {
    *history = (struct history){0};
    if (!jnode_first(list))
        return true;
    if (!(history->entries = calloc(jnode_length(list), sizeof *history->entries)))
        return false;
    JNODE_EACH(message, list)
        history->entries[history->count++] =
            (struct entry){.message = message,
                           .size = size_of_message(counter, message),
                           .plain_size = size_of_message(NULL, message)};
    history->question = history->count;
    size_t first_cuttable = find_turns(history);
    for (size_t i = 0; i < history->newest_turn; i++) {
        struct entry *entry = &history->entries[i];
        entry->stays |= i < first_cuttable;
        history->cuttable_size += entry->stays ? 0 : entry->size;
    }
    return true;
}

size_t history_find_cut(const struct history *history, int64_t excess, int64_t step) {
    size_t least = history->newest_turn;
    int64_t removed = 0, passed = 0, last_step = 0;
    if (excess <= 0 || history->cuttable_size == 0)
        return 0;
    for (size_t i = 0; i < history->newest_turn; i++) {
        const struct entry *entry = &history->entries[i];
        if (entry->starts_turn) {
            if (removed >= excess && passed / step > last_step)
                return i;
            least = removed >= excess ? MIN(least, i) : least;
            last_step = passed / step;
        }
        removed += entry->stays ? 0 : entry->size;
        passed += entry->stays ? 0 : entry->plain_size;
    }
    return least;
}

static void add_words(const struct jnode *value, struct buf *out) {
    static const char *const spoken[] = {"content",    "text",     "name",          "arguments",
                                         "tool_calls", "function", "function_call", "output"};
    if (jnode_inner(value).len) {
        buf_add_char(out, ' ');
        jnode_add_text(out, value);
    }
    JNODE_EACH(element, value)
        add_words(element, out);
    JNODE_EACH_KEY(key, value) {
        if (jnode_is(key, "input"))
            buf_add(out, jnode_raw(jnode_value(key)));
        else if (jnode_index(key, spoken, COUNT(spoken)) != NONE)
            add_words(jnode_value(key), out);
    }
}

void history_add_transcript(const struct history *history, size_t cut, size_t limit,
                            struct buf *out) {
    struct buf all = buf_with_limit(4 * GIB); /* never more than the request */
    for (size_t i = 0; i < cut; i++) {
        const struct jnode *message = history->entries[i].message;
        const struct jnode *role = jnode_get(message, "role");
        if (history_keeps(history, i, cut) || has_type(message, "reasoning"))
            continue;
        jnode_add_text(&all, role ? role : jnode_get(message, "type"));
        buf_add_char(&all, ':');
        add_words(message, &all);
        buf_add_char(&all, '\n');
    }
    struct span tail = span_after(buf_span(&all), all.len - MIN(all.len, limit));
    const char *space = tail.len < all.len ? memchr(tail.at, ' ', MIN(tail.len, 64)) : NULL;
    if (space) /* the end of a word or number says something else */
        tail = span_after(tail, (size_t)(space - tail.at));
    while (tail.len && (*tail.at & 0xC0) == 0x80)
        tail = span_after(tail, 1);
    buf_add(out, tail);
    out->failed |= all.failed;
    buf_free(&all);
}

void history_free(struct history *history) {
    free(history->entries);
}
