#include "app/cli/command.h"

#include <errno.h>
#include <stdlib.h>

#include "core/config/config.h"
#include "features/alerts/alert_metric.h"
#include "lib/base/clock.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"

void command_print(FILE *to, const char *format, ...) {
    struct buf message = buf_with_limit(64 * KIB), shown = buf_with_limit(512 * KIB);
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&message, format, arguments);
    va_end(arguments);
    text_add_printable(&shown, buf_span(&message));
    fprintf(to, "%s\n", buf_text(&shown));
    buf_free(&message);
    buf_free(&shown);
}

void command_exit(int status) {
    if (memory_lacked())
        status = command_fail(EXIT_FAILED, "out of memory, so any output may be incomplete");
    else if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_OK)
        status = command_fail(EXIT_FAILED, "cannot write the output: %s", strerror(errno));
    exit(status);
}

int command_output(struct buf *text, int status) {
    if (text->failed)
        status = command_fail(EXIT_FAILED, "the output does not fit in memory; ask for less");
    else
        fwrite(buf_span(text).at, 1, text->len, stdout);
    buf_free(text);
    return status;
}

void command_add_quoted(struct buf *out, struct span text) {
    buf_add_char(out, '\'');
    while (span_contains(text, "'")) {
        text_add_printable(out, span_cut(&text, '\''));
        buf_add_text(out, "'\\''");
    }
    text_add_printable(out, text);
    buf_add_char(out, '\'');
}

struct config *command_configure(const struct config_flags *given) {
    struct error error;
    struct config *config = config_load(given, &error);
    if (config && alerts_check(config, &error))
        return config;
    config_release(config);
    command_refuse("%s", error.message);
}

sigset_t command_block_signals(bool hangup) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    if (hangup)
        sigaddset(&signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    return signals;
}

int command_await_signal(const sigset_t *signals, int64_t deadline) {
    int signal = 0;
    for (int64_t left; signal <= 0 && (left = deadline - clock_now()) > 0;)
        signal = sigtimedwait(signals, NULL, &(struct timespec){left / NS_PER_S, left % NS_PER_S});
    return MAX(signal, 0);
}
