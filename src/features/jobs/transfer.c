/* Moves the jobs of a node's data directory into PostgreSQL. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "features/jobs/runner.h"
#include "lib/base/log.h"
#include "lib/db/backend.h"
#include "lib/db/directory.h"
#include "services/store/schema.h"
#include "services/store/table_copy.h"

/* A job's own row goes last, so that its items are there before any node sees it. */
static const char *const tables[] = {"job_requests", "job_claims",     "job_results",
                                     "job_batches",  "job_file_parts", "job_files",
                                     "job_notices",  "job_drafts",     "jobs"};
enum { ITEM_TABLES = 4 };

/* Under the name that "pacer migrate" uses, so that neither repeats what the other has copied. */
static void identify(struct table_copy *copy, const struct location *local) {
    struct database traces = {0};
    if (!directory_has(local->data_dir, DATABASE_FILE)) {
        database_record_failure(copy->from, false,
                                "without " DATABASE_FILE " pacer cannot tell whether they have "
                                "been copied before");
        return;
    }
    if (database_open(&traces, local, &traces_layout, DATABASE_WRITE)) {
        copy->origin = database_number(&traces, "SELECT id FROM origin");
        copy->edition = database_number(&traces, "SELECT edition FROM origin");
    }
    if (traces.failed)
        database_record_failure(copy->from, false, "%s", traces.error.message);
    database_close(&traces);
}

/* The table of copies belongs to the traces' layout, which no node may have opened yet. */
static void make_table_of_copies(const struct location *location, struct database *shared) {
    struct database traces;
    if (!database_open(&traces, location, &traces_layout, DATABASE_WRITE))
        database_record_failure(shared, false, "%s", traces.error.message);
    database_close(&traces);
}

static int64_t count_copies(const struct table_copy *copy, const char *comparison) {
    return database_number(
        copy->to,
        "SELECT count(*) FROM copies WHERE name LIKE 'job%%' AND origin = %" PRId64
        " AND edition %s %" PRId64,
        copy->origin, comparison, copy->edition);
}

/* A gateway has used the directory since an earlier copy, whose items may be done by now. */
static void drop_earlier_copy(const struct table_copy *copy) {
    if (count_copies(copy, "=") != 0 || count_copies(copy, "<>") <= 0)
        return;
    struct statement *ids = database_prepare(copy->from, "SELECT id FROM jobs");
    while (!copy->to->failed && statement_step(ids)) {
        struct value id = SQL_TEXT(statement_bytes(ids, 0));
        database_begin(copy->to);
        database_change(copy->to, "DELETE FROM jobs WHERE id = ?1", &id, 1);
        for (size_t i = 0; i < ITEM_TABLES; i++) {
            struct statement *drop =
                database_prepare(copy->to, "DELETE FROM %s WHERE job = ?1", tables[i]);
            statement_change(drop, &id, 1);
            statement_free(drop);
        }
        (void)!database_commit(copy->to);
    }
    statement_free(ids);
}

/* The process that held them has ended, so no node need wait for its silence. */
static void free_claims(struct database *local) {
    int64_t node;
    while ((node = database_number(local, "SELECT node FROM job_nodes")) != NONE) {
        database_begin(local);
        job_node_evict(local, node, NONE);
        (void)!database_commit(local);
    }
}

static void delete_file(const char *data_dir) {
    static const char *const endings[] = {"", "-wal", "-shm"};
    char path[PATH_MAX];
    for (size_t i = 0; i < COUNT(endings); i++) {
        snprintf(path, sizeof path, "%s/%s%s", data_dir, jobs_layout.file, endings[i]);
        if (unlink(path) != 0 && errno != ENOENT)
            log_line(LOG_WARNING, "cannot delete %s: %s", path, strerror(errno));
    }
}

void job_transfer_local(const struct location *location, struct database *shared) {
    if (!directory_has(location->data_dir, jobs_layout.file))
        return;
    struct location local = {.data_dir = location->data_dir};
    struct database file;
    struct table_copy copy = {.from = &file, .to = shared};
    int64_t rows = 0;
    if (database_open(&file, &local, &jobs_layout, DATABASE_WRITE))
        identify(&copy, &local);
    free_claims(&file);
    if (!file.failed) {
        make_table_of_copies(location, shared);
        drop_earlier_copy(&copy);
    }
    for (size_t i = 0; i < COUNT(tables) && !file.failed && !shared->failed; i++)
        rows = table_copy_rows(&copy, tables[i]);
    database_close(&file);
    if (file.failed) {
        log_line(LOG_ERROR, "the jobs in %s were not moved to PostgreSQL, and do not run: %s",
                 local.data_dir, file.error.message);
        database_recover(shared);
    } else if (!shared->failed) {
        delete_file(local.data_dir);
        log_line(LOG_INFO, "moved %" PRId64 " jobs from %s to PostgreSQL", rows, local.data_dir);
    }
}
