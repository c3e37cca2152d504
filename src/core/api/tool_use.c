#include "core/api/tool_use.h"

#include "core/api/answer/writing.h"
#include "core/api/codec.h"

/* Of each end of a message. */
#define HASHED_BYTES KIB

static const struct jnode *either(const struct jnode *object, const char *name, const char *other) {
    const struct jnode *value = jnode_get(object, name);
    return value ? value : jnode_get(object, other);
}

/* Chat wraps a tool's name and arguments in one more object. */
static const struct jnode *unwrapped(const struct jnode *tool) {
    const struct jnode *inner = either(tool, "function", "custom");
    return inner ? inner : tool;
}

struct tool_exchange tool_use_call(const struct jnode *call) {
    const struct jnode *inner = unwrapped(call), *arguments = either(inner, "arguments", "input");
    return (struct tool_exchange){.id = either(call, "call_id", "id"),
                                  .name = either(inner, "name", "type"),
                                  .arguments =
                                      arguments ? arguments : either(call, "action", "operation")};
}

/* The provider runs those that have no call_id. */
bool tool_use_is_call(const struct jnode *item) {
    const struct jnode *type = jnode_get(item, "type");
    return jnode_is(type, "function_call") || jnode_is(type, "mcp_approval_request") ||
           (span_ends(jnode_inner(type), "_call") && jnode_is_set(jnode_get(item, "call_id")));
}

bool tool_use_names_result(struct span name) {
    return span_starts(name, "final_result") || span_is(name, "final_answer") ||
           span_is(name, "final_output");
}

static void add_exchange(struct tool_turn *turn, struct tool_exchange exchange) {
    if (turn->exchange_count < TOOL_EXCHANGES_MAX)
        turn->exchanges[turn->exchange_count++] = exchange;
}

static void add_result(struct tool_turn *turn, const struct jnode *id, const struct jnode *result) {
    turn->results++;
    turn->user_spoke_last = false;
    for (size_t i = 0; i < turn->exchange_count; i++) {
        struct tool_exchange *call = &turn->exchanges[i];
        if (!call->result && (!id || span_equal(jnode_raw(id), jnode_raw(call->id)))) {
            call->result = result;
            return;
        }
    }
    add_exchange(turn, (struct tool_exchange){.id = id, .result = result});
}

static uint64_t add_to_hash(uint64_t hash, const struct jnode *string) {
    struct span text = jnode_inner(string);
    const uint64_t parts[] = {hash, text.len, span_hash(span_head(text, HASHED_BYTES)),
                              span_hash(span_after(text, text.len - MIN(text.len, HASHED_BYTES)))};
    return text.len ? span_hash((struct span){(const char *)parts, sizeof parts}) : hash;
}

/* Only its text, as clients move marks such as cache_control from turn to turn. */
static uint64_t hash_message(uint64_t hash, const struct jnode *content) {
    JNODE_EACH(part, content)
        hash = add_to_hash(hash, jnode_get(part, "text"));
    return add_to_hash(hash, content);
}

static void add_question(struct tool_turn *turn, const struct jnode *content) {
    turn->user_spoke_last = true;
    turn->question = hash_message(0, content);
    turn->history = hash_message(turn->history, content);
    turn->results = turn->results_before = 0;
}

static void read_content(struct tool_turn *turn, const struct jnode *content, bool is_users) {
    bool has_more = !jnode_first(content);
    JNODE_EACH(block, content) {
        if (jnode_is(jnode_get(block, "type"), "tool_use"))
            add_exchange(turn, tool_use_call(block));
        else if (jnode_is(jnode_get(block, "type"), "tool_result"))
            add_result(turn, jnode_get(block, "tool_use_id"), either(block, "content", "type"));
        else
            has_more = true;
    }
    if (is_users && has_more)
        add_question(turn, content);
}

static void read_item(struct tool_turn *turn, const struct jnode *item) {
    const struct jnode *role = jnode_get(item, "role"), *content = jnode_get(item, "content");
    const struct jnode *type = jnode_get(item, "type");
    bool is_call = tool_use_is_call(item);
    bool is_reference = jnode_is(type, "item_reference") || (!role && !jnode_is_set(type));
    if ((is_call || is_reference || jnode_is(role, "assistant")) &&
        (turn->user_spoke_last || turn->results > turn->results_before)) {
        turn->exchange_count = turn->reference_count = 0;
        turn->results_before = turn->results;
        turn->user_spoke_last = false;
    }
    if (is_call)
        add_exchange(turn, tool_use_call(item));
    else if (is_reference && turn->reference_count < TOOL_REFERENCES_MAX)
        turn->references[turn->reference_count++] = jnode_get(item, "id");
    else if (span_ends(jnode_inner(type), "_call_output"))
        add_result(turn, either(item, "call_id", "id"), either(item, "output", "type"));
    else if (jnode_is(type, "mcp_approval_response"))
        add_result(turn, jnode_get(item, "approval_request_id"), either(item, "approve", "type"));
    else if (jnode_is(role, "tool") || jnode_is(role, "function"))
        add_result(turn, jnode_get(item, "tool_call_id"), content ? content : role);
    else if (jnode_is(role, "system") || jnode_is(role, "developer"))
        turn->history = hash_message(turn->history, content);
    if (jnode_is_set(jnode_get(item, "function_call")))
        add_exchange(turn, tool_use_call(jnode_get(item, "function_call")));
    JNODE_EACH(call, jnode_get(item, "tool_calls"))
        add_exchange(turn, tool_use_call(call));
    read_content(turn, content, jnode_is(role, "user"));
}

