#include "services/store/period.h"

#include "lib/base/clock.h"
#include "lib/base/moment.h"
#include "lib/base/units.h"

static bool parse_time(const char *prefix, const char *name, const char *text, int64_t now_us,
                       int64_t *unix_us, struct error *error) {
    return !text || moment_parse(span_of(text), now_us, unix_us) ||
           FAIL(error,
                "%s%s \"%.80s\": expected a time such as 2026-03-01, 2026-03-01T09:00 or "
                "2026-03-01T09:00:00Z, or a duration ago such as 2h",
                prefix, name, text);
}

bool period_choose(const struct period_words *words, int64_t default_length_us,
                   struct period *period, struct error *error) {
    int64_t now_us = clock_unix_us(), since_ms = 0;
    const char *prefix = words->prefix;
    *period = ALL_TIME;
    if (words->since && (words->from || words->to))
        return FAIL(error, "give %ssince, or %sfrom and %sto, but not both", prefix, prefix,
                    prefix);
    if (words->since && !units_parse_duration(span_of(words->since), &since_ms))
        return FAIL(error,
                    "%ssince \"%.80s\": expected a duration with a unit, such as 15m, 1h or 7d",
                    prefix, words->since);
    if (!parse_time(prefix, "from", words->from, now_us, &period->from_us, error) ||
        !parse_time(prefix, "to", words->to, now_us, &period->to_us, error))
        return false;
    if (words->from && words->to && period->from_us >= period->to_us)
        return FAIL(error, "%sfrom must be earlier than %sto", prefix, prefix);
    if (words->since)
        period->from_us = now_us - since_ms * 1000;
    else if (!words->from && default_length_us != NONE)
        period->from_us = (words->to ? period->to_us : now_us) - default_length_us;
    period->from_us = MIN(MAX(period->from_us, 0), END_OF_TIME_US);
    period->to_us = MIN(MAX(period->to_us, 0), END_OF_TIME_US);
    return true;
}
