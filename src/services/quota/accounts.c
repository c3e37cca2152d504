#include "services/quota/accounts.h"

#include <stdlib.h>
#include <sys/random.h>

#include "lib/base/random.h"

#define PRIME ((UINT64_C(1) << 31) - 1)

enum { BUCKETS = 1 << 17, SMALL_CROWD = 100, LOOKS_FOR_ROOM = 64 };

bool account_add_share(struct account *account) {
    if (!(account->share = calloc(1, sizeof *account->share)))
        return false;
    account->share->account = account;
    lease_init(&account->share->lease);
    return true;
}

void account_free(struct account *account) {
    free(account->share);
    free(account);
}

void accounts_init(struct accounts *accounts) {
    *accounts = (struct accounts){0};
    list_init(&accounts->by_use);
    uint64_t seed;
    if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) != sizeof seed)
        seed = (uint64_t)clock_now();
    accounts->secret = 257 + seed % (PRIME - 257);
}

void accounts_free(struct accounts *accounts) {
    LIST_EACH(link, &accounts->by_use)
        account_free(CONTAINER_OF(link, struct account, by_use));
    free(accounts->buckets);
}

/* A polynomial, taken at a secret point: no set of names collides but by chance. */
static uint64_t hash_of(const struct accounts *accounts, struct span tenant, struct span user) {
    uint64_t hash = tenant.len + 1;
    for (size_t i = 0; i < tenant.len; i++)
        hash = (hash * accounts->secret + (unsigned char)tenant.at[i]) % PRIME;
    for (size_t i = 0; i < user.len; i++)
        hash = (hash * accounts->secret + (unsigned char)user.at[i]) % PRIME;
    return random_next(&(struct random){hash ^ accounts->secret << 32});
}

static struct account **slot_of(const struct accounts *accounts, struct span tenant,
                                struct span user) {
    struct account **slot = &accounts->buckets[hash_of(accounts, tenant, user) % BUCKETS];
    while (*slot &&
           !(span_equal(account_tenant(*slot), tenant) && span_equal(account_user(*slot), user)))
        slot = &(*slot)->next;
    return slot;
}

static uint32_t *crowd_of(struct accounts *accounts, struct span tenant) {
    return &accounts->crowds[hash_of(accounts, tenant, SPAN_NONE) % ACCOUNTS_CROWDS];
}

struct account *accounts_find(const struct accounts *accounts, struct span tenant,
                              struct span user) {
    return accounts->buckets ? *slot_of(accounts, tenant, user) : NULL;
}

static void mark_as_latest(struct accounts *accounts, struct account *account) {
    link_remove(&account->by_use);
    list_append(&accounts->by_use, &account->by_use);
}

static bool is_at_rest(const struct account_share *share) {
    return !share->lease.in_flight && !share->lease.held && !share->lease.held_tokens &&
           !share->is_in_round && !link_is_listed(&share->due) && !link_is_listed(&share->leased) &&
           !link_is_listed(&share->unsaved) && !link_is_listed(&share->unconfirmed);
}

static bool is_idle(struct account *account, struct quota_time time) {
    const struct use *use = &account->use;
    account_advance(account, time);
    return (account->share ? is_at_rest(account->share)
                           : !use->in_flight && !use->held && !use->held_tokens) &&
           use->requests.level == 0 && use->tokens.level == 0 &&
           !(account->is_capped && use->spent_today) &&
           !(account->monthly && use->spent_this_month) && !link_is_listed(&account->awaited);
}

/* Those in use go to the back, so each search looks at others, and none takes long. */
static bool forget_one(struct accounts *accounts, struct quota_time time) {
    for (int64_t i = 0; i < MIN(accounts->count, LOOKS_FOR_ROOM); i++) {
        struct account *account = CONTAINER_OF(accounts->by_use.next, struct account, by_use);
        if (!is_idle(account, time)) {
            mark_as_latest(accounts, account);
            continue;
        }
        *slot_of(accounts, account_tenant(account), account_user(account)) = account->next;
        --*crowd_of(accounts, account_tenant(account));
        accounts->count--;
        accounts->lack_spend |= account->use.spent_this_month > 0;
        link_remove(&account->by_use);
        account_free(account);
        return true;
    }
    return false;
}

static bool has_room(struct accounts *accounts, struct span tenant, struct span user,
                     int64_t limit) {
    if (limit == NONE || accounts->count < limit - limit / 10)
        return true;
    return accounts->count < limit && (!user.len || *crowd_of(accounts, tenant) < SMALL_CROWD);
}

static struct account *add(struct accounts *accounts, struct span tenant, struct span user) {
    INVARIANT(tenant.len && tenant.len <= IDENTIFIER_MAX && user.len <= IDENTIFIER_MAX);
    if (!accounts->buckets && !(accounts->buckets = calloc(BUCKETS, sizeof(void *))))
        return NULL;
    struct account *account = calloc(1, sizeof *account + tenant.len + user.len);
    if (!account || (accounts->are_shared && !account_add_share(account))) {
        free(account);
        return NULL;
    }
    account->is_unread = accounts->lack_spend;
    list_init(&account->waiters);
    account->tenant_len = (uint16_t)tenant.len;
    account->user_len = (uint16_t)user.len;
    memcpy(account->names, tenant.at, tenant.len);
    if (user.len)
        memcpy(account->names + tenant.len, user.at, user.len);
    *slot_of(accounts, tenant, user) = account;
    ++*crowd_of(accounts, tenant);
    accounts->count++;
    list_append(&accounts->by_use, &account->by_use);
    return account;
}

struct account *accounts_open(struct accounts *accounts, struct span tenant, struct span user,
                              int64_t limit, struct quota_time time) {
    struct account *account = accounts_find(accounts, tenant, user);
    if (account)
        mark_as_latest(accounts, account);
    else if (has_room(accounts, tenant, user, limit) || forget_one(accounts, time))
        account = add(accounts, tenant, user);
    return account;
}

struct account *accounts_open_in_spare_room(struct accounts *accounts, struct span tenant,
                                            struct span user, int64_t limit) {
    struct account *account = accounts_find(accounts, tenant, user);
    if (!account && has_room(accounts, tenant, user, limit))
        account = add(accounts, tenant, user);
    accounts->lack_spend |= !account;
    return account;
}
