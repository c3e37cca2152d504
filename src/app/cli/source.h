/* source.h: the flags that every command that reads data shares: where from, when, and in what
 * form. Main thread. Borrows argv, and owns the connection and the output. */
#pragma once
#include "app/cli/command.h"
#include "services/store/schema.h"

struct source {
    const char *file, *data_dir, *since, *from, *to, *zone;
    int format;
    const struct layout *layout; /* NULL for that of the traces */

    struct period period; /* this and the rest are set by source_open */
    struct database db;
    struct buf out;
};

/* Rows for a command's table of flags. */
// clang-format off
#define SOURCE_CONFIG_FLAG(source)                                                                 \
    {"config", FLAG_TEXT, &(source).file, "FILE", .letter = 'c',                                   \
     .help = "Read the data_dir or cluster.postgres of this file (default ./pacer.yaml)"}
#define SOURCE_DIRECTORY_FLAG(source)                                                              \
    {"data-dir", FLAG_TEXT, &(source).data_dir, "DIR", .help = "Read this data directory"}
#define SOURCE_FLAGS(source) SOURCE_CONFIG_FLAG(source), SOURCE_PERIOD_FLAGS(source)
/* The same, for a command that has a --config of its own. */
#define SOURCE_PERIOD_FLAGS(source)                                                                \
    SOURCE_DIRECTORY_FLAG(source),                                                                 \
    {"since", FLAG_TEXT, &(source).since, "DURATION",                                              \
     .help = "Calls of the last 15m, 1h, 7d and so on"},                                           \
    {"from", FLAG_TEXT, &(source).from, "TIME",                                                    \
     .help = "Calls from this time on, such as 2026-03-01T09:00"},                                 \
    {"to", FLAG_TEXT, &(source).to, "TIME", .help = "Calls before this time"},                     \
    {"tz", FLAG_TEXT, &(source).zone, "ZONE",                                                      \
     .help = "UTC (default), local, Asia/Seoul, +09:00 and so on"},                                \
    {"format", FLAG_CHOICE, &(source).format, "table|json|csv", .help = "Default table"}
// clang-format on

/* Checks the flags and opens the database. Where they give no start, the period is
 * `default_length_us` long, or has no start if that is NONE.
 * Ends the process if it cannot. */
void source_open(struct source *source, int64_t default_length_us);
/* Prints `out` and returns `status`, unless a read failed: then it prints why, and fails. */
int source_close(struct source *source, int status);
