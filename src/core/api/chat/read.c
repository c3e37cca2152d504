/* Reads the content of a chat reply, for a client of another API. */
#include "core/api/chat/chat.h"
#include "core/api/translate/translator.h"

/* Gemini sends no index, and some engines send 0 for every call. */
static bool starts_call(const struct translator *t, int64_t key, const struct jnode *piece,
                        struct span name) {
    const struct llm_block *open = translator_find_call(t, key);
    struct span id = jnode_inner(jnode_get(piece, "id"));
    if (!name.len || !open || t->is_whole)
        return name.len > 0;
    return id.len ? span_hash(id) != t->call_hash && !span_equal(id, open->id) : key == NONE;
}

static void read_call(const struct jnode *piece, const struct jnode *function,
                      struct translator *t) {
    const struct jnode *arguments = jnode_get(function, "arguments");
    const struct jnode *google = jnode_get(jnode_get(piece, "extra_content"), "google");
    struct span name = jnode_inner(jnode_get(function, "name"));
    int64_t key = jnode_count(jnode_get(piece, "index"));
    if (starts_call(t, key, piece, name)) {
        struct span id = jnode_inner(jnode_get(piece, "id"));
        translator_signature(t, (struct llm_thought){.signature = jnode_inner(
                                                         jnode_get(google, "thought_signature"))});
        translator_call(t, key, id, name);
        t->call_hash = span_hash(id);
    }
    if (jnode_has_type(arguments, J_OBJECT))
        translator_arguments_object(t, key, arguments);
    else
        translator_arguments(t, key, jnode_inner(arguments));
}

/* Mistral sends its thinking as a part that holds more parts. */
static void read_content(const struct jnode *content, struct translator *t) {
    translator_text(t, jnode_inner(content));
    JNODE_EACH(part, content) {
        const struct jnode *thinking = jnode_get(part, "thinking");
        translator_reasoning(t, jnode_inner(thinking));
        JNODE_EACH(inner, thinking)
            translator_reasoning(t, jnode_inner(jnode_get(inner, "text")));
        translator_text(t, jnode_inner(jnode_get(part, "text")));
    }
}

/* The next turn gives it back under the name that it came by. */
static void read_reasoning(const struct jnode *const *values, const char *const *names,
                           struct translator *t) {
    size_t which = jnode_inner(values[0]).len ? 0 : 1;
    if (!jnode_inner(values[which]).len)
        return;
    translator_reasoning(t, jnode_inner(values[which]));
    t->thought.id = span_of(names[which]);
}

void chat_read(const struct jnode *reply, struct translator *t) {
    static const char *const names[] = {"content",   "refusal",    "reasoning_content",
                                        "reasoning", "tool_calls", "function_call",
                                        "audio"};
    enum { CONTENT, REFUSAL, REASONING, CALLS = REASONING + 2, OLD_CALL, AUDIO };
    const struct jnode *choice = jnode_first(jnode_get(reply, "choices")), *at[COUNT(names)];
    jnode_pick(jnode_get(choice, t->is_whole ? "message" : "delta"), names, COUNT(names), at);
    read_reasoning(at + REASONING, names + REASONING, t);
    read_content(at[CONTENT], t);
    translator_text(t, jnode_inner(jnode_get(at[AUDIO], "transcript")));
    translator_refusal(t, jnode_inner(at[REFUSAL]));
    JNODE_EACH(piece, at[CALLS])
        read_call(piece, jnode_get(piece, "function"), t);
    if (jnode_is_set(at[OLD_CALL]))
        read_call(NULL, at[OLD_CALL], t);
    if (t->reply->finish == FINISH_UNKNOWN)
        translator_finish_word(t, jnode_get(choice, "finish_reason"));
}
