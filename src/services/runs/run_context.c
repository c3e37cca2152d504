#include "services/runs/run_context.h"

#include "lib/base/lock.h"

static struct {
    pthread_mutex_t lock;
    const struct config *config;
    run_listener *listener;
    void *context;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

void run_context_configure(const struct config *config) {
    HOLD_LOCK(&process.lock);
    const struct config *before = process.config;
    process.config = config ? config_hold(config) : NULL;
    config_release(before);
}

const struct config *run_context_hold_config(void) {
    HOLD_LOCK(&process.lock);
    return process.config ? config_hold(process.config) : NULL;
}

void run_context_listen(run_listener *listener, void *context) {
    HOLD_LOCK(&process.lock);
    process.listener = listener;
    process.context = context;
}

enum run_audience run_context_audience(void) {
    HOLD_LOCK(&process.lock);
    if (!process.config || !process.config->export.otlp.origin)
        return AUDIENCE_NONE;
    return process.listener ? AUDIENCE_PRESENT : AUDIENCE_AWAITED;
}

static bool announce(void *db, int64_t row, const struct run_summary *run) {
    struct run_log log = {0};
    runs_load(db, row, &log);
    HOLD_LOCK(&process.lock);
    if (process.listener && !((struct database *)db)->failed)
        process.listener(process.context, process.config, run, &log);
    run_log_free(&log);
    return false;
}

void run_context_announce(struct database *db, int64_t row) {
    runs_fetch(db, row, announce, db);
}
