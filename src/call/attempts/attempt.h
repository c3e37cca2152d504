/* attempt.h: one request to one model, and the reading of its answer. Loop thread only.
 * Belongs to its call, whose task it wakes and whose body it borrows until the request is written.
 * It records what happened and decides nothing: dispatch and the driver do. */
#pragma once
#include "call/attempts/outgoing.h"
#include "call/attempts/pipeline.h"
#include "core/api/chat/partial.h"
#include "core/trace/meter.h"
#include "lib/net/http/fetch.h"
#include "services/runtime/worker.h"

struct call;

/* An upstream's own error. The text is in the call's arena. */
struct upstream_error {
    enum error_class class;
    int status;
    struct span type, code, message;
    struct span name;       /* in its headers */
    int64_t retry_after_ms; /* or NONE */
    bool forbids_retry;     /* it said x-should-retry: false */
    struct blame blame;     /* with ERROR_EDIT */
};

struct attempt {
    struct fetch fetch;
    struct sse_reader events;
    struct bedrock_stream *bedrock; /* in its place, if the stream is framed so */
    struct reply reply;
    struct meter meter;
    struct pipeline pipeline;
    enum outcome outcome;
    bool streams;       /* the upstream was asked for a stream */
    bool in_events;     /* and is sending one */
    bool committed;     /* its events go straight to the worker's output */
    bool was_overtaken; /* it lost to one that started later */
    bool is_whole;      /* which only the scheduler sees: the call waits for a whole reply */
    int64_t content_at; /* its first content, or 0 */
    int64_t quiet_since;
    struct buf issued; /* what `reply.issued` lists, until affinity has taken it */
    struct buf held;   /* events before commit, or the whole body */

    /* With a partial answer, `reply`, `meter` and `pipeline` cover the attempts before it too. */
    struct partial *partial; /* NULL unless the answer might be continued */
    int64_t first_wait;      /* if it continues one, that of the attempt that began it */
    int64_t leaves_by;       /* 0 until the scheduler wants its place */
    enum last_turn last_turn;
    bool was_unstarted; /* preempted while the engine had no place for it */

    const struct call *call;
    const struct model *model;
    struct target target;
    enum api api;         /* the upstream's API */
    unsigned edits;       /* the EDIT_BITs of its request */
    int64_t input_tokens; /* estimated */
    struct max_cost max_cost;
    uint64_t prefix; /* a hash of how its prompt opens, where cache reads count toward no limit */
    size_t record;   /* its place among the call's records */
    struct outgoing *outgoing; /* until it is written */
    int http_status;
    struct buf headers; /* lines to pass on to the client, until it has had them */
    struct span content_type, request_id;
    int64_t started_at, ended_at;
    int64_t unpaced_tokens; /* those that came before its pace was last measured from */
    struct span problem;    /* with UNREACHABLE, BROKEN and REJECTED */
    struct upstream_error error;
};

/* Takes the request and the target's permit. NULL without memory, or room for its record. */
struct attempt *attempt_new(const struct call *call, const struct target *target,
                            struct outgoing *outgoing);
/* Takes in all that has arrived. Does nothing once the attempt has ended. */
void attempt_advance(struct attempt *attempt);
/* Whether there is something for the client: content, or a clean end. */
bool attempt_is_ready(const struct attempt *attempt);
/* Hangs up, unless it has ended already. */
void attempt_end(struct attempt *attempt, enum outcome outcome);
/* Ends its stream as at a token cap. False, with nothing changed, if that cannot be done here. */
MUST_USE bool attempt_truncate(struct attempt *attempt);
/* Ends a stream that lacks nothing but its last events. */
void attempt_complete(struct attempt *attempt);
/* Where its events go: the worker's output once committed, else `held`. */
struct buf *attempt_sink(struct attempt *attempt);
/* From its request's last byte to its first content, or to its whole reply. */
int64_t attempt_wait(const struct attempt *attempt);
/* Whether all that went wrong is that a kept connection was closing as the request went out. */
bool attempt_met_idle_close(const struct attempt *attempt);
/* Whether the upstream's error is down to the request or the caller's own key. */
bool attempt_failed_by_caller(const struct attempt *attempt);
/* What the provider will bill for, with estimates; unknown counts if it did no work. */
struct usage attempt_usage(const struct attempt *attempt);
/* The same for its own request alone, as the engine saw it, and whoever pays. */
struct usage attempt_work(const struct attempt *attempt);
/* The model that the reply names, in the call's arena; or absent. */
struct span attempt_served_model(const struct attempt *attempt);
struct cost attempt_cost(const struct attempt *attempt);
/* Whether a hosted tool may have run, so that the request must not be sent again. */
bool attempt_may_have_acted(const struct attempt *attempt);
const char *attempt_outcome_name(const struct attempt *attempt);
void attempt_free(struct attempt *attempt); /* accepts NULL */
