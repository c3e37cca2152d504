/* Reads a chat request into the neutral form, and refuses what would lose meaning on the way. */
#include "core/api/chat/chat.h"
#include "core/api/llm.h"
#include "lib/base/text.h"

enum { ARGUMENTS_DEPTH = 128 };

struct decoding {
    const char *target;
    struct arena *arena;
    struct error *error;
    struct llm_part **next_part;
    struct buf text;
    struct jdoc doc;
};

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

static bool refuse(struct decoding *d, struct span name, const char *place) {
    return FAIL(d->error, "%s has no place for \"%.*s\" in %s", d->target, SPAN_ARG(name), place);
}

/* An unknown member that is empty says nothing. */
static bool has_only(struct decoding *d, const struct jnode *object, const char *place,
                     const char *const *known) {
    JNODE_EACH_KEY(key, object)
        if (!is_one_of(key, known) && !is_empty(jnode_value(key)))
            return refuse(d, text_clip(jnode_inner(key), 64), place);
    return true;
}

static bool is_default(const struct jnode *value, const char *json) {
    if (jnode_has_type(value, J_NUMBER)) {
        double wanted;
        return span_to_double(span_of(json), &wanted) && jnode_number(value) == wanted;
    }
    struct span spelled = jnode_has_type(value, J_ARRAY) ? inside_of(value) : jnode_raw(value);
    return !jnode_is_set(value) || span_is(spelled, json);
}

static bool check_members(struct decoding *d, const struct jnode *body) {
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
        return FAIL(d->error, "\"%s\" stands twice in the request", repeated);
    for (size_t i = 0; i < COUNT(defaults); i++)
        if (!is_default(jnode_get(body, defaults[i].name), defaults[i].json))
            return refuse(d, span_of(defaults[i].name), "the request");
    return has_only(d, body, "the request", known_members);
}

static bool read_format(struct decoding *d, const struct jnode *format, struct llm_request *r) {
    const struct jnode *type = jnode_get(format, "type"), *named = jnode_get(format, "json_schema");
    if (is_empty(format) || jnode_is(type, "text"))
        return true;
    r->format = format;
    r->schema = jnode_get(named, "schema");
    if (!is_empty(jnode_get(named, "description")))
        r->schema_description = jnode_get(named, "description");
    return (jnode_is(type, "json_schema") && jnode_has_type(r->schema, J_OBJECT)) ||
           FAIL(d->error, "%s takes \"response_format\" only with a JSON schema", d->target);
}

/* Not a list, or one of numbers, which the scan may have skipped. */
static bool hides_elements(const struct jnode *list) {
    return !jnode_first(list) && !is_empty(list);
}

static bool read_tool(struct decoding *d, const struct jnode *json, struct llm_tool *tool) {
    const struct jnode *function = jnode_get(json, "function");
    *tool = (struct llm_tool){.name = jnode_get(function, "name"),
                              .description = jnode_get(function, "description"),
                              .schema = jnode_get(function, "parameters"),
                              .cache_control = jnode_get(json, "cache_control"),
                              .is_strict = jnode_has_type(jnode_get(function, "strict"), J_TRUE)};
    const struct jnode *type = jnode_get(tool->schema, "type");
    if (!jnode_inner(tool->name).len)
        return FAIL(d->error, "a tool is not a function with a name");
    if ((jnode_is_set(tool->schema) && tool->schema->type != J_OBJECT) ||
        (type && !jnode_is(type, "object")))
        return FAIL(d->error, "a tool's parameters do not describe an object");
    return has_only(d, json, "a tool", NAMES("type", "function", "cache_control")) &&
           has_only(d, function, "a tool", NAMES("name", "description", "parameters", "strict"));
}

static bool read_tools(struct decoding *d, const struct jnode *tools, struct llm_tool **next) {
    JNODE_EACH(json, tools) {
        if (!(*next = arena_alloc(d->arena, sizeof **next)) || !read_tool(d, json, *next))
            return false;
        next = &(*next)->next;
    }
    return !hides_elements(tools) || FAIL(d->error, "\"tools\" is not a list of tools");
}

