/* One replayed request to one model: its fate, its times and its bill. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/policy/routing/preemption.h"
#include "features/whatif/call.h"

static bool is_in_outage(const struct replayed_call *call, const struct model *model) {
    const struct whatif_change *change = call->replay->plan.change;
    for (size_t i = 0; i < change->outage_count; i++)
        if (model->name ? config_model(call->gateway->config, change->outages[i]) == model
                        : span_equal(change->outages[i], call->recorded->requested_model))
            return true;
    return false;
}

static const struct observation *take_own(struct replayed_call *call, const struct source *source) {
    for (size_t i = 0; i < call->recorded->own_count; i++) {
        const struct observation *own = &call->recorded->own[i];
        bool is_final = observation_is_callers(own) && error_class_is_final(own->class);
        if (!(call->used_own >> i & 1) && (own->source == source || is_final)) {
            call->used_own |= 1U << i;
            return own;
        }
    }
    return NULL;
}

static void note_unknown(struct replayed_call *call, const struct model *model) {
    struct whatif_sample *sample = &call->replay->plan.samples[call->recorded->feature->index];
    struct span name = model->name ? span_of(model->name) : call->recorded->requested_model;
    snprintf(sample->unknown_model, sizeof sample->unknown_model, "%.*s", SPAN_ARG(name));
    call->is_unknown = true;
}

/* The same call, model and turn give the same draw under any change, so that two replays differ
 * by the change and not by chance. */
static struct fate draw_fate(struct replayed_attempt *attempt, int64_t output) {
    struct replayed_call *call = attempt->call;
    const struct source *source = attempt->source;
    struct fate plain = {OUTCOME_OK, .retry_after_ms = NONE, .fails_after = NONE, .tokens = output};
    if (is_in_outage(call, attempt->target.model))
        return (struct fate){OUTCOME_UNREACHABLE, .retry_after_ms = NONE, .fails_after = NS_PER_MS};
    const struct observation *own = source ? take_own(call, source) : NULL;
    if (!source || (!own && source->seen < SOURCE_ENOUGH))
        note_unknown(call, attempt->target.model);
    if (!source)
        return plain;
    struct random random = {call->seed + source->index * 1000003 +
                            (attempt->target.candidate->tried ? call->attempt_count : 0)};
    struct fate fate = fate_draw(
        &call->replay->timelines,
        &(struct fate_query){source, own, call->recorded->copy ? NONE : call->recorded->id,
                             attempt->target.replica, attempt->started_at,
                             MAX(call->recorded->input - attempt->cached, 1), output,
                             call->terms.streams, call->replay->plan.run},
        &random);
    if (replay_runs_engine(call->replay, source->site)) { /* which gives the times itself */
        fate.is_guess = false;
        fate.pause = 0;
        fate.wait = chance_delays_draw(&source->site->engine.delays, &random);
    } else if (!fate.is_own) {
        call->drawn_from = source;
    }
    /* Only the call's own answer shows whether it passes its checks. */
    fate.is_guess |= call->budget.accept && !fate.is_own && !call->recorded->copy;
    if (fate.outcome == OUTCOME_REJECTED && !call->budget.accept)
        fate.outcome = OUTCOME_OK;
    return fate;
}

static int64_t ends_at(const struct replayed_attempt *attempt) {
    const struct fate *fate = &attempt->fate;
    return fate->fails_after != NONE ? attempt->started_at + fate->fails_after
           : fate->outcome == OUTCOME_STALLED || attempt->last_token_at == NEVER
               ? NEVER
               : attempt->last_token_at + fate->pause;
}

/* If it has been told to leave and no longer can, its entry says so from now on. */
static bool yields_to_preemption(struct replayed_attempt *attempt) {
    struct queue_entry *entry = attempt->target.permit ? &attempt->target.permit->entry : NULL;
    if (!entry || !entry->is_preempted)
        return false;
    enum preemption preemption = replayed_attempt_preemption(attempt);
    entry->preemption = preemption;
    return preemption != PREEMPTION_NEVER;
}

static int64_t next_due(const struct replayed_attempt *attempt) {
    int64_t now = attempt->call->replay->now;
    if (attempt->reaches_engine_at)
        return attempt->reaches_engine_at;
    if (attempt->is_watched && !attempt->watched_from)
        return MIN(attempt->first_token_at, ends_at(attempt));
    return MIN(now < attempt->last_token_at ? attempt->last_token_at : NEVER, ends_at(attempt));
}

