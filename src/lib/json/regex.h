/* regex.h: PCRE2 patterns over UTF-8, searched with a bound on the work.
 * A regex never changes once compiled, and may be used from any thread. */
#pragma once
#include "lib/base/error.h"
#include "lib/base/span.h"

enum {
    REGEX_ECMA_ESCAPES = 1, /* \uXXXX, as JSON Schema's patterns have it */
    REGEX_USED_ONCE = 2,    /* not worth compiling to machine code */
};

enum regex_result { REGEX_NOT_FOUND, REGEX_FOUND, REGEX_GAVE_UP };

struct regex;

/* The error does not quote the pattern. */
struct regex *regex_compile(struct span pattern, unsigned flags, struct error *error);
void regex_free(struct regex *regex); /* accepts NULL */
/* Looks anywhere in the text. Takes its steps off `*work`, and gives up when that is below 0. */
enum regex_result regex_search(const struct regex *regex, struct span text, int64_t *work);
