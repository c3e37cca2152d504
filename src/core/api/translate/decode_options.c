/* Reads a request's top-level members, its thinking and its format. */
#include "core/api/translate/decode.h"

enum { HINT = LLM_OPTION_COUNT, CONTRACT, MUTE };

/* No name means one thing in one API and another in the next. What is not here may be contract. */
static const struct {
    const char *name;
    int option;        /* or one of the three above */
    const char *usual; /* the JSON at which it says nothing */
} members[] = {
    {"model", MUTE, NULL},
    {"stream", MUTE, NULL},
    {"stream_options", MUTE, NULL},
    {"pacer", MUTE, NULL},
    {"temperature", LLM_TEMPERATURE, "1"},
    {"top_p", LLM_TOP_P, "1"},
    {"top_k", LLM_TOP_K, NULL},
    {"seed", LLM_SEED, NULL},
    {"frequency_penalty", LLM_FREQUENCY_PENALTY, "0"},
    {"presence_penalty", LLM_PRESENCE_PENALTY, "0"},
    {"user", LLM_USER_ID, NULL},
    {"safety_identifier", LLM_USER_ID, NULL},
    {"verbosity", LLM_VERBOSITY, "\"medium\""},
    {"service_tier", LLM_SERVICE_TIER, "\"auto\""},
    {"prompt_cache_key", LLM_CACHE_KEY, NULL},
    {"cache_control", MUTE, NULL}, /* see llm_read_members */
    {"stop", LLM_STOP, NULL},
    {"stop_sequences", LLM_STOP, NULL},
    {"parallel_tool_calls", LLM_ONE_CALL, "true"},
    {"prompt_cache_retention", LLM_CACHE_RETENTION, NULL},
    {"prompt_cache_options", LLM_CACHE_OPTIONS, NULL},
    {"metadata", HINT, NULL},
    {"client_metadata", HINT, NULL},
    {"store", HINT, "false"},
    {"prediction", HINT, NULL},
    {"logit_bias", HINT, NULL},
    {"truncation", HINT, "\"disabled\""},
    {"context_management", HINT, NULL},
    {"max_tool_calls", HINT, NULL},
    {"speed", HINT, "\"standard\""},
    {"diagnostics", HINT, NULL},
    /* Other providers' and engines'. */
    {"min_p", HINT, NULL},
    {"repetition_penalty", HINT, "1"},
    {"repeat_penalty", HINT, "1"},
    {"random_seed", LLM_SEED, NULL},
    {"cache_salt", MUTE, NULL}, /* it goes into the salt that an engine gets */
    {"cache_prompt", HINT, NULL},
    {"priority", HINT, NULL},
    {"chat_template_kwargs", HINT, NULL},
    {"reasoning_format", HINT, NULL},
    {"include_reasoning", HINT, NULL},
    {"clear_thinking", HINT, NULL},
    {"transforms", HINT, NULL},
    {"models", HINT, NULL},
    {"usage", MUTE, NULL},
    {"n", CONTRACT, "1"},
    {"logprobs", CONTRACT, "false"},
    {"top_logprobs", CONTRACT, "0"},
    {"modalities", CONTRACT, "\"text\""},
    {"background", CONTRACT, "false"},
    {"inference_geo", CONTRACT, "\"global\""},
};

static bool is_usual(const struct jnode *value, const char *json) {
    double usual;
    if (json && value->type == J_NUMBER)
        return span_to_double(span_of(json), &usual) && jnode_number(value) == usual;
    return json && span_is(value->type == J_ARRAY ? inside_of(value) : jnode_raw(value), json);
}

/* OpenRouter's choice among its hosts, which the workflow's models replace. "only" and the other
 * members may be there for a region or for retention. */
static bool only_orders_hosts(const struct jnode *key) {
    bool does = jnode_is(key, "provider") && jnode_value(key)->type == J_OBJECT;
    JNODE_EACH_KEY(inner, does ? jnode_value(key) : NULL)
        does &= is_one_of(inner, NAMES("order", "sort", "require_parameters")) ||
                (jnode_is(inner, "allow_fallbacks") && jnode_value(inner)->type == J_TRUE);
    return does;
}

