#include "call/stages/pack.h"

#include <inttypes.h>
#include <stdlib.h>

/* Larger ones are packed off the loop. HTML is the slowest thing that items can hold. */
#define QUICK_ITEMS_BYTES (32 * KIB)
#define QUICK_BYTES (256 * KIB)
#define SUMMARY_BYTES (64 * KIB)

/* What a model's context leaves for input, once the answer is in. */
static int64_t room_in(const struct call *call, const struct model *model) {
    if (model->context_tokens == NONE)
        return INT32_MAX;
    int64_t output =
        tighter_limit(call->budget->max_output_tokens, call->request.facts.max_output_tokens);
    output = output == NONE ? model->context_tokens / 8 : output;
    return MAX(model->context_tokens - tighter_limit(output, model->max_output_tokens), 1);
}

/* Without a cap, it aims for the smallest context, so that any candidate can step in. */
static void list_caps(const struct call *call, struct pack_options *options) {
    const struct budget *budget = call->budget;
    for (size_t i = 0; i < budget->model_count; i++) {
        int64_t cap = tighter_limit(room_in(call, budget->models[i]), budget->max_input_tokens);
        size_t at = options->cap_count++;
        for (; at && options->caps[at - 1] > cap; at--)
            options->caps[at] = options->caps[at - 1];
        options->caps[at] = cap;
    }
    if (budget->max_input_tokens != NONE) {
        options->caps[0] = options->caps[options->cap_count - 1];
        options->cap_count = 1;
    }
}

static struct pack_options options_of(const struct call *call) {
    const struct context_settings *settings = &call->budget->context;
    struct pack_options options = {
        .api = call->api,
        .settings = *settings,
        .cuts_history = call->budget->on_oversize == OVERSIZE_PACK,
        .json_depth = (size_t)call->config->limits.json_depth,
        .transcript_limit =
            settings->summarize_with ? summary_transcript_limit(settings->summarize_with) : 0};
    list_caps(call, &options);
    return options;
}

/* The instructions are added to each attempt, so the request has that much less room. */
static void pack(struct packing *packing, struct span body, const struct jnode *json) {
    struct pack_options *options = &packing->options;
    packing->instructions_size = counter_text(&options->counter, packing->instructions);
    for (size_t i = 0; i < options->cap_count; i++)
        options->caps[i] = MAX(options->caps[i] - estimate_tokens(packing->instructions_size), 1);
    packing->verdict = pack_request(options, body, json, &packing->packed);
}

static void work(struct offload_task *offload) {
    struct packing *packing = CONTAINER_OF(offload, struct packing, offload);
    pack(packing, buf_span(&packing->copy), NULL);
    buf_free(&packing->copy);
}

static void discard(struct offload_task *offload) {
    struct packing *packing = CONTAINER_OF(offload, struct packing, offload);
    packed_free(&packing->packed);
    buf_free(&packing->copy);
    config_release(packing->config);
    free(packing);
}

static bool start(const struct call *call, const struct pack_options *options) {
    struct packing *packing = OWN(call, pack)->open = malloc(sizeof *packing);
    if (!packing)
        return false;
    size_t len = call->request.body.len;
    *packing = (struct packing){.offload = {.work = work, .discard = discard, .bytes = 3 * len},
                                .config = config_hold(call->config),
                                .options = *options,
                                .instructions = span_of(call->budget->instructions),
                                .copy = buf_with_limit(len)};
    size_t counted = 4 * len + packing->instructions.len; /* the body several times */
    if (len <= (call->request.facts.has_pacer_member ? QUICK_ITEMS_BYTES : QUICK_BYTES) &&
        counter_is_quick(&options->counter, counted)) {
        pack(packing, call->request.body, call_request_json(call));
        return packing->offload.done = true;
    }
    buf_add(&packing->copy, call->request.body);
    return !packing->copy.failed &&
           offload_start(&packing->offload, call->worker->loop, call->task);
}

