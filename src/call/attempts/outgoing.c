#include "call/attempts/outgoing.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "call/attempts/hints.h"
#include "call/stages/run_call.h"
#include "core/api/answer/translate.h"
#include "core/policy/budget/budget.h"
#include "core/tokens/estimate.h"
#include "lib/base/memory.h"
#include "services/upstream/upstream_headers.h"

void outgoing_free(struct outgoing *outgoing) {
    if (!outgoing)
        return;
    buf_free(&outgoing->head);
    buf_free(&outgoing->text);
    free(outgoing);
}

static enum route route_at(const struct call *call, const struct upstream *upstream) {
    bool translates = call->route == ROUTE_CHAT && !(upstream->routes & ROUTE_BIT(ROUTE_CHAT));
    return translates ? ROUTE_MESSAGES : call->route;
}

static bool may_serve(const struct call *call, const struct model *model, struct misfit *misfit) {
    const struct upstream *upstream = model->upstream;
    if (!access_may_use(call, model, misfit))
        return false;
    misfit->code = CODE_INVALID_REQUEST;
    if (!(upstream->routes & ROUTE_BIT(route_at(call, upstream))))
        return FAIL(&misfit->why, "its upstream \"%s\" does not serve /v1%s", upstream->name,
                    route_paths[call->route]);
    if (isnan(model->price.output) && call->route != ROUTE_EMBEDDINGS && charge_counts_spend(call))
        return FAIL(&misfit->why, "its price has no output, which a limit on spend needs");
    return true;
}

/* The catalogue may be out of date, so the provider is asked unless another model has room. */
static bool has_room(const struct call *call, const struct model *model) {
    int64_t input = call->facts.longest_input_tokens;
    if (model->context_tokens == NONE || input <= model->context_tokens)
        return true;
    for (size_t i = 0; i < call->budget.model_count; i++) {
        int64_t context = call->budget.models[i]->context_tokens;
        if (context != NONE && input <= context &&
            may_serve(call, call->budget.models[i], &(struct misfit){0}))
            return false;
    }
    return model->context_is_listed;
}

bool outgoing_may_fit(const struct call *call, const struct model *model, struct misfit *misfit) {
    int64_t input = call->facts.longest_input_tokens;
    if (!may_serve(call, model, misfit))
        return false;
    if (call->counting || has_room(call, model))
        return true;
    misfit->code = CODE_INPUT_TOO_LARGE;
    return FAIL(&misfit->why,
                "the input is about %" PRId64 " tokens, over its context_tokens of %" PRId64
                "; send less",
                input, model->context_tokens);
}

static struct request_shape shape_for(const struct call *call, const struct model *model,
                                      enum route route) {
    const struct budget *budget = &call->budget;
    unsigned without = resend_without(call, model);
    bool streams =
        call->facts.stream || (call->trace.upstream_stream && !(without & EDIT_BIT(EDIT_STREAM)));
    return (struct request_shape){
        .kind = model->upstream->kind,
        .model = model->name ? span_of(model->upstream_name) : SPAN_NONE,
        .max_output_tokens = budget_output_cap(budget, model, &call->facts, route == ROUTE_MESSAGES,
                                               model == call->requested_model),
        .thinking = budget->thinking,
        .abilities = model->abilities,
        .without = without,
        .past_is_edited = call->past_is_edited,
        .instructions = span_of(budget->instructions),
        .add_usage = streams && model->upstream->stream_usage,
        .add_stream = streams && !call->facts.stream,
        .counting = call->counting || call->compacts};
}

