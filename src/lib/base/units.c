#include "lib/base/units.h"

#include <ctype.h>
#include <math.h>

struct unit {
    const char *name;
    double factor;
};

static struct span take_while(struct span *s, bool letters) {
    size_t len = 0;
    while (len < s->len && (isalpha((unsigned char)s->at[len]) != 0) == letters)
        len++;
    struct span taken = span_head(*s, len);
    *s = span_after(*s, len);
    return taken;
}

/* Takes one number and its unit off the front of `s`. */
static bool take_amount(struct span *s, const struct unit *units, size_t count, double *amount) {
    double number;
    if (!span_to_double(span_trim(take_while(s, false)), &number) || signbit(number))
        return false;
    struct span name = take_while(s, true);
    for (size_t i = 0; i < count; i++) {
        if (span_is_nocase(name, units[i].name)) {
            *amount = number * units[i].factor;
            return true;
        }
    }
    return false;
}

bool units_parse_duration(struct span s, int64_t *ms) {
    static const struct unit units[] = {{"ms", 1},      {"s", 1e3},    {"m", 60e3},
                                        {"min", 60e3},  {"h", 3600e3}, {"d", 86400e3},
                                        {"w", 604800e3}};
    if (span_contains(s, "M")) /* might mean months */
        return false;
    double total = 0, amount;
    do {
        if (!take_amount(&s, units, COUNT(units), &amount))
            return false;
        total += amount;
    } while (s.len);
    if (total > 36525 * 86400e3)
        return false;
    *ms = llround(total);
    return true;
}

bool units_parse_size(struct span s, int64_t *bytes) {
    static const struct unit units[] = {{"B", 1},        {"KiB", 0x1p10}, {"MiB", 0x1p20},
                                        {"GiB", 0x1p30}, {"TiB", 0x1p40}, {"KB", 1e3},
                                        {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12}};
    double amount;
    if (!take_amount(&s, units, COUNT(units), &amount) || s.len || amount > 0x1p60)
        return false;
    *bytes = llround(amount);
    return true;
}

bool units_parse_share(struct span s, double *fraction) {
    double percent;
    if (!span_ends(s, "%") || !span_to_double(span_trim(span_head(s, s.len - 1)), &percent) ||
        signbit(percent))
        return false;
    *fraction = percent / 100;
    return true;
}
