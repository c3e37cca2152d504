/* unit.h: cmocka, with the headers it expects first, and assertions on spans. */
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "lib/base/span.h"

#define assert_span_equal(got, want)                                                               \
    do {                                                                                           \
        struct span got_ = (got);                                                                  \
        if (!span_is(got_, (want)))                                                                \
            fail_msg("got  %.*s\nwant %s", SPAN_ARG(got_), (want));                                \
    } while (0)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (!strstr((text), (part)))                                                               \
            fail_msg("\"%s\" lacks \"%s\"", (text), (part));                                       \
    } while (0)