void tool_use_read(const struct jnode *body, struct tool_turn *turn) {
    const struct jnode *input = either(body, "messages", "input");
    *turn = (struct tool_turn){.history = hash_message(0, either(body, "system", "instructions"))};
    if (jnode_has_type(input, J_STRING))
        add_question(turn, input);
    JNODE_EACH(item, input)
        read_item(turn, item);
    size_t count = 0;
    for (size_t i = 0; i < turn->exchange_count; i++)
        if (turn->exchanges[i].result)
            turn->exchanges[count++] = turn->exchanges[i];
    turn->exchange_count = count;
}

static const struct {
    const char *list, *choice, *option;
} groups[] = {{"tools", "tool_choice", "parallel_tool_calls"},
              {"functions", "function_call", NULL}};

struct names {
    const struct span *all;
    size_t count;
};

static bool is_among(const struct jnode *tool, const void *context) {
    const struct names *names = context;
    const struct jnode *name = either(unwrapped(tool), "name", "type");
    for (size_t i = 0; i < names->count; i++)
        if (jnode_equals(name, names->all[i]))
            return true;
    return false;
}

/* PydanticAI keeps that description when an app renames the tool. */
static bool is_for_work(const struct jnode *tool, const void *unused) {
    (void)unused;
    tool = unwrapped(tool);
    return !tool_use_names_result(jnode_inner(jnode_get(tool, "name"))) &&
           !span_ends(jnode_inner(jnode_get(tool, "description")),
                      "The final response which ends this conversation");
}

static const struct jnode *allowed_by(const struct jnode *choice) {
    const struct jnode *subset = jnode_get(choice, "allowed_tools");
    return jnode_get(subset ? subset : choice, "tools");
}

static bool has_mode(const struct jnode *choice, const char *mode) {
    return jnode_is(choice, mode) || jnode_is(jnode_get(choice, "type"), mode);
}

static bool is_required(const struct jnode *choice) {
    return has_mode(choice, "required") || has_mode(choice, "any");
}

/* An app that requires a tool call takes its result through one. Where its name does not tell
 * which, it is among those not yet called; but so may be one that acts, so none is forced. */
bool tool_use_wrap_up(enum api api, const struct jnode *body, const struct span *used, size_t count,
                      struct jedit *edit) {
    struct names names = {used, count};
    bool has_thinned = false;
    for (size_t i = 0; i < COUNT(groups); i++) {
        const struct jnode *list = jnode_get(body, groups[i].list);
        const struct jnode *choice = jnode_get(body, groups[i].choice),
                           *allowed = allowed_by(choice);
        bool names_one = jnode_get(unwrapped(choice), "name");
        if (!jnode_first(list) || has_mode(choice, "none") ||
            (names_one && !(is_for_work(choice, NULL) && is_among(choice, &names))))
            continue;
        size_t edits = edit->count;
        if (!names_one && thin_out(allowed ? allowed : list, is_for_work, NULL, edit)) {
            has_thinned |= !allowed && edit->count > edits;
            continue;
        }
        bool leaves_some = is_required(choice) && thin_out(list, is_among, &names, edit);
        has_thinned |= edit->count > edits;
        buf_printf(jedit_set(edit, body, groups[i].choice),
                   codecs[api]->tool_mode_is_object ? "{\"type\":\"%s\"}" : "\"%s\"",
                   leaves_some ? "auto" : "none");
    }
    return has_thinned;
}

bool tool_use_withdraw(const struct jnode *body, const struct span *names, size_t count,
                       struct jedit *edit) {
    const char *removed[3 * COUNT(groups)];
    size_t removed_count = 0;
    for (size_t i = 0; i < COUNT(groups); i++) {
        const struct jnode *choice = jnode_get(body, groups[i].choice);
        struct names gone = {names, count};
        if (is_among(choice, &gone))
            return false;
        if (thin_out(jnode_get(body, groups[i].list), is_among, &gone, edit)) {
            if (!thin_out(allowed_by(choice), is_among, &gone, edit))
                return false;
            continue;
        }
        if (is_required(choice))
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
