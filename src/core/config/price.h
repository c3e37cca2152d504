/* price.h: what a model costs, in every dimension that a bill can have. Plain data and pure
 * functions. A price borrows its details from the catalogue. */
#pragma once
#include "core/api/usage.h"

/* A rate that a list leaves out follows the one that price_parent names. */
enum rate {
    RATE_OF_INPUT,
    RATE_OF_OUTPUT,
    RATE_OF_CACHED_INPUT,
    RATE_OF_CACHE_WRITE,
    RATE_OF_CACHE_WRITE_1H,
    RATE_OF_AUDIO_INPUT,
    RATE_OF_IMAGE_INPUT,
    RATE_OF_AUDIO_OUTPUT,
    RATE_OF_IMAGE_OUTPUT,
    RATE_OF_REASONING,
    RATE_KINDS
};

/* It stands earlier in the enum, but for the first two, which are their own. */
enum rate price_parent(enum rate rate);

/* The circumstances that set a call's rates. As a condition, each member that is set must hold. */
struct occasion {
    struct service service;
    bool is_off_peak;
    int64_t input;  /* tokens; a condition holds above it */
    int64_t unix_s; /* a condition holds from then on */
};

/* All that hold are multiplied together. */
struct adjustment {
    struct occasion when;
    double factors[RATE_KINDS];
};

enum { HALF_HOURS_A_DAY = 48 };

struct price_details {
    double ratios[RATE_KINDS];      /* of each rate to its parent's; NAN where none is listed */
    double web_search, file_search; /* USD each, or NAN */
    bool always_searches;           /* each call pays for one */
    bool writes_cache_unasked;
    uint64_t off_peak[7]; /* a bit for each half hour of each UTC weekday, from Monday */
    size_t adjustment_count;
    struct adjustment adjustments[];
};

/* USD per million tokens. All NAN without a price; else only `output` can be. */
struct price {
    double input, cached_input, cache_write, cache_write_1h, output;
    const struct price_details *details; /* or NULL */
    bool is_typed;                       /* so it stands, whatever the date and hour */
    unsigned guessed;                    /* a bit for each rate that only stands in */
};

#define PRICE_UNKNOWN ((struct price){NAN, NAN, NAN, NAN, NAN, NULL, false, 0})

/* Fills in what a typed price leaves out, in the proportions of `listed`, which may be NULL.
 * Without one, the cache costs as much as other input: for certain, if `is_self_hosted`. */
void price_complete(struct price *typed, const struct price *listed, bool is_self_hosted);
void price_scale(struct price *price, double factor);

struct rates {
    double of[RATE_KINDS];
    unsigned guessed; /* a bit for each that only stands in */
};

struct rates price_rates(const struct price *price, const struct occasion *occasion);
bool price_is_off_peak(const struct price *price, int64_t unix_s);
/* In USD, served in the ordinary way and with no cache. */
double price_of_plain_tokens(const struct price *price, int64_t input, int64_t output);
