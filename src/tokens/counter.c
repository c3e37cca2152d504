#include "tokens/counter.h"

int64_t counter_text(const struct counter *counter, struct span utf8) {
    return counter_scale(counter, estimate_text(utf8));
}

bool counter_is_quick(const struct counter *counter, size_t bytes) {
    return !counter_is_exact(counter) || bytes == 0;
}
