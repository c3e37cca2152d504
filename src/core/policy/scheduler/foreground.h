/* foreground.h: the foreground calls that one replica should expect: their targets, from the
 * configuration and from those it has had, and their rate and sizes of late. Pure: the time is
 * passed in, and the caller does the locking. Times are nanoseconds. Zeroed, it expects none. */
#pragma once
#include "core/policy/scheduler/engine_estimate.h"
#include "core/policy/scheduler/queue_entry.h"

enum { FOREGROUND_MEMORY_MS = 10000 }; /* for at least so long after a call, more are expected */

/* Both are 0 where there is no foreground. A call with no max_tpot_ms has a `tpot` of NEVER. */
struct targets {
    int64_t ttft, tpot;
};

/* The tightest among the foreground workflows in the file that can reach this upstream. */
struct targets foreground_configured(const struct config *config, const struct upstream *upstream);
struct targets targets_of(const struct queue_entry *entry);

struct foreground {
    struct targets configured, seen;
    int64_t seen_at; /* when a call last came or went */
    /* Sums that fade, over `span`: of prompts' tokens, of their squares, and of calls in flight. */
    int64_t faded_at;
    double span, tokens, squares, call_time;
    double input, output; /* of a usual call; 0 until one has been seen */
    int64_t started_at;
    double gap, gap_error; /* between calls: the mean, and how far one usually is from that */
    double short_output;   /* few answers are shorter */
};

void foreground_pass_time(struct foreground *f, int64_t in_flight, int64_t now);
void foreground_note_start(struct foreground *f, const struct queue_entry *entry, int64_t now);
/* Takes a call out of the rate again, as part of a flood. */
void foreground_forget(struct foreground *f, const struct queue_entry *entry, int64_t now);
void foreground_note_end(struct foreground *f, int64_t output_tokens, int64_t now);

bool foreground_is_recent(const struct foreground *f, int64_t now);
struct targets foreground_targets(const struct foreground *f, int64_t now);
/* The time that other foreground prompts will take from the engine within `span`: its mean, and
 * that many standard deviations more, as for calls that arrive at random. */
double foreground_prompt_time(const struct foreground *f, const struct engine_estimate *engine,
                              double span, double deviations);
/* How long it will be until the next call, if they come at regular times. Else 0. */
double foreground_lull(const struct foreground *f, int64_t now);
/* Whether they do, and the next is about to come. */
bool foreground_is_due(const struct foreground *f, int64_t now);
/* The calls in flight that foreground seldom passes, likewise. */
int64_t foreground_peak(const struct foreground *f, double deviations);
