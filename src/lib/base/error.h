/* error.h: why something failed, in words for the user. The caller owns it, usually on the stack.
 * A function that can fail returns false or NULL, and fills one in. */
#pragma once
#include <stdarg.h>

#include "lib/base/base.h"

struct error {
    char message[640];
};

void error_format(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
void error_vformat(struct error *error, const char *format, va_list arguments) PRINTF_LIKE(2, 0);

/* Sets the message and gives false: `return FAIL(error, "...")`. */
#define FAIL(error, ...) (error_format((error), __VA_ARGS__), false)
#define FAIL_NULL(error, ...) (error_format((error), __VA_ARGS__), NULL)
