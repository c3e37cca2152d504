/* queue_entry.h: one request's place at an upstream, from the queue to its last token. Plain data.
 * Its owner fills in the first part and publishes its pace; the scheduler keeps the rest, under its
 * lock. Times are monotonic nanoseconds. */
#pragma once
#include <stdatomic.h>

#include "core/api/rate_headers.h"
#include "core/config/config.h"
#include "lib/base/heap.h"
#include "lib/base/list.h"

enum queue_entry_state { QUEUE_ENTRY_OUT, QUEUE_ENTRY_QUEUED, QUEUE_ENTRY_GRANTED };

/* The order of service. The first two are protected, and the others yield to them. */
enum rank { RANK_REALTIME, RANK_INTERACTIVE, RANK_FLOOD, RANK_BACKGROUND, RANK_COUNT };

/* What would become of a running request that was cancelled to make room. */
enum preemption {
    PREEMPTION_NEVER,    /* its call would fail, or might act twice */
    PREEMPTION_RESTART,  /* it would start again */
    PREEMPTION_CONTINUE, /* it would go on from its partial answer */
};

/* What is known of whether the engine has given a request a place. */
enum start { START_UNKNOWN, START_DENIED, START_SEEN };

struct queue_entry {
    enum call_class class;
    uint64_t tenant, user; /* hashes */
    double weight;
    int64_t deadline;
    int64_t input_tokens, output_cap; /* the cap may be NONE */
    uint64_t prefix; /* how its prompt opens, if cache reads count toward no limit; else 0 */
    int64_t ttft_target, tpot_target; /* lengths of time, or NONE */
    bool streams;
    bool fails_late;          /* it would rather be refused than be late */
    uint64_t replicas;        /* a bit for each that it may go to */
    size_t preferred_replica; /* among equals */
    bool has_affinity;        /* or whenever it has room, as it holds the prompt's prefix */
    int64_t preemptions;      /* that its call has had */
    int64_t continues_from; /* the output tokens that earlier attempts left it, within its input */

    /* Its pace is the time since `paced_from` over `tokens`, which leaves out the first. The owner
     * moves that start past any pause, and sets it to 0 during one. */
    _Atomic int64_t paced_from, tokens, last_token_at;
    _Atomic enum preemption preemption; /* the owner keeps it current */
    /* The scheduler wants its place back. The owner leaves, or publishes PREEMPTION_NEVER. */
    _Atomic bool is_preempted;
    /* Set before that: whether the engine had no place for it yet, and about how many tokens it
     * has made, if it does not stream. */
    _Atomic bool is_unstarted;
    _Atomic int64_t guessed_output;

    enum queue_entry_state state;
    enum rank rank;
    size_t replica;
    int64_t ranked_at, granted_at;
    int64_t expected_output;
    struct link link; /* in the queue's order of arrival; then in its replica window */
    struct heap_node place;
    struct flow *flow;          /* NULL if it never had to wait */
    int64_t number;             /* of arrival in its tenant's flow */
    struct caller_load *caller; /* of foreground, under `concurrency: auto` */
    int64_t expected_ttft, prompts_ahead,
        tokens_ahead;              /* when it was sent; the last with its own prompt */
    int64_t taken_in_before;       /* its replica's total then */
    int64_t seen_tokens, produced; /* `tokens` at the last survey; and its output in all */
    double step;                   /* of the engine, when it was sent or last got a token */
    bool was_protected;            /* when it was sent */
    bool was_weighed; /* its prompt's time was known then, and let through beside foreground */
    bool awaits_first_token;
    enum start start;
    int64_t output_from;             /* a guess, for one that does not stream */
    bool is_unheard;                 /* charged, and the provider has not answered yet */
    int64_t counted_input;           /* what it was charged for */
    double charged[RATE_UNIT_COUNT]; /* the meter's totals, just after its own charge */
};

static inline bool queue_entry_is_foreground(const struct queue_entry *entry) {
    return entry->class != CLASS_BACKGROUND;
}

static inline bool queue_entry_is_protected(const struct queue_entry *entry) {
    return entry->rank < RANK_FLOOD;
}

/* A call that starts again keeps nothing of its work, so it is asked to less often. */
static inline bool queue_entry_is_preemptible(const struct queue_entry *entry) {
    static const int64_t most[] = {[PREEMPTION_RESTART] = 3, [PREEMPTION_CONTINUE] = 8};
    return !queue_entry_is_protected(entry) && entry->preemptions < most[entry->preemption];
}

static inline bool queue_entry_is_leaving(const struct queue_entry *entry) {
    return entry->is_preempted && entry->preemption != PREEMPTION_NEVER;
}

/* It does not stream, and may still be in the engine's own queue. */
static inline bool queue_entry_is_unseen(const struct queue_entry *entry) {
    return !entry->streams && entry->start != START_SEEN;
}

static inline int64_t queue_entry_context(const struct queue_entry *entry) {
    return entry->input_tokens + entry->produced;
}

static inline int64_t queue_entry_published(const _Atomic int64_t *value) {
    return atomic_load_explicit(value, memory_order_relaxed);
}

static inline void queue_entry_publish(_Atomic int64_t *field, int64_t value) {
    atomic_store_explicit(field, value, memory_order_relaxed);
}

/* For a new entry whose answer already has so many tokens. */
static inline void queue_entry_continue_from(struct queue_entry *entry, int64_t tokens) {
    entry->continues_from = tokens;
    entry->input_tokens += tokens;
    if (entry->output_cap != NONE)
        entry->output_cap = MAX(entry->output_cap - tokens, 1);
}

/* The smaller of two figures, either of which may be 0 for unknown. */
static inline int64_t least_known(int64_t a, int64_t b) {
    return a && b ? MIN(a, b) : MAX(a, b);
}

/* How a request ended. */
struct queue_entry_end {
    int64_t input_tokens, output_tokens; /* 0 if the upstream did no work */
    int64_t cached_tokens;               /* of the input, what counts toward no limit */
    bool unsent;                         /* the grant was given back unused */
    bool completed;
    bool throttled;         /* 429, 503 or 529 */
    int64_t retry_after_ms; /* or NONE */
};
