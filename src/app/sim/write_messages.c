/* Anthropic's Messages: a thinking block if there is reasoning, then a text or tool_use block. */
#include <inttypes.h>

#include "app/sim/writer.h"

#define SIGNATURE "\"signature\":\"c2ltdWxhdGVk\""

static void begin_event(const char *type, struct buf *out) {
    buf_printf(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

static void begin_block_event(const struct sim_plan *p, const char *type, int64_t token,
                              struct buf *out) {
    begin_event(type, out);
    bool is_second = p->answer.reasoning_tokens && token >= p->answer.reasoning_tokens;
    buf_add_text(out, is_second ? ",\"index\":1" : ",\"index\":0");
}

static void begin_message(const struct sim_plan *p, struct buf *out) {
    buf_printf(out,
               "{\"id\":\"msg_%016" PRIx64
               "\",\"type\":\"message\",\"role\":\"assistant\",\"model\":\"%s\",\"content\":[",
               p->id, p->model.at);
}

/* This API's input count leaves out what was cached. */
static void write_usage(const struct sim_plan *p, int64_t output, struct buf *out) {
    buf_printf(out,
               ",\"usage\":{\"input_tokens\":%" PRId64 ",\"cache_creation_input_tokens\":0,"
               "\"cache_read_input_tokens\":%" PRId64 ",\"output_tokens\":%" PRId64,
               p->input_tokens - p->cached_tokens, p->cached_tokens, output);
    if (p->answer.reasoning_tokens)
        buf_printf(out, ",\"output_tokens_details\":{\"thinking_tokens\":%" PRId64 "}",
                   MIN(output, p->answer.reasoning_tokens));
    buf_add_char(out, '}');
}

static void write_stop_reason(const struct sim_plan *p, struct buf *out) {
    const char *reason = p->answer.capped                     ? "max_tokens"
                         : p->answer.form == ANSWER_TOOL_CALL ? "tool_use"
                                                              : "end_turn";
    buf_printf(out, "\"stop_reason\":\"%s\",\"stop_sequence\":null", reason);
}

/* With its tokens, or empty as a stream starts it. */
static void write_thinking(const struct sim_plan *p, bool filled, struct buf *out) {
    buf_add_text(out, "{\"type\":\"thinking\",\"thinking\":");
    sim_answer_write(&p->answer, 0, 0, filled ? p->answer.reasoning_tokens : 0, out);
    buf_add_text(out, filled ? "," SIGNATURE "}" : ",\"signature\":\"\"}");
}

static void write_body(const struct sim_plan *p, bool filled, struct buf *out) {
    const struct sim_answer *a = &p->answer;
    if (a->form == ANSWER_TOOL_CALL) {
        buf_printf(out,
                   "{\"type\":\"tool_use\",\"id\":\"toolu_%016" PRIx64
                   "\",\"name\":\"%s\",\"input\":",
                   p->id, p->tool.at);
        buf_add(out, filled && !a->capped ? buf_span(&a->json) : SPAN("{}"));
    } else {
        buf_add_text(out, "{\"type\":\"text\",\"text\":");
        sim_answer_write(a, 0, a->reasoning_tokens, filled ? a->tokens : 0, out);
    }
    buf_add_char(out, '}');
}

static void write_whole(struct sim_plan *p, struct buf *out) {
    const struct sim_answer *a = &p->answer;
    begin_message(p, out);
    if (a->reasoning_tokens)
        write_thinking(p, true, out);
    if (a->tokens > a->reasoning_tokens) {
        if (a->reasoning_tokens)
            buf_add_char(out, ',');
        write_body(p, true, out);
    }
    buf_add_text(out, "],");
    write_stop_reason(p, out);
    write_usage(p, a->tokens, out);
    buf_add_char(out, '}');
}

static void write_open(struct sim_plan *p, struct buf *out) {
    begin_event("message_start", out);
    buf_add_text(out, ",\"message\":");
    begin_message(p, out);
    buf_add_text(out, "],\"stop_reason\":null,\"stop_sequence\":null");
    write_usage(p, 1, out);
    buf_add_text(out, "}}\n\n");
    begin_event("ping", out);
    buf_add_text(out, "}\n\n");
}

static void start_block(const struct sim_plan *p, int64_t first_token, struct buf *out) {
    begin_block_event(p, "content_block_start", first_token, out);
    buf_add_text(out, ",\"content_block\":");
    if (first_token < p->answer.reasoning_tokens)
        write_thinking(p, false, out);
    else
        write_body(p, false, out);
    buf_add_text(out, "}\n\n");
}

static void stop_block(const struct sim_plan *p, int64_t last_token, struct buf *out) {
    if (last_token < p->answer.reasoning_tokens) {
        begin_block_event(p, "content_block_delta", last_token, out);
        buf_add_text(out, ",\"delta\":{\"type\":\"signature_delta\"," SIGNATURE "}}\n\n");
    }
    begin_block_event(p, "content_block_stop", last_token, out);
    buf_add_text(out, "}\n\n");
}

static void write_token(struct sim_plan *p, int64_t index, struct buf *out) {
    const struct sim_answer *a = &p->answer;
    if (index && index == a->reasoning_tokens)
        stop_block(p, index - 1, out);
    if (index == 0 || index == a->reasoning_tokens)
        start_block(p, index, out);
    begin_block_event(p, "content_block_delta", index, out);
    if (index < a->reasoning_tokens)
        buf_add_text(out, ",\"delta\":{\"type\":\"thinking_delta\",\"thinking\":");
    else if (a->form == ANSWER_TOOL_CALL)
        buf_add_text(out, ",\"delta\":{\"type\":\"input_json_delta\",\"partial_json\":");
    else
        buf_add_text(out, ",\"delta\":{\"type\":\"text_delta\",\"text\":");
    sim_answer_write(a, 0, index, index + 1, out);
    buf_add_text(out, "}}\n\n");
}

static void write_close(struct sim_plan *p, struct buf *out) {
    stop_block(p, p->answer.tokens - 1, out);
    begin_event("message_delta", out);
    buf_add_text(out, ",\"delta\":{");
    write_stop_reason(p, out);
    buf_add_char(out, '}');
    write_usage(p, p->answer.tokens, out);
    buf_add_text(out, "}\n\n");
    begin_event("message_stop", out);
    buf_add_text(out, "}\n\n");
}

const struct sim_writer sim_messages_writer = {write_whole, write_open, write_token, write_close};
