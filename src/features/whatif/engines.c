/* The replicas of each upstream that was found to be an engine. */
#include <math.h>
#include <stdlib.h>

#include "features/whatif/call.h"

static void on_token(struct sequence *sequence) {
    struct replayed_attempt *attempt = CONTAINER_OF(sequence, struct replayed_attempt, sequence);
    struct replay *replay = attempt->call->replay;
    int64_t at = engine_clock_reaches(attempt->engine->clock, sequence->last_token_at);
    if (sequence->produced == 1)
        attempt->first_token_at = at;
    if (sequence->produced == sequence->output_tokens)
        attempt->last_token_at = at;
    replay_wake_at(replay, &attempt->wakeup, replay->now);
}

static void catch_up(const struct replay *replay, struct replica_engine *replica) {
    engine_run_until(&replica->engine, engine_clock_read(replica->clock, replay->now));
}

static void plan_next(struct replay *replay, struct replica_engine *replica) {
    replica->use->most_running = MAX(replica->use->most_running, replica->engine.metrics.running);
    replay_wake_at(replay, &replica->wakeup,
                   engine_clock_reaches(replica->clock, engine_next_event(&replica->engine)));
}

static void on_due(struct replay *replay, struct wakeup *wakeup) {
    struct replica_engine *replica = CONTAINER_OF(wakeup, struct replica_engine, wakeup);
    catch_up(replay, replica);
    plan_next(replay, replica);
}

static struct replica_engine *open_replica(struct replay *replay, const struct site *site,
                                           size_t index) {
    struct replica_engine **all = &replay->engines[site->index];
    if (!*all && !(*all = replay_alloc(replay, CONFIG_REPLICAS_MAX * sizeof **all)))
        return NULL;
    struct replica_engine *replica = *all + index;
    if (!replica->is_ready) {
        replica->wakeup.run = on_due;
        replica->clock = &site->clock;
        replica->use = &replay->plan.uses[site->index];
        replica->is_ready = engine_init(&replica->engine, &site->engine.fitted.options, on_token);
        replica->engine.metrics.skips_timings = true;
    }
    replay->lacks_memory |= !replica->is_ready;
    return replica->is_ready ? replica : NULL;
}

bool engines_send(struct replayed_attempt *attempt, int64_t prompt_tokens) {
    struct replay *replay = attempt->call->replay;
    const struct site *site = attempt->source->site;
    if (!(attempt->engine = open_replica(replay, site, attempt->target.replica)))
        return false;
    attempt->sequence =
        (struct sequence){.arrived_at = engine_clock_read(&site->clock, replay->now) +
                                        llround(site->engine.fitted.delay_ms * NS_PER_MS),
                          .prompt_tokens = prompt_tokens,
                          .cached_tokens = attempt->cached,
                          .output_tokens = MAX(attempt->fate.tokens, 1),
                          .streams = 1,
                          .priority = attempt->call->budget.class == CLASS_BACKGROUND,
                          .prompt_excess = prompt_curve_excess(&site->engine.prompts,
                                                               prompt_tokens - attempt->cached)};
    catch_up(replay, attempt->engine);
    engine_add(&attempt->engine->engine, &attempt->sequence);
    plan_next(replay, attempt->engine);
    return true;
}

void engines_cancel(struct replayed_attempt *attempt) {
    struct replay *replay = attempt->call->replay;
    if (!attempt->engine || attempt->last_token_at != NEVER)
        return;
    catch_up(replay, attempt->engine);
    engine_remove(&attempt->engine->engine, &attempt->sequence);
    plan_next(replay, attempt->engine);
}

const struct engine *engines_look(struct replay *replay, const struct site *site, size_t index) {
    struct replica_engine *all = replay->engines[site->index];
    if (!all || !all[index].is_ready)
        return NULL;
    catch_up(replay, &all[index]);
    return &all[index].engine;
}

void engines_free(struct replay *replay) {
    for (size_t site = 0; site < SITES_MAX; site++) {
        for (size_t i = 0; replay->engines[site] && i < CONFIG_REPLICAS_MAX; i++)
            if (replay->engines[site][i].is_ready)
                engine_free(&replay->engines[site][i].engine);
        free(replay->engines[site]);
    }
}
