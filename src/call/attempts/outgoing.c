#include "call/attempts/outgoing.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "call/attempts/cloud.h"
#include "call/attempts/hints.h"
#include "call/attempts/rewrite.h"
#include "call/item.h"
#include "call/maximum_use.h"
#include "call/stages/run.h"
#include "core/api/cloud/embedder.h"
#include "core/api/translate/translator.h"
#include "core/config/models.h"
#include "core/policy/budget/budget.h"
#include "core/tokens/estimate.h"
#include "lib/base/memory.h"

static void free_parts(struct outgoing *outgoing) {
    translator_free(outgoing->translator);
    embedder_free(outgoing->embedder);
    buf_free(&outgoing->head);
    buf_free(&outgoing->text);
    buf_free(&outgoing->source);
}

void outgoing_free(struct outgoing *outgoing) {
    if (outgoing)
        free_parts(outgoing);
    free(outgoing);
}

struct span outgoing_model_name(const struct call *call, const struct model *model) {
    return model->upstream_name ? span_of(model->upstream_name) : call->request.model;
}

static struct request_shape shape_for(const struct call *call, const struct model *model,
                                      enum api api) {
    const struct budget *budget = call->budget;
    unsigned without = resend_without(call, model);
    bool streams =
        call->request.facts.stream || (call->streams && !(without & EDIT_BIT(EDIT_STREAM)));
    return (struct request_shape){
        .kind = model->upstream->kind,
        .model = span_of(model->upstream_name),
        .max_output_tokens =
            budget_output_cap(budget, model, &call->request.facts, api == API_MESSAGES,
                              model == call->rules.requested_model),
        .thinking = budget->thinking,
        .abilities = model->abilities,
        .without = without,
        .is_listed = model->entry,
        .past_is_edited = call->request.past_is_edited,
        .instructions = span_of(budget->instructions),
        .add_usage = streams && model->upstream->stream_usage,
        .add_stream = streams && !call->request.facts.stream,
        .asks_flex = budget->job.service_tier == JOB_TIER_FLEX &&
                     !(without & EDIT_BIT(EDIT_FLEX)) && item_may_ask_flex(call, model, api),
        .counting = call->counting || call->compacts};
}

/* Lowers the shape's cap to what max_cost_usd still allows. */
static bool afford(const struct call *call, const struct model *model, struct request_shape *shape,
                   struct outgoing *draft, struct ineligible *ineligible) {
    const struct dispatch *d = &call->attempts.dispatch;
    struct max_cost open[OPEN_ATTEMPTS_MAX];
    for (size_t i = 0; i < d->open_count; i++)
        open[i] = ((const struct attempt *)d->open[i].attempt)->max_cost;
    struct remaining_cost remaining = {.limit_usd = call->budget->max_cost_usd,
                                       .spent_usd = records_spent_usd(call),
                                       .open = open,
                                       .open_count = d->open_count,
                                       .streams = draft->streams && !call->budget->accept};
    struct terms terms = call_terms(call);
    bool is_runs = call->rules.run_limits_cost;
    if (call->counting ||
        terms_afford(&terms, model, &remaining, is_runs ? RUN_UNCAPPED_TOKENS : NONE,
                     &shape->max_output_tokens, &draft->max_cost))
        return true;
    ineligible->code = is_runs ? CODE_RUN_BUDGET_EXCEEDED : CODE_COST_BUDGET_EXCEEDED;
    if (isnan(model->price.output))
        return FAIL(&ineligible->why, "it has no %sprice, which %smax_cost_usd needs; give it one",
                    isnan(model->price.input) ? "" : "output ", is_runs ? "run." : "");
    if (is_runs)
        return FAIL(&ineligible->why,
                    "its input alone costs about $%.6f, and run.max_cost_usd leaves this call "
                    "$%.6f; send less, or raise run.max_cost_usd",
                    draft->max_cost.input_usd, remaining.limit_usd);
    return FAIL(&ineligible->why,
                "its input alone costs about $%.6f, which leaves no room for an answer within "
                "max_cost_usd ($%g); send less, or raise max_cost_usd",
                draft->max_cost.input_usd, remaining.limit_usd);
}

