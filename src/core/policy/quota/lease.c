#include "core/policy/quota/lease.h"

#include <math.h>
#include <string.h>

#include "core/policy/quota/allowance.h"

enum {
    BLOCK_CALLS = 8, /* a block lasts at least this many calls, where the limit has room */
    BLOCK_GROWTH = 4,
};
#define THOUSANDTHS 1000.0
/* Lua counts in doubles, and no limit is reached here. */
#define AMOUNT_MAX 4e18

void lease_init(struct lease *lease) {
    *lease = (struct lease){.quota = {NONE, NONE, NONE, NAN, NAN}};
}

void lease_advance(struct lease *lease, struct use *use, struct quota_time time) {
    use_advance(use, time);
    if (lease->day == use->day)
        return;
    bool is_new_month = first_day_of_month(lease->day) != first_day_of_month(use->day);
    for (int period = PERIOD_DAY; period <= (is_new_month ? PERIOD_MONTH : PERIOD_DAY); period++)
        lease->spent[period] = lease->acknowledged[period] = lease->sent[period] = 0;
    lease->day = use->day;
}

static int64_t whole(double amount) {
    return llround(fmin(amount, AMOUNT_MAX));
}

static int64_t left_under(int64_t limit, double used) {
    return limit == NONE ? NONE : whole(fmax(floor((double)limit - used + 1e-6), 0));
}

/* NONE where there is no limit. */
static int64_t left_of(const struct quota *quota, const struct use *use, int kind) {
    switch (kind) {
    case LEASE_REQUESTS:
        return left_under(quota->requests_per_minute, use->requests.level);
    case LEASE_TOKENS:
        return left_under(quota->tokens_per_minute, use->tokens.level + (double)use->held_tokens);
    case LEASE_CALLS:
        return left_under(quota->max_concurrency, (double)use->in_flight);
    default:
        return tighter_limit(
            left_under(quota_spend_limit(quota, QUOTA_DAY), (double)(use->spent_today + use->held)),
            left_under(quota_spend_limit(quota, QUOTA_MONTH),
                       (double)(use->spent_this_month + use->held)));
    }
}

static bool is_limited(const struct lease *lease, int kind) {
    return left_of(&lease->quota, &(struct use){0}, kind) != NONE;
}

bool lease_covers(struct lease *lease, const struct estimate *estimate, bool has_place) {
    const int64_t needs[] = {!has_place, estimate->tokens, !has_place, estimate->cost};
    const int64_t floors[] = {1, MAX(estimate->input_tokens, 1), 1, MAX(estimate->input_cost, 1)};
    bool covers = true;
    for (int kind = 0; kind < LEASE_KINDS; kind++)
        covers &= !is_limited(lease, kind) || !needs[kind] || lease->room[kind] >= needs[kind];
    for (int kind = 0; !covers && kind < LEASE_KINDS; kind++) {
        if (!is_limited(lease, kind) || !needs[kind])
            continue;
        lease->least[kind] =
            lease->need[kind] ? MIN(lease->least[kind], floors[kind]) : floors[kind];
        lease->most[kind] = MAX(lease->most[kind], needs[kind]);
        lease->need[kind] = quota_add(lease->need[kind], needs[kind]);
        lease->usual[kind] = MAX(lease->usual[kind], needs[kind]);
    }
    return covers;
}

