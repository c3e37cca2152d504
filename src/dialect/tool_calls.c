#include "dialect/tool_calls.h"

static struct asked_tool tool_of(const struct jnode *call, const char *arguments) {
    return (struct asked_tool){jnode_get(call, "name"), jnode_get(call, arguments)};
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

void tool_calls_visit(enum route route, const struct jnode *answer,
                      void (*visit)(void *context, struct asked_tool tool), void *context) {
    static const char *const nameless[] = {"computer_call", "local_shell_call", "shell_call",
                                           "apply_patch_call"};
    if (route == ROUTE_CHAT) {
        JNODE_EACH(choice, jnode_get(answer, "choices"))
            visit_message(jnode_get(choice, "message"), visit, context);
        return;
    }
    JNODE_EACH(item, jnode_get(answer, route == ROUTE_MESSAGES ? "content" : "output")) {
        const struct jnode *type = jnode_get(item, "type");
        if (jnode_is(type, "tool_use") || jnode_is(type, "custom_tool_call"))
            visit(context, tool_of(item, "input"));
        else if (jnode_is(type, "function_call") || jnode_is(type, "mcp_approval_request"))
            visit(context, tool_of(item, "arguments"));
        else if (jnode_index(type, nameless, COUNT(nameless)) != NONE)
            visit(context, (struct asked_tool){type, item});
    }
}
