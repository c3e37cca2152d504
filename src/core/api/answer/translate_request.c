#include "core/api/answer/translate.h"
#include "core/api/answer/translate_turns.h"
#include "core/api/answer/writing.h"
#include "lib/json/write.h"

enum { DEFAULT_CAP = 4096 };

/* clang-format off */
static const char *const known_members[] = {
    /* Translated. */
    "model", "messages", "max_tokens", "max_completion_tokens", "stream", "stop", "temperature",
    "top_p", "user", "safety_identifier", "tools", "tool_choice", "parallel_tool_calls",
    "response_format",
    /* Hints, which do not change what the answer may be. */
    "metadata", "store", "service_tier", "stream_options", "prediction", "prompt_cache_key",
    "prompt_cache_options", "prompt_cache_retention", "pacer",
    /* Fine only at their defaults. */
    "n", "frequency_penalty", "presence_penalty", "logprobs", "top_logprobs", "modalities",
    "reasoning_effort", "verbosity", NULL};
/* clang-format on */

static bool is_default(const struct jnode *value, const char *json) {
    if (jnode_has_type(value, J_NUMBER)) {
        double wanted;
        return span_to_double(span_of(json), &wanted) && jnode_number(value) == wanted;
    }
    struct span spelled = jnode_has_type(value, J_ARRAY) ? inside_of(value) : jnode_raw(value);
    return !jnode_is_set(value) || span_is(spelled, json);
}

static bool check_members(const struct jnode *body, struct error *error) {
    static const struct {
        const char *name, *json;
    } defaults[] = {
        {"n", "1"},
        {"frequency_penalty", "0"},
        {"presence_penalty", "0"},
        {"logprobs", "false"},
        {"top_logprobs", "0"},
        {"modalities", "\"text\""},
        {"reasoning_effort", "\"none\""},
        {"verbosity", "\"medium\""},
        {"web_search_options", "null"}, /* even {} turns searching on */
    };
    const struct jnode *unused[COUNT(known_members)];
    const char *repeated = jnode_pick(body, known_members, COUNT(known_members) - 1, unused);
    if (repeated)
        return FAIL(error, "\"%s\" stands twice in the request", repeated);
    for (size_t i = 0; i < COUNT(defaults); i++)
        if (!is_default(jnode_get(body, defaults[i].name), defaults[i].json))
            return FAIL(error, "the Messages API has no place for \"%s\" in the request",
                        defaults[i].name);
    return has_only(body, known_members, "the request", error);
}

static void add_model_and_cap(const struct jnode *body, const struct request_shape *shape,
                              struct buf *out) {
    if (shape->model.at) {
        add_key(out, "model");
        jwrite_string(out, shape->model);
    } else {
        add_member(out, "model", jnode_get(body, "model"));
    }
    int64_t asked = tighter_limit(jnode_count(jnode_get(body, "max_tokens")),
                                  jnode_count(jnode_get(body, "max_completion_tokens")));
    int64_t cap = tighter_limit(asked, shape->max_output_tokens);
    add_key(out, "max_tokens");
    buf_add_int(out, cap == NONE ? DEFAULT_CAP : cap);
    if (shape->add_stream || jnode_has_type(jnode_get(body, "stream"), J_TRUE))
        buf_add_text(out, ",\"stream\":true");
}

/* Both APIs default to 1, and some models refuse the member even then. */
static bool add_sampling(const struct jnode *body, const char *name, struct buf *out,
                         struct error *error) {
    const struct jnode *value = jnode_get(body, name);
    if (is_default(value, "1"))
        return true;
    double number = jnode_number(value);
    add_member(out, name, value);
    return (number >= 0 && number <= 1) ||
           FAIL(error, "the Messages API takes \"%s\" only from 0 to 1", name);
}

static bool add_stop(const struct jnode *stop, struct buf *out, struct error *error) {
    if (is_empty(stop))
        return true;
    bool is_list = jnode_first(stop) != NULL, has_blank = !is_list && is_blank(stop);
    JNODE_EACH(sequence, stop)
        has_blank |= is_blank(sequence);
    if (has_blank)
        return FAIL(error, "the Messages API takes in \"stop\" only text that is not white space");
    buf_add_text(out, ",\"stop_sequences\":[");
    buf_add(out, is_list ? inside_of(stop) : jnode_raw(stop));
    buf_add_char(out, ']');
    return true;
}

static void add_user(const struct jnode *body, struct buf *out) {
    const struct jnode *user = jnode_get(body, "safety_identifier");
    if (!jnode_inner(user).len)
        user = jnode_get(body, "user");
    if (!jnode_inner(user).len || jnode_inner(user).len > IDENTIFIER_MAX)
        return;
    buf_add_text(out, ",\"metadata\":{");
    add_member(out, "user_id", user);
    buf_add_char(out, '}');
}

/* Ends an object that is open with the members of another. */
static void close_with_members_of(struct buf *out, const struct jnode *object) {
    if (inside_of(object).len)
        add_comma(out);
    buf_add(out, inside_of(object));
    buf_add_char(out, '}');
}

