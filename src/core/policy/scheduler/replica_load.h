/* replica_load.h: what is in flight at one replica, and what its foreground needs there. Plain
 * data. Nodes send it to each other as a run of int64_t, so new figures go at the end. */
#pragma once
#include <stdint.h>

/* Of one node, or of several together. Zeroed, it is nothing. Times are nanoseconds. */
struct replica_load {
    int64_t in_flight;           /* but for those that have been told to leave */
    int64_t running;             /* past their prompt, and not stalled */
    int64_t tokens, peak_tokens; /* of context: now, and at most as their answers grow */
    int64_t protected_count, protected_tokens;
    int64_t preemptible;
    /* Prompts that await a first token: of those that yield, then of the protected. */
    int64_t prompts[2], prompt_tokens[2];
    int64_t taken_in[2]; /* the tokens of all that have had it, since the start */
    int64_t late;        /* prompts that have waited longer than the model can explain */
    int64_t overdue;     /* protected calls that can wait no longer for a place */
    int64_t troubles;    /* how often a protected call was late, since the start */
    int64_t full_at;     /* inferred slots, or 0 */

    /* The rest are 0 where there has been no foreground of late. */
    int64_t ttft_target;
    int64_t step_limit, step_ceiling; /* a step's time: to admit up to, and to take back past */
    int64_t room, room_tokens;        /* to keep for calls that are still to come */
    int64_t slack; /* the longest pause that all its streams can bear; at least 1 */

    int64_t blocked; /* protected calls that are still to start, and should have by now */
};
