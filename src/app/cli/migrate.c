/* pacer migrate: copies what one gateway has kept in its data directory into PostgreSQL, where
 * nodes may be at work. It removes nothing but segments that it has delivered. After a failure, or
 * a kill, it goes on where it was. */
#include "app/cli/migrate.h"

#include <inttypes.h>
#include <unistd.h>

#include "app/cli/command.h"
#include "core/config/config.h"
#include "features/alerts/alert_rows.h"
#include "features/jobs/rows.h"
#include "lib/db/directory.h"
#include "services/auth/key_copy.h"
#include "services/cache/registry_rows.h"
#include "services/quota/ledger_copy.h"
#include "services/quota/ledger_import.h"
#include "services/runs/run_rows.h"
#include "services/store/delivery.h"
#include "services/store/retention.h"
#include "services/store/rollups.h"
#include "services/store/table_copy.h"

/* The ledger goes first, so that no node takes the copied traces for some that it lacks. The second
 * has `origin`, and makes the table in which the rest keep their progress. */
static const struct layout *const layouts[] = {&ledger_layout, &traces_layout,   &jobs_layout,
                                               &alerts_layout, &registry_layout, &keys_layout};

/* What is copied in its own way, or is made again from the traces. */
#define OTHER_TABLES                                                                               \
    "'days', 'rollups', 'grains', 'origin', 'tenant_hours', 'tenant_days', 'summaries_due',"       \
    " 'segments', 'segment_parts', 'corrections') AND name NOT GLOB 'traces_[0-9]*'"

struct migration {
    const struct location *location;
    FILE *progress;

    struct database from, to;
    struct table_copy copy;
};

static bool is_sound(const struct migration *m) {
    return !m->from.failed && !m->to.failed;
}

static void report(const struct migration *m, const char *table, int64_t rows) {
    if (!is_sound(m) || !m->progress)
        return;
    fprintf(m->progress, "%-16s %12" PRId64 "\n", table, rows);
    fflush(m->progress);
}

/* Reports and upkeep take all before the end of the removed period for gone. So it takes in this
 * directory's, but ends before the oldest that any node has. */
static void merge_removed(struct migration *m, enum resolution resolution) {
    struct period own = retention_removed(&m->from, resolution);
    database_begin(&m->to);
    if (own.to_us)
        retention_note_removed(&m->to, resolution, own);
    int64_t oldest_us = resolution == RESOLUTION_TRACE ? traces_oldest_us(&m->to)
                                                       : rollups_oldest_us(&m->to, resolution);
    struct period all = retention_removed(&m->to, resolution);
    if (oldest_us != NONE && oldest_us < all.to_us)
        database_run(&m->to,
                     "UPDATE grains SET removed_from_us = %" PRId64 ", removed_to_us = %" PRId64
                     " WHERE grain = %d",
                     MIN(all.from_us, oldest_us), oldest_us, resolution);
    (void)!database_commit(&m->to);
}

static void copy_calls(struct migration *m) {
    m->copy =
        (struct table_copy){&m->from, &m->to, database_number(&m->from, "SELECT id FROM origin"),
                            database_number(&m->from, "SELECT edition FROM origin")};
    int64_t traces = 0;
    struct statement *days = database_prepare(&m->from, "SELECT day FROM days ORDER BY day");
    while (is_sound(m) && statement_step(days))
        traces += table_copy_traces(&m->copy, statement_int(days, 0));
    statement_free(days);
    report(m, "traces", traces);
    report(m, "rollups", table_copy_rollups(&m->copy));
    for (enum resolution resolution = 0; resolution < RESOLUTION_COUNT && is_sound(m); resolution++)
        merge_removed(m, resolution);
}

