/* Writes a neutral request as a Converse request, in the terms of its model's family. */
#include "core/api/translate/encode.h"
#include "core/api/converse/converse.h"
#include "lib/json/write.h"

enum { STOP_SEQUENCES_MAX = 2500 };

#define THREE_EFFORTS (EFFORT_BIT(EFFORT_LOW) | EFFORT_BIT(EFFORT_MEDIUM) | EFFORT_BIT(EFFORT_HIGH))
#define NOVA                                                                                       \
    (IS_NOVA | CACHES | GOES_ON | LACKS_SCHEMAS | RESULTS_HAVE_STATUS | RESULTS_HOLD_IMAGES)
#define HOLD_BOTH (RESULTS_HOLD_IMAGES | RESULTS_HOLD_DOCUMENTS)

/* The first row that matches counts. From recorded requests, and PydanticAI's model profiles. */
static const struct family {
    const char *name; /* a part of the model's */
    unsigned traits;
    /* The EFFORT_BITs that it takes, and what stands around one among its own fields. */
    unsigned efforts;
    const char *before_effort, *after_effort;
} families[] = {
    {"anthropic.", IS_CLAUDE | CACHES | GOES_ON | RESULTS_HAVE_STATUS | HOLD_BOTH, 0, "", ""},
    {"amazon.nova-2", NOVA, THREE_EFFORTS,
     "'reasoningConfig':{'type':'enabled','maxReasoningEffort':", "}"},
    {"amazon.nova", NOVA, 0, "", ""},
    {"openai.gpt-oss", ALWAYS_THINKS, THREE_EFFORTS, "'reasoning_effort':", ""},
    {"openai.", ALWAYS_THINKS | LACKS_SAMPLING, THREE_EFFORTS, "'reasoning':{'effort':", "}"},
    {"xai.", ALWAYS_THINKS | LACKS_SAMPLING | LACKS_SCHEMAS, THREE_EFFORTS,
     "'reasoning':{'effort':", "}"},
    {"qwen.qwen3", 0, THREE_EFFORTS, "'reasoning_config':", ""},
    {"deepseek.v3", 0, EFFORT_BIT(EFFORT_HIGH), "'reasoning_effort':", ""},
    {"zai.", 0, EFFORT_BIT(EFFORT_HIGH), "'reasoning_effort':", ""},
    {"meta.", LACKS_SCHEMAS | RESULTS_STAND_ALONE | HOLD_BOTH, 0, "", ""},
    {"mistral.", RESULTS_STAND_ALONE | RESULTS_HOLD_DOCUMENTS, 0, "", ""},
    {"writer.", LACKS_SCHEMAS | RESULTS_STAND_ALONE, 0, "", ""},
    {"", RESULTS_HOLD_IMAGES, 0, "", ""},
};

static const struct family *family_of(struct span model) {
    const struct family *family = families;
    while (*family->name && !span_contains(model, family->name))
        family++;
    return family;
}

/* Bedrock refuses bounds on numbers, and open objects. */
static void add_strict_schema(struct llm_request *r, const struct llm_tool *tool, const char *name,
                              struct buf *out) {
    const struct schema_rules rules = {NAMES("$defs", "definitions", "$ref", "type", "format",
                                             "title", "description", "default", "enum", "const",
                                             "items", "minItems", "anyOf", "allOf", "properties",
                                             "additionalProperties", "required"),
                                       .closes_objects = true, .has_few_bounds = true};
    llm_add_enforced_schema(r, tool, SPAN_NONE, &rules, name, out);
}

