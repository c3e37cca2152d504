/* Writes another API's reply as a Responses reply. Its ids are pacer's own, and a seal stands in
 * for encrypted reasoning. */
#include <inttypes.h>

#include "core/api/responses/responses.h"
#include "core/api/translate/encode.h"
#include "core/api/translate/translator.h"

/* How each kind of block is spelled. */
static const struct form {
    const char *prefix, *item; /* of its id; its type */
    const char *list, *part;   /* the member with its one part, and that part's fixed members */
    const char *part_event, *part_index;
    const char *text_event, *text;
} forms[] = {
    {"msg", "message", "content", "'type':'output_text','annotations':[],'logprobs':[]",
     "content_part", "content_index", "output_text", "text"},
    {"msg", "message", "content", "'type':'refusal'", "content_part", "content_index", "refusal",
     "refusal"},
    {"rs", "reasoning", "summary", "'type':'summary_text'", "reasoning_summary_part",
     "summary_index", "reasoning_summary_text", "text"},
    {"fc", "function_call", .text_event = "function_call_arguments", .text = "arguments"},
    {"ctc", "custom_tool_call", .text_event = "custom_tool_call_input", .text = "input"},
    {"tsc", .item = "tool_search_call"},
};
enum { TEXT, REFUSAL, REASONING, FUNCTION, FREE_TEXT, TOOL_SEARCH };

static const struct form *form_of(const struct llm_block *block) {
    return &forms[block->content == CONTENT_TEXT        ? block->is_refusal
                  : block->content == CONTENT_REASONING ? REASONING
                  : block->form == LLM_FREE_TEXT        ? FREE_TEXT
                  : block->form == LLM_TOOL_SEARCH      ? TOOL_SEARCH
                                                        : FUNCTION];
}

static struct span text_of(struct translator *t, const struct llm_block *block) {
    return block->form == LLM_FREE_TEXT ? translator_free_text(t, block) : buf_span(&block->text);
}

static void add_item_id(const struct translator *t, const struct llm_block *block, const char *name,
                        struct buf *out) {
    add_key(out, name);
    buf_printf(out, "\"%s" OWN_ID_MARK "%.*s_%" PRId64 "\"", form_of(block)->prefix,
               SPAN_ARG(t->request_id), block->index);
}

static void add_part(const struct form *form, struct span text, struct buf *out) {
    buf_add_char(out, '{');
    add_fixed(out, form->part);
    add_escaped(out, form->text, text);
    buf_add_char(out, '}');
}

static void add_call(struct translator *t, const struct llm_block *call, bool is_done) {
    const struct form *form = form_of(call);
    add_escaped(t->out, "call_id", call->id);
    if (call->form == LLM_TOOL_SEARCH) {
        const struct jnode *arguments = is_done ? translator_scan(t, call) : NULL;
        add_fixed(t->out, "'execution':'client','arguments':");
        add_on_one_line(t->out, arguments ? jnode_raw(arguments) : SPAN("{}"));
        return;
    }
    add_escaped(t->out, "name", call->name);
    if (call->group.len)
        add_escaped(t->out, "namespace", call->group);
    add_escaped(t->out, form->text, is_done ? text_of(t, call) : SPAN(""));
}

static void add_item(struct translator *t, const struct llm_block *block, bool is_done) {
    const struct form *form = form_of(block);
    struct buf *out = t->out;
    bool is_cut = !block->next && t->finish > FINISH_TOOL_CALL;
    add_fixed(out, "{");
    add_item_id(t, block, "id", out);
    add_escaped(out, "type", span_of(form->item));
    if (block->content != CONTENT_REASONING) /* which is refused with a status on its way back */
        add_escaped(out, "status",
                    span_of(!is_done ? "in_progress"
                            : is_cut ? "incomplete"
                                     : "completed"));
    add_fixed(out, block->content == CONTENT_TEXT ? "'role':'assistant'" : "");
    if (form->list) {
        add_key(out, form->list);
        buf_add_char(out, '[');
        if (is_done && block->text.len)
            add_part(form, buf_span(&block->text), out);
        buf_add_char(out, ']');
    } else {
        add_call(t, block, is_done);
    }
    if (block->seal.at)
        add_escaped(out, "encrypted_content", block->seal);
    buf_add_char(out, '}');
}

static void add_outcome(struct translator *t) {
    const struct usage *u = &t->usage;
    struct buf *out = t->out;
    if (t->finish > FINISH_TOOL_CALL) {
        add_fixed(out, "'status':'incomplete','incomplete_details':{");
        add_escaped(out, "reason",
                    t->finish == FINISH_UNKNOWN  ? t->finish_word
                    : t->finish == FINISH_FILTER ? SPAN("content_filter")
                                                 : SPAN("max_output_tokens"));
        buf_add_char(out, '}');
    } else {
        add_fixed(out, "'status':'completed','incomplete_details':null");
    }
    add_fixed(out, "'output':[");
    LLM_EACH(llm_block, block, t->blocks)
        add_item(t, block, true);
    buf_printf(out,
               "],\"usage\":{\"input_tokens\":%" PRId64 ",\"input_tokens_details\":{"
               "\"cached_tokens\":%" PRId64 ",\"cache_write_tokens\":%" PRId64 "},"
               "\"output_tokens\":%" PRId64 ",\"output_tokens_details\":{"
               "\"reasoning_tokens\":%" PRId64 "},\"total_tokens\":%" PRId64 "}",
               u->input, u->cached, u->cache_write, u->output, MAX(u->reasoning, 0),
               u->input + u->output);
}

