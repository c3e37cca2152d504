/* Writes a neutral request as a generateContent request. */
#include <ctype.h>

#include "core/api/gemini/gemini.h"
#include "core/api/translate/encode.h"

enum { STOP_SEQUENCES_MAX = 5, BUDGET_MAX = 24576 };

/* Google's stand-in for the signature of a call that another model made. */
#define NO_SIGNATURE "skip_thought_signature_validator"

enum generation { BEFORE_THINKING, GEMINI_2_5, GEMINI_3_ON };

struct encoding {
    struct llm_request *r;
    struct buf *out;
    enum generation generation;
};

static enum generation generation_of(struct span model) {
    if (span_contains(model, "gemini-2.5"))
        return span_contains(model, "-image") ? BEFORE_THINKING : GEMINI_2_5;
    return span_contains(model, "gemini-1.") || span_contains(model, "gemini-2.") ||
                   span_contains(model, "gemma-3")
               ? BEFORE_THINKING
               : GEMINI_3_ON;
}

/* Adds its member to a part that is open. A URL needs a type too, so one that does not tell gets
 * the commonest. */
static void add_medium(struct buf *out, const struct llm_part *part) {
    static const char *const usual[] = {[LLM_IMAGE] = "image/jpeg",
                                        [LLM_DOCUMENT] = "application/pdf",
                                        [LLM_AUDIO] = "audio/mpeg",
                                        [LLM_VIDEO] = "video/mp4"};
    struct span type = llm_media_type(part);
    add_fixed(out, part->url.len ? "'fileData':{" : "'inlineData':{");
    add_escaped(out, "mimeType", type.len ? type : span_of(usual[part->type]));
    add_escaped(out, part->url.len ? "fileUri" : "data", part->url.len ? part->url : part->data);
    buf_add_char(out, '}');
}

static bool fits_in_result(const struct encoding *e, const struct llm_part *medium) {
    return e->generation == GEMINI_3_ON && !medium->url.len &&
           (medium->type == LLM_IMAGE || span_is(medium->media_type, "application/pdf"));
}

/* Adds, as parts, a result's media that go inside it, or else those that go after it. */
static void add_media_of(const struct encoding *e, const struct llm_part *result, bool inside) {
    LLM_EACH(llm_part, part, result->content) {
        if (part->type != LLM_TEXT && fits_in_result(e, part) == inside) {
            add_fixed(e->out, "{");
            add_medium(e->out, part);
            buf_add_char(e->out, '}');
        }
    }
}

static void open_function(const struct encoding *e, const char *name, const struct llm_part *part) {
    add_key(e->out, name);
    buf_add_char(e->out, '{');
    /* Vertex refuses ids for older models, which match results to calls by their order. */
    if (e->r->shape->kind != KIND_VERTEX || e->generation == GEMINI_3_ON)
        add_escaped(e->out, "id", part->id);
    add_escaped(e->out, "name", part->name);
}

static void add_result(const struct encoding *e, const struct llm_part *result) {
    struct buf *out = e->out;
    add_fixed(out, "{");
    open_function(e, "functionResponse", result);
    add_fixed(out, "'response':{");
    llm_add_text(result->content, result->is_error ? "error" : "output", out);
    buf_add_char(out, '}');
    size_t start = out->len;
    add_fixed(out, "'parts':[");
    add_media_of(e, result, true);
    close_or_undo(out, start, ']');
    buf_add_text(out, "}}");
}

static bool add_part(const struct encoding *e, const struct llm_part *part, struct span signature) {
    add_fixed(e->out, "{");
    if (signature.len)
        add_escaped(e->out, "thoughtSignature", signature);
    if (part->type == LLM_TEXT) {
        add_escaped(e->out, "text", part->text);
    } else if (part->type == LLM_CALL) {
        open_function(e, "functionCall", part);
        if (!llm_add_arguments(e->r, part, "args", e->out))
            return false;
        buf_add_char(e->out, '}');
    } else {
        add_medium(e->out, part);
    }
    buf_add_char(e->out, '}');
    return true;
}

/* A signature sits on the part after it. In a stream, that is an empty text at the very end. */
static bool add_parts(const struct encoding *e, const struct llm_part *parts) {
    const struct llm_part *first = parts;
    for (; first && first->type == LLM_RESULT; first = first->next)
        add_result(e, first);
    for (const struct llm_part *result = parts; result != first; result = result->next)
        add_media_of(e, result, false);
    struct span signature = SPAN_NONE;
    bool has_call = false;
    LLM_EACH(llm_part, part, first) {
        if (part->type == LLM_THINKING) {
            signature = part->thought.signature;
            continue;
        }
        const struct llm_part *next = part->next;
        if (!signature.len && next && next->type == LLM_THINKING && !next->next)
            signature = next->thought.signature;
        if (!signature.len && part->type == LLM_CALL && !has_call)
            signature = SPAN(NO_SIGNATURE);
        has_call |= part->type == LLM_CALL;
        if (!add_part(e, part, signature))
            return false;
        signature = SPAN_NONE;
    }
    if (span_ends(buf_span(e->out), "["))
        add_fixed(e->out, "{'text':'" LLM_FILLER "'}");
    return true;
}