static void write_head(struct outgoing *outgoing, const struct call *call,
                       const struct target *target) {
    const char *path = call->compacts && target->candidate     ? "/responses/compact"
                       : !call->counting || !target->candidate ? api_paths[outgoing->api]
                       : outgoing->api == API_MESSAGES         ? "/messages/count_tokens"
                                                               : "/responses/input_tokens";
    struct upstream_request request = {
        target->model->upstream, target->replica, .api = outgoing->api, .method = SPAN("POST"),
        .path = span_of(path), .query = outgoing->api == call->api ? call->http->query : SPAN_NONE,
        .caller = call->http->head, .is_json = true,
        /* Servers that compress a stream tend to hold its events back. */
        .headers =
            outgoing->streams ? "accept-encoding: identity\r\n" : "accept-encoding: gzip\r\n",
        .body = outgoing->parts + 1, .part_count = outgoing->part_count - 1,
        .model = outgoing_model_name(call, target->model), .streams = outgoing->streams,
        .counts = call->counting && target->candidate};
    provider_write_head(&outgoing->head, &request);
}

/* Takes what the draft owns, which the body's parts may point into. No parts means that writing
 * them failed. */
static struct outgoing *assemble(const struct call *call, const struct target *target,
                                 struct outgoing *draft, const struct span *body, size_t count) {
    struct outgoing *outgoing =
        count && !draft->source.failed
            ? memory_noted(malloc(sizeof *outgoing + (count + 1) * sizeof *body))
            : NULL;
    if (!outgoing) {
        free_parts(draft);
        return NULL;
    }
    *outgoing = *draft;
    outgoing->head = buf_with_limit((size_t)call->config->limits.headers + MIB);
    outgoing->part_count = count + 1;
    memcpy(outgoing->parts + 1, body, count * sizeof *body);
    write_head(outgoing, call, target);
    outgoing->parts[0] = buf_span(&outgoing->head);
    if (!outgoing->head.failed)
        return outgoing;
    outgoing_free(outgoing);
    return NULL;
}

struct outgoing *outgoing_with_body(const struct call *call, const struct target *target,
                                    struct outgoing *outgoing, struct buf *body) {
    struct outgoing draft = *outgoing;
    outgoing->translator = NULL;
    outgoing->embedder = NULL;
    outgoing_free(outgoing);
    draft.head = draft.text = (struct buf){0};
    draft.source = buf_take(body);
    struct span whole = buf_span(&draft.source);
    return assemble(call, target, &draft, &whole, 1);
}

static struct outgoing *lack_memory(struct ineligible *ineligible) {
    ineligible->code = CODE_OVERLOADED;
    error_format(&ineligible->why, "pacer is out of memory");
    return NULL;
}

static struct outgoing *refuse(struct outgoing *draft, struct ineligible *ineligible) {
    free_parts(draft);
    ineligible->code = CODE_INVALID_REQUEST;
    return memory_lacked() ? lack_memory(ineligible) : NULL;
}

/* A translation nests the caller's JSON anew, with tool calls' arguments inside it. */
static const struct jnode *scan_own(const struct call *call, struct span body) {
    call->worker->translated_doc.max_depth = CONFIG_JSON_DEPTH_MAX;
    return jdoc_scan(&call->worker->translated_doc, body);
}

/* Splices the shape and the hints into the draft's source, or else into the call's body. Takes what
 * the draft owns. */
