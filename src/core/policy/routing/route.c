#include "core/policy/routing/route.h"

#include "lib/base/clock.h"

#include <math.h>

const char *const reason_names[REASON_COUNT] = {
    "first", "retry",    "failover", "race",     "escalation", "resume", "probe",
    "spill", "continue", "restart",  "classify", "summary",    "embed"};

static uint64_t replicas_of(const struct model *model) {
    return ALL_REPLICAS >> (64 - model->upstream->replica_count);
}

void route_draw(const struct candidates *list, const struct budget *budget, struct random *random) {
    struct candidate *places[CONFIG_CANDIDATES_MAX];
    double waits[CONFIG_CANDIDATES_MAX];
    size_t count = 0;
    CANDIDATE_EACH(one, list) {
        const struct model_weight *own = budget->weights, *end = own + budget->weight_count;
        while (own < end && own->model != one->model)
            own++;
        if (own == end)
            continue;
        /* Of exponential waits, each is the shortest with a chance in proportion to its rate. */
        double wait = -log1p(-random_unit(random)) / own->weight;
        struct candidate moved = *one;
        size_t at = count++;
        places[at] = one;
        moved.preference = places[0]->preference;
        for (; at && waits[at - 1] > wait; at--) {
            *places[at] = *places[at - 1];
            waits[at] = waits[at - 1];
        }
        *places[at] = moved;
        waits[at] = wait;
    }
}

int64_t route_judge(const struct candidates *list, const struct budget *budget, bool streams,
                    int64_t elapsed, const struct fleet *fleet, int64_t now) {
    int64_t least = NEVER;
    CANDIDATE_EACH(one, list) {
        if (one->barred == ALL_REPLICAS)
            continue;
        struct health_view view = fleet->health(fleet, one->model, now);
        one->usual_wait = view.usual_wait;
        if (view.down == replicas_of(one->model))
            one->health_status = HEALTH_DOWN;
        else if (streams)
            one->health_status = speed_health_status(&view.speed, budget, elapsed);
        /* What an idle upstream did under load says nothing of it now. */
        bool is_idle = fleet->in_flight(fleet, one->model, NONE) == 0;
        least = MIN(least, is_idle ? NONE : view.speed.least_wait);
    }
    return least;
}

bool route_claim_probe(const struct candidates *list, const struct fleet *fleet, int64_t now,
                       struct target *target) {
    CANDIDATE_EACH(one, list) {
        int replica = fleet->claim_replica_probe(fleet, one->model, now);
        if (replica != NONE) {
            *target = (struct target){one->model, one, (size_t)replica, REASON_PROBE,
                                      .replicas = REPLICA_BIT(replica)};
            return true;
        }
        if (one->health_status < HEALTH_SLOW)
            break;
        if (one->health_status == HEALTH_SLOW && fleet->claim_speed_probe(fleet, one->model, now))
            return route_to(one, REASON_PROBE, fleet, now, target);
    }
    return false;
}

void route_sort(const struct candidates *list, struct target *target) {
    for (size_t i = 1; i < list->count; i++) {
        struct candidate moved = list->at[i];
        size_t at = i;
        for (; at && list->at[at - 1].health_status > moved.health_status; at--)
            list->at[at] = list->at[at - 1];
        list->at[at] = moved;
    }
    if (target)
        for (target->candidate = list->at; target->candidate->model != target->model;)
            target->candidate++;
}

static double weight_of(const struct model *model, size_t replica) {
    return model->upstream->has_weights ? model->upstream->settings[replica].weight : 1;
}

/* Of those with the fewest calls for their weight, each has a chance in proportion to it. */
static size_t least_loaded_by_weight(const struct model *model, uint64_t among,
                                     const struct fleet *fleet) {
    double least = INFINITY, tied_weight = 0;
    size_t best = 0;
    for (; among; among &= among - 1) {
        size_t replica = (size_t)__builtin_ctzll(among);
        double weight = weight_of(model, replica);
        double load = (double)fleet->in_flight(fleet, model, (int)replica) / weight;
        if (load > least)
            continue;
        tied_weight = load < least ? weight : tied_weight + weight;
        least = load;
        best = random_unit(fleet->random) * tied_weight < weight ? replica : best;
    }
    return best;
}

