/* Reads a Messages request into the neutral form. */
#include "core/api/translate/decode.h"

#include "core/api/messages/messages.h"
#include "core/api/translate/seal.h"

/* A tool with a versioned type has a schema that only Claude knows. */
static bool read_tool(struct llm_request *r, const struct jnode *tool) {
    const struct jnode *type = jnode_get(tool, "type");
    if (jnode_is_set(type) && !jnode_is(type, "custom"))
        return llm_refuse(r, jnode_inner(type), " as a tool");
    llm_drop_others(
        r, tool, NAMES("name", "description", "input_schema", "type", "strict", "cache_control"));
    return llm_read_tool(r,
                         (struct llm_tool){.schema = jnode_get(tool, "input_schema"),
                                           .cache_mark = jnode_get(tool, "cache_control")},
                         tool);
}

static bool read_block(struct llm_request *r, const struct jnode *block);

/* A document of text, or a search result. */
static bool read_titled(struct llm_request *r, const struct jnode *block,
                        const struct jnode *content) {
    return llm_read_text(r, jnode_get(block, "title"), NULL) &&
           llm_read_text(r, jnode_get(block, "context"), NULL) &&
           (jnode_first(content) ? llm_read_content(r, content, read_block)
                                 : llm_read_text(r, content, block));
}

static bool read_medium(struct llm_request *r, const struct jnode *block, struct llm_part part) {
    const struct jnode *source = jnode_get(block, "source"), *type = jnode_get(source, "type");
    llm_drop_others(r, block, NAMES("type", "source", "title", "context", "cache_control"));
    if (jnode_is(type, "file"))
        return llm_refuse(r, SPAN("file_id"), "");
    if (jnode_is(type, "text") || jnode_is(type, "content"))
        return read_titled(r, block,
                           jnode_get(source, jnode_is(type, "text") ? "data" : "content"));
    part.media_type = jnode_inner(jnode_get(source, "media_type"));
    if (part.type == LLM_DOCUMENT && !part.media_type.len)
        part.media_type = SPAN("application/pdf");
    part.data = jnode_inner(jnode_get(source, "data"));
    return llm_read_text(r, jnode_get(block, "title"), NULL) &&
           llm_read_text(r, jnode_get(block, "context"), NULL) &&
           llm_read_medium(r, part, jnode_get(source, "url"), block);
}

/* Claude Code's opens the system prompt and differs in each call, which would defeat any cache. */
static bool is_attribution(const struct llm_request *r, const struct jnode *block) {
    return r->last_turn->role == LLM_SYSTEM &&
           span_starts(jnode_inner(jnode_get(block, "text")), "x-anthropic-billing-header:");
}

static bool read_tool_block(struct llm_request *r, const struct jnode *block, bool is_call) {
    if (is_call)
        return llm_read_call(r,
                             (struct llm_part){.member = SPAN("tool_use"),
                                               .name = jnode_inner(jnode_get(block, "name")),
                                               .arguments = jnode_get(block, "input")},
                             block);
    struct llm_part result = {.member = SPAN("tool_result"),
                              .id = jnode_inner(jnode_get(block, "tool_use_id")),
                              .is_error = jnode_has_type(jnode_get(block, "is_error"), J_TRUE)};
    return llm_read_result(r, result, jnode_get(block, "content"), read_block, block);
}

static bool read_block(struct llm_request *r, const struct jnode *block) {
    const struct jnode *type = jnode_get(block, "type");
    struct llm_thought thought = {.is_redacted = jnode_is(type, "redacted_thinking")};
    if (jnode_is(type, "text"))
        return is_attribution(r, block) || llm_read_text(r, jnode_get(block, "text"), block);
    if (jnode_is(type, "tool_use") || jnode_is(type, "tool_result"))
        return read_tool_block(r, block, jnode_is(type, "tool_use"));
    if (jnode_is(type, "image") || jnode_is(type, "document"))
        return read_medium(r, block,
                           (struct llm_part){jnode_is(type, "image") ? LLM_IMAGE : LLM_DOCUMENT,
                                             .member = jnode_inner(type)});
    if (thought.is_redacted || jnode_is(type, "thinking")) {
        thought.text = jnode_inner(jnode_get(block, "thinking"));
        return r->last_turn->role != LLM_ASSISTANT ||
               llm_read_thought(r, thought, ISSUER_ANTHROPIC,
                                jnode_get(block, thought.is_redacted ? "data" : "signature"));
    }
    if (jnode_is(type, "search_result"))
        return llm_read_text(r, jnode_get(block, "source"), NULL) &&
               read_titled(r, block, jnode_get(block, "content"));
    if (jnode_is(type, "compaction"))
        return llm_read_text(r, jnode_get(block, "content"), block);
    /* These load a deferred tool, and a translation offers all from the start. */
    if (jnode_is(type, "tool_reference"))
        return llm_read_text(r, jnode_get(block, "tool_name"), block);
    if (jnode_is(type, "tool_addition") && !jnode_get(jnode_get(block, "tool"), "input_schema"))
        return true;
    if (jnode_is(type, "tool_addition"))
        return read_tool(r, jnode_get(block, "tool"));
    return llm_refuse(r, type ? jnode_inner(type) : SPAN("content"), " as a block");
}

static bool read_options(const struct jnode *body, struct llm_request *r) {
    const struct jnode *config = jnode_get(body, "output_config");
    const struct jnode *format = jnode_get(config, "format");
    format = jnode_is_set(format) ? format : jnode_get(body, "output_format");
    r->max_output_tokens = jnode_count(jnode_get(body, "max_tokens"));
    llm_note(r, LLM_USER_ID, jnode_get(jnode_get(body, "metadata"), "user_id"));
    llm_read_thinking(r, jnode_get(body, "thinking"));
    llm_read_effort(r, jnode_get(config, "effort"), jnode_get(config, "effort"));
    llm_drop_others(r, config, NAMES("format", "effort"));
    if (!llm_read_members(r, body,
                          NAMES("messages", "max_tokens", "system", "tools", "tool_choice",
                                "thinking", "output_config", "output_format", "metadata")) ||
        !llm_read_format(r, format, format))
        return false;
    r->format.is_strict = true;
    return true;
}

bool messages_decode(const struct jnode *body, struct llm_request *r) {
    const struct jnode *messages = jnode_get(body, "messages"), *role = NULL;
    if (!read_options(body, r))
        return false;
    JNODE_EACH(tool, jnode_get(body, "tools"))
        if (!read_tool(r, tool))
            return false;
    if (!llm_begin_turn(r, LLM_SYSTEM) ||
        !llm_read_content(r, jnode_get(body, "system"), read_block))
        return false;
    JNODE_EACH(message, messages)
        if (!llm_begin_turn_of(r, role = jnode_get(message, "role")) ||
            !llm_read_content(r, jnode_get(message, "content"), read_block))
            return false;
    r->options[LLM_PREFILL] = jnode_is(role, "assistant") ? messages : NULL;
    return llm_read_tool_choice(r, jnode_get(body, "tool_choice"));
}
