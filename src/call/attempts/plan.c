#include <inttypes.h>
#include <math.h>

#include "call/attempts/rewrite.h"
#include "call/stages/affinity.h"
#include "core/config/models.h"

enum { PASSED_OVER_BYTES = 1024 };

static const char *binding_member(const struct call *call) {
    static const char *const names[] = {"previous_response_id", "conversation", "container",
                                        "prompt", "background"};
    const struct jnode *json = call_request_json(call);
    for (size_t i = 0; i < COUNT(names); i++)
        if (jnode_is_set(jnode_get(json, names[i])) && jnode_get(json, names[i])->type != J_FALSE)
            return names[i];
    JNODE_EACH(item, jnode_get(json, "input"))
        if (jnode_get(item, "id") && jnode_length(item) <= 2)
            return "item_reference";
    for (size_t i = 0; json && i < json->size; i++)
        if (jnode_is(json + i, "file_id") || jnode_is(json + i, "vector_store_ids"))
            return jnode_is(json + i, "file_id") ? "file_id" : "vector_store_ids";
    return call->request.facts.pins.has_summary ? "compaction" : "id";
}

static bool owns_its_ids(const struct call *call, const struct upstream *upstream,
                         struct ineligible *ineligible) {
    const struct references *pins = &call->request.facts.pins;
    enum ownership ownership = affinity_ownership(call, upstream);
    if (!pins->has_id && (!pins->has_reasoning_id || ownership != OWNERSHIP_NONE))
        return true; /* what is not proven is left out */
    if (ownership == OWNERSHIP_UNCHECKED) {
        ineligible->code = CODE_OVERLOADED;
        return FAIL(&ineligible->why, "pacer cannot reach its store, to check that the ids in the "
                                      "request are this tenant's; try again");
    }
    return ownership == OWNERSHIP_PROVEN ||
           FAIL(&ineligible->why,
                "\"%s\" refers to state kept at the provider that the upstream \"%s\" is not known "
                "to "
                "have issued to this tenant; send the content itself, or set shared_state there",
                binding_member(call), upstream->name);
}

static bool may_use(const struct call *call, const struct model *model,
                    struct ineligible *ineligible) {
    bool is_bound = call->caller.key && call->caller.key->tenant;
    ineligible->code = CODE_FORBIDDEN;
    if (!model->name && (is_bound || (isnan(model->price.input) && call->quota.counts_spend)))
        return FAIL(&ineligible->why,
                    "it is not a configured model, which %s; name one from GET /v1/models",
                    is_bound ? "a key that is bound to a tenant needs"
                             : "a limit on spend needs for its price");
    if (call->caller.job.at && model->upstream->forward_auth)
        return FAIL(&ineligible->why,
                    "its upstream \"%s\" has forward_auth, and a job stores no credential",
                    model->upstream->name);
    return !affinity_needs_ownership(call, model->upstream) ||
           owns_its_ids(call, model->upstream, ineligible);
}

static bool speaks_clients_api(const struct call *call, const struct model *model) {
    return model->apis & API_BIT(call->api);
}

static bool may_serve(const struct call *call, const struct model *model,
                      struct ineligible *ineligible) {
    const struct upstream *upstream = model->upstream;
    if (!may_use(call, model, ineligible))
        return false;
    ineligible->code = CODE_INVALID_REQUEST;
    if (call->compacts ? !speaks_clients_api(call, model) : !model_serves(model, call->api))
        return FAIL(&ineligible->why, "its upstream \"%s\" does not serve /v1%s", upstream->name,
                    api_paths[call->api]);
    if (isnan(model->price.output) && call_generates(call) && call->quota.counts_spend)
        return FAIL(&ineligible->why, "its price has no output, which a limit on spend needs");
    return true;
}

static bool could_serve(const void *call, const struct model *model) {
    return may_serve(call, model, &(struct ineligible){0});
}

static bool may_fit(const struct call *call, const struct model *model,
                    struct ineligible *ineligible) {
    int64_t input = call->request.facts.longest_input_tokens;
    if (!may_serve(call, model, ineligible))
        return false;
    struct terms terms = call_terms(call);
    if (call->counting || terms_has_room(&terms, model, could_serve, call))
        return true;
    ineligible->code = CODE_INPUT_TOO_LARGE;
    return FAIL(&ineligible->why,
                "the input is about %" PRId64 " tokens, over its context_tokens of %" PRId64
                "; send less",
                input, model->context_tokens);
}

/* Vectors from another model would corrupt the caller's index. */
static bool changes_embedder(const struct call *call, const struct model *model) {
    const struct model *const *first = call->budget->models;
    if (call->api != API_EMBEDDINGS)
        return false;
    while (*first != model && !((*first)->apis & API_BIT(API_EMBEDDINGS)))
        first++;
    return !span_equal(span_of((*first)->upstream_name), span_of(model->upstream_name));
}

