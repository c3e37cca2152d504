#include "app/cli/source.h"

#include "core/config/config.h"
#include "lib/base/moment.h"
#include "lib/db/directory.h"
#include "services/store/period.h"

void source_open(struct source *source, int64_t default_length_us) {
    struct error error;
    struct period_words words = {source->since, source->from, source->to, "--"};
    struct config_flags flags = {source->file, .data_dir = source->data_dir};
    struct config *config;
    if (!moment_use_zone(source->zone ? source->zone : "UTC", &error) ||
        !period_choose(&words, default_length_us, &source->period, &error) ||
        !(config = config_load_location(&flags, &error)))
        command_refuse("%s", error.message);
    struct location at = {config->data_dir, config->cluster.postgres};
    const struct layout *layout = source->layout ? source->layout : &traces_layout;
    bool opened = database_open(&source->db, &at, layout, DATABASE_READ);
    if (!opened && !config->cluster.postgres && !directory_has(at.data_dir, layout->file) &&
        directory_has(at.data_dir, DATABASE_FILE))
        error_format(&source->db.error,
                     "%s is from an older pacer: \"pacer serve\" brings it up to date",
                     at.data_dir);
    config_release(config);
    source->out = buf_with_limit(GIB);
    if (!opened) {
        database_close(&source->db);
        command_exit(command_fail(EXIT_FAILED, "%s", source->db.error.message));
    }
}

int source_close(struct source *source, int status) {
    database_close(&source->db);
    if (!source->db.failed)
        return command_output(&source->out, status);
    buf_free(&source->out);
    return command_fail(EXIT_FAILED, "%s", source->db.error.message);
}
