#include "core/api/tool_calls.h"

#include "core/api/answer/writing.h"
#include "core/api/codec.h"

static enum tool_form form_of(const struct jnode *type) {
    if (is_one_of(type,
                  NAMES("computer_call", "local_shell_call", "shell_call", "apply_patch_call")))
        return TOOL_BUILT_IN;
    return jnode_is(type, "custom_tool_call") ? TOOL_FREE_TEXT
           : jnode_is(type, "function_call")  ? TOOL_JSON_TEXT
           : jnode_is(type, "tool_use")       ? TOOL_JSON
                                              : TOOL_OTHER;
}

/* Goes by the ending of a type, so that a kind of tool that is added later is seen too. */
void tool_calls_visit_items(const struct jnode *items, tool_visitor *visit, void *context) {
    JNODE_EACH(item, items) {
        const struct jnode *type = jnode_get(item, "type"), *name = jnode_get(item, "name");
        const struct jnode *input = jnode_get(item, "input");
        struct span word = jnode_inner(type);
        enum tool_form form = form_of(type);
        bool is_call = span_ends(word, "_call");
        if (is_call && !name && form <= TOOL_BUILT_IN)
            visit(context, (struct asked_tool){type, item,
                                               span_head(word, word.len - strlen("_call")), form});
        else if (is_call || form || span_ends(word, "tool_use") ||
                 jnode_is(type, "mcp_approval_request"))
            visit(context, (struct asked_tool){name, input ? input : jnode_get(item, "arguments"),
                                               .form = form});
    }
}

bool tool_calls_may_follow(const struct jnode *answer) {
    const struct jnode *status = jnode_get(answer, "status");
    return jnode_is(status, "queued") || jnode_is(status, "in_progress");
}

void tool_calls_visit(enum api api, const struct jnode *answer, tool_visitor *visit,
                      void *context) {
    CODEC_EACH_CHOICE(choice, codecs[api], codecs[api]->visit_calls ? answer : NULL)
    codecs[api]->visit_calls(choice, visit, context);
}
