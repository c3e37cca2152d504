/* marks.h: hashes a call's prompt for its trace, under the gateway's secret. On the call's loop. */
#pragma once
#include "lib/base/span.h"

struct call;

/* A struct prompt_marks, with only the room that its prompt needs. */
struct kept_marks {
    struct span hashes; /* in the call's arena */
    int64_t bytes;
    bool has_long_system;
    uint32_t system_head, system_tail;
};

/* Zero for a short prompt. */
struct kept_marks marks_take(const struct call *call);
