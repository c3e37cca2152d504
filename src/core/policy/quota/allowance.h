/* allowance.h: what is left of each limit, for those who are under it. Pure functions. */
#pragma once
#include "core/policy/quota/quota.h"

enum quota_key {
    QUOTA_REQUESTS,
    QUOTA_TOKENS,
    QUOTA_CONCURRENCY,
    QUOTA_DAY, /* these two are money */
    QUOTA_MONTH,
    QUOTA_KEY_COUNT
};
/* As the configuration spells them. */
extern const char *const quota_key_names[QUOTA_KEY_COUNT];

/* Money is in billionths of a dollar. */
struct allowance {
    int64_t limit; /* NONE where there is none */
    int64_t used, remaining;
    int64_t held;     /* of what remains, the most that open calls may yet use */
    int64_t reset_us; /* when all of it is free again, in Unix time; NONE if no time tells */
};

/* `use` is up to date, as of `now_us`. */
struct allowance quota_allowance(const struct quota *quota, const struct use *use,
                                 enum quota_key key, int64_t now_us);
/* The one with less remaining; of two alike, the one that resets later. */
struct allowance allowance_tighter(struct allowance a, struct allowance b);

/* The day after the last of the day or month that `day` is in. */
int64_t quota_period_end(enum quota_key key, int64_t day);
/* A limit on spend in billionths of a dollar, or NONE. */
int64_t quota_spend_limit(const struct quota *quota, enum quota_key key);
