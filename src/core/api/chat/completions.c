/* The legacy Completions, which chat grew from: its requests, and its codec. */
#include "core/api/chat/chat.h"
#include "core/api/prompt_size.h"

enum { DEFAULT_CAP = 16 };

static bool inspect(const struct members *m, struct request_facts *facts, struct error *error) {
    (void)error;
    chat_inspect_shared(m, facts);
    facts->choices *= size_prompts(m->counter, m->at[M_PROMPT], facts);
    return true;
}

static bool edit_request(struct editing *e, struct error *error) {
    (void)error;
    const struct members *m = e->members;
    const struct request_shape *shape = e->shape;
    int64_t cap = shape->max_output_tokens;
    chat_ask_for_usage(e);
    /* Leaving the cap out asks for 16 tokens, and an edit must not raise that. */
    if (cap != NONE && !m->at[M_MAX_TOKENS] && shape->kind != KIND_LLAMACPP &&
        shape->kind != KIND_OLLAMA)
        cap = MIN(cap, DEFAULT_CAP);
    e->made |= edit_cap(e->edit, m, M_MAX_TOKENS, cap) ? EDIT_BIT(EDIT_CAP) : 0;
    edit_lower(e->edit, m->at[M_N_PREDICT], shape->max_output_tokens);
    return true;
}

static void add_text(const struct jnode *choice, struct buf *out) {
    jnode_add_text(out, jnode_get(choice, "text"));
}

/* clang-format off */
#define LEGACY_CHUNK(rest) "data: " HEAD("cmpl-", "text_completion") rest "}\n\n"
static const struct canned canned = {
    HEAD("cmpl-", "text_completion") CHOICE("'text':'$t'", "'stop'") CHAT_USAGE "}",
    LEGACY_CHUNK(CHOICE("'text':'$t'", "'stop'")),
    LEGACY_CHUNK("[]" CHAT_USAGE),
    "data: [DONE]\n\n"};
/* clang-format on */

const struct codec completions_codec = {
    .members = TAKES(M_STREAM) | TAKES(M_STREAM_OPTIONS) | TAKES(M_MAX_TOKENS) |
               TAKES(M_N_PREDICT) | TAKES(M_N) | TAKES(M_PROMPT) | TAKES(M_RESPONSE_FORMAT),
    .turns = "prompt",
    .inspect = inspect,
    .edit = edit_request,
    .add_text = add_text,
    .canned = &canned,
    .to_stream = completions_to_stream,
    CHAT_REPLIES,
};
