/* board.h: where the calls meet the experiments' thread. They read each experiment's share, reserve
 * its money, and leave what they have observed. Any thread, behind one short lock that only the
 * calls of a workflow with an experiment take. Owns the entries and the points. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>

#include "core/policy/experiment/spending.h"
#include "core/policy/experiment/tally.h"
#include "lib/base/map.h"
#include "lib/net/http/http_server.h"

enum { PPM = 1000000 };

/* What an experiment does now. */
struct exposure {
    int64_t share_ppm; /* 0 while it is stopped, or not known to be running */
    bool wants_pairs;
};

/* Only the experiments' thread adds and removes these. */
struct board_entry {
    struct map_node node;
    int64_t id;
    struct exposure exposure;
    struct spending spending;

    bool is_configured, needs_look; /* these and the rest are that thread's */
    int64_t holder;                 /* names its lease */
    int64_t look_at, recorded_lease, recorded_spent, recorded_at;
};

enum example_text { EXAMPLE_REQUEST, EXAMPLE_BASELINE, EXAMPLE_CANDIDATE, EXAMPLE_TEXTS };

/* A canary's call, a pair, or a score that a caller has reported. */
struct data_point {
    int64_t experiment, basis; /* 0 for a report */
    int64_t share_ppm;         /* 0 for a pair */
    int64_t unit;
    int64_t call, run; /* 0 for no run. A report has its subject in `call` */
    struct span tenant;
    struct unit scores;
    int64_t total_us[SIDE_COUNT];
    struct span example[EXAMPLE_TEXTS]; /* absent unless examples are kept */

    enum criterion criterion; /* this and the next two are a report's */
    double score;
    int64_t expires_at;

    struct link link;
    size_t size;
};

/* The pairs of one event loop, and that loop's alone: see call/pair.h. */
struct pair_list {
    struct http_server *http;
    struct link pairs;
    size_t count, bytes;
    struct task task;
    struct timer timer;
};

struct experiments {
    atomic_bool has_canaries;

    pthread_mutex_t lock; /* guards the next three */
    struct map entries;
    struct link points;
    size_t observed_bytes;

    size_t loop_count;
    struct pair_list loops[];
};

/* NULL without memory. */
struct experiments *experiments_new(size_t loop_count);
void experiments_free(struct experiments *x); /* accepts NULL */

/* Or NULL. With the lock, or on the experiments' thread. */
struct board_entry *experiments_entry(struct experiments *x, int64_t id);

struct exposure experiments_exposure(struct experiments *x, int64_t id);
struct grant experiments_reserve(struct experiments *x, int64_t id, enum expense expense,
                                 int64_t most);
/* As spending_settle. */
void experiments_settle(struct experiments *x, int64_t id, enum expense expense, struct grant grant,
                        int64_t cost, bool fell_short);

/* Copies it, unless too many are waiting. */
void experiments_observe(struct experiments *x, const struct data_point *point);
/* A report's subject is a call's id, or this. */
int64_t experiments_run_subject(struct span tenant, struct span run);
/* Takes the place of any earlier score of that criterion for the subject. */
void experiments_report(struct experiments *x, int64_t subject, enum criterion criterion,
                        double score);

/* Moves up to `most` of the oldest to the end of `list`. True if more are waiting. */
bool experiments_take(struct experiments *x, struct link *list, size_t most);
void data_points_free(struct link *list);
/* Who is assigned to a side as a whole: the user, or else the run, or else the call. As a hash. */
int64_t experiments_unit(int64_t id, struct span tenant, struct span user, struct span run,
                         int64_t call);

/* A larger share keeps all whom a smaller one had. */
static inline bool experiments_share_has(int64_t share_ppm, int64_t unit) {
    return (unit >> 1) % PPM < share_ppm;
}