/* Lowers the shape's cap to what max_cost_usd still allows. */
static bool afford(const struct call *call, const struct model *model, struct request_shape *shape,
                   struct outgoing *terms, struct misfit *misfit) {
    struct exposure open[RACERS_MAX];
    for (size_t i = 0; i < call->racer_count; i++)
        open[i] = call->racers[i]->exposure;
    struct purse purse = {.limit_usd = call->budget.max_cost_usd,
                          .spent_usd = settle_spent_usd(call),
                          .open = open,
                          .open_count = call->racer_count,
                          .streams = terms->streams && !call->budget.accept};
    int64_t wanted = tighter_limit(
        tighter_limit(shape->max_output_tokens, budget_model_limit(model, &call->facts)),
        call->facts.max_output_tokens);
    /* The model may write more than is listed, so the money holds only if that cap is sent. */
    bool rests_on_list = model->output_limit_is_listed && wanted != NONE &&
                         shape->max_output_tokens == NONE && call->facts.max_output_tokens == NONE;
    /* Some list their whole context, which the prompt shares. Its estimate may be a quarter low. */
    int64_t room = model->context_tokens - terms->input_tokens - terms->input_tokens / 4;
    if (rests_on_list && room > 0 && wanted >= model->context_tokens)
        wanted = room;
    bool is_runs = call->run && run_call_limits_cost(call);
    if (is_runs && wanted == NONE) /* all that a run's money buys may be more than a model takes */
        wanted = RUN_UNCAPPED_TOKENS;
    struct purchase purchase = call_purchase(call, model);
    purchase.input_tokens = terms->input_tokens;
    purchase.choices = call->route == ROUTE_EMBEDDINGS ? 0 : call->facts.choices;
    purchase.cap = wanted;
    if (call->counting || cost_fit(&purse, &model->price, &purchase, &terms->exposure)) {
        if (purchase.cap != wanted || (rests_on_list && terms->exposure.output_usd > 0))
            shape->max_output_tokens = purchase.cap;
        return true;
    }
    misfit->code = is_runs ? CODE_RUN_BUDGET_EXCEEDED : CODE_COST_BUDGET_EXCEEDED;
    if (isnan(model->price.output))
        return FAIL(&misfit->why, "it has no %sprice, which %smax_cost_usd needs; give it one",
                    isnan(model->price.input) ? "" : "output ", is_runs ? "run." : "");
    if (is_runs)
        return FAIL(&misfit->why,
                    "its input alone costs about $%.6f, and run.max_cost_usd leaves this call "
                    "$%.6f; send less, or raise run.max_cost_usd",
                    terms->exposure.input_usd, purse.limit_usd);
    return FAIL(&misfit->why,
                "its input alone costs about $%.6f, which leaves no room for an answer within "
                "max_cost_usd ($%g); send less, or raise max_cost_usd",
                terms->exposure.input_usd, purse.limit_usd);
}

static void write_head(struct outgoing *outgoing, const struct call *call,
                       const struct target *target, size_t body_len) {
    const struct upstream *upstream = target->model->upstream;
    struct buf *head = &outgoing->head;
    bool for_messages = outgoing->route == ROUTE_MESSAGES;
    const char *path = call->compacts && target->candidate ? "/responses/compact"
                       : !call->counting                   ? route_paths[outgoing->route]
                       : for_messages                      ? "/messages/count_tokens"
                                                           : "/responses/input_tokens";
    buf_reserve(head, 512);
    fetch_add_request_line(head, upstream->replicas[target->replica], SPAN("POST"), span_of(path),
                           outgoing->route == call->route ? call->request->query : SPAN_NONE);
    upstream_headers_add_request(head, upstream, call->request->head, true, for_messages);
    /* Servers that compress a stream tend to hold its events back. */
    buf_add_text(head,
                 outgoing->streams ? "accept-encoding: identity\r\n" : "accept-encoding: gzip\r\n");
    buf_add_text(head, "content-length: ");
    buf_add_int(head, (int64_t)body_len);
    buf_add_text(head, "\r\n\r\n");
}

/* Takes `text`, which the body's parts may point into. No parts means that writing them failed. */
static struct outgoing *assemble(const struct call *call, const struct target *target,
                                 const struct outgoing *terms, const struct span *body,
                                 size_t count, struct buf *text) {
    struct outgoing *outgoing =
        count && !text->failed ? memory_noted(malloc(sizeof *outgoing + (count + 1) * sizeof *body))
                               : NULL;
    if (!outgoing) {
        buf_free(text);
        return NULL;
    }
    *outgoing = *terms;
    outgoing->head = buf_with_limit((size_t)call->config->limits.headers + MIB);
    outgoing->text = buf_take(text);
    outgoing->part_count = count + 1;
    size_t body_len = 0;
    for (size_t i = 0; i < count; i++)
        body_len += (outgoing->parts[i + 1] = body[i]).len;
    write_head(outgoing, call, target, body_len);
    outgoing->parts[0] = buf_span(&outgoing->head);
    if (!outgoing->head.failed)
        return outgoing;
    outgoing_free(outgoing);
    return NULL;
}

