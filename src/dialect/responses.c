/* OpenAI's Responses. */
#include <inttypes.h>

#include "dialect/dialect.h"
#include "dialect/prompt_size.h"

static bool is_hosted(const struct jnode *tool) {
    static const char *const client_side[] = {"function",    "custom",   "namespace",
                                              "local_shell", "computer", "computer_use_preview",
                                              "apply_patch"};
    return jnode_index(jnode_get(tool, "type"), client_side, COUNT(client_side)) == NONE;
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

/* Encrypted reasoning must come with its id, but carries its own content. */
static void note_item_id(const struct jnode *item, struct references *pins) {
    bool is_sealed = jnode_get(item, "type") && jnode_get(item, "encrypted_content");
    JNODE_EACH_KEY(key, item) {
        if (jnode_is(key, "type"))
            is_sealed &=
                jnode_is(jnode_value(key), "reasoning") || jnode_is(jnode_value(key), "compaction");
        else if (jnode_is(key, "encrypted_content"))
            is_sealed &= jnode_inner(jnode_value(key)).len > 0;
    }
    JNODE_EACH_KEY(key, item) {
        if (jnode_is(key, "id") && is_sealed)
            references_add_signature(pins, jnode_value(key));
        else if (jnode_is(key, "id"))
            references_add(pins, jnode_value(key));
    }
}

static bool read_request(const struct members *m, struct request_facts *facts,
                         struct error *error) {
    (void)error;
    const struct jnode *format = jnode_get(m->at[M_TEXT], "format");
    facts->max_output_tokens = jnode_count(m->at[M_MAX_OUTPUT_TOKENS]);
    facts->json_output = format_is_json(format);
    facts->forces_tool = jnode_is(m->at[M_TOOL_CHOICE], "required") ||
                         jnode_has_type(m->at[M_TOOL_CHOICE], J_OBJECT);
    facts->pins.any = facts->pins.has_id =
        jnode_is_set(m->at[M_PROMPT]) || jnode_has_type(m->at[M_BACKGROUND], J_TRUE);
    JNODE_EACH(tool, m->at[M_TOOLS]) {
        facts->hosted_tools |= is_hosted(tool);
        note_tool_state(m, tool, facts);
    }
    set_input_size(facts, size_of_text(m->counter, m->at[M_INSTRUCTIONS]) +
                              size_of_conversation(m->counter, m->at[M_INPUT], facts) +
                              size_of_conversation(m->counter, m->at[M_PROMPT], facts) +
                              size_of_json(m->counter, m->at[M_TOOLS]) +
                              size_of_json(m->counter, format));
    JNODE_EACH(item, m->at[M_INPUT])
        note_item_id(item, &facts->pins);
    references_add(&facts->pins, m->at[M_CONVERSATION]);
    references_add(&facts->pins, m->at[M_PREVIOUS_RESPONSE_ID]);
    return true;
}

static bool edit_request(const struct members *m, const struct request_shape *shape,
                         struct jedit *edit, struct error *error) {
    if (shape->instructions.len)
        edit_append_text(edit, m->body, "instructions", shape->instructions);
    if (shape->counting)
        return true;
    int64_t cap = shape->max_output_tokens, asked = jnode_count(m->at[M_MAX_OUTPUT_TOKENS]);
    if (tighter_limit(cap, asked) != asked && cap < RESPONSES_MIN_OUTPUT_TOKENS)
        return FAIL(error,
                    "the budget allows %" PRId64 " output tokens, and the Responses API needs at "
                    "least %d; raise max_output_tokens",
                    cap, RESPONSES_MIN_OUTPUT_TOKENS);
    edit_cap(edit, m, M_MAX_OUTPUT_TOKENS, cap);
    edit_lower_effort(edit, jnode_get(m->at[M_REASONING], "effort"), shape->thinking.effort);
    return true;
}

static enum content content_of_delta(struct span subject) {
    if (span_is(subject, "output_text") || span_is(subject, "refusal") ||
        span_starts(subject, "audio"))
        return CONTENT_TEXT;
    return span_starts(subject, "reasoning") ? CONTENT_REASONING : CONTENT_TOOL;
}

static void read_delta(struct reply *reply, struct reply_step *step, struct span subject) {
    bool had_tool_call = reply->has_tool_call;
    int64_t size_before = reply->output_size;
    reply_add_content(reply, step, content_of_delta(subject), jnode_get(step->json, "delta"));
    reply->has_tool_call = had_tool_call; /* the item's type says whether the client must run it */
    if (span_is(subject, "audio"))        /* base64, not text */
        reply->output_size = size_before;
}

static bool is_tool_call(const struct jnode *item) {
    static const char *const types[] = {"function_call",    "custom_tool_call", "computer_call",
                                        "local_shell_call", "shell_call",       "apply_patch_call"};
    return jnode_index(jnode_get(item, "type"), types, COUNT(types)) != NONE;
}

static void read_item_start(struct reply *reply, const struct jnode *event) {
    const struct jnode *item = jnode_get(event, "item");
    reply->open_index = MAX(jnode_count(jnode_get(event, "output_index")), 0);
    reply->open_is_text = jnode_is(jnode_get(item, "type"), "message");
    reply->has_tool_call |= is_tool_call(item);
    reply->may_be_quiet = !reply->open_is_text && !is_tool_call(item);
}

static void read_outcome(struct reply *reply, const struct jnode *response) {
    reply_keep_names(reply, response);
    reply_read_openai_usage(reply, jnode_get(response, "usage"));
    JNODE_EACH(item, jnode_get(response, "output")) {
        references_add_signature(&reply->issued, jnode_get(item, "encrypted_content"));
        references_add(&reply->issued, jnode_get(item, "id"));
    }
    references_add(&reply->issued, jnode_get(jnode_get(response, "conversation"), "id"));
    references_add(&reply->issued, jnode_get(response, "id"));
}

static void read_event(struct reply *reply, struct reply_step *step) {
    const struct jnode *event = step->json;
    struct span type = jnode_inner(jnode_get(event, "type"));
    reply->sequence = MAX(reply->sequence + 1, jnode_count(jnode_get(event, "sequence_number")));
    if (!span_starts(type, "response."))
        return;
    type = span_after(type, strlen("response."));
    if (reply->transcript)
        transcript_add(reply->transcript, type, event);
    if (span_ends(type, ".delta")) {
        read_delta(reply, step, span_head(type, type.len - strlen(".delta")));
    } else if (span_is(type, "output_item.added")) {
        read_item_start(reply, event);
    } else if (span_is(type, "output_item.done")) {
        reply->open_index = NONE;
        reply->may_be_quiet = false;
    } else if (span_is(type, "created")) {
        reply_keep_names(reply, jnode_get(event, "response"));
        references_add(&reply->issued, jnode_get(jnode_get(event, "response"), "id"));
    } else if (span_is(type, "completed") || span_is(type, "incomplete")) {
        read_outcome(reply, jnode_get(event, "response"));
        reply->all_finished = true;
        step->verdict = REPLY_ENDS;
    } else if (span_is(type, "failed")) {
        read_outcome(reply, jnode_get(event, "response"));
        step->verdict = REPLY_ERROR;
    }
}

static void read_whole(struct reply *reply, struct reply_step *step) {
    static const char *const given_up[] = {"failed", "cancelled"};
    const struct jnode *output = jnode_get(step->json, "output");
    const struct jnode *status = jnode_get(step->json, "status");
    read_outcome(reply, step->json);
    JNODE_EACH(item, output) {
        reply->has_tool_call |= is_tool_call(item);
        reply->output_size += size_of_string(jnode_get(item, "arguments"));
        bool is_message = jnode_is(jnode_get(item, "type"), "message");
        JNODE_EACH(part, jnode_get(item, "content"))
            reply_add_content(reply, step, is_message ? CONTENT_TEXT : CONTENT_REASONING,
                              jnode_get(part, "text"));
    }
    if (jnode_index(status, given_up, COUNT(given_up)) != NONE)
        reply_break(step, "it gave up on the answer (status failed or cancelled)");
    else if (!jnode_has_type(output, J_ARRAY) && !status)
        reply_break(step, "its reply has no output");
}

const struct dialect responses_dialect = {read_request, edit_request, read_event, read_whole,
                                          transcript_write_truncation};
