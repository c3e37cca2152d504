#include "core/policy/quota/quota.h"

#include <math.h>
#include <time.h>

#define MINUTE_NS (60.0 * NS_PER_S)
#define CALL_USD_MAX 1e4
#define SUM_MAX (INT64_MAX / 4)
/* Nobody knows when a call in flight will end. */
#define UNKNOWN_WAIT NS_PER_S

/* However far a call runs over its estimate, it shuts its tenant out for no longer than this. */
enum { DEBT_MINUTES_MAX = 60 };

int64_t quota_nanos(double usd) {
    return usd > 0 ? llround(fmin(usd, CALL_USD_MAX) * NANOS_PER_USD) : 0;
}

/* Without snprintf, as replies' headers have amounts. */
struct human quota_usd_text(int64_t nanos) {
    struct human usd;
    char digits[sizeof usd.text], *end = digits + sizeof digits, *at = end;
    uint64_t rest = nanos < 0 ? -(uint64_t)nanos : (uint64_t)nanos;
    for (int place = -9; rest || place <= 0; place++, rest /= 10) {
        if (place == 0)
            *--at = '.';
        if (rest % 10 || at < end || place == -1) /* no zeros at the end, but for one decimal */
            *--at = (char)('0' + rest % 10);
    }
    if (nanos < 0)
        *--at = '-';
    *(char *)mempcpy(usd.text, at, (size_t)(end - at)) = '\0';
    return usd;
}

int64_t quota_add(int64_t a, int64_t b) {
    return MIN(MIN(a, SUM_MAX) + MIN(b, SUM_MAX), SUM_MAX);
}

int64_t first_day_of_month(int64_t day) {
    struct tm date;
    time_t seconds = day * 86400;
    return gmtime_r(&seconds, &date) ? day - (date.tm_mday - 1) : day;
}

static void drain(struct bucket *bucket, int64_t now) {
    if (now <= bucket->at) /* another thread's time may be later */
        return;
    double drained = (double)(now - bucket->at) * bucket->per_minute / MINUTE_NS;
    bucket->level = fmax(bucket->level - drained, 0);
    bucket->at = now;
}

void use_advance(struct use *use, struct quota_time time) {
    drain(&use->requests, time.now);
    drain(&use->tokens, time.now);
    /* A step back over midnight changes nothing. A longer one is a wrong clock being put right. */
    if (time.day == use->day || time.day == use->day - 1)
        return;
    if (use->spent_this_month && first_day_of_month(time.day) != first_day_of_month(use->day))
        use->spent_this_month = 0;
    use->spent_today = 0;
    use->day = time.day;
}

static struct quota_verdict judge_rate(const char *key, int64_t per_minute,
                                       const struct bucket *bucket, int64_t wanted) {
    double limit = (double)per_minute;
    double excess = bucket->level + fmin((double)wanted, limit) - limit;
    if (per_minute == NONE || excess <= 1e-6)
        return (struct quota_verdict){.answer = QUOTA_FITS};
    return (struct quota_verdict){QUOTA_NOT_YET, key, bucket->level, limit,
                                  .wait = (int64_t)ceil(fmin(excess / limit, 1e6) * MINUTE_NS)};
}

static struct quota_verdict judge_size(int64_t per_minute, int64_t input_tokens) {
    if (per_minute == NONE || input_tokens <= per_minute)
        return (struct quota_verdict){.answer = QUOTA_FITS};
    return (struct quota_verdict){QUOTA_NEVER_FITS, "tokens_per_minute", (double)input_tokens,
                                  .limit = (double)per_minute};
}

static struct quota_verdict judge_concurrency(int64_t most, int64_t in_flight) {
    if (most == NONE || in_flight < most)
        return (struct quota_verdict){.answer = QUOTA_FITS};
    return (struct quota_verdict){QUOTA_NOT_YET, "max_concurrency", (double)in_flight, (double)most,
                                  .wait = UNKNOWN_WAIT};
}

/* A background response may take hours, so a call waits only where another is in flight. */
static struct quota_verdict held_back(struct quota_verdict verdict, double held,
                                      const struct use *use) {
    verdict.answer = use->in_flight > 0 ? QUOTA_HELD : QUOTA_NOT_YET;
    verdict.held = held;
    verdict.wait = UNKNOWN_WAIT;
    return verdict;
}

/* Here and for spend, a call's own output never stands in its way, so that a limit can be used to
 * its end. The most that the others can use does, so that only the last call can pass it. */
