/* Reads a Responses request into the neutral form. */
#include "core/api/translate/decode.h"

#include "core/api/responses/responses.h"

static bool read_tools(struct llm_request *r, const struct jnode *tools, struct span group);

static bool read_tool(struct llm_request *r, const struct jnode *tool, struct span group) {
    const struct jnode *type = jnode_get(tool, "type");
    struct llm_tool function = {.schema = jnode_get(tool, "parameters"), .group = group};
    if (jnode_is(type, "custom"))
        return llm_read_free_text_tool(r, group, tool);
    if (jnode_is(type, "namespace"))
        return read_tools(r, jnode_get(tool, "tools"), jnode_inner(jnode_get(tool, "name")));
    if (responses_search_is_optional(tool)) {
        llm_drop(r, jnode_inner(type));
        return true;
    }
    if (jnode_is(type, "tool_search") && jnode_is(jnode_get(tool, "execution"), "client")) {
        function.form = LLM_TOOL_SEARCH;
        function.own_name = jnode_inner(type);
    } else if (!jnode_is(type, "function")) {
        return llm_refuse(r, type ? jnode_inner(type) : SPAN("tools"), " as a tool");
    }
    llm_drop_others(r, tool,
                    NAMES("type", "name", "description", "parameters", "strict", "execution"));
    return llm_read_tool(r, function, tool);
}

static bool read_tools(struct llm_request *r, const struct jnode *tools, struct span group) {
    JNODE_EACH(tool, tools)
        if (!read_tool(r, tool, group))
            return false;
    return true;
}

static bool read_part(struct llm_request *r, const struct jnode *part) {
    const struct jnode *type = jnode_get(part, "type"), *data = jnode_get(part, "file_data");
    struct llm_part medium = {LLM_IMAGE, jnode_inner(type), .detail = jnode_get(part, "detail")};
    if (is_one_of(type, NAMES("input_text", "output_text", "text", "refusal")))
        return llm_read_text(r, jnode_get(part, jnode_is(type, "refusal") ? "refusal" : "text"),
                             part);
    if (jnode_is_set(jnode_get(part, "file_id")))
        return llm_refuse(r, SPAN("file_id"), "");
    if (jnode_is(type, "input_image"))
        return llm_read_medium(r, medium, jnode_get(part, "image_url"), part);
    if (!jnode_is(type, "input_file"))
        return llm_refuse(r, type ? jnode_inner(type) : SPAN("content"), " as a part");
    medium = (struct llm_part){LLM_DOCUMENT, medium.member, .data = jnode_inner(data),
                               .name = jnode_inner(jnode_get(part, "filename"))};
    return llm_read_medium(r, medium, medium.data.len ? data : jnode_get(part, "file_url"), part);
}

static bool read_call(struct llm_request *r, const struct jnode *item, const struct jnode *type) {
    bool is_free = jnode_is(type, "custom_tool_call");
    struct llm_part call = {.member = jnode_inner(type),
                            .name = jnode_is(type, "tool_search_call")
                                        ? SPAN("tool_search")
                                        : jnode_inner(jnode_get(item, "name")),
                            .arguments = jnode_get(item, is_free ? "input" : "arguments"),
                            .is_free_text = is_free};
    return llm_begin_turn(r, LLM_ASSISTANT) && llm_read_call(r, call, item);
}

/* What a search has found is offered as tools, so the result only names them. */
static bool read_found_tool(struct llm_request *r, const struct jnode *tool) {
    return read_tool(r, tool, SPAN_NONE) && llm_read_text(r, jnode_get(tool, "name"), NULL);
}

static bool read_result(struct llm_request *r, const struct jnode *item, const struct jnode *type) {
    struct llm_part result = {.member = jnode_inner(type),
                              .id = jnode_inner(jnode_get(item, "call_id"))};
    bool is_search = jnode_is(type, "tool_search_output");
    return llm_begin_turn(r, LLM_USER) &&
           llm_read_result(r, result, jnode_get(item, is_search ? "tools" : "output"),
                           is_search ? read_found_tool : read_part, item);
}

static bool read_reasoning(struct llm_request *r, const struct jnode *item) {
    const struct jnode *summary = jnode_first(jnode_get(item, "summary"));
    struct llm_thought thought = {.text = jnode_inner(jnode_get(summary, "text"))};
    return llm_begin_turn(r, LLM_ASSISTANT) &&
           llm_read_thought(r, thought, NULL, jnode_get(item, "encrypted_content"));
}

static bool read_item(struct llm_request *r, const struct jnode *item) {
    const struct jnode *type = jnode_get(item, "type"), *role = jnode_get(item, "role");
    if (jnode_is(type, "additional_tools"))
        return read_tools(r, jnode_get(item, "tools"), SPAN_NONE);
    if (jnode_is(type, "message") || (role && !jnode_is_set(type)))
        return llm_begin_turn_of(r, role) &&
               llm_read_content(r, jnode_get(item, "content"), read_part);
    if (jnode_is(type, "reasoning"))
        return read_reasoning(r, item);
    if (jnode_is(type, "web_search_call")) { /* what it found is in the answer after it */
        llm_drop(r, jnode_inner(type));
        return true;
    }
    bool is_clients = !jnode_is(jnode_get(item, "execution"), "server");
    if (is_clients &&
        is_one_of(type, NAMES("function_call", "custom_tool_call", "tool_search_call")))
        return read_call(r, item, type);
    if (is_clients && is_one_of(type, NAMES("function_call_output", "custom_tool_call_output",
                                            "tool_search_output")))
        return read_result(r, item, type);
    return llm_refuse(r, jnode_inner(type).len ? jnode_inner(type) : SPAN("item_reference"), "");
}

static bool read_options(const struct jnode *body, struct llm_request *r) {
    const struct jnode *text = jnode_get(body, "text"), *format = jnode_get(text, "format");
    const struct jnode *reasoning = jnode_get(body, "reasoning");
    r->max_output_tokens = jnode_count(jnode_get(body, "max_output_tokens"));
    llm_note(r, LLM_VERBOSITY, jnode_get(text, "verbosity"));
    llm_read_effort(r, jnode_get(reasoning, "effort"), reasoning);
    llm_read_budget(r, jnode_get(reasoning, "max_tokens"), reasoning);
    r->thinking.shows_text = jnode_is_set(jnode_get(reasoning, "summary"));
    llm_drop_others(r, reasoning, NAMES("effort", "max_tokens", "summary", "generate_summary"));
    JNODE_EACH(extra, jnode_get(body, "include"))
        if (span_ends(jnode_inner(extra), "logprobs"))
            return llm_refuse(r, SPAN("include"), " with logprobs");
    return llm_read_members(r, body,
                            NAMES("input", "instructions", "max_output_tokens", "tools",
                                  "tool_choice", "text", "reasoning", "include")) &&
           llm_read_format(r, format, format);
}

bool responses_decode(const struct jnode *body, struct llm_request *r) {
    const struct jnode *input = jnode_get(body, "input");
    if (!read_options(body, r) || !read_tools(r, jnode_get(body, "tools"), SPAN_NONE) ||
        !llm_begin_turn(r, LLM_SYSTEM) || !llm_read_text(r, jnode_get(body, "instructions"), NULL))
        return false;
    if (jnode_inner(input).len && !(llm_begin_turn(r, LLM_USER) && llm_read_text(r, input, NULL)))
        return false;
    JNODE_EACH(item, input)
        if (!read_item(r, item))
            return false;
    return llm_read_tool_choice(r, jnode_get(body, "tool_choice"));
}
