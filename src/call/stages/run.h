/* run.h: a call's part in its run. Loop thread only. Lives in the call's arena. */
#pragma once
#include "call/stages/stage.h"

/* The highest cap that a run puts on an answer that had none, as a model may refuse more. */
enum { RUN_UNCAPPED_TOKENS = 16384 };

/* Fails the call, if its deadline is its run's. */
bool run_explain_deadline(const struct call *call);

/* run_request.c. These describe the call in its part, whose text goes in the call's arena. */
struct run;
struct run_part;
struct run_ask;
struct tool_exchange;
/* Whether it brings the result of a tool call that only its run's log knows. */
bool run_request_needs_log(const struct call *call);
void run_request_describe(const struct call *call, struct run *run, struct run_part *part,
                          struct run_ask *ask);
/* Adds a call that the answer asks for. */
void run_request_add_asked(const struct call *call, const struct tool_exchange *exchange,
                           struct run_part *part);
/* These are false if they have failed the call. */
MUST_USE bool run_request_withdraw(const struct call *call, const struct span *names, size_t count,
                                   bool *insists);
MUST_USE bool run_request_wrap_up(const struct call *call, struct run *run);
