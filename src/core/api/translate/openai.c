#include "core/api/translate/openai.h"

#include "core/api/translate/translate.h"

static const struct schema_rules strict_rules = {.closes_objects = true, .requires_all = true};

/* Hosts that offer Claude in chat take Anthropic's marks. */
bool openai_takes_marks(struct llm_request *r) {
    const struct jnode *mark = r->options[LLM_CACHE_MARKS];
    bool is_claude = span_is(r->translation->translator->key.issuer, ISSUER_ANTHROPIC);
    return mark && span_is(llm_name_of(mark), "cache_control") == is_claude &&
           llm_take(r, LLM_CACHE_MARKS);
}

void openai_add_mark(const struct jnode *cache_mark, struct buf *out) {
    if (cache_mark)
        add_as_spelled(out, cache_mark - 1);
}

/* Some servers take only a string. */
bool openai_add_content(struct llm_request *r, const struct llm_part *parts, const char *name,
                        bool marks, openai_part_writer *add_part, struct buf *out) {
    if (llm_is_plain_text(parts, marks)) {
        llm_add_text(parts, name, out);
    } else {
        add_key(out, name);
        buf_add_char(out, '[');
        LLM_EACH(llm_part, part, parts)
            if (!add_part(r, part, marks, out))
                return false;
        buf_add_char(out, ']');
    }
    buf_add_char(out, '}');
    return true;
}

/* Requiring an optional parameter would make the model invent it. */
static void add_function(struct llm_request *r, const struct llm_tool *tool, bool says_lax,
                         struct buf *out) {
    bool is_strict = tool->is_strict && !llm_schema_is_open(tool->schema) &&
                     !llm_schema_has_optional(tool->schema) && llm_take(r, LLM_STRICT_TOOLS);
    if (tool->is_strict && !is_strict)
        llm_drop(r, SPAN("strict"));
    add_escaped(out, "name", tool->name);
    if (tool->description.len)
        add_escaped(out, "description", tool->description);
    llm_add_schema(tool->schema, SPAN_NONE, is_strict ? &strict_rules : NULL, "parameters", out);
    add_fixed(out, is_strict ? "'strict':true" : says_lax ? "'strict':false" : "");
}

void openai_add_schema_format(struct llm_request *r, struct buf *out) {
    const struct llm_format *format = &r->format;
    bool is_engine = kind_traits[r->shape->kind].is_engine; /* which holds to any schema */
    bool is_strict = format->is_strict && (is_engine || !llm_schema_is_open(format->schema));
    if (format->is_strict && !is_strict)
        llm_drop(r, SPAN("strict"));
    add_escaped(out, "name", format->name.len ? format->name : SPAN("answer"));
    if (format->description.len)
        add_escaped(out, "description", format->description);
    llm_add_schema(format->schema, SPAN_NONE, is_strict && !is_engine ? &strict_rules : NULL,
                   "schema", out);
    add_fixed(out, is_strict ? "'strict':true" : "'strict':false");
}

static void add_tool_choice(struct llm_request *r, bool nests_name, struct buf *out) {
    llm_take(r, LLM_FORCED_TOOL);
    if (llm_take(r, LLM_ONE_CALL))
        add_fixed(out, "'parallel_tool_calls':false");
    if (r->tool_choice == LLM_TOOLS_NAMED) {
        add_fixed(out, "'tool_choice':{'type':'function'");
        add_fixed(out, nests_name ? "'function':{" : "");
        add_escaped(out, "name", r->tool_name);
        buf_add_text(out, nests_name ? "}}" : "}");
    } else if (r->tool_choice != LLM_TOOLS_AUTO) {
        add_fixed(out, r->tool_choice == LLM_TOOLS_ANY ? "'tool_choice':'required'"
                                                       : "'tool_choice':'none'");
    }
}

void openai_add_tools(struct llm_request *r, bool nests, struct buf *out) {
    if (!r->tools)
        return;
    add_fixed(out, "'tools':[");
    LLM_EACH(llm_tool, tool, r->tools) {
        add_fixed(out, nests ? "{'type':'function','function':{" : "{'type':'function'");
        add_function(r, tool, !nests, out); /* Responses is strict unless it is told not to be */
        buf_add_text(out, nests ? "}}" : "}");
    }
    buf_add_char(out, ']');
    add_tool_choice(r, nests, out);
}

void openai_add_options(struct llm_request *r, struct buf *out) {
    add_fixed(out, r->stream ? "'stream':true" : "");
    llm_add_number(r, LLM_TEMPERATURE, "temperature", 0, 2, out);
    llm_add_number(r, LLM_TOP_P, "top_p", 0, 1, out);
    llm_add_user(r, "user", out);
    llm_add_option(r, LLM_CACHE_KEY, "prompt_cache_key", out);
    llm_add_option(r, LLM_CACHE_RETENTION, "prompt_cache_retention", out);
    llm_add_option(r, LLM_CACHE_OPTIONS, "prompt_cache_options", out);
    if (is_one_of(r->options[LLM_SERVICE_TIER], NAMES("default", "flex", "scale", "priority")))
        llm_add_option(r, LLM_SERVICE_TIER, "service_tier", out);
}
