/* Finds the configurations that were in force. */
#include <stdlib.h>

#include "core/config/outline.h"
#include "core/config/wildcard.h"
#include "features/whatif/history.h"
#include "services/store/configurations.h"

enum { EPOCHS_AROUND = 4 };

static bool add_epoch(struct history *history, int64_t since_us, struct span text) {
    json_t *outline = json_loadb(text.at, text.len, 0, NULL);
    struct config *config = outline ? outline_load(outline, &history->unknown)
                                    : FAIL_NULL(&history->unknown, "it is damaged");
    struct source **sources = config ? calloc(config->model_count + 1, sizeof(void *)) : NULL;
    if (sources) {
        history->epochs[history->epoch_count++] =
            (struct epoch){since_us, outline, config, sources, false};
        return true;
    }
    if (config)
        database_fail(history->db, DATABASE_NO_MEMORY);
    config_release(config);
    json_decref(outline);
    return false;
}

/* A few from before and after the period are kept too, for the models that it does not show. */
static bool take_stored(void *context, int64_t since_us, struct span text) {
    struct history *history = context;
    size_t count = history->epoch_count;
    if (since_us >= history->period.to_us && count >= EPOCHS_AROUND)
        return true;
    if (count >= EPOCHS_AROUND &&
        history->epochs[count - EPOCHS_AROUND].since_us <= history->period.from_us)
        return false;
    return add_epoch(history, since_us, text) && history->epoch_count + 1 < EPOCHS_MAX;
}

void history_find_epochs(struct history *history, const struct config *was) {
    configurations_scan(history->db, END_OF_TIME_US, take_stored, history);
    if (was && !history_epoch(history, history->period.from_us))
        add_epoch(history, 0, span_of(was->outline));
}

struct epoch *history_epoch(struct history *history, int64_t unix_us) {
    for (size_t i = 0; i < history->epoch_count; i++)
        if (history->epochs[i].since_us <= unix_us)
            return &history->epochs[i];
    return NULL;
}

const struct model *history_model(const struct config *config, struct span name) {
    const struct model *model = config_model(config, name);
    return model ? model : wildcard_find(config, name);
}
