/* Inspects and edits a Responses request. */
#include <inttypes.h>

#include "core/api/prompt_size.h"
#include "core/api/responses/responses.h"
#include "core/api/thinking.h"

bool responses_search_is_optional(const struct jnode *tool) {
    return jnode_is(jnode_get(tool, "type"), "web_search") &&
           jnode_get(tool, "external_web_access");
}

static bool is_hosted(const struct jnode *tool) {
    static const char *const client_side[] = {"function",    "custom",   "namespace",
                                              "local_shell", "computer", "computer_use_preview",
                                              "apply_patch"};
    const struct jnode *type = jnode_get(tool, "type");
    const struct jnode *place = jnode_get(jnode_get(tool, "environment"), "type");
    if (jnode_is(type, "tool_search"))
        return !jnode_is(jnode_get(tool, "execution"), "client");
    if (jnode_is(type, "shell"))
        return place && !jnode_is(place, "local");
    return jnode_index(type, client_side, COUNT(client_side)) == NONE;
}

/* These two read every member, as a provider may take the last of a repeated key. */
static void note_tool_state(const struct members *m, const struct jnode *tool,
                            struct request_facts *facts) {
    JNODE_EACH_KEY(key, tool) {
        const struct jnode *value = jnode_value(key);
        bool is_container = jnode_is(key, "container");
        if (is_container || jnode_is(key, "input_image_mask"))
            (void)size_of_conversation(m->counter, value, facts); /* for its file ids */
        if ((is_container && jnode_inner(value).len) ||
            (jnode_is(key, "vector_store_ids") && jnode_is_set(value)))
            facts->pins.any = facts->pins.has_id = true;
    }
}

bool responses_item_is_encrypted(const struct jnode *item) {
    bool is = jnode_get(item, "type") && jnode_get(item, "encrypted_content");
    JNODE_EACH_KEY(key, item) {
        if (jnode_is(key, "type"))
            is &= is_one_of(jnode_value(key), NAMES("reasoning", "compaction"));
        else if (jnode_is(key, "encrypted_content"))
            is &= jnode_inner(jnode_value(key)).len > 0;
    }
    return is;
}

static bool refuse_own_id(const char *member, const char *remedy, struct error *error) {
    return FAIL(error,
                "%s names a reply that pacer translated from another API, which no provider has "
                "stored. %s, with \"store\": false.",
                member, remedy);
}

/* Encrypted reasoning must come with its id, but carries its own content. */
static bool note_item(const struct jnode *item, struct request_facts *facts, struct error *error) {
    facts->pins.has_summary |= jnode_is(jnode_get(item, "type"), "compaction");
    JNODE_EACH_KEY(key, item) {
        const struct jnode *id = jnode_value(key);
        if (!jnode_is(key, "id"))
            continue;
        bool is_own = responses_id_is_own(id), stands_alone = responses_item_stands_alone(item);
        if (is_own && !stands_alone)
            return refuse_own_id("An \"item_reference\"", "Send the item itself", error);
        facts->pins.has_reasoning_id |= !is_own && jnode_is(jnode_get(item, "type"), "reasoning") &&
                                        !responses_item_is_encrypted(item);
        if (is_own)
            facts->has_own_history = true;
        else if (responses_item_is_encrypted(item))
            references_add_signature(&facts->pins, id);
        else
            (stands_alone ? references_add_item_id : references_add)(&facts->pins, id);
    }
    return true;
}

bool responses_inspect(const struct members *m, struct request_facts *facts, struct error *error) {
    const struct jnode *format = jnode_get(m->at[M_TEXT], "format");
    facts->max_output_tokens = jnode_count(m->at[M_MAX_OUTPUT_TOKENS]);
    facts->json_output = format_is_json(format);
    facts->forces_tool = jnode_is(m->at[M_TOOL_CHOICE], "required") ||
                         jnode_has_type(m->at[M_TOOL_CHOICE], J_OBJECT);
    facts->pins.any = facts->pins.has_id =
        jnode_is_set(m->at[M_PROMPT]) || jnode_has_type(m->at[M_BACKGROUND], J_TRUE);
    JNODE_EACH(tool, m->at[M_TOOLS]) {
        facts->hosted_tools |= is_hosted(tool) && !responses_search_is_optional(tool);
        facts->extras.may_search |= span_starts(jnode_inner(jnode_get(tool, "type")), "web_search");
        note_tool_state(m, tool, facts);
    }
    set_input_size(facts, size_of_text(m->counter, m->at[M_INSTRUCTIONS]) +
                              size_of_conversation(m->counter, m->at[M_INPUT], facts) +
                              size_of_conversation(m->counter, m->at[M_PROMPT], facts) +
                              size_of_json(m->counter, m->at[M_TOOLS]) +
                              size_of_json(m->counter, format));
    JNODE_EACH(item, m->at[M_INPUT])
        if (!note_item(item, facts, error))
            return false;
    references_add(&facts->pins, m->at[M_CONVERSATION]);
    references_add(&facts->pins, m->at[M_PREVIOUS_RESPONSE_ID]);
    return !responses_id_is_own(m->at[M_PREVIOUS_RESPONSE_ID]) ||
           refuse_own_id("\"previous_response_id\"", "Send the whole conversation in \"input\"",
                         error);
}

static void edit_thinking(struct editing *e) {
    const struct jnode *reasoning = e->members->at[M_REASONING];
    const struct jnode *effort = jnode_get(reasoning, "effort");
    const struct jnode *budget = jnode_get(reasoning, "max_tokens");
    e->has_budget = jnode_is_set(budget);
    lower_effort(e, effort, ANY_EFFORT);
    lower_budget(e, budget, e->shape->thinking.max_tokens);
    e->made |= effort || budget ? EDITS_MEET_CALLERS : 0;
    if (!jnode_is_set(effort))
        add_reasoning_effort(e, unasked_effort(e));
}

bool responses_edit(struct editing *e, struct error *error) {
    const struct members *m = e->members;
    const struct request_shape *shape = e->shape;
    if (shape->instructions.len)
        edit_append_text(e->edit, m->body, "instructions", shape->instructions);
    e->made |=
        e->facts->pins.any && may(e, EDIT_SIGNED_THINKING) ? EDIT_BIT(EDIT_SIGNED_THINKING) : 0;
    if (shape->counting)
        return true;
    int64_t cap = shape->max_output_tokens, asked = jnode_count(m->at[M_MAX_OUTPUT_TOKENS]);
    if (tighter_limit(cap, asked) != asked && cap < RESPONSES_MIN_OUTPUT_TOKENS)
        return FAIL(error,
                    "the budget allows %" PRId64 " output tokens, and the Responses API needs at "
                    "least %d; raise max_output_tokens",
                    cap, RESPONSES_MIN_OUTPUT_TOKENS);
    e->made |= edit_cap(e->edit, m, M_MAX_OUTPUT_TOKENS, cap) ? EDIT_BIT(EDIT_CAP) : 0;
    edit_thinking(e);
    return true;
}
