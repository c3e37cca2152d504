/* lines.h: reads a text file a line at a time, as UTF-8, whatever its byte order mark and line
 * ends. Blocks; one thread at a time. Owns the file and the current line. */
#pragma once
#include <stdio.h>

#include "lib/base/buf.h"
#include "lib/base/error.h"

struct lines {
    FILE *file;
    const char *path; /* borrowed */

    int64_t number; /* of the current line, from 1 */
    struct buf text;
    struct buf converted; /* all of a UTF-16 file, which `file` then reads */
    bool after_cr;
};

enum read_result { READ_FAILED, READ_END, READ_ONE };

/* Close it after a failure too. */
MUST_USE bool lines_open(struct lines *lines, const char *path, struct error *error);
/* Leaves the line, without its end, in `text`. */
enum read_result lines_next(struct lines *lines, struct error *error);
void lines_close(struct lines *lines);
