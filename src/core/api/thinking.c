/* Holds a request to a ceiling on thinking, in terms that its model takes. */
#include "core/api/codec.h"
#include "lib/json/write.h"

#include <inttypes.h>

#define DISABLED "{\"type\":\"disabled\"}"
#define ANY_EFFORT (EFFORT_BIT(EFFORT_COUNT) - 1)

static bool may(const struct editing *e, enum edit edit) {
    return !(e->shape->without & EDIT_BIT(edit));
}

/* The highest that the model takes up to the ceiling, else the lowest above it. EFFORT_UNSET if
 * that is no less than `asked`. */
static enum effort fit_effort(const struct editing *e, unsigned offered, int asked) {
    const struct request_shape *shape = e->shape;
    enum effort ceiling = shape->thinking.effort, best = EFFORT_UNSET;
    unsigned taken = offered & (shape->abilities.efforts ? shape->abilities.efforts : ANY_EFFORT) &
                     ~(shape->without >> EDIT_EFFORT_SHIFT);
    if (ceiling == EFFORT_UNSET || asked <= ceiling || !may(e, EDIT_EFFORT))
        return EFFORT_UNSET;
    for (enum effort effort = 0; effort < asked; effort++)
        if (taken & EFFORT_BIT(effort) && (effort <= ceiling || best == EFFORT_UNSET))
            best = effort;
    return best;
}

static void write_effort(struct editing *e, struct buf *out, enum effort effort) {
    jwrite_string(out, span_of(effort_names[effort]));
    e->made |= EDIT_BIT(EDIT_EFFORT) | EDIT_EFFORT_BIT(effort);
}

/* One that pacer does not know counts as above the ceiling. */
static void lower_effort(struct editing *e, const struct jnode *value, unsigned offered) {
    int asked = jnode_index(value, effort_names, EFFORT_COUNT);
    enum effort effort = fit_effort(e, offered, asked == NONE ? EFFORT_COUNT : asked);
    if (jnode_is_set(value) && effort != EFFORT_UNSET)
        write_effort(e, jedit_replace(e->edit, value), effort);
}

/* Sets "effort" in a top-level object, which may be missing. */
static void add_effort(struct editing *e, enum member holder, enum effort effort) {
    if (effort == EFFORT_UNSET)
        return;
    if (jnode_is_set(e->members->at[holder])) {
        write_effort(e, jedit_set(e->edit, e->members->at[holder], "effort"), effort);
        return;
    }
    struct buf *out = jedit_set(e->edit, e->members->body, member_names[holder]);
    buf_add_text(out, "{\"effort\":");
    write_effort(e, out, effort);
    buf_add_char(out, '}');
}

/* For a request that names none. On any other model, naming one could turn thinking on. */
static enum effort unasked_effort(const struct editing *e) {
    const struct abilities *model = &e->shape->abilities;
    return model->thinks_unasked && model->efforts
               ? fit_effort(e, ANY_EFFORT, model->default_effort)
               : EFFORT_UNSET;
}

static void lower_budget(struct editing *e, const struct jnode *value, int64_t most) {
    if (may(e, EDIT_THINKING_BUDGET) && edit_lower(e->edit, value, most))
        e->made |= EDIT_BIT(EDIT_THINKING_BUDGET);
}

static void turn_off(struct editing *e, struct buf *out, const char *json) {
    buf_add_text(out, json);
    e->made |= EDIT_BIT(EDIT_THINKING_OFF);
}

static bool must_be_off(const struct editing *e) {
    return e->shape->thinking.effort == EFFORT_NONE && may(e, EDIT_THINKING_OFF);
}

