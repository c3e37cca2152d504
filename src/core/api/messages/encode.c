/* Writes a neutral request as a Messages request. */
#include "core/api/translate/encode.h"

#include "core/api/messages/messages.h"
#include "core/api/thinking.h"

enum { DEFAULT_CAP = 4096 };

/* As anthropic-sdk-python's transform_schema has them. */
static const struct schema_rules strict_rules = {
    NAMES("type", "properties", "required", "additionalProperties", "items", "anyOf", "allOf",
          "enum", "const", "$ref", "$defs", "definitions", "title", "default"),
    .closes_objects = true, .has_few_bounds = true};

static void close_block(const struct jnode *cache_mark, struct buf *out) {
    if (cache_mark)
        add_fixed(out, llm_mark_is_long(cache_mark)
                           ? "'cache_control':{'type':'ephemeral','ttl':'1h'}"
                           : "'cache_control':{'type':'ephemeral'}");
    buf_add_char(out, '}');
}

static bool add_medium(struct llm_request *r, const struct llm_part *part, struct buf *out) {
    static const char *const images[] = {"image/jpeg", "image/png", "image/gif", "image/webp"};
    struct span type = llm_media_type(part);
    bool is_image = part->type == LLM_IMAGE;
    bool is_taken = is_image ? span_index(type, images, COUNT(images)) != NONE
                             : span_is(type, "application/pdf");
    if (part->type > LLM_DOCUMENT || (!is_taken && (type.len || !part->url.len)))
        return llm_refuse(r, part->member,
                          is_image                     ? " that is not JPEG, PNG, GIF or WebP"
                          : part->type == LLM_DOCUMENT ? " that is neither PDF nor text"
                                                       : "");
    add_fixed(out, is_image ? "{'type':'image'" : "{'type':'document'");
    add_fixed(out, part->url.len ? "'source':{'type':'url'" : "'source':{'type':'base64'");
    if (!part->url.len)
        add_escaped(out, "media_type", type);
    add_escaped(out, part->url.len ? "url" : "data", part->url.len ? part->url : part->data);
    buf_add_char(out, '}');
    return true;
}

static bool add_blocks(struct llm_request *r, const struct llm_part *parts, const char *name,
                       struct buf *out);

static bool open_block(struct llm_request *r, const struct llm_part *part, struct buf *out) {
    switch (part->type) {
    case LLM_TEXT:
        add_fixed(out, "{'type':'text'");
        add_escaped(out, "text", part->text);
        return true;
    case LLM_THINKING:
        messages_open_thinking(&part->thought, out);
        return true;
    case LLM_CALL:
        add_fixed(out, "{'type':'tool_use'");
        add_escaped(out, "id", part->id);
        add_escaped(out, "name", part->name);
        return llm_add_arguments(r, part, "input", out);
    case LLM_RESULT:
        add_fixed(out, "{'type':'tool_result'");
        add_escaped(out, "tool_use_id", part->id);
        return add_blocks(r, part->content, "content", out);
    default:
        return add_medium(r, part, out);
    }
}

static bool add_blocks(struct llm_request *r, const struct llm_part *parts, const char *name,
                       struct buf *out) {
    add_key(out, name);
    buf_add_char(out, '[');
    LLM_EACH(llm_part, part, parts) {
        if (!open_block(r, part, out))
            return false;
        close_block(part->cache_mark, out);
    }
    buf_add_char(out, ']');
    return true;
}

static bool add_messages(struct llm_request *r, struct buf *out) {
    if (r->system && !add_blocks(r, r->system, "system", out))
        return false;
    add_fixed(out, "'messages':[");
    LLM_EACH(llm_turn, turn, r->turns) {
        add_fixed(out, turn->role == LLM_USER ? "{'role':'user'" : "{'role':'assistant'");
        if (!add_blocks(r, turn->parts, "content", out))
            return false;
        buf_add_char(out, '}');
    }
    /* Other APIs answer an assistant's last message anew, where this one goes on with it. */
    if (r->last_turn->role == LLM_ASSISTANT &&
        (r->shape->abilities.refuses_prefill || !llm_take(r, LLM_PREFILL)))
        add_fixed(out, "{'role':'user','content':'" LLM_FILLER "'}");
    buf_add_char(out, ']');
    return true;
}

