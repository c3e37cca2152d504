/* pair_parts.h: what pair.c, which makes and ends a pair, shares with pair_calls.c, which makes its
 * calls. Loop thread only. */
#pragma once
#include "call/item.h"
#include "call/pair.h"

enum pair_step { PAIR_SHADOW, PAIR_JUDGE, PAIR_JUDGE_SWAPPED, PAIR_DONE, PAIR_DROPPED };

struct pair {
    struct link link;
    size_t bytes; /* that it counts as in its list */
    struct worker *worker;
    struct state *state;
    const struct workflow *workflow;
    enum api api;
    enum side shadow_side;
    struct buf tenant, target, headers, body;
    struct budget budget; /* of the shadow call */
    struct estimate most; /* that this can use */
    size_t model_index;   /* of its first choice */
    bool counts_timeouts; /* both sides have only the limits of their own settings */

    struct data_point point;
    struct buf texts[EXAMPLE_TEXTS];
    bool has_answer[SIDE_COUNT];
    double judged[SIDE_COUNT];

    enum pair_step step;
    bool has_begun, is_open;
    struct budget given; /* this and the rest are about the step's call */
    struct grant grant;
    struct item item; /* as which it may wait in a queue beyond its max_total_ms */
    struct http_local local;
    struct task wake;
};

static inline struct experiments *pair_board(const struct pair *pair) {
    return pair->state->commons->experiments;
}

static inline struct pair_list *pair_list_of(const struct worker *worker) {
    return &worker->state->commons->experiments->loops[worker->shard];
}

/* Notes how one side's call went. False if that says nothing of its answers. */
MUST_USE bool pair_note_side(struct pair *pair, enum side side, const struct call *call,
                             const struct call_result *result);
void pair_note_answer(struct pair *pair, enum side side, struct span whole);
/* Records what it has found, unless it was dropped, and frees it. */
void pair_end(struct pair *pair);
/* Puts it in line. */
void pair_queue(struct pair *pair);
