/* trial.h: what a replayed change does to one workflow, and whether that is a gain or a harm.
 * Pure functions over plain data. docs/internals/methods.md gives the thresholds. */
#pragma once
#include <jansson.h>

#include "features/whatif/whatif.h"

/* A replay reads no more of a period than its newest this many calls. */
enum { TRIAL_CALLS_MAX = 20000 };

enum trial_figure {
    TRIAL_ATTAINMENT,
    TRIAL_ERRORS,
    TRIAL_TIMEOUTS,
    TRIAL_REFUSALS,
    TRIAL_CUTS,
    TRIAL_TTFT_MEAN,
    TRIAL_TTFT_P95,
    TRIAL_TOTAL_MEAN,
    TRIAL_TOTAL_P95,
    TRIAL_COST,
    TRIAL_FIGURE_COUNT
};

struct trial_shift {
    double before, after; /* both are replayed; NAN where not known */
    /* It is large enough to tell. A gain is also beyond chance and the replay's own error. A loss
     * need not be, or a workflow with few calls could lose anything. */
    bool counts;
    double chance; /* how much of the shift that could explain */
    double error;  /* of the replay of the configuration in force */
};

struct trial_effect {
    const char *workflow;
    struct trial_shift figures[TRIAL_FIGURE_COUNT];
    bool has_few_calls; /* so that a p95 is one or two of them */
};

/* What a change is for. What it is meant to do counts as its price, and not as harm. */
struct trial_terms {
    double may_cut;      /* a share of the answers */
    bool moves_the_wait; /* to other calls, so only calls brought into budget are a gain */
    bool saves_money;    /* a lower cost is a gain */
    bool sets_targets;   /* so attainment before and after cannot be compared */
    bool is_for_another; /* workflow, so this one has nothing to gain */
};

/* Leaves `workflow` alone. False if either row is NULL or has no figure. Then only losses count in
 * the effect, as far as the replay shows any. */
bool trial_measure(const struct whatif_row *before, const struct whatif_row *after,
                   struct trial_effect *effect);

/* Likewise for a workflow that the change is not for. Even a small delay of its calls counts. */
bool trial_measure_another(const struct whatif_row *before, const struct whatif_row *after,
                           struct trial_effect *effect);

/* How much it helps, less its price, for ranking; 0 if it does not help enough. */
double trial_gain(const struct trial_effect *effect, struct trial_terms terms);
/* Whether clearly more calls are answered, or answered within their budget. */
bool trial_saves_calls(const struct trial_effect *effect);
/* How much later any time of any workflow may get as the price of this effect, as long as calls
 * keep to their budget: without limit if it saves calls, else a part of the time that it saves. */
double trial_fair_delay_ms(const struct trial_effect *effect);
bool trial_harms(const struct trial_effect *effect, struct trial_terms terms, double fair_delay_ms);

enum trial_side { TRIAL_BETTER, TRIAL_WORSE };
/* Adds the figures that count and went that way, as "errors 31% to 2%, cost $1.20 to $1.60".
 * False if there are none. */
bool trial_add_words(struct buf *out, const struct trial_effect *effect, enum trial_side side);
/* {workflow, before, predicted}, with the report's names. The caller owns it. */
json_t *trial_json(const struct trial_effect *effect);
