/* source.h: what the traces show of one model at one upstream: a sample of its attempts, how its
 * time grows with a call's size, and whether it changed over time. One thread at a time. Owns its
 * sample. Times are nanoseconds. */
#pragma once
#include "features/whatif/allowance.h"
#include "features/whatif/observation.h"
#include "lib/base/map.h"

enum {
    SOURCE_SAMPLE = 2048,
    SOURCE_ENOUGH = 10, /* attempts, for any other to be judged by them */
};

/* Of successive values, for their correlation. */
struct serial {
    double count, sum, squares, products, last;
};

struct source {
    struct map_node node;
    size_t index;
    struct site *site;
    int64_t seen, streamed;
    bool has_cache; /* it has reported cached tokens */
    struct observation *sample;
    size_t sample_count;
    struct serial times, failures;
    struct random random;
    /* Its limits, with what the recorded attempts used of them; and their 429s, in all and while
     * that was nearly all. */
    struct allowance allowance;
    int64_t rate_limited, self_limited;

    /* The rest is set by source_conclude, which sorts the sample by lane and then by slowness. */
    double base_wait, wait_per_token, pace, usual_output;
    bool pace_is_guess;
    bool varies; /* over time, by more than chance */
    /* Where replicas fared unlike each other, each has a lane of its own. Else all have lane 0. */
    bool has_lanes;
    uint8_t lane_of[CONFIG_REPLICAS_MAX];
    size_t lane_starts[CONFIG_REPLICAS_MAX + 1];
};

/* False without memory. */
MUST_USE bool source_add(struct source *source, const struct observation *seen);
/* Before source_add. `per_minute` is what the attempt's reply gave. */
void source_note_limits(struct source *source, const struct observation *seen,
                        const int64_t per_minute[RATE_UNIT_COUNT]);
/* Whether it is a 429 that a replay gives by itself, from the limits. After source_conclude. */
bool source_limits_explain(const struct observation *seen);
void source_conclude(struct source *source);

/* Its tokens, or the usual number where they are not known. At least 1. */
int64_t source_output(const struct observation *seen);
/* For the first token. */
double source_usual_wait(const struct source *source, int64_t input);
/* For a whole reply. `output` may be NONE. */
double source_usual_time(const struct source *source, int64_t input, int64_t output);
double source_slowness(const struct source *source, const struct observation *seen);
/* It failed, or was far slower than usual, or may have been. */
bool source_fared_badly(const struct observation *seen);
