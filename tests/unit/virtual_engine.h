/* virtual_engine.h: runs calls through a scheduler to simulated engines, in virtual time. */
#pragma once
#include <stdlib.h>

#include "app/sim/rate_limit.h"
#include "core/engine/engine.h"
#include "core/policy/scheduler/queue_timeout.h"

enum { VIRTUAL_CALLS_MAX = 16384, VIRTUAL_REPLICAS_MAX = 2, VIRTUAL_NODES = 3 };
#define EPOCH (1000 * NS_PER_S)
#define FREEZE_EVERY (12 * NS_PER_S)

struct virtual_call {
    struct queue_entry entry;
    struct sequence sequence;
    struct heap_node event;
    enum { ARRIVES, GIVES_UP, REACHES_ENGINE, RUNS, ENDED } next;
    int64_t arrives_at, output_tokens, first_token_at, ended_at;
    size_t node;                      /* that it enters through */
    int64_t input_tokens, granted_at; /* the second of its first attempt */
    bool refused, throttled, first_token_told;
    bool is_bulk;  /* whatever its class */
    int64_t delay; /* more, on its way to the engine */
    bool is_whole; /* its client sees nothing before the end */
};

struct world {
    struct scheduler scheduler, more_gates[VIRTUAL_NODES - 1];
    void (*beat)(void); /* for a cluster: lets the gates confer */
    struct engine engines[VIRTUAL_REPLICAS_MAX];
    struct rate_limit provider;
    struct budget chat;
    int64_t delay, now;
    int64_t handshake;    /* more delay, for the three calls in four that need a new connection */
    int64_t freeze;       /* how long the engines say nothing, once in FREEZE_EVERY */
    int64_t stutter;      /* unless 0, they catch up this often meanwhile */
    bool gateway_freezes; /* with them */
    bool can_continue, tells_kv, tells_slots; /* the engines */
    bool ends_with_chat;
    int64_t ends_at; /* unless 0 */
    int64_t told_at;
    int64_t lag;                 /* a first token is told with a time so much in the past */
    double wasted_ms, useful_ms; /* of the engines' time for tokens */
    struct heap_node *events;
    struct virtual_call calls[VIRTUAL_CALLS_MAX];
    size_t count, ended, bulk_count, bulk_ended;
    struct virtual_call *news[VIRTUAL_CALLS_MAX];
    size_t news_count;
};

static struct world *world;

static struct scheduler *scheduler_at(size_t node) {
    return node ? &world->more_gates[node - 1] : &world->scheduler;
}

static void on_virtual_token(struct sequence *sequence) {
    struct virtual_call *call = CONTAINER_OF(sequence, struct virtual_call, sequence);
    if (sequence->produced == 1) {
        call->entry.paced_from = world->now;
        call->first_token_at = call->first_token_at ? call->first_token_at : world->now;
        call->entry.preemption = world->can_continue ? PREEMPTION_CONTINUE
                                 : call->is_whole    ? PREEMPTION_RESTART
                                                     : PREEMPTION_NEVER;
    }
    call->entry.tokens = sequence->produced - 1;
    call->entry.last_token_at = world->now;
    if (sequence->produced == 1 || sequence->produced == sequence->output_tokens)
        world->news[world->news_count++] = call;
}

static void world_begin(struct engine_options options, size_t replicas, int64_t concurrency) {
    world = calloc(1, sizeof *world);
    INVARIANT(world && scheduler_init(&world->scheduler, replicas));
    scheduler_configure(&world->scheduler, concurrency, NONE, NONE);
    options.prefix_cache_tokens = 0;
    for (size_t i = 0; i < replicas; i++)
        INVARIANT(engine_init(&world->engines[i], &options, on_virtual_token));
    world->provider = rate_limit_of(NONE, NONE);
    world->can_continue = world->tells_kv = true;
    world->chat = (struct budget){
        .max_ttft_ms = 1000, .max_tpot_ms = 50, .max_total_ms = 600000, .class = CLASS_INTERACTIVE};
    world->now = EPOCH;
}

static void world_end(void) {
    for (size_t i = 0; i < world->scheduler.replica_count; i++)
        engine_free(&world->engines[i]);
    for (size_t node = 0; node < VIRTUAL_NODES; node++)
        scheduler_free(scheduler_at(node));
    free(world);
}

static void expect(struct virtual_call *call, int next, int64_t at) {
    if (call->event.key)
        heap_remove(&world->events, &call->event);
    call->next = next;
    call->event.key = at == NEVER ? 0 : at;
    if (call->event.key)
        heap_insert(&world->events, &call->event);
}

