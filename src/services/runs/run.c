#include <stdlib.h>

#include "services/runs/runs.h"

/* Long enough for its last part to have reached the database. */
#define LINGER_US INT64_C(60000000)

static void wake_watches(struct run *run) {
    LIST_EACH(link, &run->watches) {
        struct run_watch *watch = CONTAINER_OF(link, struct run_watch, link);
        if (!watch->is_sent)
            loop_send(watch->loop, &watch->task);
        watch->is_sent = true;
    }
}

/* A run that its app has not named ends with an answer that asks for nothing. The table then
 * forgets it before any that is under way. */
static bool concludes(const struct run_part *part) {
    return part->first_call != NONE &&
           !run_part_is(part, PART_OPEN | PART_ASKED_FOR_TOOL | PART_FAILED);
}

enum run_taking run_take(struct run *run, struct span part, enum run_source source) {
    struct run_entry *entry;
    int64_t since_us = run->log.since_us;
    enum run_taking taking = run_log_take(&run->log, part, &entry);
    if (taking != RUN_TAKEN && taking != RUN_KNOWN)
        return taking;
    if (source == FROM_THIS_NODE)
        entry->is_own = true;
    else
        entry->is_shared |= span_equal(entry->bytes, part);
    if (taking == RUN_KNOWN)
        return taking;
    if (run->log.since_us != since_us)
        run->first_status = run->status_count;
    run->closes_us = concludes(&entry->part) ? 0 : run_log_closes_us(&run->log);
    run->kept_until_us = MAX(run_log_settles_us(&run->log), clock_unix_us()) + LINGER_US;
    wake_watches(run);
    return taking;
}

void run_take_status(struct run *run, struct span part) {
    struct run_part status;
    if (!run_part_decode(&status, part) || !status.name.len || status.start_us <= run->log.since_us)
        return;
    if (!run->statuses && !(run->statuses = calloc(RUN_STATUSES_KEPT, sizeof *run->statuses)))
        return;
    struct run_status *oldest = &run->statuses[run->status_count % RUN_STATUSES_KEPT];
    bool is_known = status.id < oldest->id;
    for (size_t i = 0; i < RUN_STATUSES_KEPT; i++)
        is_known |= run->statuses[i].id == status.id;
    char *message =
        is_known ? NULL : strndup(status.name.at, MIN(status.name.len, (size_t)RUN_MESSAGE_MAX));
    if (!message)
        return;
    free(oldest->message);
    *oldest = (struct run_status){status.id, message};
    run->status_count++;
    wake_watches(run);
}

const char *run_next_status(const struct run *run, int64_t *seen) {
    *seen = MAX(*seen, MAX(run->status_count - RUN_STATUSES_KEPT, run->first_status));
    return *seen < run->status_count ? run->statuses[(*seen)++ % RUN_STATUSES_KEPT].message : NULL;
}

void run_adopt(struct run *run, struct run_log *log) {
    if (run->log.count)
        return;
    run_log_free(&run->log);
    run->log = *log;
    *log = (struct run_log){0};
    for (size_t i = 0; i < run->log.count; i++)
        run->log.entries[i].is_shared = true;
}

void run_take_joined(struct run *run, const struct run_log *log) {
    const struct run_part *first = run_log_first_call(&run->log);
    size_t count = first && run_log_find(log, first->id) ? log->count : 0;
    for (size_t i = 0; i < count; i++)
        if (run_part_is(&log->entries[i].part, PART_JOINED))
            run_take(run, log->entries[i].bytes, FROM_THE_CLUSTER);
}

size_t run_size(const struct run *run) {
    size_t bytes = sizeof *run + run->tenant.len + run->id.len + run->log.bytes;
    for (size_t i = 0; run->statuses && i < RUN_STATUSES_KEPT; i++)
        bytes += sizeof run->statuses[i] + span_of(run->statuses[i].message).len;
    return bytes;
}

void run_destroy(struct run *run) {
    for (size_t i = 0; run->statuses && i < RUN_STATUSES_KEPT; i++)
        free(run->statuses[i].message);
    free(run->statuses);
    run_log_free(&run->log);
    pthread_mutex_destroy(&run->lock);
    free(run);
}
