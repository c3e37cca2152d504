#include "features/diagnose/why_sample.h"

#include <math.h>
#include <stdlib.h>

#include "core/trace/aggregate.h"
#include "core/trace/request_id.h"
#include "lib/base/memory.h"
#include "services/store/traces.h"

enum { SLICES = 720, SLICE_KEPT_MAX = 64 };

/* A period with more calls than `whole` is cut into slices, and the start of each is read. Once a
 * slice has given its `first` calls, only workflows with fewer than `rare` in it add more. */
struct allowance {
    size_t whole, first, rare, read;
};
/* The baseline only gives means, while the window must show short incidents too. */
static const struct allowance of_baseline = {10000, 12, 3, 48}, of_window = {20000, 24, 4, 128};

uint16_t why_sample_known(const struct why_sample *sample, struct span name) {
    const struct map_node *node = map_find(&sample->by_name, name);
    return node ? (uint16_t)(node - sample->names) : 0;
}

uint16_t why_sample_label(struct why_sample *sample, struct span name) {
    uint16_t known = why_sample_known(sample, name);
    if (known || name.len == 0 || sample->name_count == WHY_NAMES_MAX ||
        !(name = arena_copy(sample->memory, name)).at)
        return known;
    map_add(&sample->by_name, &sample->names[sample->name_count], name);
    return (uint16_t)sample->name_count++;
}

struct why_call *why_calls_add(struct why_calls *calls, int64_t at_us, struct database *db) {
    struct why_call *items =
        memory_grow(calls->items, &calls->capacity, calls->count + 1, SIZE_MAX, sizeof *items);
    if (!items) {
        database_fail(db, DATABASE_NO_MEMORY);
        return NULL;
    }
    calls->items = items;
    struct why_call *call = &calls->items[calls->count++];
    *call = (struct why_call){
        .at_us = at_us, .weight = 1, .system_head = NONE, .system_tail = NONE, .side = NONE};
    for (size_t i = 0; i < M_COUNT; i++)
        call->measures[i] = NAN;
    return call;
}

/* One workflow's part in a slice. */
struct share {
    uint16_t workflow;
    size_t kept;
    int64_t closed_us; /* when its first call was passed over, or 0 */
};

struct reading {
    struct why_sample *sample;
    struct database *db;
    const struct allowance *allowance;
    int64_t end_us; /* just after the period's last call */
    struct period slice;
    size_t read;
    size_t first, first_refusal; /* where the slice's begin in the sample */
    int64_t stopped_us;          /* at the first call that was not read, or 0 */
    size_t refusals_left;
    int64_t refusals_closed_us; /* at the first that was passed over, or 0 */
    size_t share_count;
    struct share shares[SLICE_KEPT_MAX];
};

static bool keep(struct reading *reading, const struct record *record) {
    struct why_call *call =
        why_calls_add(&reading->sample->calls, request_id_unix_us(record->trace.id), reading->db);
    if (!call)
        return false;
    why_measure_call(reading->sample, record, call);
    call->id = record->trace.id;
    call->is_replayed = record->trace.replayed;
    return true;
}

static bool keep_refusal(struct reading *reading, const struct trace *trace) {
    struct why_sample *sample = reading->sample;
    int64_t at_us = request_id_unix_us(trace->id);
    if (!aggregate_is_refusal(trace) || at_us < sample->window_from_us ||
        reading->refusals_closed_us)
        return true;
    if (reading->refusals_left-- == 0) {
        reading->refusals_closed_us = at_us;
        return true;
    }
    struct why_call *call = why_calls_add(&sample->refusals, at_us, reading->db);
    if (!call)
        return false;
    call->id = trace->id;
    call->is_refusal = true;
    call->labels[L_WORKFLOW] = why_sample_label(sample, trace->workflow);
    call->labels[L_TENANT] = why_sample_label(sample, trace->tenant);
    call->labels[L_TIER] = why_sample_label(sample, trace->tier);
    call->labels[L_DETAIL] = why_sample_label(sample, trace->error_code);
    return true;
}

static bool read_whole(void *context, const struct record *record) {
    return record->trace.excluded_from_slo ? keep_refusal(context, &record->trace)
                                           : keep(context, record);
}

static struct share *share_of(struct reading *reading, uint16_t workflow) {
    for (size_t i = 0; i < reading->share_count; i++)
        if (reading->shares[i].workflow == workflow)
            return &reading->shares[i];
    reading->shares[reading->share_count] = (struct share){.workflow = workflow};
    return &reading->shares[reading->share_count++];
}

