/* traffic.h: the demo's users, who call the gateway from a thread of their own.
 * Start and finish it from one other thread. */
#pragma once
#include "lib/base/error.h"

struct demo_traffic;

struct demo_outcome {
    int64_t calls, answered; /* the second counts those that got a status line */
    char showcase_id[64];    /* the request id of a call worth showing, or empty */
};

/* `url` is the gateway's. Each incident is announced on stderr. */
struct demo_traffic *demo_traffic_start(const char *url, struct error *error);
/* Starts no more calls, waits for the open ones until their deadlines, and frees it all. */
struct demo_outcome demo_traffic_finish(struct demo_traffic *traffic);