static struct virtual_call *world_add(enum call_class class, double at_s, int64_t input,
                                      int64_t output) {
    INVARIANT(world->count < VIRTUAL_CALLS_MAX);
    struct virtual_call *call = &world->calls[world->count++];
    bool is_chat = class != CLASS_BACKGROUND;
    call->arrives_at = EPOCH + (int64_t)(at_s * NS_PER_S);
    call->output_tokens = call->entry.output_cap = output;
    call->entry.class = class;
    call->entry.tenant = is_chat;
    call->entry.weight = 1;
    call->entry.deadline = clock_after_ms(call->arrives_at, world->chat.max_total_ms);
    call->input_tokens = call->entry.input_tokens = input;
    call->is_bulk = !is_chat;
    call->entry.preemption = PREEMPTION_RESTART;
    call->entry.ttft_target = is_chat ? world->chat.max_ttft_ms * NS_PER_MS : NONE;
    call->entry.tpot_target =
        is_chat && world->chat.max_tpot_ms != NONE ? world->chat.max_tpot_ms * NS_PER_MS : NONE;
    call->entry.streams = true;
    call->entry.fails_late = world->chat.on_late == LATE_FAIL;
    call->entry.replicas = UINT64_MAX;
    expect(call, ARRIVES, call->arrives_at);
    return call;
}

static void finish(struct virtual_call *call, struct queue_entry_end end) {
    scheduler_leave(scheduler_at(call->node), &call->entry, &end, world->now);
    expect(call, ENDED, NEVER);
    call->ended_at = world->now;
    world->ended++;
    world->bulk_ended += call->is_bulk;
}

static void send_out(struct virtual_call *call) {
    call->granted_at = call->granted_at ? call->granted_at : world->now;
    int64_t handshake = (call - world->calls) % 4 ? world->handshake : 0;
    expect(call, REACHES_ENGINE, world->now + world->delay + handshake + call->delay);
}

static void arrive(struct virtual_call *call) {
    struct queue_entry *entry = &call->entry;
    if (scheduler_try(scheduler_at(call->node), entry, world->now)) {
        send_out(call);
        return;
    }
    INVARIANT(scheduler_enqueue(scheduler_at(call->node), entry, world->now));
    struct forecast forecast = scheduler_forecast(scheduler_at(call->node), entry, world->now);
    struct queue_timeout queue_timeout =
        queue_timeout_of(&world->chat, true, call->arrives_at, &forecast, world->now);
    /* As in a gateway, the scheduler decides once before the call can give up. */
    expect(call, GIVES_UP, call->is_bulk ? NEVER : MAX(queue_timeout.give_up_at, world->now + 1));
}

static void reach_engine(struct virtual_call *call) {
    struct queue_entry *entry = &call->entry;
    struct rate_verdict verdict =
        rate_limit_take(&world->provider, entry->input_tokens + call->output_tokens, world->now);
    const struct rate_bucket *tokens = &world->provider.tokens;
    struct reported_rates rates = {{NONE, tokens->per_minute},
                                   {NONE, tokens->per_minute - (int64_t)tokens->used}};
    rate_meter_learn(&scheduler_at(call->node)->meter, entry, &rates, world->now);
    if ((call->throttled = verdict.exceeded != NULL)) {
        finish(call, (struct queue_entry_end){.throttled = true,
                                              .retry_after_ms = verdict.retry_after_ms});
        return;
    }
    call->sequence = (struct sequence){.arrived_at = world->now,
                                       .prompt_tokens = entry->input_tokens,
                                       .output_tokens = call->output_tokens - entry->continues_from,
                                       .streams = 1};
    engine_add(&world->engines[entry->replica], &call->sequence);
    expect(call, RUNS, NEVER);
}

/* The time of the engine that its own tokens have taken. */
static double work_ms(const struct virtual_call *call, int64_t prompt, int64_t output) {
    const struct engine_options *o = &world->engines[0].options;
    double context = (double)call->input_tokens + (double)output / 2;
    return o->prompt_token_ms * (double)prompt +
           (o->stream_ms + o->context_token_ms * context) * (double)output;
}

/* As a call does: it closes its connection, and queues again. */
static void preempt(struct virtual_call *call) {
    struct queue_entry *entry = &call->entry;
    struct sequence *sequence = &call->sequence;
    bool has_begun = call->next == RUNS && sequence->admitted_before;
    int64_t produced = has_begun ? sequence->produced : 0,
            kept = world->can_continue ? produced : 0;
    if (has_begun)
        world->wasted_ms +=
            work_ms(call, entry->input_tokens + kept - (produced ? 0 : sequence->to_prefill),
                    produced - kept);
    engine_remove(&world->engines[entry->replica], sequence);
    scheduler_leave(scheduler_at(call->node), entry,
                    &(struct queue_entry_end){.retry_after_ms = NONE}, world->now);
    entry->preemptions++;
    entry->continues_from += kept;
    entry->input_tokens += kept;
    entry->output_cap -= entry->output_cap == NONE ? 0 : kept;
    entry->is_preempted = call->first_token_told = false;
    entry->paced_from = entry->tokens = entry->produced = 0;
    *sequence = (struct sequence){0};
    arrive(call);
}

