#include "core/policy/routing/breaker.h"

#include "lib/base/clock.h"

void breaker_note(struct breaker *breaker, const struct breaker_settings *settings, enum sign sign,
                  int64_t attempt_started_at, int64_t now) {
    if (breaker->open && attempt_started_at < breaker->opened_at)
        return; /* old news, from before it opened */
    if (sign == SIGN_BEGAN || sign == SIGN_COMPLETED) {
        breaker->open = false;
        breaker->failures_in_a_row = 0;
        if (sign == SIGN_COMPLETED)
            breaker->breaks_in_a_row = 0;
        return;
    }
    int64_t *count = sign == SIGN_BROKE ? &breaker->breaks_in_a_row : &breaker->failures_in_a_row;
    if (++*count >= settings->failures && !breaker->open) {
        breaker->open = true;
        breaker->opened_at = now;
        breaker->next_probe_at = clock_after_ms(now, settings->cooldown_ms);
    }
}

bool breaker_claim_probe(struct breaker *breaker, const struct breaker_settings *settings,
                         int64_t now) {
    if (!breaker->open || now < breaker->next_probe_at)
        return false;
    breaker->next_probe_at = clock_after_ms(now, settings->cooldown_ms);
    return true;
}
