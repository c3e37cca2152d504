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

void ledger_add_row(struct spend_batch *batch, const struct account *account, int64_t day,
                    int64_t nanos) {
    if (nanos <= 0)
        return;
    char *names = batch->names[batch->count];
    memcpy(names, account->names, (size_t)account->tenant_len + account->user_len);
    batch->rows[batch->count++] =
        (struct spend_row){.day = day,
                           .tenant = {names, account->tenant_len},
                           .user = {names + account->tenant_len, account->user_len},
                           .nanos = nanos,
                           .monthly = account->monthly};
}

static void move_to_batch(struct account *account, struct unsaved *unsaved,
                          struct spend_batch *batch) {
    ledger_add_row(batch, account, unsaved->day, unsaved->nanos);
    unsaved->nanos = 0;
}

bool ledger_take_unsaved(struct ledger *ledger, struct spend_batch *batch) {
    pthread_mutex_lock(&ledger->lock);
    for (struct link *link;
         batch->count + 2 <= SPEND_BATCH_ROWS && (link = list_shift(&ledger->changed));) {
        struct account *account = CONTAINER_OF(link, struct account, changed);
        move_to_batch(account, &account->unsaved[1], batch);
        move_to_batch(account, &account->unsaved[0], batch);
    }
    bool more = !list_is_empty(&ledger->changed);
    pthread_mutex_unlock(&ledger->lock);
    return more;
}

bool ledger_note_saving(struct ledger *ledger, bool saved) {
    return atomic_exchange(&ledger->failing, !saved);
}

bool ledger_is_failing(struct ledger *ledger) {
    return ledger->failing;
}