static bool read_tool_choice(struct decoding *d, const struct jnode *choice,
                             struct llm_request *r) {
    r->tool_name = jnode_get(jnode_get(choice, "function"), "name");
    r->tool_choice = !jnode_is_set(choice) || jnode_is(choice, "auto") ? LLM_TOOLS_AUTO
                     : jnode_is(choice, "none")                        ? LLM_TOOLS_NONE
                     : jnode_is(choice, "required")                    ? LLM_TOOLS_ANY
                                                                       : LLM_TOOLS_NAMED;
    if (!r->tools && r->tool_choice >= LLM_TOOLS_ANY)
        return FAIL(d->error, "\"tool_choice\" asks for a tool, without any");
    return r->tool_choice != LLM_TOOLS_NAMED || jnode_inner(r->tool_name).len ||
           FAIL(d->error, "%s has no such \"tool_choice\"", d->target);
}

static bool add_part(struct decoding *d, struct llm_part part, const struct jnode *json) {
    struct llm_part *kept = *d->next_part = arena_alloc(d->arena, sizeof part);
    if (!kept)
        return false;
    *kept = part;
    kept->cache_control = jnode_get(json, "cache_control");
    d->next_part = &kept->next;
    return true;
}

static struct span unescape(struct decoding *d, const struct jnode *string) {
    if (!string || !string->escaped)
        return jnode_inner(string);
    buf_clear(&d->text);
    jnode_add_text(&d->text, string);
    d->arena->failed |= d->text.failed;
    return arena_copy(d->arena, buf_span(&d->text));
}

static bool read_text(struct decoding *d, const struct jnode *text, const struct jnode *part) {
    if (jnode_is_set(text) && text->type != J_STRING)
        return FAIL(d->error, "a message's text is not a string");
    return is_empty(text) || add_part(d, (struct llm_part){LLM_TEXT, .text = text}, part);
}

static bool read_image(struct decoding *d, const struct jnode *image, const struct jnode *part) {
    const struct jnode *link = jnode_has_type(image, J_STRING) ? image : jnode_get(image, "url");
    struct span url = unescape(d, link);
    if (!has_only(d, image, "an image", NAMES("url", "detail")))
        return false;
    if (span_starts_nocase(url, "https://") || span_starts_nocase(url, "http://"))
        return add_part(d, (struct llm_part){LLM_IMAGE_LINK, .text = link}, part);
    if (!span_starts_nocase(url, "data:"))
        return FAIL(d->error, "an image's URL is not http, https or data");
    struct span data = span_after(url, strlen("data:")), head = span_cut(&data, ',');
    struct span type = span_ends(head, ";base64") ? span_cut(&head, ';') : SPAN_NONE;
    return add_part(d, (struct llm_part){LLM_IMAGE, .media_type = type, .data = data}, part);
}

static bool read_part(struct decoding *d, const struct jnode *part, bool takes_images) {
    static const char *const types[] = {"text", "refusal", "image_url"};
    int type = jnode_index(jnode_get(part, "type"), types, COUNT(types));
    bool is_image = type == COUNT(types) - 1;
    if (type == NONE || (is_image && !takes_images))
        return FAIL(d->error, "a content part is neither text nor an image from a user or tool");
    return has_only(d, part, "a content part",
                    NAMES("type", types[type], "cache_control", "prompt_cache_breakpoint")) &&
           (is_image ? read_image : read_text)(d, jnode_get(part, types[type]), part);
}

static bool read_content(struct decoding *d, const struct jnode *content, bool takes_images) {
    JNODE_EACH(part, content)
        if (!read_part(d, part, takes_images))
            return false;
    return (jnode_has_type(content, J_ARRAY) && !hides_elements(content)) ||
           read_text(d, content, NULL);
}

static bool read_call(struct decoding *d, const struct jnode *call) {
    const struct jnode *function = jnode_get(call, "function");
    const struct jnode *arguments = jnode_get(function, "arguments");
    struct llm_part part = {LLM_CALL, jnode_get(function, "name"),
                            .id = jnode_inner(jnode_get(call, "id"))};
    if (!jnode_inner(part.text).len)
        return FAIL(d->error, "an earlier tool call is not a function with a name");
    part.data = jnode_has_type(arguments, J_STRING) ? span_trim(unescape(d, arguments))
                                                    : jnode_raw(arguments);
    if (part.data.len == 0 || !jnode_is_set(arguments))
        part.data = SPAN("{}");
    if (!jnode_has_type(jdoc_scan(&d->doc, part.data), J_OBJECT))
        return FAIL(d->error, "the arguments of an earlier tool call are not a JSON object");
    return add_part(d, part, NULL);
}