static bool add_contents(const struct encoding *e) {
    static const char filler[] = "{'role':'user','parts':[{'text':'" LLM_FILLER "'}]}";
    struct llm_request *r = e->r;
    struct buf *out = e->out;
    if (r->system) {
        add_fixed(out, "'systemInstruction':{'parts':[");
        add_parts(e, r->system);
        buf_add_text(out, "]}");
    }
    add_fixed(out, "'contents':[");
    add_fixed(out, r->turns->role == LLM_USER ? "" : filler);
    LLM_EACH(llm_turn, turn, r->turns) {
        add_fixed(out, turn->role == LLM_USER ? "{'role':'user','parts':["
                                              : "{'role':'model','parts':[");
        if (!add_parts(e, turn->parts))
            return false;
        buf_add_text(out, "]}");
    }
    bool goes_on = e->generation < GEMINI_3_ON && llm_take(r, LLM_PREFILL);
    add_fixed(out, r->last_turn->role == LLM_USER || goes_on ? "" : filler);
    buf_add_char(out, ']');
    return true;
}

static bool add_tools(const struct encoding *e) {
    struct buf *out = e->out;
    add_fixed(out, "'tools':[{'functionDeclarations':[");
    LLM_EACH(llm_tool, tool, e->r->tools) {
        if (!tool->name.len ||
            !(isalpha((unsigned char)tool->name.at[0]) || tool->name.at[0] == '_'))
            return llm_refuse(e->r, SPAN("tools"), " whose names start with a digit or a hyphen");
        add_fixed(out, "{");
        add_escaped(out, "name", tool->name);
        if (tool->description.len)
            add_escaped(out, "description", tool->description);
        llm_add_schema(tool->schema, SPAN_NONE, NULL, "parametersJsonSchema", out);
        buf_add_char(out, '}');
    }
    buf_add_text(out, "]}]");
    return true;
}

static void add_tool_config(const struct encoding *e) {
    struct llm_request *r = e->r;
    bool is_strict = e->generation >= GEMINI_2_5 && llm_take(r, LLM_STRICT_TOOLS);
    llm_take(r, LLM_FORCED_TOOL);
    if ((r->tool_choice == LLM_TOOLS_AUTO && !is_strict) || r->shape->counting)
        return;
    add_fixed(e->out, "'toolConfig':{'functionCallingConfig':{");
    add_fixed(e->out, r->tool_choice == LLM_TOOLS_AUTO   ? "'mode':'VALIDATED'"
                      : r->tool_choice == LLM_TOOLS_NONE ? "'mode':'NONE'"
                                                         : "'mode':'ANY'");
    if (r->tool_choice == LLM_TOOLS_NAMED)
        buf_printf(e->out, ",\"allowedFunctionNames\":[\"%.*s\"]", SPAN_ARG(r->tool_name));
    buf_add_text(e->out, "}}");
}

/* Before Gemini 3 a format cannot stand beside tools, and never beside a forced call. */
static void settle_format(const struct encoding *e) {
    struct llm_request *r = e->r;
    if (!r->options[LLM_FORMAT] || !r->tools)
        return;
    if (r->tool_choice >= LLM_TOOLS_ANY)
        r->options[LLM_FORMAT] = NULL; /* the answer is a call, and has no text to format */
    else if (e->generation < GEMINI_3_ON && r->tool_choice == LLM_TOOLS_NONE)
        r->tools = NULL;
    else if (e->generation < GEMINI_3_ON)
        llm_format_by_tool(r);
}

static void add_format(const struct encoding *e) {
    /* From google-genai's GenerateContentConfig. */
    const struct schema_rules rules = {
        NAMES("$id", "$defs", "$ref", "$anchor", "type", "format", "title", "description", "enum",
              "items", "prefixItems", "minItems", "maxItems", "minimum", "maximum", "anyOf",
              "oneOf", "properties", "additionalProperties", "required"),
        .ref_stands_alone = true};
    struct llm_request *r = e->r;
    if ((r->tools && e->generation < GEMINI_3_ON) || !llm_take(r, LLM_FORMAT))
        return;
    add_fixed(e->out, "'responseMimeType':'application/json'");
    if (r->format.schema)
        llm_add_enforced_schema(r, NULL, r->format.description, &rules, "responseJsonSchema",
                                e->out);
}

