#include <math.h>
#include <stdlib.h>

#include "lib/base/lock.h"
#include "services/quota/ledger_parts.h"

enum { BUCKETS_PER_LOCK = 128 };

struct ledger *ledger_new(void) {
    struct ledger *ledger = calloc(1, sizeof *ledger);
    if (!ledger || !(ledger->bill = calloc(1, sizeof *ledger->bill))) {
        free(ledger);
        return NULL;
    }
    pthread_mutex_init(&ledger->lock, NULL);
    pthread_mutex_init(&ledger->paying_lock, NULL);
    for (size_t i = 0; i < LEDGER_SHARDS; i++)
        pthread_mutex_init(&ledger->shards[i].lock, NULL);
    list_init(&ledger->tenants.by_use);
    list_init(&ledger->users.by_use);
    list_init(&ledger->bill->waiters);
    list_init(&ledger->awaited);
    list_init(&ledger->crossings.waiting);
    return ledger;
}

void ledger_free(struct ledger *ledger) {
    if (!ledger)
        return;
    for (size_t i = 0; i < LEDGER_SHARDS; i++) {
        ledger_batch_free(&ledger->shards[i].batch);
        pthread_mutex_destroy(&ledger->shards[i].lock);
    }
    for (struct spend_crossing untold; ledger_take_crossing(ledger, &untold);)
        continue;
    accounts_free(&ledger->tenants);
    accounts_free(&ledger->users);
    pthread_mutex_destroy(&ledger->paying_lock);
    pthread_mutex_destroy(&ledger->lock);
    account_free(ledger->bill);
    free(ledger);
}

void ledger_configure(struct ledger *ledger, int64_t accounts_limit, bool has_limits) {
    ledger->accounts_limit = accounts_limit;
    ledger->has_limits = has_limits;
}

bool ledger_is_failing(struct ledger *ledger) {
    return ledger->failing;
}

struct account *ledger_account(struct ledger *ledger, struct span tenant, struct span user,
                               int64_t limit) {
    if (!tenant.len)
        return ledger->bill;
    return accounts_open_in_spare_room(user.len ? &ledger->users : &ledger->tenants, tenant, user,
                                       limit);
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

void ledger_wake(struct link *waiters) {
    for (struct link *link; (link = list_shift(waiters));) {
        struct quota_waiter *waiter = CONTAINER_OF(link, struct quota_waiter, link);
        loop_send(waiter->loop, &waiter->mail);
    }
}

void ledger_wake_if_changed(struct account *account, const struct use *before) {
    const struct use *use = &account->use;
    if (use->held < before->held || use->held_tokens < before->held_tokens ||
        use->in_flight < before->in_flight)
        ledger_wake(&account->waiters);
}

static void note_change(struct ledger *ledger, struct account *account, const struct use *before,
                        struct quota_time time) {
    if (account->share)
        leases_note(ledger, account, before, time.now);
    crossings_note_spend(&ledger->crossings, account);
    ledger_wake_if_changed(account, before);
}

/* Keeps the verdict if it is the gravest so far. False if it must wait for the shared store. */
static bool weigh(struct ledger *ledger, const struct reservation *reservation, enum scope scope,
                  const struct estimate *estimate, struct quota_time time, struct denial *denial) {
    struct account *account = reservation->accounts[scope];
    struct quota quota = *reservation->quotas[scope];
    bool is_cut_off = account->share && ledger->leases.is_down;
    struct use use = is_cut_off ? lease_use_partitioned(&account->share->lease, &account->use,
                                                        ledger->leases.nodes)
                                : account->use;
    if (reservation->is_held) { /* the call keeps its place and its request */
        quota.requests_per_minute = quota.max_concurrency = NONE;
        use.in_flight--;
    }
    struct quota_verdict verdict = quota_judge(&quota, &use, estimate);
    crossings_note_call(&ledger->crossings, account, &quota, is_cut_off ? NULL : &verdict);
    if (estimate->cost)
        account->refused_with =
            verdict.answer == QUOTA_SPENT ? quota_nanos(verdict.limit - verdict.used) : 0;
    if (account->is_unread && estimate->cost && quota_caps_spend(&quota) &&
        verdict.answer == QUOTA_FITS) {
        verdict = (struct quota_verdict){QUOTA_HELD, "its limit on spend", .wait = NS_PER_S};
        thread_wake(&ledger->flusher);
    }
    if (account->share &&
        leases_must_ask(ledger, account, reservation, estimate, &verdict, time.now))
        return false;
    if (quota_verdict_outranks(&verdict, &denial->verdict))
        *denial = (struct denial){scope, .verdict = verdict, .is_of_share = ledger->leases.is_down};
    return true;
}

static void on_mail(struct task *mail) {
    struct quota_waiter *waiter = CONTAINER_OF(mail, struct quota_waiter, mail);
    waiter->waits = false;
    loop_post(waiter->loop, waiter->wake);
}

/* Whether the estimate fits now. If that cannot be told yet, the call waits. */
static bool judge(struct ledger *ledger, struct reservation *reservation,
                  const struct estimate *estimate, struct quota_time time, struct denial *denial) {
    struct quota_waiter *waiter = &reservation->waiter;
    bool must_ask = false;
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++)
        if (reservation->quotas[scope])
            must_ask |= !weigh(ledger, reservation, scope, estimate, time, denial);
    bool fits = denial->verdict.answer == QUOTA_FITS;
    waiter->waits_for_calls = denial->verdict.answer == QUOTA_HELD && time.now < waiter->deadline;
    waiter->waits = waiter->waits_for_calls || (fits && must_ask);
    waiter->mail.run = on_mail;
    if (waiter->waits_for_calls) {
        struct account *account = reservation->accounts[denial->scope];
        waiter->since = 0; /* the wait for a lease starts anew */
        list_append(&account->waiters, &waiter->link);
        list_append_once(&ledger->awaited, &account->awaited);
    } else if (waiter->waits) {
        leases_wait(ledger, waiter, time.now);
    }
    return fits && !must_ask;
}

