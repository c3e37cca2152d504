#include "dialect/tool_use.h"

struct turn {
    struct tool_exchange *calls;
    size_t count;
    bool is_answered;
};

static const struct jnode *either(const struct jnode *object, const char *name, const char *other) {
    const struct jnode *value = jnode_get(object, name);
    return value ? value : jnode_get(object, other);
}

/* Chat wraps a tool's name and arguments in one more object. */
static const struct jnode *unwrapped(const struct jnode *tool) {
    const struct jnode *inner = either(tool, "function", "custom");
    return inner ? inner : tool;
}

static void add_call(struct turn *turn, const struct jnode *call) {
    const struct jnode *inner = unwrapped(call), *arguments = either(inner, "arguments", "input");
    if (turn->count < TOOL_EXCHANGES_MAX)
        turn->calls[turn->count++] = (struct tool_exchange){
            .id = either(call, "call_id", "id"),
            .name = either(inner, "name", "type"),
            .arguments = arguments ? arguments : either(call, "action", "operation")};
}

static void add_result(struct turn *turn, const struct jnode *id, const struct jnode *result) {
    turn->is_answered = true;
    for (struct tool_exchange *call = turn->calls; call < turn->calls + turn->count; call++) {
        if (!call->result && (!id || span_equal(jnode_raw(id), jnode_raw(call->id)))) {
            call->result = result;
            return;
        }
    }
}

static void read_item(struct turn *turn, const struct jnode *item) {
    const struct jnode *role = jnode_get(item, "role"), *content = jnode_get(item, "content");
    struct span type = jnode_inner(jnode_get(item, "type"));
    if (turn->is_answered && (jnode_is(role, "assistant") || span_ends(type, "_call")))
        *turn = (struct turn){.calls = turn->calls};
    if (span_ends(type, "_call"))
        add_call(turn, item);
    else if (span_ends(type, "_call_output"))
        add_result(turn, jnode_get(item, "call_id"), jnode_get(item, "output"));
    else if (jnode_is(role, "tool") || jnode_is(role, "function"))
        add_result(turn, jnode_get(item, "tool_call_id"), content);
    if (jnode_is_set(jnode_get(item, "function_call")))
        add_call(turn, jnode_get(item, "function_call"));
    JNODE_EACH(call, jnode_get(item, "tool_calls"))
        add_call(turn, call);
    JNODE_EACH(block, content) {
        if (jnode_is(jnode_get(block, "type"), "tool_use"))
            add_call(turn, block);
        else if (jnode_is(jnode_get(block, "type"), "tool_result"))
            add_result(turn, jnode_get(block, "tool_use_id"), either(block, "content", "type"));
    }
}

size_t tool_use_latest(const struct jnode *body, struct tool_exchange found[TOOL_EXCHANGES_MAX]) {
    struct turn turn = {.calls = found};
    JNODE_EACH(item, either(body, "messages", "input"))
        read_item(&turn, item);
    size_t count = 0;
    for (size_t i = 0; i < turn.count; i++)
        if (found[i].result)
            found[count++] = found[i];
    return count;
}

static const struct {
    const char *list, *choice, *option;
} groups[] = {{"tools", "tool_choice", "parallel_tool_calls"},
              {"functions", "function_call", NULL}};

void tool_use_turn_off(enum route route, const struct jnode *body, struct jedit *edit) {
    for (size_t i = 0; i < COUNT(groups); i++)
        if (jnode_first(jnode_get(body, groups[i].list)))
            buf_add_text(jedit_set(edit, body, groups[i].choice),
                         route == ROUTE_MESSAGES ? "{\"type\":\"none\"}" : "\"none\"");
}

static bool is_among(const struct jnode *tool, const struct span *names, size_t count) {
    const struct jnode *name = either(unwrapped(tool), "name", "type");
    for (size_t i = 0; i < count; i++)
        if (jnode_equals(name, names[i]))
            return true;
    return false;
}

/* False if nothing would be left, and then it makes no edit. */
static bool thin_out(const struct jnode *list, const struct span *names, size_t count,
                     struct jedit *edit) {
    size_t gone = 0;
    JNODE_EACH(tool, list)
        gone += is_among(tool, names, count);
    if (gone == 0 || gone == jnode_length(list))
        return gone == 0;
    struct buf *out = jedit_replace(edit, list);
    const char *before = "[";
    JNODE_EACH(tool, list) {
        if (is_among(tool, names, count))
            continue;
        buf_add_text(out, before);
        buf_add(out, jnode_raw(tool));
        before = ",";
    }
    buf_add_char(out, ']');
    return true;
}

bool tool_use_withdraw(const struct jnode *body, const struct span *names, size_t count,
                       struct jedit *edit) {
    const char *removed[3 * COUNT(groups)];
    size_t removed_count = 0;
    for (size_t i = 0; i < COUNT(groups); i++) {
        const struct jnode *choice = jnode_get(body, groups[i].choice);
        const struct jnode *subset = jnode_get(choice, "allowed_tools");
        const struct jnode *mode = jnode_inner(choice).at ? choice : jnode_get(choice, "type");
        if (is_among(choice, names, count))
            return false;
        if (thin_out(jnode_get(body, groups[i].list), names, count, edit)) {
            if (!thin_out(jnode_get(subset ? subset : choice, "tools"), names, count, edit))
                return false;
            continue;
        }
        if (jnode_is(mode, "required") || jnode_is(mode, "any"))
            return false;
        /* Providers refuse an empty list, and a choice without a list. */
        removed[removed_count++] = groups[i].list;
        removed[removed_count++] = groups[i].choice;
        if (groups[i].option)
            removed[removed_count++] = groups[i].option;
    }
    if (removed_count)
        jedit_remove(edit, body, removed, removed_count);
    return true;
}
