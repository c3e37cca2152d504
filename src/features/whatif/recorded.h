/* recorded.h: a traced call, as much of it as is needed to make it again. One block, for free().
 * Times are nanoseconds of virtual time. */
#pragma once
#include "features/whatif/history.h"
#include "lib/base/heap.h"

enum { OWN_ATTEMPTS_MAX = 3 };

struct replay;

/* Something that is due at a time, which is its node's key. */
struct wakeup {
    struct heap_node node;
    bool is_set;
    void (*run)(struct replay *replay, struct wakeup *wakeup);
};

struct recorded {
    struct wakeup arrival;    /* when it is ready to be sent */
    struct closed_loop *loop; /* or NULL */
    struct client_turn turn;
    struct replayed_run *run; /* or NULL; a call in one is in no loop */
    struct link waiting;      /* for its turn in either */
    struct span run_name;     /* absent unless its workflow limits runs */
    int64_t ended_at;
    size_t size;
    int64_t id;
    uint64_t copy; /* 0 for the call itself, and above that for more traffic like it */
    struct feature *feature;
    const struct epoch *epoch;
    struct span workflow, tenant, tier, user, risk, difficulty, requested_model, prompt_marks;
    enum api api;
    bool stream, has_tools, is_item, is_bench, fixes_tier, met_run_limit;
    bool is_backlog;    /* from before the period: it is load, and is not counted */
    bool is_candidates; /* it is on that side of its workflow's canary */
    int64_t deadline_ms, output_cap, prompt_bytes;
    int64_t estimated_input, input;
    struct length length;

    int64_t stage_us[STAGE_QUEUE];
    int64_t lead;                        /* from its start to its arrival */
    int64_t tail;                        /* from the answer's end to its own */
    int64_t stay;                        /* from its start until the client left; or NONE */
    double tpot_factor, reasoning_share; /* of its stream's time */

    struct observation own[OWN_ATTEMPTS_MAX];
    size_t own_count;
    const struct source *answered_by; /* or NULL */
    size_t answered_at;               /* that replica */
    struct usage usage;
    double cost_factor; /* what that attempt cost, over its plain tokens' price */
    double other_usd;   /* pacer's own requests */

    enum cache_result cache;
    int64_t hit_us, hit_ttft_us; /* for an answer from the cache */
    char text[];
};

/* False for a call whose end no replayed policy decides, such as one that was not valid. */
bool recorded_is_replayable(const struct trace *trace);

typedef void observer(void *context, const struct observation *seen);
/* Tells `observe` of each of its attempts. `config` is the one to replay it under, or NULL for its
 * own. NULL without memory. */
struct recorded *recorded_new(struct history *history, const struct config *config,
                              const struct trace *trace, observer *observe, void *context);
struct recorded *recorded_copy(const struct recorded *call, uint64_t copy);
