#include <stdlib.h>

#include "lib/base/lock.h"
#include "services/quota/ledger_parts.h"

enum {
    UNUSED_MS = 30000, /* then a lease goes back, unless another node has recalled it sooner */
    RECALLED_MS = 1000,
    /* A call may have just ended on another node, which gets this part of the wait to say so. */
    GRACE_PARTS = 4,
};

bool leases_begin(struct ledger *ledger, int64_t nodes, int64_t wait_ms_max) {
    struct leases *leases = &ledger->leases;
    leases->nodes = nodes;
    leases->is_down = true;
    leases->wait_ms_max = wait_ms_max;
    struct link *lists[] = {&leases->urgent,  &leases->due,         &leases->leased,
                            &leases->unsaved, &leases->unconfirmed, &leases->waiters};
    for (size_t i = 0; i < COUNT(lists); i++)
        list_init(lists[i]);
    ledger->tenants.are_shared = ledger->users.are_shared = true;
    return account_add_share(ledger->bill);
}

bool leases_are_on(const struct ledger *ledger) {
    return ledger->bill->share != NULL;
}

static void wake_if_urgent(struct leases *leases) {
    if (!leases->urgent_task || list_is_empty(&leases->urgent))
        return;
    loop_send(leases->loop, leases->urgent_task);
    leases->urgent_task = NULL;
}

void leases_wake_when_urgent(struct ledger *ledger, struct loop *loop, struct task *urgent_task) {
    HOLD_LOCK(&ledger->lock);
    ledger->leases.loop = loop;
    ledger->leases.urgent_task = urgent_task;
    wake_if_urgent(&ledger->leases);
}

static void make_due(struct leases *leases, struct account_share *share, bool is_urgent) {
    if (link_is_listed(&share->due) && (share->is_urgent || !is_urgent))
        return;
    link_remove(&share->due);
    list_append(is_urgent ? &leases->urgent : &leases->due, &share->due);
    share->is_urgent = is_urgent;
    wake_if_urgent(leases);
}

/* Nothing that another node does can lift it. */
static bool is_final(const struct quota_verdict *verdict) {
    return verdict->answer > QUOTA_NOT_YET ||
           (verdict->answer == QUOTA_NOT_YET && strcmp(verdict->key, "requests_per_minute") == 0);
}

bool leases_must_ask(struct ledger *ledger, struct account *account,
                     const struct reservation *reservation, const struct estimate *estimate,
                     const struct quota_verdict *verdict, int64_t now) {
    struct leases *leases = &ledger->leases;
    struct account_share *share = account->share;
    const struct quota_waiter *waiter = &reservation->waiter;
    bool fits = verdict->answer == QUOTA_FITS;
    if (verdict->answer == QUOTA_HELD) {
        if (!leases->is_down) /* only an answer shows that a node has died, with what it held */
            make_due(leases, share, false);
        return false;
    }
    /* A node that has not given its lease back by then is dead or paused, so it uses none. */
    if (leases->is_down || is_final(verdict) || now >= waiter->give_up_at ||
        (waiter->since && now >= clock_after_ms(waiter->since, leases->wait_ms_max)))
        return false;
    bool others_have_calls = account->use.in_flight > share->lease.in_flight;
    int64_t grace_ms = others_have_calls ? leases->wait_ms_max / GRACE_PARTS : 0;
    if (!fits && waiter->since && share->answered_round > waiter->round &&
        now >= clock_after_ms(waiter->since, grace_ms))
        return false;
    if (lease_covers(&share->lease, estimate, reservation->is_held) && fits)
        return false;
    share->used_at = now;
    make_due(leases, share, true);
    return true;
}

void leases_wait(struct ledger *ledger, struct quota_waiter *waiter, int64_t now) {
    if (!waiter->since) {
        waiter->since = now;
        waiter->round = ledger->leases.round;
    }
    list_append(&ledger->leases.waiters, &waiter->link);
}

