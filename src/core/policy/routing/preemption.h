/* preemption.h: what would become of a request that gave its place back. Pure functions. */
#pragma once
#include "core/policy/scheduler/queue_entry.h"

struct preemption_facts {
    bool may_act;     /* through a hosted tool, or by going on after pacer has hung up */
    bool is_ending;   /* it has its finish reason, or its whole reply is on the way */
    bool was_relayed; /* the client has part of its answer */
    bool is_plain;    /* all its answer so far is text that its engine can go on from */
    bool has_text;
    bool is_between_tokens; /* it has ended no character half way, and has tokens left */
};

static inline enum preemption preemption_of(struct preemption_facts facts) {
    if (facts.may_act || facts.is_ending)
        return PREEMPTION_NEVER;
    if (!facts.is_plain)
        return facts.was_relayed ? PREEMPTION_NEVER : PREEMPTION_RESTART;
    bool can_go_on = facts.has_text ? facts.is_between_tokens : !facts.was_relayed;
    return can_go_on ? PREEMPTION_CONTINUE : PREEMPTION_NEVER;
}