static bool open_accounts(struct ledger *ledger, const struct applicant *applicant,
                          struct reservation *reservation, struct quota_time time,
                          struct denial *denial) {
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        const struct quota *quota = reservation->quotas[scope];
        if (!quota)
            continue;
        struct account *account = open_account(ledger, scope, applicant, time);
        if (!(reservation->accounts[scope] = account) || ledger->has_rival) {
            *denial = (struct denial){scope, .no_room = !account, .has_rival = account != NULL};
            return false;
        }
        account_advance(account, time);
        quota_adopt(quota, &account->use);
        account->is_capped |= quota_caps_spend(quota);
        account->monthly |= !isnan(quota->usd_per_month);
        if (account->share)
            account->share->lease.quota = *quota;
    }
    return true;
}

bool ledger_reserve(struct ledger *ledger, const struct applicant *applicant,
                    struct reservation *reservation, struct quota_time time,
                    struct denial *denial) {
    *denial = (struct denial){0};
    HOLD_LOCK(&ledger->lock);
    ledger->has_limits = true; /* a stored tenant may have some where the file has none */
    reservation->is_held = open_accounts(ledger, applicant, reservation, time, denial) &&
                           judge(ledger, reservation, &reservation->estimate, time, denial);
    for (enum scope scope = 0; reservation->is_held && scope < SCOPE_COUNT; scope++) {
        struct account *account = reservation->accounts[scope];
        if (!reservation->quotas[scope])
            continue;
        struct use before = account->use;
        quota_reserve(reservation->quotas[scope], &account->use, &reservation->estimate);
        note_change(ledger, account, &before, time);
    }
    return reservation->is_held;
}

void ledger_stop_waiting(struct ledger *ledger, struct quota_waiter *waiter) {
    if (!waiter->waits)
        return;
    pthread_mutex_lock(&ledger->lock);
    link_remove(&waiter->link);
    pthread_mutex_unlock(&ledger->lock);
    loop_recall(waiter->loop, &waiter->mail);
    waiter->waits = false;
}

/* Settles the estimate that is held. With `next`, the call stays in flight, and holds that. */
static void replace(struct ledger *ledger, struct reservation *reservation, int64_t tokens,
                    int64_t cost, const struct estimate *next, struct quota_time time) {
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct account *account = reservation->accounts[scope];
        if (!reservation->quotas[scope])
            continue;
        struct quota quota = *reservation->quotas[scope];
        quota.requests_per_minute = NONE;
        account_advance(account, time);
        struct use before = account->use;
        quota_settle(&quota, &account->use, &reservation->estimate, tokens,
                     MAX(cost - reservation->paid, 0));
        if (next)
            quota_reserve(&quota, &account->use, next);
        note_change(ledger, account, &before, time);
    }
    reservation->paid = cost;
    if (next)
        reservation->estimate = *next;
}

