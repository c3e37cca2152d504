/* rows.h: shorthand for the files that hold rows of the table of keys. */
#pragma once
#include "core/config/keys.h"
#include "core/config/names.h"

#define FIELD(type, field)                                                                         \
    offsetof(struct type, field), sizeof(__typeof__(((struct type *)0)->field))
#define FIELDS(type, pointer, count)                                                               \
    offsetof(struct type, pointer),                                                                \
        offsetof(struct type, count) + sizeof(size_t) - offsetof(struct type, pointer)
#define CHOICES(names) .choices = (names), .choice_count = COUNT(names)
#define KEYS(rows) .keys = (rows), .key_count = COUNT(rows)
#define RANGE(least, most) .min = (int64_t)(least), .max = (int64_t)(most)

#define DAY_MS INT64_C(86400000)
#define MILLISECONDS RANGE(1, 7 * DAY_MS)
#define TOKENS RANGE(1, 1000000000)
#define PER_MINUTE RANGE(1, 1000000000000)
#define DOLLARS RANGE(0, 1000000)

#define STARTS_NAMED(type)                                                                         \
    (offsetof(struct type, name) == offsetof(struct named, name) &&                                \
     offsetof(struct type, index) == offsetof(struct named, index))
