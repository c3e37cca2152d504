/* The ledger's spend, on its way from and to the disk. */
#include "state/ledger_parts.h"

struct restoration {
    struct ledger *ledger;
    int64_t limit;
    struct quota_time time;
    bool is_own; /* else it is other nodes' spend */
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
    return !(row->monthly || row->day == restoration->time.day) ||
           ledger_account(restoration->ledger, row->tenant, row->user, NONE);
}

static bool add_row(void *context, const struct spend_row *row) {
    const struct restoration *restoration = context;
    struct account *account =
        ledger_account(restoration->ledger, row->tenant, row->user, restoration->limit);
    if (!account)
        return true;
    struct use *use = &account->use;
    account->monthly |= row->monthly;
    account_advance(account, restoration->time);
    use->spent_this_month = quota_add(use->spent_this_month, row->nanos);
    if (row->day == restoration->time.day)
        use->spent_today = quota_add(use->spent_today, row->nanos);
    if (account->share && restoration->is_own) {
        struct lease *lease = &account->share->lease;
        lease->spent[PERIOD_DAY] = lease->acknowledged[PERIOD_DAY] = use->spent_today;
        lease->spent[PERIOD_MONTH] = lease->acknowledged[PERIOD_MONTH] = use->spent_this_month;
    }
    return true;
}

/* Spend that a limit counts comes back first, even beyond a bound that has since been lowered. */
static bool restore(struct restoration restoration, struct database *db) {
    int64_t today = restoration.time.day, first = first_day_of_month(today);
    return spend_file_read(db, first, today, open_if_counted, &restoration) &&
           spend_file_read(db, first, today, add_row, &restoration);
}

bool ledger_restore(struct ledger *ledger, struct database *db, int64_t accounts_limit,
                    struct quota_time time) {
    return restore((struct restoration){ledger, accounts_limit, time, true}, db);
}

bool ledger_restore_others(struct ledger *ledger, struct database *db, int64_t accounts_limit,
                           struct quota_time time) {
    return restore((struct restoration){ledger, accounts_limit, time, false}, db);
}

static bool restore_unsent_row(void *context, const struct spend_row *row) {
    const struct restoration *restoration = context;
    struct account *account = ledger_account(restoration->ledger, row->tenant, row->user, 0);
    if (!account || !row->nanos)
        return true;
    account->share->has_unsent_on_disk = true;
    if (row->day == restoration->time.day)
        lease_restore_unsent(&account->share->lease, PERIOD_DAY, row->nanos);
    if (row->day == first_day_of_month(restoration->time.day))
        lease_restore_unsent(&account->share->lease, PERIOD_MONTH, row->nanos);
    return true;
}

bool ledger_restore_unsent(struct ledger *ledger, struct database *db, struct quota_time time) {
    return spend_file_read(db, first_day_of_month(time.day), time.day, restore_unsent_row,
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
                        void (*take)(const struct ledger *ledger, struct link *link,
                                     struct spend_batch *batch)) {
    pthread_mutex_lock(&ledger->lock);
    for (struct link *link; batch->count + 2 <= SPEND_BATCH_ROWS && (link = list_shift(list));)
        take(ledger, link, batch);
    bool more = !list_is_empty(list);
    pthread_mutex_unlock(&ledger->lock);
    return more;
}

static void take_own(const struct ledger *ledger, struct link *link, struct spend_batch *batch) {
    (void)ledger;
    struct account *account = CONTAINER_OF(link, struct account, changed);
    move_to_batch(batch, account, account->unsaved[1].day, &account->unsaved[1].nanos);
    move_to_batch(batch, account, account->unsaved[0].day, &account->unsaved[0].nanos);
}

static void take_others(const struct ledger *ledger, struct link *link, struct spend_batch *batch) {
    (void)ledger;
    struct account_share *share = SHARE_OF(link, unsaved);
    struct lease *lease = &share->lease;
    move_to_batch(batch, share->account, lease->day, &lease->unsaved_today);
    move_to_batch(batch, share->account, first_day_of_month(lease->day), &lease->unsaved_earlier);
}

static void take_unsent(const struct ledger *ledger, struct link *link, struct spend_batch *batch) {
    struct account_share *share = SHARE_OF(link, unsent);
    const struct lease *lease = &share->lease;
    int64_t today = ledger->leases.is_down ? lease_unsent(lease, PERIOD_DAY) : 0;
    int64_t month = ledger->leases.is_down ? lease_unsent(lease, PERIOD_MONTH) : 0;
    put_row(batch, share->account, lease->day, today);
    put_row(batch, share->account, first_day_of_month(lease->day), month);
    share->has_unsent_on_disk = today || month;
}

bool ledger_take_unsaved(struct ledger *ledger, struct spend_batch *batch) {
    return take_listed(ledger, &ledger->changed, batch, take_own);
}

bool ledger_take_others(struct ledger *ledger, struct spend_batch *batch) {
    return take_listed(ledger, &ledger->leases.unsaved, batch, take_others);
}

bool ledger_take_unsent(struct ledger *ledger, struct spend_batch *batch) {
    return take_listed(ledger, &ledger->leases.unsent, batch, take_unsent);
}

bool ledger_note_saving(struct ledger *ledger, bool saved) {
    return atomic_exchange(&ledger->failing, !saved);
}

bool ledger_is_failing(struct ledger *ledger) {
    return ledger->failing;
}
