#include "services/quota/spend_crossings.h"

#include <math.h>
#include <stdlib.h>

#include "lib/base/lock.h"
#include "services/quota/ledger_parts.h"

/* Past this, an account's crossing is noticed at a later call. */
enum { WAITING_MAX = 16384 };

struct waiting_crossing {
    struct link link;
    struct spend_crossing crossing;
};

static int64_t spend_at(double share, int64_t limit) {
    return llround(share * (double)limit);
}

bool spend_crossing_reaches(const struct spend_crossing *crossing, double share) {
    return crossing->spent >= spend_at(share, crossing->limit) ||
           (crossing->has_refused && share >= 1);
}

void ledger_watch_shares(struct ledger *ledger, const struct config *config) {
    struct crossings *crossings = &ledger->crossings;
    INVARIANT(config->spend_alert_count <= SPEND_SHARES_MAX);
    HOLD_LOCK(&ledger->lock);
    crossings->edition++;
    crossings->share_count = config->spend_alert_count;
    for (size_t i = 0; i < crossings->share_count; i++)
        crossings->shares[i] = config->spend_alerts[i].share;
}

bool ledger_take_crossing(struct ledger *ledger, struct spend_crossing *crossing) {
    HOLD_LOCK(&ledger->lock);
    struct link *link = list_shift(&ledger->crossings.waiting);
    if (!link)
        return false;
    struct waiting_crossing *first = CONTAINER_OF(link, struct waiting_crossing, link);
    ledger->crossings.waiting_count--;
    *crossing = first->crossing;
    free(first);
    return true;
}

static int64_t spent_in(const struct account *account, int period) {
    return period == PERIOD_DAY ? account->use.spent_today : account->use.spent_this_month;
}

static bool add_crossing(struct crossings *crossings, const struct account *account, int period,
                         bool has_refused) {
    struct waiting_crossing *last =
        crossings->waiting_count < WAITING_MAX ? calloc(1, sizeof *last) : NULL;
    if (!last)
        return false;
    struct spend_crossing *crossing = &last->crossing;
    *crossing = (struct spend_crossing){.key = (enum quota_key)(QUOTA_DAY + period),
                                        .day = account->use.day,
                                        .limit = account->watch.limits[period],
                                        .spent = spent_in(account, period),
                                        .has_refused = has_refused};
    snprintf(crossing->tenant, sizeof crossing->tenant, "%.*s", SPAN_ARG(account_tenant(account)));
    snprintf(crossing->user, sizeof crossing->user, "%.*s", SPAN_ARG(account_user(account)));
    list_append(&crossings->waiting, &last->link);
    crossings->waiting_count++;
    return true;
}

/* The least spend above `spent` at which a share is reached. */
static int64_t next_after(const struct crossings *crossings, int64_t limit, int64_t spent) {
    int64_t next = INT64_MAX;
    for (size_t i = 0; limit > 0 && i < crossings->share_count; i++)
        if (spend_at(crossings->shares[i], limit) > spent)
            next = MIN(next, spend_at(crossings->shares[i], limit));
    return next;
}

static void start_anew(const struct crossings *crossings, struct spend_watch *watch, int period) {
    watch->next[period] = next_after(crossings, watch->limits[period], 0);
    watch->has_refused[period] = false;
}

void crossings_note_spend(struct crossings *crossings, struct account *account) {
    if (!crossings->share_count)
        return;
    struct spend_watch *watch = &account->watch;
    bool is_stale = watch->day != account->use.day || watch->edition != crossings->edition;
    watch->day = (int32_t)account->use.day;
    watch->edition = crossings->edition;
    for (int period = 0; period < PERIOD_COUNT; period++) {
        int64_t spent = spent_in(account, period);
        if (is_stale)
            start_anew(crossings, watch, period);
        if (spent >= watch->next[period] && add_crossing(crossings, account, period, false))
            watch->next[period] = next_after(crossings, watch->limits[period], spent);
    }
}

void crossings_note_call(struct crossings *crossings, struct account *account,
                         const struct quota *quota, const struct quota_verdict *verdict) {
    if (!crossings->share_count)
        return;
    struct spend_watch *watch = &account->watch;
    for (int period = 0; period < PERIOD_COUNT; period++) {
        int64_t limit = quota_spend_limit(quota, (enum quota_key)(QUOTA_DAY + period));
        if (limit != watch->limits[period]) {
            watch->limits[period] = limit;
            start_anew(crossings, watch, period);
        }
    }
    crossings_note_spend(crossings, account);
    if (!verdict || verdict->answer != QUOTA_SPENT)
        return;
    int period = strcmp(verdict->key, quota_key_names[QUOTA_DAY]) == 0 ? PERIOD_DAY : PERIOD_MONTH;
    int64_t limit = watch->limits[period];
    /* Before that, the refusal says that the call is too large, and not that the money is gone. */
    bool is_half_used = limit > 0 && spent_in(account, period) >= limit / 2;
    if (is_half_used && !watch->has_refused[period])
        watch->has_refused[period] = add_crossing(crossings, account, period, true);
}
