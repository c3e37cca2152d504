/* gate.h: conditions on a prediction that fail a change. Pure functions. A gate borrows its text.
 */
#pragma once
#include "features/whatif/whatif.h"

struct whatif_gate {
    struct span workflow; /* absent for each */
    char figure[64];      /* "" for any that gets worse */
    bool above;           /* it trips above the limit, and not below */
    bool on_change;       /* the limit is on the change from the replay of what was in force */
    bool is_relative;     /* and is a share of that figure */
    double limit;
};

/* "worse", "worse>5%", "attainment<99%", "ttft_ms.p95>+10%" or "chat:cost_usd>20". */
MUST_USE bool whatif_gate_parse(struct span text, struct whatif_gate *gate, struct error *error);
/* Whether the row passes. One with no figure does not. If not, `why` says so in a sentence. */
MUST_USE bool whatif_gate_passes(const struct whatif_gate *gate, const struct whatif_row *row,
                                 struct error *why);
