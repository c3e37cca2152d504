#include "core/policy/scheduler/rate_meter.h"

#include <math.h>

enum {
    FADE_S = 15,           /* the headroom is about this many seconds of foreground */
    UNTRIED_IN_FLIGHT = 8, /* background requests, until a reply has shown the limits */
    PAUSE_MS = 1000,
    LONGEST_PAUSE_MS = 60000, /* a longer one may be about one key or model only */
    SOON_MS = 50,
    PREFIX_KEPT_MS = 300000, /* as long as Anthropic keeps one */
};
#define LEAST_HEADROOM 0.1
#define MOST_HEADROOM 0.6
#define MINUTE (60.0 * NS_PER_S)

static void set_limit(struct minute_bucket *bucket, int64_t per_minute) {
    double limit = (double)MAX(per_minute, 0);
    bucket->level = bucket->per_minute ? fmin(bucket->level, limit) : limit;
    bucket->per_minute = limit;
}

void rate_meter_configure(struct rate_meter *meter, int64_t requests_per_minute,
                          int64_t tokens_per_minute) {
    set_limit(&meter->configured[RATE_REQUESTS], requests_per_minute);
    set_limit(&meter->configured[RATE_TOKENS], tokens_per_minute);
}

bool rate_meter_has_limits(const struct rate_meter *meter) {
    bool any = false;
    for (int unit = 0; unit < RATE_UNIT_COUNT; unit++)
        any |= meter->configured[unit].per_minute > 0 || meter->learned[unit].per_minute > 0;
    return any;
}

static void add(struct minute_bucket *bucket, double amount) {
    bucket->level = fmax(fmin(bucket->level + amount, bucket->per_minute), -bucket->per_minute);
}

static void catch_up(struct rate_meter *meter, int64_t now) {
    double passed = (double)(now - meter->updated_at);
    if (passed <= 0)
        return;
    meter->updated_at = now;
    double kept = exp(-passed / (FADE_S * NS_PER_S));
    for (int unit = 0; unit < RATE_UNIT_COUNT; unit++) {
        add(&meter->configured[unit], meter->configured[unit].per_minute * passed / MINUTE);
        add(&meter->learned[unit], meter->learned[unit].per_minute * passed / MINUTE);
        meter->foreground[unit] *= kept;
    }
}

void rate_meter_note_cache(struct rate_meter *meter, const struct cached_prefix *news,
                           int64_t now) {
    struct warm_prefix *warm = &meter->prefixes[news->prefix % METER_PREFIXES];
    /* Where prompts open alike and then differ, what one writes the next does not read. */
    bool writes_are_read = warm->last.prefix != news->prefix ||
                           now >= clock_after_ms(warm->seen_at, PREFIX_KEPT_MS) ||
                           news->read * 10 >= (warm->last.read + warm->last.written) * 9;
    int64_t cached = news->read + (writes_are_read ? news->written : 0);
    *warm = (struct warm_prefix){*news, cached * news->estimate / MAX(news->input, 1), now};
}

static int64_t counted_input(const struct rate_meter *meter, const struct queue_entry *entry,
                             int64_t now) {
    const struct warm_prefix *warm = &meter->prefixes[entry->prefix % METER_PREFIXES];
    bool is_warm = entry->prefix && warm->last.prefix == entry->prefix &&
                   now < clock_after_ms(warm->seen_at, PREFIX_KEPT_MS);
    return MAX(entry->input_tokens - (is_warm ? warm->expected : 0), 0);
}

static double amount_of(int64_t input, int64_t output, int unit) {
    if (unit == RATE_REQUESTS)
        return 1;
    return (double)((unit == RATE_OUTPUT ? 0 : input) + (unit == RATE_INPUT ? 0 : output));
}

/* Of one that has entered. */
static double cost_of(const struct queue_entry *entry, int unit) {
    return amount_of(entry->counted_input, entry->expected_output, unit);
}

