/* What a run needs to know of a call's request, and what it changes there. */
#include <math.h>

#include "call/maximum_use.h"
#include "call/stages/run.h"
#include "core/api/tool_use.h"
#include "core/policy/budget/budget.h"
#include "core/policy/budget/cost.h"
#include "core/policy/budget/run_limits.h"
#include "lib/base/text.h"
#include "services/runs/run_link.h"
#include "services/runtime/run_needs.h"

/* Of each end of a long result. Hashing more would hold up the other calls on this loop. */
#define HASHED_BYTES (64 * KIB)

static struct span tail_of(struct span text) {
    return span_after(text, text.len - MIN(text.len, HASHED_BYTES));
}

/* Keyed, so that a short result cannot be found by guessing. */
static uint64_t hash_of(const struct call *call, struct span name, const struct jnode *value) {
    struct span text = jnode_raw(value);
    const struct span fields[] = {
        call->caller.tenant,           call->run.id,
        span_head(name, KIB),          {(const char *)&text.len, sizeof text.len},
        span_head(text, HASHED_BYTES), tail_of(span_after(text, HASHED_BYTES))};
    struct digest digest;
    bool is_made =
        digest_keyed(commons_secret(call->state->commons), fields, COUNT(fields), &digest);
    return is_made ? digest_hash(&digest) : random_next(&call->worker->random);
}

/* As a part's `asked` holds it. */
struct asked {
    uint64_t id, call;
};
_Static_assert(sizeof(uint64_t) == RUN_HASH_BYTES, "a hash is stored whole");

static struct asked hash_call(const struct call *call, const struct tool_exchange *exchange) {
    return (struct asked){hash_of(call, SPAN("id"), exchange->id),
                          hash_of(call, jnode_raw(exchange->name), exchange->arguments)};
}

/* A model wrote it, so only what providers allow as a tool's name is kept. */
static bool is_tool_name(struct span name) {
    for (size_t i = 0; i < name.len; i++)
        if (!strchr("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.",
                    name.at[i]))
            return false;
    return name.len > 0 && name.len <= 128;
}

void run_request_add_asked(const struct call *call, const struct tool_exchange *exchange,
                           struct run_part *part) {
    struct asked asked = hash_call(call, exchange);
    struct span name = jnode_inner(exchange->name);
    size_t most = TOOL_EXCHANGES_MAX * sizeof asked;
    if (!part->asked.at) {
        part->asked.at = arena_alloc(call->arena, most);
        part->asked_tool = is_tool_name(name) ? arena_copy(call->arena, name) : SPAN_NONE;
    }
    if (!span_equal(part->asked_tool, name))
        part->asked_tool = SPAN_NONE;
    if (!part->asked.at || part->asked.len == most)
        return;
    memcpy((char *)part->asked.at + part->asked.len, &asked, sizeof asked);
    part->asked.len += sizeof asked;
}

/* Completes a call of which only the id is known, from the latest answer that had that id. */
static bool recall(const struct call *call, struct run *run, struct asked *asked,
                   struct span *name) {
    const char *found = NULL;
    run_lock(run);
    for (size_t i = run->log.count; !found && i-- > 0;) {
        const struct run_part *part = &run->log.entries[i].part;
        for (size_t at = 0; !found && at + sizeof *asked <= part->asked.len; at += sizeof *asked)
            if (memcmp(part->asked.at + at, &asked->id, sizeof asked->id) == 0)
                found = part->asked.at + at;
        if (found) {
            memcpy(asked, found, sizeof *asked);
            *name = arena_copy(call->arena, part->asked_tool);
        }
    }
    run_unlock(run);
    return found != NULL;
}

bool run_request_needs_log(const struct call *call) {
    struct tool_turn turn;
    tool_use_read(call->api == API_RESPONSES ? call_request_json(call) : NULL, &turn);
    return turn.exchange_count && !turn.exchanges[turn.exchange_count - 1].name;
}

static void describe_tools(const struct call *call, struct run *run, struct run_part *part) {
    struct tool_turn turn;
    uint64_t hashes[TOOL_EXCHANGES_MAX];
    size_t count = 0;
    struct span shared = SPAN_NONE;
    tool_use_read(call_request_json(call), &turn);
    for (size_t i = 0; i < turn.exchange_count; i++) {
        const struct tool_exchange *exchange = &turn.exchanges[i];
        struct asked asked = hash_call(call, exchange);
        struct span name = jnode_inner(exchange->name);
        if (!exchange->name && !recall(call, run, &asked, &name))
            continue;
        shared = count == 0 || span_equal(shared, name) ? name : SPAN_NONE;
        hashes[count++] = asked.call ^ hash_of(call, SPAN("result"), exchange->result);
    }
    if (count == 0)
        return;
    part->exchanges =
        arena_copy(call->arena, (struct span){(const char *)hashes, count * sizeof *hashes});
    part->tool = is_tool_name(shared) ? arena_copy(call->arena, shared) : SPAN_NONE;
}

