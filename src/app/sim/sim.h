/* sim.h: a simulated engine behind an HTTP server, on a thread of its own.
 * Start and stop it from one other thread. It copies its options. */
#pragma once
#include "app/sim/fault.h"
#include "app/sim/plan.h"
#include "core/engine/engine.h"

struct sim_options {
    const char *host; /* read only by sim_start */
    int port;         /* 0 picks a free one */
    struct engine_options engine;
    struct sim_plan_options plan;
    int64_t context_tokens, requests_per_minute, tokens_per_minute; /* each may be NONE */
    double delay_ms;
    struct sim_faults faults;
};

struct sim;

/* A healthy engine on a free loopback port. */
struct sim_options sim_default_options(enum engine_profile profile);
struct sim *sim_start(const struct sim_options *options, struct error *error);
int sim_port(const struct sim *sim);
/* Cuts every open call, waits for the thread and frees it all. Accepts NULL. */
void sim_stop(struct sim *sim);
