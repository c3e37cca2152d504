/* Amazon Bedrock's Converse: how its replies are read, and its codec. An event is an object with
 * one member, which is named for its type: see bedrock_stream.h. */
#include "core/api/converse/converse.h"

#include "core/api/prompt_size.h"
#include "core/api/translate/translator.h"

/* What a block of a whole reply, the start of a block or a delta holds. Each may be NULL. */
struct piece {
    const struct jnode *text, *reasoning, *signature, *redacted;
    const struct jnode *id, *name, *input; /* of a call */
};

static struct piece piece_of(const struct jnode *block) {
    const struct jnode *text = jnode_get(block, "text");
    if (text)
        return (struct piece){.text = text};
    const struct jnode *reasoning = jnode_get(block, "reasoningContent");
    const struct jnode *thought = jnode_get(reasoning, "reasoningText");
    const struct jnode *call = jnode_get(block, "toolUse");
    thought = thought ? thought : reasoning;
    if (jnode_is(jnode_get(call, "type"), "server_tool_use")) /* not the client's to run */
        call = NULL;
    return (struct piece){.reasoning = jnode_get(thought, "text"),
                          .signature = jnode_get(thought, "signature"),
                          .redacted = jnode_get(reasoning, "redactedContent"),
                          .id = jnode_get(call, "toolUseId"),
                          .name = jnode_get(call, "name"),
                          .input = jnode_get(call, "input")};
}

static struct piece piece_in_event(const struct jnode *event) {
    const struct jnode *delta = jnode_get(jnode_get(event, "contentBlockDelta"), "delta");
    return piece_of(delta ? delta : jnode_get(jnode_get(event, "contentBlockStart"), "start"));
}

static const struct jnode *blocks_of(const struct jnode *whole) {
    return jnode_get(jnode_get(jnode_get(whole, "output"), "message"), "content");
}

static const struct jnode *cited_texts_of(const struct jnode *block) {
    return jnode_get(jnode_get(block, "citationsContent"), "content");
}

static void observe_piece(struct reply *reply, struct reply_step *step, struct piece piece) {
    reply_add_content(reply, step, CONTENT_TEXT, piece.text);
    reply_add_content(reply, step, CONTENT_REASONING, piece.reasoning);
    reply_add_content(reply, step, CONTENT_TOOL, piece.name);
    if (reply->has_tool_call)
        reply_add_content(reply, step, CONTENT_TOOL, piece.input);
    /* Most models send a call's input in one piece, once it is whole. */
    reply->may_be_quiet = piece.reasoning || piece.redacted || piece.name;
}

static void observe_usage(struct reply *reply, const struct jnode *holder) {
    const struct jnode *usage = jnode_get(holder, "usage");
    usage_read(usage, USAGE_ANTHROPIC, &reply->usage, &reply->billing);
    if (jnode_get(usage, "cacheDetails"))
        reply->usage.cache_write_1h =
            usage_listed(jnode_get(usage, "cacheDetails"), "ttl", "1h", "inputTokens");
    service_read(&reply->billing.service, jnode_get(jnode_get(holder, "serviceTier"), "type"), NULL,
                 NULL);
    /* That has a price of its own, which the catalogue lacks. */
    reply->billing.lacks_a_part |=
        jnode_is(jnode_get(jnode_get(holder, "performanceConfig"), "latency"), "optimized");
}

static void observe_stop(struct reply *reply, struct reply_step *step, const struct jnode *holder) {
    reply->finish = MAX(reply->finish, finish_of(jnode_get(holder, "stopReason")));
    reply->all_finished = true;
    if (reply->finish == FINISH_FAILED)
        reply_break(step, REPLY_GAVE_UP);
}

static void observe_event(struct reply *reply, struct reply_step *step) {
    const struct jnode *type = jnode_first_key(step->json);
    if (jnode_is(type, "messageStop")) {
        observe_stop(reply, step, jnode_value(type));
    } else if (jnode_is(type, "metadata")) {
        observe_usage(reply, jnode_value(type));
        step->verdict = reply->all_finished ? REPLY_ENDS : REPLY_GOES_ON;
    } else {
        observe_piece(reply, step, piece_in_event(step->json));
    }
}

static void observe_whole(struct reply *reply, struct reply_step *step) {
    const struct jnode *blocks = blocks_of(step->json);
    JNODE_EACH(block, blocks) {
        struct piece piece = piece_of(block);
        observe_piece(reply, step, piece);
        reply->output_size += size_of_json(NULL, piece.input);
        JNODE_EACH(cited, cited_texts_of(block))
            observe_piece(reply, step, piece_of(cited));
    }
    observe_usage(reply, step->json);
    observe_stop(reply, step, step->json);
    if (!jnode_has_type(blocks, J_ARRAY))
        reply_break(step, "its reply has no content");
}

static void read_piece(struct piece piece, int64_t index, struct translator *t) {
    struct span signature = jnode_inner(piece.redacted ? piece.redacted : piece.signature);
    translator_text(t, jnode_inner(piece.text));
    translator_reasoning(t, jnode_inner(piece.reasoning));
    if (signature.len)
        translator_signature(
            t, (struct llm_thought){.signature = signature, .is_redacted = piece.redacted != NULL});
    if (jnode_inner(piece.name).len)
        translator_call(t, index, jnode_inner(piece.id), jnode_inner(piece.name));
    if (jnode_has_type(piece.input, J_STRING))
        translator_arguments(t, index, jnode_inner(piece.input));
    else if (piece.input)
        translator_arguments_object(t, index, piece.input);
}

static void read_event(const struct jnode *event, struct translator *t) {
    const struct jnode *type = jnode_first_key(event), *payload = type ? jnode_value(type) : NULL;
    if (jnode_is(type, "contentBlockStop"))
        translator_close(t);
    else if (jnode_is(type, "messageStop"))
        translator_finish_word(t, jnode_get(payload, "stopReason"));
    else
        read_piece(piece_in_event(event), jnode_count(jnode_get(payload, "contentBlockIndex")), t);
}

static void read_body(const struct jnode *whole, struct translator *t) {
    int64_t index = 0;
    JNODE_EACH(block, blocks_of(whole)) {
        read_piece(piece_of(block), index++, t);
        JNODE_EACH(cited, cited_texts_of(block))
            translator_text(t, jnode_inner(jnode_get(cited, "text")));
        translator_close(t);
    }
    translator_finish_word(t, jnode_get(whole, "stopReason"));
}

const struct codec converse_codec = {
    .title = "the Converse API",
    .generates = true,
    .observe_whole = observe_whole,
    .observe_event = observe_event,
    .encode = converse_encode,
    .read_event = read_event,
    .read_body = read_body,
    .call_id_max = 64,
    .count_member = "inputTokens",
};
