#include "app/bench/lines.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "lib/base/text.h"

#define LINE_LIMIT (32 * MIB)

static bool convert(struct lines *lines, struct error *error) {
    struct buf bytes = buf_with_limit(GIB);
    bool is_read = buf_read_file(&bytes, lines->path, error);
    lines->converted = buf_with_limit(2 * GIB);
    text_add_from_utf16(&lines->converted, buf_span(&bytes));
    buf_free(&bytes);
    fclose(lines->file);
    lines->file = fmemopen(lines->converted.data, lines->converted.len, "r");
    return is_read && ((lines->file && !lines->converted.failed) || FAIL(error, "out of memory"));
}

bool lines_open(struct lines *lines, const char *path, struct error *error) {
    *lines = (struct lines){.path = path, .text = buf_with_limit(LINE_LIMIT)};
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return FAIL(error, "cannot read %s: it is a folder, pipe or device, and not a file", path);
    if (!(lines->file = fopen(path, "rbe")))
        return FAIL(error, "cannot read %s: %s", path, strerror(errno));
    char first[4];
    struct span start = {first, fread(first, 1, sizeof first, lines->file)};
    if (span_starts(start, "\x1F\x8B") || span_starts(start, "PK\x03\x04"))
        return FAIL(error, "%s is compressed, or a workbook; unpack it, or save it as CSV", path);
    if (text_is_utf16(start))
        return convert(lines, error);
    return fseek(lines->file, text_skip_bom(start).at - first, SEEK_SET) == 0 ||
           FAIL(error, "cannot read %s: %s", path, strerror(errno));
}

static enum read_result refuse(const struct lines *lines, const char *problem,
                               struct error *error) {
    error_format(error, "%s:%" PRId64 ": %s", lines->path, lines->number, problem);
    return READ_FAILED;
}

enum read_result lines_next(struct lines *lines, struct error *error) {
    buf_clear(&lines->text);
    lines->number++;
    int byte = getc_unlocked(lines->file);
    if (byte == '\n' && lines->after_cr)
        byte = getc_unlocked(lines->file);
    for (; byte != EOF && byte != '\n' && byte != '\r'; byte = getc_unlocked(lines->file)) {
        buf_add_char(&lines->text, (char)byte);
        if (byte == 0)
            return refuse(lines, "this is not text; save the file as UTF-8", error);
        if (lines->text.failed)
            return refuse(lines, "the line is longer than 32 MiB", error);
    }
    lines->after_cr = byte == '\r';
    if (ferror(lines->file))
        return refuse(lines, strerror(errno), error);
    return byte == EOF && lines->text.len == 0 ? READ_END : READ_ONE;
}

void lines_close(struct lines *lines) {
    if (lines->file)
        fclose(lines->file);
    lines->file = NULL;
    buf_free(&lines->text);
    buf_free(&lines->converted);
}
