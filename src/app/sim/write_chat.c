/* Chat Completions, and the older Completions, whose choices hold bare text. */
#include <inttypes.h>

#include "app/sim/writer.h"

static bool is_chat(const struct sim_plan *p) {
    return p->api == API_CHAT;
}

/* Up to the inside of the list of choices. */
static void begin_object(const struct sim_plan *p, struct buf *out) {
    const char *object = !is_chat(p) ? "text_completion"
                         : p->stream ? "chat.completion.chunk"
                                     : "chat.completion";
    buf_printf(out,
               "%s{\"id\":\"%s-%016" PRIx64 "\",\"object\":\"%s\",\"created\":%" PRId64
               ",\"model\":\"%s\",\"choices\":[",
               p->stream ? "data: " : "", is_chat(p) ? "chatcmpl" : "cmpl", p->id, object,
               p->created, p->model.at);
}

/* `output` counts the tokens of all choices so far. */
static void write_usage(const struct sim_plan *p, int64_t output, struct buf *out) {
    buf_printf(out,
               ",\"usage\":{\"prompt_tokens\":%" PRId64 ",\"completion_tokens\":%" PRId64
               ",\"total_tokens\":%" PRId64 ",\"prompt_tokens_details\":{\"cached_tokens\":%" PRId64
               "},\"completion_tokens_details\":{\"reasoning_tokens\":%" PRId64 "}}",
               p->input_tokens, output, p->input_tokens + output, p->cached_tokens,
               MIN(output, p->answer.reasoning_tokens * p->choices));
}

static const char *finish_reason(const struct sim_plan *p) {
    if (p->answer.capped)
        return "\"length\"";
    return p->answer.form == ANSWER_TOOL_CALL ? "\"tool_calls\"" : "\"stop\"";
}

static void begin_choice(const struct sim_plan *p, int64_t choice, struct buf *out) {
    buf_add_text(out, "{\"index\":");
    buf_add_int(out, choice);
    buf_add_text(out, !is_chat(p) ? ",\"text\":" : p->stream ? ",\"delta\":{" : ",\"message\":{");
}

static void end_choice(const struct sim_plan *p, const char *finish, struct buf *out) {
    buf_add_text(out, is_chat(p) ? "}," : ",");
    buf_add_text(out, "\"logprobs\":null,\"finish_reason\":");
    buf_add_text(out, finish);
    buf_add_char(out, '}');
}

static void begin_chunk(const struct sim_plan *p, int64_t choice, struct buf *out) {
    begin_object(p, out);
    begin_choice(p, choice, out);
}

static void end_chunk(const struct sim_plan *p, const char *finish, int64_t output,
                      struct buf *out) {
    end_choice(p, finish, out);
    buf_add_char(out, ']');
    if (p->continuous_usage)
        write_usage(p, output, out);
    else if (p->wants_usage)
        buf_add_text(out, ",\"usage\":null");
    buf_add_text(out, "}\n\n");
}

static void write_tool_call(const struct sim_plan *p, int64_t choice, int64_t from, int64_t to,
                            struct buf *out) {
    buf_add_text(out, p->stream ? "\"tool_calls\":[{\"index\":0," : "\"tool_calls\":[{");
    if (from == p->answer.reasoning_tokens)
        buf_printf(out,
                   "\"id\":\"call_%016" PRIx64 "%" PRId64
                   "\",\"type\":\"function\",\"function\":{\"name\":\"%s\",",
                   p->id, choice, p->tool.at);
    else
        buf_add_text(out, "\"function\":{");
    buf_add_text(out, "\"arguments\":");
    sim_answer_write(&p->answer, choice, from, to, out);
    buf_add_text(out, "}}]");
}

static void write_message(const struct sim_plan *p, int64_t choice, struct buf *out) {
    const struct sim_answer *a = &p->answer;
    buf_add_text(out, "\"role\":\"assistant\",");
    if (a->reasoning_tokens) {
        buf_add_text(out, "\"reasoning\":");
        sim_answer_write(a, choice, 0, a->reasoning_tokens, out);
        buf_add_char(out, ',');
    }
    buf_add_text(out, "\"content\":");
    if (a->form == ANSWER_TOOL_CALL && a->tokens > a->reasoning_tokens) {
        buf_add_text(out, "null,");
        write_tool_call(p, choice, a->reasoning_tokens, a->tokens, out);
    } else {
        sim_answer_write(a, choice, a->reasoning_tokens, a->tokens, out);
    }
}

static void write_whole(struct sim_plan *p, struct buf *out) {
    begin_object(p, out);
    for (int64_t choice = 0; choice < p->choices; choice++) {
        if (choice)
            buf_add_char(out, ',');
        begin_choice(p, choice, out);
        if (is_chat(p))
            write_message(p, choice, out);
        else
            sim_answer_write(&p->answer, choice, 0, p->answer.tokens, out);
        end_choice(p, finish_reason(p), out);
    }
    buf_add_char(out, ']');
    write_usage(p, sim_plan_output_tokens(p), out);
    buf_add_char(out, '}');
}

static void write_open(struct sim_plan *p, struct buf *out) {
    for (int64_t choice = 0; is_chat(p) && choice < p->choices; choice++) {
        begin_chunk(p, choice, out);
        buf_add_text(out, "\"role\":\"assistant\",\"content\":");
        buf_add_text(out, p->answer.form == ANSWER_TOOL_CALL ? "null" : "\"\"");
        end_chunk(p, "null", 0, out);
    }
}

static void write_token(struct sim_plan *p, int64_t index, struct buf *out) {
    bool is_reasoning = index < p->answer.reasoning_tokens;
    for (int64_t choice = 0; choice < p->choices; choice++) {
        begin_chunk(p, choice, out);
        if (p->answer.form == ANSWER_TOOL_CALL && !is_reasoning) {
            write_tool_call(p, choice, index, index + 1, out);
        } else {
            if (is_chat(p))
                buf_add_text(out, is_reasoning ? "\"reasoning\":" : "\"content\":");
            sim_answer_write(&p->answer, choice, index, index + 1, out);
        }
        end_chunk(p, "null", index * p->choices + choice + 1, out);
    }
}

static void write_close(struct sim_plan *p, struct buf *out) {
    for (int64_t choice = 0; choice < p->choices; choice++) {
        begin_chunk(p, choice, out);
        if (!is_chat(p))
            buf_add_text(out, "\"\"");
        end_chunk(p, finish_reason(p), sim_plan_output_tokens(p), out);
    }
    if (p->wants_usage) {
        begin_object(p, out);
        buf_add_char(out, ']');
        write_usage(p, sim_plan_output_tokens(p), out);
        buf_add_text(out, "}\n\n");
    }
    buf_add_text(out, "data: [DONE]\n\n");
}

const struct sim_writer sim_chat_writer = {write_whole, write_open, write_token, write_close};
