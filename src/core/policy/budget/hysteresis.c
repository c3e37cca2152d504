#include "core/policy/budget/hysteresis.h"

int64_t hysteresis_release_at(struct hysteresis hysteresis) {
    return hysteresis.calm ? hysteresis.calm_since + HYSTERESIS_CALM_NS : NEVER;
}

struct hysteresis hysteresis_step(struct hysteresis hysteresis, struct reading reading,
                                  double threshold, int64_t now) {
    if (reading.trusted && reading.value > threshold)
        return (struct hysteresis){.on = true};
    if (!hysteresis.on || now >= hysteresis_release_at(hysteresis))
        return (struct hysteresis){0};
    bool calm = reading.value < HYSTERESIS_CALM_SHARE * threshold || reading.value == 0;
    return (struct hysteresis){
        .on = true, .calm = calm, .calm_since = hysteresis.calm ? hysteresis.calm_since : now};
}
