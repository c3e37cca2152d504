/* retry_after.h: reads how long a server asks to be left alone. Pure function. */
#pragma once
#include "lib/net/http/http_parser.h"

/* Milliseconds, from retry-after-ms or Retry-After (seconds or an HTTP date); at most a day.
 * NONE if neither is there or can be read. */
int64_t retry_after_ms(const struct http_head *head, int64_t now_unix_s);
