#include "core/trace/run_log.h"

#include <stdlib.h>

#include "core/trace/request_id.h"
#include "lib/base/memory.h"

/* For a run that no workflow has claimed. */
enum { USUAL_IDLE_MS = 5 * 60 * 1000 };

/* A finish or a verdict is about the run, and neither starts one nor takes time in it. */
static bool is_work(const struct run_part *part) {
    return part->kind <= RUN_PART_SPAN;
}

bool run_part_starts_anew(const struct run_part *part, int64_t closes_us) {
    return is_work(part) &&
           part->start_us > closes_us + (part->kind == RUN_PART_SPAN ? RUN_GRACE_US : 0);
}

static struct run_entry *find(const struct run_log *log, int64_t id) {
    for (size_t i = log->count; i-- > 0;)
        if (log->entries[i].part.id == id)
            return &log->entries[i];
    return NULL;
}

const struct run_part *run_log_find(const struct run_log *log, int64_t id) {
    const struct run_entry *entry = find(log, id);
    return entry ? &entry->part : NULL;
}

static bool fill(struct run_log *log, struct run_entry *entry, struct span bytes) {
    char *copy = memory_noted(malloc(bytes.len + 1));
    struct run_entry filled = {.bytes = {copy, bytes.len}};
    if (!copy || !run_part_decode(&filled.part,
                                  (struct span){memcpy(copy, bytes.at, bytes.len), bytes.len})) {
        free(copy);
        return false;
    }
    struct run_owner owner;
    run_owner_decode(&owner, filled.part.owner);
    filled.workflow = owner.workflow;
    log->bytes += bytes.len - entry->bytes.len;
    free((void *)entry->bytes.at);
    *entry = filled;
    return true;
}

bool run_log_append(struct run_log *log, struct span bytes) {
    if (log->count == log->capacity) {
        size_t capacity = MAX(2 * log->capacity, (size_t)2);
        struct run_entry *grown = memory_noted(realloc(log->entries, capacity * sizeof *grown));
        if (!grown)
            return false;
        log->bytes += (capacity - log->capacity) * sizeof *grown;
        log->entries = grown;
        log->capacity = capacity;
    }
    log->entries[log->count] = (struct run_entry){0};
    if (!fill(log, &log->entries[log->count], bytes))
        return false;
    log->count++;
    return true;
}

static bool replaces(const struct run_part *part, const struct run_part *old) {
    if (part->kind == RUN_PART_VERDICT)
        return part->flags != old->flags;
    return run_part_is(old, PART_OPEN) && !run_part_is(part, PART_OPEN);
}

enum run_taking run_log_take(struct run_log *log, struct span bytes, struct run_entry **entry) {
    struct run_part part;
    if (bytes.len > RUN_RECORD_MAX || !run_part_decode(&part, bytes) || part.start_us <= 0)
        return RUN_NO_ROOM;
    if (part.start_us <= log->since_us || (log->count == 0 && !is_work(&part)))
        return RUN_ELSEWHERE;
    if (part.kind == RUN_PART_VERDICT && part.id != run_verdict_id(0) &&
        !find(log, run_verdict_id(part.id)))
        return RUN_ELSEWHERE;
    if ((*entry = find(log, part.id))) {
        if (!replaces(&part, &(*entry)->part))
            return RUN_KNOWN;
        return fill(log, *entry, bytes) ? RUN_TAKEN : RUN_NO_ROOM;
    }
    int64_t closes_us = run_log_closes_us(log);
    bool is_too_late = log->count && run_part_starts_anew(&part, closes_us);
    if (run_part_is(&part, PART_JOINED) && (is_too_late || log->count == 0))
        return RUN_ELSEWHERE;
    if (is_too_late) {
        run_log_free(log);
        log->since_us = closes_us;
    }
    size_t most = is_work(&part) ? RUN_PARTS_MAX : 2 * RUN_PARTS_MAX;
    if ((log->count >= most && part.kind != RUN_PART_FINISH) || !run_log_append(log, bytes))
        return RUN_NO_ROOM;
    *entry = &log->entries[log->count - 1];
    return RUN_TAKEN;
}

