/* A provider's rate limits in a replay: it refuses what is over them, and its replies report them.
 */
#include <stdlib.h>

#include "features/whatif/call.h"
#include "services/upstream/account_rates.h"
#include "services/upstream/provider.h"

/* Of one source. Only replicas with accounts of their own use more than the first. */
struct provider_rates {
    struct allowance allowances[CONFIG_REPLICAS_MAX];
    struct account_rates *accounts; /* NULL without those */
    size_t account_count;
};

static struct provider_rates *open_rates(struct replay *replay, const struct source *source,
                                         const struct upstream *upstream) {
    struct provider_rates **place = &replay->rates[source->index], *rates = *place;
    if (!rates && (rates = *place = replay_alloc(replay, sizeof *rates))) {
        struct reported_rates limits = allowance_report(&source->allowance);
        for (size_t i = 0; i < CONFIG_REPLICAS_MAX; i++)
            allowance_note_limits(&rates->allowances[i], limits.per_minute);
    }
    if (rates && upstream->has_accounts && rates->account_count != upstream->replica_count) {
        account_rates_free(rates->accounts);
        rates->accounts = account_rates_new(rates->account_count = upstream->replica_count);
        replay->lacks_memory |= !rates->accounts;
    }
    return replay->lacks_memory ? NULL : rates;
}

struct reported_rates rates_charge(struct replayed_attempt *attempt) {
    const struct replayed_call *call = attempt->call;
    const struct target *target = &attempt->target;
    const struct upstream *upstream = target->model->upstream;
    struct provider_rates *rates = attempt->source && attempt->source->allowance.has_limits &&
                                           attempt->fate.outcome != OUTCOME_UNREACHABLE
                                       ? open_rates(call->replay, attempt->source, upstream)
                                       : NULL;
    if (!rates)
        return RATES_UNREPORTED;
    struct allowance *allowance = &rates->allowances[upstream->has_accounts ? target->replica : 0];
    bool reads_are_free = provider_of(upstream)->free_cache_reads & API_BIT(call->recorded->api);
    int64_t input = call->recorded->input - (reads_are_free ? attempt->cached : 0);
    int64_t wait_ms = allowance_take(allowance, input, attempt->fate.tokens, attempt->started_at);
    if (wait_ms)
        attempt->fate = (struct fate){OUTCOME_REFUSED, ERROR_RATE_LIMIT, 429, wait_ms,
                                      .fails_after = NS_PER_MS};
    struct reported_rates reported = allowance_report(allowance);
    int64_t full_until = upstream->has_accounts
                             ? account_rates_note(rates->accounts, target->replica, &reported,
                                                  input, attempt->started_at)
                             : 0;
    if (full_until)
        health_note_busy(state_of(call, target->model)->health, target->replica, full_until);
    return reported;
}

void rates_free(struct replay *replay) {
    for (size_t i = 0; i < SOURCES_MAX; i++) {
        if (replay->rates[i])
            account_rates_free(replay->rates[i]->accounts);
        free(replay->rates[i]);
    }
}