/* Gives a body that pacer wrote whole its hints and its ceiling on thinking, and returns the
 * EDIT_BITs. Sets its `failed` on failure. */
static unsigned edit_own(const struct call *call, const struct model *model, enum route route,
                         struct thinking ceiling, struct buf *body) {
    const struct jnode *json =
        body->failed ? NULL : jdoc_scan(&call->worker->translated_doc, buf_span(body));
    struct request_shape shape = {.kind = model->upstream->kind,
                                  .max_output_tokens = NONE,
                                  .thinking = ceiling,
                                  .abilities = model->abilities,
                                  .without = resend_without(call, model)};
    struct span parts[JEDIT_PARTS_MAX];
    struct jedit edit;
    jedit_init(&edit, buf_span(body), KIB);
    unsigned made = json ? hints_add(call, model, route, &shape, json, &edit) : 0;
    bool fits = json && request_edit(route, json, &(struct request_facts){0}, &shape, &edit, &made,
                                     &(struct error){0});
    size_t count = fits ? jedit_finish(&edit, parts) : 0;
    if (count && edit.count) {
        struct buf edited = buf_with_limit(body->len + KIB);
        for (size_t i = 0; i < count; i++)
            buf_add(&edited, parts[i]);
        buf_free(body);
        *body = edited;
    }
    body->failed |= count == 0;
    jedit_free(&edit);
    return made;
}

struct outgoing *outgoing_of_own(const struct call *call, const struct target *target,
                                 enum route route, struct buf *body) {
    unsigned made =
        edit_own(call, target->model, route, (struct thinking){EFFORT_NONE, NONE}, body);
    struct span whole = buf_span(body);
    struct outgoing terms = {
        .route = route, .input_tokens = estimate_tokens(estimate_text(whole)), .edits = made};
    return assemble(call, target, &terms, &whole, 1, body);
}

static struct outgoing *lack_memory(struct misfit *misfit) {
    misfit->code = CODE_OVERLOADED;
    error_format(&misfit->why, "pacer is out of memory");
    return NULL;
}

struct outgoing *outgoing_new(struct call *call, const struct target *target,
                              struct misfit *misfit) {
    const struct model *model = target->model;
    const struct jnode *json = call_request_json(call);
    enum route route = route_at(call, model->upstream);
    struct request_shape shape = shape_for(call, model, route);
    struct outgoing terms = {.route = route,
                             .streams = call->facts.stream || shape.add_stream,
                             .input_tokens = call->facts.input_tokens};
    if (!json)
        return lack_memory(misfit);
    if (!afford(call, model, &shape, &terms, misfit))
        return NULL;

    struct jedit edit;
    struct span parts[JEDIT_PARTS_MAX];
    bool translates = route != call->route;
    jedit_init(&edit, call->body,
               (translates ? 4 : 1) * call->body.len + 8 * shape.instructions.len + 64 * KIB);
    terms.edits = translates ? EDIT_BIT(EDIT_TRANSLATION)
                             : hints_add(call, model, route, &shape, json, &edit);
    terms.edits |= call->trace.degraded & DEGRADED_BIT(DEGRADED_WRAP_UP) ? EDIT_BIT(EDIT_TOOLS) : 0;
    if (translates
            ? !translate_request(json, &shape, &edit.text, &misfit->why)
            : !request_edit(route, json, &call->facts, &shape, &edit, &terms.edits, &misfit->why)) {
        misfit->code = CODE_INVALID_REQUEST;
        jedit_free(&edit);
        return NULL;
    }
    if (translates)
        terms.edits |= edit_own(call, model, route, shape.thinking, &edit.text);
    parts[0] = buf_span(&edit.text);
    size_t count = translates ? 1 : jedit_finish(&edit, parts);
    struct outgoing *outgoing = assemble(call, target, &terms, parts, count, &edit.text);
    return outgoing ? outgoing : lack_memory(misfit);
}
