#include "app/cli/command.h"

#include <stdio.h>

#include "app/cli/flags.h"
#include "core/config/config.h"
#include "features/alerts/alert_metric.h"
#include "lib/base/text.h"

int command_fail(int status, const char *format, ...) {
    struct buf message = buf_with_limit(16 * KIB), shown = buf_with_limit(128 * KIB);
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&message, format, arguments);
    va_end(arguments);
    text_add_printable(&shown, buf_span(&message));
    fprintf(stderr, "pacer: %s\n", buf_text(&shown));
    buf_free(&message);
    buf_free(&shown);
    return status;
}

struct config *command_configure(const struct usage_page *page, int argc, char **argv,
                                 const struct config_flags *given, int *status) {
    if (!flags_parse(page, argc, argv, status))
        return NULL;
    struct error error;
    struct config *config = config_load(given, &error);
    if (config && !alerts_check(config, &error)) {
        config_release(config);
        config = NULL;
    }
    if (!config)
        *status = command_fail(EXIT_USAGE, "%s", error.message);
    return config;
}
