#include "features/telemetry/export.h"

#include <inttypes.h>
#include <stdlib.h>

#include "lib/base/log.h"

void exporter_note(struct exporter *exporter, const char *failure) {
    if (failure && log_is_due(&exporter->failure_logged_at)) {
        log_line(LOG_WARNING, "export.%s: %s", exporter->name, failure);
        exporter->is_failing = true;
    } else if (!failure && exporter->is_failing) {
        log_line(LOG_INFO, "export.%s: traces are going out again", exporter->name);
        exporter->is_failing = false;
    }
}

static void log_drops(struct exporter *exporter, bool last_chance) {
    int64_t dropped = exporter->queue->dropped;
    if (dropped == exporter->drops_logged ||
        !(last_chance || log_is_due(&exporter->drops_logged_at)))
        return;
    log_line(LOG_WARNING, "export.%s: %" PRId64 " traces were dropped (%" PRId64 " in all)",
             exporter->name, dropped - exporter->drops_logged, dropped);
    exporter->drops_logged = dropped;
}

static void take_config(struct exporter *exporter) {
    const struct config *offered = atomic_exchange(&exporter->offered, NULL);
    if (offered) {
        config_release(exporter->next);
        exporter->next = offered;
    }
    const struct exporter_kind *kind = exporter->kind;
    if (!exporter->next || (kind->holds_back && kind->holds_back(exporter, exporter->next)))
        return;
    kind->reset(exporter);
    config_release(exporter->config);
    exporter->config = exporter->next;
    exporter->next = NULL;
}

static void run(struct task *task) {
    struct exporter *exporter = CONTAINER_OF(task, struct exporter, task);
    struct loop *loop = exporter->background.loop;
    /* Read first: no trace is added after it is set. */
    int64_t asked_at = exporter->background.stop_asked_at;
    int64_t end = asked_at ? asked_at + EXPORT_DRAIN_NS : NEVER;
    take_config(exporter);
    int64_t next = exporter->config ? exporter->kind->advance(exporter) : 0, now = clock_now();
    if (asked_at && (next == 0 || now >= end)) {
        exporter->kind->reset(exporter);
        export_queue_abandon(exporter->queue);
        log_drops(exporter, true);
        config_release(exporter->config);
        exporter->config = NULL;
        timer_stop(loop, &exporter->timer);
        background_loop_finish(&exporter->background);
        return;
    }
    log_drops(exporter, false);
    timer_wake_by(loop, &exporter->timer, MIN(next ? next : now + EXPORT_EVERY_NS, end));
}

static bool is_named(const struct config *config, enum export_queue_kind queue) {
    return queue == EXPORT_QUEUE_JSONL ? config->export.jsonl != NULL
                                       : config->export.otlp.origin != NULL;
}

static void exporter_free(struct exporter *exporter) {
    if (!exporter)
        return;
    background_loop_free(&exporter->background);
    config_release(exporter->offered);
    config_release(exporter->next);
    free(exporter);
}

static struct exporter *exporter_new(const struct exporter_kind *kind, struct monitor *monitor,
                                     enum export_queue_kind queue, struct error *error) {
    struct exporter *exporter = calloc(1, kind->size);
    if (!exporter) {
        error_format(error, "out of memory");
        return NULL;
    }
    *exporter = (struct exporter){.kind = kind,
                                  .name = export_queue_names[queue],
                                  .queue = &monitor->export_queues[queue],
                                  .task.run = run,
                                  .timer.wake = &exporter->task};
    if (background_loop_start(&exporter->background, kind->thread_name, &exporter->task, error))
        return exporter;
    exporter_free(exporter);
    return NULL;
}

bool exports_prepare(struct exports *exports, struct monitor *monitor, const struct config *config,
                     struct error *error) {
    static const struct exporter_kind *const kinds[EXPORT_QUEUE_COUNT] = {
        [EXPORT_QUEUE_JSONL] = &jsonl_exporter, [EXPORT_QUEUE_OTLP] = &otlp_exporter};
    for (enum export_queue_kind i = 0; i < EXPORT_QUEUE_COUNT; i++) {
        if (!is_named(config, i))
            continue;
        if (kinds[i]->check && !kinds[i]->check(config, error))
            return false;
        if (!exports->exporters[i] &&
            !(exports->exporters[i] = exporter_new(kinds[i], monitor, i, error)))
            return false;
    }
    return true;
}

void exports_configure(struct exports *exports, const struct config *config) {
    for (enum export_queue_kind i = 0; i < EXPORT_QUEUE_COUNT; i++) {
        if (!is_named(config, i))
            continue;
        struct exporter *exporter = exports->exporters[i];
        config_release(atomic_exchange(&exporter->offered, config_hold(config)));
        background_loop_call(&exporter->background);
        if (exporter->kind->take_run)
            run_context_listen(exporter->kind->take_run, exporter->queue);
    }
}

void exports_stop(struct exports *exports) {
    run_context_listen(NULL, NULL);
    for (size_t i = 0; i < EXPORT_QUEUE_COUNT; i++)
        if (exports->exporters[i])
            background_loop_ask_to_stop(&exports->exporters[i]->background);
    for (size_t i = 0; i < EXPORT_QUEUE_COUNT; i++)
        exporter_free(exports->exporters[i]);
    *exports = (struct exports){0};
}
