#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "app/cli/command.h"
#include "app/cli/flags.h"
#include "app/cli/migration.h"
#include "core/config/config.h"

static void print_table(const char *table, int64_t rows_copied) {
    printf("%-16s %12" PRId64 "\n", table, rows_copied);
    fflush(stdout);
}

int command_migrate(int argc, char **argv) {
    struct config_flags given = {.workers = NONE};
    const char *directory = NULL;
    const struct flag flags[] = {
        {"config", FLAG_TEXT, &given.file, "FILE",
         "The file that names cluster.postgres (default ./pacer.yaml)", .letter = 'c'},
        {"data-dir", FLAG_TEXT, &directory, "DIR",
         .help = "Copy from this directory, and not from the file's data_dir"},
    };
    const struct usage_page page = {
        "migrate", "[flags]",
        "Copies one node's data to PostgreSQL, and prints how many rows of each table it copied.\n"
        "It can be interrupted, and run again.",
        flags, .flag_count = COUNT(flags)};
    int status;
    if (!flags_parse(&page, argc, argv, &status))
        return status;
    struct error error;
    char *data_dir, *postgres;
    if (!config_find_data(&given, &data_dir, &postgres, &error))
        return command_fail(EXIT_USAGE, "%s", error.message);
    struct location location = {directory ? directory : data_dir, postgres};
    if (!postgres)
        status = command_fail(EXIT_USAGE, "there is nowhere to copy to: name a configuration that "
                                          "has cluster.postgres with -c");
    else if (!migration_run(&location, print_table, &error))
        status = command_fail(EXIT_FAILED, "%s", error.message);
    else
        status = EXIT_OK;
    free(data_dir);
    free(postgres);
    return status;
}
