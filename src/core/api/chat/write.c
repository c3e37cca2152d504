/* Writes another API's reply as a chat reply. A seal goes in the id of the call that follows it,
 * which every client sends back; without a call, in "reasoning_details". */
#include <inttypes.h>

#include "core/api/chat/chat.h"
#include "core/api/translate/encode.h"
#include "core/api/translate/translator.h"

#define CHUNK_END "},\"logprobs\":null,\"finish_reason\":null}]}\n\n"

/* "length" is chat's only word for an answer that was cut off. An unknown one stays as it is. */
static void add_finish(const struct translator *t) {
    static const char *const words[] = {
        [FINISH_STOP] = "stop",         [FINISH_TOOL_CALL] = "tool_calls",
        [FINISH_LENGTH] = "length",     [FINISH_FILTER] = "content_filter",
        [FINISH_UNFINISHED] = "length", [FINISH_FAILED] = "error"};
    bool is_old = false;
    LLM_EACH(llm_block, block, t->blocks)
        is_old |= t->finish == FINISH_TOOL_CALL && block->form == LLM_OLD_FUNCTION;
    buf_add_text(t->out, "},\"logprobs\":null");
    add_escaped(t->out, "finish_reason",
                t->finish == FINISH_UNKNOWN ? t->finish_word
                                            : span_of(is_old ? "function_call" : words[t->finish]));
    buf_add_char(t->out, '}');
}

static void open_choices(const struct translator *t, struct buf *out) {
    buf_add_text(out, t->is_whole ? "{" : "data: {");
    add_escaped(out, "id", t->id);
    add_fixed(out, t->is_whole ? "'object':'chat.completion'" : "'object':'chat.completion.chunk'");
    add_count(out, "created", t->unix_s);
    add_escaped(out, "model", t->model);
    add_fixed(out, "'choices':[");
}

static void close_with_usage(const struct usage *u, struct buf *out) {
    buf_add_text(out, "],\"usage\":{");
    add_count(out, "prompt_tokens", u->input);
    add_count(out, "completion_tokens", u->output);
    add_count(out, "total_tokens", u->input + u->output);
    add_fixed(out, "'prompt_tokens_details':{");
    add_count(out, "cached_tokens", u->cached);
    add_count(out, "cache_write_tokens", u->cache_write);
    if (u->reasoning != NONE)
        buf_printf(out, "},\"completion_tokens_details\":{\"reasoning_tokens\":%" PRId64,
                   u->reasoning);
    buf_add_text(out, "}}}");
}

static void add_last_seal(const struct translator *t) {
    if (!t->last_seal.at)
        return;
    add_fixed(t->out, "'reasoning_details':[{'index':0,'type':'reasoning.encrypted'");
    add_escaped(t->out, "data", t->last_seal);
    buf_add_text(t->out, "}]");
}

/* Ends an object that is open. */
static void close_call(struct translator *t, const struct llm_block *call, struct span arguments) {
    struct buf *out = t->out;
    bool is_free = call->form == LLM_FREE_TEXT;
    if (call->form != LLM_OLD_FUNCTION) {
        add_key(out, "id");
        buf_printf(out, "\"%.*s%.*s\"", SPAN_ARG(call->id), SPAN_ARG(call->seal));
        add_fixed(out, is_free ? "'type':'custom','custom':{" : "'type':'function','function':{");
    }
    add_escaped(out, "name", call->name);
    add_escaped(out, is_free ? "input" : "arguments",
                is_free ? translator_free_text(t, call) : arguments);
    buf_add_text(out, call->form == LLM_OLD_FUNCTION ? "}" : "}}");
}

static const char *text_name(const struct llm_block *block) {
    return block->content == CONTENT_REASONING ? "reasoning_content"
           : block->is_refusal                 ? "refusal"
                                               : "content";
}

