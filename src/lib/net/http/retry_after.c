#include "lib/net/http/retry_after.h"

#include <stdio.h>
#include <time.h>

static bool read_date(struct span text, int64_t now_unix_s, double *seconds) {
    char copy[40];
    struct tm parts = {0};
    snprintf(copy, sizeof copy, "%.*s", SPAN_ARG(text));
    if (!strptime(copy, "%a, %d %b %Y %H:%M:%S GMT", &parts))
        return false;
    *seconds = (double)MAX(timegm(&parts) - now_unix_s, 0);
    return true;
}

int64_t retry_after_ms(const struct http_head *head, int64_t now_unix_s) {
    struct span text = http_header(head, "retry-after");
    double ms, seconds;
    if (!span_to_double(http_header(head, "retry-after-ms"), &ms) || ms < 0) {
        if (!span_to_double(text, &seconds) && !read_date(text, now_unix_s, &seconds))
            return NONE;
        ms = seconds * 1000;
    }
    return ms < 0 ? NONE : (int64_t)MIN(ms, 86400e3);
}
