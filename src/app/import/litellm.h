/* litellm.h: turns a LiteLLM proxy's configuration into pacer's. One thread. It reads the
 * environment where LiteLLM would, but no secret comes out of either. */
#pragma once
#include "lib/base/buf.h"
#include "lib/base/error.h"

#define IMPORT_FILE_MAX (4 * MIB)

/* The caller makes and frees the buffers. */
struct imported {
    struct buf config;
    struct buf variables, losses; /* lines: those to set; and the settings not carried over whole */
};

/* The files that `text` includes are read from beside `file`, if `reads_includes`.
 * After a failure there may still be `losses`. */
MUST_USE bool litellm_import(struct span text, const char *file, bool reads_includes,
                             struct imported *out, struct error *error);