static bool read_member(struct llm_request *r, const struct jnode *key) {
    const struct jnode *value = jnode_value(key);
    size_t row = 0;
    while (row < COUNT(members) && !jnode_is(key, members[row].name))
        row++;
    int option = row < COUNT(members)     ? members[row].option
                 : only_orders_hosts(key) ? HINT
                                          : CONTRACT;
    /* Even an empty object turns searching on. */
    bool says_nothing =
        jnode_is(key, "web_search_options") ? !jnode_is_set(value) : is_empty(value);
    if (says_nothing || option == MUTE ||
        (row < COUNT(members) && is_usual(value, members[row].usual)))
        return true;
    if (option == CONTRACT)
        return llm_refuse(r, jnode_inner(key), "");
    if (option == HINT)
        llm_drop(r, jnode_inner(key));
    else if (!r->options[option] || jnode_is(key, "safety_identifier"))
        r->options[option] = value;
    return true;
}

bool llm_read_members(struct llm_request *r, const struct jnode *body, const char *const *own) {
    JNODE_EACH_KEY(key, body)
        if (!is_one_of(key, own) && !read_member(r, key))
            return false;
    r->last_mark = jnode_get(body, "cache_control");
    llm_note(r, LLM_CACHE_MARKS, r->last_mark);
    return true;
}

void llm_drop_others(struct llm_request *r, const struct jnode *object, const char *const *known) {
    JNODE_EACH_KEY(key, object)
        if (!is_one_of(key, known) && !is_empty(jnode_value(key)) &&
            jnode_value(key)->type != J_FALSE)
            llm_drop(r, jnode_inner(key));
}

void llm_note(struct llm_request *r, enum llm_option option, const struct jnode *value) {
    if (!r->options[option] && jnode_is_set(value))
        r->options[option] = value;
}

static void set_thinking(struct llm_request *r, bool is_on, const struct jnode *member) {
    if (r->thinking.mode != LLM_THINKING_OFF)
        r->thinking.mode = is_on ? LLM_THINKING_ON : LLM_THINKING_OFF;
    llm_note(r, LLM_REASONING, member);
}

void llm_read_effort(struct llm_request *r, const struct jnode *effort,
                     const struct jnode *member) {
    if (!jnode_is_set(effort))
        return;
    r->thinking.effort = jnode_index(effort, effort_names, EFFORT_COUNT);
    set_thinking(r, r->thinking.effort != EFFORT_NONE, member);
}

void llm_read_budget(struct llm_request *r, const struct jnode *tokens,
                     const struct jnode *member) {
    if (jnode_count(tokens) == NONE)
        return;
    r->thinking.budget = jnode_count(tokens);
    set_thinking(r, r->thinking.budget > 0, member);
}

void llm_read_thinking(struct llm_request *r, const struct jnode *thinking) {
    bool is_switch = jnode_has_type(thinking, J_TRUE) || jnode_has_type(thinking, J_FALSE);
    const struct jnode *type = jnode_get(thinking, "type");
    if (!type && !is_switch)
        return;
    set_thinking(r,
                 thinking->type != J_FALSE && !is_one_of(type, NAMES("disabled", "between_tools")),
                 thinking);
    llm_read_budget(r, jnode_get(thinking, "budget_tokens"), thinking);
    r->thinking.shows_text = r->thinking.mode == LLM_THINKING_ON;
}

bool llm_read_format(struct llm_request *r, const struct jnode *format,
                     const struct jnode *holder) {
    const struct jnode *type = jnode_get(format, "type");
    if (is_empty(format) || jnode_is(type, "text"))
        return true;
    r->options[LLM_FORMAT] = format;
    if (jnode_is(type, "json_object"))
        return true;
    r->format =
        (struct llm_format){jnode_get(holder, "schema"), jnode_inner(jnode_get(holder, "name")),
                            jnode_inner(jnode_get(holder, "description")),
                            jnode_has_type(jnode_get(holder, "strict"), J_TRUE)};
    return (jnode_is(type, "json_schema") && jnode_has_type(r->format.schema, J_OBJECT)) ||
           llm_refuse(r, llm_name_of(format), " that is neither a JSON schema nor json_object");
}
