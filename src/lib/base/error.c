#include "lib/base/error.h"

#include <stdio.h>
#include <stdlib.h>

void error_vformat(struct error *error, const char *format, va_list arguments) {
    struct error formatted; /* an argument may be the old message */
    vsnprintf(formatted.message, sizeof formatted.message, format, arguments);
    *error = formatted;
}

void error_format(struct error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_vformat(error, format, arguments);
    va_end(arguments);
}

void invariant_broken(const char *condition, const char *file, int line) {
    fprintf(stderr, "pacer: bug: %s does not hold at %s:%d\n", condition, file, line);
    abort();
}