static void cover_budget(const struct call *call, struct run_part *part, struct run_ask *ask) {
    const struct budget *budget = call->budget;
    const struct model *named = call_named_model(call);
    struct terms terms = call_terms(call);
    run_needs_cover(&terms, budget->model_count ? budget->models : &named,
                    budget->model_count ? budget->model_count : named != NULL,
                    maximum_use_of_subrequests(call).cost, part, ask);
}

/* A classifier runs only after the run has let the call in, so any of its verdicts may follow. */
static void describe_needs(const struct call *call, struct run_part *part, struct run_ask *ask) {
    ask->least_usd = ask->needed_usd = part->cost_usd = NAN;
    part->duration_us = 0;
    if (!call_needs_difficulty(call)) {
        cover_budget(call, part, ask);
        return;
    }
    for (int level = 0; level < LEVEL_COUNT; level++) {
        call_budget_choose(call, span_of(level_names[level]));
        cover_budget(call, part, ask);
    }
    call_budget_choose(call, SPAN_NONE);
}

void run_request_describe(const struct call *call, struct run *run, struct run_part *part,
                          struct run_ask *ask) {
    const struct caller *caller = &call->caller;
    struct buf owner = buf_with_limit(RUN_RECORD_MAX);
    run_link_encode_owner(call->caller.workflow, caller->workflow_name, caller->tier, caller->user,
                          &owner);
    part->owner = arena_copy(call->arena, buf_span(&owner));
    call->arena->failed |= owner.failed;
    buf_free(&owner);
    if (!call_generates(call))
        part->flags |= PART_EMBEDS;
    else
        describe_tools(call, run, part);
    ask->workflow = caller->workflow_name;
    describe_needs(call, part, ask);
}

/* The cache and the packer then see the request as the model will. */
static bool adopt(const struct call *call, struct jedit *edit, bool edits_past) {
    struct span parts[JEDIT_PARTS_MAX];
    struct buf body = buf_with_limit(call->request.body.len + KIB);
    size_t count = jedit_finish(edit, parts);
    for (size_t i = 0; i < count; i++)
        buf_add(&body, parts[i]);
    const struct jnode *json =
        count && call_request_rewrite(call, &body, edits_past) ? call_request_json(call) : NULL;
    buf_free(&body);
    struct request_facts facts;
    if (!json ||
        !request_read(call->api, json, &facts, &(struct request_names){0}, &(struct error){0}))
        return false;
    call_request_set_facts(call, &facts);
    return true;
}

/* Frees the edit. */
static bool apply(const struct call *call, const struct jnode *json, struct jedit *edit,
                  bool edits_past) {
    bool has_room = json && ((!edit->count && !edit->text.failed) || adopt(call, edit, edits_past));
    jedit_free(edit);
    return has_room || call_fail(call, CODE_OVERLOADED,
                                 "pacer has no room to edit this request now. Try again, or raise "
                                 "limits.held_bodies.");
}

static size_t add_name(struct span *names, size_t count, size_t most, struct span name) {
    for (size_t i = 0; i < count; i++)
        if (span_equal(names[i], name))
            return count;
    if (name.len && count < most)
        names[count++] = name;
    return count;
}

bool run_request_wrap_up(const struct call *call, struct run *run) {
    const struct jnode *json = call_request_json(call);
    struct span used[4 * TOOL_EXCHANGES_MAX];
    struct tool_turn turn;
    struct jedit edit;
    size_t count = 0;
    tool_use_read(json, &turn);
    for (size_t i = 0; i < turn.exchange_count; i++)
        count = add_name(used, count, COUNT(used), jnode_inner(turn.exchanges[i].name));
    jedit_init(&edit, call->request.body, call->request.body.len + KIB);
    run_lock(run);
    for (size_t i = 0; i < run->log.count; i++)
        count = add_name(used, count, COUNT(used), run->log.entries[i].part.tool);
    bool edits_past = tool_use_wrap_up(call->api, json, used, count, &edit);
    run_unlock(run);
    return apply(call, json, &edit, edits_past);
}

bool run_request_withdraw(const struct call *call, const struct span *names, size_t count,
                          bool *insists) {
    const struct jnode *json = call_request_json(call);
    struct jedit edit;
    jedit_init(&edit, call->request.body, call->request.body.len + KIB);
    if (tool_use_withdraw(json, names, count, &edit))
        return apply(call, json, &edit, true);
    jedit_free(&edit);
    *insists = true;
    return call_fail(
        call, CODE_RUN_BUDGET_EXCEEDED,
        "The request insists on a tool that has failed run.max_tool_failures times in "
        "the run \"%.*s\" (withdrawn: \"%.*s\"%s). Change the tool choice, or raise the limit.",
        SPAN_ARG(call->run.id), SPAN_ARG(names[0]), count > 1 ? " and more" : "");
}
