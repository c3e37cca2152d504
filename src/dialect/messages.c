/* Anthropic's Messages. */
#include <inttypes.h>

#include "dialect/dialect.h"
#include "dialect/prompt_size.h"

/* Tools with a versioned type run at the provider, but for those that the client carries out. */
static bool is_hosted(const struct jnode *tool) {
    static const char *const client_side[] = {"custom", "bash_", "text_editor_", "computer_",
                                              "memory_"};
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
    JNODE_EACH(tool, m->at[M_TOOLS])
        facts->hosted_tools |= is_hosted(tool);
    set_input_size(facts, size_of_conversation(m->counter, m->at[M_SYSTEM], facts) +
                              size_of_conversation(m->counter, m->at[M_MESSAGES], facts) +
                              size_of_json(m->counter, m->at[M_TOOLS]) +
                              size_of_json(m->counter, format));
    return require_member(m, M_MESSAGES, error);
}

static void edit_effort(const struct members *m, enum effort ceiling, bool is_adaptive,
                        struct jedit *edit) {
    if (ceiling == EFFORT_UNSET)
        return;
    ceiling = MAX(ceiling, EFFORT_LOW); /* the least that this API has */
    const struct jnode *config = m->at[M_OUTPUT_CONFIG], *effort = jnode_get(config, "effort");
    if (jnode_is_set(effort)) {
        edit_lower_effort(edit, effort, ceiling);
    } else if (is_adaptive && ceiling < EFFORT_HIGH) { /* which is the default */
        if (jnode_is_set(config))
            buf_printf(jedit_set(edit, config, "effort"), "\"%s\"", effort_names[ceiling]);
        else
            buf_printf(jedit_set(edit, m->body, "output_config"), "{\"effort\":\"%s\"}",
                       effort_names[ceiling]);
    }
}

static bool edit_thinking(const struct members *m, const struct request_shape *shape,
                          struct jedit *edit, struct error *error) {
    const struct jnode *thinking = m->at[M_THINKING], *type = jnode_get(thinking, "type");
    bool must_be_off = shape->thinking.effort == EFFORT_NONE || shape->thinking.max_tokens == 0;
    edit_effort(m, shape->thinking.effort, !must_be_off && jnode_is(type, "adaptive"), edit);
    if (!type || jnode_is(type, "disabled"))
        return true;
    if (must_be_off) {
        buf_add_text(jedit_replace(edit, thinking), "{\"type\":\"disabled\"}");
        return true;
    }
    const struct jnode *budget = jnode_get(thinking, "budget_tokens");
    int64_t most = shape->thinking.max_tokens, cap = shape->max_output_tokens;
    int64_t asked_cap = jnode_count(m->at[M_MAX_TOKENS]);
    if (tighter_limit(cap, asked_cap) != asked_cap)
        most = tighter_limit(most, MAX(cap - 1, 0));
    if (most != NONE && most < MESSAGES_MIN_THINKING_TOKENS && jnode_count(budget) > most)
        return FAIL(error,
                    "the budget leaves %" PRId64 " tokens for thinking, and the Messages API needs "
                    "at least %d; raise max_output_tokens or thinking.max_tokens, or turn thinking "
                    "off",
                    most, MESSAGES_MIN_THINKING_TOKENS);
    edit_lower(edit, budget, most);
    return true;
}

static bool edit_request(const struct members *m, const struct request_shape *shape,
                         struct jedit *edit, struct error *error) {
    if (shape->instructions.len)
        edit_append_text(edit, m->body, "system", shape->instructions);
    if (shape->counting)
        return true;
    edit_cap(edit, m, M_MAX_TOKENS, shape->max_output_tokens);
    return edit_thinking(m, shape, edit, error);
}

static void overwrite(int64_t *count, const struct jnode *object, const char *name) {
    int64_t reported = reply_token_count(jnode_get(object, name));
    if (reported != NONE)
        *count = reported;
}

/* Counts are running totals, and the input leaves the cache out. */
static void read_usage(struct reply *reply, const struct jnode *usage, bool output_is_final) {
    struct usage *u = &reply->usage;
    overwrite(&reply->fresh_input, usage, "input_tokens");
    overwrite(&u->cached, usage, "cache_read_input_tokens");
    overwrite(&u->cache_write, usage, "cache_creation_input_tokens");
    overwrite(&u->cache_write_1h, jnode_get(usage, "cache_creation"), "ephemeral_1h_input_tokens");
    if (reply->fresh_input != NONE)
        u->input = reply->fresh_input + MAX(u->cached, 0) + MAX(u->cache_write, 0);
    if (output_is_final) {
        overwrite(&u->output, usage, "output_tokens");
        overwrite(&u->reasoning, jnode_get(usage, "output_tokens_details"), "thinking_tokens");
    }
}

static void read_block(struct reply *reply, struct reply_step *step, const struct jnode *block) {
    reply_add_content(reply, step, CONTENT_TEXT, jnode_get(block, "text"));
    reply_add_content(reply, step, CONTENT_REASONING, jnode_get(block, "thinking"));
    references_add_signature(&reply->issued, jnode_get(block, "signature"));
    references_add_signature(&reply->issued, jnode_get(block, "data"));
    if (jnode_is(jnode_get(block, "type"), "tool_use"))
        reply_add_content(reply, step, CONTENT_TOOL, jnode_get(block, "name"));
}

static void read_container(struct reply *reply, const struct jnode *message) {
    references_add(&reply->issued, jnode_get(jnode_get(message, "container"), "id"));
}

static void read_block_start(struct reply *reply, struct reply_step *step) {
    const struct jnode *block = jnode_get(step->json, "content_block");
    const struct jnode *type = jnode_get(block, "type");
    reply->open_index = MAX(jnode_count(jnode_get(step->json, "index")), 0);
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

const struct dialect messages_dialect = {read_request, edit_request, read_event, read_whole,
                                         write_truncation};
