#include "core/policy/experiment/spending.h"

#include "core/policy/quota/quota.h"
#include "lib/base/clock.h"

/* A crash loses the lease, so an idle node keeps none. */
#define IDLE_NS NS_PER_S
enum { CALLS_AHEAD = 4, PARTS_OF_CAP = 50 };

static struct grant give(struct spending *s, struct grant grant) {
    s->held += grant.amount;
    s->open++;
    return grant;
}

static void run_out(struct spending *s) {
    s->last_lease = s->has_run_out ? s->last_lease : s->lease;
    s->has_run_out = true;
}

struct grant spending_reserve(struct spending *s, enum expense expense, int64_t most, int64_t now) {
    if (s->cap == NONE || most == 0)
        return give(s, (struct grant){GRANT_WHOLE, 0});
    int64_t left = s->lease - s->spent - s->held;
    s->wanted = MAX(most, s->largest[expense]);
    s->wanted_at = now;
    if (s->held && !s->has_paid[expense])
        return (struct grant){GRANT_WAIT, 0};
    if (left >= s->wanted)
        return give(s, (struct grant){GRANT_WHOLE, s->wanted});
    if (s->held || !s->is_last)
        return (struct grant){GRANT_WAIT, 0};
    if (!s->has_run_out && left > s->largest[expense])
        return give(s, (struct grant){GRANT_PART, left});
    run_out(s);
    return (struct grant){GRANT_NONE, 0};
}

void spending_settle(struct spending *s, enum expense expense, struct grant grant, int64_t cost,
                     bool fell_short) {
    if (grant.answer == GRANT_NONE)
        return;
    s->held -= grant.amount;
    s->open--;
    s->spent = quota_add(s->spent, MAX(cost, 0));
    s->has_paid[expense] |= cost > 0;
    s->largest[expense] = MAX(s->largest[expense], cost);
    if (fell_short)
        run_out(s);
}

int64_t spending_plan(struct spending *s, int64_t now) {
    bool is_busy = s->cap != NONE && s->wanted && !s->has_run_out && now - s->wanted_at < IDLE_NS;
    int64_t ahead =
        is_busy ? MAX(CALLS_AHEAD * MIN(s->wanted, s->cap + 1), s->cap / PARTS_OF_CAP) : 0;
    int64_t asked = s->spent + s->held + ahead;
    s->is_last &= asked >= s->lease;
    s->lease = MIN(s->lease, asked);
    return asked;
}

void spending_renew(struct spending *s, int64_t asked, int64_t granted) {
    s->lease = granted;
    s->is_last = granted < asked;
}