/* Each provider's own members on chat, from its SDK or API reference. */
static const struct control {
    const char *path[4];
    enum { AN_EFFORT, A_BUDGET, A_SWITCH } kind;
} controls[] = {
    {{"reasoning_effort"}, AN_EFFORT},                         /* OpenAI, and most others */
    {{"reasoning", "effort"}, AN_EFFORT},                      /* OpenRouter */
    {{"reasoning", "max_tokens"}, A_BUDGET},                   /* OpenRouter */
    {{"reasoning", "enabled"}, A_SWITCH},                      /* OpenRouter, Together */
    {{"thinking", "budget_tokens"}, A_BUDGET},                 /* Anthropic, Fireworks */
    {{"thinking_token_budget"}, A_BUDGET},                     /* vLLM */
    {{"thinking_budget_tokens"}, A_BUDGET},                    /* llama.cpp */
    {{"custom_params", "thinking_budget"}, A_BUDGET},          /* SGLang */
    {{"thinking_budget"}, A_BUDGET},                           /* Alibaba */
    {{"enable_thinking"}, A_SWITCH},                           /* Alibaba */
    {{"chat_template_kwargs", "reasoning_effort"}, AN_EFFORT}, /* engines' chat templates */
    {{"chat_template_kwargs", "thinking_budget"}, A_BUDGET},
    {{"chat_template_kwargs", "enable_thinking"}, A_SWITCH},
    {{"chat_template_kwargs", "thinking"}, A_SWITCH},
    {{"extra_body", "google", "thinking_config", "thinking_level"}, AN_EFFORT}, /* Gemini */
    {{"extra_body", "google", "thinking_config", "thinking_budget"}, A_BUDGET}, /* stays last */
};

static const struct control *const google_budget = &controls[COUNT(controls) - 1];

static const struct jnode *find_control(const struct editing *e, const struct control *control) {
    const struct jnode *value = e->members->body;
    for (size_t i = 0; i < COUNT(control->path) && control->path[i]; i++)
        value = jnode_get(value, control->path[i]);
    return value;
}

/* Engines and Gemini take 0 for off. Others refuse it, and Alibaba needs its switch instead. */
static void clear_budget(struct editing *e, const struct control *control,
                         const struct jnode *value) {
    const struct jnode *body = e->members->body;
    bool takes_0 = kind_is_engine(e->shape->kind) || control == google_budget;
    turn_off(e, jedit_replace(e->edit, value), takes_0 ? "0" : "null");
    if (!takes_0 && value == jnode_get(body, "thinking_budget") &&
        !jnode_is_set(jnode_get(body, "enable_thinking")))
        turn_off(e, jedit_set(e->edit, body, "enable_thinking"), "false");
}

/* Returns whether it is an effort that the request sets. */
static bool lower_control(struct editing *e, const struct control *control) {
    const struct jnode *value = find_control(e, control);
    e->made |= value ? EDITS_MEET_CALLERS : 0;
    if (control->kind == AN_EFFORT)
        lower_effort(e, value, ANY_EFFORT);
    else if (control->kind == A_BUDGET && jnode_is_set(value) && jnode_count(value) &&
             must_be_off(e))
        clear_budget(e, control, value);
    else if (control->kind == A_BUDGET)
        lower_budget(e, value, e->shape->thinking.max_tokens);
    else if (jnode_has_type(value, J_TRUE) && must_be_off(e))
        turn_off(e, jedit_replace(e->edit, value), "false");
    return control->kind == AN_EFFORT && jnode_is_set(value);
}

/* A budget that cannot stand beside an effort stays if it has a ceiling, or is as small as any. */
static bool keeps_budget(const struct editing *e, const struct jnode *budget) {
    int64_t tokens = jnode_count(budget);
    return budget && ((e->shape->thinking.max_tokens != NONE && may(e, EDIT_THINKING_BUDGET)) ||
                      (tokens != NONE && tokens <= MESSAGES_MIN_THINKING_TOKENS));
}

static void add_reasoning_effort(struct editing *e, enum effort effort) {
    static const char *const budget = "max_tokens";
    const struct jnode *reasoning = e->members->at[M_REASONING];
    if (effort == EFFORT_UNSET || keeps_budget(e, jnode_get(reasoning, budget)))
        return;
    if (jnode_get(reasoning, budget))
        jedit_remove(e->edit, reasoning, &budget, 1);
    add_effort(e, M_REASONING, effort);
}