void plan_note_passed_over(const struct call *call, const struct model *model, const char *why) {
    struct plan *plan = OWN(call, plan);
    struct buf text = buf_with_limit(PASSED_OVER_BYTES);
    buf_printf(&text, "model \"%.*s\": ", SPAN_ARG(call_model_name(call, model)));
    bool is_new = !span_contains(plan->passed_over, buf_text(&text));
    text.len = 0;
    buf_printf(&text, "%.*s%smodel \"%.*s\": %s", SPAN_ARG(plan->passed_over),
               plan->passed_over.len ? "; " : "", SPAN_ARG(call_model_name(call, model)), why);
    if (is_new && !text.failed)
        plan->passed_over = arena_copy(call->arena, buf_span(&text));
    buf_free(&text);
}

/* Returns whether the upstream has no route for the count, so that pacer's own must do. */
static bool note_counter(const struct call *call, const struct model *model) {
    enum api api = rewrite_api_for(call, model);
    if (api != call->api && !call->plan.counted_model)
        OWN(call, plan)->counted_model = model;
    return !codecs[api]->count_member;
}

static bool list_candidates(const struct call *call, struct candidates *list) {
    const struct budget *budget = call->budget;
    struct ineligible first = {.code = CODE_INVALID_REQUEST}, later;
    if (!(list->at = arena_array(call->arena, budget->model_count, sizeof *list->at)))
        return call_lack_memory(call);
    for (size_t i = 0; i < budget->model_count; i++) {
        const struct model *model = budget->models[i];
        if (!may_fit(call, model, i ? &later : &first))
            plan_note_passed_over(call, model, (i ? &later : &first)->why.message);
        else if (call->counting && note_counter(call, model))
            break;
        else if (!changes_embedder(call, model))
            list->at[list->count++] = (struct candidate){model, i, .usual_wait = NONE};
    }
    if (list->count == 0)
        explain_ineligible(call, budget->models[0], &first);
    return list->count > 0;
}

/* Who issued what the request refers to; if that is unknown, the first that could have. */
static struct candidate *find_issuer(const struct call *call, const struct candidates *list,
                                     struct affinity_match *best) {
    struct candidate *chosen = NULL;
    CANDIDATE_EACH(one, list) {
        struct affinity_match match = affinity_match(call, one->model);
        if (speaks_clients_api(call, one->model) &&
            (!chosen || match.rank > best->rank ||
             (match.rank && match.rank == best->rank && match.is_author && !best->is_author))) {
            chosen = one;
            *best = match;
        }
    }
    return chosen;
}

/* Leaves only the issuer's replica. Any model there can use an id, but a signature is sure to hold
 * only for its author. */
static void pin(const struct call *call, const struct candidates *list,
                const struct candidate *issuer, struct affinity_match match) {
    const struct upstream *upstream = issuer->model->upstream;
    bool shares = match.rank && !affinity_has_signature(call);
    CANDIDATE_EACH(one, list) {
        bool stays = one == issuer || (shares && one->model->upstream == upstream);
        one->barred = stays ? ~REPLICA_BIT(match.replica) : ALL_REPLICAS;
        if (stays)
            continue;
        struct error why;
        error_format(&why,
                     "\"%s\" refers to state that only the upstream \"%s\" has; send the content "
                     "itself, as SDKs do with \"store\": false",
                     binding_member(call), upstream->name);
        plan_note_passed_over(call, one->model, why.message);
    }
}

/* Signatures and the ids of whole items go to their issuer first, and are left out for others. */
static void follow_references(const struct call *call, const struct candidates *list) {
    struct affinity_match match = {0};
    struct candidate *issuer = find_issuer(call, list, &match);
    if (!issuer)
        return;
    OWN(call, plan)->author = issuer->model;
    OWN(call, plan)->author_replica = match.replica;
    if (references_bind(&call->request.facts.pins)) {
        pin(call, list, issuer, match);
        return;
    }
    issuer->favoured = REPLICA_BIT(match.replica);
    struct candidate moved = *issuer;
    for (; match.rank && issuer > list->at; issuer--)
        *issuer = issuer[-1];
    *issuer = moved;
}

bool plan_make(const struct call *call, struct dispatch *d) {
    struct plan *plan = OWN(call, plan);
    bool is_pinned = call->request.facts.pins.any, has_replicas = false;
    d->budget = call->budget;
    d->start_time = call->start_time;
    d->streams = call->streams;
    d->high_risk = span_is(call->caller.risk, level_names[LEVEL_HIGH]);
    d->has_choice = !references_bind(&call->request.facts.pins);
    d->may_probe = !is_pinned && !call->counting;
    d->may_hedge = d->may_probe && !call->request.facts.hosted_tools;
    plan->workload = span_hash(call->caller.workflow_name);
    if (!call->budget->models[0]->name) /* one record serves all the names that are not listed */
        plan->workload ^= span_hash(call->request.model) * 31;
    if (!list_candidates(call, &d->candidates))
        return false;
    if (is_pinned)
        follow_references(call, &d->candidates);
    CANDIDATE_EACH(one, &d->candidates)
        has_replicas |= one->model->upstream->replica_count > 1;
    if (has_replicas && call_generates(call))
        plan->prefixes =
            prefix_marks(call->api, call_request_json(call), span_hash(call->caller.tenant));
    return true;
}

void plan_note_asked(const struct call *call, const struct target *target) {
    const struct upstream *upstream = target->model->upstream;
    if (upstream->replica_count > 1)
        prefix_affinity_note(call->state->commons->prefixes, &call->plan.prefixes, upstream,
                             target->replica);
}
