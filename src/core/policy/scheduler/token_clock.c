#include "core/policy/scheduler/token_clock.h"

enum { RECORD_MS = 300000, MOST_GROWTH = 4 };

void unloaded_note(struct unloaded *unloaded, int64_t load, int64_t ttft, bool was_alone,
                   int64_t now) {
    int size = MIN(MAX(63 - __builtin_clzll((uint64_t)load) - 8, 0), PROMPT_SIZES - 1);
    bool is_old = now > clock_after_ms(unloaded->sizes[size].seen_at, RECORD_MS);
    if (unloaded->sizes[size].load && ttft > unloaded->sizes[size].ttft && !(is_old && was_alone))
        return;
    unloaded->sizes[size].load = load;
    unloaded->sizes[size].ttft = ttft;
    unloaded->sizes[size].seen_at = now;
}

/* A smaller prompt takes no longer, and a larger one at most in proportion. */
int64_t unloaded_ttft(const struct unloaded *unloaded, int64_t load) {
    int64_t least = NONE;
    for (int size = 0; size < PROMPT_SIZES; size++) {
        if (!unloaded->sizes[size].load)
            continue;
        double scale = MAX((double)load / (double)unloaded->sizes[size].load, 1);
        least = tighter_limit(least, (int64_t)((double)unloaded->sizes[size].ttft * scale));
    }
    return least;
}

int64_t window_adjust(int64_t window, const struct first_token *seen, int64_t allowance) {
    double slack = (double)(seen->unloaded_ttft + allowance) / (double)MAX(seen->ttft, 1);
    int64_t fitting = (int64_t)((double)seen->taken_in * MIN(slack, MOST_GROWTH));
    /* A quick first token behind a small load proves only that so much fits. */
    return slack >= 1 ? MAX(window, fitting) : MIN(window, fitting);
}
