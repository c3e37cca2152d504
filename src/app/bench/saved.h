/* saved.h: a result's file: the summary, with a record of each call. It is a stored format, so what
 * an earlier pacer wrote must stay readable. Blocks; one thread at a time. */
#pragma once
#include <stdio.h>

#include "app/bench/study.h"

/* False if it could not all be written. */
MUST_USE bool saved_write(FILE *file, const struct study *study, const struct bench_plan *plan);

struct saved {
    json_t *summary;            /* without the records */
    struct bench_result result; /* with only those of a record's members that a comparison needs */
};

/* Keeps the records of one group, or of all (NULL); of a sweep, those of the step that it shows.
 * Free it after a failure too. */
MUST_USE bool saved_read(struct saved *saved, const char *path, const char *group,
                         struct error *error);
void saved_free(struct saved *saved);
