/* Inspects and edits a Messages request. */
#include "core/api/messages/messages.h"
#include "core/api/prompt_size.h"
#include "lib/json/write.h"

/* Tools with a versioned type run at the provider, but for those that the client carries out. */
static bool is_hosted(const struct jnode *tool) {
    static const char *const client_side[] = {"custom",  "bash_",    "text_editor_", "computer_",
                                              "memory_", "browser_", "wait"};
    struct span type = jnode_inner(jnode_get(tool, "type"));
    for (size_t i = 0; i < COUNT(client_side); i++)
        if (span_starts(type, client_side[i]))
            return false;
    return type.len > 0;
}

bool messages_inspect(const struct members *m, struct request_facts *facts, struct error *error) {
    const struct jnode *choice = jnode_get(m->at[M_TOOL_CHOICE], "type");
    const struct jnode *format = jnode_get(m->at[M_OUTPUT_CONFIG], "format");
    facts->max_output_tokens = jnode_count(m->at[M_MAX_TOKENS]);
    facts->forces_tool = jnode_is(choice, "any") || jnode_is(choice, "tool");
    facts->json_output = format_is_json(format) || format_is_json(m->at[M_OUTPUT_FORMAT]);
    references_add(&facts->pins, m->at[M_CONTAINER]);
    facts->hosted_tools = jnode_first(m->at[M_MCP_SERVERS]) != NULL;
    JNODE_EACH(tool, m->at[M_TOOLS]) {
        facts->hosted_tools |= is_hosted(tool);
        facts->extras.may_search |= span_starts(jnode_inner(jnode_get(tool, "type")), "web_search");
        note_cache_mark(jnode_get(tool, "cache_control"), facts);
    }
    set_input_size(facts, size_of_conversation(m->counter, m->at[M_SYSTEM], facts) +
                              size_of_conversation(m->counter, m->at[M_MESSAGES], facts) +
                              size_of_json(m->counter, m->at[M_TOOLS]) +
                              size_of_json(m->counter, format));
    return require_member(m, M_MESSAGES, error);
}

static void edit_system(const struct members *m, const struct request_shape *shape,
                        struct jedit *edit) {
    const struct jnode *system = m->at[M_SYSTEM];
    const char *tag = shape->tenant_tag;
    if (*tag && !jnode_inner(system).len && !jnode_first(system)) {
        struct buf *out = jedit_set(edit, m->body, "system");
        buf_printf(out, "\"[%s]\\n", tag);
        jwrite_inner(out, shape->instructions);
        buf_add_char(out, '"');
        return;
    }
    if (*tag)
        buf_printf(jedit_splice(edit, (struct span){system->at + 1, 0}),
                   system->type == J_STRING ? "[%s]\\n"
                                            : "{\"type\":\"text\",\"text\":\"[%s]\\n\"},",
                   tag);
    if (shape->instructions.len)
        edit_append_text(edit, m->body, "system", shape->instructions);
}

bool messages_edit(struct editing *e, struct error *error) {
    const struct request_shape *shape = e->shape;
    edit_system(e->members, shape, e->edit);
    if (!shape->counting && edit_cap(e->edit, e->members, M_MAX_TOKENS, shape->max_output_tokens))
        e->made |= EDIT_BIT(EDIT_CAP);
    return messages_edit_thinking(e, error);
}
