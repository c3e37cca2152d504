/* jobs_file.h: reads a file of requests for "pacer jobs submit". Blocks; main thread.
 * It may be JSON Lines, or one JSON value: a request, a list of them, or a whole job. */
#pragma once
#include "lib/base/buf.h"
#include "lib/base/error.h"

struct job_file {
    struct buf body;  /* for POST /pacer/jobs */
    struct buf lines; /* an int64_t for each item, if the file is JSON Lines */
};

/* "-" is the standard input. `workflow` may be NULL and `parallel` NONE; each wins over the file.
 * Free it after a failure too. */
MUST_USE bool job_file_read(struct job_file *file, const char *path, const char *workflow,
                            int64_t parallel, struct error *error);
/* Rewords the gateway's refusal of an item so that it names the line. */
void job_file_locate(const struct job_file *file, const char *path, struct error *refusal);
void job_file_free(struct job_file *file);
