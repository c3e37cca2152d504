/* thinking.h: the edits with which codecs hold a request to a ceiling on thinking, in terms that
 * its model takes. Pure functions. `offered` holds the EFFORT_BITs that the API has. */
#pragma once
#include "core/api/members.h"

#define DISABLED "{\"type\":\"disabled\"}"
#define ANY_EFFORT (EFFORT_BIT(EFFORT_COUNT) - 1)

/* What each effort stands for in tokens. Low to high are as Gemini's OpenAI route has them. */
extern const int64_t effort_tokens[EFFORT_COUNT];
/* The highest effort that stays within so many tokens; minimal at least, unless there are none. */
enum effort effort_within(int64_t tokens);
/* The lower of a ceiling's effort and the one that its tokens stand for, or EFFORT_UNSET. */
enum effort thinking_effort_ceiling(struct thinking ceiling);

static inline bool may(const struct editing *e, enum edit edit) {
    return !(e->shape->without & EDIT_BIT(edit));
}

static inline bool must_be_off(const struct editing *e) {
    return e->shape->thinking.effort == EFFORT_NONE && may(e, EDIT_THINKING_OFF);
}

/* The highest that the model takes up to the ceiling, else the lowest above it. EFFORT_UNSET if
 * that is no less than `asked`. */
enum effort fit_effort(const struct editing *e, unsigned offered, int asked);
void write_effort(struct editing *e, struct buf *out, enum effort effort);
/* One that pacer does not know counts as above the ceiling. */
void lower_effort(struct editing *e, const struct jnode *value, unsigned offered);
/* Sets "effort" in a top-level object, which may be missing. */
void add_effort(struct editing *e, enum member holder, enum effort effort);
/* For a request that names none. On any other model, naming one could turn thinking on. */
enum effort unasked_effort(const struct editing *e);
void lower_budget(struct editing *e, const struct jnode *value, int64_t most);
void turn_off(struct editing *e, struct buf *out, const char *json);
/* A budget that cannot stand beside an effort stays if it has a ceiling, or is as small as any. */
bool keeps_budget(const struct editing *e, const struct jnode *budget);
void add_reasoning_effort(struct editing *e, enum effort effort);