static void add_tool(struct llm_request *r, const struct llm_tool *tool, unsigned traits,
                     struct buf *out) {
    bool is_strict = tool->is_strict && !(traits & LACKS_SCHEMAS) &&
                     !llm_schema_is_open(tool->schema) && llm_take(r, LLM_STRICT_TOOLS);
    add_fixed(out, "{'toolSpec':{");
    add_escaped(out, "name", tool->name);
    if (tool->description.len)
        add_escaped(out, "description", tool->description);
    add_fixed(out, is_strict ? "'strict':true,'inputSchema':{" : "'inputSchema':{");
    if (is_strict)
        add_strict_schema(r, tool, "json", out);
    else
        llm_add_schema(tool->schema, SPAN_NONE, NULL, "json", out);
    buf_add_text(out, "}}}");
    converse_add_cache_point(traits & IS_CLAUDE ? tool->cache_mark : NULL, traits, out);
}

static void add_tool_config(struct llm_request *r, unsigned traits, struct buf *out) {
    add_fixed(out, "'toolConfig':{'tools':[");
    LLM_EACH(llm_tool, tool, r->tools)
        add_tool(r, tool, traits, out);
    buf_add_char(out, ']');
    if (r->tool_choice >= LLM_TOOLS_ANY) {
        llm_take(r, LLM_FORCED_TOOL);
        /* More models take "any", which with one tool says the same. */
        if (r->tool_choice == LLM_TOOLS_ANY ||
            (!r->tools->next && !(traits & (IS_CLAUDE | IS_NOVA))))
            add_fixed(out, "'toolChoice':{'any':{}}");
        else
            buf_printf(out, ",\"toolChoice\":{\"tool\":{\"name\":\"%.*s\"}}",
                       SPAN_ARG(r->tool_name));
    }
    buf_add_char(out, '}');
}

/* Whether the format goes in outputConfig. If not, this meets it in another way if it can. */
static bool settle_format(struct llm_request *r, unsigned traits) {
    if (!r->options[LLM_FORMAT])
        return false;
    if (r->tool_choice >= LLM_TOOLS_ANY) { /* the answer is a call, and has no text to format */
        llm_take(r, LLM_FORMAT);
        return false;
    }
    if (r->format.schema && !(traits & LACKS_SCHEMAS) && !llm_schema_is_open(r->format.schema))
        return llm_take(r, LLM_FORMAT) != NULL;
    if (r->format.schema)
        llm_format_by_tool(r);
    else
        llm_format_by_instruction(r);
    return false;
}

/* The schema goes as a string. */
static void add_output_config(struct llm_request *r, struct buf *out) {
    const struct llm_format *format = &r->format;
    struct buf member = buf_with_limit(out->limit);
    buf_add_char(&member, '{');
    add_strict_schema(r, NULL, "", &member);
    add_fixed(out,
              "'outputConfig':{'textFormat':{'type':'json_schema','structure':{'jsonSchema':{");
    add_escaped(out, "name", format->name.len ? format->name : SPAN("answer"));
    if (format->description.len)
        add_escaped(out, "description", format->description);
    add_key(out, "schema");
    jwrite_string(out, span_after(buf_span(&member), strlen("{\"\":")));
    buf_add_text(out, "}}}}");
    out->failed |= member.failed;
    buf_free(&member);
}

/* These two return whether the model is asked to think. */
static bool add_claudes_thinking(struct llm_request *r, struct buf *out) {
    if (r->tool_choice >= LLM_TOOLS_ANY || r->options[LLM_PREFILL] || llm_loop_lacks_thinking(r) ||
        r->thinking.mode != LLM_THINKING_ON)
        return false;
    if (r->shape->abilities.efforts) {
        enum effort effort = llm_effort(r, THREE_EFFORTS);
        add_fixed(out, "'thinking':{'type':'adaptive'}");
        if (effort > EFFORT_NONE)
            buf_printf(out, ",\"output_config\":{\"effort\":\"%s\"}", effort_names[effort]);
        return true;
    }
    int64_t budget = llm_thinking_budget(r, MESSAGES_MIN_THINKING_TOKENS);
    if (budget > 0) {
        add_fixed(out, "'thinking':{'type':'enabled','budget_tokens':");
        buf_add_int(out, budget);
        buf_add_char(out, '}');
    }
    return budget > 0;
}

