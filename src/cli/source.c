#include "cli/source.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/buf.h"
#include "base/clock.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/moment.h"
#include "config/config.h"

static bool parse_time(const char *flag, const char *text, int64_t now_us, int64_t *unix_us,
                       struct error *error) {
    return !text || moment_parse(span_of(text), now_us, unix_us) ||
           FAIL(error,
                "--%s \"%.80s\": expected a time such as 2026-03-01, 2026-03-01T09:00 or "
                "2026-03-01T09:00:00Z, or a duration ago such as 2h",
                flag, text);
}

static bool choose_period(struct source *source, int64_t default_length_us, struct error *error) {
    int64_t now_us = clock_unix_us(), since_ms = 0;
    struct period period = ALL_TIME;
    if (source->since && (source->from || source->to))
        return FAIL(error, "give --since, or --from and --to, but not both");
    if (source->since && !units_parse_duration(span_of(source->since), &since_ms))
        return FAIL(error,
                    "--since \"%.80s\": expected a duration with a unit, such as 15m, 1h or 7d",
                    source->since);
    if (!parse_time("from", source->from, now_us, &period.from_us, error) ||
        !parse_time("to", source->to, now_us, &period.to_us, error))
        return false;
    if (source->from && source->to && period.from_us >= period.to_us)
        return FAIL(error, "--from must be earlier than --to");
    if (source->since)
        period.from_us = now_us - since_ms * 1000;
    else if (!source->from && default_length_us != NONE)
        period.from_us = (source->to ? period.to_us : now_us) - default_length_us;
    source->period.from_us = MIN(MAX(period.from_us, 0), END_OF_TIME_US);
    source->period.to_us = MIN(MAX(period.to_us, 0), END_OF_TIME_US);
    return true;
}

int source_open(struct source *source, int64_t default_length_us) {
    struct error error;
    if (!moment_use_zone(source->zone ? source->zone : "UTC", &error) ||
        !choose_period(source, default_length_us, &error))
        return command_fail(EXIT_USAGE, "%s", error.message);
    struct config_flags flags = {
        .file = source->file, .data_dir = source->data_dir, .workers = NONE};
    char *data_dir = config_find_data_dir(&flags, &error);
    if (!data_dir)
        return command_fail(EXIT_USAGE, "%s", error.message);
    bool opened = database_open_to_read(&source->db, data_dir);
    free(data_dir);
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
