/* Holds a request to a ceiling on thinking, and takes out signed thinking that no longer holds. */
#include "core/api/thinking.h"

#include <inttypes.h>

#include "core/api/messages/messages.h"

#define THINKING_TYPES NAMES("thinking", "redacted_thinking")

static bool has_type(const struct jnode *block, const void *names) {
    return is_one_of(jnode_get(block, "type"), names);
}

static bool type_starts(const struct jnode *edit, const void *start) {
    return span_starts(jnode_inner(jnode_get(edit, "type")), start);
}

/* The first message of a tool loop that is still running, or NULL. */
static const struct jnode *running_loop(const struct jnode *messages) {
    const struct jnode *start = NULL;
    JNODE_EACH(message, messages) {
        if (jnode_is(jnode_get(message, "role"), "assistant"))
            start = start ? start : message;
        else if (!count_matching(jnode_get(message, "content"), has_type, NAMES("tool_result")))
            start = NULL;
    }
    return start;
}

static bool opens_without_thinking(const struct jnode *messages) {
    const struct jnode *loop = running_loop(messages);
    return loop && !has_type(jnode_first(jnode_get(loop, "content")), THINKING_TYPES);
}

/* Takes the thinking out of the messages before `kept_from`, which is NULL for all. */
static void drop_thinking(struct editing *e, const struct jnode *kept_from) {
    const struct jnode *messages = e->members->at[M_MESSAGES];
    struct buf *out = jedit_replace(e->edit, messages);
    buf_add_char(out, '[');
    JNODE_EACH(message, messages) {
        const struct jnode *content = jnode_get(message, "content");
        size_t going = kept_from && message >= kept_from
                           ? 0
                           : count_matching(content, has_type, THINKING_TYPES);
        if (going && going == jnode_length(content)) /* an empty message is refused */
            continue;
        add_comma(out);
        buf_add(out, going ? span_between(message->at, content->at) : jnode_raw(message));
        if (going) {
            add_list_without(out, content, has_type, THINKING_TYPES);
            buf_add(out, span_between(content->at + content->len, message->at + message->len));
        }
    }
    buf_add_char(out, ']');
}

/* A signature is bound to all that stands before it. Under a manual budget a running tool loop must
 * open with its thinking, and older models bind nothing, so that goes only once it is refused.
 * Returns whether thinking must then be off. */
static bool edit_signed_thinking(struct editing *e, bool is_manual) {
    const struct jnode *messages = e->members->at[M_MESSAGES];
    bool was_refused = !may(e, EDIT_SIGNED_THINKING), has_any = false;
    if (is_manual && e->shape->may_lack_thinking && opens_without_thinking(messages))
        return true;
    if (!e->facts->pins.any && !e->facts->has_own_history)
        return false;
    JNODE_EACH(message, messages)
        has_any |= count_matching(jnode_get(message, "content"), has_type, THINKING_TYPES) > 0;
    const struct jnode *loop = has_any && is_manual ? running_loop(messages) : NULL;
    if (has_any && (was_refused || e->shape->past_is_edited))
        drop_thinking(e, was_refused ? NULL : loop);
    e->made |= has_any && !was_refused ? EDIT_BIT(EDIT_SIGNED_THINKING) : 0;
    return was_refused && loop;
}

static void disable(struct editing *e, const char *json) {
    const struct jnode *body = e->members->body;
    const struct jnode *edits = jnode_get(jnode_get(body, "context_management"), "edits");
    turn_off(e, jedit_set(e->edit, body, "thinking"), json);
    if (count_matching(edits, type_starts, "clear_thinking")) /* that edit needs thinking */
        add_list_without(jedit_replace(e->edit, edits), edits, type_starts, "clear_thinking");
}

static bool lower_manual_budget(struct editing *e, struct error *error) {
    const struct jnode *budget = jnode_get(e->members->at[M_THINKING], "budget_tokens");
    int64_t most = e->shape->thinking.max_tokens, cap = e->shape->max_output_tokens;
    int64_t asked_cap = jnode_count(e->members->at[M_MAX_TOKENS]);
    if (!may(e, EDIT_THINKING_BUDGET))
        most = NONE;
    if (tighter_limit(cap, asked_cap) != asked_cap)
        most = tighter_limit(most, MAX(cap - 1, 0));
    if (most != NONE && most < MESSAGES_MIN_THINKING_TOKENS && jnode_count(budget) > most)
        return FAIL(error,
                    "the budget leaves %" PRId64 " tokens for thinking, and the Messages API needs "
                    "at least %d; raise max_output_tokens or thinking.max_tokens, or turn thinking "
                    "off",
                    most, MESSAGES_MIN_THINKING_TOKENS);
    if (edit_lower(e->edit, budget, most) && most == e->shape->thinking.max_tokens)
        e->made |= EDIT_BIT(EDIT_THINKING_BUDGET);
    return true;
}

bool messages_edit_thinking(struct editing *e, struct error *error) {
    const struct abilities *model = &e->shape->abilities;
    const struct jnode *type = jnode_get(e->members->at[M_THINKING], "type");
    const struct jnode *effort = jnode_get(e->members->at[M_OUTPUT_CONFIG], "effort");
    bool loses_loop = edit_signed_thinking(e, jnode_is(type, "enabled"));
    if (e->shape->counting)
        return true;
    bool thinks = type ? !jnode_is(type, "disabled") : model->thinks_unasked;
    bool goes_off = thinks && ((must_be_off(e) && !model->always_thinks) || loses_loop);
    if (goes_off)
        disable(e, DISABLED);
    else if (must_be_off(e) && model->thinks_between_tools && !jnode_is(type, "between_tools"))
        disable(e, "{\"type\":\"between_tools\"}");

    unsigned offered = ANY_EFFORT & ~(EFFORT_BIT(EFFORT_LOW) - 1); /* this API has none below */
    e->has_budget = !thinks || goes_off || jnode_is(type, "enabled");
    lower_effort(e, effort, offered);
    if (!jnode_is_set(effort) && thinks && !goes_off && !jnode_is(type, "enabled"))
        add_effort(e, M_OUTPUT_CONFIG,
                   fit_effort(e, offered, model->efforts ? model->default_effort : EFFORT_HIGH));
    bool is_off = e->made & EDIT_BIT(EDIT_THINKING_OFF);
    e->made |= effort || (type && is_off) || jnode_is(type, "enabled") ? EDITS_MEET_CALLERS : 0;
    return is_off || lower_manual_budget(e, error);
}