static bool add_effort(struct llm_request *r, const struct family *family, struct buf *out) {
    bool can_be_off = !(family->traits & ALWAYS_THINKS);
    if (!family->efforts || (can_be_off && r->thinking.mode == LLM_THINKING_UNSAID))
        return false;
    enum effort effort =
        llm_effort(r, family->efforts | (can_be_off ? EFFORT_BIT(EFFORT_NONE) : 0));
    if (effort <= EFFORT_NONE)
        return false;
    /* Nova takes no cap at its highest effort. */
    if (effort == EFFORT_HIGH && family->traits & IS_NOVA && r->max_output_tokens != NONE)
        effort = EFFORT_MEDIUM;
    add_fixed(out, family->before_effort);
    jwrite_string(out, span_of(effort_names[effort]));
    buf_add_text(out, family->after_effort);
    return true;
}

/* Returns whether the model takes sampling settings beside these fields. */
static bool add_model_fields(struct llm_request *r, const struct family *family, struct buf *out) {
    size_t start = out->len;
    bool is_claude = family->traits & IS_CLAUDE, is_nova = family->traits & IS_NOVA;
    add_fixed(out, "'additionalModelRequestFields':{");
    bool thinks = is_claude ? add_claudes_thinking(r, out) : add_effort(r, family, out);
    bool samples = !(family->traits & LACKS_SAMPLING) && !r->shape->abilities.refuses_sampling &&
                   !(thinks && (is_claude || is_nova));
    if (samples && is_claude) {
        llm_add_number(r, LLM_TOP_K, "top_k", 0, 500, out);
    } else if (samples && is_nova) {
        size_t config = out->len;
        add_fixed(out, "'inferenceConfig':{");
        llm_add_number(r, LLM_TOP_K, "topK", 0, 128, out);
        close_or_undo(out, config, '}');
    }
    close_or_undo(out, start, '}');
    return samples;
}

static void add_inference_config(struct llm_request *r, unsigned traits, bool samples,
                                 struct buf *out) {
    add_fixed(out, "'inferenceConfig':{");
    if (r->max_output_tokens != NONE) {
        add_key(out, "maxTokens");
        buf_add_int(out, MIN(r->max_output_tokens, INT32_MAX));
    }
    if (samples)
        llm_add_number(r, LLM_TEMPERATURE, "temperature", 0, 1, out);
    if (samples && !(traits & IS_CLAUDE && r->options[LLM_TEMPERATURE])) /* it takes only one */
        llm_add_number(r, LLM_TOP_P, "topP", 0, 1, out);
    llm_add_stop(r, "stopSequences", STOP_SEQUENCES_MAX, out);
    buf_add_char(out, '}');
}

bool converse_encode(struct llm_request *r, struct buf *out) {
    const struct family *family = family_of(r->model);
    bool has_format = settle_format(r, family->traits);
    /* Converse cannot forbid calls, so the model is not told of the tools. */
    bool has_tools = r->tools && r->tool_choice != LLM_TOOLS_NONE;
    buf_add_text(out, r->shape->counting ? "{\"input\":{\"converse\":{" : "{");
    if (family->traits & CACHES)
        llm_take(r, LLM_CACHE_MARKS);
    if (!converse_add_conversation(r, family->traits, has_tools, out))
        return false;
    if (has_tools)
        add_tool_config(r, family->traits, out);
    bool samples = add_model_fields(r, family, out);
    if (r->shape->counting) {
        buf_add_text(out, "}}}");
        return true;
    }
    add_inference_config(r, family->traits, samples, out);
    if (has_format)
        add_output_config(r, out);
    if (is_one_of(r->options[LLM_SERVICE_TIER], NAMES("flex", "priority"))) {
        add_fixed(out, "'serviceTier':{");
        llm_add_option(r, LLM_SERVICE_TIER, "type", out);
        buf_add_char(out, '}');
    }
    add_fixed(out, r->shape->asks_flex ? "'serviceTier':{'type':'flex'}" : "");
    buf_add_char(out, '}');
    return true;
}
