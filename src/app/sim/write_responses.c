/* OpenAI's Responses: a reasoning item if there is reasoning, then a message or a function call. */
#include <inttypes.h>

#include "app/sim/writer.h"

/* How one kind of output item is spelled. */
struct item_form {
    const char *type, *id_prefix;
    const char *text_event, *text_name; /* its tokens' events, and the member that repeats them */
    const char *part_event;             /* NULL where the text stands in the item itself */
    const char *part_list, *part_index, *part_start;
};

static const struct item_form reasoning_form = {
    .type = "reasoning",
    .id_prefix = "rs",
    .text_event = "reasoning_summary_text",
    .text_name = "text",
    .part_event = "reasoning_summary_part",
    .part_list = "\"summary\"",
    .part_index = "summary_index",
    .part_start = "{\"type\":\"summary_text\",\"text\":",
};
static const struct item_form message_form = {
    .type = "message",
    .id_prefix = "msg",
    .text_event = "output_text",
    .text_name = "text",
    .part_event = "content_part",
    .part_list = "\"role\":\"assistant\",\"content\"",
    .part_index = "content_index",
    .part_start = "{\"type\":\"output_text\",\"annotations\":[],\"text\":",
};
static const struct item_form call_form = {
    .type = "function_call",
    .id_prefix = "fc",
    .text_event = "function_call_arguments",
    .text_name = "arguments",
};

struct item {
    const struct item_form *form;
    int position;
    int64_t from, to; /* its tokens */
};

static struct item item_with_token(const struct sim_answer *a, int64_t index) {
    if (index < a->reasoning_tokens)
        return (struct item){&reasoning_form, 0, 0, a->reasoning_tokens};
    return (struct item){a->form == ANSWER_TOOL_CALL ? &call_form : &message_form,
                         a->reasoning_tokens > 0, a->reasoning_tokens, a->tokens};
}

static void write_text(const struct sim_plan *p, struct item item, bool done, struct buf *out) {
    sim_answer_write(&p->answer, 0, item.from, done ? item.to : item.from, out);
}

static void write_part(const struct sim_plan *p, struct item item, bool done, struct buf *out) {
    buf_add_text(out, item.form->part_start);
    write_text(p, item, done, out);
    buf_add_char(out, '}');
}

static void write_item(const struct sim_plan *p, struct item item, bool done, struct buf *out) {
    bool cut_short = p->answer.capped && item.to == p->answer.tokens;
    const char *end_status = cut_short ? "incomplete" : "completed";
    buf_printf(out, "{\"type\":\"%s\",\"id\":\"%s_%016" PRIx64 "\",\"status\":\"%s\",",
               item.form->type, item.form->id_prefix, p->id, done ? end_status : "in_progress");
    if (item.form->part_event) {
        buf_printf(out, "%s:[", item.form->part_list);
        if (done)
            write_part(p, item, true, out);
        buf_add_char(out, ']');
    } else {
        buf_printf(out, "\"call_id\":\"call_%016" PRIx64 "\",\"name\":\"%s\",\"arguments\":", p->id,
                   p->tool.at);
        write_text(p, item, done, out);
    }
    buf_add_char(out, '}');
}

static const char *end_status(const struct sim_plan *p) {
    return p->answer.capped ? "incomplete" : "completed";
}

static void begin_response(const struct sim_plan *p, const char *status, struct buf *out) {
    buf_printf(out,
               "{\"id\":\"resp_%016" PRIx64 "\",\"object\":\"response\",\"created_at\":%" PRId64
               ",\"status\":\"%s\",\"model\":\"%s\",\"error\":null,\"parallel_tool_calls\":true,"
               "\"tool_choice\":\"auto\",\"tools\":[],\"output\":[",
               p->id, p->created, status, p->model.at);
}

