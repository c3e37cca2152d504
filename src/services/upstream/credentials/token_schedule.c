#include "services/upstream/credentials/token_schedule.h"

enum {
    AHEAD_MS = 900000, /* as AWS's SDKs */
    MARGIN_MS = 30000, /* for the trip, and for clocks that differ */
    SOONEST_MS = 500,
    RETRY_MS = 1000,
    LONGEST_RETRY_MS = 30000,
    DOUBT_MS = 10000, /* a key without permission is refused for ever */
};

void token_schedule_got(struct token_schedule *s, int64_t asked_at, int64_t lifetime_ms,
                        int64_t interval_ms, int64_t now) {
    *s = (struct token_schedule){clock_after_ms(now, interval_ms), NEVER, now,
                                 .next_doubt_at = s->next_doubt_at};
    if (lifetime_ms == NONE)
        return;
    s->usable_until = clock_after_ms(asked_at, lifetime_ms - MIN(lifetime_ms / 10, MARGIN_MS));
    s->due = MAX(clock_after_ms(asked_at, lifetime_ms - MIN(lifetime_ms / 2, AHEAD_MS)),
                 clock_after_ms(now, SOONEST_MS));
}

void token_schedule_failed(struct token_schedule *s, int64_t now) {
    s->due = clock_after_ms(now, MIN(RETRY_MS << MIN(s->failures, 5), LONGEST_RETRY_MS));
    s->failures = MIN(s->failures + 1, INT16_MAX);
    s->tried_at = now;
    s->is_doubted = false;
}

void token_schedule_refused(struct token_schedule *s, int64_t now) {
    if (now < s->next_doubt_at)
        return;
    s->next_doubt_at = clock_after_ms(now, DOUBT_MS);
    s->is_doubted = !s->failures;
    s->due = MIN(s->due, now);
}

/* While tries are failing no call waits for one, so it moves on to another model at once. */
enum token_use token_schedule_ask(struct token_schedule *s, int64_t now) {
    if (now < s->usable_until && !s->is_doubted)
        return TOKEN_USE;
    if (!s->failures)
        return TOKEN_AWAIT;
    s->due = MIN(s->due, clock_after_ms(s->tried_at, RETRY_MS));
    return TOKEN_LACKING;
}
