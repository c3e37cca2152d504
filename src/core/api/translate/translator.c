#include "core/api/translate/translator.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/api/codec.h"
#include "core/api/translate/encode.h"
#include "lib/base/memory.h"
#include "lib/json/write.h"

enum { ARGUMENTS_DEPTH = 128, CALL_ID_MAX = 64, FINISH_WORD_MAX = 64, HELD_MAX = 1024 };

struct translator *translator_new(enum api upstream, enum api client, size_t limit) {
    struct translator *t = memory_noted(malloc(sizeof *t));
    if (t)
        *t = (struct translator){.contract = contract_with_limit(limit, &t->arena),
                                 .writer = codecs[client]->writer,
                                 .from = codecs[upstream],
                                 .thoughts = buf_with_limit(limit),
                                 .room = limit,
                                 .arena = arena_with_limit(4 * limit),
                                 .scratch = buf_with_limit(limit),
                                 .doc = {.max_depth = ARGUMENTS_DEPTH, .skip_array_numbers = true}};
    return t;
}

void translator_free(struct translator *t) {
    if (!t)
        return;
    for (struct llm_block *block = t->blocks; block; block = block->next)
        buf_free(&block->text);
    contract_free(&t->contract);
    buf_free(&t->thoughts);
    buf_free(&t->scratch);
    jdoc_free(&t->doc);
    arena_free(&t->arena);
    free(t);
}

struct span translator_keep_scratch(struct translator *t) {
    t->arena.failed |= t->scratch.failed;
    return arena_copy(&t->arena, buf_span(&t->scratch));
}

const struct jnode *translator_scan(struct translator *t, const struct llm_block *call) {
    buf_clear(&t->scratch);
    jnode_add_inner(&t->scratch, buf_span(&call->text));
    const struct jnode *json = jdoc_scan(&t->doc, buf_span(&t->scratch));
    t->arena.failed |= t->scratch.failed || (!json && t->doc.fault == JFAULT_TOO_LARGE);
    return jnode_has_type(json, J_OBJECT) ? json : NULL;
}

struct span translator_free_text(struct translator *t, const struct llm_block *call) {
    struct span input = jnode_inner(jnode_get(translator_scan(t, call), "input"));
    return input.at ? input : buf_span(&call->text);
}

static void start(struct translator *t) {
    if (t->has_started)
        return;
    t->has_started = true;
    t->id = t->reply->id.len ? t->reply->id : t->request_id;
    t->model = t->reply->model.len ? t->reply->model : t->model;
    if (!t->is_whole)
        t->writer->start(t);
}

/* Seals the thoughts that wait. */
static struct span take_seal(struct translator *t) {
    struct span seal = seal_make(&t->key, buf_span(&t->thoughts), &t->arena);
    t->arena.failed |= !seal.at || t->thoughts.failed;
    buf_clear(&t->thoughts);
    return seal;
}

static void add_text(struct translator *t, struct llm_block *block, struct span text) {
    if (block->content != CONTENT_TEXT || t->is_whole || t->writer->repeats_text ||
        block->is_held || block->form == LLM_ANSWER) {
        buf_add(&block->text, text);
        t->arena.failed |= block->text.failed || text.len > t->room;
        t->room -= MIN(text.len, t->room);
    }
    if (t->contract.format && block->content == CONTENT_TEXT && !block->is_refusal)
        buf_add(&t->contract.answer, text);
    if (!t->is_whole && !block->is_held)
        t->writer->delta(t, block, text);
}

static void open_block(struct translator *t, struct llm_block *block) {
    t->open = block;
    t->held_count -= block->is_held;
    block->is_held = false;
    if (t->is_whole)
        return;
    t->writer->open(t, block);
    if (block->text.len)
        t->writer->delta(t, block, buf_span(&block->text));
}

/* Messages and Converse want the text back as it was. Reasoning that has a place for a seal always
 * gets one, by which a later request shows that no provider can take it as it is. */
static void seal_reasoning(struct translator *t, struct llm_block *block) {
    struct llm_thought thought = t->thought;
    bool has_place = t->writer->seals != SEALS_IN_CALLS;
    t->thought = (struct llm_thought){0};
    if (thought.signature.len && (t->reply->api == API_MESSAGES || t->reply->api == API_CONVERSE))
        thought.text = buf_span(&block->text);
    if (thought.signature.len || (thought.id.len && has_place))
        seal_add_thought(&t->thoughts, &thought);
    if (has_place && !block->seal.at)
        block->seal = take_seal(t);
}

