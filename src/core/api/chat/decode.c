/* Reads a chat request into the neutral form. */
#include "core/api/translate/decode.h"

#include "core/api/chat/chat.h"
#include "core/api/translate/seal.h"

static bool read_tool(struct llm_request *r, const struct jnode *tool) {
    const struct jnode *function = jnode_get(tool, "function"), *type = jnode_get(tool, "type");
    if (jnode_is(type, "custom"))
        return llm_read_free_text_tool(r, SPAN_NONE, jnode_get(tool, "custom"));
    if (!function)
        return llm_refuse(r, type ? jnode_inner(type) : SPAN("tools"), " as a tool");
    llm_drop_others(r, tool, NAMES("type", "function", "cache_control"));
    llm_drop_others(r, function, NAMES("name", "description", "parameters", "strict"));
    return llm_read_tool(r,
                         (struct llm_tool){.schema = jnode_get(function, "parameters"),
                                           .cache_mark = jnode_get(tool, "cache_control")},
                         function);
}

static bool read_tools(struct llm_request *r, const struct jnode *body) {
    const struct jnode *functions = jnode_get(body, "functions");
    JNODE_EACH(tool, jnode_get(body, "tools"))
        if (!read_tool(r, tool))
            return false;
    JNODE_EACH(function, functions) {
        struct llm_tool tool = {.schema = jnode_get(function, "parameters"),
                                .form = LLM_OLD_FUNCTION};
        r->options[LLM_ONE_CALL] = functions; /* the old form has room for no more */
        if (!llm_read_tool(r, tool, function))
            return false;
    }
    return llm_read_tool_choice(r, jnode_get(body, "tool_choice")) &&
           llm_read_tool_choice(r, jnode_get(body, "function_call"));
}

static bool read_file(struct llm_request *r, const struct jnode *file, const struct jnode *part) {
    const struct jnode *data = jnode_get(file, "file_data");
    struct llm_part document = {LLM_DOCUMENT, SPAN("file"),
                                .name = jnode_inner(jnode_get(file, "filename"))};
    if (jnode_is_set(jnode_get(file, "file_id")))
        return llm_refuse(r, SPAN("file_id"), "");
    if (!span_starts_nocase(jnode_inner(data), "http"))
        document.data = jnode_inner(data);
    return llm_read_medium(r, document, data, part);
}

static bool read_audio(struct llm_request *r, const struct jnode *audio, const struct jnode *part) {
    bool is_mp3 = jnode_is(jnode_get(audio, "format"), "mp3");
    struct llm_part medium = {LLM_AUDIO, SPAN("input_audio"),
                              .media_type = is_mp3 ? SPAN("audio/mpeg") : SPAN("audio/wav"),
                              .data = jnode_inner(jnode_get(audio, "data"))};
    return llm_read_medium(r, medium, NULL, part);
}

static bool read_part(struct llm_request *r, const struct jnode *part) {
    /* The last four are other providers'. */
    static const char *const types[] = {"text",         "refusal",   "file",      "input_audio",
                                        "thinking",     "image_url", "video_url", "audio_url",
                                        "document_url", "file_url"};
    static const enum llm_part_type linked[] = {LLM_IMAGE, LLM_VIDEO, LLM_AUDIO, LLM_DOCUMENT,
                                                LLM_DOCUMENT};
    enum { TEXT, REFUSAL, FILE_PART, AUDIO, THINKING, LINKED };
    const struct jnode *name = jnode_get(part, "type");
    int type = jnode_index(name, types, COUNT(types));
    if (type == NONE)
        return llm_refuse(r, name ? jnode_inner(name) : SPAN("content"), " as a part");
    const struct jnode *value = jnode_get(part, types[type]);
    if (type <= REFUSAL)
        return llm_read_text(r, value, part);
    if (type < LINKED)
        return type == THINKING || (type == AUDIO ? read_audio : read_file)(r, value, part);
    struct llm_part medium = {linked[type - LINKED], span_of(types[type]),
                              .detail = jnode_get(value, "detail")};
    return llm_read_medium(r, medium, jnode_inner(value).at ? value : jnode_get(value, "url"),
                           part);
}

