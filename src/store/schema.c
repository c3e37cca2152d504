#include "store/schema.h"

#include <inttypes.h>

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
const struct layout traces_layout = {DATABASE_FILE, 0x70616365 /* "pace" */, migrations,
                                     COUNT(migrations)};

int64_t schema_version(struct database *db) {
    int64_t objects = database_number(db, "SELECT count(*) FROM sqlite_master");
    int64_t owner = database_number(db, "PRAGMA application_id");
    int64_t version = database_number(db, "PRAGMA user_version");
    if (db->failed)
        return NONE;
    if (objects == 0 && version == 0)
        return 0;
    if (owner != db->layout->application_id || version < 1)
        error_format(&db->error, "%s is not a pacer database; choose another data directory",
                     db->path);
    else if (version > db->layout->latest)
        error_format(&db->error,
                     "%s was written by a newer pacer (format %" PRId64
                     ", and this one reads up to %" PRId64
                     "); upgrade pacer, or choose another data directory",
                     db->path, version, db->layout->latest);
    else
        return version;
    db->failed = true;
    return NONE;
}

bool schema_migrate(struct database *db, int64_t version) {
    for (; version < db->layout->latest; version++) {
        database_begin(db);
        database_run(db, "%s", db->layout->migrations[version]);
        database_run(db, "PRAGMA application_id = %d; PRAGMA user_version = %" PRId64,
                     db->layout->application_id, version + 1);
        if (!database_commit(db))
            return false;
    }
    return true;
}