static void start(struct translator *t) {
    buf_clear(&t->scratch);
    open_choices(t, &t->scratch);
    buf_add_text(&t->scratch, "{\"index\":0,\"delta\":{");
    t->chunk_head = translator_keep_scratch(t);
    buf_add(t->out, t->chunk_head);
    buf_add_text(t->out, "\"role\":\"assistant\",\"content\":\"\"" CHUNK_END);
}

static void open_call_chunk(struct translator *t, const struct llm_block *call) {
    buf_add(t->out, t->chunk_head);
    add_fixed(t->out, call->form == LLM_OLD_FUNCTION ? "'function_call':{" : "'tool_calls':[{");
    if (call->form != LLM_OLD_FUNCTION)
        add_count(t->out, "index", call->call_index);
}

static void write_call_chunk(struct translator *t, const struct llm_block *call) {
    open_call_chunk(t, call);
    close_call(t, call, SPAN(""));
    buf_add_text(t->out, call->form == LLM_OLD_FUNCTION ? CHUNK_END : "]" CHUNK_END);
}

static void open_block(struct translator *t, const struct llm_block *block) {
    if (block->content == CONTENT_TOOL && block->form != LLM_FREE_TEXT)
        write_call_chunk(t, block);
}

static void write_delta(struct translator *t, const struct llm_block *block, struct span text) {
    if (block->content != CONTENT_TOOL) {
        buf_add(t->out, t->chunk_head);
        add_escaped(t->out, text_name(block), text);
        buf_add(t->out, SPAN(CHUNK_END));
    } else if (block->form != LLM_FREE_TEXT) {
        bool is_old = block->form == LLM_OLD_FUNCTION;
        open_call_chunk(t, block);
        add_fixed(t->out, is_old ? "" : "'function':{");
        add_escaped(t->out, "arguments", text);
        buf_add_text(t->out, is_old ? "}" CHUNK_END : "}}]" CHUNK_END);
    }
}

static void close_block(struct translator *t, const struct llm_block *block) {
    if (block->form == LLM_FREE_TEXT)
        write_call_chunk(t, block);
}

static void end(struct translator *t) {
    buf_add(t->out, t->chunk_head);
    add_last_seal(t);
    add_finish(t);
    buf_add_text(t->out, "]}\n\n");
    if (t->wants_usage) {
        open_choices(t, t->out);
        close_with_usage(&t->usage, t->out);
        buf_add_text(t->out, "\n\n");
    }
    buf_add_text(t->out, "data: [DONE]\n\n");
}

/* Joins the blocks of one name. `otherwise` is the member for when there are none. */
static void add_joined(const struct translator *t, const char *name, const char *otherwise) {
    bool any = false;
    LLM_EACH(llm_block, block, t->blocks) {
        if (block->content == CONTENT_TOOL || strcmp(text_name(block), name) != 0)
            continue;
        if (!any) {
            add_key(t->out, name);
            buf_add_char(t->out, '"');
        }
        buf_add(t->out, buf_span(&block->text));
        any = true;
    }
    if (any)
        buf_add_char(t->out, '"');
    else
        add_fixed(t->out, otherwise);
}

static void write_whole(struct translator *t) {
    struct buf *out = t->out;
    bool has_list = false;
    open_choices(t, out);
    add_fixed(out, "{'index':0,'message':{'role':'assistant'");
    add_joined(t, "content", t->call_count ? "'content':null" : "'content':''");
    add_joined(t, "refusal", "'refusal':null");
    add_joined(t, "reasoning_content", "");
    add_last_seal(t);
    LLM_EACH(llm_block, call, t->blocks) {
        bool is_old = call->form == LLM_OLD_FUNCTION;
        if (call->content != CONTENT_TOOL)
            continue;
        add_fixed(out, is_old ? "'function_call':{" : has_list ? "{" : "'tool_calls':[{");
        close_call(t, call, buf_span(&call->text));
        has_list |= !is_old;
    }
    buf_add_text(out, has_list ? "]" : "");
    add_finish(t);
    close_with_usage(&t->usage, out);
}

const struct llm_writer chat_writer = {
    start, open_block, write_delta, close_block, end, write_whole, .seals = SEALS_IN_CALLS};