static bool add_tool(const struct jnode *tool, struct buf *out, struct error *error) {
    const struct jnode *function = jnode_get(tool, "function");
    const struct jnode *schema = jnode_get(function, "parameters");
    const struct jnode *type = jnode_get(schema, "type");
    if (!jnode_inner(jnode_get(function, "name")).len)
        return FAIL(error, "a tool is not a function with a name");
    if ((jnode_is_set(schema) && schema->type != J_OBJECT) || (type && !jnode_is(type, "object")))
        return FAIL(error, "a tool's parameters do not describe an object");
    add_comma(out);
    buf_add_char(out, '{');
    add_member(out, "name", jnode_get(function, "name"));
    add_member(out, "description", jnode_get(function, "description"));
    add_member(out, "cache_control", jnode_get(tool, "cache_control"));
    if (jnode_has_type(jnode_get(function, "strict"), J_TRUE))
        buf_add_text(out, ",\"strict\":true");
    buf_add_text(out, type ? ",\"input_schema\":{" : ",\"input_schema\":{\"type\":\"object\"");
    close_with_members_of(out, schema);
    buf_add_char(out, '}');
    return has_only(tool, NAMES("type", "function", "cache_control"), "a tool", error) &&
           has_only(function, NAMES("name", "description", "parameters", "strict"), "a tool",
                    error);
}

static bool add_tool_choice(const struct jnode *body, struct buf *out, struct error *error) {
    const struct jnode *choice = jnode_get(body, "tool_choice");
    const struct jnode *name = jnode_get(jnode_get(choice, "function"), "name");
    bool is_auto = !jnode_is_set(choice) || jnode_is(choice, "auto");
    bool is_none = jnode_is(choice, "none");
    bool one_call = jnode_has_type(jnode_get(body, "parallel_tool_calls"), J_FALSE);
    if (!jnode_first(jnode_get(body, "tools")))
        return is_auto || is_none || FAIL(error, "\"tool_choice\" asks for a tool, without any");
    if (is_auto && !one_call)
        return true;
    const char *type = is_auto                        ? "auto"
                       : is_none                      ? "none"
                       : jnode_is(choice, "required") ? "any"
                       : jnode_inner(name).len        ? "tool"
                                                      : NULL;
    if (!type)
        return FAIL(error, "the Messages API has no such \"tool_choice\"");
    buf_printf(out, ",\"tool_choice\":{\"type\":\"%s\"", type);
    add_member(out, "name", name);
    buf_add_text(out, one_call && !is_none ? ",\"disable_parallel_tool_use\":true}" : "}");
    return true;
}

static bool add_tools(const struct jnode *tools, struct buf *out, struct error *error) {
    if (!jnode_first(tools))
        return is_empty(tools) || FAIL(error, "\"tools\" is not a list of tools");
    buf_add_text(out, ",\"tools\":[");
    JNODE_EACH(tool, tools)
        if (!add_tool(tool, out, error))
            return false;
    buf_add_char(out, ']');
    return true;
}

static bool add_format(const struct jnode *format, struct buf *out, struct error *error) {
    const struct jnode *type = jnode_get(format, "type"), *named = jnode_get(format, "json_schema");
    const struct jnode *schema = jnode_get(named, "schema");
    const struct jnode *description = jnode_get(named, "description");
    if (is_empty(format) || jnode_is(type, "text"))
        return true;
    if (!jnode_is(type, "json_schema") || !jnode_has_type(schema, J_OBJECT))
        return FAIL(error, "the Messages API takes \"response_format\" only with a JSON schema");
    if (!is_empty(description) && jnode_get(schema, "description"))
        return FAIL(error, "the Messages API has no place for a second description in "
                           "\"response_format\"");
    buf_add_text(out, ",\"output_config\":{\"format\":{\"type\":\"json_schema\",\"schema\":{");
    if (!is_empty(description))
        add_member(out, "description", description);
    close_with_members_of(out, schema);
    buf_add_text(out, "}}");
    return true;
}

bool translate_request(const struct jnode *chat_body, const struct request_shape *shape,
                       struct buf *out, struct error *error) {
    buf_add_char(out, '{');
    add_model_and_cap(chat_body, shape, out);
    add_user(chat_body, out);
    bool done = check_members(chat_body, error) &&
                add_sampling(chat_body, "temperature", out, error) &&
                add_sampling(chat_body, "top_p", out, error) &&
                add_stop(jnode_get(chat_body, "stop"), out, error) &&
                add_format(jnode_get(chat_body, "response_format"), out, error) &&
                add_tools(jnode_get(chat_body, "tools"), out, error) &&
                add_tool_choice(chat_body, out, error) &&
                translate_turns(jnode_get(chat_body, "messages"), shape->instructions, out, error);
    buf_add_char(out, '}');
    return out->failed ? FAIL(error, "the request is too large to translate") : done;
}