/* For a request that sets no effort. */
static void add_chat_effort(struct editing *e, enum effort effort) {
    const struct jnode *reasoning = e->members->at[M_REASONING];
    const struct jnode *enabled = jnode_get(reasoning, "enabled");
    bool is_google = e->shape->abilities.has_google_budget;
    const struct jnode *budget = is_google ? find_control(e, google_budget) : NULL;
    if (jnode_has_type(reasoning, J_OBJECT) && !is_google && !kind_is_engine(e->shape->kind)) {
        if (!jnode_has_type(enabled, J_FALSE) &&
            !(jnode_has_type(enabled, J_TRUE) && must_be_off(e)))
            add_reasoning_effort(e, effort);
    } else if (!keeps_budget(e, budget) && !(jnode_is_set(budget) && must_be_off(e))) {
        if (budget)
            buf_add_text(jedit_replace(e->edit, budget), "null");
        write_effort(e, jedit_set(e->edit, e->members->body, "reasoning_effort"), effort);
    }
}

/* With the objects that it stands in, as far as they are missing. */
static void add_google_budget(struct editing *e) {
    const char *const *path = google_budget->path;
    const struct jnode *holder = e->members->body;
    size_t depth = 0, last = COUNT(google_budget->path) - 1;
    while (depth < last && jnode_has_type(jnode_get(holder, path[depth]), J_OBJECT))
        holder = jnode_get(holder, path[depth++]);
    struct buf *out = jedit_set(e->edit, holder, path[depth]);
    for (size_t i = depth + 1; i <= last; i++)
        buf_printf(out, "{\"%s\":", path[i]);
    buf_add_int(out, e->shape->thinking.max_tokens);
    buf_add(out, (struct span){"}}}", last - depth});
    e->made |= EDIT_BIT(EDIT_THINKING_BUDGET);
}

/* A request that only these objects turn thinking on in. Returns the one that was replaced. */
static const char *replace_chat_object(struct editing *e) {
    const struct jnode *body = e->members->body, *reasoning = e->members->at[M_REASONING];
    const struct jnode *thinking = jnode_get(body, "thinking");
    if (!must_be_off(e))
        return NULL;
    if (jnode_get(reasoning, "max_tokens")) {
        turn_off(e, jedit_replace(e->edit, reasoning), "{\"effort\":\"none\"}");
        return "reasoning";
    }
    bool is_on =
        thinking ? jnode_get(thinking, "type") && !jnode_is(jnode_get(thinking, "type"), "disabled")
                 : e->shape->abilities.has_thinking_switch;
    if (!is_on || e->shape->abilities.always_thinks)
        return NULL;
    turn_off(e, jedit_set(e->edit, body, "thinking"), DISABLED);
    return "thinking";
}

void thinking_edit_chat(struct editing *e) {
    const struct request_shape *shape = e->shape;
    const struct jnode *body = e->members->body;
    if (shape->thinking.effort == EFFORT_UNSET && shape->thinking.max_tokens == NONE)
        return;
    const char *replaced = replace_chat_object(e);
    const struct jnode *type = jnode_get(jnode_get(body, "thinking"), "type");
    bool has_effort = replaced && strcmp(replaced, "reasoning") == 0;
    bool is_off = shape->abilities.has_thinking_switch && (replaced || jnode_is(type, "disabled"));
    e->made |= type || has_effort ? EDITS_MEET_CALLERS : 0;
    for (const struct control *c = controls; c < controls + COUNT(controls); c++)
        if (!(replaced && strcmp(c->path[0], replaced) == 0))
            has_effort |= lower_control(e, c);
    enum effort effort = unasked_effort(e);
    if (!shape->abilities.efforts && shape->thinking.effort == EFFORT_NONE &&
        (shape->kind == KIND_VLLM || shape->kind == KIND_LLAMACPP || shape->kind == KIND_OLLAMA))
        effort = fit_effort(e, EFFORT_BIT(EFFORT_NONE), EFFORT_COUNT);
    if (!has_effort && !is_off && effort != EFFORT_UNSET)
        add_chat_effort(e, effort);
    else if (!has_effort && shape->abilities.has_google_budget && shape->abilities.thinks_unasked &&
             shape->thinking.max_tokens != NONE && may(e, EDIT_THINKING_BUDGET) &&
             !find_control(e, google_budget))
        add_google_budget(e);
    if (shape->kind == KIND_VLLM && shape->thinking.max_tokens != NONE &&
        !e->members->at[M_THINKING_TOKEN_BUDGET] && may(e, EDIT_THINKING_BUDGET)) {
        buf_add_int(jedit_set(e->edit, body, "thinking_token_budget"), shape->thinking.max_tokens);
        e->made |= EDIT_BIT(EDIT_THINKING_BUDGET);
    }
}

