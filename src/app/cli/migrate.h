/* migrate.h: what `pacer migrate` does, for a node that is about to lose its disk too. It blocks.
 */
#pragma once
#include <stdio.h>

#include "lib/base/error.h"

struct location;
/* Tells `progress`, unless that is NULL, how many rows of each table it copied. */
MUST_USE bool migrate_directory(const struct location *location, FILE *progress,
                                struct error *error);