static void write_whole(struct sim_plan *p, struct buf *out) {
    const struct sim_answer *a = &p->answer;
    begin_response(p, end_status(p), out);
    for (int64_t index = 0; index < a->tokens; index = item_with_token(a, index).to) {
        if (index)
            buf_add_char(out, ',');
        write_item(p, item_with_token(a, index), true, out);
    }
    buf_printf(out,
               "],\"incomplete_details\":%s,\"usage\":{\"input_tokens\":%" PRId64
               ",\"input_tokens_details\":{\"cached_tokens\":%" PRId64
               ",\"cache_write_tokens\":0},\"output_tokens\":%" PRId64
               ",\"output_tokens_details\":{\"reasoning_tokens\":%" PRId64
               "},\"total_tokens\":%" PRId64 "}}",
               a->capped ? "{\"reason\":\"max_output_tokens\"}" : "null", p->input_tokens,
               p->cached_tokens, a->tokens, a->reasoning_tokens, p->input_tokens + a->tokens);
}

/* The event's type is "response.", the subject and the phase. */
static void begin_event(struct sim_plan *p, const char *subject, const char *phase,
                        struct buf *out) {
    buf_printf(
        out, "event: response.%s%s\ndata: {\"type\":\"response.%s%s\",\"sequence_number\":%" PRId64,
        subject, phase, subject, phase, p->events++);
}

static void begin_inner_event(struct sim_plan *p, struct item item, const char *subject,
                              const char *phase, struct buf *out) {
    begin_event(p, subject, phase, out);
    buf_printf(out, ",\"item_id\":\"%s_%016" PRIx64 "\",\"output_index\":%d", item.form->id_prefix,
               p->id, item.position);
    if (item.form->part_index)
        buf_printf(out, ",\"%s\":0", item.form->part_index);
}

static void write_item_event(struct sim_plan *p, struct item item, bool done, struct buf *out) {
    begin_event(p, "output_item", done ? ".done" : ".added", out);
    buf_printf(out, ",\"output_index\":%d,\"item\":", item.position);
    write_item(p, item, done, out);
    buf_add_text(out, "}\n\n");
}

static void write_part_event(struct sim_plan *p, struct item item, bool done, struct buf *out) {
    if (!item.form->part_event)
        return;
    begin_inner_event(p, item, item.form->part_event, done ? ".done" : ".added", out);
    buf_add_text(out, ",\"part\":");
    write_part(p, item, done, out);
    buf_add_text(out, "}\n\n");
}

static void end_text_event(struct item item, struct buf *out) {
    buf_add_text(out, item.form == &message_form ? ",\"logprobs\":[]}\n\n" : "}\n\n");
}

static void end_item(struct sim_plan *p, struct item item, struct buf *out) {
    begin_inner_event(p, item, item.form->text_event, ".done", out);
    if (item.form == &call_form)
        buf_printf(out, ",\"name\":\"%s\"", p->tool.at);
    buf_printf(out, ",\"%s\":", item.form->text_name);
    write_text(p, item, true, out);
    end_text_event(item, out);
    write_part_event(p, item, true, out);
    write_item_event(p, item, true, out);
}

static void write_open(struct sim_plan *p, struct buf *out) {
    static const char *const subjects[] = {"created", "in_progress"};
    for (size_t i = 0; i < COUNT(subjects); i++) {
        begin_event(p, subjects[i], "", out);
        buf_add_text(out, ",\"response\":");
        begin_response(p, "in_progress", out);
        buf_add_text(out, "],\"incomplete_details\":null,\"usage\":null}}\n\n");
    }
}

static void write_token(struct sim_plan *p, int64_t index, struct buf *out) {
    struct item item = item_with_token(&p->answer, index);
    if (index == item.from) {
        if (index)
            end_item(p, item_with_token(&p->answer, index - 1), out);
        write_item_event(p, item, false, out);
        write_part_event(p, item, false, out);
    }
    begin_inner_event(p, item, item.form->text_event, ".delta", out);
    buf_add_text(out, ",\"delta\":");
    sim_answer_write(&p->answer, 0, index, index + 1, out);
    end_text_event(item, out);
}

static void write_close(struct sim_plan *p, struct buf *out) {
    end_item(p, item_with_token(&p->answer, p->answer.tokens - 1), out);
    begin_event(p, end_status(p), "", out);
    buf_add_text(out, ",\"response\":");
    write_whole(p, out);
    buf_add_text(out, "}\n\n");
}

const struct sim_writer sim_responses_writer = {write_whole, write_open, write_token, write_close};
