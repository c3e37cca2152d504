/* finish.h: why an answer ended, whatever the provider's word for it. Constant data. */
#pragma once
#include "lib/json/node.h"

/* Ascending, so that an answer with several choices counts as the last. */
enum finish {
    FINISH_NONE,
    FINISH_STOP,
    FINISH_TOOL_CALL,
    FINISH_LENGTH,
    FINISH_FILTER,
    FINISH_UNFINISHED, /* the provider means it to be continued */
    FINISH_UNKNOWN,    /* it is passed on as it came, and nothing is assumed of it */
    FINISH_FAILED,     /* the provider gave up, so the answer is broken */
};

/* FINISH_NONE unless `reason` is a string with something in it. */
enum finish finish_of(const struct jnode *reason);

/* Whether asking again could only give the same kind of answer. */
static inline bool finish_is_final(enum finish finish) {
    return finish < FINISH_UNFINISHED;
}
