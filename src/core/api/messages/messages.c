/* Anthropic's Messages: how its replies are read, and its codec. */
#include "core/api/messages/messages.h"

#include <inttypes.h>

#include "core/api/accept.h"
#include "core/api/answer/canned.h"
#include "core/api/prompt_size.h"
#include "core/api/tool_answer.h"
#include "lib/json/write.h"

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

static void observe_event(struct reply *reply, struct reply_step *step) {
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

static void observe_whole(struct reply *reply, struct reply_step *step) {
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

static enum finish finish_of_message(const struct jnode *message) {
    return finish_of(jnode_get(message, "stop_reason"));
}

static void add_text(const struct jnode *message, struct buf *out) {
    content_add_text(jnode_get(message, "content"), out);
}

static void visit_calls(const struct jnode *message, tool_visitor *visit, void *context) {
    tool_calls_visit_items(jnode_get(message, "content"), visit, context);
}

static void take_call(struct tool_answer *a, const struct jnode *block, int64_t index) {
    if (!jnode_is(jnode_get(block, "type"), "tool_use"))
        return;
    struct tool_exchange call = tool_use_call(block);
    tool_answer_take(a, &call, index);
}

static void read_tool_answer(struct tool_answer *a, const struct jnode *json, bool is_stream) {
    (void)is_stream;
    int64_t index = jnode_count(jnode_get(json, "index"));
    const struct jnode *piece = jnode_get(jnode_get(json, "delta"), "partial_json");
    JNODE_EACH(block, jnode_get(json, "content"))
        take_call(a, block, NONE);
    take_call(a, jnode_get(json, "content_block"), index);
    if (a->has_call && index == a->index && jnode_inner(piece).len) {
        if (!a->has_pieces) /* the block began with an empty input */
            buf_clear(&a->arguments);
        a->has_pieces = true;
        jnode_add_text(&a->arguments, piece);
    }
    a->is_complete |= jnode_is(jnode_get(json, "type"), "message_delta");
}

static void write_error(struct buf *out, const struct api_error *error, bool is_body,
                        struct span request_id) {
    int status = error->status;
    buf_add_text(out, is_body ? "\"type\":\"error\"," : "");
    api_error_open(out, error,
                   status == 404                    ? "not_found_error"
                   : status == 413                  ? "request_too_large"
                   : status == 503 || status == 529 ? "overloaded_error"
                   : status >= 500 && status != 504 ? "api_error"
                                                    : api_error_openai_type(status));
    buf_add_text(out, is_body ? "},\"request_id\":" : "}");
    if (is_body)
        jwrite_string(out, request_id);
}

/* clang-format off */
#define MESSAGE(content, reason) \
    "{'id':'msg_$i','type':'message','role':'assistant','model':'$m','content':[" content "]," \
    "'stop_reason':" reason ",'stop_sequence':null,'usage':{'input_tokens':0,'output_tokens':0}}"
static const struct canned canned = {
    MESSAGE("{'type':'text','text':'$t'}", "'end_turn'"),
    CANNED_EVENT("message_start", ",'message':" MESSAGE("", "null"))
    CANNED_EVENT("content_block_start", ",'index':0,'content_block':{'type':'text','text':''}")
    CANNED_EVENT("content_block_delta", ",'index':0,'delta':{'type':'text_delta','text':'$t'}")
    CANNED_EVENT("content_block_stop", ",'index':0")
    CANNED_EVENT("message_delta", ",'delta':{'stop_reason':'end_turn','stop_sequence':null},"
                 "'usage':{'output_tokens':0}"),
    NULL,
    CANNED_EVENT("message_stop", "")};
/* clang-format on */

const struct codec messages_codec = {
    .title = "the Messages API",
    .members = TAKES(M_MESSAGES) | TAKES(M_STREAM) | TAKES(M_MAX_TOKENS) | TAKES(M_SYSTEM) |
               TAKES(M_TOOLS) | TAKES(M_TOOL_CHOICE) | TAKES(M_OUTPUT_CONFIG) |
               TAKES(M_OUTPUT_FORMAT) | TAKES(M_THINKING) | TAKES(M_CONTAINER) |
               TAKES(M_MCP_SERVERS) | TAKES(M_SPEED) | TAKES(M_INFERENCE_GEO) |
               TAKES(M_CACHE_CONTROL),
    .turns = "messages",
    .system = "system",
    .text_part = "text",
    .tool_schema = "input_schema",
    .tool_mode_is_object = true,
    .inspect = messages_inspect,
    .edit = messages_edit,
    .observe_whole = observe_whole,
    .write_error = write_error,
    .generates = true,
    .finish_of = finish_of_message,
    .add_text = add_text,
    .visit_calls = visit_calls,
    .read_tool_answer = read_tool_answer,
    .canned = &canned,
    .observe_event = observe_event,
    .write_truncation = write_truncation,
    .assemble_event = messages_assemble_event,
    .assemble_end = messages_assemble_end,
    .to_stream = messages_to_stream,
    .follow = messages_follow,
    .decode = messages_decode,
    .writer = &messages_writer,
    .clean_turn = messages_clean_turn,
    .encode = messages_encode,
    .read_event = messages_read_event,
    .read_body = messages_read_body,
    .call_id_max = 64,
    .count_member = "input_tokens",
};
