/* fault.h: what should go wrong, and for which calls. Plain data, for one thread at a time.
 * The text form is "KIND[,key=value]...", with ';' or a new line between faults. */
#pragma once
#include "lib/base/clock.h"
#include "lib/base/error.h"
#include "lib/base/random.h"
#include "lib/base/span.h"

enum sim_fault_kind {
    SIM_HEALTHY,
    SIM_STATUS, /* an HTTP error */
    SIM_QUOTA,
    SIM_RESET,
    SIM_SLOW_START,
    SIM_BUFFER, /* a stream's events are let go `after` so many, and at its end */
    /* The rest strike an answer, `after` some tokens. */
    SIM_STALL,
    SIM_CRAWL,
    SIM_CUT,
    SIM_UNFINISHED,
    SIM_MALFORMED,
    SIM_ERROR,
};

struct sim_fault {
    enum sim_fault_kind kind;
    int status;
    int64_t wait_ms, after, retry_after_ms; /* each NONE where it does not apply */
    int64_t delay_ms;                       /* silence ahead of all else */
};

struct sim_fault_rule {
    struct sim_fault fault;
    double share;
    int64_t count;            /* calls left to strike, or NONE */
    int64_t every_ms, for_ms; /* it is on for the first part of each period; or NONE */
    bool for_one_model;
    uint64_t model_hash;
};

enum { SIM_FAULTS_MAX = 16 };

struct sim_faults {
    struct sim_fault_rule rules[SIM_FAULTS_MAX];
    size_t count;
    int64_t set_at; /* periods count from here */
};

/* Adds to those already there. */
MUST_USE bool sim_faults_parse(struct sim_faults *faults, struct span text, struct error *error);
/* The first that strikes this call, or SIM_HEALTHY. */
struct sim_fault sim_faults_draw(struct sim_faults *faults, struct span model, int64_t now,
                                 struct random *random);
