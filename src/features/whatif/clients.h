/* clients.h: whether calls come from a fixed number of clients, each
 * of which sends its next call as its last one ends: a closed loop, such as a job or a load test.
 * Those calls would have come sooner or later under a change. Plain data, for one thread at a time.
 * Zeroed, each struct is empty. Times are nanoseconds. */
#pragma once
#include "lib/base/map.h"

enum { CLIENTS_MAX = 1024, CALLERS_MAX = 256 };

struct clients {
    int64_t ends[CLIENTS_MAX]; /* of each one's last call, the latest first */
    size_t count;
    int64_t left, left_at; /* those that did not follow on in time, and may yet */
};

struct client_turn {
    size_t clients; /* at work then, with its own */
    bool follows;   /* it came just after another ended */
    bool is_new;    /* its client had not been at work */
};

/* In order of arrival. */
struct client_turn clients_take(struct clients *clients, int64_t arrived_at, int64_t ended_at);

/* One tenant's calls to one workflow, or all of them. */
struct caller_record {
    struct map_node node;
    size_t index;
    struct feature *feature; /* NULL unless they are one tenant's */
    /* The last two have wrong ends, to show what chance gives, and what a timer's beat does. */
    struct clients clients, control, on_beat;
    double calls, followed, followed_by_chance, followed_on_beat;
    double last_gap, gap_squares, durations, duration_squares;
    int64_t first_at, last_at;
};

void caller_record_add(struct caller_record *caller, int64_t arrived_at, int64_t ended_at);
bool caller_is_closed_loop(const struct caller_record *caller);