static void add_tools(struct llm_request *r, struct buf *out) {
    static const char *const choices[] = {[LLM_TOOLS_AUTO] = "auto",
                                          [LLM_TOOLS_NONE] = "none",
                                          [LLM_TOOLS_ANY] = "any",
                                          [LLM_TOOLS_NAMED] = "tool"};
    if (!r->tools)
        return;
    add_fixed(out, "'tools':[");
    LLM_EACH(llm_tool, tool, r->tools) {
        bool is_strict =
            tool->is_strict && !llm_schema_is_open(tool->schema) && llm_take(r, LLM_STRICT_TOOLS);
        add_fixed(out, is_strict ? "{'strict':true" : "{");
        add_escaped(out, "name", tool->name);
        if (tool->description.len)
            add_escaped(out, "description", tool->description);
        if (is_strict)
            llm_add_enforced_schema(r, tool, SPAN_NONE, &strict_rules, "input_schema", out);
        else
            llm_add_schema(tool->schema, SPAN_NONE, NULL, "input_schema", out);
        close_block(tool->cache_mark, out);
    }
    buf_add_char(out, ']');
    llm_take(r, LLM_FORCED_TOOL);
    bool is_limited = llm_take(r, LLM_ONE_CALL) && r->tool_choice != LLM_TOOLS_NONE;
    if (r->tool_choice == LLM_TOOLS_AUTO && !is_limited)
        return;
    buf_printf(out, ",\"tool_choice\":{\"type\":\"%s\"", choices[r->tool_choice]);
    if (r->tool_choice == LLM_TOOLS_NAMED)
        add_escaped(out, "name", r->tool_name);
    buf_add_text(out, is_limited ? ",\"disable_parallel_tool_use\":true}" : "}");
}

/* Returns whether the model will think. No model does so beside a forced tool. */
static bool add_thinking(struct llm_request *r, enum effort *effort, struct buf *out) {
    const struct abilities *model = &r->shape->abilities;
    if (r->thinking.mode == LLM_THINKING_OFF || r->tool_choice >= LLM_TOOLS_ANY) {
        bool turns_off = model->thinks_unasked && !model->always_thinks;
        add_fixed(out, turns_off ? "'thinking':{'type':'disabled'}" : "");
        if (r->thinking.mode == LLM_THINKING_OFF && !model->always_thinks)
            llm_take(r, LLM_REASONING);
        return model->always_thinks;
    }
    if (model->efforts && !span_contains(r->model, "opus-4-5")) { /* which has only the effort */
        *effort = llm_effort(r, ANY_EFFORT & ~(EFFORT_BIT(EFFORT_LOW) - 1));
        add_fixed(out, *effort == EFFORT_UNSET ? "" : "'thinking':{'type':'adaptive'}");
        return *effort != EFFORT_UNSET || model->thinks_unasked;
    }
    int64_t budget =
        llm_loop_lacks_thinking(r) ? NONE : llm_thinking_budget(r, MESSAGES_MIN_THINKING_TOKENS);
    if (budget == NONE)
        return false;
    add_fixed(out, "'thinking':{'type':'enabled'");
    add_count(out, "budget_tokens", budget);
    buf_add_char(out, '}');
    if (r->max_output_tokens == NONE)
        r->max_output_tokens = budget + DEFAULT_CAP;
    return true;
}

static void add_output_config(struct llm_request *r, enum effort effort, bool has_format,
                              struct buf *out) {
    if (effort == EFFORT_UNSET && !has_format)
        return;
    add_fixed(out, "'output_config':{");
    if (effort != EFFORT_UNSET)
        add_escaped(out, "effort", span_of(effort_names[effort]));
    if (has_format) {
        add_fixed(out, "'format':{'type':'json_schema'");
        llm_add_enforced_schema(r, NULL, r->format.description, &strict_rules, "schema", out);
        buf_add_char(out, '}');
    }
    buf_add_char(out, '}');
}

static void add_options(struct llm_request *r, bool thinks, struct buf *out) {
    const struct jnode *stop = r->options[LLM_STOP];
    bool has_blank = jnode_inner(stop).at && llm_is_blank(jnode_inner(stop));
    JNODE_EACH(sequence, stop)
        has_blank |= llm_is_blank(jnode_inner(sequence));
    if (r->max_output_tokens == NONE)
        r->max_output_tokens = DEFAULT_CAP;
    add_count(out, "max_tokens", r->max_output_tokens);
    add_fixed(out, r->stream ? "'stream':true" : "");
    if (!has_blank)
        llm_add_stop(r, "stop_sequences", SIZE_MAX, out);
    if (jnode_inner(r->options[LLM_USER_ID]).len) {
        add_fixed(out, "'metadata':{");
        llm_add_user(r, "user_id", out);
        buf_add_char(out, '}');
    }
    if (thinks)
        return;
    size_t before = out->len;
    llm_add_number(r, LLM_TEMPERATURE, "temperature", 0, 1, out);
    if (out->len == before) /* it refuses the two together */
        llm_add_number(r, LLM_TOP_P, "top_p", 0, 1, out);
    llm_add_number(r, LLM_TOP_K, "top_k", 1, INT32_MAX, out);
}

bool messages_encode(struct llm_request *r, struct buf *out) {
    enum effort effort = EFFORT_UNSET;
    bool has_format =
        r->format.schema && !llm_schema_is_open(r->format.schema) && llm_take(r, LLM_FORMAT);
    if (r->options[LLM_FORMAT] && !has_format && !llm_format_by_tool(r))
        llm_format_by_instruction(r);
    llm_take(r, LLM_CACHE_MARKS);
    buf_add_char(out, '{');
    add_escaped(out, "model", r->model);
    bool thinks = add_thinking(r, &effort, out);
    if (!r->shape->counting)
        add_options(r, thinks, out);
    add_output_config(r, effort, has_format, out);
    add_tools(r, out);
    bool done = add_messages(r, out);
    buf_add_char(out, '}');
    return done;
}
