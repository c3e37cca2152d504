#include "services/quota/ledger_disk.h"

#include "lib/base/lock.h"

struct restoration {
    struct ledger *ledger;
    struct quota_time time;
};

/* Its figures for the account's own day and month. */
static void figures_of(const struct spend_total *total, const struct account *account,
                       int64_t figures[PERIOD_COUNT]) {
    int64_t day = account->use.day;
    bool is_same_month =
        total->day == day || first_day_of_month(total->day) == first_day_of_month(day);
    figures[PERIOD_DAY] = total->day == day ? quota_add(total->today, 0) : 0;
    figures[PERIOD_MONTH] = is_same_month ? quota_add(total->month, 0) : 0;
}

/* NULL if there is no room for it. One that a limit for the month counts always gets room. */
static struct account *raise_to(struct ledger *ledger, const struct spend_total *total,
                                struct quota_time time, int64_t figures[PERIOD_COUNT]) {
    struct account *account = ledger_account(ledger, total->tenant, total->user,
                                             total->monthly ? NONE : ledger->accounts_limit);
    if (!account)
        return NULL;
    account_advance(account, time);
    account->monthly |= total->monthly;
    figures_of(total, account, figures);
    account->use.spent_today = MAX(account->use.spent_today, figures[PERIOD_DAY]);
    account->use.spent_this_month = MAX(account->use.spent_this_month, figures[PERIOD_MONTH]);
    return account;
}

static void restore_cluster_total(void *context, const struct spend_total *total) {
    const struct restoration *restoration = context;
    raise_to(restoration->ledger, total, restoration->time, (int64_t[PERIOD_COUNT]){0});
}

static void restore_own(void *context, const struct spend_total *total) {
    const struct restoration *restoration = context;
    int64_t figures[PERIOD_COUNT];
    struct account *account = raise_to(restoration->ledger, total, restoration->time, figures);
    if (!account)
        return;
    account->is_unread = false;
    for (int period = 0; account->share && period < PERIOD_COUNT; period++)
        lease_restore_own(&account->share->lease, period, figures[period]);
}

static void restore_unconfirmed(void *context, const struct spend_total *total) {
    const struct restoration *restoration = context;
    struct account *account = ledger_account(restoration->ledger, total->tenant, total->user, 0);
    if (!account)
        return;
    int64_t figures[PERIOD_COUNT];
    figures_of(total, account, figures);
    for (int period = 0; period < PERIOD_COUNT; period++)
        lease_restore_unconfirmed(&account->share->lease, period, figures[period]);
    account->share->was_partitioned = true;
}

bool ledger_restore(struct ledger *ledger, struct database *db, struct quota_time time) {
    struct restoration restoration = {ledger, time};
    int64_t first = first_day_of_month(time.day);
    if (leases_are_on(ledger))
        ledger_read_cluster_spend(db, CLUSTER_TOTAL, first, restore_cluster_total, &restoration);
    ledger_read_totals(db, first, time.day, restore_own, &restoration);
    if (leases_are_on(ledger))
        ledger_read_cluster_spend(db, CLUSTER_UNCONFIRMED, first, restore_unconfirmed,
                                  &restoration);
    return !db->failed;
}

void ledger_raise(struct ledger *ledger, const struct spend_total *total, struct quota_time time) {
    HOLD_LOCK(&ledger->lock);
    struct account *account =
        ledger_account(ledger, total->tenant, total->user, ledger->accounts_limit);
    if (account) {
        account_advance(account, time);
        const struct use before = account->use;
        raise_to(ledger, total, time, (int64_t[PERIOD_COUNT]){0});
        if (account->share)
            leases_note_raised(ledger, account, &before);
    }
}

/* It stays while the lock is open, as it is listed. After a failure its calls go on waiting. */
static void read_account(struct ledger *ledger, struct account *account, struct database *db,
                         struct quota_time time) {
    struct spend_total total = {account_tenant(account), account_user(account), .day = time.day};
    pthread_mutex_unlock(&ledger->lock);
    database_recover(db);
    ledger_read_total(db, &total);
    pthread_mutex_lock(&ledger->lock);
    if (!db->failed)
        restore_own(&(struct restoration){ledger, time}, &total);
}

void ledger_serve_waiters(struct ledger *ledger, struct database *db, struct quota_time time) {
    HOLD_LOCK(&ledger->lock);
    const struct link *last = ledger->awaited.previous;
    for (bool more = !list_is_empty(&ledger->awaited); more;) {
        struct account *account = CONTAINER_OF(ledger->awaited.next, struct account, awaited);
        more = &account->awaited != last;
        if (account->is_unread)
            read_account(ledger, account, db, time);
        if (account->is_unread) { /* it tries again next time, and not at once */
            list_append(&ledger->awaited, list_shift(&ledger->awaited));
            continue;
        }
        link_remove(&account->awaited);
        ledger_wake(&account->waiters);
    }
}

static void add_total(struct spend_batch *batch, const struct account_share *share,
                      enum cluster_spend kind) {
    const struct account *account = share->account;
    struct span name = {memcpy(batch->names[batch->count], account->names, account->node.key.len),
                        account->node.key.len};
    struct spend_total *total = &batch->totals[batch->count++];
    *total = (struct spend_total){span_head(name, account->tenant_len),
                                  span_after(name, account->tenant_len + 1), share->lease.day,
                                  .monthly = account->monthly};
    if (kind == CLUSTER_TOTAL) {
        total->today = account->use.spent_today;
        total->month = account->use.spent_this_month;
    } else if (share->was_partitioned) {
        total->today = lease_unconfirmed(&share->lease, PERIOD_DAY);
        total->month = lease_unconfirmed(&share->lease, PERIOD_MONTH);
    }
}

bool ledger_take_cluster_spend(struct ledger *ledger, enum cluster_spend kind,
                               struct spend_batch *batch) {
    if (!leases_are_on(ledger))
        return false;
    bool is_total = kind == CLUSTER_TOTAL;
    struct link *list = is_total ? &ledger->leases.unsaved : &ledger->leases.unconfirmed;
    HOLD_LOCK(&ledger->lock);
    for (struct link *link; batch->count < SPEND_BATCH_TOTALS && (link = list_shift(list));)
        add_total(batch, is_total ? SHARE_OF(link, unsaved) : SHARE_OF(link, unconfirmed), kind);
    return !list_is_empty(list);
}