static bool read_turn(struct decoding *d, const struct jnode *message, struct llm_turn *turn) {
    /* Apps send back the assistant's message that their SDK built, with reasoning and notes that no
     * provider reads from another. */
    static const struct {
        const char *name, *place, *known[9];
    } roles[] = {
        [LLM_SYSTEM] = {"system", "a system message", {"role", "content"}},
        [LLM_USER] = {"user", "a user's message", {"role", "content"}},
        [LLM_ASSISTANT] = {"assistant",
                           "an assistant's message",
                           {"role", "content", "refusal", "tool_calls", "reasoning",
                            "reasoning_content", "annotations", "parsed"}},
        [LLM_TOOL] = {"tool", "a tool's result", {"role", "content", "tool_call_id", "name"}},
    };
    const struct jnode *role = jnode_get(message, "role"),
                       *calls = jnode_get(message, "tool_calls");
    while (!jnode_is(role, roles[turn->role].name) && !jnode_is(role, "developer"))
        if (++turn->role == COUNT(roles))
            return FAIL(d->error, "a message has a role that %s lacks", d->target);
    turn->call_id = jnode_inner(jnode_get(message, "tool_call_id"));
    d->next_part = &turn->parts;
    if (!has_only(d, message, roles[turn->role].place, roles[turn->role].known) ||
        !read_content(d, jnode_get(message, "content"),
                      turn->role == LLM_USER || turn->role == LLM_TOOL) ||
        (turn->role == LLM_ASSISTANT && !read_text(d, jnode_get(message, "refusal"), NULL)))
        return false;
    JNODE_EACH(call, calls)
        if (!read_call(d, call))
            return false;
    return !hides_elements(calls) || FAIL(d->error, "\"tool_calls\" is not a list of calls");
}

static bool read_turns(struct decoding *d, const struct jnode *messages, struct llm_turn **next) {
    JNODE_EACH(message, messages) {
        if (!(*next = arena_alloc(d->arena, sizeof **next)) || !read_turn(d, message, *next))
            return false;
        next = &(*next)->next;
    }
    return true;
}

/* Every API defaults to 1, and some models refuse the member even then. */
static const struct jnode *sampling(const struct jnode *value) {
    return is_default(value, "1") ? NULL : value;
}

bool chat_decode(const struct jnode *body, const char *target, struct arena *arena,
                 struct llm_request *request, struct error *error) {
    const struct jnode *user = jnode_get(body, "safety_identifier");
    request->model = jnode_get(body, "model");
    request->user = jnode_inner(user).len ? user : jnode_get(body, "user");
    request->max_output_tokens =
        tighter_limit(jnode_count(jnode_get(body, "max_tokens")),
                      jnode_count(jnode_get(body, "max_completion_tokens")));
    request->stream = jnode_has_type(jnode_get(body, "stream"), J_TRUE);
    request->temperature = sampling(jnode_get(body, "temperature"));
    request->top_p = sampling(jnode_get(body, "top_p"));
    request->stop = is_empty(jnode_get(body, "stop")) ? NULL : jnode_get(body, "stop");
    request->one_call_at_most = jnode_has_type(jnode_get(body, "parallel_tool_calls"), J_FALSE);
    struct decoding d = {target, arena, error, .text = buf_with_limit(arena->limit),
                         .doc = {.max_depth = ARGUMENTS_DEPTH, .skip_array_numbers = true}};
    bool done = check_members(&d, body) &&
                read_format(&d, jnode_get(body, "response_format"), request) &&
                read_tools(&d, jnode_get(body, "tools"), &request->tools) &&
                read_tool_choice(&d, jnode_get(body, "tool_choice"), request) &&
                read_turns(&d, jnode_get(body, "messages"), &request->turns);
    buf_free(&d.text);
    jdoc_free(&d.doc);
    return done;
}