/* At an engine, the fate's wait is a chance delay on the way there. */
static void set_off(struct replayed_attempt *attempt) {
    const struct fate *fate = &attempt->fate;
    int64_t waits_until = attempt->started_at + fate->wait;
    bool has_engine =
        attempt->source && replay_runs_engine(attempt->call->replay, attempt->source->site);
    if (fate->fails_after != NONE)
        return;
    attempt->reaches_engine_at =
        has_engine && attempt->call->replay->now < waits_until ? waits_until : 0;
    if (attempt->reaches_engine_at ||
        (has_engine &&
         engines_send(attempt, attempt->call->recorded->input + attempt->earlier_tokens)))
        return;
    attempt->first_token_at = waits_until;
    attempt->last_token_at =
        waits_until + llround(fmin(fate->pace * (double)MAX(fate->tokens - 1, 0), 1e17));
}

static void on_due(struct replay *replay, struct wakeup *wakeup) {
    struct replayed_attempt *attempt = CONTAINER_OF(wakeup, struct replayed_attempt, wakeup);
    struct replayed_call *call = attempt->call;
    int64_t now = replay->now;
    if (attempt->reaches_engine_at && now >= attempt->reaches_engine_at)
        set_off(attempt);
    if (attempt->is_watched && !attempt->watched_from && now >= attempt->first_token_at) {
        attempt->watched_from = now;
        attempt->content_at = call->terms.streams ? now : 0;
        queue_note_first_token(attempt);
    }
    if (now >= ends_at(attempt))
        replayed_attempt_end(attempt, attempt->fate.outcome == OUTCOME_REJECTED
                                          ? OUTCOME_OK
                                          : attempt->fate.outcome);
    else if (yields_to_preemption(attempt))
        replayed_attempt_end(attempt, OUTCOME_PREEMPTED);
    else
        replay_wake_at(replay, wakeup, next_due(attempt));
    call->wakeup.run(replay, &call->wakeup);
}

static void count_in_flight(const struct replayed_attempt *attempt, int change) {
    struct upstream_state *upstream =
        attempt->call->gateway->upstreams[attempt->target.model->upstream->index];
    int64_t *counts = upstream->replica_in_flight;
    counts[attempt->target.replica] += change;
    upstream->in_flight += change;
    if (change < 0 || !attempt->source)
        return;
    struct site_use *use = &attempt->call->replay->plan.uses[attempt->source->site->index];
    use->sent++;
    use->load += (double)counts[attempt->target.replica];
    attempt->call->replay->plan.samples[attempt->call->recorded->feature->index].sites |=
        UINT64_C(1) << attempt->source->site->index;
}

static int64_t natural_length(const struct replayed_attempt *attempt) {
    const struct recorded *recorded = attempt->call->recorded;
    int64_t tokens = attempt->call->length.tokens;
    if (!recorded->answered_by || recorded->answered_by == attempt->source || !attempt->source ||
        tokens == recorded->output_cap)
        return tokens;
    return llround((double)tokens * lengths_factor(&recorded->feature->lengths, attempt->source,
                                                   recorded->answered_by));
}

struct replayed_attempt *replayed_attempt_new(struct replayed_call *call,
                                              const struct target *target, int64_t cap) {
    struct replayed_attempt *attempt = replay_alloc(call->replay, sizeof *attempt);
    if (!attempt) {
        queue_leave(target->permit, NULL);
        return NULL;
    }
    attempt->wakeup.run = on_due;
    attempt->call = call;
    attempt->target = *target;
    attempt->is_watched = replayed_attempt_is_watched(call, target->model);
    attempt->source = target->model->name
                          ? state_of(call, target->model)->source
                          : history_source(call->replay->plan.history, call->gateway->config,
                                           target->model, call->recorded->requested_model);
    attempt->started_at = call->replay->now;
    attempt->first_token_at = attempt->last_token_at = NEVER;
    attempt->cached = prefixes_send(attempt);
    if (target->continues) {
        attempt->earlier_tokens = replayed_attempt_all_tokens(call->attempt);
        attempt->is_committed = call->attempt->is_committed;
    }
    cap = tighter_limit(cap, call->facts.max_output_tokens);
    int64_t output = call->terms.generates ? tighter_limit(cap, natural_length(attempt)) : 0;
    attempt->hits_cap = call->terms.generates && output == cap;
    attempt->fate = draw_fate(attempt, MAX(output - attempt->earlier_tokens, output > 0));
    call->attempt_count++;
    count_in_flight(attempt, 1);
    struct reported_rates rates = rates_charge(attempt);
    set_off(attempt);
    replay_wake_at(call->replay, &attempt->wakeup, next_due(attempt));
    queue_note_sent(attempt, &rates);
    return attempt;
}

