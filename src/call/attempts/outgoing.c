#include "call/attempts/outgoing.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "call/attempts/hints.h"
#include "call/stages/run.h"
#include "core/policy/budget/budget.h"
#include "core/tokens/estimate.h"
#include "lib/base/memory.h"

void outgoing_free(struct outgoing *outgoing) {
    if (!outgoing)
        return;
    buf_free(&outgoing->head);
    buf_free(&outgoing->text);
    free(outgoing);
}

static struct request_shape shape_for(const struct call *call, const struct model *model,
                                      enum api api) {
    const struct budget *budget = &call->budget;
    unsigned without = resend_without(call, model);
    bool streams =
        call->request.facts.stream || (call->streams && !(without & EDIT_BIT(EDIT_STREAM)));
    return (struct request_shape){.kind = model->upstream->kind,
                                  .model = model->name ? span_of(model->upstream_name) : SPAN_NONE,
                                  .max_output_tokens = budget_output_cap(
                                      budget, model, &call->request.facts, api == API_MESSAGES,
                                      model == call->rules.requested_model),
                                  .thinking = budget->thinking,
                                  .abilities = model->abilities,
                                  .without = without,
                                  .past_is_edited = call->request.past_is_edited,
                                  .instructions = span_of(budget->instructions),
                                  .add_usage = streams && model->upstream->stream_usage,
                                  .add_stream = streams && !call->request.facts.stream,
                                  .counting = call->counting || call->compacts};
}

/* Lowers the shape's cap to what max_cost_usd still allows. */
static bool afford(const struct call *call, const struct model *model, struct request_shape *shape,
                   struct outgoing *draft, struct ineligible *ineligible) {
    const struct dispatch *d = &call->attempts.dispatch;
    struct max_cost open[OPEN_ATTEMPTS_MAX];
    for (size_t i = 0; i < d->open_count; i++)
        open[i] = ((const struct attempt *)d->open[i].attempt)->max_cost;
    struct remaining_cost remaining = {.limit_usd = call->budget.max_cost_usd,
                                       .spent_usd = records_spent_usd(call),
                                       .open = open,
                                       .open_count = d->open_count,
                                       .streams = draft->streams && !call->budget.accept};
    int64_t wanted = tighter_limit(
        tighter_limit(shape->max_output_tokens, budget_model_limit(model, &call->request.facts)),
        call->request.facts.max_output_tokens);
    /* The model may write more than is listed, so the money holds only if that cap is sent. */
    bool rests_on_list = model->output_limit_is_listed && wanted != NONE &&
                         shape->max_output_tokens == NONE &&
                         call->request.facts.max_output_tokens == NONE;
    /* Some list their whole context, which the prompt shares. Its estimate may be a quarter low. */
    int64_t room = model->context_tokens - draft->input_tokens - draft->input_tokens / 4;
    if (rests_on_list && room > 0 && wanted >= model->context_tokens)
        wanted = room;
    bool is_runs = call->rules.run_limits_cost;
    if (is_runs && wanted == NONE) /* all that a run's money buys may be more than a model takes */
        wanted = RUN_UNCAPPED_TOKENS;
    struct purchase purchase = call_purchase(call, model);
    purchase.input_tokens = draft->input_tokens;
    purchase.choices = !call_generates(call) ? 0 : call->request.facts.choices;
    purchase.cap = wanted;
    if (call->counting || cost_fit(&remaining, &model->price, &purchase, &draft->max_cost)) {
        if (purchase.cap != wanted || (rests_on_list && draft->max_cost.output_usd > 0))
            shape->max_output_tokens = purchase.cap;
        return true;
    }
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
    const char *path = call->compacts && target->candidate ? "/responses/compact"
                       : !call->counting                   ? api_paths[outgoing->api]
                       : outgoing->api == API_MESSAGES     ? "/messages/count_tokens"
                                                           : "/responses/input_tokens";
    struct upstream_request request = {
        target->model->upstream, target->replica, .api = outgoing->api, .method = SPAN("POST"),
        .path = span_of(path), .query = outgoing->api == call->api ? call->http->query : SPAN_NONE,
        .caller = call->http->head, .is_json = true,
        /* Servers that compress a stream tend to hold its events back. */
        .headers =
            outgoing->streams ? "accept-encoding: identity\r\n" : "accept-encoding: gzip\r\n",
        .body = outgoing->parts + 1, .part_count = outgoing->part_count - 1};
    provider_write_head(&outgoing->head, &request);
}

