#include "core/trace/request_id.h"

#include <stdatomic.h>

#include "lib/base/clock.h"

enum { TAGS = 1 << REQUEST_ID_TAG_BITS, HEX_DIGITS = 16 };
static const char hex[] = "0123456789abcdef";

enum { TAGS_IN_SERIES = TAGS / REQUEST_ID_SERIES };
static _Atomic int64_t own_series = NONE;

void request_id_use_series(int64_t series) {
    INVARIANT(series >= 0 && series < REQUEST_ID_SERIES);
    own_series = series;
}

static int64_t within_series(int64_t tag) {
    int64_t series = atomic_load_explicit(&own_series, memory_order_relaxed);
    return series == NONE ? tag % TAGS : series * TAGS_IN_SERIES + tag % TAGS_IN_SERIES;
}

int64_t request_id_next(void) {
    static _Atomic int64_t last;
    int64_t before = atomic_load_explicit(&last, memory_order_relaxed), id;
    do {
        int64_t now_us = clock_unix_us(), before_us = request_id_unix_us(before);
        int64_t tag = before ? before % TAGS : clock_now() % TAGS;
        /* When the clock was set back, follow it, under a new tag so that no id comes twice. */
        if (now_us < before_us - 1000000)
            id = request_id_floor(now_us) + within_series(tag + 1);
        else
            id = request_id_floor(MAX(now_us, before_us + 1)) + within_series(tag);
    } while (!atomic_compare_exchange_weak(&last, &before, id));
    return id;
}

struct span request_id_format(int64_t id, char out[REQUEST_ID_TEXT_SIZE]) {
    char *digits = stpcpy(out, "req_");
    for (int i = 0; i < HEX_DIGITS; i++)
        digits[i] = hex[(id >> (4 * (HEX_DIGITS - 1 - i))) & 15];
    digits[HEX_DIGITS] = '\0';
    return span_between(out, digits + HEX_DIGITS);
}

bool request_id_parse(struct span text, int64_t *id) {
    struct span digits = span_after(text, 4);
    if (!span_starts(text, "req_") || digits.len != HEX_DIGITS || digits.at[0] > '7')
        return false;
    *id = 0;
    for (size_t i = 0; i < digits.len; i++) {
        const char *digit = memchr(hex, digits.at[i], sizeof hex - 1);
        if (!digit)
            return false;
        *id = *id * 16 + (digit - hex);
    }
    return true;
}