static int64_t wait_for(const struct minute_bucket *bucket, double cost, double foreground,
                        bool leaves_headroom, double unseen) {
    double limit = bucket->per_minute;
    if (limit == 0)
        return 0;
    double headroom =
        leaves_headroom ? fmin(LEAST_HEADROOM * limit + foreground, MOST_HEADROOM * limit) : 0;
    /* What can never fit goes when the bucket is full, for the provider to judge. */
    double lacking = fmin(cost + headroom, limit) - bucket->level;
    if (lacking > 0)
        return (int64_t)ceil(lacking / limit * MINUTE);
    return lacking + unseen > 0 ? SOON_MS * NS_PER_MS : 0;
}

static int64_t background_wait(const struct rate_meter *meter, int64_t now) {
    bool is_untried = !meter->has_heard && !rate_meter_has_limits(meter);
    double limit = is_untried ? UNTRIED_IN_FLIGHT : meter->background_limit;
    if (limit && (double)meter->background_in_flight >= limit)
        return SOON_MS * NS_PER_MS;
    return MAX(MAX(meter->background_paused_until, meter->others_paused_until) - now, 0);
}

static double unseen_use(const struct rate_meter *meter, int unit) {
    double own = 0;
    for (int i = 0; meter->other_nodes && i < METER_REPORTS_UNSEEN; i++)
        own += meter->lately[i][unit];
    return fmax(own, 0) * (double)meter->other_nodes;
}

/* Notes a use of its own, and returns what to take from a bucket for it. */
static double note_use(struct rate_meter *meter, int unit, double amount) {
    meter->used[unit] += amount;
    if (meter->is_partitioned)
        return amount * (double)(meter->other_nodes + 1);
    meter->lately[0][unit] += amount;
    return amount;
}

int64_t rate_meter_wait(struct rate_meter *meter, const struct queue_entry *entry, bool is_overdue,
                        int64_t now) {
    bool yields = !queue_entry_is_foreground(entry) && !is_overdue;
    int64_t input = counted_input(meter, entry, now);
    int64_t wait = yields ? background_wait(meter, now) : 0;
    catch_up(meter, now);
    for (int unit = 0; unit < RATE_UNIT_COUNT; unit++) {
        double cost = amount_of(input, entry->expected_output, unit),
               unseen = unseen_use(meter, unit);
        double foreground = meter->foreground[unit] + meter->others_foreground[unit];
        int64_t configured = wait_for(&meter->configured[unit], cost, foreground, yields, unseen);
        int64_t learned = wait_for(&meter->learned[unit], cost, foreground, yields, unseen);
        wait = MAX(wait, MAX(configured, learned));
    }
    return wait;
}

/* `times` is 1, or -1 to take the charge back. */
static void charge(struct rate_meter *meter, const struct queue_entry *entry, int times) {
    for (int unit = 0; unit < RATE_UNIT_COUNT; unit++) {
        double cost = times * cost_of(entry, unit), taken = note_use(meter, unit, cost);
        add(&meter->configured[unit], -taken);
        add(&meter->learned[unit], -taken);
        meter->charged[unit] += cost;
        if (queue_entry_is_foreground(entry))
            meter->foreground[unit] = fmax(meter->foreground[unit] + cost, 0);
    }
}

void rate_meter_enter(struct rate_meter *meter, struct queue_entry *entry, int64_t now) {
    catch_up(meter, now);
    entry->counted_input = counted_input(meter, entry, now);
    charge(meter, entry, 1);
    meter->background_in_flight += !queue_entry_is_foreground(entry);
    entry->is_unheard = true;
    for (int unit = 0; unit < RATE_UNIT_COUNT; unit++)
        meter->unheard[unit] += cost_of(entry, unit);
    memcpy(entry->charged, meter->charged, sizeof entry->charged);
}

static void hear(struct rate_meter *meter, struct queue_entry *entry) {
    for (int unit = 0; entry->is_unheard && unit < RATE_UNIT_COUNT; unit++)
        meter->unheard[unit] -= cost_of(entry, unit);
    entry->is_unheard = false;
}

