/* quota.h: whether one more call fits the limits of a tenant, a user or the whole bill.
 * Pure functions over plain data, which is unused when zeroed. It reads no clock.
 * Money is in billionths of a dollar, so that sums are exact in any order. */
#pragma once
#include "core/config/config.h"
#include "lib/base/clock.h"
#include "lib/base/human.h"

#define NANOS_PER_USD 1e9

struct quota_time {
    int64_t now; /* monotonic */
    int64_t day; /* since 1970, in UTC */
};

/* A leaky bucket: it holds a minute's worth, and drains at that rate. */
struct bucket {
    double level, per_minute;
    int64_t at;
};

struct use {
    struct bucket requests, tokens;
    int64_t in_flight;
    int64_t held, held_tokens; /* the most that open calls may yet cost, and write */
    int64_t day, spent_today, spent_this_month;
};

/* What a call asks for before it starts. */
struct estimate {
    int64_t input_tokens, tokens; /* its input; that and its longest output */
    int64_t input_cost, cost;     /* on its cheapest model; the most that all of it can come to */
    bool is_free;                 /* no model that it can reach costs anything */
};

/* In rising order of gravity. */
enum quota_answer {
    QUOTA_FITS,
    QUOTA_HELD, /* only what calls in flight may use is in the way, so it is worth waiting */
    QUOTA_NOT_YET,
    QUOTA_NEVER_FITS,
    QUOTA_SPENT
};

struct quota_verdict {
    enum quota_answer answer;
    const char *key;    /* of the limit in the way */
    double used, limit; /* in that key's unit */
    double held;        /* above 0 where only that, of open calls, is in the way */
    int64_t wait;       /* until it would fit, if nothing else came */
};

/* Brings it up to date. Call this before the others. */
void use_advance(struct use *use, struct quota_time time);
/* Makes its buckets drain at this quota's rates from now on, which a tier or a reload changes. */
void quota_adopt(const struct quota *quota, struct use *use);
struct quota_verdict quota_judge(const struct quota *quota, const struct use *use,
                                 const struct estimate *estimate);
/* Whether `a` is the one to tell the caller of: the graver, or else the longer wait. */
bool quota_verdict_outranks(const struct quota_verdict *a, const struct quota_verdict *b);
void quota_reserve(const struct quota *quota, struct use *use, const struct estimate *estimate);
/* Replaces a reservation by what the call really used. */
void quota_settle(const struct quota *quota, struct use *use, const struct estimate *estimate,
                  int64_t tokens, int64_t cost);
/* Adds spend of that day, to the periods that it falls in. */
void use_add_spend(struct use *use, int64_t day, int64_t cost);
/* Holds these with no call in flight, or gives them back if negative. */
void use_hold(struct use *use, int64_t cost, int64_t tokens, int64_t tokens_used);
/* The largest share of a limit on spend that is used, or 0. */
double quota_spend_share(const struct quota *quota, const struct use *use);

/* 0 for NAN. Bounded, as an upstream can report any count. */
int64_t quota_nanos(double usd);
/* As dollars, exactly, with at least one decimal. */
struct human quota_usd_text(int64_t nanos);
/* Stops at a sum that no limit reaches. */
int64_t quota_add(int64_t a, int64_t b);
int64_t first_day_of_month(int64_t day);
