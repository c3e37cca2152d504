#include "app/bench/lines.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "lib/base/text.h"

#define LINE_LIMIT (32 * MIB)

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
    long mark = span_starts(start, "\xEF\xBB\xBF") ? 3 : 0;
    if (span_starts(start, "\xFF\xFE") || span_starts(start, "\xFE\xFF")) {
        lines->encoding = first[0] == '\xFF' ? ENCODING_UTF16_LE : ENCODING_UTF16_BE;
        mark = 2;
    }
    return fseek(lines->file, mark, SEEK_SET) == 0 ||
           FAIL(error, "cannot read %s: %s", path, strerror(errno));
}

static int next_unit(struct lines *lines) {
    int first = getc_unlocked(lines->file);
    if (lines->encoding == ENCODING_UTF8 || first == EOF)
        return first;
    int second = getc_unlocked(lines->file);
    if (second == EOF)
        return EOF;
    return lines->encoding == ENCODING_UTF16_LE ? second << 8 | first : first << 8 | second;
}

static bool add_unit(struct lines *lines, int unit) {
    if (lines->encoding == ENCODING_UTF8) {
        buf_add_char(&lines->text, (char)unit);
        return unit != 0;
    }
    if (unit >= 0xD800 && unit < 0xE000) {
        int low = next_unit(lines);
        if (unit >= 0xDC00 || low < 0xDC00 || low >= 0xE000)
            return false;
        unit = 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00);
    }
    text_add_code_point(&lines->text, (uint32_t)unit);
    return unit != 0;
}

static enum read_result refuse(const struct lines *lines, const char *problem,
                               struct error *error) {
    error_format(error, "%s:%" PRId64 ": %s", lines->path, lines->number, problem);
    return READ_FAILED;
}

enum read_result lines_next(struct lines *lines, struct error *error) {
    buf_clear(&lines->text);
    lines->number++;
    int unit = next_unit(lines);
    if (unit == '\n' && lines->after_cr)
        unit = next_unit(lines);
    for (; unit != EOF && unit != '\n' && unit != '\r'; unit = next_unit(lines)) {
        if (!add_unit(lines, unit))
            return refuse(lines, "this is not text; save the file as UTF-8", error);
        if (lines->text.failed)
            return refuse(lines, "the line is longer than 32 MiB", error);
    }
    lines->after_cr = unit == '\r';
    if (ferror(lines->file))
        return refuse(lines, strerror(errno), error);
    return unit == EOF && lines->text.len == 0 ? READ_END : READ_ONE;
}

void lines_close(struct lines *lines) {
    if (lines->file)
        fclose(lines->file);
    lines->file = NULL;
    buf_free(&lines->text);
}
