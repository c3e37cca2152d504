#include "lib/base/moment.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "lib/base/units.h"

static bool zone_is_chosen;

static bool take_char(struct span *text, const char *any_of) {
    if (text->len == 0 || !text->at[0] || !strchr(any_of, text->at[0]))
        return false;
    *text = span_after(*text, 1);
    return true;
}

static bool take_digits(struct span *text, size_t count, int most, int *value) {
    int64_t number;
    if (text->len < count || !span_to_count(span_head(*text, count), &number) || number > most)
        return false;
    *text = span_after(*text, count);
    *value = (int)number;
    return true;
}

/* "Z", "+09", "+0900" or "+09:00", in minutes east of Greenwich. */
static bool parse_offset(struct span text, int *offset) {
    int hours = 0, minutes = 0, sign = span_starts(text, "-") ? -1 : 1;
    if (!span_is_nocase(text, "Z")) {
        if (!take_char(&text, "+-") || !take_digits(&text, 2, 23, &hours))
            return false;
        if ((take_char(&text, ":") || text.len) &&
            (!take_digits(&text, 2, 59, &minutes) || text.len))
            return false;
    }
    *offset = sign * (hours * 60 + minutes);
    return true;
}

/* The C library takes a name that it does not know for UTC, and says nothing. */
static bool zone_exists(const char *zone) {
    const char *directory = getenv("TZDIR");
    char path[PATH_MAX], magic[4];
    snprintf(path, sizeof path, "%s/%s", directory ? directory : "/usr/share/zoneinfo", zone);
    FILE *file = zone[0] == '/' || strstr(zone, "..") ? NULL : fopen(path, "rbe");
    if (!file)
        return false;
    bool exists = fread(magic, sizeof magic, 1, file) == 1 && memcmp(magic, "TZif", 4) == 0;
    fclose(file);
    return exists;
}

bool moment_use_zone(const char *zone, struct error *error) {
    char rule[48];
    int offset;
    if (span_is_nocase(span_of(zone), "UTC")) {
        setenv("TZ", "UTC0", 1);
    } else if (parse_offset(span_of(zone), &offset)) {
        /* POSIX counts westward. */
        snprintf(rule, sizeof rule, "<%c%02d%02d>%c%d:%02d", offset < 0 ? '-' : '+',
                 abs(offset) / 60, abs(offset) % 60, offset < 0 ? '+' : '-', abs(offset) / 60,
                 abs(offset) % 60);
        setenv("TZ", rule, 1);
    } else if (zone_exists(zone)) {
        setenv("TZ", zone, 1);
    } else if (strcmp(zone, "local") != 0) {
        return FAIL(
            error,
            "unknown time zone \"%.80s\": expected UTC, local, an offset such as +09:00, or "
            "a name from the tzdata package such as Asia/Seoul",
            zone);
    }
    tzset();
    zone_is_chosen = true;
    return true;
}

static bool take_date(struct span *text, struct tm *parts) {
    if (!take_digits(text, 4, 9999, &parts->tm_year) || !take_char(text, "-") ||
        !take_digits(text, 2, 12, &parts->tm_mon) || !take_char(text, "-") ||
        !take_digits(text, 2, 31, &parts->tm_mday))
        return false;
    parts->tm_year -= 1900;
    parts->tm_mon--;
    struct tm normal = *parts; /* February 30 would come back as a day in March */
    timegm(&normal);
    return normal.tm_mon == parts->tm_mon;
}

static bool take_time(struct span *text, struct tm *parts, int64_t *micros) {
    if (!take_digits(text, 2, 23, &parts->tm_hour) || !take_char(text, ":") ||
        !take_digits(text, 2, 59, &parts->tm_min))
        return false;
    if (!take_char(text, ":"))
        return true;
    if (!take_digits(text, 2, 60, &parts->tm_sec))
        return false;
    if (!take_char(text, "."))
        return true;
    size_t len = text->len;
    for (int digit, weight = 100000; take_digits(text, 1, 9, &digit); weight /= 10)
        *micros += digit * weight;
    return text->len < len;
}

bool moment_parse(struct span text, int64_t now_us, int64_t *unix_us) {
    int64_t ago_ms = 0, micros = 0;
    if (span_is(text, "now") || units_parse_duration(text, &ago_ms)) {
        *unix_us = now_us - ago_ms * 1000;
        return true;
    }
    struct tm parts = {.tm_isdst = -1};
    int offset = 0;
    if (!take_date(&text, &parts) ||
        (take_char(&text, "Tt ") && !take_time(&text, &parts, &micros)) ||
        (text.len && !parse_offset(text, &offset)))
        return false;
    int64_t seconds = text.len || !zone_is_chosen ? timegm(&parts) - offset * 60 : mktime(&parts);
    *unix_us = seconds * 1000000 + micros;
    return true;
}

static struct tm parts_of(int64_t unix_us) {
    struct tm parts = {0};
    (zone_is_chosen ? localtime_r : gmtime_r)(&(time_t){unix_us / 1000000}, &parts);
    return parts;
}

struct moment_text moment_format(int64_t unix_us) {
    struct moment_text out = {""};
    struct tm parts = parts_of(unix_us);
    strftime(out.text, sizeof out.text, "%Y-%m-%d %H:%M:%S", &parts);
    return out;
}

struct moment_text moment_format_with_zone(int64_t unix_us) {
    struct moment_text out = moment_format(unix_us);
    size_t len = strlen(out.text);
    snprintf(out.text + len, sizeof out.text - len, " %s",
             zone_is_chosen ? parts_of(unix_us).tm_zone : "UTC");
    return out;
}
