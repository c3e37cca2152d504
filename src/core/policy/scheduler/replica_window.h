/* replica_window.h: when one replica can take another request, and which it should give up, under
 * `concurrency: auto`. Pure: the time is passed in, and the caller does the locking. Borrows its
 * entries. docs/internals/methods.md explains the rules. */
#pragma once
#include "core/policy/scheduler/foreground.h"
#include "core/policy/scheduler/kv_forecast.h"
#include "core/policy/scheduler/moving_limit.h"
#include "core/policy/scheduler/replica_load.h"

#define WASTE_SHARE 0.05 /* of the engine's time, that preemption may cost */

enum { USUAL_CHUNK = 2048 }; /* of prompt tokens in a step */

/* What replica_full.c keeps. */
struct fullness {
    bool is_full;        /* a prompt is waiting for a place */
    double suspect_step; /* when that first seemed so, or 0 */
    double freed_step;   /* when a request was last told to leave */
    int64_t freed_at;
    int64_t fewest_running; /* since `steady_step` */
    double steady_step;
    int64_t plateau;    /* first tokens in a row that found the most running, and more waiting */
    int64_t told_level; /* what ran by the latest page, if more waited though there was memory */
};

struct replica_window {
    struct link entries; /* in the order they were sent */
    int64_t in_flight, foreground_in_flight, streams;

    bool is_auto; /* else only the counts above and a lone first token's time are used */
    struct engine_estimate engine;
    struct foreground foreground;
    int64_t used_from; /* a quiet spell begins no earlier */

    /* replica_survey.c keeps these. */
    struct replica_load own, all; /* the second with the other nodes' */
    struct kv_forecast kv;        /* of its own */
    int64_t surveyed_at;          /* 0 if they are out of date */
    bool weighs_room;             /* they include what only work that yields is judged by */
    int64_t progress_at;          /* of the latest token */
    int64_t first_token_at;       /* likewise */
    double first_token_step;
    int64_t slow;           /* protected streams that are about to miss max_tpot_ms */
    int64_t unseen;         /* preemptible entries for which queue_entry_is_unseen holds */
    int64_t stalled_tokens; /* of streams that the engine seems to have set aside */
    struct fullness fullness;
    int64_t kept_to, kept_until; /* the requests that yield, after some had to leave */
    int64_t risked_at; /* when it last took a prompt that could make a protected call late */

    /* For requests that show no first token. */
    struct moving_limit foreground_whole, background_whole;

    /* In a cluster. */
    int64_t places, wanted_places; /* its share of a fixed concurrency */
    struct replica_load others;
    int64_t blind_limit; /* on requests, while others' foreground cannot be seen; else 0 */
};

void replica_window_init(struct replica_window *window);
bool replica_window_admits(struct replica_window *window, const struct queue_entry *entry,
                           int64_t now);
/* Whether an entry that has waited for so long may go, though there is no room for it. */
bool replica_window_spares(const struct replica_window *window, const struct queue_entry *entry,
                           int64_t waited);
/* If this entry were sent now: for how long a protected call that arrives could be late. */
double replica_window_risk(const struct replica_window *window, const struct queue_entry *entry,
                           int64_t now);
/* Whether the time for the prompt of an entry that yields is known. */
bool replica_knows_prompt(const struct replica_window *window, const struct queue_entry *entry);
/* Whether protected calls alone are more than the engine can serve within their targets. */
bool replica_window_is_overloaded(struct replica_window *window, int64_t now);
/* How long the entry's first token would take, if it were sent now. 0 if unknown. */
int64_t replica_window_expected_ttft(const struct replica_window *window,
                                     const struct queue_entry *entry);

/* replica_events.c */
void replica_window_enter(struct replica_window *window, struct queue_entry *entry, int64_t now);
void replica_window_first_token(struct replica_window *window, struct queue_entry *entry,
                                int64_t now);
void replica_window_leave(struct replica_window *window, struct queue_entry *entry,
                          const struct queue_entry_end *end, int64_t now);
void replica_window_note_facts(struct replica_window *window, const struct engine_facts *facts,
                               int64_t now);

void replica_note_trouble(struct replica_window *window, bool had_trouble);

/* replica_whole.c: for entries that do not stream. */
void replica_whole_enter(struct replica_window *window, struct queue_entry *entry, int64_t now);
void replica_whole_leave(struct replica_window *window, const struct queue_entry *entry,
                         const struct queue_entry_end *end, int64_t now);
/* Moves it on as the cost model expects. */
void replica_whole_guess(struct replica_window *window, struct queue_entry *entry, double step,
                         int64_t now);
/* This entry, of any kind, has started, and so have those before it. */
void replica_whole_note_start(struct replica_window *window, const struct queue_entry *entry);
/* The engine tells that so many wait. They are the newest, and the rest have started. */
void replica_whole_note_waiting(struct replica_window *window, int64_t waiting, int64_t now);

/* preemption.c: marks the next request that has to make room, or gives NULL. */
struct queue_entry *replica_window_preempt(struct replica_window *window, int64_t now);

/* replica_survey.c: brings the loads up to date, and learns from the progress since. */
void replica_survey(struct replica_window *window, int64_t now);
/* Likewise, and from now on with the room, the step limits, the slack and the KV forecast. Those
 * cost as much as all the rest, and are left out until some work yields. */
void replica_survey_room(struct replica_window *window, int64_t now);
void replica_load_add(struct replica_load *sum, const struct replica_load *load);
/* The engine's time for all prompts that await a first token. */
double replica_intake_time(const struct replica_window *window);
/* A step's time with `streams` and `tokens` of context more than protected calls have now. */
double replica_step_time(const struct replica_window *window, int64_t streams, int64_t tokens);
/* Whether the others have gone on for long without it. */
bool replica_has_set_aside(const struct replica_window *window, const struct queue_entry *entry);
/* By what any node knows. */
struct occupancy replica_capacity(const struct replica_window *window);

/* What the cost model makes of the load at one survey. */
struct replica_pace {
    int64_t now;
    double step, latency;
    int64_t longest_prompt; /* of those that wait */
    double next_end;        /* the time until an answer reaches its cap */
};

/* replica_watch.c: for a survey. Notes what is late, and gives the least slack of any stream. */
double replica_watch(struct replica_window *window, int64_t now);
/* Whether a protected prompt that has waited from `since` should have had its first token. */
bool replica_is_blocked(const struct queue_entry *entry, int64_t since,
                        const struct replica_pace *pace);

/* replica_full.c. `most` had ever run before that first token. */
void replica_full_judge(struct replica_window *window, const struct replica_pace *pace);
void replica_full_note_first_token(struct replica_window *window, int64_t most, int64_t now);
void replica_full_note_facts(struct replica_window *window, const struct engine_facts *facts,
                             int64_t now);

/* replica_needs.c: sets the last part of a load, for foreground that has these targets. */
void replica_needs(const struct replica_window *window, struct targets targets,
                   struct replica_load *load);
/* The pause that a protected stream can bear and still meet its target. */
double replica_stream_slack(const struct replica_window *window, const struct queue_entry *entry,
                            double step, int64_t now);
/* A time for each token that the engine can meet, at least when it is idle. */
double replica_tpot_target(const struct replica_window *window, int64_t tpot);

static inline struct queue_entry *queue_entry_of(const struct link *link) {
    return CONTAINER_OF(link, struct queue_entry, link);
}
