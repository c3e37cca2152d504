/* run_call.h: a call's part in its run. Private to gateway/. Loop thread only.
 * The call owns it, as `call->run`, from run_call_enter until run_call_leave. */
#pragma once
#include "call/call.h"

/* What a run sets aside for an answer that has no cap. */
enum { RUN_UNCAPPED_TOKENS = 16384 };

/* Whether it names a run, or its workflow has run limits that hold without a name. */
bool run_call_applies(const struct call *call);

enum run_entrance { RUN_ENTERED, RUN_ENTRY_WAITS, RUN_ENTRY_REFUSED };
/* Logs the call, and holds it to the run's limits. While it waits, this lowers `*due`. */
enum run_entrance run_call_enter(struct call *call, int64_t *due);

/* The rest are for a call whose `run` is set. */

/* Lowers the budget's deadline and cost to what the run has granted. */
void run_call_tighten(struct call *call);
/* Whether the run's cost limit is what holds the call to `budget.max_cost_usd`. */
bool run_call_limits_cost(const struct call *call);
/* Fails the call, if its deadline is its run's. */
bool run_call_explain_deadline(struct call *call);
/* Takes the answer's body, or its next events, before the client does and before run_call_end. */
void run_call_read_answer(struct call *call, struct span bytes);
/* Once no attempt is to come; later calls do nothing. It goes before the response's last write, as
 * the app's next request may reach another loop right after that. */
void run_call_end(struct call *call);
void run_call_leave(struct call *call);

/* run_request.c. These describe the call in its part, whose text goes in the call's arena. */
struct run;
struct run_part;
struct run_ask;
struct tool_exchange;
/* Whether it brings the result of a tool call that only its run's log knows. */
bool run_request_needs_log(struct call *call);
void run_request_describe(struct call *call, struct run *run, struct run_part *part,
                          struct run_ask *ask);
/* Adds a call that the answer asks for. */
void run_request_add_asked(struct call *call, const struct tool_exchange *exchange,
                           struct run_part *part);
/* These are false if they have failed the call. */
MUST_USE bool run_request_withdraw(struct call *call, const struct span *names, size_t count);
MUST_USE bool run_request_wrap_up(struct call *call, struct run *run);
