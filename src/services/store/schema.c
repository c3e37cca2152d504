#include "services/store/schema.h"

static const char *const migrations[] = {
    /* The days since 1970 that have a table traces_YYYYMMDD(id INTEGER PRIMARY KEY, record). */
    "CREATE TABLE days (day INTEGER PRIMARY KEY);"
    "CREATE TABLE rollups (grain INTEGER NOT NULL, start_us INTEGER NOT NULL,"
    "  overflow INTEGER NOT NULL, labels BLOB NOT NULL, tally BLOB NOT NULL,"
    "  UNIQUE (grain, start_us, overflow, labels));"
    /* For each resolution, the period that retention has removed, and the size of its rollups. */
    "CREATE TABLE grains (grain INTEGER PRIMARY KEY, removed_from_us INTEGER,"
    "  removed_to_us INTEGER, bytes INTEGER NOT NULL DEFAULT 0);"
    "INSERT INTO grains (grain) VALUES (0), (1), (2);",
    /* For copies to PostgreSQL: which directory this is, and how often a gateway has used it. */
    "CREATE TABLE origin (id INTEGER NOT NULL, edition INTEGER NOT NULL);"
    "INSERT INTO origin VALUES (abs(random() / 2), 0);",
    "CREATE TABLE engine_samples (time_us INTEGER NOT NULL, upstream TEXT NOT NULL,"
    "  replica INTEGER NOT NULL, figures BLOB NOT NULL,"
    "  PRIMARY KEY (time_us, upstream, replica)) WITHOUT ROWID;",

    /* `tallies` covers the start of the hour. It is NULL at first, or if they did not fit. */
    "CREATE TABLE tenant_hours (start_us INTEGER PRIMARY KEY, due_us INTEGER NOT NULL,"
    "  covered_us INTEGER NOT NULL, tallies BLOB);"
    "INSERT INTO tenant_hours (start_us, due_us, covered_us) SELECT DISTINCT start_us,"
    "  start_us + 4500000000, 0 FROM rollups WHERE grain = 2 AND start_us >="
    "  (SELECT coalesce(removed_to_us, 0) FROM grains WHERE grain = 0);",

    /* `due_us` is when upkeep must look at a run next. Its summary is NULL until the first time. */
    "CREATE TABLE runs (id INTEGER PRIMARY KEY, name TEXT NOT NULL, tenant TEXT NOT NULL,"
    "  began_us INTEGER NOT NULL, closes_us INTEGER NOT NULL, finished INTEGER NOT NULL,"
    "  stage INTEGER NOT NULL, ended_us INTEGER NOT NULL, due_us INTEGER NOT NULL,"
    "  credited INTEGER, summary BLOB);"
    "CREATE INDEX runs_by_name ON runs (name, tenant, began_us);"
    "CREATE INDEX runs_by_end ON runs (stage, ended_us);"
    "CREATE INDEX runs_by_due ON runs (due_us);"
    "CREATE TABLE run_parts (run INTEGER NOT NULL, id INTEGER NOT NULL,"
    "  may_change INTEGER NOT NULL, part BLOB NOT NULL, PRIMARY KEY (run, id)) WITHOUT ROWID;",

    "CREATE TABLE configurations (since_us INTEGER PRIMARY KEY, outline BLOB NOT NULL);",

    /* For apps' OpenTelemetry spans: see services/runs/run_join.h. `run` is empty for none. */
    "CREATE TABLE span_intake (only_row INTEGER PRIMARY KEY, last_us INTEGER NOT NULL);"
    "CREATE TABLE traced_calls (id INTEGER PRIMARY KEY, trace TEXT NOT NULL, tenant TEXT NOT NULL,"
    "  run TEXT NOT NULL, embeds INTEGER NOT NULL);"
    "CREATE INDEX traced_calls_by_trace ON traced_calls (trace, tenant, id);"
    "CREATE TABLE waiting_spans (trace TEXT NOT NULL, tenant TEXT NOT NULL, id INTEGER NOT NULL,"
    "  came_us INTEGER NOT NULL, workflows TEXT NOT NULL, part BLOB NOT NULL,"
    "  PRIMARY KEY (trace, tenant, id)) WITHOUT ROWID;"
    "CREATE INDEX waiting_spans_by_age ON waiting_spans (came_us);",

    /* See summaries.h. `summaries_due` replaces `tenant_hours.due_us`. The writer works it off, so
     * nothing here reads a trace. Hours that had too many tenants get another try. */
    "CREATE TABLE summaries_due (start_us INTEGER NOT NULL, length_us INTEGER NOT NULL,"
    "  due_us INTEGER NOT NULL, done INTEGER NOT NULL, PRIMARY KEY (length_us, start_us));"
    "INSERT INTO summaries_due SELECT start_us, 3600000000, due_us, 0 FROM tenant_hours;"
    "UPDATE tenant_hours SET covered_us = 0 WHERE length(tallies) IS NULL;"
    "CREATE TABLE tenant_days (start_us INTEGER NOT NULL, shard INTEGER NOT NULL,"
    "  tallies BLOB NOT NULL, PRIMARY KEY (start_us, shard));"
    "CREATE TABLE segments (start_us INTEGER PRIMARY KEY, end_us INTEGER NOT NULL);"
    "CREATE TABLE segment_parts (start_us INTEGER NOT NULL, part INTEGER NOT NULL,"
    "  shard INTEGER NOT NULL, bytes BLOB NOT NULL, PRIMARY KEY (start_us, part, shard));"
    /* `unlisted` is 1 if the segment's lists lack the call, or one of its keys. */
    "CREATE TABLE corrections (id INTEGER NOT NULL, unlisted INTEGER NOT NULL,"
    "  tenant BLOB NOT NULL, labels BLOB NOT NULL, tally BLOB NOT NULL);"
    "CREATE INDEX corrections_by_id ON corrections (id);",
};

