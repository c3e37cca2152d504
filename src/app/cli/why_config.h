/* why_config.h: what pacer why and pacer suggest replay for calls whose configuration was not
 * stored. Main thread. */
#pragma once
#include "app/cli/source.h"
#include "core/config/config.h"

/* The outline of the file that led to the data, or NULL. The caller holds the one reference. */
static inline struct config *why_assumed_config(const struct source *source) {
    struct config_flags flags = {source->file, .workers = NONE, .as_outline = true};
    struct error unused;
    return source->file || !source->data_dir ? config_load(&flags, &unused) : NULL;
}
