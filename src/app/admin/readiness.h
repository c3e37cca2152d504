/* readiness.h: what /readyz answers, and when it was last asked. Any thread. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct readiness {
    atomic_bool is_withdrawn;
    _Atomic int64_t asked_at; /* by the monotonic clock, or 0 */
};
