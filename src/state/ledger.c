#include <math.h>
#include <stdlib.h>

#include "state/ledger_parts.h"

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
    account_free(ledger->bill);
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

/* What a call is judged by. */
static struct use present_use(const struct ledger *ledger, const struct account *account) {
    return account->share ? leases_use(ledger, account) : account->use;
}

static void note_change(struct ledger *ledger, struct account *account, const struct use *before,
                        struct quota_time time) {
    if (account->share)
        leases_note(ledger, account, before, time.now);
}

/* Keeps the verdict if it is the gravest so far. False if it must wait for the shared store. */
static bool weigh(struct ledger *ledger, const struct reservation *reservation, enum scope scope,
                  const struct estimate *estimate, const struct quota_verdict *verdict,
                  struct quota_time time, struct denial *denial) {
    struct account *account = reservation->accounts[scope];
    if (account->share &&
        leases_must_ask(ledger, account, reservation, estimate, verdict, time.now))
        return false;
    if (quota_verdict_outranks(verdict, &denial->verdict))
        *denial =
            (struct denial){scope, .verdict = *verdict, .is_of_share = ledger->leases.is_down};
    return true;
}

/* Whether it fits now. If that cannot be told yet, it waits. */
static bool conclude(struct ledger *ledger, struct lease_waiter *waiter, bool must_ask,
                     const struct denial *denial, struct quota_time time) {
    bool fits = denial->verdict.answer == QUOTA_FITS;
    if (fits && must_ask)
        leases_wait(ledger, waiter, time.now);
    return fits && !must_ask;
}

static bool judge(struct ledger *ledger, const struct applicant *applicant,
                  struct reservation *reservation, struct quota_time time, struct denial *denial) {
    bool must_ask = false;
    *denial = (struct denial){0};
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        const struct quota *quota = reservation->quotas[scope];
        if (!quota)
            continue;
        struct account *account = open_account(ledger, scope, applicant, time);
        if (!(reservation->accounts[scope] = account)) {
            if (denial->verdict.answer == QUOTA_FITS)
                *denial = (struct denial){scope, .no_room = true};
            return false;
        }
        account_advance(account, time);
        quota_adopt(quota, &account->use);
        account->monthly |= !isnan(quota->usd_per_month);
        if (account->share)
            account->share->lease.quota = *quota;
        struct use use = present_use(ledger, account);
        struct quota_verdict verdict = quota_judge(quota, &use, &reservation->estimate);
        must_ask |=
            !weigh(ledger, reservation, scope, &reservation->estimate, &verdict, time, denial);
    }
    return conclude(ledger, &reservation->waiter, must_ask, denial, time);
}

bool ledger_reserve(struct ledger *ledger, const struct applicant *applicant,
                    struct reservation *reservation, struct quota_time time,
                    struct denial *denial) {
    pthread_mutex_lock(&ledger->lock);
    reservation->is_held = judge(ledger, applicant, reservation, time, denial);
    for (enum scope scope = 0; reservation->is_held && scope < SCOPE_COUNT; scope++) {
        struct account *account = reservation->accounts[scope];
        if (!reservation->quotas[scope])
            continue;
        struct use before = account->use;
        quota_reserve(reservation->quotas[scope], &account->use, &reservation->estimate);
        note_change(ledger, account, &before, time);
    }
    pthread_mutex_unlock(&ledger->lock);
    return reservation->is_held;
}

void ledger_stop_waiting(struct ledger *ledger, struct lease_waiter *waiter) {
    if (!waiter->waits)
        return;
    pthread_mutex_lock(&ledger->lock);
    link_remove(&waiter->link);
    pthread_mutex_unlock(&ledger->lock);
    loop_recall(waiter->loop, &waiter->mail);
    waiter->waits = false;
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
    bool must_ask = false;
    *denial = (struct denial){0};
    pthread_mutex_lock(&ledger->lock);
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        if (!reservation->quotas[scope])
            continue;
        account_advance(reservation->accounts[scope], time);
        struct use trial = present_use(ledger, reservation->accounts[scope]);
        struct quota_verdict verdict =
            try_revision(*reservation->quotas[scope], &trial, &reservation->estimate, estimate);
        must_ask |= !weigh(ledger, reservation, scope, estimate, &verdict, time, denial);
    }
    bool fits = conclude(ledger, &reservation->waiter, must_ask, denial, time);
    for (enum scope scope = 0; fits && scope < SCOPE_COUNT; scope++) {
        struct account *account = reservation->accounts[scope];
        if (!reservation->quotas[scope])
            continue;
        struct use before = account->use;
        try_revision(*reservation->quotas[scope], &account->use, &reservation->estimate, estimate);
        note_change(ledger, account, &before, time);
    }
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
    list_append_once(&ledger->changed, &account->changed);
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
        account_advance(account, time);
        struct use before = account->use;
        quota_settle(quota, &account->use, &reservation->estimate, tokens, cost);
        note_change(ledger, account, &before, time);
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