static void write_whole(struct translator *t) {
    buf_printf(t->out, "{\"id\":\"resp" OWN_ID_MARK "%.*s\"", SPAN_ARG(t->request_id));
    add_count(t->out, "created_at", t->unix_s);
    add_escaped(t->out, "model", t->model);
    add_fixed(t->out, "'object':'response','error':null,'instructions':null,'metadata':{},"
                      "'tools':[],'tool_choice':'auto','parallel_tool_calls':true,"
                      "'temperature':null,'top_p':null,'store':false");
    if (t->has_ended)
        add_outcome(t);
    else
        add_fixed(t->out,
                  "'status':'in_progress','incomplete_details':null,'output':[],'usage':null");
    buf_add_char(t->out, '}');
}

static void write_response_event(struct translator *t, const char *subject) {
    responses_open_event(t->out, subject, "", t->sequence++);
    add_key(t->out, "response");
    write_whole(t);
    buf_add_text(t->out, "}\n\n");
}

static void start(struct translator *t) {
    write_response_event(t, "created");
    write_response_event(t, "in_progress");
}

static void write_item_event(struct translator *t, const struct llm_block *block, bool is_done) {
    responses_open_event(t->out, "output_item", is_done ? ".done" : ".added", t->sequence++);
    add_count(t->out, "output_index", block->index);
    add_key(t->out, "item");
    add_item(t, block, is_done);
    buf_add_text(t->out, "}\n\n");
}

static void add_place(const struct translator *t, const struct llm_block *block, struct buf *out) {
    add_item_id(t, block, "item_id", out);
    add_count(out, "output_index", block->index);
    if (form_of(block)->part_index)
        add_count(out, form_of(block)->part_index, 0);
}

static void write_part_event(struct translator *t, const struct llm_block *block, bool is_done) {
    const struct form *form = form_of(block);
    responses_open_event(t->out, form->part_event, is_done ? ".done" : ".added", t->sequence++);
    add_place(t, block, t->out);
    add_key(t->out, "part");
    add_part(form, is_done ? buf_span(&block->text) : SPAN(""), t->out);
    buf_add_text(t->out, "}\n\n");
}

static void open_block(struct translator *t, const struct llm_block *block) {
    const struct form *form = form_of(block);
    write_item_event(t, block, false);
    if (!form->text_event || block->seal.at) /* it has no text */
        return;
    if (form->part)
        write_part_event(t, block, false);
    buf_clear(&t->scratch);
    buf_printf(&t->scratch, "event: response.%s.delta\ndata: {\"type\":\"response.%s.delta\"",
               form->text_event, form->text_event);
    add_place(t, block, &t->scratch);
    add_fixed(&t->scratch, form == &forms[TEXT] ? "'logprobs':[],'delta':'" : "'delta':'");
    t->chunk_head = translator_keep_scratch(t);
}

static void add_delta(struct translator *t, struct span text) {
    buf_add(t->out, t->chunk_head);
    buf_add(t->out, text);
    buf_add(t->out, SPAN("\",\"sequence_number\":"));
    buf_add_int(t->out, t->sequence++);
    buf_add(t->out, SPAN("}\n\n"));
}

static void write_delta(struct translator *t, const struct llm_block *block, struct span text) {
    if (block->form != LLM_FREE_TEXT && block->form != LLM_TOOL_SEARCH)
        add_delta(t, text);
}

static void close_block(struct translator *t, const struct llm_block *block) {
    const struct form *form = form_of(block);
    if (form->text_event && block->text.len) {
        struct span text = text_of(t, block);
        if (block->form == LLM_FREE_TEXT)
            add_delta(t, text);
        responses_open_event(t->out, form->text_event, ".done", t->sequence++);
        add_place(t, block, t->out);
        add_fixed(t->out, form == &forms[TEXT] ? "'logprobs':[]" : "");
        if (form == &forms[FUNCTION])
            add_escaped(t->out, "name", block->name);
        add_escaped(t->out, form->text, text);
        buf_add_text(t->out, "}\n\n");
        if (form->part)
            write_part_event(t, block, true);
    }
    write_item_event(t, block, true);
}

static void end(struct translator *t) {
    write_response_event(t, t->finish > FINISH_TOOL_CALL ? "incomplete" : "completed");
}

static void write_count(struct buf *out, int64_t tokens) {
    buf_printf(out, "{\"object\":\"response.input_tokens\",\"input_tokens\":%" PRId64 "}", tokens);
}

const struct llm_writer responses_writer = {start,
                                            open_block,
                                            write_delta,
                                            close_block,
                                            end,
                                            write_whole,
                                            write_count,
                                            .repeats_text = true,
                                            .seals = SEALS_IN_REASONING};