static void add_thinking_budget(const struct encoding *e) {
    struct llm_request *r = e->r;
    int64_t least = span_contains(r->model, "-lite") ? 512 : 128;
    int64_t budget = llm_thinking_budget(r, least);
    if (budget == NONE && r->thinking.mode == LLM_THINKING_ON &&
        !(r->shape->without & EDIT_BIT(EDIT_THINKING_BUDGET)))
        budget = 0; /* there is no room for the least, and no member would mean no limit */
    if (budget == NONE)
        return;
    add_key(e->out, "thinkingBudget"); /* Pro cannot stop thinking */
    buf_add_int(e->out,
                budget == 0 && span_contains(r->model, "-pro") ? least : MIN(budget, BUDGET_MAX));
}

static void add_thinking_level(const struct encoding *e) {
    static const char *const levels[EFFORT_COUNT] = {[EFFORT_MINIMAL] = "MINIMAL",
                                                     [EFFORT_LOW] = "LOW",
                                                     [EFFORT_MEDIUM] = "MEDIUM",
                                                     [EFFORT_HIGH] = "HIGH",
                                                     [EFFORT_XHIGH] = "XHIGH"};
    /* Only some models take the outer two. */
    unsigned common = EFFORT_BIT(EFFORT_LOW) | EFFORT_BIT(EFFORT_MEDIUM) | EFFORT_BIT(EFFORT_HIGH);
    unsigned outer = EFFORT_BIT(EFFORT_MINIMAL) | EFFORT_BIT(EFFORT_XHIGH);
    enum effort effort = llm_effort(e->r, common | (outer & e->r->shape->abilities.efforts));
    if (effort != EFFORT_UNSET && levels[effort])
        add_escaped(e->out, "thinkingLevel", span_of(levels[effort]));
}

static void add_thinking(const struct encoding *e) {
    const struct llm_thinking *thinking = &e->r->thinking;
    size_t start = e->out->len;
    if (e->generation == BEFORE_THINKING)
        return;
    add_fixed(e->out, "'thinkingConfig':{");
    /* Gemini 3 still takes a budget, which alone holds a ceiling in tokens. */
    if (e->generation == GEMINI_2_5 ||
        (thinking->mode == LLM_THINKING_ON && e->r->shape->thinking.max_tokens > 0))
        add_thinking_budget(e);
    if (e->generation == GEMINI_3_ON && span_ends(buf_span(e->out), "{"))
        add_thinking_level(e);
    if (thinking->shows_text && thinking->mode != LLM_THINKING_OFF)
        add_fixed(e->out, "'includeThoughts':true");
    close_or_undo(e->out, start, '}');
}

/* Penalties are left out, as most models refuse them. */
static void add_generation_config(const struct encoding *e) {
    struct llm_request *r = e->r;
    struct buf *out = e->out;
    add_fixed(out, "'generationConfig':{");
    if (r->max_output_tokens != NONE && !r->shape->counting) {
        add_key(out, "maxOutputTokens");
        buf_add_int(out, MIN(r->max_output_tokens, INT32_MAX));
    }
    llm_add_number(r, LLM_TEMPERATURE, "temperature", 0, 2, out);
    llm_add_number(r, LLM_TOP_P, "topP", 0, 1, out);
    llm_add_number(r, LLM_TOP_K, "topK", 1, 64, out);
    llm_add_number(r, LLM_SEED, "seed", INT32_MIN, INT32_MAX, out);
    llm_add_stop(r, "stopSequences", STOP_SEQUENCES_MAX, out);
    add_format(e);
    add_thinking(e);
    buf_add_char(out, '}');
}

bool gemini_encode(struct llm_request *r, struct buf *out) {
    struct encoding e = {r, out, generation_of(r->model)};
    bool is_vertex = r->shape->kind == KIND_VERTEX, is_wrapped = r->shape->counting && !is_vertex;
    settle_format(&e);
    buf_add_char(out, '{');
    if (is_wrapped)
        buf_printf(out, "\"generateContentRequest\":{\"model\":\"%s%.*s\"",
                   span_contains(r->model, "/") ? "" : "models/", SPAN_ARG(r->model));
    if (!add_contents(&e) || (r->tools && !add_tools(&e)))
        return false;
    if (r->tools)
        add_tool_config(&e);
    add_generation_config(&e);
    if (!is_vertex && is_one_of(r->options[LLM_SERVICE_TIER], NAMES("flex", "priority")))
        llm_add_option(r, LLM_SERVICE_TIER, "serviceTier", out);
    add_fixed(out, r->shape->asks_flex ? "'serviceTier':'flex'" : "");
    buf_add_text(out, is_wrapped ? "}}" : "}");
    return true;
}
