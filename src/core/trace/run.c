#include "core/trace/run.h"

#include <math.h>

#include "core/trace/request_id.h"
#include "core/trace/wire.h"

const char *const run_time_names[RUN_TIME_COUNT] = {
    "end_to_end", "first_visible", "model",      "approval",    "queue",
    "retrieval",  "tool",          "validation", "persistence", "other"};

/* A member's tag is its place in its table, from 1: add at the end only. */
struct slot {
    enum { NUMBER, REAL, BYTES } type;
    size_t offset;
};

#define SLOT(owner, member)                                                                        \
    {                                                                                              \
        _Generic(((owner *)0)->member, int64_t                                                     \
                 : NUMBER, double                                                                  \
                 : REAL, struct span                                                               \
                 : BYTES),                                                                         \
            offsetof(owner, member)                                                                \
    }
#define OWNER(member) SLOT(struct run_owner, member)
#define PART(member) SLOT(struct run_part, member)
#define RUN(member) SLOT(struct run_summary, member)

static const struct slot owner_slots[] = {
    OWNER(workflow),     OWNER(tier),      OWNER(user),         OWNER(target_ms),
    OWNER(max_total_ms), OWNER(max_calls), OWNER(max_repeats),  OWNER(max_tool_failures),
    OWNER(idle_ms),      OWNER(wraps_up),  OWNER(max_cost_usd), OWNER(error_budget)};

static const struct slot part_slots[] = {
    PART(kind),          PART(flags),          PART(id),
    PART(start_us),      PART(duration_us),    PART(name),
    PART(owner),         PART(cost_usd),       PART(time),
    PART(status),        PART(app_us),         PART(prepare_us),
    PART(queue_us),      PART(model_us),       PART(tool),
    PART(exchanges),     PART(limit),          PART(first_visible_us),
    PART(end_to_end_us), PART(parts_before),   PART(first_call),
    PART(keys),          PART(asked),          PART(asked_tool),
    PART(trace_id),      PART(parent_span_id), PART(anchor),
    PART(parent)};

static const struct slot summary_slots[] = {
    RUN(id),           RUN(tenant),     RUN(workflow),    RUN(tier),           RUN(user),
    RUN(model),        RUN(limit),      RUN(flags),       RUN(status),         RUN(start_us),
    RUN(end_us),       RUN(closes_us),  RUN(calls),       RUN(unpriced_calls), RUN(last_call),
    RUN(success),      RUN(verdict),    RUN(own_verdict), RUN(target_ms),      RUN(cost_usd),
    RUN(error_budget), RUN(time_us[0]), RUN(time_us[1]),  RUN(time_us[2]),     RUN(time_us[3]),
    RUN(time_us[4]),   RUN(time_us[5]), RUN(time_us[6]),  RUN(time_us[7]),     RUN(time_us[8]),
    RUN(time_us[9])};
_Static_assert(RUN_TIME_COUNT == 10, "each time has its slot");

static void encode(const struct slot *slots, size_t count, const void *from, struct buf *out) {
    for (size_t i = 0; i < count; i++) {
        const void *member = (const char *)from + slots[i].offset;
        const int64_t *number = member;
        const double *real = member;
        const struct span *bytes = member;
        if (slots[i].type == NUMBER && *number != NONE)
            wire_add_number(out, i + 1, (uint64_t)*number);
        else if (slots[i].type == REAL && isfinite(*real))
            wire_add_real(out, i + 1, *real);
        else if (slots[i].type == BYTES && bytes->at)
            wire_add_bytes(out, i + 1, *bytes);
    }
}

static void clear(const struct slot *slot, void *member) {
    if (slot->type == NUMBER)
        *(int64_t *)member = NONE;
    else if (slot->type == REAL)
        *(double *)member = NAN;
    else
        *(struct span *)member = SPAN_NONE;
}

static bool take(const struct slot *slot, const struct wire_value *value, void *member) {
    if (slot->type == REAL)
        return wire_to_real(value, member);
    if (slot->type == NUMBER)
        *(int64_t *)member = (int64_t)value->number;
    else
        *(struct span *)member = value->bytes;
    return (slot->type == BYTES) == (value->bytes.at != NULL);
}

static bool decode(const struct slot *slots, size_t count, void *into, struct span bytes) {
    for (size_t i = 0; i < count; i++)
        clear(&slots[i], (char *)into + slots[i].offset);
    while (bytes.len) {
        struct wire_value value;
        if (!wire_take(&bytes, &value))
            return false;
        const struct slot *slot = value.tag - 1 < count ? &slots[value.tag - 1] : NULL;
        if (slot && !take(slot, &value, (char *)into + slot->offset))
            return false;
    }
    return true;
}

void run_owner_encode(const struct run_owner *owner, struct buf *out) {
    encode(owner_slots, COUNT(owner_slots), owner, out);
}

void run_part_encode(const struct run_part *part, struct buf *out) {
    encode(part_slots, COUNT(part_slots), part, out);
}

void run_summary_encode(const struct run_summary *run, struct buf *out) {
    encode(summary_slots, COUNT(summary_slots), run, out);
}

bool run_owner_decode(struct run_owner *owner, struct span bytes) {
    return decode(owner_slots, COUNT(owner_slots), owner, bytes);
}

bool run_part_decode(struct run_part *part, struct span bytes) {
    return decode(part_slots, COUNT(part_slots), part, bytes);
}

bool run_summary_decode(struct run_summary *run, struct span bytes) {
    return decode(summary_slots, COUNT(summary_slots), run, bytes);
}

struct run_part run_part_new(enum run_part_kind kind) {
    struct run_part part;
    run_part_decode(&part, SPAN_NONE);
    part.kind = kind;
    part.flags = 0;
    part.id = request_id_next();
    part.start_us = request_id_unix_us(part.id);
    return part;
}

void run_part_set_times(struct run_part *call, const int64_t stage_us[STAGE_COUNT]) {
    call->prepare_us = MAX(stage_us[STAGE_RECEIVE], 0) + MAX(stage_us[STAGE_PREPARE], 0);
    call->queue_us = stage_us[STAGE_QUEUE];
    call->duration_us = 0;
    for (int stage = STAGE_RECEIVE; stage < STAGE_COUNT; stage++) {
        call->duration_us += MAX(stage_us[stage], 0);
        if (stage >= STAGE_RETRY && stage <= STAGE_MODEL && stage_us[stage] != NONE)
            call->model_us = MAX(call->model_us, 0) + stage_us[stage];
    }
}

void run_labels(const struct run_summary *run, struct trace *labels) {
    trace_init(labels);
    labels->run = run->id;
    labels->tenant = run->tenant;
    labels->workflow = run->workflow;
    labels->tier = run->tier;
    labels->user = run->user;
    labels->model = run->model;
    labels->run_limit = run->limit;
    labels->status = (enum call_status)run->status;
    labels->verdict = (enum verdict)run->verdict;
}