void lease_note(struct lease *lease, const struct use *before, const struct use *use) {
    const double rates[] = {use->requests.level - before->requests.level,
                            use->tokens.level - before->tokens.level};
    int64_t calls = use->in_flight - before->in_flight, held = use->held - before->held;
    int64_t held_tokens = use->held_tokens - before->held_tokens;
    const int64_t costs[] = {use->spent_today - before->spent_today,
                             use->spent_this_month - before->spent_this_month};
    const int64_t amounts[] = {whole(rates[0]), whole(rates[1]) + held_tokens, calls,
                               held + costs[PERIOD_MONTH]};
    for (int kind = 0; kind < LEASE_KINDS; kind++) {
        lease->room[kind] = is_limited(lease, kind) ? lease->room[kind] - amounts[kind] : 0;
        lease->taken[kind] = quota_add(lease->taken[kind], MAX(amounts[kind], 0));
        lease->usual[kind] = calls > 0 ? amounts[kind] : lease->usual[kind];
    }
    for (int kind = 0; kind < LEASE_RATES; kind++)
        lease->unreported[kind] += rates[kind];
    lease->in_flight += calls;
    lease->held += held;
    lease->held_tokens += held_tokens;
    for (int period = 0; period < PERIOD_COUNT; period++)
        lease->spent[period] = quota_add(lease->spent[period], costs[period]);
}

bool lease_is_urgent(const struct lease *lease) {
    bool any = false;
    for (int kind = 0; kind < LEASE_KINDS; kind++)
        any |= is_limited(lease, kind) &&
               (lease->room[kind] < lease->size[kind] / 2 ||
                (lease->usual[kind] && lease->size[kind] <= lease->usual[kind]));
    return any;
}

bool lease_has_room(const struct lease *lease) {
    bool any = false;
    for (int kind = 0; kind < LEASE_KINDS; kind++)
        any |= lease->room[kind] > 0;
    return any;
}

int64_t lease_unconfirmed(const struct lease *lease, int period) {
    return lease->spent[period] - lease->acknowledged[period];
}

void lease_restore_own(struct lease *lease, int period, int64_t nanos) {
    int64_t more = MAX(nanos - lease->spent[period], 0);
    lease->spent[period] += more;
    lease->acknowledged[period] += more;
}

void lease_restore_unconfirmed(struct lease *lease, int period, int64_t nanos) {
    lease->acknowledged[period] = MAX(lease->spent[period] - nanos, 0);
}

/* All nodes' blocks together are at most half of what is left. Near a limit they shrink to nothing,
 * and each call asks. */
static int64_t block_of(const struct lease *lease, const struct use *use, int kind, int64_t nodes) {
    double wanted =
        fmax(BLOCK_CALLS * (double)lease->usual[kind], BLOCK_GROWTH * (double)lease->taken[kind]);
    return MIN(whole(wanted), MAX(left_of(&lease->quota, use, kind), 0) / (2 * nodes));
}

struct lease_report lease_report(struct lease *lease, const struct use *use, int64_t nodes,
                                 bool wants_block) {
    const struct quota *quota = &lease->quota;
    struct lease_report report = {
        .day = lease->day,
        .limits = {quota->requests_per_minute, quota->tokens_per_minute, quota->max_concurrency},
        .spend_limits = {quota_spend_limit(quota, QUOTA_DAY),
                         quota_spend_limit(quota, QUOTA_MONTH)},
        .in_flight = lease->in_flight,
        .held = lease->held,
        .held_tokens = lease->held_tokens};
    const double levels[] = {use->requests.level, use->tokens.level};
    for (int kind = 0; kind < LEASE_RATES; kind++) {
        report.added[kind] = whole(lease->unreported[kind] * THOUSANDTHS);
        report.at_least[kind] = lease->is_unsure ? whole(levels[kind] * THOUSANDTHS) : 0;
        lease->unreported[kind] = 0;
    }
    const int64_t totals[] = {use->spent_today, use->spent_this_month};
    for (int period = 0; period < PERIOD_COUNT; period++) {
        report.sent_before[period] = lease->sent[period];
        report.spent[period] = lease->sent[period] = lease->spent[period];
        report.acknowledged[period] = lease->acknowledged[period];
        report.seen[period] = totals[period] - lease_unconfirmed(lease, period);
    }
    for (int kind = 0; kind < LEASE_KINDS; kind++) {
        report.block[kind] = wants_block ? block_of(lease, use, kind, nodes) : 0;
        report.kept[kind] = lease->room[kind] = MIN(MAX(lease->room[kind], 0), report.block[kind]);
        report.need[kind] = lease->need[kind];
        report.least[kind] = lease->least[kind];
        report.most[kind] = lease->most[kind];
        lease->taken[kind] = lease->need[kind] = lease->least[kind] = lease->most[kind] = 0;
    }
    lease->is_unsure = false;
    return report;
}