/* Starting at random spreads ties. */
static size_t least_loaded(const struct model *model, uint64_t among, const struct fleet *fleet) {
    if (model->upstream->has_weights)
        return least_loaded_by_weight(model, among, fleet);
    size_t count = model->upstream->replica_count, best = 0;
    size_t start = count > 1 ? random_below(fleet->random, count) : 0;
    int64_t least = INT64_MAX;
    for (size_t step = 0; count > 1 && step < count; step++) {
        size_t replica = (start + step) % count;
        int64_t calls = fleet->in_flight(fleet, model, (int)replica);
        if (among & REPLICA_BIT(replica) && calls < least) {
            least = calls;
            best = replica;
        }
    }
    return best;
}

/* The replica that has the prompt's prefix in its cache is better, until it is much the busier. */
static void follow_prefix(struct target *target, const struct fleet *fleet) {
    enum { EXTRA_CALLS = 4 };
    int warm = fleet->warm_replica(fleet, target->model);
    int64_t least = fleet->in_flight(fleet, target->model, (int)target->replica);
    if (warm == NONE || !(target->replicas & REPLICA_BIT(warm)))
        return;
    double calls = (double)fleet->in_flight(fleet, target->model, warm) *
                   weight_of(target->model, target->replica) /
                   weight_of(target->model, (size_t)warm);
    if (calls > (double)(least + MAX(least / 2, EXTRA_CALLS)))
        return;
    target->replica = (size_t)warm;
    target->has_affinity = true;
}

static uint64_t prefer(uint64_t among, uint64_t better) {
    return among & better ? among & better : among;
}

bool route_to(struct candidate *candidate, enum reason reason, const struct fleet *fleet,
              int64_t now, struct target *target) {
    const struct model *model = candidate->model;
    uint64_t among = replicas_of(model) & ~candidate->barred;
    if (model->upstream->replica_count > 1 || reason != REASON_FIRST) {
        struct health_view view = fleet->health(fleet, model, now);
        candidate->usual_wait = view.usual_wait;
        candidate->health_status =
            among & ~view.down ? MIN(candidate->health_status, HEALTH_SLOW) : HEALTH_DOWN;
        if (reason == REASON_HEDGE || reason == REASON_SPILL)
            among &= ~(candidate->tried | view.down | view.busy);
        among = prefer(prefer(among, ~view.down), ~candidate->tried);
        among = prefer(prefer(among, candidate->favoured), ~view.busy);
    }
    if (!among || (reason == REASON_HEDGE && candidate->too_expensive_to_hedge))
        return false;
    *target = (struct target){model, candidate, least_loaded(model, among, fleet), reason,
                              .replicas = among};
    if (among & (among - 1))
        follow_prefix(target, fleet);
    return true;
}

bool route_to_next(const struct candidates *list, enum reason reason, const struct fleet *fleet,
                   int64_t now, struct target *target) {
    CANDIDATE_EACH(one, list)
        if (!one->tried && route_to(one, reason, fleet, now, target))
            return true;
    return false;
}

bool route_avoid_down_replica(struct target *target, const struct fleet *fleet, int64_t now) {
    uint64_t own = REPLICA_BIT(target->replica), others = target->replicas & ~own;
    uint64_t down = others ? fleet->health(fleet, target->model, now).down : 0;
    if (!(down & own) || !(others & ~down))
        return false;
    target->replicas &= ~down;
    target->replica = least_loaded(target->model, target->replicas, fleet);
    return true;
}

bool route_is_failover(const struct candidates *list, const struct candidate *candidate) {
    CANDIDATE_EACH(other, list)
        if (other->preference < candidate->preference && !other->is_ineligible &&
            !other->was_rejected)
            return true;
    return false;
}
