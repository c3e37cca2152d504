#include "core/policy/budget/hysteresis.h"

int64_t latch_release_at(struct latch latch) {
    return latch.calm ? latch.calm_since + LATCH_CALM_NS : NEVER;
}

struct latch latch_step(struct latch latch, struct reading reading, double threshold, int64_t now) {
    if (reading.trusted && reading.value > threshold)
        return (struct latch){.on = true};
    if (!latch.on || now >= latch_release_at(latch))
        return (struct latch){0};
    bool calm = reading.value < LATCH_CALM_SHARE * threshold || reading.value == 0;
    return (struct latch){
        .on = true, .calm = calm, .calm_since = latch.calm ? latch.calm_since : now};
}
