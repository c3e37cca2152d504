#include "core/api/translate/translate.h"

#include "core/api/codec.h"
#include "core/api/translate/decode.h"
#include "core/api/translate/encode.h"
#include "lib/base/text.h"

enum { NAME_MAX_BYTES = 64, ARGUMENTS_DEPTH = 128 };

void llm_drop(struct llm_request *r, struct span member) {
    char *list = r->translation->dropped;
    if (member.len > NAME_MAX_BYTES || !span_is_word(member, "_-."))
        member = SPAN("other");
    for (struct span rest = span_of(list); rest.len;)
        if (span_equal(span_cut(&rest, ','), member))
            return;
    size_t len = strlen(list);
    if (len + 1 + member.len <= TRANSLATION_DROPPED_MAX)
        sprintf(list + len, "%s%.*s", len ? "," : "", SPAN_ARG(member));
}

bool llm_refuse(struct llm_request *r, struct span member, const char *detail) {
    return FAIL(r->error, "%s has no place for \"%.*s\"%s", codecs[r->translation->to]->title,
                SPAN_ARG(text_clip(member, NAME_MAX_BYTES)), detail);
}

static void drop_option(struct llm_request *r, enum llm_option option) {
    if (r->options[option])
        llm_drop(r, llm_name_of(r->options[option]));
    r->options[option] = NULL;
}

/* OpenAI's models take no sampling while they reason. */
static void drop_refused_hints(struct llm_request *r) {
    const struct request_shape *shape = r->shape;
    bool reasons = r->thinking.mode == LLM_THINKING_UNSAID ? shape->abilities.thinks_unasked
                                                           : r->thinking.mode == LLM_THINKING_ON;
    bool is_openai = shape->kind == KIND_OPENAI || shape->kind == KIND_AZURE;
    bool refuses_sampling =
        shape->abilities.refuses_sampling || (is_openai && reasons && shape->abilities.efforts);
    bool refuses_all = shape->without & EDIT_BIT(EDIT_HINTS);
    for (enum llm_option option = 0; option < LLM_HINTS; option++)
        if (refuses_all ||
            (refuses_sampling && option <= LLM_PRESENCE_PENALTY && option != LLM_SEED))
            drop_option(r, option);
    if (refuses_all)
        r->thinking.mode = LLM_THINKING_UNSAID;
}

static bool check_tool_choice(struct llm_request *r) {
    const struct jnode *forced = r->options[LLM_FORCED_TOOL];
    if (!r->tools)
        r->options[LLM_ONE_CALL] = NULL;
    if (forced && !r->tools)
        return llm_refuse(r, llm_name_of(forced), " without tools");
    return !forced || !r->shape->abilities.refuses_forced_tool ||
           llm_refuse(r, llm_name_of(forced), " that forces a tool, on this model");
}

static bool settle_options(struct llm_request *r) {
    struct translator *t = r->translation->translator;
    t->has_one_call = llm_take(r, LLM_ONE_CALL);
    t->has_service_tier = r->taken & 1U << LLM_SERVICE_TIER;
    if (r->options[LLM_STOP] && !(r->taken & 1U << LLM_STOP) &&
        contract_set_stops(&t->contract, r->options[LLM_STOP]))
        llm_take(r, LLM_STOP);
    for (enum llm_option option = 0; option < LLM_OPTION_COUNT; option++) {
        if (!r->options[option] || r->taken & 1U << option || r->shape->counting)
            continue;
        if (option >= LLM_HINTS)
            return llm_refuse(r, llm_name_of(r->options[option]),
                              option == LLM_PREFILL ? " that end with the start of an answer" : "");
        drop_option(r, option);
    }
    r->translation->made |= r->taken & ((1U << LLM_HINTS) - 1) ? EDIT_BIT(EDIT_HINTS) : 0;
    return true;
}

/* The request is gone by the time that the reply is written. */
static void brief_translator(const struct llm_request *r, struct translator *t) {
    t->wants_thinking = r->thinking.shows_text;
    LLM_EACH(llm_tool, tool, r->tools) {
        if (tool->form == LLM_FUNCTION && !tool->group.len &&
            span_equal(tool->name, tool->own_name))
            continue;
        struct llm_tool *kept = arena_alloc(&t->arena, sizeof *kept);
        if (!kept)
            return;
        *kept = (struct llm_tool){arena_copy(&t->arena, tool->name), .form = tool->form,
                                  .own_name = arena_copy(&t->arena, tool->own_name),
                                  .group = arena_copy(&t->arena, tool->group), .next = t->tools};
        t->tools = kept;
    }
}

static bool translate(struct llm_request *r, const struct jnode *body, struct buf *out) {
    struct translation *translation = r->translation;
    const struct request_shape *shape = r->shape;
    r->model =
        shape->model.at ? llm_escape(r, shape->model) : jnode_inner(jnode_get(body, "model"));
    r->stream = !shape->counting &&
                (shape->add_stream || jnode_has_type(jnode_get(body, "stream"), J_TRUE));
    if (!codecs[translation->from]->decode(body, r) || !llm_arrange_turns(r) ||
        !check_tool_choice(r))
        return false;
    r->max_output_tokens =
        shape->counting ? NONE : tighter_limit(r->max_output_tokens, shape->max_output_tokens);
    drop_refused_hints(r);
    llm_limit_thinking(r);
    if (!codecs[translation->to]->encode(r, out) || !settle_options(r))
        return false;
    translation->max_output_tokens = r->max_output_tokens;
    brief_translator(r, translation->translator);
    return true;
}

bool translate_request(struct translation *translation, const struct jnode *body, struct buf *out,
                       struct error *error) {
    INVARIANT(codec_can_translate(translation->from, translation->to));
    size_t size = body->len + translation->shape->instructions.len;
    struct arena arena = arena_with_limit(8 * size + sizeof(struct llm_part) * body->size + MIB);
    struct llm_request r = {.shape = translation->shape,
                            .max_output_tokens = NONE,
                            .thinking = {.effort = EFFORT_UNSET, .budget = NONE},
                            .translation = translation,
                            .arena = &arena,
                            .error = error,
                            .text = buf_with_limit(arena.limit),
                            .doc = {.max_depth = ARGUMENTS_DEPTH, .skip_array_numbers = true}};
    translation->made |= EDIT_BIT(EDIT_TRANSLATION);
    buf_reserve(
        out, MIN(size + size / 8 + KIB, out->limit - out->len)); /* spares the copies of growing */
    bool done = translate(&r, body, out);
    bool lacks_room = arena.failed || out->failed || translation->translator->arena.failed;
    buf_free(&r.text);
    jdoc_free(&r.doc);
    arena_free(&arena);
    return lacks_room ? FAIL(error, "the request is too large to translate") : done;
}