void run_log_free(struct run_log *log) {
    for (size_t i = 0; i < log->count; i++)
        free((void *)log->entries[i].bytes.at);
    free(log->entries);
    *log = (struct run_log){0};
}

static const struct run_entry *first_in(const struct run_log *log, struct span workflow) {
    const struct run_entry *first = NULL;
    for (size_t i = 0; i < log->count; i++) {
        const struct run_entry *entry = &log->entries[i];
        if (entry->part.owner.len && (!first || entry->part.id < first->part.id) &&
            (!workflow.at || span_equal(entry->workflow, workflow)))
            first = entry;
    }
    return first;
}

struct span run_log_workflow(const struct run_log *log) {
    const struct run_entry *first = first_in(log, SPAN_NONE);
    return first ? first->workflow : SPAN_NONE;
}

struct run_owner run_log_owner(const struct run_log *log) {
    return run_log_settings(log, SPAN_NONE);
}

struct run_owner run_log_settings(const struct run_log *log, struct span workflow) {
    const struct run_entry *first = first_in(log, workflow);
    struct run_owner owner;
    run_owner_decode(&owner, first ? first->part.owner : SPAN_NONE);
    owner.workflow = owner.workflow.at ? owner.workflow : SPAN("default");
    owner.idle_ms = owner.idle_ms == NONE ? USUAL_IDLE_MS : owner.idle_ms;
    return owner;
}

const struct run_part *run_log_first_call(const struct run_log *log) {
    for (size_t i = 0; i < log->count; i++)
        if (log->entries[i].part.kind == RUN_PART_CALL)
            return &log->entries[i].part;
    return NULL;
}

int64_t run_log_anchor(const struct run_log *log) {
    const struct run_part *first = run_log_first_call(log);
    return !first ? NONE : first->anchor == NONE ? first->id : first->anchor;
}

bool run_log_is_traced(const struct run_log *log) {
    for (size_t i = 0; i < log->count; i++)
        if (log->entries[i].part.trace_id.len)
            return true;
    return false;
}

int64_t run_log_start_us(const struct run_log *log) {
    int64_t start_us = log->count ? INT64_MAX : 0;
    for (size_t i = 0; i < log->count; i++) {
        const struct run_part *part = &log->entries[i].part;
        start_us = MIN(start_us, part->start_us - MAX(part->app_us, 0));
    }
    return start_us;
}

int64_t run_log_closes_us(const struct run_log *log) {
    int64_t last_us = run_log_start_us(log);
    for (size_t i = 0; i < log->count; i++) {
        const struct run_part *part = &log->entries[i].part;
        if (part->kind == RUN_PART_FINISH)
            return part->start_us;
        if (is_work(part))
            last_us = MAX(last_us, MAX(run_part_end_us(part), request_id_unix_us(part->id)));
    }
    return last_us + run_log_owner(log).idle_ms * 1000;
}

int64_t run_log_settles_us(const struct run_log *log) {
    int64_t settles_us = run_log_closes_us(log);
    const struct run_part *finish = run_log_find(log, RUN_FINISH_ID);
    if (!finish)
        return settles_us;
    /* Another node's parts may be held up, as by an outage of the database. */
    bool lacks_parts = (int64_t)log->count <= finish->parts_before;
    settles_us += lacks_parts ? MAX(run_log_owner(log).idle_ms * 1000, RUN_GRACE_US) : RUN_GRACE_US;
    for (size_t i = 0; i < log->count; i++)
        if (run_part_is(&log->entries[i].part, PART_OPEN))
            settles_us = MAX(settles_us, run_part_end_us(&log->entries[i].part));
    return settles_us;
}
