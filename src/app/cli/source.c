#include "app/cli/source.h"

#include <stdio.h>
#include <stdlib.h>

#include "app/cli/command.h"
#include "core/config/config.h"
#include "lib/base/buf.h"
#include "lib/base/moment.h"
#include "lib/db/directory.h"
#include "services/store/period.h"

int source_open(struct source *source, int64_t default_length_us) {
    struct error error;
    struct period_words words = {source->since, source->from, source->to, "--"};
    if (!moment_use_zone(source->zone ? source->zone : "UTC", &error) ||
        !period_choose(&words, default_length_us, &source->period, &error))
        return command_fail(EXIT_USAGE, "%s", error.message);
    struct config_flags flags = {
        .file = source->file, .data_dir = source->data_dir, .workers = NONE};
    char *data_dir, *postgres;
    if (!config_find_data(&flags, &data_dir, &postgres, &error))
        return command_fail(EXIT_USAGE, "%s", error.message);
    const struct layout *layout = source->layout ? source->layout : &traces_layout;
    bool opened =
        database_open(&source->db, &(struct location){data_dir, postgres}, layout, DATABASE_READ);
    if (!opened && !postgres && !directory_has(data_dir, layout->file) &&
        directory_has(data_dir, DATABASE_FILE))
        error_format(&source->db.error,
                     "%s is from an older pacer: \"pacer serve\" brings it up to date", data_dir);
    free(data_dir);
    free(postgres);
    if (opened)
        return EXIT_OK;
    database_close(&source->db);
    return command_fail(EXIT_FAILED, "%s", source->db.error.message);
}

int source_close(struct source *source, int status) {
    database_close(&source->db);
    return source->db.failed ? command_fail(EXIT_FAILED, "%s", source->db.error.message) : status;
}

bool output_flush(struct buf *text) {
    bool whole = !text->failed;
    if (whole)
        fwrite(buf_span(text).at, 1, text->len, stdout);
    else
        command_fail(EXIT_FAILED, "the output does not fit in memory; ask for less");
    buf_clear(text);
    return whole;
}