/* Two calls that each held something while they waited could wait for each other. */
bool ledger_revise(struct ledger *ledger, struct reservation *reservation, int64_t cost,
                   const struct estimate *estimate, struct quota_time time, struct denial *denial) {
    INVARIANT(reservation->is_held);
    *denial = (struct denial){0};
    HOLD_LOCK(&ledger->lock);
    replace(ledger, reservation, 0, cost, &(struct estimate){0}, time);
    bool fits = judge(ledger, reservation, estimate, time, denial);
    if (fits)
        replace(ledger, reservation, 0, cost, estimate, time);
    return fits;
}

void ledger_settle(struct ledger *ledger, struct reservation *reservation, int64_t tokens,
                   int64_t cost, struct quota_time time) {
    INVARIANT(reservation->is_held);
    reservation->is_held = false;
    HOLD_LOCK(&ledger->lock);
    replace(ledger, reservation, tokens, cost, NULL, time);
}

/* Up to date. NULL where the scope has no name, or there is no room. */
static struct account *account_in(struct ledger *ledger, enum scope scope, struct span tenant,
                                  struct span user, int64_t limit, struct quota_time time) {
    if ((scope >= SCOPE_TENANT && !tenant.len) || (scope == SCOPE_USER && !user.len))
        return NULL;
    struct account *account = ledger_account(ledger, scope == SCOPE_BILL ? SPAN_NONE : tenant,
                                             scope == SCOPE_USER ? user : SPAN_NONE, limit);
    if (account)
        account_advance(account, time);
    return account;
}

void ledger_hold(struct ledger *ledger, struct span tenant, struct span user, int64_t cost,
                 int64_t tokens, int64_t tokens_used, struct quota_time time) {
    HOLD_LOCK(&ledger->lock);
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct account *account = account_in(ledger, scope, tenant, user, NONE, time);
        if (!account)
            continue;
        struct use before = account->use;
        use_hold(&account->use, cost, tokens, tokens_used);
        note_change(ledger, account, &before, time);
    }
}

void ledger_pay_in(struct ledger *ledger, const struct ledger_entry *entry,
                   struct quota_time time) {
    if (!entry->owed_to || !entry->figures[USED_NANOS])
        return;
    HOLD_LOCK(&ledger->lock);
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct account *account =
            entry->owed_to & SCOPE_BIT(scope)
                ? account_in(ledger, scope, entry->labels[BY_TENANT], entry->labels[BY_USER],
                             ledger->accounts_limit, time)
                : NULL;
        if (!account)
            continue;
        struct use before = account->use;
        use_add_spend(&account->use, MIN(entry->day, before.day), entry->figures[USED_NANOS]);
        note_change(ledger, account, &before, time);
    }
}

static struct standing standing_of(const struct account *account, struct quota_time time) {
    struct standing standing = {0};
    if (account)
        standing = (struct standing){account->use, account->refused_with};
    use_advance(&standing.use, time);
    return standing;
}

struct standing ledger_standing(struct ledger *ledger, struct span tenant, struct span user,
                                struct quota_time time) {
    HOLD_LOCK(&ledger->lock);
    return standing_of(find(ledger, tenant, user), time);
}

struct use ledger_use(struct ledger *ledger, struct span tenant, struct span user,
                      struct quota_time time) {
    return ledger_standing(ledger, tenant, user, time).use;
}

struct ledger_counts ledger_count(struct ledger *ledger) {
    HOLD_LOCK(&ledger->lock);
    return (struct ledger_counts){(int64_t)ledger->tenants.by_name.count,
                                  (int64_t)ledger->users.by_name.count};
}

/* The table never grows, so a bucket's number holds while the lock is let go. */
void ledger_visit_tenants(struct ledger *ledger, standing_visitor *visit, void *context,
                          struct quota_time time) {
    const struct map *map = &ledger->tenants.by_name;
    for (size_t bucket = 0, buckets = 1; bucket < buckets;) {
        HOLD_LOCK(&ledger->lock);
        buckets = map->mask + 1;
        for (size_t end = MIN(bucket + BUCKETS_PER_LOCK, buckets); bucket < end; bucket++) {
            const struct map_node *node = map->buckets ? map->buckets[bucket] : map->only;
            for (; node; node = node->next) {
                const struct account *account = MAP_ITEM(node, struct account, node);
                visit(context, account_tenant(account), standing_of(account, time));
            }
        }
    }
}
