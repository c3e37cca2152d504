/* steering.h: the file through which a test tells a running pacer_faults what goes wrong.
 * PACER_STEERING names it. tests/e2e/harness/steering.py has the same layout. Any thread. */
#pragma once
#include "lib/base/base.h"

enum { STEERING_FRAMES = 12, STEERING_SITES = 1 << 14 };

/* The allocations that share a call stack. */
struct site {
    int64_t stack, round;
    int64_t met;    /* in that round */
    int64_t failed; /* in all rounds: the first so many have had their turn */
};

struct steering {
    _Atomic int64_t round;    /* above 0, the first allocation that has not had its turn fails */
    _Atomic int64_t struck;   /* the last round in which one did */
    _Atomic int64_t lasting;  /* all later ones of that round fail too */
    _Atomic int64_t depth;    /* the frames that tell sites apart */
    _Atomic int64_t repeats;  /* how many allocations of each site get a turn */
    _Atomic int64_t io_bytes; /* above 0, the most that one read or write moves */
    _Atomic int64_t io_cuts;  /* counts those that it shortened */
    _Atomic int64_t disk_full;
    _Atomic int64_t wall_shift_s, uptime_shift_s;
    _Atomic int64_t haste;           /* threads that work now and then do so every few ms */
    int64_t frames[STEERING_FRAMES]; /* of the last failure, as offsets into the program */
    struct site sites[STEERING_SITES];
};

extern struct steering *steering;

/* Lead the libraries' own calls here. */
void memory_hook_libraries(void);
void system_hook_libraries(void);

/* Declares the function that the linker puts in the place of `name`, and the real one. */
#define WRAPPED(type, name, ...)                                                                   \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)
