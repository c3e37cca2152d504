/* Holds a chat request to a ceiling on thinking, under each provider's names for that. */
#include "core/api/thinking.h"

#include "core/api/chat/chat.h"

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
    bool takes_0 = kind_traits[e->shape->kind].is_engine || control == google_budget;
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

/* For a request that sets no effort. */
static void add_chat_effort(struct editing *e, enum effort effort) {
    const struct jnode *reasoning = e->members->at[M_REASONING];
    const struct jnode *enabled = jnode_get(reasoning, "enabled");
    bool is_google = e->shape->abilities.has_google_budget;
    const struct jnode *budget = is_google ? find_control(e, google_budget) : NULL;
    if (jnode_has_type(reasoning, J_OBJECT) && !is_google &&
        !kind_traits[e->shape->kind].is_engine) {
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

void chat_edit_thinking(struct editing *e) {
    const struct request_shape *shape = e->shape;
    const struct jnode *body = e->members->body;
    if (shape->thinking.effort == EFFORT_UNSET && shape->thinking.max_tokens == NONE)
        return;
    e->has_budget = shape->kind == KIND_VLLM && may(e, EDIT_THINKING_BUDGET);
    const char *replaced = replace_chat_object(e);
    const struct jnode *type = jnode_get(jnode_get(body, "thinking"), "type");
    bool has_effort = replaced && strcmp(replaced, "reasoning") == 0;
    bool is_off = shape->abilities.has_thinking_switch && (replaced || jnode_is(type, "disabled"));
    e->made |= type || has_effort ? EDITS_MEET_CALLERS : 0;
    for (const struct control *c = controls; c < controls + COUNT(controls); c++)
        if (!(replaced && strcmp(c->path[0], replaced) == 0))
            has_effort |= lower_control(e, c);
    e->has_budget |= shape->abilities.has_google_budget && may(e, EDIT_THINKING_BUDGET);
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
