/* partial.h: an answer so far, in chat or completions, and how an engine goes on from it.
 * One thread at a time. Owns a copy of the text, up to its limit.
 * It sees the upstream's API. The events of a request that continues are rewritten into those that
 * the first request would have sent next, so whatever reads them sees one answer. */
#pragma once
#include "core/api/reply.h"

/* What can be done to a request without changing its answer. Each allows those before it. */
enum leeway {
    LEEWAY_NONE,
    LEEWAY_STREAM,   /* its events assemble to all that the whole reply would hold */
    LEEWAY_CONTINUE, /* its answer is free text */
};

/* Where an engine can be asked to put its token counts in each event. */
enum running_counts { COUNTS_NONE, COUNTS_IN_USAGE, COUNTS_IN_TIMINGS, COUNTS_IN_LOGPROBS };

/* Of one request. A count is NONE unless the engine has told it. */
struct request_work {
    int64_t input, cached, output;
    int64_t texts; /* events with text, each of which holds at least a token */
};

struct partial {
    enum api api;
    struct buf text;      /* escaped, as the engine spelled it */
    int64_t cap;          /* on the whole answer, or NONE */
    int64_t input;        /* of the first request, or NONE while that is not known */
    int64_t tokens;       /* in the text */
    int64_t solid_tokens; /* up to its last event that was not all white space */
    int64_t doubt;        /* the most that uncounted characters beyond ASCII may add */
    bool ends_in_space;   /* that was not its last event, or it had a line break at its end */
    bool is_closed;       /* the answer has had something other than plain text, or has ended */
    bool is_estimated;    /* events were counted in place of tokens */
    enum running_counts counts; /* that pacer asked for, and takes out again */
    struct request_work work;

    /* While a request continues it. */
    bool continues;
    int64_t carried; /* the tokens that went into its prompt */
    struct join {
        struct buf before; /* the text, unescaped; empty once the join lies behind */
        size_t sent;       /* how much of that the engine got, or has repeated since */
        struct buf stops;  /* a length, then the text, of each stop sequence */
        struct buf held;   /* escaped text that may complete one */
        bool may_echo;
    } join;
    struct buf events;
};

/* continuation.c: requests. */
enum leeway continuation_leeway(enum api api, const struct jnode *body);
/* Whether an event of its answer is likely to hold several tokens. An engine holds back half a
 * character, and what may be the start of a stop sequence. */
bool continuation_may_join_tokens(const struct jnode *body);
/* The request's own cap, or the one that leaving it out stands for at that kind of engine. */
int64_t continuation_cap(enum api api, enum kind kind, const struct jnode *body);
/* Asks for a stream with usage and those counts. Returns the counts that the caller had not. */
enum running_counts continuation_ask_for_counts(const struct jnode *body,
                                                enum running_counts counts, struct jedit *edit);
/* Makes the first request's body one that goes on from the text, and starts the join. With `trims`,
 * white space at the text's end is left for the model to write again. */
void continuation_edit(struct partial *p, const struct jnode *body, enum kind kind, bool trims,
                       struct jedit *edit);

/* partial.c. NULL without memory. */
struct partial *partial_new(enum api api, int64_t cap, size_t limit);
void partial_free(struct partial *p); /* accepts NULL */
/* For each event that is passed on, after any rewriting. Accepts NULL. */
void partial_note(struct partial *p, const struct jnode *event);
/* Whether more text may still make it one that can be continued. */
static inline bool partial_is_open(const struct partial *p) {
    return p && !p->is_closed && !p->text.failed;
}
/* Whether it can be now: it has text, ends between characters, and has tokens left. */
bool partial_can_continue(const struct partial *p);
static inline bool partial_rewrites(const struct partial *p) {
    return p && (p->continues || p->counts);
}
static inline int64_t request_work_output(const struct request_work *work) {
    return work->output != NONE ? work->output : work->texts;
}
/* A chunk's text; NULL if it has none. Sets `*has_more` if it holds another kind of content. */
const struct jnode *partial_text_of(const struct jnode *choice, bool *has_more);

/* join.c. Writes to `p->events` those that stand for a chunk, which may be none. `reply` has read
 * the events so far, and the estimate stands in for a count that never came. False if the engine
 * does not go on with plain text, or without memory. */
MUST_USE bool partial_rewrite(struct partial *p, const struct jnode *event,
                              const struct reply *reply, int64_t input_estimate);
