/* run_infer.h: finds the run of a call that names none, from the answer that its request follows.
 * Loop thread only. Lives in the call's `run`, and keeps its text in the
 * call's arena. With cluster.redis the keys are in Valkey too, and its word counts first. */
#pragma once
#include "call/call.h"
#include "core/api/tool_answer.h"
#include "services/runs/run_turns.h"

struct run_inference {
    const struct call *call;
    int64_t first_call; /* of its run, once that is known */
    struct span keys; /* that its request may follow, likeliest first; then from the one it does */
    struct span issued; /* the keys of its own answer */
    struct span conversation;
    uint64_t question, history;
    int64_t results;
    struct valkey_request request;
};

/* For zeroed memory. Wakes the call once `request` waits no more. */
void run_infer_start(struct run_inference *inference, const struct call *call);
/* Returns the run's id, with or without Valkey's answer: a new one unless the request follows one
 * run alone. */
struct span run_infer_decide(struct run_inference *inference);
/* The answer that the request followed awaits no other request. Later calls do nothing. */
void run_infer_answered(struct run_inference *inference, struct run *run);
/* Before the client can act on the call's own answer. */
void run_infer_issue(struct run_inference *inference, struct tool_answer *answer, int64_t idle_ms);
/* Accepts a zeroed one. */
void run_infer_end(struct run_inference *inference);
