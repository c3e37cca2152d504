/* Reads the content of a Responses reply, for a client of another API. */
#include "core/api/responses/responses.h"
#include "core/api/translate/translator.h"

static void begin_call(const struct jnode *item, int64_t index, struct translator *t) {
    if (jnode_is(jnode_get(item, "type"), "function_call") && !translator_find_call(t, index))
        translator_call(t, index, jnode_inner(jnode_get(item, "call_id")),
                        jnode_inner(jnode_get(item, "name")));
}

static void part_reasoning(struct translator *t) {
    if (t->open && t->open->content == CONTENT_REASONING)
        translator_reasoning(t, SPAN("\\n\\n"));
}

static void read_content(const struct jnode *item, int64_t index, struct translator *t) {
    bool is_message = jnode_is(jnode_get(item, "type"), "message");
    translator_arguments(t, index, jnode_inner(jnode_get(item, "arguments")));
    JNODE_EACH(part, jnode_get(item, "summary")) {
        part_reasoning(t);
        translator_reasoning(t, jnode_inner(jnode_get(part, "text")));
    }
    JNODE_EACH(part, jnode_get(item, "content")) {
        (is_message ? translator_text : translator_reasoning)(t,
                                                              jnode_inner(jnode_get(part, "text")));
        translator_refusal(t, jnode_inner(jnode_get(part, "refusal")));
    }
}

/* Some servers send an item's content only once it is done. */
static void end_item(const struct jnode *item, int64_t index, bool had_deltas,
                     struct translator *t) {
    if (!had_deltas) {
        begin_call(item, index, t);
        read_content(item, index, t);
    }
    if (jnode_is(jnode_get(item, "type"), "reasoning"))
        translator_signature(
            t, (struct llm_thought){.signature = jnode_inner(jnode_get(item, "encrypted_content")),
                                    .id = jnode_inner(jnode_get(item, "id"))});
    translator_close(t);
}

void responses_read_body(const struct jnode *whole, struct translator *t) {
    int64_t index = 0;
    JNODE_EACH(item, t->has_started ? NULL : jnode_get(whole, "output"))
        end_item(item, index++, false, t);
    translator_finish_word(t, jnode_get(jnode_get(whole, "incomplete_details"), "reason"));
}

static void read_delta(struct span subject, const struct jnode *event, struct translator *t) {
    struct span text = jnode_inner(jnode_get(event, "delta"));
    if (span_is(subject, "output_text"))
        translator_text(t, text);
    else if (span_is(subject, "function_call_arguments"))
        translator_arguments(t, (int64_t)index_in(event, "output_index"), text);
    else if (span_starts(subject, "reasoning"))
        translator_reasoning(t, text);
    else if (span_is(subject, "refusal"))
        translator_refusal(t, text);
}

void responses_read_event(const struct jnode *event, struct translator *t) {
    struct span type = span_after(jnode_inner(jnode_get(event, "type")), strlen("response."));
    if (span_ends(type, ".delta")) {
        read_delta(span_head(type, type.len - strlen(".delta")), event, t);
        return;
    }
    int64_t index = (int64_t)index_in(event, "output_index");
    const struct llm_block *call = translator_find_call(t, index);
    if (span_is(type, "output_item.added"))
        begin_call(jnode_get(event, "item"), index, t);
    else if (span_is(type, "output_item.done"))
        end_item(jnode_get(event, "item"), index,
                 call ? call->text.len > 0 : t->reply->open_has_content, t);
    else if (span_is(type, "reasoning_summary_part.added"))
        part_reasoning(t);
    else if (span_is(type, "completed") || span_is(type, "incomplete"))
        responses_read_body(jnode_get(event, "response"), t);
}
