#include "call/attempts/rewrite.h"

#include "call/stages/affinity.h"
#include "core/api/translate/history.h"
#include "core/api/translate/translate.h"
#include "core/config/models.h"
#include "core/trace/request_id.h"
#include "lib/json/write.h"

enum { ISSUER_SIZE = 2 * IDENTIFIER_MAX + 2 };

enum api rewrite_api_for(const struct call *call, const struct model *model) {
    unsigned served = model->apis;
    if (resend_without(call, model) & EDIT_BIT(EDIT_OWN_API) && served & API_BIT(API_CHAT) &&
        codec_can_translate(call->api, API_CHAT) && !call->compacts)
        return API_CHAT;
    if (call->counting && served & (API_BIT(API_RESPONSES) | API_BIT(API_MESSAGES)))
        served &= ~API_BIT(API_CHAT); /* which has no route for it */
    return codec_upstream_api(call->api, served);
}

/* Claude takes its signatures on every host. Gemini's hold at Google or on Vertex, but not both. */
static struct span issuer_of(const struct call *call, const struct model *model,
                             char text[ISSUER_SIZE]) {
    const struct upstream *upstream = model->upstream;
    struct span name = outgoing_model_name(call, model);
    if (upstream->kind == KIND_ANTHROPIC || span_contains(name, "claude"))
        return SPAN(ISSUER_ANTHROPIC);
    if (upstream->kind == KIND_GEMINI || span_is(span_of(upstream->provider), "google"))
        return SPAN(ISSUER_GOOGLE);
    if (upstream->kind == KIND_OPENAI || upstream->kind == KIND_VERTEX)
        return span_of(kind_names[upstream->kind]);
    snprintf(text, ISSUER_SIZE, "%s/%.*s", upstream->name, SPAN_ARG(name));
    return span_of(text);
}

static struct seal_key key_for(const struct call *call, const struct model *model,
                               char text[ISSUER_SIZE]) {
    return (struct seal_key){commons_secret(call->state->commons), call->caller.tenant,
                             issuer_of(call, model, text)};
}

static struct translator *translator_for(const struct call *call, const struct model *model,
                                         enum api from, const struct outgoing *draft) {
    struct translator *t = translator_new(draft->api, from, (size_t)call->config->limits.reply);
    char issuer[ISSUER_SIZE], id[REQUEST_ID_TEXT_SIZE];
    if (!t)
        return NULL;
    t->key = key_for(call, model, issuer);
    t->key.issuer = arena_copy(&t->arena, t->key.issuer);
    t->request_id =
        arena_copy(&t->arena, span_after(request_id_format(call->id, id), strlen("req_")));
    jwrite_inner(&t->scratch, outgoing_model_name(call, model));
    t->model = translator_keep_scratch(t);
    t->unix_s = call_unix_s(call);
    t->input_tokens = draft->input_tokens;
    return t;
}

/* The caller's cap was meant for another model, and this one may refuse it. */
static int64_t fitting_cap(const struct call *call, const struct model *model) {
    int64_t input = call->request.facts.longest_input_tokens;
    int64_t room = model->context_tokens - input - input / 4; /* the estimate may be that low */
    return tighter_limit(model->max_output_tokens, room > 0 ? room : NONE);
}

bool rewrite_translate(const struct call *call, const struct model *model, enum api from,
                       const struct jnode *json, struct request_shape *shape,
                       struct outgoing *draft, struct error *error) {
    struct translation translation = {from, draft->api, shape,
                                      .translator = translator_for(call, model, from, draft)};
    draft->source = buf_with_limit(8 * (json->len + shape->instructions.len) + MIB);
    if (!(draft->translator = translation.translator))
        return FAIL(error, "pacer is out of memory");
    if (from == call->api && call->request.facts.max_output_tokens != NONE)
        shape->max_output_tokens =
            tighter_limit(shape->max_output_tokens, fitting_cap(call, model));
    if (!translate_request(&translation, json, &draft->source, error))
        return false;
    draft->edits |= translation.made;
    if (*translation.dropped)
        draft->translator->dropped =
            arena_copy(&draft->translator->arena, span_of(translation.dropped));
    shape->max_output_tokens = translation.max_output_tokens;
    shape->model = shape->instructions = SPAN_NONE;
    shape->add_stream = shape->past_is_edited = false;
    return true;
}

/* On Responses, ids and encrypted reasoning hold only at the very server. */
static bool is_issuer(const struct call *call, const struct target *target, struct span issuer) {
    const struct model *author = call->plan.author;
    char text[ISSUER_SIZE];
    if (!author || references_bind(&call->request.facts.pins))
        return true;
    return call->api == API_RESPONSES
               ? author == target->model && call->plan.author_replica == target->replica &&
                     !affinity_has_moved(call)
               : span_equal(issuer, issuer_of(call, author, text));
}

void rewrite_history(const struct call *call, const struct target *target,
                     struct request_shape *shape, struct outgoing *draft) {
    const struct request_facts *facts = &call->request.facts;
    const struct upstream *upstream = target->model->upstream;
    if (!(facts->has_own_history || facts->pins.any) || !codecs[call->api]->clean_turn)
        return;
    char issuer[ISSUER_SIZE];
    struct seal_key key = key_for(call, target->model, issuer);
    bool is_foreign = facts->pins.any && (!is_issuer(call, target, key.issuer) ||
                                          shape->without & EDIT_BIT(EDIT_SIGNED_THINKING));
    bool lacks_proof = affinity_needs_ownership(call, upstream) &&
                       affinity_ownership(call, upstream) != OWNERSHIP_PROVEN;
    if (!facts->has_own_history && !is_foreign && !lacks_proof)
        return;
    draft->source = buf_with_limit(2 * call->request.body.len + KIB);
    history_clean(call->api, call_request_json(call),
                  (struct history){&key, is_foreign, .drops_ids = is_foreign || lacks_proof},
                  &draft->source);
    shape->may_lack_thinking = true;
}