/* Takes `text`, which the body's parts may point into. No parts means that writing them failed. */
static struct outgoing *assemble(const struct call *call, const struct target *target,
                                 const struct outgoing *draft, const struct span *body,
                                 size_t count, struct buf *text) {
    struct outgoing *outgoing =
        count && !text->failed ? memory_noted(malloc(sizeof *outgoing + (count + 1) * sizeof *body))
                               : NULL;
    if (!outgoing) {
        buf_free(text);
        return NULL;
    }
    *outgoing = *draft;
    outgoing->head = buf_with_limit((size_t)call->config->limits.headers + MIB);
    outgoing->text = buf_take(text);
    outgoing->part_count = count + 1;
    memcpy(outgoing->parts + 1, body, count * sizeof *body);
    write_head(outgoing, call, target);
    outgoing->parts[0] = buf_span(&outgoing->head);
    if (!outgoing->head.failed)
        return outgoing;
    outgoing_free(outgoing);
    return NULL;
}

/* Gives a body that pacer wrote whole its hints and its ceiling on thinking, and returns the
 * EDIT_BITs. Sets its `failed` on failure. */
static unsigned edit_own(const struct call *call, const struct model *model, enum api api,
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
    unsigned made = json ? hints_add(call, model, api, &shape, json, &edit) : 0;
    bool fits = json && request_edit(api, json, &(struct request_facts){0}, &shape, &edit, &made,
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

struct outgoing *outgoing_of_own(const struct call *call, const struct target *target, enum api api,
                                 struct buf *body) {
    unsigned made = edit_own(call, target->model, api, (struct thinking){EFFORT_NONE, NONE}, body);
    struct span whole = buf_span(body);
    struct outgoing draft = {
        .api = api, .input_tokens = estimate_tokens(estimate_text(whole)), .edits = made};
    return assemble(call, target, &draft, &whole, 1, body);
}

static struct outgoing *lack_memory(struct ineligible *ineligible) {
    ineligible->code = CODE_OVERLOADED;
    error_format(&ineligible->why, "pacer is out of memory");
    return NULL;
}

struct outgoing *outgoing_new(const struct call *call, const struct target *target,
                              struct ineligible *ineligible) {
    const struct model *model = target->model;
    const struct jnode *json = call_request_json(call);
    enum api api = provider_of(model->upstream)->api_for(model->upstream, call->api);
    struct request_shape shape = shape_for(call, model, api);
    struct outgoing draft = {.api = api,
                             .streams = call->request.facts.stream || shape.add_stream,
                             .input_tokens = call->request.facts.input_tokens};
    if (!json)
        return lack_memory(ineligible);
    if (!afford(call, model, &shape, &draft, ineligible))
        return NULL;

    struct jedit edit;
    struct span parts[JEDIT_PARTS_MAX];
    bool translates = api != call->api;
    jedit_init(&edit, call->request.body,
               (translates ? 4 : 1) * call->request.body.len + 8 * shape.instructions.len +
                   64 * KIB);
    draft.edits =
        translates ? EDIT_BIT(EDIT_TRANSLATION) : hints_add(call, model, api, &shape, json, &edit);
    draft.edits |= call->run.wraps_up ? EDIT_BIT(EDIT_TOOLS) : 0;
    if (translates
            ? !codec_translate_request(call->api, api, json, &shape, &edit.text, &ineligible->why)
            : !request_edit(api, json, &call->request.facts, &shape, &edit, &draft.edits,
                            &ineligible->why)) {
        ineligible->code = CODE_INVALID_REQUEST;
        jedit_free(&edit);
        return NULL;
    }
    if (translates)
        draft.edits |= edit_own(call, model, api, shape.thinking, &edit.text);
    parts[0] = buf_span(&edit.text);
    size_t count = translates ? 1 : jedit_finish(&edit, parts);
    struct outgoing *outgoing = assemble(call, target, &draft, parts, count, &edit.text);
    return outgoing ? outgoing : lack_memory(ineligible);
}
