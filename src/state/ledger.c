#include "state/ledger.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { OUTPUT_SLOTS = 4096 };

struct ledger {
    pthread_mutex_t lock;
    struct account *bill;
    struct accounts tenants, users;
    struct link changed;
    atomic_bool failing;
    /* The top half of a workflow's hash, and then its usual output. */
    _Atomic uint64_t outputs[OUTPUT_SLOTS];
};

struct ledger *ledger_new(void) {
    struct ledger *ledger = calloc(1, sizeof *ledger);
    if (!ledger || !(ledger->bill = calloc(1, sizeof *ledger->bill))) {
        free(ledger);
        return NULL;
    }
    pthread_mutex_init(&ledger->lock, NULL);
    accounts_init(&ledger->tenants);
    accounts_init(&ledger->users);
    list_init(&ledger->changed);
    return ledger;
}

void ledger_free(struct ledger *ledger) {
    if (!ledger)
        return;
    accounts_free(&ledger->tenants);
    accounts_free(&ledger->users);
    pthread_mutex_destroy(&ledger->lock);
    free(ledger->bill);
    free(ledger);
}

static struct account *find(struct ledger *ledger, struct span tenant, struct span user) {
    return !tenant.len ? ledger->bill
                       : accounts_find(user.len ? &ledger->users : &ledger->tenants, tenant, user);
}

static struct account *open_account(struct ledger *ledger, enum scope scope,
                                    const struct applicant *who, struct quota_time time) {
    if (scope == SCOPE_USER)
        return accounts_open(&ledger->users, who->tenant, who->user, who->users_limit, time);
    if (scope == SCOPE_TENANT)
        return accounts_open(&ledger->tenants, who->tenant, SPAN_NONE, who->tenants_limit, time);
    return ledger->bill;
}

static bool judge(struct ledger *ledger, const struct applicant *applicant,
                  struct reservation *reservation, struct quota_time time, struct denial *denial) {
    *denial = (struct denial){0};
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        if (!reservation->quotas[scope])
            continue;
        struct account *account = open_account(ledger, scope, applicant, time);
        if (!(reservation->accounts[scope] = account)) {
            if (denial->verdict.answer == QUOTA_FITS)
                *denial = (struct denial){scope, .no_room = true};
            return false;
        }
        use_advance(&account->use, time);
        quota_adopt(reservation->quotas[scope], &account->use);
        account->monthly |= !isnan(reservation->quotas[scope]->usd_per_month);
        struct quota_verdict verdict =
            quota_judge(reservation->quotas[scope], &account->use, &reservation->estimate);
        if (quota_verdict_outranks(&verdict, &denial->verdict))
            *denial = (struct denial){scope, .verdict = verdict};
    }
    return denial->verdict.answer == QUOTA_FITS;
}

bool ledger_reserve(struct ledger *ledger, const struct applicant *applicant,
                    struct reservation *reservation, struct quota_time time,
                    struct denial *denial) {
    pthread_mutex_lock(&ledger->lock);
    reservation->is_held = judge(ledger, applicant, reservation, time, denial);
    for (enum scope scope = 0; reservation->is_held && scope < SCOPE_COUNT; scope++)
        if (reservation->quotas[scope])
            quota_reserve(reservation->quotas[scope], &reservation->accounts[scope]->use,
                          &reservation->estimate);
    pthread_mutex_unlock(&ledger->lock);
    return reservation->is_held;
}

/* `*use` becomes what it would be with the new estimate. The call keeps its place and request. */
static struct quota_verdict try_revision(struct quota quota, struct use *use,
                                         const struct estimate *held,
                                         const struct estimate *wanted) {
    quota.requests_per_minute = quota.max_concurrency = NONE;
    quota_settle(&quota, use, held, 0, 0);
    struct quota_verdict verdict = quota_judge(&quota, use, wanted);
    quota_reserve(&quota, use, wanted);
    return verdict;
}

bool ledger_revise(struct ledger *ledger, struct reservation *reservation,
                   const struct estimate *estimate, struct quota_time time, struct denial *denial) {
    INVARIANT(reservation->is_held);
    struct use revised[SCOPE_COUNT] = {0};
    *denial = (struct denial){0};
    pthread_mutex_lock(&ledger->lock);
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        if (!reservation->quotas[scope])
            continue;
        revised[scope] = reservation->accounts[scope]->use;
        use_advance(&revised[scope], time);
        struct quota_verdict verdict = try_revision(*reservation->quotas[scope], &revised[scope],
                                                    &reservation->estimate, estimate);
        if (quota_verdict_outranks(&verdict, &denial->verdict))
            *denial = (struct denial){scope, .verdict = verdict};
    }
    bool fits = denial->verdict.answer == QUOTA_FITS;
    for (enum scope scope = 0; fits && scope < SCOPE_COUNT; scope++)
        if (reservation->quotas[scope])
            reservation->accounts[scope]->use = revised[scope];
    pthread_mutex_unlock(&ledger->lock);
    if (fits)
        reservation->estimate = *estimate;
    return fits;
}

