#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void error_format(struct error *error, const char *format, ...) {
    struct error formatted; /* an argument may be the old message */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(formatted.message, sizeof formatted.message, format, arguments);
    va_end(arguments);
    *error = formatted;
}

void invariant_broken(const char *condition, const char *file, int line) {
    fprintf(stderr, "pacer: bug: %s does not hold at %s:%d\n", condition, file, line);
    abort();
}
