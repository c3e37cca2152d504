#include "core/api/tool_calls.h"

static struct asked_tool tool_of(const struct jnode *call, const char *arguments) {
    return (struct asked_tool){.name = jnode_get(call, "name"),
                               .arguments = jnode_get(call, arguments)};
}

static void visit_message(const struct jnode *message, void (*visit)(void *, struct asked_tool),
                          void *context) {
    JNODE_EACH(call, jnode_get(message, "tool_calls")) {
        const struct jnode *custom = jnode_get(call, "custom");
        visit(context, jnode_is_set(custom) ? tool_of(custom, "input")
                                            : tool_of(jnode_get(call, "function"), "arguments"));
    }
    if (jnode_is_set(jnode_get(message, "function_call")))
        visit(context, tool_of(jnode_get(message, "function_call"), "arguments"));
}

/* Goes by the ending of its type, so that a kind of tool that is added later is seen too. */
static void visit_item(const struct jnode *item, void (*visit)(void *, struct asked_tool),
                       void *context) {
    const struct jnode *type = jnode_get(item, "type");
    struct span word = jnode_inner(type);
    bool is_call = span_ends(word, "_call");
    if (!is_call && !span_ends(word, "tool_use") && !jnode_is(type, "mcp_approval_request"))
        return;
    if (is_call && !jnode_get(item, "name") && !jnode_is(type, "function_call") &&
        !jnode_is(type, "custom_tool_call"))
        visit(context,
              (struct asked_tool){type, item, span_head(word, word.len - strlen("_call"))});
    else
        visit(context, tool_of(item, jnode_get(item, "input") ? "input" : "arguments"));
}

bool tool_calls_may_follow(const struct jnode *answer) {
    const struct jnode *status = jnode_get(answer, "status");
    return jnode_is(status, "queued") || jnode_is(status, "in_progress");
}

void tool_calls_visit(enum api api, const struct jnode *answer,
                      void (*visit)(void *context, struct asked_tool tool), void *context) {
    if (api == API_CHAT) {
        JNODE_EACH(choice, jnode_get(answer, "choices"))
            visit_message(jnode_get(choice, "message"), visit, context);
        return;
    }
    JNODE_EACH(item, jnode_get(answer, api == API_MESSAGES ? "content" : "output"))
        visit_item(item, visit, context);
}
