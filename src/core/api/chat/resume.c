/* Follows the streams of chat and completions. */
#include "core/api/answer/resume_state.h"
#include "core/api/answer/writing.h"
#include "core/api/chat/chat.h"

enum field { REASONING, REASONING_CONTENT, CONTENT, REFUSAL, FIELD_COUNT };
static const char *const field_names[FIELD_COUNT] = {"reasoning", "reasoning_content", "content",
                                                     "refusal"};

struct texts {
    const struct jnode *strings[FIELD_COUNT];
    struct remainder rests[FIELD_COUNT];
    bool has_new, has_cut;
};

/* Tool calls, sound, signed reasoning and lists of parts, none of which can be compared. */
static bool is_opaque(const struct jnode *delta) {
    static const char *const names[] = {"tool_calls",        "function_call",   "audio",
                                        "reasoning_details", "thinking_blocks", "extra_content"};
    JNODE_EACH_KEY(key, delta)
        if (jnode_index(key, names, COUNT(names)) != NONE && !is_empty(jnode_value(key)))
            return true;
    return jnode_first(jnode_get(delta, "content")) != NULL;
}

static bool put_texts(struct sent_log *sent_log, const struct jnode *choice, struct texts *t) {
    static const enum channel channels[FIELD_COUNT] = {CHANNEL_REASONING, CHANNEL_REASONING,
                                                       CHANNEL_TEXT, CHANNEL_REFUSAL};
    const struct jnode *delta = jnode_get(choice, "delta");
    jnode_pick(delta, field_names, FIELD_COUNT, t->strings);
    if (!delta)
        t->strings[CONTENT] = jnode_get(choice, "text");
    for (int field = 0; field < FIELD_COUNT; field++) {
        struct remainder *rest = &t->rests[field];
        /* Some engines send the same text under both names. */
        if (field == REASONING_CONTENT && jnode_inner(t->strings[REASONING]).len)
            *rest = t->rests[REASONING];
        else if (!sent_log_put_text(sent_log, channels[field], t->strings[field], rest))
            return false;
        t->has_new |= !remainder_is_empty(rest);
        t->has_cut |= rest->is_cut;
    }
    return true;
}

/* Reasoning goes on under the name that the client has seen. */
static void fit_reasoning_name(struct resume *r, const struct texts *t, struct jedit *edit) {
    for (int field = REASONING; field <= REASONING_CONTENT; field++) {
        int other = field == REASONING ? REASONING_CONTENT : REASONING;
        if (!jnode_inner(t->strings[field]).len)
            continue;
        if (edit && r->reasoning_names == 1U << other && !t->strings[other])
            buf_printf(jedit_replace(edit, t->strings[field] - 1), "\"%s\"", field_names[other]);
        else
            r->reasoning_names |= 1U << field;
    }
}

static void fit_delta(struct resume *r, const struct jnode *delta, const struct texts *t,
                      struct jedit *edit) {
    static const char *const role[] = {"role"};
    if (edit && r->has_role) /* Python's helper would join the two */
        jedit_remove(edit, delta, role, 1);
    r->has_role |= !is_empty(jnode_get(delta, "role"));
    fit_reasoning_name(r, t, edit);
    for (int field = 0; edit && field < FIELD_COUNT; field++)
        if (t->rests[field].is_cut && t->strings[field])
            remainder_write(&t->rests[field], jedit_replace(edit, t->strings[field]));
}

enum resume_verdict chat_follow(struct resume *r, const struct jnode *chunk, struct jedit *edit) {
    const struct jnode *choice = jnode_first(jnode_get(chunk, "choices"));
    const struct jnode *delta = jnode_get(choice, "delta");
    if (choice && (jnode_next(choice) || jnode_count(jnode_get(choice, "index")) > 0))
        return RESUME_MISMATCH;
    bool was_behind = sent_log_is_behind(&r->sent_log);
    bool closes = is_opaque(delta) || !is_empty(jnode_get(choice, "finish_reason"));
    struct texts texts = {0};
    if (!put_texts(&r->sent_log, choice, &texts) || (closes && sent_log_is_behind(&r->sent_log)))
        return RESUME_MISMATCH;
    if (was_behind && !texts.has_new && !closes)
        return RESUME_SWALLOWED;
    /* The client has had some of these tokens' probabilities, and which is not known. */
    if (texts.has_cut && !is_empty(jnode_get(choice, "logprobs")))
        return RESUME_MISMATCH;
    r->is_closed |= closes;
    keep_first(r, &r->id, jnode_get(chunk, "id"), edit);
    keep_first(r, &r->created, jnode_get(chunk, "created"), edit);
    fit_delta(r, delta, &texts, edit);
    return RESUME_WRITTEN;
}