/* It stands for the whole slice, of which its like were kept until `end_us`, or 0 for all. */
static void weigh(struct why_call *call, struct period slice, int64_t end_us) {
    if (end_us)
        call->weight = fmaxf(
            (float)(slice.to_us - slice.from_us) / (float)MAX(end_us - slice.from_us, 1000), 1);
}

static void weigh_slice(struct reading *reading) {
    struct why_sample *sample = reading->sample;
    struct period slice = {reading->slice.from_us, MIN(reading->slice.to_us, reading->end_us)};
    for (size_t i = reading->first; i < sample->calls.count; i++) {
        struct why_call *call = &sample->calls.items[i];
        int64_t closed_us = share_of(reading, call->labels[L_WORKFLOW])->closed_us;
        weigh(call, slice, closed_us ? closed_us : reading->stopped_us);
    }
    for (size_t i = reading->first_refusal; i < sample->refusals.count; i++)
        weigh(&sample->refusals.items[i], slice,
              reading->refusals_closed_us ? reading->refusals_closed_us : reading->stopped_us);
}

static void begin_slice(struct reading *reading, struct period slice) {
    struct why_sample *sample = reading->sample;
    *reading = (struct reading){sample,
                                reading->db,
                                reading->allowance,
                                reading->end_us,
                                slice,
                                .first = sample->calls.count,
                                .first_refusal = sample->refusals.count,
                                .refusals_left = reading->allowance->first};
}

static void move_to_slice(struct reading *reading, int64_t at_us) {
    int64_t length_us = reading->slice.to_us - reading->slice.from_us;
    int64_t from_us = at_us - (at_us - reading->slice.from_us) % length_us;
    weigh_slice(reading);
    begin_slice(reading, (struct period){from_us, from_us + length_us});
}

static bool read_slice(void *context, const struct record *record) {
    struct reading *reading = context;
    int64_t at_us = request_id_unix_us(record->trace.id);
    if (at_us >= reading->slice.to_us)
        move_to_slice(reading, at_us);
    size_t kept = reading->sample->calls.count - reading->first;
    if (reading->read++ >= reading->allowance->read || kept == SLICE_KEPT_MAX) {
        reading->stopped_us = reading->stopped_us ? reading->stopped_us : at_us;
        return true;
    }
    if (record->trace.excluded_from_slo)
        return keep_refusal(reading, &record->trace);
    struct share *share =
        share_of(reading, why_sample_label(reading->sample, record->trace.workflow));
    if (kept < reading->allowance->first || share->kept < reading->allowance->rare) {
        share->kept++;
        return keep(reading, record);
    }
    if (!share->closed_us)
        share->closed_us = at_us;
    return true;
}

static bool note_time(void *context, const struct record *record) {
    *(int64_t *)context = request_id_unix_us(record->trace.id);
    return false;
}

static void take_period(struct why_sample *sample, struct database *db, struct period period,
                        const struct allowance *allowance) {
    struct reading reading = {sample, db, allowance, .refusals_left = allowance->whole};
    if (!traces_exceed(db, period, allowance->whole)) {
        traces_scan(db, period, OLDEST_FIRST, read_whole, &reading);
        return;
    }
    sample->thinned = true;
    int64_t first_us = period.from_us, last_us = period.from_us;
    traces_scan(db, period, OLDEST_FIRST, note_time, &first_us);
    traces_scan(db, period, NEWEST_FIRST, note_time, &last_us);
    int64_t slice_us = (last_us - first_us) / SLICES + 1;
    sample->slice_us = MAX(sample->slice_us, slice_us);
    reading.end_us = last_us + 1;
    begin_slice(&reading, (struct period){first_us, first_us + slice_us});
    traces_sample(db, (struct period){first_us, reading.end_us}, slice_us, allowance->read + 1,
                  read_slice, &reading);
    weigh_slice(&reading);
}

struct why_sample *why_sample_take(struct database *db, struct period baseline,
                                   struct period window, struct arena *memory) {
    struct why_sample *sample = calloc(1, sizeof *sample);
    if (!sample)
        return NULL;
    sample->memory = memory;
    sample->window_from_us = window.from_us;
    sample->name_count = 1;
    take_period(sample, db, baseline, &of_baseline);
    take_period(sample, db, window, &of_window);
    why_join_engines(sample, db);
    why_take_runs(sample, db, baseline);
    why_take_runs(sample, db, window);
    return sample;
}

void why_sample_free(struct why_sample *sample) {
    if (!sample)
        return;
    map_free(&sample->by_name);
    free(sample->calls.items);
    free(sample->runs.items);
    free(sample->refusals.items);
    free(sample);
}
