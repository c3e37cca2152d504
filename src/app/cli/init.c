#include <errno.h>

#include "app/cli/command.h"
#include "core/config/config.h"
#include "lib/base/text.h"

extern const char starter_yaml[];

/* On failure errno says why. */
static bool write_starter(const char *path, bool force) {
    FILE *file = fopen(path, force ? "we" : "wxe");
    if (!file)
        return false;
    bool written = fputs(starter_yaml, file) >= 0;
    written &= fclose(file) == 0;
    if (!written && !force) { /* half a file would block the next try */
        int cause = errno;
        remove(path);
        errno = cause;
    }
    return written;
}

static void print_next_steps(const char *path) {
    struct buf shown = buf_with_limit(64 * KIB), flag = buf_with_limit(64 * KIB);
    text_add_printable(&shown, span_of(path));
    if (strcmp(path, CONFIG_DEFAULT_FILE) != 0) {
        buf_add_text(&flag, " -c ");
        command_add_quoted(&flag, span_of(path));
    }
    const char *file_flag = buf_text(&flag);
    fprintf(
        stderr,
        "Wrote %s. Edit its upstream, models and budgets, then:\n\n"
        "  export OPENAI_API_KEY=...\n"
        "  pacer check%s\n"
        "  pacer serve%s\n\n"
        "Point your SDK at http://127.0.0.1:4100/v1, and send a workflow's name as the model.\n",
        buf_text(&shown), file_flag, file_flag);
    buf_free(&shown);
    buf_free(&flag);
}

int command_init(int argc, char **argv) {
    const char *path = CONFIG_DEFAULT_FILE;
    bool force = false;
    const struct flag flags[] = {
        {"config", FLAG_TEXT, &path, "FILE", "The file to write (default: ./pacer.yaml)",
         .letter = 'c'},
        {"force", FLAG_SWITCH, &force, .help = "Overwrite the file if it exists"},
    };
    flags_read(argc, argv,
               (struct usage_page){"init", "[flags]", "Writes a commented starter configuration.",
                                   FLAGS(flags)});
    if (write_starter(path, force)) {
        print_next_steps(path);
        return EXIT_OK;
    }
    if (errno == EEXIST)
        return command_fail(EXIT_FAILED, "%s already exists; --force overwrites it", path);
    return command_fail(EXIT_FAILED, "cannot write %s: %s", path, strerror(errno));
}
