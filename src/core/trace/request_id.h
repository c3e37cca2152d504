/* request_id.h: pacer's id for a call, which is ordered by time and serves as its row id.
 * It is Unix microseconds, shifted left over 10 bits that tell processes apart. Any thread. */
#pragma once
#include "lib/base/span.h"

enum { REQUEST_ID_TAG_BITS = 10, REQUEST_ID_TEXT_SIZE = 21, REQUEST_ID_SERIES = 256 };

/* Keeps the tags to a few of their own, so that nodes of different series never make the same id.
 */
void request_id_use_series(int64_t series);
int64_t request_id_next(void);

static inline int64_t request_id_unix_us(int64_t id) {
    return id >> REQUEST_ID_TAG_BITS;
}

/* The lowest id that a call at that time can have. */
static inline int64_t request_id_floor(int64_t unix_us) {
    return MIN(MAX(unix_us, 0), INT64_MAX >> REQUEST_ID_TAG_BITS) << REQUEST_ID_TAG_BITS;
}

/* "req_" and 16 hex digits, which sort as the ids do. Returns the text in `out`. */
struct span request_id_format(int64_t id, char out[REQUEST_ID_TEXT_SIZE]);
MUST_USE bool request_id_parse(struct span text, int64_t *id);
