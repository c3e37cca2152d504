/* scenario.h: the demo's make-believe product: its engines, its budgets, and the calls that its
 * users make. Constant data and pure functions. */
#pragma once
#include "sim/sim.h"

enum demo_engine { DEMO_GPUS, DEMO_HOSTED, DEMO_ENGINE_COUNT };

struct sim_options demo_engine_options(enum demo_engine engine);
/* The gateway's configuration, for engines on these loopback ports. */
void demo_write_config(const int ports[DEMO_ENGINE_COUNT], struct buf *out);

struct demo_call {
    const char *workflow;
    enum route route;
    bool stream;
    int64_t input_tokens, output_tokens;
    const char *fault;      /* for the engine's x-sim-fault, or NULL */
    int64_t leave_after_ms; /* 0 to wait for the end */
    bool is_showcase;       /* its waterfall is worth showing */
};

/* The call with that number, counted from 0, and the mean time between two. */
struct demo_call demo_choose_call(int64_t number, struct random *random);
enum { DEMO_CALL_GAP_MS = 40 };
/* Whole lines that tell the user what went wrong among that many calls. */
const char *demo_describe_incidents(int64_t calls);

/* The header lines but for Host and Content-Length, and the body. */
void demo_write_call(const struct demo_call *call, struct random *random, struct buf *headers,
                     struct buf *body);
