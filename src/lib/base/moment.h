/* moment.h: times as people write and read them, in the zone that --tz chose (UTC until then).
 * Main thread, as the zone belongs to the process. */
#pragma once
#include "lib/base/error.h"
#include "lib/base/span.h"

/* "UTC", "local", a name such as "Asia/Seoul", or an offset such as "+09:00". */
MUST_USE bool moment_use_zone(const char *zone, struct error *error);

/* "2026-03-01", with or without a time ("T14:30", " 14:30:05.250") and an offset ("Z", "+09:00");
 * "now"; or a duration, meaning that long before `now_us`. */
MUST_USE bool moment_parse(struct span text, int64_t now_us, int64_t *unix_us);

struct moment_text {
    char text[48];
};
/* "2026-03-01 14:30:05", and the same with its zone after it. */
struct moment_text moment_format(int64_t unix_us);
struct moment_text moment_format_with_zone(int64_t unix_us);
