/* Reads a request's tools, and its choice among them. */
#include <ctype.h>
#include <inttypes.h>

#include "core/api/translate/decode.h"

enum { TOOL_NAME_MAX = 64, TOOLS_MAX = 2048 };

struct span llm_tool_name(struct llm_request *r, struct span group, struct span name) {
    if (group.len && !span_is(group, "functions")) { /* which is the default one */
        buf_add(&r->text, group);
        buf_add_text(&r->text, span_ends(group, "__") ? "" : "__");
        buf_add(&r->text, name);
        name = llm_keep_text(r);
    }
    if (name.len <= TOOL_NAME_MAX && span_is_word(name, "_-"))
        return name;
    /* Its end tells the model most, and the hash keeps it apart from others. */
    struct span end =
        span_after(name, name.len - MIN(name.len, TOOL_NAME_MAX - sizeof "t12345678"));
    buf_printf(&r->text, "t%08" PRIx32 "_", (uint32_t)span_hash(name));
    for (size_t i = 0; i < end.len; i++)
        buf_add_char(&r->text, isalnum((unsigned char)end.at[i]) ? end.at[i] : '_');
    return llm_keep_text(r);
}

bool llm_read_tool(struct llm_request *r, struct llm_tool tool, const struct jnode *holder) {
    const struct jnode *strict = jnode_get(holder, "strict"),
                       *type = jnode_get(tool.schema, "type");
    if (!tool.own_name.len)
        tool.own_name = jnode_inner(jnode_get(holder, "name"));
    if (!tool.description.len)
        tool.description = jnode_inner(jnode_get(holder, "description"));
    if (!jnode_is_set(tool.schema))
        tool.schema = NULL;
    if (!tool.own_name.len)
        return llm_refuse(r, SPAN("tools"), " without a name");
    if ((tool.schema && tool.schema->type != J_OBJECT) || (type && !jnode_is(type, "object")))
        return llm_refuse(r, SPAN("tools"), " whose parameters are not an object");
    if ((tool.is_strict = jnode_has_type(strict, J_TRUE)))
        llm_note(r, LLM_STRICT_TOOLS, strict);
    llm_note(r, LLM_CACHE_MARKS, tool.cache_mark);
    tool.cache_mark = jnode_is_set(tool.cache_mark) ? tool.cache_mark : NULL;
    tool.name = llm_tool_name(r, tool.group, tool.own_name);
    if (++r->tools_read > TOOLS_MAX)
        return llm_refuse(r, SPAN("tools"), " in such number");
    struct llm_tool **place = &r->tools;
    for (; *place; place = &(*place)->next)
        if (span_equal((*place)->name, tool.name))
            return true;
    if ((*place = arena_alloc(r->arena, sizeof tool)))
        **place = tool;
    return *place != NULL;
}

bool llm_read_free_text_tool(struct llm_request *r, struct span group, const struct jnode *holder) {
    const struct jnode *format = jnode_get(holder, "format");
    const struct jnode *grammar =
        jnode_get(format, "grammar") ? jnode_get(format, "grammar") : format;
    struct span definition = jnode_inner(jnode_get(grammar, "definition"));
    buf_add(&r->text, jnode_inner(jnode_get(holder, "description")));
    if (definition.len) {
        buf_printf(&r->text, "\\n\\nThe input must match this %.*s grammar:\\n%.*s",
                   SPAN_ARG(jnode_inner(jnode_get(grammar, "syntax"))), SPAN_ARG(definition));
        llm_drop(r, SPAN("grammar"));
    }
    struct llm_tool tool = {.description = llm_keep_text(r), .form = LLM_FREE_TEXT, .group = group};
    tool.schema = llm_constant(r, "{\"type\":\"object\",\"properties\":{\"input\":{\"type\":"
                                  "\"string\"}},\"required\":[\"input\"]}");
    return llm_read_tool(r, tool, holder);
}

/* Chat nests a tool under its type. */
static const struct jnode *unnest(const struct jnode *choice) {
    JNODE_EACH_KEY(key, choice)
        if (is_one_of(key, NAMES("function", "custom", "allowed_tools")))
            return jnode_value(key);
    return choice;
}

static bool keep_allowed(struct llm_request *r, const struct jnode *allowed) {
    uint64_t names[TOOLS_MAX];
    size_t count = 0;
    JNODE_EACH(one, allowed) {
        if (count == TOOLS_MAX)
            return llm_refuse(r, SPAN("allowed_tools"), " in such number");
        names[count++] = span_hash(jnode_inner(jnode_get(unnest(one), "name")));
    }
    for (struct llm_tool **place = &r->tools; *place;) {
        uint64_t name = span_hash((*place)->own_name);
        bool stays = false;
        for (size_t i = 0; i < count && !stays; i++)
            stays = names[i] == name;
        if (stays)
            place = &(*place)->next;
        else
            *place = (*place)->next;
    }
    return true;
}

bool llm_read_tool_choice(struct llm_request *r, const struct jnode *choice) {
    const struct jnode *inner = unnest(choice), *mode = jnode_get(choice, "type");
    struct span name = jnode_inner(jnode_get(inner, "name"));
    if (!jnode_is_set(choice))
        return true;
    if (jnode_is(mode, "allowed_tools")) {
        if (!keep_allowed(r, jnode_get(inner, "tools")))
            return false;
        mode = jnode_get(inner, "mode");
    }
    mode = mode ? mode : choice;
    if (jnode_has_type(jnode_get(choice, "disable_parallel_tool_use"), J_TRUE))
        r->options[LLM_ONE_CALL] = jnode_get(choice, "disable_parallel_tool_use");
    if (is_one_of(mode, NAMES("auto", "none"))) {
        r->tool_choice = jnode_is(mode, "none") ? LLM_TOOLS_NONE : LLM_TOOLS_AUTO;
        return true;
    }
    r->options[LLM_FORCED_TOOL] = choice;
    r->tool_choice = name.len ? LLM_TOOLS_NAMED : LLM_TOOLS_ANY;
    if (name.len)
        r->tool_name = llm_tool_name(r, jnode_inner(jnode_get(inner, "namespace")), name);
    return name.len || is_one_of(mode, NAMES("required", "any")) ||
           llm_refuse(r, llm_name_of(choice), " of this type");
}
