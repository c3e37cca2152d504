#include <inttypes.h>
#include <stdlib.h>

#include "core/api/answer/translate.h"
#include "core/api/answer/writing.h"
#include "core/api/finish.h"
#include "lib/json/write.h"

struct counts {
    int64_t fresh, cached, cache_write, output, reasoning;
};

struct translator {
    char id[IDENTIFIER_MAX + 1], model[IDENTIFIER_MAX + 1]; /* as spelled in JSON */
    int64_t created;
    struct counts counts;
    char finish[64];
    int64_t calls; /* begun so far */
    bool call_is_open, call_has_arguments;
};

static struct translator fresh_translator(int64_t unix_s) {
    return (struct translator){.created = unix_s, .finish = "stop", .counts.reasoning = NONE};
}

struct translator *translator_new(int64_t unix_s) {
    struct translator *t = malloc(sizeof *t);
    if (t)
        *t = fresh_translator(unix_s);
    return t;
}

void translator_free(struct translator *t) {
    free(t);
}

static void keep_name(char kept[IDENTIFIER_MAX + 1], const struct jnode *string) {
    struct span name = jnode_inner(string);
    if (name.len == 0 || name.len > IDENTIFIER_MAX)
        return;
    memcpy(kept, name.at, name.len);
    kept[name.len] = '\0';
}

static void overwrite(int64_t *count, const struct jnode *object, const char *name) {
    int64_t reported = jnode_count(jnode_get(object, name));
    if (reported != NONE)
        *count = reported;
}

static void read_usage(struct counts *counts, const struct jnode *usage) {
    overwrite(&counts->fresh, usage, "input_tokens");
    overwrite(&counts->cached, usage, "cache_read_input_tokens");
    overwrite(&counts->cache_write, usage, "cache_creation_input_tokens");
    overwrite(&counts->output, usage, "output_tokens");
    overwrite(&counts->reasoning, jnode_get(usage, "output_tokens_details"), "thinking_tokens");
}

/* "length" is chat's only word for an answer that was cut off. An unknown one stays as it is. */
static void read_stop_reason(struct translator *t, const struct jnode *holder) {
    static const char *const words[] = {
        [FINISH_STOP] = "stop",         [FINISH_TOOL_CALL] = "tool_calls",
        [FINISH_LENGTH] = "length",     [FINISH_FILTER] = "content_filter",
        [FINISH_UNFINISHED] = "length", [FINISH_UNKNOWN] = "unknown",
        [FINISH_FAILED] = "error"};
    const struct jnode *reason = jnode_get(holder, "stop_reason");
    enum finish finish = finish_of(reason);
    bool is_kept = finish == FINISH_UNKNOWN && !reason->escaped && reason->len < sizeof t->finish;
    if (finish)
        snprintf(t->finish, sizeof t->finish, "%.*s",
                 SPAN_ARG(is_kept ? jnode_inner(reason) : span_of(words[finish])));
}

static void read_message(struct translator *t, const struct jnode *message) {
    keep_name(t->id, jnode_get(message, "id"));
    keep_name(t->model, jnode_get(message, "model"));
    read_usage(&t->counts, jnode_get(message, "usage"));
    read_stop_reason(t, message);
}

static void open_choices(const struct translator *t, const char *object, struct buf *out) {
    buf_printf(out,
               "{\"id\":\"%s\",\"object\":\"%s\",\"created\":%" PRId64 ",\"model\":\"%s\","
               "\"choices\":[",
               t->id, object, t->created, t->model);
}

static void add_usage(const struct counts *counts, struct buf *out) {
    int64_t input = counts->fresh + counts->cached + counts->cache_write;
    buf_printf(out,
               ",\"usage\":{\"prompt_tokens\":%" PRId64 ",\"completion_tokens\":%" PRId64
               ",\"total_tokens\":%" PRId64 ",\"prompt_tokens_details\":{\"cached_tokens\":%" PRId64
               ",\"cache_write_tokens\":%" PRId64 "}",
               input, counts->output, input + counts->output, counts->cached, counts->cache_write);
    if (counts->reasoning != NONE)
        buf_printf(out, ",\"completion_tokens_details\":{\"reasoning_tokens\":%" PRId64 "}",
                   counts->reasoning);
    buf_add_char(out, '}');
}

static void open_delta(const struct translator *t, struct buf *out) {
    buf_add_text(out, "data: ");
    open_choices(t, "chat.completion.chunk", out);
    buf_add_text(out, "{\"index\":0,\"delta\":{");
}

static void close_delta(struct buf *out, const char *finish) {
    buf_add_text(out, "},\"logprobs\":null,\"finish_reason\":");
    jwrite_string(out, span_of(finish));
    buf_add_text(out, "}]}\n\n");
}

static void write_text(const struct translator *t, const char *name, const struct jnode *text,
                       struct buf *out) {
    if (!jnode_inner(text).len)
        return;
    open_delta(t, out);
    add_member(out, name, text);
    close_delta(out, NULL);
}

static void write_texts(const struct translator *t, const struct jnode *holder, struct buf *out) {
    write_text(t, "reasoning_content", jnode_get(holder, "thinking"), out);
    write_text(t, "content", jnode_get(holder, "text"), out);
}