/* The disk follows from an outage to the next answer. At other times one is a moment away. */
static void note_unconfirmed(struct leases *leases, struct account_share *share) {
    share->was_partitioned |= leases->is_down && lease_unconfirmed(&share->lease, PERIOD_MONTH) > 0;
    if (share->was_partitioned)
        list_append_once(&leases->unconfirmed, &share->unconfirmed);
}

static void note_spend(struct leases *leases, struct account_share *share,
                       const struct use *before) {
    const struct use *use = &share->account->use;
    if (use->spent_today == before->spent_today &&
        use->spent_this_month == before->spent_this_month)
        return;
    list_append_once(&leases->unsaved, &share->unsaved);
    note_unconfirmed(leases, share);
}

void leases_note(struct ledger *ledger, struct account *account, const struct use *before,
                 int64_t now) {
    struct leases *leases = &ledger->leases;
    struct account_share *share = account->share;
    lease_note(&share->lease, before, &account->use);
    note_spend(leases, share, before);
    share->used_at = now;
    if (leases->is_down)
        lease_note_partitioned(&share->lease, before, &account->use, leases->nodes);
    else
        make_due(leases, share, lease_is_urgent(&share->lease));
}

void leases_note_raised(struct ledger *ledger, struct account *account, const struct use *before) {
    note_spend(&ledger->leases, account->share, before);
    if (!ledger->leases.is_down && account->use.spent_this_month > before->spent_this_month)
        make_due(&ledger->leases, account->share, false);
}

static void report_anew(struct leases *leases, struct account *account) {
    account->share->lease.is_unsure = true;
    account->share->stamp = 0;
    make_due(leases, account->share, false);
}

void leases_note_up(struct ledger *ledger, int64_t nodes, bool has_forgotten) {
    struct leases *leases = &ledger->leases;
    HOLD_LOCK(&ledger->lock);
    if (leases->is_down || has_forgotten) {
        report_anew(leases, ledger->bill);
        LIST_EACH(link, &ledger->tenants.by_use)
            report_anew(leases, CONTAINER_OF(link, struct account, by_use));
        LIST_EACH(link, &ledger->users.by_use)
            report_anew(leases, CONTAINER_OF(link, struct account, by_use));
    }
    leases->nodes = nodes;
    leases->is_down = false;
}

/* Nothing stays listed, so that idle accounts can still make room for new ones. */
void leases_note_down(struct ledger *ledger) {
    struct leases *leases = &ledger->leases;
    HOLD_LOCK(&ledger->lock);
    leases->is_down = true;
    for (struct link *link;
         (link = list_shift(&leases->urgent)) || (link = list_shift(&leases->due));)
        note_unconfirmed(leases, SHARE_OF(link, due));
    while (list_shift(&leases->leased))
        continue;
    ledger_wake(&leases->waiters);
}

static bool is_unused(const struct account_share *share, int64_t now) {
    return !share->used_at || now >= clock_after_ms(share->used_at, UNUSED_MS);
}

size_t leases_start_round(struct ledger *ledger, struct lease_renewal *renewals, size_t room,
                          bool all, struct quota_time time) {
    struct leases *leases = &ledger->leases;
    size_t count = 0;
    HOLD_LOCK(&ledger->lock);
    while (all && !list_is_empty(&leases->leased) &&
           is_unused(SHARE_OF(leases->leased.next, leased), time.now))
        make_due(leases, SHARE_OF(list_shift(&leases->leased), leased), false);
    for (struct link *link; count < room && ((link = list_shift(&leases->urgent)) ||
                                             (all && (link = list_shift(&leases->due))));) {
        struct account_share *share = SHARE_OF(link, due);
        struct account *account = share->account;
        bool wants_block = !is_unused(share, time.now) && time.now >= share->recalled_until;
        account_advance(account, time);
        share->is_in_round = true;
        renewals[count] =
            (struct lease_renewal){account, .report = lease_report(&share->lease, &account->use,
                                                                   leases->nodes, wants_block)};
        renewals[count++].report.monthly = account->monthly;
    }
    leases->round += count > 0;
    return count;
}

