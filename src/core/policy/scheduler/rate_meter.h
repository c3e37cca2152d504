/* rate_meter.h: keeps requests inside a hosted API's limits a minute, configured or learned from
 * its headers. Background leaves headroom for the recent foreground rate, and backs off on 429.
 * Pure: the time is passed in, and the caller does the locking. A zeroed meter knows no limit. */
#pragma once
#include "core/api/rate_headers.h"
#include "core/policy/scheduler/queue_entry.h"
#include "lib/base/clock.h"

/* It holds a minute's worth and refills evenly, as providers' own do. */
struct minute_bucket {
    double per_minute, level; /* 0 a minute means no limit */
};

enum { METER_REPORTS_UNSEEN = 4, METER_PREFIXES = 32 };
/* Nodes tell each other of requests and tokens. Input and output follow the provider's headers. */
enum { RATE_SHARED_COUNT = RATE_TOKENS + 1 };

/* What a reply has shown to be in the provider's prompt cache. */
struct cached_prefix {
    uint64_t prefix;
    int64_t input, read, written; /* as reported */
    int64_t estimate;             /* pacer's, of that input */
};

struct rate_meter {
    struct minute_bucket configured[RATE_UNIT_COUNT], learned[RATE_UNIT_COUNT];
    double charged[RATE_UNIT_COUNT];    /* since the start */
    double unheard[RATE_UNIT_COUNT];    /* of that, what may not have reached the provider yet */
    double foreground[RATE_UNIT_COUNT]; /* the same, fading */
    int64_t updated_at, synced_at;
    double synced_count; /* requests charged, up to the one that was last learned from */
    bool has_heard;      /* a reply has shown whether there are limits */
    struct warm_prefix {
        struct cached_prefix last;
        int64_t expected, seen_at; /* what the next request should read, in estimated tokens */
    } prefixes[METER_PREFIXES];

    int64_t background_in_flight;
    double background_limit; /* on those, after a 429 that no known limit explains; else 0 */
    int64_t background_paused_until;

    /* In a cluster, each node keeps the whole buckets, and takes the others' use from them. */
    int64_t other_nodes;
    bool is_partitioned;          /* it cannot hear them, so it counts its own use for each */
    double used[RATE_UNIT_COUNT]; /* since the start */
    /* Its own use between the latest reports. The others may have used as much, unseen so far. */
    double lately[METER_REPORTS_UNSEEN][RATE_UNIT_COUNT];
    double others_foreground[RATE_UNIT_COUNT];
    int64_t others_paused_until;
};

struct meter_report {
    int64_t used[RATE_SHARED_COUNT], level[RATE_SHARED_COUNT], foreground[RATE_SHARED_COUNT];
    int64_t pause; /* of background, from now */
};

/* Either may be NONE. */
void rate_meter_configure(struct rate_meter *meter, int64_t requests_per_minute,
                          int64_t tokens_per_minute);
bool rate_meter_has_limits(const struct rate_meter *meter);
/* How long until the entry may go; 0 for now. `is_overdue` waives background's headroom. */
int64_t rate_meter_wait(struct rate_meter *meter, const struct queue_entry *entry, bool is_overdue,
                        int64_t now);
void rate_meter_enter(struct rate_meter *meter, struct queue_entry *entry, int64_t now);
/* With the head of the entry's reply. */
void rate_meter_learn(struct rate_meter *meter, struct queue_entry *entry,
                      const struct reported_rates *rates, int64_t now);
void rate_meter_note_cache(struct rate_meter *meter, const struct cached_prefix *news, int64_t now);
void rate_meter_leave(struct rate_meter *meter, struct queue_entry *entry,
                      const struct queue_entry_end *end, int64_t now);

/* For sharing.c. `others` has their use since the last time, and the lowest of their levels. */
struct meter_report rate_meter_report(struct rate_meter *meter, int64_t now);
void rate_meter_hear(struct rate_meter *meter, const struct meter_report *others, int64_t nodes,
                     int64_t now);
void rate_meter_partition(struct rate_meter *meter, int64_t nodes);
