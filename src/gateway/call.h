/* call.h: one call, from its request to its trace. Private to gateway/. Loop thread only.
 * A call owns its attempts and its arena, holds the state that it began with, and borrows the
 * exchange. Events only wake its task: driver.c alone changes its phase, and alone frees it. */
#pragma once
#include "dialect/refusal.h"
#include "gateway/attempt.h"
#include "net/http_server.h"

enum phase {
    PHASE_PREPARE,
    PHASE_AWAIT,   /* for first content; nothing has gone to the client */
    PHASE_RELAY,   /* committed to one attempt */
    PHASE_DELIVER, /* all is written, but the client has not taken it yet */
    PHASE_ENDED,
};

struct call {
    struct task task;
    enum phase phase;
    struct worker *worker;
    struct http_exchange *exchange;
    struct attempt *attempt; /* the one that answers, or the latest */
    struct timer timer;
    int64_t zero, paused_at;
    struct budget budget; /* the workflow's, tightened by the request */

    struct state *state;
    const struct config *config;
    const struct http_request *request;
    struct span body; /* absent once no attempt can need it */
    struct arena arena;
    enum route route;
    bool counting;
    struct request_facts facts;
    const struct model *requested_model; /* what `budget.models` points to, if the caller chose */
    struct span requested_name;
    const char *cors_origin;
    bool deadline_from_header, has_app_time, head_sent;
    int64_t prepared_at, answered_at;

    struct refusal refusal; /* why it failed; the text is in the arena */
    bool passes_error_on;   /* the failure is the latest attempt's own error */
    struct trace_attempt *booked;
    struct trace trace;
};

/* call.c */
struct call *call_new(struct worker *worker, struct http_exchange *exchange, enum route route);
void call_free(struct call *call);
/* The scanned body, valid within this task. NULL, with the reason in the worker's document. */
const struct jnode *call_request_json(struct call *call);
/* A JSON string's inner text, unescaped and cut to `limit` bytes, in the arena. */
struct span call_keep_text(struct call *call, struct span inner, size_t limit);
/* These record why the call fails, in the trace too. call_fail returns false. */
void call_refuse(struct call *call, struct refusal refusal);
bool call_fail(struct call *call, enum code code, const char *format, ...) PRINTF_LIKE(3, 4);
struct span call_model_name(const struct call *call, const struct model *model);

/* identify.c: reads the request, and sets the labels, the budget and the candidates. */
MUST_USE bool call_identify(struct call *call);

/* explain.c: each calls call_fail, with a message that says what to change. */
void explain_limit(struct call *call, enum budget_key key, int64_t now);
void explain_attempt(struct call *call, const struct attempt *attempt);

/* deliver.c: all that is written to the client. */
void deliver_whole(struct call *call, struct attempt *attempt);
void deliver_events(struct call *call, struct span events, bool last);
void deliver_failure(struct call *call);

/* settle.c */
/* The stages so far. Returns the one that the call is in. */
enum stage settle_stages(const struct call *call, int64_t now, int64_t stage_us[STAGE_COUNT]);
void settle_attempt(struct call *call, const struct attempt *attempt);
void settle_call(struct call *call);
