/* The ledger's spend, on its way from and to the disk. */
#include "state/ledger_parts.h"

struct restoration {
    struct ledger *ledger;
    int64_t limit;
    struct quota_time time;
};

struct account *ledger_account(struct ledger *ledger, struct span tenant, struct span user,
                               int64_t limit) {
    if (!tenant.len)
        return ledger->bill;
    return accounts_open_in_spare_room(user.len ? &ledger->users : &ledger->tenants, tenant, user,
                                       limit);
}

static bool open_if_counted(void *context, const struct spend_row *row) {
    const struct restoration *restoration = context;
    return !row->nanos || !(row->monthly || row->day == restoration->time.day) ||
           ledger_account(restoration->ledger, row->tenant, row->user, NONE);
}

/* NULL if there is no room for it. */
static struct account *account_of(const struct restoration *restoration,
                                  const struct spend_row *row) {
    struct account *account =
        ledger_account(restoration->ledger, row->tenant, row->user, restoration->limit);
    if (account) {
        account->monthly |= row->monthly;
        account_advance(account, restoration->time);
    }
    return account;
}

static bool add_own_row(void *context, const struct spend_row *row) {
    const struct restoration *restoration = context;
    struct account *account = account_of(restoration, row);
    if (!account)
        return true;
    struct use *use = &account->use;
    use->spent_this_month = quota_add(use->spent_this_month, row->nanos);
    if (row->day == restoration->time.day)
        use->spent_today = quota_add(use->spent_today, row->nanos);
    if (account->share) {
        struct lease *lease = &account->share->lease;
        lease->spent[PERIOD_DAY] = lease->acknowledged[PERIOD_DAY] = use->spent_today;
        lease->spent[PERIOD_MONTH] = lease->acknowledged[PERIOD_MONTH] = use->spent_this_month;
    }
    return true;
}

static bool has_figure_of(int period, const struct spend_row *row, struct quota_time time) {
    return row->nanos &&
           row->day == (period == PERIOD_DAY ? time.day : first_day_of_month(time.day));
}

static bool raise_to_row(void *context, const struct spend_row *row) {
    const struct restoration *restoration = context;
    struct account *account = account_of(restoration, row);
    if (!account)
        return true;
    int64_t *totals[] = {&account->use.spent_today, &account->use.spent_this_month};
    for (int period = 0; period < PERIOD_COUNT; period++)
        if (has_figure_of(period, row, restoration->time))
            *totals[period] = MAX(*totals[period], quota_add(row->nanos, 0));
    return true;
}

/* Spend that a limit counts comes back first, even beyond a bound that has since been lowered. */
static bool restore(struct restoration restoration, struct database *db,
                    bool (*take_row)(void *context, const struct spend_row *row)) {
    int64_t today = restoration.time.day, first = first_day_of_month(today);
    return spend_file_read(db, first, today, open_if_counted, &restoration) &&
           spend_file_read(db, first, today, take_row, &restoration);
}

bool ledger_restore(struct ledger *ledger, struct database *db, int64_t accounts_limit,
                    struct quota_time time) {
    return restore((struct restoration){ledger, accounts_limit, time}, db, add_own_row);
}

bool ledger_restore_totals(struct ledger *ledger, struct database *db, int64_t accounts_limit,
                           struct quota_time time) {
    return restore((struct restoration){ledger, accounts_limit, time}, db, raise_to_row);
}

static bool restore_unconfirmed_row(void *context, const struct spend_row *row) {
    const struct restoration *restoration = context;
    struct account *account = ledger_account(restoration->ledger, row->tenant, row->user, 0);
    for (int period = 0; account && period < PERIOD_COUNT; period++) {
        if (!has_figure_of(period, row, restoration->time))
            continue;
        lease_restore_unconfirmed(&account->share->lease, period, row->nanos);
        account->share->was_apart = true;
    }
    return true;
}

bool ledger_restore_unconfirmed(struct ledger *ledger, struct database *db,
                                struct quota_time time) {
    return spend_file_read(db, first_day_of_month(time.day), time.day, restore_unconfirmed_row,
                           &(struct restoration){.ledger = ledger, .time = time});
}

static void put_row(struct spend_batch *batch, const struct account *account, int64_t day,
                    int64_t nanos) {
    char *names = batch->names[batch->count];
    memcpy(names, account->names, (size_t)account->tenant_len + account->user_len);
    batch->rows[batch->count++] =
        (struct spend_row){.day = day,
                           .tenant = {names, account->tenant_len},
                           .user = {names + account->tenant_len, account->user_len},
                           .nanos = nanos,
                           .monthly = account->monthly};
}

static void move_to_batch(struct spend_batch *batch, const struct account *account, int64_t day,
                          int64_t *nanos) {
    if (*nanos <= 0)
        return;
    put_row(batch, account, day, *nanos);
    *nanos = 0;
}

/* `take` adds at most two rows. */
static bool take_listed(struct ledger *ledger, struct link *list, struct spend_batch *batch,
                        void (*take)(struct link *link, struct spend_batch *batch)) {
    pthread_mutex_lock(&ledger->lock);
    for (struct link *link; batch->count + 2 <= SPEND_BATCH_ROWS && (link = list_shift(list));)
        take(link, batch);
    bool more = !list_is_empty(list);
    pthread_mutex_unlock(&ledger->lock);
    return more;
}

static void take_own(struct link *link, struct spend_batch *batch) {
    struct account *account = CONTAINER_OF(link, struct account, changed);
    move_to_batch(batch, account, account->unsaved[1].day, &account->unsaved[1].nanos);
    move_to_batch(batch, account, account->unsaved[0].day, &account->unsaved[0].nanos);
}

static void put_figures(struct spend_batch *batch, const struct account_share *share, int64_t today,
                        int64_t month) {
    put_row(batch, share->account, share->lease.day, today);
    put_row(batch, share->account, first_day_of_month(share->lease.day), month);
}

static void take_totals(struct link *link, struct spend_batch *batch) {
    const struct account_share *share = SHARE_OF(link, unsaved);
    const struct use *use = &share->account->use;
    put_figures(batch, share, use->spent_today, use->spent_this_month);
}

static void take_unconfirmed(struct link *link, struct spend_batch *batch) {
    struct account_share *share = SHARE_OF(link, unconfirmed);
    int64_t today = share->was_apart ? lease_unconfirmed(&share->lease, PERIOD_DAY) : 0;
    int64_t month = share->was_apart ? lease_unconfirmed(&share->lease, PERIOD_MONTH) : 0;
    put_figures(batch, share, today, month);
}

bool ledger_take_unsaved(struct ledger *ledger, struct spend_batch *batch) {
    return take_listed(ledger, &ledger->changed, batch, take_own);
}

bool ledger_take_totals(struct ledger *ledger, struct spend_batch *batch) {
    return take_listed(ledger, &ledger->leases.unsaved, batch, take_totals);
}

bool ledger_take_unconfirmed(struct ledger *ledger, struct spend_batch *batch) {
    return take_listed(ledger, &ledger->leases.unconfirmed, batch, take_unconfirmed);
}

bool ledger_note_saving(struct ledger *ledger, bool saved) {
    return atomic_exchange(&ledger->failing, !saved);
}

bool ledger_is_failing(struct ledger *ledger) {
    return ledger->failing;
}
