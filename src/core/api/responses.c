/* OpenAI's Responses. */
#include <inttypes.h>

#include "core/api/codec.h"
#include "core/api/prompt_size.h"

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
        facts->extras.may_search |= span_starts(jnode_inner(jnode_get(tool, "type")), "web_search");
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

static bool edit_request(struct editing *e, struct error *error) {
    const struct members *m = e->members;
    const struct request_shape *shape = e->shape;
    if (shape->instructions.len)
        edit_append_text(e->edit, m->body, "instructions", shape->instructions);
    if (shape->counting)
        return true;
    int64_t cap = shape->max_output_tokens, asked = jnode_count(m->at[M_MAX_OUTPUT_TOKENS]);
    if (tighter_limit(cap, asked) != asked && cap < RESPONSES_MIN_OUTPUT_TOKENS)
        return FAIL(error,
                    "the budget allows %" PRId64 " output tokens, and the Responses API needs at "
                    "least %d; raise max_output_tokens",
                    cap, RESPONSES_MIN_OUTPUT_TOKENS);
    e->made |= edit_cap(e->edit, m, M_MAX_OUTPUT_TOKENS, cap) ? EDIT_BIT(EDIT_CAP) : 0;
    thinking_edit_responses(e);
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
    reply->open_has_content |= step->content != CONTENT_NONE;
    if (span_is(subject, "audio")) /* base64, not text */
        reply->output_size = size_before;
}

static bool is_tool_call(const struct jnode *item) {
    static const char *const types[] = {"function_call",    "custom_tool_call", "computer_call",
                                        "local_shell_call", "shell_call",       "apply_patch_call"};
    const struct jnode *type = jnode_get(item, "type");
    return jnode_index(type, types, COUNT(types)) != NONE ||
           jnode_is(type, "mcp_approval_request") ||
           (jnode_is(type, "tool_search_call") && jnode_is(jnode_get(item, "execution"), "client"));
}

/* An item that is whole, and of which no part has been seen. */
static void read_item(struct reply *reply, struct reply_step *step, const struct jnode *item) {
    bool is_message = jnode_is(jnode_get(item, "type"), "message");
    reply->output_size += size_of_string(jnode_get(item, "arguments"));
    JNODE_EACH(part, jnode_get(item, "content"))
        reply_add_content(reply, step, is_message ? CONTENT_TEXT : CONTENT_REASONING,
                          jnode_get(part, jnode_get(part, "refusal") ? "refusal" : "text"));
    if (is_tool_call(item)) {
        reply->has_tool_call = true;
        step->content = CONTENT_TOOL;
    } else if (jnode_is(jnode_get(item, "type"), "image_generation_call")) {
        step->content = MAX(step->content, CONTENT_TEXT);
    }
}

static struct span image_model(const struct jnode *response) {
    JNODE_EACH(tool, jnode_get(response, "tools"))
        if (jnode_is(jnode_get(tool, "type"), "image_generation") &&
            jnode_inner(jnode_get(tool, "model")).len)
            return jnode_inner(jnode_get(tool, "model"));
    return SPAN("gpt-image-1"); /* the tool's default */
}

/* Opening a page is free. A container is paid for once, by the first of the calls that use it. */
static void read_tool_fees(struct reply *reply, const struct jnode *response) {
    struct billing *billing = &reply->billing;
    const struct jnode *tools = jnode_get(response, "tool_usage");
    const struct jnode *images = jnode_get(tools, "image_gen");
    int64_t searches = usage_token_count(jnode_get(jnode_get(tools, "web_search"), "num_requests"));
    int32_t seen = 0;
    billing->file_searches = 0;
    if (jnode_count(jnode_get(images, "output_tokens")) > 0 && !billing->drawing)
        billing->drawing =
            usage_read_pass(images, image_model(response), USAGE_OPENAI, reply->arena);
    JNODE_EACH(item, jnode_get(response, "output")) {
        const struct jnode *type = jnode_get(item, "type");
        const struct jnode *action = jnode_get(jnode_get(item, "action"), "type");
        seen += jnode_is(type, "web_search_call") && (!action || jnode_is(action, "search"));
        billing->file_searches += jnode_is(type, "file_search_call");
        billing->lacks_a_part |= jnode_is(type, "code_interpreter_call") ||
                                 jnode_is(type, "shell_call_output") ||
                                 jnode_is(type, "x_search_call") ||
                                 (jnode_is(type, "image_generation_call") && !billing->drawing);
    }
    billing->web_searches = searches != NONE ? (int32_t)searches : MAX(seen, billing->web_searches);
}

static void read_item_start(struct reply *reply, const struct jnode *event) {
    const struct jnode *item = jnode_get(event, "item");
    reply->open_index = MAX(jnode_count(jnode_get(event, "output_index")), 0);
    reply->open_is_text = jnode_is(jnode_get(item, "type"), "message");
    reply->has_opened = true;
    reply->open_has_content = false;
    reply->has_tool_call |= is_tool_call(item);
    reply->may_be_quiet = !reply->open_is_text && !is_tool_call(item);
}

static void read_outcome(struct reply *reply, const struct jnode *response) {
    reply_keep_names(reply, response);
    usage_read(jnode_get(response, "usage"), USAGE_OPENAI, &reply->usage, &reply->billing);
    service_read(&reply->billing.service, jnode_get(response, "service_tier"), NULL, NULL);
    read_tool_fees(reply, response);
    reply->finish = finish_of_response(response);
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
        if (!reply->open_has_content)
            read_item(reply, step, jnode_get(event, "item"));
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
    const struct jnode *output = jnode_get(step->json, "output");
    read_outcome(reply, step->json);
    JNODE_EACH(item, output)
        read_item(reply, step, item);
    if (reply->finish == FINISH_FAILED)
        reply_break(step, REPLY_GAVE_UP);
    else if (!jnode_has_type(output, J_ARRAY) && !jnode_get(step->json, "status"))
        reply_break(step, "its reply has no output");
}

const struct codec responses_codec = {read_request, edit_request, read_event, read_whole,
                                      transcript_write_truncation};