/* The latest made goes first, so that a job's items are there before any node sees the job. */
static void copy_other_tables(struct migration *m) {
    struct statement *tables = database_prepare(
        &m->from,
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN (" OTHER_TABLES
        " AND name NOT GLOB 'sqlite_*' AND name NOT GLOB '*[^a-z0-9_]*' ORDER BY rowid DESC");
    while (is_sound(m) && statement_step(tables)) {
        char name[64];
        snprintf(name, sizeof name, "%.*s", SPAN_ARG(statement_bytes(tables, 0)));
        report(m, name, table_copy_rows(&m->copy, name));
    }
    statement_free(tables);
}

static bool copy_layout(struct migration *m, const struct layout *layout, struct error *error) {
    /* Opening it to write brings the file of an older pacer up to date. */
    struct location local = {.data_dir = m->location->data_dir};
    m->to = (struct database){0};
    if (database_open(&m->from, &local, layout, DATABASE_WRITE) &&
        database_open(&m->to, m->location, layout, DATABASE_WRITE)) {
        if (layout == &traces_layout)
            copy_calls(m);
        if (layout == &ledger_layout)
            report(m, "ledger", ledger_copy(&m->from, &m->to, 0));
        else if (layout == &keys_layout)
            report(m, "access_keys", key_copy_merge(&m->from, &m->to));
        else
            copy_other_tables(m);
    }
    *error = m->from.failed ? m->from.error : m->to.error;
    database_close(&m->from);
    database_close(&m->to);
    return is_sound(m);
}

/* For a node that was stopped while PostgreSQL was away, and will not be started again. */
static bool empty_spool(struct migration *m, struct error *error) {
    struct spool spool;
    struct database db = {0};
    struct delivery done = {.was_due = true};
    int64_t written = 0;
    bool is_well = spool_open(&spool, m->location->data_dir, error) &&
                   (database_open(&db, m->location, &traces_layout, DATABASE_WRITE) ||
                    FAIL(error, "%s", db.error.message));
    notes_register(NOTE_RUN_PART, &run_notes);
    while (is_well && done.was_due) {
        is_well = delivery_step(&spool, &db, &done, error);
        written += done.written;
    }
    if (is_well)
        report(m, "spooled_traces", written);
    database_close(&db);
    spool_close(&spool);
    return is_well;
}

bool migrate_directory(const struct location *location, FILE *progress, struct error *error) {
    bool has_database = directory_has(location->data_dir, DATABASE_FILE),
         has_spool = directory_has(location->data_dir, SPOOL_FILE);
    if (!has_database && !has_spool)
        return FAIL(error, "no data in %s: no gateway has run there", location->data_dir);
    enum directory_holder holder = directory_holder(location->data_dir);
    if (holder == HELD_WITH_FILES)
        return FAIL(error,
                    "a pacer is using the files in %s. Stop it, or restart it with "
                    "cluster.postgres, and then migrate",
                    location->data_dir);
    int lock_fd = holder == HELD_BY_NONE ? directory_claim(location->data_dir, error) : -1;
    if (holder == HELD_BY_NONE && lock_fd < 0)
        return false;
    struct migration m = {.location = location, .progress = progress};
    bool is_well = lock_fd < 0 || (ledger_import_directory(location->data_dir, error) &&
                                   (!has_spool || empty_spool(&m, error)));
    for (size_t i = 0; i < COUNT(layouts) && is_well; i++) {
        const struct layout *layout = layouts[i];
        /* A node that runs moves its own jobs and keys. */
        bool is_its_own =
            holder == HELD_BY_NODE && (layout == &jobs_layout || layout == &keys_layout);
        bool is_due = layout == &ledger_layout || (has_database && !is_its_own);
        if (is_due && directory_has(location->data_dir, layout->file))
            is_well = copy_layout(&m, layout, error);
    }
    if (lock_fd >= 0)
        close(lock_fd);
    return is_well;
}

int command_migrate(int argc, char **argv) {
    struct config_flags given = {0};
    const char *directory = NULL;
    const struct flag flags[] = {
        {"config", FLAG_TEXT, &given.file, "FILE",
         "The file that names cluster.postgres (default ./pacer.yaml)", .letter = 'c'},
        {"data-dir", FLAG_TEXT, &directory, "DIR",
         .help = "Copy from this directory, and not from the file's data_dir"},
    };
    flags_read(argc, argv,
               (struct usage_page){"migrate", "[flags]",
                                   "Copies one node's data to PostgreSQL, and prints how many rows "
                                   "of each table it copied.\n"
                                   "It can be interrupted, and run again.",
                                   FLAGS(flags)});
    struct error error;
    struct config *config = config_load_location(&given, &error);
    if (!config)
        command_refuse("%s", error.message);
    struct location location = {directory ? directory : config->data_dir, config->cluster.postgres};
    int status = EXIT_OK;
    if (!config->cluster.postgres)
        status = command_fail(EXIT_USAGE, "there is nowhere to copy to: name a configuration that "
                                          "has cluster.postgres with -c");
    else if (!migrate_directory(&location, stdout, &error))
        status = command_fail(EXIT_FAILED, "%s", error.message);
    config_release(config);
    return status;
}