static void close_block(struct translator *t, struct llm_block *block) {
    if (block->content == CONTENT_REASONING)
        seal_reasoning(t, block);
    else if (!block->text.len && (block->content == CONTENT_TOOL || block->form == LLM_ANSWER))
        add_text(t, block, SPAN("{}"));
    contract_check(&t->contract, block->schemas, buf_span(&block->text));
    t->open = NULL;
    if (t->is_whole)
        return;
    t->writer->close(t, block);
    if (!t->writer->repeats_text) {
        t->room += block->text.len;
        buf_free(&block->text);
    }
}

/* Chat may send the pieces of several calls in any order, and clients take one block at a time. */
static void close_finished(struct translator *t, bool all) {
    for (struct llm_block *block; (block = t->open);) {
        if (!all && block->content == CONTENT_TOOL && !translator_scan(t, block))
            return;
        close_block(t, block);
        if (block->next)
            open_block(t, block->next);
    }
}

static struct llm_block *add_block(struct translator *t, struct llm_block wanted) {
    start(t);
    close_finished(t, t->held_count == HELD_MAX);
    struct llm_block *block = arena_alloc(&t->arena, sizeof *block);
    if (!block)
        return NULL;
    *block = wanted;
    block->index = t->block_count++;
    block->text = buf_with_limit(t->room);
    *(t->last ? &t->last->next : &t->blocks) = block;
    t->last = block;
    t->held_count += block->is_held = t->open != NULL;
    if (!block->is_held)
        open_block(t, block);
    return block;
}

static void add_seal_block(struct translator *t) {
    if (add_block(t, (struct llm_block){CONTENT_REASONING, .seal = take_seal(t)}))
        close_finished(t, false);
}

static void put_text(struct translator *t, enum content content, bool is_refusal,
                     struct span text) {
    struct llm_block *block = t->open ? t->last : NULL;
    if (!text.len)
        return;
    if (!block || block->content != content || block->is_refusal != is_refusal) {
        if (t->thoughts.len && t->writer->seals == SEALS_UP_FRONT && t->wants_thinking &&
            content == CONTENT_TEXT)
            add_seal_block(t);
        block = add_block(t, (struct llm_block){content, .is_refusal = is_refusal});
    }
    if (block)
        add_text(t, block, text);
}

void translator_text(struct translator *t, struct span text) {
    put_text(t, CONTENT_TEXT, false,
             contract_holds_text(&t->contract) ? contract_pass_text(&t->contract, text) : text);
}

static void release_text(struct translator *t) {
    put_text(t, CONTENT_TEXT, false, contract_release_text(&t->contract));
}

void translator_refusal(struct translator *t, struct span text) {
    if (!t->contract.stopped_at.at)
        put_text(t, CONTENT_TEXT, true, text);
}

void translator_reasoning(struct translator *t, struct span text) {
    if (!t->contract.stopped_at.at)
        put_text(t, CONTENT_REASONING, false, text);
}

void translator_signature(struct translator *t, struct llm_thought thought) {
    thought.text = SPAN_NONE;
    if (!thought.signature.len || t->contract.stopped_at.at)
        return;
    if (t->open && t->open->content == CONTENT_REASONING && !thought.is_redacted) {
        t->thought = thought;
        close_finished(t, false);
        return;
    }
    if (t->open && t->open->content == CONTENT_REASONING)
        close_finished(t, false);
    seal_add_thought(&t->thoughts, &thought);
    /* A run of text is not cut in two for it: the seal then waits for a call, or the end. */
    if (t->writer->seals == SEALS_IN_REASONING && !(t->open && t->open->content == CONTENT_TEXT))
        add_seal_block(t);
}

/* The client may send it back to any provider. */
static struct span call_id(struct translator *t, struct span id) {
    if (id.len <= CALL_ID_MAX && span_is_word(id, "_-") && !span_contains(id, SEAL_MARK))
        return arena_copy(&t->arena, id);
    buf_clear(&t->scratch);
    buf_printf(&t->scratch, "call_%.*s_%" PRId64, SPAN_ARG(t->request_id), t->call_count);
    return translator_keep_scratch(t);
}