static bool refuse_size(const struct call *call, int64_t tokens) {
    call_miss(call, BUDGET_INPUT_TOKENS);
    return call_fail(call, CODE_INPUT_TOO_LARGE,
                     "What must stay (the system prompt, the tools, the %s and required items) is "
                     "about %" PRId64 " tokens, over max_input_tokens (%" PRId64
                     ") of the workflow \"%.*s\". Send less, or raise max_input_tokens.",
                     call->budget->on_oversize == OVERSIZE_PACK ? "newest turn" : "history", tokens,
                     call->budget->max_input_tokens, SPAN_ARG(call->caller.workflow_name));
}

static bool refuse_for_room(const struct call *call) {
    return call_fail(call, CODE_OVERLOADED,
                     "pacer has no room to pack this request now. Try again, or raise "
                     "limits.held_bodies.");
}

/* Without a summary, or memory for one, the plain cut stands. */
static bool add_summary(struct packing *packing, struct span summary) {
    struct packed *packed = &packing->packed;
    if (summary.len == 0)
        return false;
    struct buf body = buf_with_limit(packed->body.len + 6 * summary.len + KIB);
    int64_t tokens =
        pack_add_summary(&packing->options, buf_span(&packed->body), packed->slot, summary, &body);
    bool is_added = !body.failed;
    if (is_added) {
        buf_free(&packed->body);
        packed->body = buf_take(&body);
        packed->facts.input_tokens += tokens;
        packed->facts.longest_input_tokens += tokens;
        packed->estimated_tokens += tokens;
        packed->trimmed_tokens = MAX(packed->trimmed_tokens - tokens, 0);
    }
    buf_free(&body);
    return is_added;
}

/* A request that is too large only for a context is left for each candidate to judge. */
static bool adopt(const struct call *call, struct packing *packing) {
    struct packed *packed = &packing->packed;
    bool is_changed = packed->body.len > 0;
    if (packing->verdict == PACK_INVALID)
        return call_fail(call, CODE_INVALID_REQUEST, "%s", packed->error.message);
    if (packing->verdict == PACK_NO_MEMORY ||
        (is_changed && !call_request_rewrite(call, &packed->body, packed->edits_past)))
        return refuse_for_room(call);
    count_adopt(call, packed->facts, packing->instructions_size, packed->estimated_tokens);
    int64_t most = call->counting ? NONE : call->budget->max_input_tokens;
    if (most != NONE && call->request.facts.input_tokens > most)
        return refuse_size(call, call->request.facts.input_tokens);
    OWN(call, pack)->trimmed_tokens = is_changed ? packed->trimmed_tokens : NONE;
    if (packed->dropped.len)
        OWN(call, pack)->dropped = arena_copy(call->arena, buf_span(&packed->dropped));
    return true;
}

static void end(const struct call *call) {
    if (!call->pack.open)
        return;
    if (call->pack.open->summary.loop)
        cache_release(call->worker->cache, &call->pack.open->summary);
    offload_release(&call->pack.open->offload);
    OWN(call, pack)->open = NULL;
}

static enum step finish(const struct call *call, bool succeeded) {
    end(call);
    return step_if(succeeded);
}

static enum step advance(const struct call *call, int64_t now, int64_t *due) {
    if (!count_input(call))
        return STEP_WAIT;
    if (!call->pack.open) {
        if (!call_may_pack(call))
            return STEP_NEXT;
        if (!call_budget_find_model(call))
            return STEP_FAILED;
        struct pack_options options = options_of(call);
        /* The counting routes have only the plain estimate so far. */
        if (!call_must_pack(call) && !call->counting &&
            call->request.facts.input_tokens <= options.caps[0])
            return STEP_NEXT;
        options.counter = count_counter(call);
        if (!start(call, &options))
            return finish(call, refuse_for_room(call));
    }
    struct packing *packing = call->pack.open;
    if (!packing->offload.done)
        return STEP_WAIT;
    if (packing->verdict == PACK_FITS && packing->packed.slot.tokens) {
        struct buf summary = buf_with_limit(SUMMARY_BYTES);
        if ((*due = summary_advance(call, now, &summary)))
            return STEP_WAIT;
        if (!add_summary(packing, span_trim(buf_span(&summary))) && !call->counting)
            OWN(call, pack)->lacks_summary = true;
        buf_free(&summary);
    }
    return finish(call, adopt(call, packing));
}

const struct call_stage pack_stage = {advance, UNTIL_FIRST_LIMIT, end};