/* Ends an object that is open. */
static void close_call(const struct jnode *block, struct span arguments, struct buf *out) {
    add_member(out, "id", jnode_get(block, "id"));
    add_key(out, "type");
    buf_add_text(out, "\"function\",\"function\":{");
    add_member(out, "name", jnode_get(block, "name"));
    add_key(out, "arguments");
    jwrite_string(out, arguments);
    buf_add_text(out, "}}");
}

static void write_call_start(struct translator *t, const struct jnode *block, struct buf *out) {
    const struct jnode *input = jnode_get(block, "input");
    t->call_is_open = true;
    t->call_has_arguments = !is_empty(input);
    open_delta(t, out);
    buf_printf(out, "\"tool_calls\":[{\"index\":%" PRId64, t->calls++);
    close_call(block, t->call_has_arguments ? jnode_raw(input) : SPAN(""), out);
    buf_add_char(out, ']');
    close_delta(out, NULL);
}

static void write_arguments(struct translator *t, struct span escaped, struct buf *out) {
    if (!t->call_is_open || escaped.len == 0)
        return;
    t->call_has_arguments = true;
    open_delta(t, out);
    buf_printf(out, "\"tool_calls\":[{\"index\":%" PRId64 ",\"function\":{\"arguments\":\"",
               t->calls - 1);
    buf_add(out, escaped);
    buf_add_text(out, "\"}}]");
    close_delta(out, NULL);
}

static void end_block(struct translator *t, struct buf *out) {
    if (!t->call_has_arguments)
        write_arguments(t, SPAN("{}"), out);
    t->call_is_open = false;
}

static void write_end(struct translator *t, struct buf *out) {
    end_block(t, out);
    open_delta(t, out);
    close_delta(out, t->finish);
    buf_add_text(out, "data: ");
    open_choices(t, "chat.completion.chunk", out);
    buf_add_char(out, ']');
    add_usage(&t->counts, out);
    buf_add_text(out, "}\n\ndata: [DONE]\n\n");
}

static bool is_call(const struct jnode *block) {
    return jnode_is(jnode_get(block, "type"), "tool_use");
}

void translate_event(struct translator *t, const struct jnode *messages_event, struct buf *out) {
    const struct jnode *type = jnode_get(messages_event, "type");
    const struct jnode *delta = jnode_get(messages_event, "delta");
    if (jnode_is(type, "content_block_delta")) {
        write_texts(t, delta, out);
        write_arguments(t, jnode_inner(jnode_get(delta, "partial_json")), out);
    } else if (jnode_is(type, "content_block_start")) {
        const struct jnode *block = jnode_get(messages_event, "content_block");
        end_block(t, out);
        write_texts(t, block, out);
        if (is_call(block))
            write_call_start(t, block, out);
    } else if (jnode_is(type, "content_block_stop")) {
        end_block(t, out);
    } else if (jnode_is(type, "message_start")) {
        read_message(t, jnode_get(messages_event, "message"));
        open_delta(t, out);
        buf_add_text(out, "\"role\":\"assistant\",\"content\":\"\"");
        close_delta(out, NULL);
    } else if (jnode_is(type, "message_delta")) {
        read_stop_reason(t, delta);
        read_usage(&t->counts, jnode_get(messages_event, "usage"));
    } else if (jnode_is(type, "message_stop")) {
        write_end(t, out);
    }
}

/* Adds a member that joins one string of every block. False, and adds nothing, if none has it. */
static bool add_joined(const struct jnode *blocks, const char *from, const char *name,
                       struct buf *out) {
    bool any = false;
    JNODE_EACH(block, blocks) {
        struct span text = jnode_inner(jnode_get(block, from));
        if (text.len && !any)
            buf_printf(out, ",\"%s\":\"", name);
        any |= text.len > 0;
        buf_add(out, text);
    }
    buf_add_text(out, any ? "\"" : "");
    return any;
}

static bool add_calls(const struct jnode *blocks, struct buf *out) {
    bool any = false;
    JNODE_EACH(block, blocks) {
        if (!is_call(block))
            continue;
        const struct jnode *input = jnode_get(block, "input");
        buf_add_text(out, any ? ",{" : ",\"tool_calls\":[{");
        close_call(block, is_empty(input) ? SPAN("{}") : jnode_raw(input), out);
        any = true;
    }
    buf_add_text(out, any ? "]" : "");
    return any;
}

void translate_whole(const struct jnode *message, int64_t unix_s, struct buf *out) {
    const struct jnode *blocks = jnode_get(message, "content");
    struct translator t = fresh_translator(unix_s);
    read_message(&t, message);
    open_choices(&t, "chat.completion", out);
    buf_add_text(out, "{\"index\":0,\"message\":{\"role\":\"assistant\",\"refusal\":null");
    add_joined(blocks, "thinking", "reasoning_content", out);
    bool has_text = add_joined(blocks, "text", "content", out), has_calls = add_calls(blocks, out);
    if (!has_text)
        buf_add_text(out, has_calls ? ",\"content\":null" : ",\"content\":\"\"");
    buf_printf(out, "},\"logprobs\":null,\"finish_reason\":\"%s\"}]", t.finish);
    add_usage(&t.counts, out);
    buf_add_char(out, '}');
}
