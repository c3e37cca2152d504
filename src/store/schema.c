#include "store/schema.h"

static const char *const migrations[] = {
    /* The days since 1970 that have a table traces_YYYYMMDD(id INTEGER PRIMARY KEY, record). */
    "CREATE TABLE days (day INTEGER PRIMARY KEY);"
    "CREATE TABLE rollups (grain INTEGER NOT NULL, start_us INTEGER NOT NULL,"
    "  overflow INTEGER NOT NULL, labels BLOB NOT NULL, tally BLOB NOT NULL,"
    "  UNIQUE (grain, start_us, overflow, labels));"
    /* For each grain, the period that retention has removed, and the size of its rollups. */
    "CREATE TABLE grains (grain INTEGER PRIMARY KEY, removed_from_us INTEGER,"
    "  removed_to_us INTEGER, bytes INTEGER NOT NULL DEFAULT 0);"
    "INSERT INTO grains (grain) VALUES (0), (1), (2);",
};
const struct layout traces_layout = {.file = DATABASE_FILE,
                                     .application_id = 0x70616365 /* "pace" */,
                                     .migrations = migrations,
                                     .latest = COUNT(migrations)};