static struct outgoing *finish(const struct call *call, const struct target *target,
                               struct request_shape *shape, struct outgoing *draft,
                               struct ineligible *ineligible) {
    static const struct request_facts no_facts;
    bool is_own = draft->source.limit, is_callers = target->candidate && !draft->translator;
    struct span source = is_own ? buf_span(&draft->source) : call->request.body;
    struct span parts[JEDIT_PARTS_MAX];
    size_t count = 1;
    parts[0] = source;
    if (codecs[draft->api]->inspect && !draft->source.failed) {
        const struct jnode *json = is_own ? scan_own(call, source) : call_request_json(call);
        struct jedit edit;
        jedit_init(&edit, source, source.len + 8 * shape->instructions.len + 64 * KIB);
        draft->edits |= json ? hints_add(call, target->model, draft->api, shape, json, &edit) : 0;
        bool fits =
            !json || request_edit(draft->api, json, is_callers ? &call->request.facts : &no_facts,
                                  shape, &edit, &draft->edits, &ineligible->why);
        count = json && fits ? jedit_finish(&edit, parts) : 0;
        draft->text = edit.text;
        if (!fits)
            return refuse(draft, ineligible);
    }
    if (kind_is_cloud(shape->kind) && count && !draft->source.failed &&
        !cloud_write_body(call, target, draft, parts, &count, &ineligible->why))
        return refuse(draft, ineligible);
    struct outgoing *outgoing = assemble(call, target, draft, parts, count);
    return outgoing ? outgoing : lack_memory(ineligible);
}

struct outgoing *outgoing_of_own(const struct call *call, const struct target *target, enum api api,
                                 struct buf *body) {
    const struct model *model = target->model;
    struct request_shape shape = {.kind = model->upstream->kind,
                                  .max_output_tokens = NONE,
                                  .thinking = {EFFORT_NONE, NONE},
                                  .abilities = model->abilities,
                                  .without = resend_without(call, model),
                                  .is_listed = model->entry};
    struct outgoing draft = {.api = model_api_for(model, api),
                             .input_tokens = estimate_tokens(estimate_text(buf_span(body))),
                             .output_cap = NONE};
    struct ineligible why;
    if (draft.api == api) {
        draft.source = buf_take(body);
        return finish(call, target, &shape, &draft, &why);
    }
    const struct jnode *json = body->failed ? NULL : scan_own(call, buf_span(body));
    bool done = json && rewrite_translate(call, model, api, json, &shape, &draft, &why.why);
    buf_free(body);
    return done ? finish(call, target, &shape, &draft, &why) : refuse(&draft, &why);
}

/* Servers of these kinds differ in the routes that they have, and all have chat. */
static bool may_lack_route(const struct call *call, const struct model *model) {
    enum kind kind = model->upstream->kind;
    return codec_can_translate(call->api, API_CHAT) && model->apis & API_BIT(API_CHAT) &&
           (kind == KIND_GENERIC || kind_traits[kind].is_engine) && !call->counting &&
           !call->compacts && !references_bind(&call->request.facts.pins);
}

struct outgoing *outgoing_new(const struct call *call, const struct target *target,
                              struct ineligible *ineligible) {
    const struct model *model = target->model;
    const struct jnode *json = call_request_json(call);
    enum api api = rewrite_api_for(call, model);
    struct request_shape shape = shape_for(call, model, api);
    struct outgoing draft = {.api = api,
                             .streams = call->request.facts.stream || shape.add_stream,
                             .input_tokens = call->request.facts.input_tokens,
                             .edits = (call->run.wraps_up ? EDIT_BIT(EDIT_TOOLS) : 0) |
                                      (shape.asks_flex ? EDIT_BIT(EDIT_FLEX) : 0)};
    if (!json)
        return lack_memory(ineligible);
    if (!afford(call, model, &shape, &draft, ineligible))
        return NULL;
    draft.output_cap = shape.max_output_tokens;
    if (api == call->api) {
        draft.edits |= may_lack_route(call, model) ? EDIT_BIT(EDIT_OWN_API) : 0;
        rewrite_history(call, target, &shape, &draft);
    } else {
        draft.edits |= shape.add_stream ? EDIT_BIT(EDIT_STREAM) : 0;
        if (!rewrite_translate(call, model, call->api, json, &shape, &draft, &ineligible->why))
            return refuse(&draft, ineligible);
    }
    return finish(call, target, &shape, &draft, ineligible);
}
