/* usage.h: what a reply tells of its bill, in one convention whatever the provider's habit.
 * Plain data and pure functions. Input includes both cache counts, and output includes reasoning.
 * What is not known is NONE. */
#pragma once
#include <math.h>

#include "lib/base/arena.h"
#include "lib/json/node.h"

struct usage {
    int64_t input, cached, cache_write;
    int64_t cache_write_1h; /* the part of cache_write that is kept for an hour or more */
    int64_t output, reasoning;
    bool estimated; /* input or output is pacer's estimate, not the provider's count */
};

#define USAGE_UNKNOWN ((struct usage){NONE, NONE, NONE, NONE, NONE, NONE, false})

/* The parts of input and output that are not text. */
struct media_tokens {
    int32_t audio_input, image_input, audio_output, image_output;
};

enum service_tier {
    SERVICE_UNSAID,
    SERVICE_STANDARD,
    SERVICE_FLEX,
    SERVICE_BATCH,
    SERVICE_BALANCED,
    SERVICE_PRIORITY,
    SERVICE_ULTRAFAST,
    SERVICE_OTHER, /* such as capacity that was bought in advance */
};

/* How a call is served, where that changes its price. A zeroed one is the ordinary way. */
struct service {
    uint8_t tier; /* enum service_tier */
    bool is_fast, is_in_us;
};

/* Takes what these members say. Each may be NULL. */
void service_read(struct service *service, const struct jnode *tier, const struct jnode *speed,
                  const struct jnode *geography);

/* One run of a model inside a call, such as a compaction or an advisor's turn. */
struct model_pass {
    struct span model; /* absent for the call's own */
    struct usage usage;
    struct media_tokens media;
    struct model_pass *next;
};

/* All that bears on the price, beside the usage. */
struct billing {
    double stated_usd; /* the provider's own figure, or NAN */
    struct service service;
    bool lacks_a_part; /* something ran whose amount the reply does not give */
    struct media_tokens media;
    int32_t web_searches, file_searches;
    int32_t unseen_output;      /* of the output, what other passes wrote */
    struct model_pass *passes;  /* if any, they add up to the usage */
    struct model_pass *drawing; /* an image tool's, outside the usage */
};

#define BILLING_UNKNOWN ((struct billing){.stated_usd = NAN})

/* NONE also for a count that no call could reach, such as an unsigned -1: believing it would use up
 * every spend limit, and overflow the queue's sums. */
int64_t usage_plausible(int64_t count);

static inline int64_t usage_token_count(const struct jnode *number) {
    return usage_plausible(jnode_count(number));
}

enum usage_style {
    USAGE_OPENAI,    /* the input includes the cache */
    USAGE_ANTHROPIC, /* it does not, as on Converse too */
    USAGE_EMBEDDING,
};

/* Takes a provider's usage object. Counts are running totals: what it lacks stays as it was. */
void usage_read(const struct jnode *json, enum usage_style style, struct usage *usage,
                struct billing *billing);
/* The same for Gemini's usageMetadata, which leaves out each count that is 0. */
void usage_read_gemini(const struct jnode *json, struct usage *usage, struct billing *billing);
/* The member `count` of the first item whose member `label` is `value`; else 0. */
int32_t usage_listed(const struct jnode *list, const char *label, const char *value,
                     const char *count);
/* Takes a list of passes, each with its counts beside its `model` or under `usage`, and makes the
 * usage their sum. They go in the arena. */
void usage_read_passes(const struct jnode *list, enum usage_style style, struct arena *arena,
                       struct usage *usage, struct billing *billing);
/* NULL if there is no room. */
struct model_pass *usage_read_pass(const struct jnode *json, struct span model,
                                   enum usage_style style, struct arena *arena);
