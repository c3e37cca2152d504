/* cost.h: what a call costs: before it is sent, to reserve and to cap, and after, to settle. All go
 * through one sum. Pure functions. A model without a price gives NAN. */
#pragma once
#include "core/api/request.h"
#include "core/config/config.h"

/* An answer squeezed below this is not worth buying. */
enum { COST_USEFUL_TOKENS = 16 };

struct cost {
    double usd;
    bool estimated; /* it rests on estimated tokens, or lacks a part whose price is unknown */
};

bool cost_is_free(const struct price *price);

/* For plain tokens, served in the ordinary way. */
double cost_of_usage(const struct price *price, const struct usage *usage);
/* `served` is the reply's name for the model, or absent. */
struct cost cost_of_reply(const struct config *config, const struct model *model,
                          struct span served, const struct billing *billing,
                          const struct usage *usage, int64_t unix_s);
/* For a request with so many tokens, if it gets all that it asks for and hits no cache. */
double cost_estimate(const struct price *price, const struct request_extras *extras, int64_t unix_s,
                     int64_t input, int64_t output);

/* The most that an attempt can come to, by the estimate of its input. */
struct max_cost {
    double input_usd, output_usd;
    bool is_capped; /* the money allows fewer tokens than were wanted */
};

/* A call's money, as one more attempt is weighed. */
struct remaining_cost {
    double limit_usd; /* NAN without max_cost_usd */
    double spent_usd; /* on attempts that have ended */
    const struct max_cost *open;
    size_t open_count;
    bool streams; /* then a hedge ends at first content, and only its winner makes output */
};

struct purchase {
    int64_t input_tokens, choices; /* 0 choices where there is no output */
    int64_t cap;                   /* for each choice, or NONE */
    struct request_extras extras;
    int64_t unix_s;
};

/* Lowers `purchase->cap` to what the money left buys. False if that is too little to be of use. */
MUST_USE bool cost_fit(const struct remaining_cost *remaining, const struct price *price,
                       struct purchase *purchase, struct max_cost *max_cost);
