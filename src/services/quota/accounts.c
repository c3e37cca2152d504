#include "services/quota/accounts.h"

#include <stdlib.h>

#include "lib/base/memory.h"

enum { USUAL_MOST = 1 << 17, FEW_ACCOUNTS = 100, LOOKS_FOR_ROOM = 64 };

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

void accounts_free(struct accounts *accounts) {
    LIST_EACH(link, &accounts->by_use)
        account_free(CONTAINER_OF(link, struct account, by_use));
    map_free(&accounts->by_name);
}

static struct span write_name(char *room, struct span tenant, struct span user) {
    char *end = mempcpy(room, tenant.at, tenant.len);
    *end++ = '\n';
    return span_between(room, user.len ? mempcpy(end, user.at, user.len) : end);
}

static uint32_t *count_of(struct accounts *accounts, struct span tenant) {
    return &accounts->per_tenant[map_hash(tenant) % COUNT(accounts->per_tenant)];
}

struct account *accounts_find(const struct accounts *accounts, struct span tenant,
                              struct span user) {
    char room[2 * IDENTIFIER_MAX + 1];
    if (tenant.len + user.len >= sizeof room)
        return NULL;
    return MAP_FIND(&accounts->by_name, write_name(room, tenant, user), struct account, node);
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
    for (size_t i = 0; i < MIN(accounts->by_name.count, LOOKS_FOR_ROOM); i++) {
        struct account *account = CONTAINER_OF(accounts->by_use.next, struct account, by_use);
        if (!is_idle(account, time)) {
            mark_as_latest(accounts, account);
            continue;
        }
        map_remove(&accounts->by_name, &account->node);
        --*count_of(accounts, account_tenant(account));
        accounts->lack_spend |= account->use.spent_this_month > 0;
        link_remove(&account->by_use);
        account_free(account);
        return true;
    }
    return false;
}

static bool has_room(struct accounts *accounts, struct span tenant, struct span user,
                     int64_t limit) {
    int64_t count = (int64_t)accounts->by_name.count;
    if (limit == NONE || count < limit - limit / 10)
        return true;
    return count < limit && (!user.len || *count_of(accounts, tenant) < FEW_ACCOUNTS);
}

static struct account *add(struct accounts *accounts, struct span tenant, struct span user) {
    INVARIANT(tenant.len && tenant.len <= IDENTIFIER_MAX && user.len <= IDENTIFIER_MAX);
    map_reserve(&accounts->by_name, USUAL_MOST);
    struct account *account = memory_noted(calloc(1, sizeof *account + tenant.len + 1 + user.len));
    if (!account || (accounts->are_shared && !account_add_share(account))) {
        free(account);
        return NULL;
    }
    account->is_unread = accounts->lack_spend;
    list_init(&account->waiters);
    account->tenant_len = tenant.len;
    map_add(&accounts->by_name, &account->node, write_name(account->names, tenant, user));
    ++*count_of(accounts, tenant);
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
