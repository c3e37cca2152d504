/* lengths.h: how long one workflow's answers are when nothing cuts them short. An answer that was
 * cut gives only a lower bound. Plain data, for one thread at a time. Zeroed, it is empty. */
#pragma once
#include "core/trace/trace.h"
#include "lib/base/random.h"

enum { LENGTHS_SAMPLE = 512, LENGTHS_AUTHORS = 8 };

struct source;

struct length {
    int32_t tokens;
    bool is_bound;
};

struct moments {
    double count, sum, squares;
};

struct lengths {
    int64_t seen, whole, filled; /* `filled`: whole ones that ran into their caller's own cap */
    double input_tokens, input_estimates; /* sums over the calls that have both */
    struct length sample[LENGTHS_SAMPLE];
    size_t count;
    struct random random;
    /* Of the whole answers of each model. */
    struct author {
        const struct source *source;
        struct moments tokens;
        bool is_borrowed; /* from another workflow */
    } authors[LENGTHS_AUTHORS];
    /* What its prompts are like. */
    struct moments prompts;
    int64_t system_head;
};

/* Of one call. With no answer, it is a bound of 0. */
struct length length_of(const struct trace *trace);

void lengths_add(struct lengths *lengths, const struct trace *trace);
/* For an answer whose model was not chosen by what the call is like. */
void lengths_add_author(struct lengths *lengths, const struct trace *trace,
                        const struct source *source);
/* For each model that has answered only the other workflow, takes what that one shows: how its
 * answers compare with those of a model that has answered both, or if the two workflows' prompts
 * are alike, the answers themselves. After all have been added. */
void lengths_borrow(struct lengths *lengths, const struct lengths *other);
/* How many times as long as the second's the first one's answers are; 1 unless that is clear. */
double lengths_factor(const struct lengths *lengths, const struct source *source,
                      const struct source *other);
/* Before any is drawn. */
void lengths_conclude(struct lengths *lengths);
/* A length above `least`. The result is a bound if no answer was seen to be longer, and so it is a
 * guess. `callers_cap` may be NONE. */
struct length lengths_draw(const struct lengths *lengths, int64_t least, int64_t callers_cap,
                           struct random *random);
/* What the upstream would count, where pacer estimated that many. */
int64_t lengths_input(const struct lengths *lengths, int64_t estimate);