void translator_call(struct translator *t, int64_t key, struct span id, struct span name) {
    struct llm_block call = {CONTENT_TOOL, .key = key, .id = call_id(t, id),
                             .name = arena_copy(&t->arena, name),
                             .schemas = contract_find_schema(&t->contract, name)};
    LLM_EACH(llm_tool, tool, t->tools) {
        if (span_equal(tool->name, name)) {
            call.name = tool->own_name;
            call.group = tool->group;
            call.form = tool->form;
        }
    }
    bool is_surplus = (t->has_one_call && t->call_count) || t->contract.stopped_at.at ||
                      (call.form == LLM_ANSWER && t->contract.has_answer);
    t->contract.has_answer |= call.form == LLM_ANSWER && !is_surplus;
    release_text(t);
    close_finished(t, is_surplus);
    if (is_surplus)
        return;
    if (call.form == LLM_ANSWER)
        call.content = CONTENT_TEXT;
    else
        call.call_index = t->call_count++;
    if (t->thoughts.len && call.content == CONTENT_TOOL && t->writer->seals == SEALS_IN_CALLS)
        call.seal = take_seal(t);
    else if (t->thoughts.len && call.content == CONTENT_TOOL)
        add_seal_block(t);
    add_block(t, call);
}

struct llm_block *translator_find_call(const struct translator *t, int64_t key) {
    struct llm_block *found = NULL;
    for (struct llm_block *block = t->open; block; block = block->next)
        if (block->id.at && block->key == key)
            found = block;
    return found;
}

void translator_arguments(struct translator *t, int64_t key, struct span text) {
    struct llm_block *call = text.len ? translator_find_call(t, key) : NULL;
    if (call)
        add_text(t, call, text);
}

void translator_arguments_object(struct translator *t, int64_t key, const struct jnode *object) {
    struct buf text = buf_with_limit(t->room);
    if (!is_empty(object))
        jwrite_inner(&text, jnode_raw(object));
    t->arena.failed |= text.failed;
    translator_arguments(t, key, buf_span(&text));
    buf_free(&text);
}

void translator_close(struct translator *t) {
    if (!t->contract.answers_by_tool)
        release_text(t);
    close_finished(t, !t->held_count);
}

void translator_finish_word(struct translator *t, const struct jnode *word) {
    struct span text = jnode_inner(word);
    if (text.len <= FINISH_WORD_MAX && span_is_word(text, "_-.") && !t->finish_word.at)
        t->finish_word = arena_copy(&t->arena, text);
}

/* A client may run a tool as soon as it sees the end of its call. Nor may it see half an event. */
static void undo_unless_whole(struct translator *t, size_t len, int64_t sequence) {
    t->out->failed |= t->arena.failed;
    if (t->contract.breach.at || t->out->failed) {
        t->out->len = len;
        t->sequence = sequence;
    }
}

void translate_event(struct translator *t, const struct jnode *event, struct buf *out) {
    size_t len = out->len;
    int64_t sequence = t->sequence;
    t->out = out;
    if (!t->has_ended)
        t->from->read_event(event, t);
    undo_unless_whole(t, len, sequence);
}

static void conclude(struct translator *t, enum finish finish) {
    start(t);
    release_text(t);
    close_finished(t, true);
    contract_check(&t->contract, t->contract.format, buf_span(&t->contract.answer));
    finish = t->contract.stopped_at.at ? FINISH_STOP : finish;
    if (t->thoughts.len && t->writer->seals == SEALS_IN_CALLS)
        t->last_seal = take_seal(t);
    else if (t->thoughts.len && t->writer->seals == SEALS_IN_REASONING)
        add_seal_block(t);
    t->finish = finish > FINISH_TOOL_CALL ? finish : t->call_count ? FINISH_TOOL_CALL : FINISH_STOP;
    if (!t->finish_word.at)
        t->finish_word = SPAN("unknown");
    t->usage = reply_usage(t->reply, t->input_tokens);
    t->usage.cached = MAX(t->usage.cached, 0);
    t->usage.cache_write = MAX(t->usage.cache_write, 0);
    t->has_ended = true;
}

void translate_end(struct translator *t, bool is_cut, struct buf *out) {
    if (t->has_ended)
        return;
    size_t len = out->len;
    int64_t sequence = t->sequence;
    t->out = out;
    conclude(t, is_cut ? FINISH_LENGTH : t->reply->finish);
    t->writer->end(t);
    undo_unless_whole(t, len, sequence);
}

void translate_whole(struct translator *t, const struct jnode *whole, struct buf *out) {
    t->out = out;
    t->is_whole = true;
    if (!t->has_ended) {
        t->from->read_body(whole, t);
        conclude(t, t->reply->finish);
    }
    t->writer->whole(t);
    out->failed |= t->arena.failed || !whole;
}

void translate_count(struct translator *t, const struct jnode *whole, struct buf *out) {
    int64_t tokens = jnode_count(jnode_get(whole, t->from->count_member));
    t->writer->count(out, tokens);
    out->failed |= tokens == NONE;
}
