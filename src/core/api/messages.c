/* Anthropic's Messages. */
#include <inttypes.h>

#include "core/api/codec.h"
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

static bool read_request(const struct members *m, struct request_facts *facts,
                         struct error *error) {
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

static bool edit_request(struct editing *e, struct error *error) {
    const struct request_shape *shape = e->shape;
    edit_system(e->members, shape, e->edit);
    if (!shape->counting && edit_cap(e->edit, e->members, M_MAX_TOKENS, shape->max_output_tokens))
        e->made |= EDIT_BIT(EDIT_CAP);
    return thinking_edit_messages(e, error);
}

/* At the start of a stream, the output is only a placeholder. */
static void read_usage(struct reply *reply, const struct jnode *usage, bool is_final) {
    if (reply->billing.passes) /* their sum stands */
        return;
    usage_read(usage, USAGE_ANTHROPIC, &reply->usage, &reply->billing);
    if (is_final)
        usage_read_passes(jnode_get(usage, "iterations"), USAGE_ANTHROPIC, reply->arena,
                          &reply->usage, &reply->billing);
    else
        reply->usage.output = reply->usage.reasoning = NONE;
}

static void read_stop_reason(struct reply *reply, struct reply_step *step,
                             const struct jnode *holder) {
    reply->finish = MAX(reply->finish, finish_of(jnode_get(holder, "stop_reason")));
    if (reply->finish == FINISH_FAILED)
        reply_break(step, REPLY_GAVE_UP);
}

static void read_block(struct reply *reply, struct reply_step *step, const struct jnode *block) {
    reply_add_content(reply, step, CONTENT_TEXT, jnode_get(block, "text"));
    reply_add_content(reply, step, CONTENT_REASONING, jnode_get(block, "thinking"));
    references_add_signature(&reply->issued, jnode_get(block, "signature"));
    references_add_signature(&reply->issued, jnode_get(block, "data"));
    struct span type = jnode_inner(jnode_get(block, "type"));
    if (span_is(type, "tool_use"))
        reply_add_content(reply, step, CONTENT_TOOL, jnode_get(block, "name"));
    /* It is billed by the container's hour. */
    reply->billing.lacks_a_part |= span_ends(type, "code_execution_tool_result");
}

static void read_container(struct reply *reply, const struct jnode *message) {
    references_add(&reply->issued, jnode_get(jnode_get(message, "container"), "id"));
}

static void read_block_start(struct reply *reply, struct reply_step *step) {
    const struct jnode *block = jnode_get(step->json, "content_block");
    const struct jnode *type = jnode_get(block, "type");
    reply->open_index = MAX(jnode_count(jnode_get(step->json, "index")), 0);
    reply->has_opened = true;
    reply->open_is_text = jnode_is(type, "text");
    reply->open_is_hosted = span_ends(jnode_inner(type), "_tool_use");
    reply->may_be_quiet = !reply->open_is_text && !jnode_is(type, "tool_use");
    read_block(reply, step, block);
}

static void read_block_delta(struct reply *reply, struct reply_step *step) {
    const struct jnode *delta = jnode_get(step->json, "delta");
    bool had_tool_call = reply->has_tool_call;
    read_block(reply, step, delta);
    reply_add_content(reply, step, CONTENT_TOOL, jnode_get(delta, "partial_json"));
    reply->has_tool_call = had_tool_call; /* a hosted tool's input is no call for the client */
}

static void read_event(struct reply *reply, struct reply_step *step) {
    const struct jnode *type = jnode_get(step->json, "type");
    if (jnode_is(type, "content_block_delta")) {
        read_block_delta(reply, step);
    } else if (jnode_is(type, "content_block_start")) {
        read_block_start(reply, step);
    } else if (jnode_is(type, "content_block_stop")) {
        reply->open_index = NONE;
        reply->may_be_quiet = reply->open_is_hosted; /* it runs once its input is complete */
    } else if (jnode_is(type, "message_start")) {
        const struct jnode *message = jnode_get(step->json, "message");
        reply_keep_names(reply, message);
        read_usage(reply, jnode_get(message, "usage"), false);
    } else if (jnode_is(type, "message_delta")) {
        read_container(reply, jnode_get(step->json, "delta"));
        reply->may_be_quiet = false;
        reply->has_stop_reason =
            jnode_is_set(jnode_get(jnode_get(step->json, "delta"), "stop_reason"));
        read_usage(reply, jnode_get(step->json, "usage"), true);
        read_stop_reason(reply, step, jnode_get(step->json, "delta"));
    } else if (jnode_is(type, "message_stop")) {
        reply->all_finished = true;
        step->verdict = REPLY_ENDS;
    }
}

static void read_whole(struct reply *reply, struct reply_step *step) {
    const struct jnode *content = jnode_get(step->json, "content");
    reply_keep_names(reply, step->json);
    read_container(reply, step->json);
    read_usage(reply, jnode_get(step->json, "usage"), true);
    JNODE_EACH(block, content) {
        read_block(reply, step, block);
        reply->output_size += size_of_json(NULL, jnode_get(block, "input"));
    }
    read_stop_reason(reply, step, step->json);
    if (!jnode_has_type(content, J_ARRAY))
        reply_break(step, "its reply has no content");
}

static void write_truncation(const struct reply *reply, const struct usage *usage, struct jdoc *doc,
                             struct buf *out) {
    (void)doc;
    if (reply->open_index != NONE)
        buf_printf(out,
                   "event: content_block_stop\n"
                   "data: {\"type\":\"content_block_stop\",\"index\":%" PRId64 "}\n\n",
                   reply->open_index);
    buf_printf(out,
               "event: message_delta\n"
               "data: {\"type\":\"message_delta\",\"delta\":{\"stop_reason\":\"max_tokens\","
               "\"stop_sequence\":null},\"usage\":{\"output_tokens\":%" PRId64 "}}\n\n"
               "event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n",
               usage->output);
}

const struct codec messages_codec = {read_request, edit_request, read_event, read_whole,
                                     write_truncation};