void rate_meter_learn(struct rate_meter *meter, struct queue_entry *entry,
                      const struct reported_rates *rates, int64_t now) {
    meter->has_heard = true;
    hear(meter, entry);
    /* A burst is granted at one instant, so the count of requests breaks ties. */
    if (entry->granted_at < meter->synced_at ||
        (entry->granted_at == meter->synced_at &&
         entry->charged[RATE_REQUESTS] < meter->synced_count))
        return;
    meter->synced_count = entry->charged[RATE_REQUESTS];
    meter->synced_at = entry->granted_at;
    catch_up(meter, now);

    for (int unit = 0; unit < RATE_UNIT_COUNT; unit++) {
        if (rates->per_minute[unit] == NONE)
            continue;
        /* The figure is from when the provider took this request in. Bring it up to now. */
        struct minute_bucket *bucket = &meter->learned[unit], own = *bucket;
        *bucket =
            (struct minute_bucket){(double)rates->per_minute[unit], (double)rates->remaining[unit]};
        add(bucket, bucket->per_minute * (double)(now - entry->granted_at) / MINUTE);
        add(bucket, entry->charged[unit] - meter->charged[unit]);
        /* It may have overtaken requests that needed a new connection, so the figure can lack any
         * that are unanswered. Within that doubt, pacer's own count stands. */
        if (own.per_minute == bucket->per_minute && own.level < bucket->level)
            bucket->level = fmax(own.level, bucket->level - meter->unheard[unit]);
    }
}

void rate_meter_leave(struct rate_meter *meter, struct queue_entry *entry,
                      const struct queue_entry_end *end, int64_t now) {
    hear(meter, entry);
    catch_up(meter, now);
    if (end->unsent)
        charge(meter, entry, -1);
    else
        add(&meter->configured[RATE_TOKENS],
            -note_use(meter, RATE_TOKENS,
                      (double)(end->input_tokens - end->cached_tokens + end->output_tokens) -
                          cost_of(entry, RATE_TOKENS)));
    if (end->throttled && now >= meter->background_paused_until) {
        meter->background_paused_until =
            clock_after_ms(now, MIN(MAX(end->retry_after_ms, PAUSE_MS), LONGEST_PAUSE_MS));
        if (meter->background_in_flight && !rate_meter_has_limits(meter))
            meter->background_limit = fmax((double)meter->background_in_flight / 2, 1);
    } else if (end->completed && meter->background_limit) {
        meter->background_limit += 1 / meter->background_limit;
    }
    meter->background_in_flight -= !queue_entry_is_foreground(entry);
    if (meter->background_in_flight == 0 &&
        now > clock_after_ms(meter->background_paused_until, 60000))
        meter->background_limit = 0;
}

struct meter_report rate_meter_report(struct rate_meter *meter, int64_t now) {
    struct meter_report report = {.pause = MAX(meter->background_paused_until - now, 0)};
    catch_up(meter, now);
    for (int unit = 0; unit < RATE_SHARED_COUNT; unit++) {
        report.used[unit] = llround(meter->used[unit]);
        report.level[unit] = llround(meter->configured[unit].level);
        report.foreground[unit] = llround(meter->foreground[unit]);
    }
    return report;
}

void rate_meter_hear(struct rate_meter *meter, const struct meter_report *others, int64_t nodes,
                     int64_t now) {
    catch_up(meter, now);
    memmove(meter->lately[1], meter->lately[0], sizeof meter->lately - sizeof meter->lately[0]);
    memset(meter->lately[0], 0, sizeof meter->lately[0]);
    for (int unit = 0; unit < RATE_SHARED_COUNT; unit++) {
        struct minute_bucket *configured = &meter->configured[unit];
        add(configured, -(double)others->used[unit]);
        add(&meter->learned[unit], -fmax((double)others->used[unit], 0));
        if (meter->is_partitioned) /* it is new, or has missed some of their use */
            add(configured, fmin((double)others->level[unit] - configured->level, 0));

        meter->others_foreground[unit] = (double)others->foreground[unit];
    }
    meter->others_paused_until =
        others->pause ? now + MIN(others->pause, LONGEST_PAUSE_MS * NS_PER_MS) : 0;
    meter->other_nodes = nodes - 1;
    meter->is_partitioned = false;
}

void rate_meter_partition(struct rate_meter *meter, int64_t nodes) {
    memset(meter->lately, 0, sizeof meter->lately);
    meter->other_nodes = nodes - 1;
    meter->is_partitioned = true;
}
