#include "lib/base/human.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct human unknown = {"-"};

PRINTF_LIKE(1, 2) static struct human written(const char *format, ...) {
    struct human out;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out.text, sizeof out.text, format, arguments);
    va_end(arguments);
    return out;
}

static bool is_known(double value) {
    return isfinite(value) && value >= 0;
}

static int decimals_for_three_digits(double value) {
    return value < 9.995 ? 2 : value < 99.95 ? 1 : 0;
}

struct human human_us(double us) {
    if (!is_known(us))
        return unknown;
    double ms = us / 1e3, seconds = round(us / 1e6), minutes = round(us / 60e6);
    if (ms < 999.5)
        return written("%.*fms", us == 0 ? 0 : us < 5 ? 3 : decimals_for_three_digits(ms), ms);
    if (seconds < 120)
        return written("%.*fs", decimals_for_three_digits(ms / 1e3), ms / 1e3);
    if (seconds < 3600)
        return written("%.0fm%02.0fs", floor(seconds / 60), fmod(seconds, 60));
    if (minutes < 48 * 60)
        return written("%.0fh%02.0fm", floor(minutes / 60), fmod(minutes, 60));
    return written("%.1fd", minutes / (24 * 60));
}

struct human human_ms(double ms) {
    return human_us(ms * 1000);
}

struct human human_count(double count) {
    if (!is_known(count))
        return unknown;
    if (count >= 1e15)
        return written("%.2e", count);
    struct human digits = written("%.0f", count), out = {""};
    char *at = out.text;
    for (size_t i = 0, len = strlen(digits.text); i < len; i++) {
        if (i && (len - i) % 3 == 0)
            *at++ = ',';
        *at++ = digits.text[i];
    }
    return out;
}

struct human human_rate(double rate) {
    if (!is_known(rate) || rate == 0 || rate >= 99.95)
        return human_count(rate);
    return rate < 0.005 ? written("<0.01") : written("%.*f", decimals_for_three_digits(rate), rate);
}

struct human human_share(double fraction) {
    if (!is_known(fraction))
        return unknown;
    if (fraction == 0 || fraction >= 1)
        return written("%.0f%%", fraction * 100);
    if (fraction < 0.0005 || fraction >= 0.9995)
        return written("%s", fraction < 0.5 ? "<0.1%" : ">99.9%");
    return written("%.1f%%", fraction * 100);
}

struct human human_usd(double usd) {
    if (!is_known(usd))
        return unknown;
    if (usd > 0 && usd < 5e-7)
        return written("<$0.000001");
    return written("$%.*f", usd == 0 ? 0 : usd < 0.01 ? 6 : usd < 1 ? 4 : 2, usd);
}