void lease_take_back(struct lease *lease, const struct lease_report *report) {
    if (report->day == lease->day)
        memcpy(lease->sent, report->sent_before, sizeof lease->sent);
}

/* Spend only grows, so the larger figure is the later. */
static void raise_spend(struct use *use, const int64_t totals[PERIOD_COUNT]) {
    use->spent_today = MAX(use->spent_today, totals[PERIOD_DAY]);
    use->spent_this_month = MAX(use->spent_this_month, totals[PERIOD_MONTH]);
}

static void take_gauges(const struct lease *lease, struct use *use,
                        const struct lease_totals *totals) {
    struct bucket *buckets[] = {&use->requests, &use->tokens};
    for (int kind = 0; kind < LEASE_RATES; kind++) {
        buckets[kind]->per_minute = (double)totals->per_minute[kind];
        buckets[kind]->level =
            fmax((double)totals->levels[kind] / THOUSANDTHS + lease->unreported[kind], 0);
    }
    use->in_flight = totals->in_flight;
    use->held = totals->held;
    use->held_tokens = totals->held_tokens;
}

void lease_take_answer(struct lease *lease, struct use *use, const struct lease_report *report,
                       const struct lease_answer *answer) {
    take_gauges(lease, use, &answer->totals);
    use->in_flight += lease->in_flight - report->in_flight;
    use->held += lease->held - report->held;
    use->held_tokens += lease->held_tokens - report->held_tokens;
    for (int kind = 0; kind < LEASE_KINDS; kind++) {
        lease->room[kind] += answer->granted[kind];
        lease->size[kind] = report->kept[kind] + answer->granted[kind];
    }
    if (report->day != lease->day)
        return;
    int64_t totals[PERIOD_COUNT];
    for (int period = 0; period < PERIOD_COUNT; period++) {
        int64_t since = lease->spent[period] - report->spent[period];
        totals[period] = answer->totals.spent[period] + since;
        /* After a crash, the store can know of more than this node's disk. */
        lease->acknowledged[period] = answer->recorded[period];
        lease->spent[period] = answer->recorded[period] + since;
    }
    raise_spend(use, totals);
}

void lease_hear_news(struct lease *lease, struct use *use, const struct lease_totals *totals,
                     bool is_settled) {
    if (is_settled)
        take_gauges(lease, use, totals);
    if (totals->day == lease->day)
        raise_spend(use, totals->spent);
}

struct use lease_use_partitioned(const struct lease *lease, const struct use *use, int64_t nodes) {
    struct use assumed = *use;
    int64_t *totals[] = {&assumed.spent_today, &assumed.spent_this_month};
    for (int period = 0; period < PERIOD_COUNT; period++) {
        double own = (double)lease_unconfirmed(lease, period);
        *totals[period] = quota_add(*totals[period], whole(own * (double)(nodes - 1)));
    }
    assumed.in_flight = lease->in_flight * nodes;
    assumed.held = whole((double)lease->held * (double)nodes);
    assumed.held_tokens = lease->held_tokens * nodes;
    return assumed;
}

void lease_note_partitioned(struct lease *lease, const struct use *before, struct use *use,
                            int64_t nodes) {
    double others = (double)(nodes - 1);
    use->requests.level += others * (use->requests.level - before->requests.level);
    use->tokens.level =
        fmax(use->tokens.level + others * (use->tokens.level - before->tokens.level), 0);
    for (int kind = 0; kind < LEASE_RATES; kind++)
        lease->unreported[kind] = 0; /* by the time of the next report, it may have drained */
    for (int kind = 0; kind < LEASE_KINDS; kind++)
        lease->room[kind] = 0;
}
