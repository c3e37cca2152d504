/* script.h: what the demo's users do, and what befalls them. Constant data and pure functions. */
#pragma once
#include "core/api/api.h"
#include "lib/base/buf.h"
#include "lib/base/random.h"

/* The script starts over after this long. */
enum { DEMO_ROUND_MS = 120000, DEMO_CALL_GAP_MS = 33 };

/* The one whose incident a change to the configuration can mend. */
#define DEMO_SLOWED_WORKFLOW "help_chat"

struct demo_act {
    int64_t from_ms, until_ms; /* in each round */
    const char *told;          /* a sentence for the user */
};
enum { ACT_BULK, ACT_OUTAGE, ACT_SLOW_STARTS, ACT_SLOW_TOOL, ACT_COUNT };
extern const struct demo_act demo_acts[ACT_COUNT];

struct demo_call {
    const char *workflow;
    enum api api;
    bool stream;
    int64_t input_tokens, output_tokens;
    const char *fault;      /* for the engine's x-sim-fault, or NULL */
    int64_t leave_after_ms; /* 0 to wait for the end */
    bool is_showcase;       /* its waterfall is worth showing */
    int64_t tool_ms;        /* above 0, it is a run in which a tool follows the call */
    int64_t items;          /* above 0, it is a job of that many such calls */
    uint64_t seed;
};

/* The call with that number, counted from 0, at that time in its round. */
struct demo_call demo_choose_call(int64_t number, int64_t at_ms, struct random *random);
struct demo_call demo_bulk_job(struct random *random);
/* Whole lines that tell the user what else went wrong among that many calls. */
const char *demo_describe_incidents(int64_t calls);

/* One of the requests that a user makes, one after another. */
struct demo_request {
    int64_t after_ms;
    char path[64];
    struct buf headers; /* whole lines, but for Host and Content-Length */
    struct buf body;
};
/* Adds to the request's buffers. False if the user has no such step. */
bool demo_write_request(const struct demo_call *call, int step, struct demo_request *request);