static const char shared_start[] =
    /* The partitions of the next two. An id need not be unique: no call is lost to a clash. */
    "CREATE TABLE days (day INTEGER, grain INTEGER, name TEXT NOT NULL, PRIMARY KEY (grain, day));"
    "CREATE TABLE traces (id INTEGER NOT NULL, record BLOB NOT NULL) PARTITION BY RANGE (id);"
    "CREATE INDEX traces_by_id ON traces (id);"
    "CREATE TABLE rollups (grain INTEGER NOT NULL, start_us INTEGER NOT NULL,"
    "  overflow INTEGER NOT NULL, labels BLOB NOT NULL, tally BLOB NOT NULL,"
    "  UNIQUE (grain, start_us, overflow, labels)) PARTITION BY RANGE (grain, start_us);"
    "CREATE TABLE grains (grain INTEGER PRIMARY KEY, removed_from_us INTEGER,"
    "  removed_to_us INTEGER, bytes INTEGER NOT NULL DEFAULT 0);"
    "INSERT INTO grains (grain) VALUES (0), (1), (2);"
    /* For each start of a gateway, the last of its segments that was applied. */
    "CREATE TABLE senders (id INTEGER PRIMARY KEY, applied INTEGER NOT NULL,"
    "  seen timestamptz NOT NULL) WITH (fillfactor = 50);"
    /* Who makes request ids in each series. */
    "CREATE TABLE series (number INTEGER PRIMARY KEY, sender INTEGER NOT NULL DEFAULT 0,"
    "  seen timestamptz NOT NULL DEFAULT '-infinity');"
    "INSERT INTO series (number) SELECT generate_series(0, 255);"
    /* How many rows of each table "pacer migrate" has copied. */
    "CREATE TABLE copies (origin INTEGER, edition INTEGER, name TEXT, done INTEGER NOT NULL,"
    "  PRIMARY KEY (origin, edition, name));"
    "CREATE TABLE secret (only_row INTEGER PRIMARY KEY, bytes BLOB NOT NULL);";

const struct layout traces_layout = {.file = DATABASE_FILE,
                                     .application_id = 0x70616365 /* "pace" */,
                                     .migrations = migrations,
                                     .latest = COUNT(migrations),
                                     .oldest_readable = 5,
                                     .shared_start = shared_start};
