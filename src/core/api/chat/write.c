/* Writes neutral events as a chat reply. */
#include <inttypes.h>

#include "core/api/chat/chat.h"
#include "core/api/translator.h"
#include "lib/json/write.h"

/* "length" is chat's only word for an answer that was cut off. An unknown one stays as it is. */
static const char *finish_word(const struct translator *t) {
    static const char *const words[] = {
        [FINISH_STOP] = "stop",         [FINISH_TOOL_CALL] = "tool_calls",
        [FINISH_LENGTH] = "length",     [FINISH_FILTER] = "content_filter",
        [FINISH_UNFINISHED] = "length", [FINISH_UNKNOWN] = "unknown",
        [FINISH_FAILED] = "error"};
    return t->finish == FINISH_UNKNOWN && *t->finish_word ? t->finish_word : words[t->finish];
}

static void open_choices(const struct translator *t, const char *object) {
    buf_printf(t->out,
               "%s{\"id\":\"%s\",\"object\":\"%s\",\"created\":%" PRId64
               ",\"model\":\"%s\",\"choices\":[",
               t->events ? "" : "data: ", t->id, object, t->unix_s, t->model);
}

static void close_with_usage(const struct usage *u, struct buf *out) {
    buf_printf(out,
               "],\"usage\":{\"prompt_tokens\":%" PRId64 ",\"completion_tokens\":%" PRId64
               ",\"total_tokens\":%" PRId64 ",\"prompt_tokens_details\":{\"cached_tokens\":%" PRId64
               ",\"cache_write_tokens\":%" PRId64 "}",
               u->input, u->output, u->input + u->output, u->cached, u->cache_write);
    if (u->reasoning != NONE)
        buf_printf(out, ",\"completion_tokens_details\":{\"reasoning_tokens\":%" PRId64 "}",
                   u->reasoning);
    buf_add_text(out, "}}");
}

/* Ends an object that is open. */
static void close_call(const struct llm_event *call, struct span no_arguments, struct buf *out) {
    add_member(out, "id", call->id);
    add_fixed(out, "'type':'function','function':{");
    add_member(out, "name", call->name);
    add_key(out, "arguments");
    jwrite_string(out, call->arguments.len ? call->arguments : no_arguments);
    buf_add_text(out, "}}");
}

static struct buf *open_delta(const struct translator *t) {
    open_choices(t, "chat.completion.chunk");
    buf_add_text(t->out, "{\"index\":0,\"delta\":{");
    return t->out;
}

static void close_delta(struct buf *out, const char *finish) {
    buf_add_text(out, "},\"logprobs\":null,\"finish_reason\":");
    jwrite_string(out, span_of(finish));
    buf_add_text(out, "}]}\n\n");
}

static const char *text_name(enum content content) {
    return content == CONTENT_REASONING ? "reasoning_content" : "content";
}

static void write_delta(struct translator *t, enum content content, struct span escaped) {
    bool is_call = content == CONTENT_TOOL;
    if (is_call && !t->call_is_open)
        return;
    t->call_has_arguments |= is_call;
    struct buf *out = open_delta(t);
    if (is_call)
        buf_printf(out, "\"tool_calls\":[{\"index\":%" PRId64 ",\"function\":{", t->calls - 1);
    add_key(out, is_call ? "arguments" : text_name(content));
    buf_add_char(out, '"');
    buf_add(out, escaped);
    buf_add_text(out, is_call ? "\"}}]" : "\"");
    close_delta(out, NULL);
}

void chat_write_event(struct translator *t, const struct llm_event *event) {
    if (event->type == LLM_START) {
        add_fixed(open_delta(t), "'role':'assistant','content':''");
        close_delta(t->out, NULL);
        return;
    }
    if (event->type == LLM_DELTA) {
        write_delta(t, event->content, event->text);
        return;
    }
    if (!t->call_has_arguments) /* any other event ends the open block */
        write_delta(t, CONTENT_TOOL, SPAN("{}"));
    t->call_is_open = event->type == LLM_OPEN && event->content == CONTENT_TOOL;
    if (t->call_is_open) {
        t->call_has_arguments = event->arguments.len > 0;
        buf_printf(open_delta(t), "\"tool_calls\":[{\"index\":%" PRId64, t->calls++);
        close_call(event, SPAN(""), t->out);
        buf_add_char(t->out, ']');
        close_delta(t->out, NULL);
    } else if (event->type == LLM_END) {
        close_delta(open_delta(t), finish_word(t));
        open_choices(t, "chat.completion.chunk");
        close_with_usage(&t->usage, t->out);
        buf_add_text(t->out, "\n\ndata: [DONE]\n\n");
    }
}

/* Adds a member that joins the deltas of one kind. False, and adds nothing, if there are none. */
static bool add_joined(const struct llm_event *events, size_t count, enum content content,
                       struct buf *out) {
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        if (events[i].type != LLM_DELTA || events[i].content != content)
            continue;
        if (!any)
            buf_printf(out, ",\"%s\":\"", text_name(content));
        any = true;
        buf_add(out, events[i].text);
    }
    buf_add_text(out, any ? "\"" : "");
    return any;
}

void chat_write_body(struct translator *t, const struct llm_event *events, size_t count) {
    struct buf *out = t->out;
    open_choices(t, "chat.completion");
    add_fixed(out, "{'index':0,'message':{'role':'assistant','refusal':null");
    add_joined(events, count, CONTENT_REASONING, out);
    bool has_text = add_joined(events, count, CONTENT_TEXT, out);
    for (size_t i = 0; i < count; i++) {
        if (events[i].type == LLM_OPEN && events[i].content == CONTENT_TOOL) {
            buf_add_text(out, t->calls++ ? ",{" : ",\"tool_calls\":[{");
            close_call(&events[i], SPAN("{}"), out);
        }
    }
    buf_add_text(out, t->calls ? "]" : "");
    if (!has_text)
        add_fixed(out, t->calls ? "'content':null" : "'content':''");
    buf_printf(out, "},\"logprobs\":null,\"finish_reason\":\"%s\"}", finish_word(t));
    close_with_usage(&t->usage, out);
}
