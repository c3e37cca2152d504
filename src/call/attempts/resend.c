#include "call/attempts/resend.h"

#include "call/call.h"
#include "lib/base/clock.h"

enum { RESENDS_MAX = 3 };

/* Models that are not configured share one record of health. */
static uint64_t name_of(const struct call *call, const struct model *model) {
    return model->name ? 0 : span_hash(call->request.model);
}

static struct edit_record recall(const struct call *call, const struct model *model) {
    return health_edits(call_health(call, model), name_of(call, model), clock_now());
}

unsigned resend_without(const struct call *call, const struct model *model) {
    return (health_has_refusals(call_health(call, model)) ? recall(call, model).refused : 0) |
           (call->resend.model == model ? call->resend.without : 0);
}

/* What the kind of server, or the catalogue, says that the model takes. */
static unsigned known_to_be_taken(const struct model *model) {
    unsigned thinking = EDIT_BIT(EDIT_EFFORT) | EDIT_BIT(EDIT_THINKING_OFF);
    return EDIT_BIT(EDIT_STREAM) | EDIT_BIT(EDIT_CACHE_KEY) | EDIT_BIT(EDIT_CACHE_MARKS) |
           EDIT_BIT(EDIT_PRIORITY) | EDIT_BIT(EDIT_HINTS) | EDIT_BIT(EDIT_OWN_API) |
           (provider_of(model->upstream)->may_refuse_usage ? 0 : EDIT_BIT(EDIT_USAGE)) |
           (model->abilities.efforts ? thinking : 0);
}

/* A 404 may be for the route, for the model, or for an item that another server issued. */
static void judge_not_found(struct attempt *attempt, struct span text) {
    bool is_of_item = span_contains(text, "Item with id");
    unsigned without = attempt->edits & EDIT_BIT(is_of_item ? EDIT_SIGNED_THINKING : EDIT_OWN_API);
    if (!without || references_bind(&attempt->call->request.facts.pins) ||
        (!is_of_item && (span_contains(text, "model") || span_contains(text, "Model"))))
        return;
    attempt->error.blame = (struct blame){true, without, .is_named = !is_of_item};
    attempt->error.class = ERROR_EDIT;
}

void resend_judge(struct attempt *attempt, const struct provider_error *error, struct span text) {
    const struct call *call = attempt->call;
    if (!attempt->edits || attempt->committed || attempt->content_at || attempt->reply.has_opened)
        return;
    if (attempt->http_status == 404)
        judge_not_found(attempt, text);
    if (attempt->error.class == ERROR_EDIT || error->class == ERROR_NOT_FOUND)
        return;
    const struct model *model = attempt->model;
    bool sent_the_request = attempt->target.candidate && call->request.body.at;
    attempt->error.blame =
        edits_blame(attempt->edits, known_to_be_taken(model) | recall(call, model).accepted, error,
                    text, sent_the_request ? call_request_json(call) : NULL);
    if (attempt->error.blame.is_pacers)
        attempt->error.class = ERROR_EDIT;
}

bool resend_prepare(const struct call *call, const struct attempt *refused) {
    const struct blame *blame = &refused->error.blame;
    struct resend *resend = OWN(call, resend);
    bool needs_token = refused->error.class == ERROR_AUTH && refused->fetch.signer_renews;
    if (!blame->without && !needs_token)
        return false;
    if (resend->model != refused->model)
        *resend = (struct resend){.model = refused->model};
    if (needs_token && resend->has_new_token)
        return false;
    resend->has_new_token |= needs_token;
    resend->without |= blame->without;
    resend->named |= blame->is_named ? blame->without : 0;
    return resend->count++ < RESENDS_MAX;
}

void resend_learn(const struct attempt *attempt) {
    const struct call *call = attempt->call;
    const struct model *model = attempt->model;
    struct edit_record news = {.accepted =
                                   attempt->edits & EDITS_OPTIONAL & ~known_to_be_taken(model),
                               .refused = call->resend.model == model ? call->resend.named : 0};
    if (news.accepted || news.refused)
        health_note_edits(call_health(call, model), name_of(call, model), news, clock_now());
}

void resend_forget(const struct call *call) {
    *OWN(call, resend) = (struct resend){0};
}