static void note_totals(struct leases *leases, struct account_share *share,
                        const struct lease_totals *totals, const struct use *before) {
    share->stamp = MAX(share->stamp, totals->stamp);
    if (totals->monthly && !share->account->monthly && before->spent_this_month)
        list_append_once(&leases->unsaved, &share->unsaved);
    share->account->monthly |= totals->monthly != 0;
    note_spend(leases, share, before);
    crossings_note_spend(&CONTAINER_OF(leases, struct ledger, leases)->crossings, share->account);
    ledger_wake_if_changed(share->account, before);
}

static void take_answer(struct leases *leases, const struct lease_renewal *renewal,
                        struct quota_time time) {
    struct account *account = renewal->account;
    struct account_share *share = account->share;
    account_advance(account, time);
    const struct use before = account->use;
    lease_take_answer(&share->lease, &account->use, &renewal->report, &renewal->answer);
    share->answered_round = leases->round;
    note_totals(leases, share, &renewal->answer.totals, &before);
    note_unconfirmed(leases, share);
    share->was_partitioned &= leases->is_down;
    link_remove(&share->leased);
    if (lease_has_room(&share->lease))
        list_append(&leases->leased, &share->leased);
}

void leases_end_round(struct ledger *ledger, const struct lease_renewal *renewals, size_t count,
                      struct quota_time time) {
    HOLD_LOCK(&ledger->lock);
    for (size_t i = 0; i < count; i++) {
        struct account_share *share = renewals[i].account->share;
        share->is_in_round = false;
        if (renewals[i].is_refused)
            lease_take_back(&share->lease, &renewals[i].report);
        if (renewals[i].is_answered)
            take_answer(&ledger->leases, &renewals[i], time);
        else
            note_unconfirmed(&ledger->leases, share);
    }
    ledger_wake(&ledger->leases.waiters);
}

static void hear_news(struct leases *leases, struct account_share *share,
                      const struct lease_totals *totals, bool is_recall, struct quota_time time) {
    bool is_settled = !share->is_in_round && !link_is_listed(&share->due);
    account_advance(share->account, time);
    const struct use before = share->account->use;
    lease_hear_news(&share->lease, &share->account->use, totals,
                    is_settled && totals->stamp > share->stamp);
    note_totals(leases, share, totals, &before);
    if (!is_recall)
        return;
    share->recalled_until = clock_after_ms(time.now, RECALLED_MS);
    if (!is_settled || !share->answered_round || lease_has_room(&share->lease))
        make_due(leases, share, true);
}

/* NULL while the store is down. The account is then opened all the same, so that it is reported,
 * and answered for, when the store is back. */
static struct account_share *share_named(struct ledger *ledger, struct span tenant,
                                         struct span user) {
    struct account *account = ledger_account(ledger, tenant, user, ledger->accounts_limit);
    return account && !ledger->leases.is_down ? account->share : NULL;
}

void leases_hear_news(struct ledger *ledger, struct span tenant, struct span user,
                      const struct lease_totals *totals, bool is_recall, struct quota_time time) {
    HOLD_LOCK(&ledger->lock);
    struct account_share *share = share_named(ledger, tenant, user);
    if (share)
        hear_news(&ledger->leases, share, totals, is_recall, time);
}

void leases_note_listening(struct ledger *ledger) {
    HOLD_LOCK(&ledger->lock);
    ledger->leases.missed_round = ledger->leases.round;
}

void leases_ask_after(struct ledger *ledger, struct span tenant, struct span user) {
    HOLD_LOCK(&ledger->lock);
    struct account_share *share = share_named(ledger, tenant, user);
    if (share && share->answered_round <= ledger->leases.missed_round)
        make_due(&ledger->leases, share, false);
}