static struct quota_verdict judge_tokens(int64_t per_minute, const struct use *use,
                                         const struct estimate *estimate) {
    if (!estimate->tokens)
        return (struct quota_verdict){.answer = QUOTA_FITS};
    struct bucket with_held = use->tokens;
    with_held.level += (double)use->held_tokens;
    int64_t needed = MAX(estimate->input_tokens, 1);
    struct quota_verdict used = judge_rate("tokens_per_minute", per_minute, &use->tokens, needed);
    struct quota_verdict all = judge_rate("tokens_per_minute", per_minute, &with_held, needed);
    if (used.answer != QUOTA_FITS || all.answer == QUOTA_FITS)
        return used;
    all.used = use->tokens.level;
    return held_back(all, (double)use->held_tokens, use);
}

static struct quota_verdict judge_spend(const char *key, double usd, int64_t spent,
                                        const struct use *use, const struct estimate *estimate) {
    if (isnan(usd) || estimate->is_free)
        return (struct quota_verdict){.answer = QUOTA_FITS};
    int64_t left = llround(usd * NANOS_PER_USD) - spent, needed = MAX(estimate->input_cost, 1);
    struct quota_verdict verdict = {left < needed ? QUOTA_SPENT : QUOTA_FITS, key,
                                    (double)spent / NANOS_PER_USD, .limit = usd};
    return left >= needed && left - use->held < needed && estimate->cost
               ? held_back(verdict, (double)use->held / NANOS_PER_USD, use)
               : verdict;
}

bool quota_verdict_outranks(const struct quota_verdict *a, const struct quota_verdict *b) {
    return a->answer != b->answer ? a->answer > b->answer : a->wait > b->wait;
}

struct quota_verdict quota_judge(const struct quota *quota, const struct use *use,
                                 const struct estimate *estimate) {
    const struct quota_verdict verdicts[] = {
        judge_spend("usd_per_month", quota->usd_per_month, use->spent_this_month, use, estimate),
        judge_spend("usd_per_day", quota->usd_per_day, use->spent_today, use, estimate),
        judge_size(quota->tokens_per_minute, estimate->input_tokens),
        judge_rate("requests_per_minute", quota->requests_per_minute, &use->requests, 1),
        judge_tokens(quota->tokens_per_minute, use, estimate),
        judge_concurrency(quota->max_concurrency, use->in_flight)};
    const struct quota_verdict *worst = verdicts;
    for (size_t i = 1; i < COUNT(verdicts); i++)
        if (quota_verdict_outranks(&verdicts[i], worst))
            worst = &verdicts[i];
    return *worst;
}

static void pour(struct bucket *bucket, int64_t per_minute, double amount) {
    if (per_minute != NONE)
        bucket->level =
            fmin(fmax(bucket->level + amount, 0), DEBT_MINUTES_MAX * bucket->per_minute);
}

void quota_adopt(const struct quota *quota, struct use *use) {
    if (quota->requests_per_minute != NONE)
        use->requests.per_minute = (double)quota->requests_per_minute;
    if (quota->tokens_per_minute != NONE)
        use->tokens.per_minute = (double)quota->tokens_per_minute;
}

static int64_t output_held(const struct quota *quota, const struct estimate *estimate) {
    return quota->tokens_per_minute == NONE ? 0 : estimate->tokens - estimate->input_tokens;
}

void quota_reserve(const struct quota *quota, struct use *use, const struct estimate *estimate) {
    pour(&use->requests, quota->requests_per_minute, 1);
    pour(&use->tokens, quota->tokens_per_minute, (double)estimate->input_tokens);
    use->held_tokens += output_held(quota, estimate);
    use->in_flight++;
    if (quota_caps_spend(quota))
        use->held += estimate->cost;
}

void quota_settle(const struct quota *quota, struct use *use, const struct estimate *estimate,
                  int64_t tokens, int64_t cost) {
    pour(&use->tokens, quota->tokens_per_minute, (double)(tokens - estimate->input_tokens));
    use->held_tokens -= output_held(quota, estimate);
    use->in_flight--;
    if (quota_caps_spend(quota))
        use->held -= estimate->cost;
    use_add_spend(use, use->day, cost);
}

void use_add_spend(struct use *use, int64_t day, int64_t cost) {
    if (day == use->day)
        use->spent_today = quota_add(use->spent_today, cost);
    if (day == use->day || first_day_of_month(day) == first_day_of_month(use->day))
        use->spent_this_month = quota_add(use->spent_this_month, cost);
}

void use_hold(struct use *use, int64_t cost, int64_t tokens, int64_t tokens_used) {
    use->held += cost;
    use->held_tokens += tokens;
    pour(&use->tokens, (int64_t)use->tokens.per_minute, (double)tokens_used);
}

static double share_of(double usd, int64_t spent) {
    return isnan(usd) ? 0 : usd == 0 ? 1 : (double)spent / NANOS_PER_USD / usd;
}

double quota_spend_share(const struct quota *quota, const struct use *use) {
    return fmax(share_of(quota->usd_per_day, use->spent_today),
                share_of(quota->usd_per_month, use->spent_this_month));
}
