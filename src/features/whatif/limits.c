/* A replayed call's part in the limits of its tenant, its user and the whole bill, which a ledger
 * of the replay's own keeps. */
#include <math.h>

#include "features/whatif/call.h"

/* Of those that wait, how many try again when a call ends. */
enum { WOKEN_MAX = 8 };

static struct quota_time time_of(const struct replay *replay) {
    return (struct quota_time){replay->now,
                               history_unix_us(replay->plan.history, replay->now) / US_PER_DAY};
}

static bool find_quotas(struct replayed_call *call) {
    const struct config *config = call->gateway->config;
    const struct tier *tier = &call->limits;
    bool has_tenant = !call->recorded->is_bench, any = false;
    const struct quota *all[SCOPE_COUNT] = {&config->spend, has_tenant ? &tier->per_tenant : NULL,
                                            has_tenant && call->recorded->user.len ? &tier->per_user
                                                                                   : NULL};
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++)
        if (all[scope] && quota_is_set(all[scope]))
            any = (call->reservation.quotas[scope] = all[scope]) != NULL;
    return any;
}

enum limit_answer limits_reserve(struct replayed_call *call, bool is_free) {
    struct replay *replay = call->replay;
    if (!find_quotas(call))
        return LIMIT_FITS;
    if (!replay->ledger && !(replay->ledger = ledger_new())) {
        replay->lacks_memory = true;
        return LIMIT_REFUSES;
    }
    int64_t accounts = call->gateway->config->limits.accounts;
    struct applicant applicant = {call->recorded->tenant, call->recorded->user, accounts, accounts};
    struct denial denial;
    call->reservation.estimate =
        is_free ? (struct estimate){.is_free = true}
                : terms_most_of_answer(&call->terms, call->budget.models, call->budget.model_count);
    bool fits =
        ledger_reserve(replay->ledger, &applicant, &call->reservation, time_of(replay), &denial);
    if (fits || denial.verdict.answer != QUOTA_HELD)
        return fits ? LIMIT_FITS : LIMIT_REFUSES;
    list_append_once(&replay->held, &call->held);
    return LIMIT_WAITS;
}

void limits_settle(struct replayed_call *call) {
    struct replay *replay = call->replay;
    link_remove(&call->held);
    if (!call->reservation.is_held)
        return;
    const struct usage *usage = call->attempt ? &call->attempt->usage : &USAGE_UNKNOWN;
    ledger_settle(replay->ledger, &call->reservation, MAX(usage->input, 0) + MAX(usage->output, 0),
                  quota_nanos(call->spent_usd), time_of(replay));
    size_t woken = 0;
    for (struct link *link = replay->held.next; link != &replay->held && woken < WOKEN_MAX;
         link = link->next) {
        struct replayed_call *other = CONTAINER_OF(link, struct replayed_call, held);
        if (other->reservation.quotas[SCOPE_BILL] ||
            span_equal(other->recorded->tenant, call->recorded->tenant))
            replay_wake_at(replay, &other->wakeup, replay->now + (int64_t)woken++);
    }
}

static double share_of(const struct replay *replay, const struct quota *quota, struct span tenant) {
    if (!replay->ledger || !quota_caps_spend(quota))
        return 0;
    struct use use = ledger_use(replay->ledger, tenant, SPAN_NONE, time_of(replay));
    return quota_spend_share(quota, &use);
}

double limits_spend_share(const struct replayed_call *call) {
    const struct config *config = call->gateway->config;
    return fmax(share_of(call->replay, &config->spend, SPAN_NONE),
                share_of(call->replay, &call->limits.per_tenant, call->recorded->tenant));
}