static void tell_facts(void) {
    if (world->now < clock_after_ms(world->told_at, 1000))
        return;
    world->told_at = world->now;
    for (size_t i = 0; i < world->scheduler.replica_count; i++) {
        const struct engine *e = &world->engines[i];
        struct engine_facts facts = {world->tells_slots ? e->options.max_batch : NONE, NONE, NONE,
                                     NONE, NONE};
        if (world->tells_kv)
            facts = (struct engine_facts){facts.slots, e->options.kv_tokens, e->metrics.running,
                                          e->metrics.waiting, e->metrics.kv_usage};
        for (size_t node = 0; node < (world->beat ? VIRTUAL_NODES : 1); node++)
            scheduler_note_engine(scheduler_at(node), i, &facts, world->now);
    }
}

static void take_news(void) {
    for (size_t i = 0; i < world->news_count; i++) {
        struct virtual_call *call = world->news[i];
        if (call->entry.streams && !call->first_token_told)
            scheduler_first_token(scheduler_at(call->node), &call->entry, world->now - world->lag);
        call->first_token_told = true;
        if (call->sequence.produced < call->sequence.output_tokens || call->next == ENDED)
            continue;
        finish(call, (struct queue_entry_end){.input_tokens = call->entry.input_tokens,
                                              .output_tokens = call->sequence.produced,
                                              .completed = true,
                                              .retry_after_ms = NONE});
    }
    world->news_count = 0;
}

static int64_t thawed(int64_t at) {
    int64_t into = (at - EPOCH) % FREEZE_EVERY;
    if (at == NEVER || into >= world->freeze)
        return at;
    return at + (world->stutter ? world->stutter - 1 - (into + world->stutter - 1) % world->stutter
                                : world->freeze - into);
}

static void let_decide(struct scheduler *scheduler) {
    struct queue_entry *entry;
    while ((entry = scheduler_next(scheduler, world->now)))
        send_out(CONTAINER_OF(entry, struct virtual_call, entry));
    while ((entry = scheduler_next_preempted(scheduler, world->now)))
        preempt(CONTAINER_OF(entry, struct virtual_call, entry));
}

/* Notes the work that was done, and ends the calls that are left. */
static void wind_up(void) {
    for (size_t i = 0; i < world->count; i++) {
        struct virtual_call *call = &world->calls[i];
        int64_t produced = call->entry.continues_from + call->sequence.produced;
        if (call->is_bulk && produced)
            world->useful_ms += work_ms(call, call->input_tokens, produced);
        if (call->next == ENDED)
            continue;
        engine_remove(&world->engines[call->entry.replica], &call->sequence);
        finish(call, (struct queue_entry_end){.retry_after_ms = NONE});
    }
}

static void world_run(void) {
    for (size_t i = 0; i < world->count; i++)
        world->bulk_count += world->calls[i].is_bulk;
    while (world->ends_with_chat
               ? world->ended - world->bulk_ended < world->count - world->bulk_count
               : world->ended < world->count) {
        int64_t next = world->events ? world->events->key : NEVER;
        if (scheduler_needs_ticks(&world->scheduler) || world->beat)
            next = MIN(next, clock_after_ms(world->now, SCHEDULER_TICK_MS));
        for (size_t i = 0; i < world->scheduler.replica_count; i++)
            next = MIN(next, thawed(engine_due(&world->engines[i])));
        world->now = MAX(world->now, world->gateway_freezes ? thawed(next) : next);
        for (size_t i = 0; i < world->scheduler.replica_count; i++)
            if (thawed(engine_due(&world->engines[i])) <= world->now)
                engine_advance(&world->engines[i]);
        if (world->ends_at && world->now > world->ends_at)
            break;
        take_news();
        tell_facts();
        while (world->events && world->events->key <= world->now) {
            struct virtual_call *call = CONTAINER_OF(world->events, struct virtual_call, event);
            if (call->next == ARRIVES)
                arrive(call);
            else if (call->next == REACHES_ENGINE)
                reach_engine(call);
            else
                call->refused = true,
                finish(call, (struct queue_entry_end){.retry_after_ms = NONE});
        }
        if (world->beat)
            world->beat();
        for (size_t node = 0; node < (world->beat ? VIRTUAL_NODES : 1); node++)
            let_decide(scheduler_at(node));
    }
    wind_up();
}

static bool is_good(const struct virtual_call *call) {
    return !call->refused && !call->throttled &&
           call->first_token_at - call->arrives_at <= world->chat.max_ttft_ms * NS_PER_MS &&
           (world->chat.max_tpot_ms == NONE ||
            call->ended_at - call->first_token_at <=
                (call->output_tokens - 1) * world->chat.max_tpot_ms * NS_PER_MS);
}