void thinking_edit_responses(struct editing *e) {
    const struct jnode *reasoning = e->members->at[M_REASONING];
    const struct jnode *effort = jnode_get(reasoning, "effort");
    const struct jnode *budget = jnode_get(reasoning, "max_tokens");
    lower_effort(e, effort, ANY_EFFORT);
    lower_budget(e, budget, e->shape->thinking.max_tokens);
    e->made |= effort || budget ? EDITS_MEET_CALLERS : 0;
    if (!jnode_is_set(effort))
        add_reasoning_effort(e, unasked_effort(e));
}

static bool is_thinking_block(const struct jnode *block) {
    const struct jnode *type = jnode_get(block, "type");
    return jnode_is(type, "thinking") || jnode_is(type, "redacted_thinking");
}

static bool clears_thinking(const struct jnode *edit) {
    return span_starts(jnode_inner(jnode_get(edit, "type")), "clear_thinking");
}

static size_t count_matching(const struct jnode *list, bool (*matches)(const struct jnode *)) {
    size_t count = 0;
    JNODE_EACH(element, list)
        count += matches(element);
    return count;
}

static void add_list_without(struct buf *out, const struct jnode *list,
                             bool (*goes)(const struct jnode *)) {
    const char *before = "";
    buf_add_char(out, '[');
    JNODE_EACH(element, list) {
        if (goes(element))
            continue;
        buf_add_text(out, before);
        buf_add(out, jnode_raw(element));
        before = ",";
    }
    buf_add_char(out, ']');
}

static bool is_tool_result(const struct jnode *block) {
    return jnode_is(jnode_get(block, "type"), "tool_result");
}

/* The first message of a tool loop that is still running, or NULL. */
static const struct jnode *running_loop(const struct jnode *messages) {
    const struct jnode *start = NULL;
    JNODE_EACH(message, messages) {
        if (jnode_is(jnode_get(message, "role"), "assistant"))
            start = start ? start : message;
        else if (!count_matching(jnode_get(message, "content"), is_tool_result))
            start = NULL;
    }
    return start;
}

/* Takes the thinking out of the messages before `kept_from`, which is NULL for all. */
static void drop_thinking(struct editing *e, const struct jnode *kept_from) {
    const struct jnode *messages = e->members->at[M_MESSAGES];
    struct buf *out = jedit_replace(e->edit, messages);
    const char *before = "";
    buf_add_char(out, '[');
    JNODE_EACH(message, messages) {
        const struct jnode *content = jnode_get(message, "content");
        size_t going =
            kept_from && message >= kept_from ? 0 : count_matching(content, is_thinking_block);
        if (going && going == jnode_length(content)) /* an empty message is refused */
            continue;
        buf_add_text(out, before);
        before = ",";
        buf_add(out, going ? span_between(message->at, content->at) : jnode_raw(message));
        if (going) {
            add_list_without(out, content, is_thinking_block);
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
    if (!e->facts->pins.any)
        return false;
    JNODE_EACH(message, messages)
        has_any |= count_matching(jnode_get(message, "content"), is_thinking_block) > 0;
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
    if (count_matching(edits, clears_thinking)) /* that edit needs thinking */
        add_list_without(jedit_replace(e->edit, edits), edits, clears_thinking);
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

bool thinking_edit_messages(struct editing *e, struct error *error) {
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
    lower_effort(e, effort, offered);
    if (!jnode_is_set(effort) && thinks && !goes_off && !jnode_is(type, "enabled"))
        add_effort(e, M_OUTPUT_CONFIG,
                   fit_effort(e, offered, model->efforts ? model->default_effort : EFFORT_HIGH));
    bool is_off = e->made & EDIT_BIT(EDIT_THINKING_OFF);
    e->made |= effort || (type && is_off) || jnode_is(type, "enabled") ? EDITS_MEET_CALLERS : 0;
    return is_off || lower_manual_budget(e, error);
}