/* If the disk fails for days, the earlier ones' spend is stored under the last of them. */
static void note_unsaved(struct ledger *ledger, struct account *account, int64_t cost) {
    struct unsaved *latest = &account->unsaved[0], *earlier = &account->unsaved[1];
    if (latest->nanos && latest->day != account->use.day) {
        *earlier = (struct unsaved){latest->day, quota_add(earlier->nanos, latest->nanos)};
        latest->nanos = 0;
    }
    *latest = (struct unsaved){account->use.day, quota_add(latest->nanos, cost)};
    if (!link_is_listed(&account->changed))
        list_append(&ledger->changed, &account->changed);
}

void ledger_settle(struct ledger *ledger, struct reservation *reservation, int64_t tokens,
                   int64_t cost, struct quota_time time) {
    INVARIANT(reservation->is_held);
    reservation->is_held = false;
    pthread_mutex_lock(&ledger->lock);
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        const struct quota *quota = reservation->quotas[scope];
        struct account *account = reservation->accounts[scope];
        if (!quota)
            continue;
        use_advance(&account->use, time);
        quota_settle(quota, &account->use, &reservation->estimate, tokens, cost);
        if (cost && quota_caps_spend(quota))
            note_unsaved(ledger, account, cost);
    }
    pthread_mutex_unlock(&ledger->lock);
}

struct use ledger_use(struct ledger *ledger, struct span tenant, struct span user,
                      struct quota_time time) {
    pthread_mutex_lock(&ledger->lock);
    const struct account *account = find(ledger, tenant, user);
    struct use use = account ? account->use : (struct use){0};
    pthread_mutex_unlock(&ledger->lock);
    use_advance(&use, time);
    return use;
}

struct ledger_counts ledger_list(struct ledger *ledger, struct tenant_use *out, size_t room,
                                 struct quota_time time) {
    pthread_mutex_lock(&ledger->lock);
    struct ledger_counts counts = {ledger->tenants.count, ledger->users.count};
    struct link *link = ledger->tenants.by_use.previous;
    for (size_t i = 0; i < MIN(room, (size_t)counts.tenants); i++, link = link->previous) {
        const struct account *account = CONTAINER_OF(link, struct account, by_use);
        memcpy(out[i].name, account->names, account->tenant_len);
        out[i].name[account->tenant_len] = '\0';
        out[i].use = account->use;
        use_advance(&out[i].use, time);
    }
    pthread_mutex_unlock(&ledger->lock);
    return counts;
}

int64_t ledger_usual_output(struct ledger *ledger, struct span workflow) {
    uint64_t hash = span_hash(workflow);
    uint64_t slot =
        atomic_load_explicit(&ledger->outputs[hash % OUTPUT_SLOTS], memory_order_relaxed);
    return slot >> 32 == hash >> 32 ? (int64_t)(slot & UINT32_MAX) : NONE;
}

/* A moving mean, which rises faster than it falls. A sample that a race loses is not missed. */
void ledger_note_output(struct ledger *ledger, struct span workflow, int64_t tokens) {
    uint64_t hash = span_hash(workflow);
    int64_t usual = ledger_usual_output(ledger, workflow), sample = MIN(tokens, INT32_MAX);
    usual = usual == NONE ? sample : usual + (sample - usual) / (sample > usual ? 4 : 8);
    atomic_store_explicit(&ledger->outputs[hash % OUTPUT_SLOTS], hash >> 32 << 32 | (uint64_t)usual,
                          memory_order_relaxed);
}

struct restoration {
    struct ledger *ledger;
    int64_t limit, today;
};

static struct account *account_of_row(struct ledger *ledger, const struct spend_row *row,
                                      int64_t limit) {
    if (!row->tenant.len)
        return ledger->bill;
    return accounts_open_in_spare_room(row->user.len ? &ledger->users : &ledger->tenants,
                                       row->tenant, row->user, limit);
}

static bool open_if_counted(void *context, const struct spend_row *row) {
    const struct restoration *restoration = context;
    return !(row->monthly || row->day == restoration->today) ||
           account_of_row(restoration->ledger, row, NONE);
}

static bool add_row(void *context, const struct spend_row *row) {
    const struct restoration *restoration = context;
    struct account *account = account_of_row(restoration->ledger, row, restoration->limit);
    if (!account)
        return true;
    struct use *use = &account->use;
    account->monthly |= row->monthly;
    use->day = restoration->today;
    use->spent_this_month = quota_add(use->spent_this_month, row->nanos);
    if (row->day == restoration->today)
        use->spent_today = quota_add(use->spent_today, row->nanos);
    return true;
}

/* Spend that a limit counts comes back first, even beyond a bound that has since been lowered. */
bool ledger_restore(struct ledger *ledger, struct database *db, int64_t accounts_limit,
                    struct quota_time time) {
    struct restoration restoration = {ledger, accounts_limit, time.day};
    int64_t first = first_day_of_month(time.day);
    return spend_file_read(db, first, time.day, open_if_counted, &restoration) &&
           spend_file_read(db, first, time.day, add_row, &restoration);
}

static void move_to_batch(struct account *account, struct unsaved *unsaved,
                          struct spend_batch *batch) {
    if (!unsaved->nanos)
        return;
    char *names = batch->names[batch->count];
    memcpy(names, account->names, (size_t)account->tenant_len + account->user_len);
    batch->rows[batch->count++] =
        (struct spend_row){.day = unsaved->day,
                           .tenant = {names, account->tenant_len},
                           .user = {names + account->tenant_len, account->user_len},
                           .nanos = unsaved->nanos,
                           .monthly = account->monthly};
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
