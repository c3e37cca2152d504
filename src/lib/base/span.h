/* span.h: borrowed bytes, as a pointer and a length. Not NUL-terminated. Any thread.
 * A span whose `at` is NULL is absent, which differs from empty. */
#pragma once
#include <string.h>

#include "lib/base/base.h"

struct span {
    const char *at;
    size_t len;
};

#define SPAN(literal) ((struct span){"" literal, sizeof(literal) - 1})
#define SPAN_NONE ((struct span){NULL, 0})
/* For printf's "%.*s". */
#define SPAN_ARG(span) (int)(span).len, (span).at ? (span).at : ""

ALWAYS_INLINE struct span span_of(const char *text) {
    return (struct span){text, text ? strlen(text) : 0};
}

static inline struct span span_between(const char *from, const char *to) {
    return (struct span){from, (size_t)(to - from)};
}

ALWAYS_INLINE bool span_equal(struct span a, struct span b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.at, b.at, a.len) == 0);
}

ALWAYS_INLINE bool span_is(struct span s, const char *text) {
    return span_equal(s, span_of(text));
}

/* The first `count` bytes, or all there are. */
static inline struct span span_head(struct span s, size_t count) {
    return (struct span){s.at, MIN(count, s.len)};
}

/* What follows the first `count` bytes. */
static inline struct span span_after(struct span s, size_t count) {
    count = MIN(count, s.len);
    return (struct span){count ? s.at + count : s.at, s.len - count};
}

ALWAYS_INLINE bool span_starts(struct span s, const char *prefix) {
    return span_is(span_head(s, strlen(prefix)), prefix);
}

ALWAYS_INLINE bool span_ends(struct span s, const char *suffix) {
    size_t len = strlen(suffix);
    return s.len >= len && span_is(span_after(s, s.len - len), suffix);
}

/* ASCII case only. */
bool span_equal_nocase(struct span a, struct span b);

ALWAYS_INLINE bool span_is_nocase(struct span s, const char *text) {
    struct span other = span_of(text);
    return s.len == other.len && span_equal_nocase(s, other);
}

ALWAYS_INLINE bool span_starts_nocase(struct span s, const char *prefix) {
    return span_is_nocase(span_head(s, strlen(prefix)), prefix);
}

bool span_contains(struct span s, const char *part);
/* Without spaces, tabs, CRs and LFs at either end. */
struct span span_trim(struct span s);
/* Returns what precedes the first `separator` (all, if none), and leaves the rest in `*rest`. */
struct span span_cut(struct span *rest, char separator);
/* Decimal digits only: no sign, no space, no overflow. */
MUST_USE bool span_to_count(struct span s, int64_t *out);
/* A finite decimal number, in any locale. */
MUST_USE bool span_to_double(struct span s, double *out);
/* The position of `s` among `count` names, or NONE. NULL names are passed over. */
int span_index(struct span s, const char *const *names, size_t count);
int span_index_nocase(struct span s, const char *const *names, size_t count);
/* The position of `s`, in any case, among words such as "table|json"; or NONE. */
int span_choice(struct span s, const char *words);
/* Not empty, and made of ASCII letters, digits and `punctuation`. */
bool span_is_word(struct span s, const char *punctuation);
/* Copies `s` in ASCII lower case to `out`, which may be `s.at`. */
struct span span_lower(struct span s, char *out);
/* FNV-1a: the same in every process, so not for a table of callers' names (see map.h). */
uint64_t span_hash(struct span s);