int64_t replayed_attempt_tokens(const struct replayed_attempt *attempt) {
    int64_t now = attempt->ended_at ? attempt->ended_at : attempt->call->replay->now;
    if (attempt->engine || now >= attempt->last_token_at)
        return attempt->engine ? MIN(attempt->sequence.produced, attempt->fate.tokens)
                               : attempt->fate.tokens;
    return now < attempt->first_token_at
               ? 0
               : 1 + (int64_t)((double)(now - attempt->first_token_at) / attempt->fate.pace);
}

bool replayed_attempt_is_watched(const struct replayed_call *call, const struct model *model) {
    return call->terms.streams ||
           (call->terms.generates && kind_traits[model->upstream->kind].is_engine &&
            model->upstream->concurrency == CONCURRENCY_AUTO);
}

/* A call with tools, or one that reasoned, is taken not to be plain text. */
static bool is_plain(const struct replayed_call *call, const struct model *model) {
    return call->terms.generates && !call->recorded->has_tools &&
           !call->recorded->reasoning_share && kind_traits[model->upstream->kind].is_engine;
}

enum preemption replayed_attempt_first_preemption(const struct replayed_call *call,
                                                  const struct model *model) {
    return preemption_of(
        (struct preemption_facts){.was_relayed = call->recorded->stream && !call->budget.accept,
                                  .is_plain = is_plain(call, model),
                                  .has_text = true,
                                  .is_between_tokens = true});
}

enum preemption replayed_attempt_preemption(const struct replayed_attempt *attempt) {
    const struct replayed_call *call = attempt->call;
    /* Content that came in this very moment is relayed before the call hears of the end. */
    bool is_about_to = attempt->content_at && call->recorded->stream && !call->budget.accept;
    return preemption_of((struct preemption_facts){
        .is_ending =
            call->replay->now >= attempt->last_token_at && attempt->fate.outcome == OUTCOME_OK,
        .was_relayed = call->was_relayed || is_about_to,
        .is_plain = is_plain(call, attempt->target.model),
        .has_text = attempt->earlier_tokens || call->replay->now >= attempt->first_token_at,
        .is_between_tokens = true});
}

/* One that ended early is billed by pacer's estimate of its input. */
static void bill(struct replayed_attempt *attempt) {
    const struct recorded *recorded = attempt->call->recorded;
    const struct price *price = &attempt->target.model->price;
    bool is_whole = attempt->outcome == OUTCOME_OK,
         is_as_recorded = attempt->source == recorded->answered_by;
    attempt->usage = USAGE_UNKNOWN;
    attempt->cost_usd = isnan(price->input) ? NAN : 0;
    if (attempt->outcome == OUTCOME_UNREACHABLE || attempt->outcome == OUTCOME_PREEMPTED ||
        (attempt->outcome == OUTCOME_REFUSED && !attempt->content_at))
        return;
    attempt->usage.input = is_whole ? recorded->input : recorded->estimated_input;
    attempt->usage.output =
        attempt->earlier_tokens +
        (is_whole || attempt->call->terms.streams ? replayed_attempt_tokens(attempt) : 0);
    if (is_whole)
        attempt->usage.cached = attempt->cached;
    if (is_whole && is_as_recorded) {
        attempt->usage.cache_write = recorded->usage.cache_write;
        attempt->usage.cache_write_1h = recorded->usage.cache_write_1h;
        attempt->usage.reasoning = recorded->usage.reasoning;
    }
    attempt->cost_usd = cost_of_usage(price, &attempt->usage) *
                        (is_whole && is_as_recorded ? recorded->cost_factor : 1);
}

void replayed_attempt_end(struct replayed_attempt *attempt, enum outcome outcome) {
    struct replayed_call *call = attempt->call;
    const struct fate *fate = &attempt->fate;
    if (attempt->outcome != OUTCOME_OPEN)
        return;
    engines_cancel(attempt);
    replay_wake_at(call->replay, &attempt->wakeup, NEVER);
    attempt->outcome = outcome;
    attempt->ended_at = call->replay->now;
    count_in_flight(attempt, -1);
    bill(attempt);
    if (attempt != call->probe)
        call->spent_usd += attempt->cost_usd;
    bool was_refused = outcome == OUTCOME_REFUSED;
    queue_leave(
        attempt->target.permit,
        &(struct queue_entry_end){.input_tokens = MAX(attempt->usage.input, 0),
                                  .output_tokens = replayed_attempt_tokens(attempt),
                                  .completed = outcome == OUTCOME_OK,
                                  .throttled = was_refused && attempt->target.permit &&
                                               replayed_attempt_learn_refusal(attempt),
                                  .retry_after_ms = was_refused ? fate->retry_after_ms : NONE});
    attempt->target.permit = NULL;
}

void replayed_attempt_free(struct replayed_attempt *attempt) {
    if (attempt)
        replayed_attempt_end(attempt, OUTCOME_CANCELLED);
    free(attempt);
}
