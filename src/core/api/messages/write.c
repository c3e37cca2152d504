/* Writes another API's reply as a Messages reply. A seal stands in for a signature. */
#include "core/api/messages/messages.h"
#include "core/api/translate/encode.h"
#include "core/api/translate/translator.h"

#define EVENT(type) "event: " type "\ndata: {\"type\":\"" type "\""

static void add_stop_reason(const struct translator *t) {
    static const char *const words[] = {
        [FINISH_STOP] = "end_turn",         [FINISH_TOOL_CALL] = "tool_use",
        [FINISH_LENGTH] = "max_tokens",     [FINISH_FILTER] = "refusal",
        [FINISH_UNFINISHED] = "max_tokens", [FINISH_FAILED] = "error"};
    if (t->finish == FINISH_STOP && t->contract.stopped_at.at) {
        add_fixed(t->out, "'stop_reason':'stop_sequence'");
        add_escaped(t->out, "stop_sequence", t->contract.stopped_at);
        return;
    }
    bool has_refused = t->finish == FINISH_STOP && t->last && t->last->is_refusal;
    add_escaped(t->out, "stop_reason",
                t->finish == FINISH_UNKNOWN
                    ? t->finish_word
                    : span_of(words[has_refused ? FINISH_FILTER : t->finish]));
    add_fixed(t->out, "'stop_sequence':null");
}

/* This API's input leaves out the cache. */
static void add_usage(const struct usage *u, int64_t output, struct buf *out) {
    int64_t cached = MAX(u->cached, 0), written = MAX(u->cache_write, 0);
    add_fixed(out, "'usage':{");
    add_count(out, "input_tokens", MAX(u->input - cached - written, 0));
    add_count(out, "cache_read_input_tokens", cached);
    add_count(out, "cache_creation_input_tokens", written);
    add_count(out, "output_tokens", output);
    if (u->reasoning > 0) {
        add_fixed(out, "'output_tokens_details':{");
        add_count(out, "thinking_tokens", u->reasoning);
        buf_add_char(out, '}');
    }
    buf_add_char(out, '}');
}

static void open_message(const struct translator *t) {
    buf_add_char(t->out, '{');
    add_escaped(t->out, "id", t->id);
    add_fixed(t->out, "'type':'message','role':'assistant'");
    add_escaped(t->out, "model", t->model);
    add_fixed(t->out, "'content':[");
}

void messages_open_thinking(const struct llm_thought *thought, struct buf *out) {
    add_comma(out);
    buf_add_text(out, thought->is_redacted ? "{\"type\":\"redacted_thinking\""
                                           : "{\"type\":\"thinking\"");
    if (!thought->is_redacted)
        add_escaped(out, "thinking", thought->text);
    add_escaped(out, thought->is_redacted ? "data" : "signature", thought->signature);
}

/* A tool's own check then tells the model what it did wrong. */
static void add_input(struct translator *t, const struct llm_block *call) {
    const struct jnode *input = translator_scan(t, call);
    add_key(t->out, "input");
    buf_add(t->out, input ? jnode_raw(input) : SPAN("{"));
    if (!input && t->finish != FINISH_LENGTH)
        add_escaped(t->out, "INVALID_JSON", buf_span(&call->text));
    buf_add_text(t->out, input ? "" : "}");
}

/* In a stream, as it is at its start. */
static void add_block(struct translator *t, const struct llm_block *block) {
    struct buf *out = t->out;
    struct span text = t->is_whole ? buf_span(&block->text) : SPAN("");
    if (block->content == CONTENT_REASONING) {
        messages_open_thinking(
            &(struct llm_thought){text, block->seal, .is_redacted = block->seal.at && !text.len},
            out);
    } else if (block->content == CONTENT_TEXT) {
        add_comma(out);
        buf_add_text(out, "{\"type\":\"text\"");
        add_escaped(out, "text", text);
    } else {
        add_comma(out);
        buf_add_text(out, "{\"type\":\"tool_use\"");
        add_escaped(out, "id", block->id);
        add_escaped(out, "name", block->name);
        if (t->is_whole)
            add_input(t, block);
        else
            add_fixed(out, "'input':{}");
    }
    buf_add_char(out, '}');
}

static void start(struct translator *t) {
    buf_add_text(t->out, EVENT("message_start") ",\"message\":");
    open_message(t);
    buf_add_text(t->out, "],\"stop_reason\":null,\"stop_sequence\":null");
    add_usage(&t->reply->usage, 0, t->out);
    buf_add_text(t->out, "}}\n\n");
}

static void open_block(struct translator *t, const struct llm_block *block) {
    buf_add_text(t->out, EVENT("content_block_start"));
    add_count(t->out, "index", block->index);
    add_key(t->out, "content_block");
    add_block(t, block);
    buf_add_text(t->out, "}\n\n");
}

static void add_delta(struct buf *out, int64_t index, struct span opening, struct span text) {
    buf_add(out, SPAN(EVENT("content_block_delta") ",\"index\":"));
    buf_add_int(out, index);
    buf_add(out, opening);
    buf_add(out, text);
    buf_add(out, SPAN("\"}}\n\n"));
}

#define DELTA(type, name) SPAN(",\"delta\":{\"type\":\"" type "_delta\",\"" name "\":\"")

static void write_delta(struct translator *t, const struct llm_block *block, struct span text) {
    add_delta(t->out, block->index,
              block->content == CONTENT_TEXT   ? DELTA("text", "text")
              : block->content == CONTENT_TOOL ? DELTA("input_json", "partial_json")
                                               : DELTA("thinking", "thinking"),
              text);
}

static void close_block(struct translator *t, const struct llm_block *block) {
    if (block->content == CONTENT_REASONING && block->text.len)
        add_delta(t->out, block->index, DELTA("signature", "signature"), block->seal);
    buf_add_text(t->out, EVENT("content_block_stop"));
    add_count(t->out, "index", block->index);
    buf_add_text(t->out, "}\n\n");
}

static void end(struct translator *t) {
    buf_add_text(t->out, EVENT("message_delta") ",\"delta\":{");
    add_stop_reason(t);
    buf_add_char(t->out, '}');
    add_usage(&t->usage, t->usage.output, t->out);
    buf_add_text(t->out, "}\n\n" EVENT("message_stop") "}\n\n");
}

static void write_whole(struct translator *t) {
    open_message(t);
    LLM_EACH(llm_block, block, t->blocks)
        add_block(t, block);
    buf_add_char(t->out, ']');
    add_stop_reason(t);
    add_usage(&t->usage, t->usage.output, t->out);
    buf_add_char(t->out, '}');
}

static void write_count(struct buf *out, int64_t tokens) {
    buf_add_char(out, '{');
    add_count(out, "input_tokens", tokens);
    buf_add_char(out, '}');
}

const struct llm_writer messages_writer = {
    start, open_block,  write_delta, close_block,
    end,   write_whole, write_count, .seals = SEALS_UP_FRONT};
