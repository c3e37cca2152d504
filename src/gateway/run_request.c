/* What a run needs to know of a call's request, and what it changes there. */
#include <math.h>

#include "base/text.h"
#include "dialect/tool_use.h"
#include "gateway/run_call.h"
#include "gateway/run_link.h"
#include "policy/cost.h"
#include "policy/run_limits.h"

/* Of each end of a long result. Hashing more would hold up the other calls on this loop. */
#define HASHED_BYTES (64 * KIB)
/* Guesses, from which money is set aside for a classifier and a summarizer. */
enum { ERRAND_PROMPT_TOKENS = 200, VERDICT_TOKENS = 16, SUMMARY_TOKENS = 2048 };

static struct span tail_of(struct span text) {
    return span_after(text, text.len - MIN(text.len, HASHED_BYTES));
}

/* Keyed, so that a short result cannot be found by guessing. */
static bool hash_exchange(const struct call *call, const struct tool_exchange *exchange,
                          char *out) {
    struct span arguments = jnode_raw(exchange->arguments), result = jnode_raw(exchange->result);
    const size_t lengths[] = {arguments.len, result.len};
    const struct span fields[] = {call->trace.tenant,
                                  call->trace.run,
                                  {(const char *)lengths, sizeof lengths},
                                  span_head(jnode_raw(exchange->name), KIB),
                                  span_head(arguments, HASHED_BYTES),
                                  tail_of(span_after(arguments, HASHED_BYTES)),
                                  span_head(result, HASHED_BYTES),
                                  tail_of(span_after(result, HASHED_BYTES))};
    struct digest digest;
    if (!digest_keyed(commons_secret(call->state->commons), fields, COUNT(fields), &digest))
        return false;
    memcpy(out, digest.bytes, RUN_HASH_BYTES);
    return true;
}

/* A model wrote it, so only what providers allow as a tool's name is kept. */
static bool is_tool_name(struct span name) {
    for (size_t i = 0; i < name.len; i++)
        if (!strchr("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.",
                    name.at[i]))
            return false;
    return name.len > 0 && name.len <= 128;
}

static void describe_tools(struct call *call, struct run_part *part) {
    struct tool_exchange found[TOOL_EXCHANGES_MAX];
    char hashes[TOOL_EXCHANGES_MAX * RUN_HASH_BYTES];
    size_t count = tool_use_latest(call_request_json(call), found), len = 0;
    if (count == 0)
        return;
    struct span name = jnode_inner(found[0].name);
    for (size_t i = 0; i < count; i++) {
        len += hash_exchange(call, &found[i], hashes + len) ? RUN_HASH_BYTES : 0;
        name = span_equal(name, jnode_inner(found[i].name)) ? name : SPAN_NONE;
    }
    part->exchanges = arena_copy(&call->arena, (struct span){hashes, len});
    part->tool = is_tool_name(name) ? arena_copy(&call->arena, name) : SPAN_NONE;
}

static double cost_with(const struct model *model, int64_t input, int64_t output) {
    struct usage usage = USAGE_UNKNOWN;
    usage.input = input;
    usage.output = output;
    return cost_of_usage(&model->price, &usage);
}

static double answer_cost(const struct call *call, const struct model *model, int64_t input,
                          int64_t cap) {
    int64_t choices = call->route == ROUTE_EMBEDDINGS ? 0 : MIN(call->facts.choices, INT32_MAX);
    return cost_with(model, input + (int64_t)span_of(call->budget.instructions).len / 3,
                     MIN(cap, INT32_MAX) * choices);
}

static double errand_cost(const struct call *call, const struct model *model, int64_t output) {
    int64_t input = call->facts.input_tokens + ERRAND_PROMPT_TOKENS;
    return model ? fmax(cost_with(model, input, output), 0) : 0;
}

