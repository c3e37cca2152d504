/* abilities.h: what a model takes and refuses. Plain data; a zeroed one says nothing. */
#pragma once
#include "core/api/api.h"

#define EFFORT_BIT(effort) (1U << (effort))

struct abilities {
    uint8_t efforts;        /* the EFFORT_BITs that it takes; 0 if that is not known */
    uint8_t default_effort; /* what it uses unasked, if `efforts` is known */
    bool thinks_unasked;
    bool always_thinks;        /* it refuses to turn that off */
    bool thinks_between_tools; /* which is then the least that it can do */
    bool has_thinking_switch;  /* on chat, where it takes `thinking: {type: disabled}` */
    bool has_google_budget;    /* on chat, in extra_body, and never beside an effort */
    bool refuses_sampling, refuses_prefill, refuses_forced_tool;
};
