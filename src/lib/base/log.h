/* log.h: one line to stderr per event. Any thread.
 * Never pass a prompt, an answer or a credential. Control characters are escaped. */
#pragma once
#include "lib/base/base.h"

enum log_level { LOG_INFO, LOG_WARNING, LOG_ERROR };

void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

/* For what can happen on every call: true at most once in 10 s for each `last` (a static). */
bool log_is_due(_Atomic int64_t *last);

/* Between these two a thread does the writing, so that a stuck stderr cannot block a loop.
 * Lines that find its queue full are counted, and the count is logged. Main thread only. */
void log_start_writer(void);
void log_stop_writer(void);