static bool read_call(struct llm_request *r, const struct jnode *function,
                      const struct jnode *call) {
    const struct jnode *custom = jnode_get(call, "custom");
    const struct jnode *google = jnode_get(jnode_get(call, "extra_content"), "google");
    struct llm_part part = {.member = SPAN("tool_calls"), .is_free_text = jnode_is_set(custom)};
    part.name = jnode_inner(jnode_get(part.is_free_text ? custom : function, "name"));
    part.arguments =
        part.is_free_text ? jnode_get(custom, "input") : jnode_get(function, "arguments");
    return llm_read_thought(r, (struct llm_thought){0}, ISSUER_GOOGLE,
                            jnode_get(google, "thought_signature")) &&
           llm_read_call(r, part, call);
}

/* Apps send back the message that their SDK built, with notes that no other provider reads. */
static bool read_answer(struct llm_request *r, const struct jnode *message) {
    const struct jnode *old_call = jnode_get(message, "function_call");
    if (jnode_is_set(jnode_get(message, "audio")))
        return llm_refuse(r, SPAN("audio"), "");
    r->options[LLM_PREFILL] = NULL;
    if (jnode_has_type(jnode_get(message, "prefix"), J_TRUE))
        r->options[LLM_PREFILL] = jnode_get(message, "prefix");
    llm_drop_others(r, message,
                    NAMES("role", "content", "refusal", "tool_calls", "function_call", "reasoning",
                          "reasoning_content", "reasoning_details", "annotations", "parsed",
                          "prefix"));
    JNODE_EACH(detail, jnode_get(message, "reasoning_details"))
        if (!llm_read_thought(r, (struct llm_thought){0}, NULL, jnode_get(detail, "data")))
            return false;
    if (!llm_read_content(r, jnode_get(message, "content"), read_part) ||
        !llm_read_text(r, jnode_get(message, "refusal"), NULL))
        return false;
    JNODE_EACH(call, jnode_get(message, "tool_calls"))
        if (!read_call(r, jnode_get(call, "function"), call))
            return false;
    return !jnode_is_set(old_call) || read_call(r, old_call, NULL);
}

static bool read_message(struct llm_request *r, const struct jnode *message) {
    const struct jnode *role = jnode_get(message, "role"), *content = jnode_get(message, "content");
    if (jnode_is(role, "tool") || jnode_is(role, "function")) {
        struct llm_part result = {.member = SPAN("tool_call_id"),
                                  .id = jnode_inner(jnode_get(message, "tool_call_id"))};
        return llm_begin_turn(r, LLM_USER) &&
               llm_read_result(r, result, content, read_part, message);
    }
    if (!llm_begin_turn_of(r, role))
        return false;
    if (r->last_turn->role == LLM_ASSISTANT)
        return read_answer(r, message);
    llm_drop_others(r, message, NAMES("role", "content"));
    return llm_read_content(r, content, read_part);
}

static void read_thinking(struct llm_request *r, const struct jnode *body) {
    const struct jnode *effort = jnode_get(body, "reasoning_effort");
    const struct jnode *reasoning = jnode_get(body, "reasoning");
    llm_read_effort(r, effort, effort);
    llm_read_effort(r, jnode_get(reasoning, "effort"), reasoning);
    llm_read_budget(r, jnode_get(reasoning, "max_tokens"), reasoning);
    llm_read_thinking(r, jnode_get(reasoning, "enabled"));
    llm_read_thinking(r, jnode_get(body, "enable_thinking"));
    llm_read_thinking(r, jnode_get(body, "thinking"));
    JNODE_EACH_KEY(key, body)
        if (jnode_is(key, "thinking_token_budget") || jnode_is(key, "thinking_budget"))
            llm_read_budget(r, jnode_value(key), jnode_value(key));
}

bool chat_decode(const struct jnode *body, struct llm_request *r) {
    const struct jnode *format = jnode_get(body, "response_format");
    r->max_output_tokens = tighter_limit(jnode_count(jnode_get(body, "max_tokens")),
                                         jnode_count(jnode_get(body, "max_completion_tokens")));
    if (!llm_read_members(r, body,
                          NAMES("messages", "max_tokens", "max_completion_tokens", "tools",
                                "tool_choice", "functions", "function_call", "response_format",
                                "reasoning_effort", "reasoning", "thinking", "enable_thinking",
                                "thinking_token_budget", "thinking_budget")) ||
        !llm_read_format(r, format, jnode_get(format, "json_schema")) || !read_tools(r, body))
        return false;
    read_thinking(r, body);
    JNODE_EACH(message, jnode_get(body, "messages"))
        if (!read_message(r, message))
            return false;
    return true;
}
