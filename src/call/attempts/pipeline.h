/* pipeline.h: what an attempt's answer goes through on its way to the client: translation, assembly
 * into one body, and the filter that resumes a broken stream. Most calls need none of them.
 * Loop thread only. Lives in its attempt, and owns them. */
#pragma once
#include "core/api/api.h"
#include "lib/json/scan.h"
#include "lib/net/http/sse.h"

struct attempt;

struct pipeline_options {
    enum api api; /* the client's */
    bool stream, wants_usage;
    bool holds;      /* the whole answer is judged before the client sees any of it */
    bool keeps_copy; /* for the cache */
    bool may_resume;
};

struct pipeline {
    struct pipeline_options options;
    bool is_resuming;
    struct translator *translator;
    struct assembly *assembly;
    struct assembly *copy; /* for the cache, of a stream that is not held back */
    struct resume *resume;
    bool (*is_unwanted)(const struct jnode *event); /* usage that only pacer asked for; or NULL */
    int64_t first_wait; /* if it is resuming, that of the attempt that began the stream */
    size_t ending_at;   /* where the latest event starts in the sink */
};

enum passage {
    PASSAGE_SENT,
    PASSAGE_SWALLOWED, /* the client has had it from the attempt before */
    PASSAGE_DIFFERS,   /* from what the client has had */
    PASSAGE_FULL,
    PASSAGE_REJECTED, /* see pipeline_breach */
};

/* False without memory. */
MUST_USE bool pipeline_init(struct attempt *attempt, const struct pipeline_options *options);
void pipeline_free(struct pipeline *pipeline);

/* Takes one of the upstream's events. `json` is NULL for a comment or [DONE]. */
enum passage pipeline_pass(struct attempt *attempt, const struct sse_event *event,
                           const struct jnode *json);
/* Takes the last events of a stream, which pacer wrote in the upstream's API; a translation writes
 * its own, as at a token cap unless the reply is `all_finished`. False if they did not go through.
 */
bool pipeline_pass_text(struct attempt *attempt, struct span events);

/* The answer of an attempt that has ended well, as one body in the client's API. Valid within
 * this task; absent if it is too large. */
struct span pipeline_whole(struct attempt *attempt);

/* What its translation left out, with commas between; or absent. */
struct span pipeline_dropped_hints(const struct pipeline *pipeline);

/* Why a translated answer does not fit the caller's schema; absent if it does, so far. */
struct span pipeline_breach(const struct pipeline *pipeline);

bool pipeline_can_resume(const struct pipeline *pipeline);
/* Makes `next` continue the client's stream where `broken` left it. */
void pipeline_resume(struct attempt *next, struct attempt *broken);
bool pipeline_is_catching_up(const struct pipeline *pipeline);
/* The sequence number of the last Responses event that the client got, or NONE. */
int64_t pipeline_sequence(const struct attempt *attempt);