/* Widens the figures, so that they hold under the call's present terms too. */
static void cover_terms(const struct call *call, double errands_usd, struct run_part *part,
                        struct run_ask *ask) {
    const struct budget *budget = &call->budget;
    const struct model *requested = config_model(call->config, call->requested_name);
    const struct model *const *models = budget->model_count ? budget->models : &requested;
    int64_t input = call->facts.input_tokens,
            packed = tighter_limit(input, budget->max_input_tokens);
    double least = NAN, most = 0; /* fmin and fmax pass over a model without a price */
    for (size_t i = 0; i < MAX(budget->model_count, (size_t)1) && models[i]; i++) {
        int64_t cap = tighter_limit(budget->max_output_tokens, call->facts.max_output_tokens);
        cap = tighter_limit(cap, models[i]->max_output_tokens);
        least = fmin(least,
                     answer_cost(call, models[i], packed, tighter_limit(cap, COST_USEFUL_TOKENS)));
        most = fmax(most,
                    answer_cost(call, models[i], input, cap == NONE ? RUN_UNCAPPED_TOKENS : cap));
    }
    most += errands_usd + errand_cost(call, budget->context.summarize_with, SUMMARY_TOKENS);
    ask->least_usd = fmin(ask->least_usd, isnan(least) ? 0 : least);
    ask->needed_usd = fmax(ask->needed_usd, fmin(most, budget->max_cost_usd));
    /* Enough for a retry or a race. */
    part->cost_usd = fmax(part->cost_usd, fmin(2 * most, budget->max_cost_usd));
    part->duration_us = MAX(part->duration_us, budget->max_total_ms * 1000 - part->app_us);
}

/* A classifier runs only after the run has let the call in, so any of its verdicts may follow. */
static void describe_needs(struct call *call, struct run_part *part, struct run_ask *ask) {
    ask->least_usd = ask->needed_usd = part->cost_usd = NAN;
    part->duration_us = 0;
    if (!terms_need_difficulty(call)) {
        cover_terms(call, 0, part, ask);
        return;
    }
    double verdict_usd = errand_cost(call, call->budget.classify.model, VERDICT_TOKENS);
    for (int level = 0; level < LEVEL_COUNT; level++) {
        call->trace.difficulty = span_of(level_names[level]);
        terms_choose(call);
        cover_terms(call, verdict_usd, part, ask);
    }
    call->trace.difficulty = SPAN_NONE;
    terms_choose(call);
}

void run_request_describe(struct call *call, struct run_part *part, struct run_ask *ask) {
    const struct trace *trace = &call->trace;
    struct buf owner = buf_with_limit(RUN_RECORD_MAX);
    run_link_encode_owner(call->workflow, trace->workflow, trace->tier, trace->user, &owner);
    part->owner = arena_copy(&call->arena, buf_span(&owner));
    call->arena.failed |= owner.failed;
    buf_free(&owner);
    if (call->route == ROUTE_EMBEDDINGS)
        part->flags |= PART_EMBEDS;
    else
        describe_tools(call, part);
    describe_needs(call, part, ask);
}

/* The cache and the packer then see the request as the model will. */
static bool adopt(struct call *call, struct jedit *edit) {
    struct span parts[JEDIT_PARTS_MAX];
    struct buf body = buf_with_limit(call->body.len + KIB);
    size_t count = jedit_finish(edit, parts);
    for (size_t i = 0; i < count; i++)
        buf_add(&body, parts[i]);
    bool is_replaced = count && !body.failed && http_exchange_replace_body(call->exchange, &body);
    buf_free(&body);
    if (!is_replaced)
        return false;
    call->body = call->request->body;
    call->worker->request_doc_owner = 0;
    const struct jnode *json = call_request_json(call);
    struct request_names names;
    struct error error;
    return json && request_read(call->route, json, &call->facts, &names, &error);
}

bool run_request_take_tools(struct call *call, const struct span *names, size_t count) {
    const struct jnode *json = call_request_json(call);
    struct jedit edit;
    jedit_init(&edit, call->body, call->body.len + KIB);
    bool may_go = !count || tool_use_withdraw(json, names, count, &edit);
    if (!count)
        tool_use_turn_off(call->route, json, &edit);
    bool has_room = json && (!may_go || (!edit.count && !edit.text.failed) || adopt(call, &edit));
    jedit_free(&edit);
    if (!has_room)
        return call_fail(call, CODE_OVERLOADED,
                         "pacer has no room to edit this request now. Try again, or raise "
                         "limits.held_bodies.");
    if (may_go)
        return true;
    call->trace.run_limit = span_of(run_limit_names[RUN_LIMIT_TOOL]);
    return call_fail(
        call, CODE_RUN_BUDGET_EXCEEDED,
        "The request insists on a tool that has failed run.max_tool_failures times in "
        "the run \"%.*s\" (withdrawn: \"%.*s\"%s). Change the tool choice, or raise the limit.",
        SPAN_ARG(call->trace.run), SPAN_ARG(names[0]), count > 1 ? " and more" : "");
}
