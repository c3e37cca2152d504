#include <math.h>
#include <stdlib.h>

#include "core/trace/run_log.h"

/* A client that hangs up at the finish reason can be back before its last call has ended. */
enum { OVERLAP_US = 50000 };
/* A span starts soon after a parent that it repeats. */
enum { NEARBY_STEPS = 32 };

static int by_start(const void *a, const void *b) {
    const struct run_step *left = a, *right = b;
    if (left->start_us != right->start_us)
        return left->start_us < right->start_us ? -1 : 1;
    int64_t left_id = left->part ? left->part->id : 0, right_id = right->part ? right->part->id : 0;
    return (left_id > right_id) - (left_id < right_id);
}

/* From an answer that asked for a tool to the next turn of the conversation, or the finish. */
static struct run_step gap_after(const struct run_step *asking, const struct run_step *end,
                                 int64_t finished_us) {
    struct run_step gap = {.time = TIME_TOOL, .start_us = asking->end_us, .end_us = finished_us};
    for (const struct run_step *next = asking + 1; next < end; next++) {
        if (next->time == TIME_MODEL && !run_part_is(next->part, PART_EMBEDS) &&
            next->start_us >= gap.start_us - OVERLAP_US) {
            gap.end_us = next->start_us;
            gap.name = next->part->tool;
            break;
        }
    }
    return gap;
}

/* NONE without a finish, or with one that came long after the run was left. */
static int64_t finished_us(const struct run_log *log, const struct run_steps *steps) {
    const struct run_part *finish = run_log_find(log, RUN_FINISH_ID);
    int64_t last_us = run_log_start_us(log);
    for (size_t i = 0; i < log->count; i++)
        if (log->entries[i].part.kind == RUN_PART_MARK)
            last_us = MAX(last_us, log->entries[i].part.start_us);
    for (size_t i = 0; i < steps->count; i++)
        last_us = MAX(last_us, steps->all[i].end_us);
    bool is_timely = finish && finish->start_us <= last_us + run_log_owner(log).idle_ms * 1000;
    return is_timely ? finish->start_us : NONE;
}

static void infer_tool_time(const struct run_log *log, struct run_steps *steps) {
    const struct run_step *end = steps->all + steps->count;
    int64_t finish_us = finished_us(log, steps);
    for (const struct run_step *step = steps->all; step < end; step++) {
        if (!run_part_is(step->part, PART_ASKED_FOR_TOOL))
            continue;
        struct run_step gap = gap_after(step, end, finish_us);
        if (gap.end_us > gap.start_us)
            steps->all[steps->count++] = gap;
    }
    qsort(steps->all, steps->count, sizeof *steps->all, by_start);
}

/* Two instrumentations of one tool, or a retriever and its store, give a span inside its like. */
static bool repeats_its_parent(const struct run_steps *steps, size_t at) {
    const struct run_step *step = &steps->all[at];
    size_t end = step->part->parent == NONE ? 0 : MIN(at + NEARBY_STEPS, steps->count);
    for (size_t i = at - MIN(at, (size_t)NEARBY_STEPS); i < end; i++) {
        const struct run_step *outer = &steps->all[i];
        if (i != at && outer->part->id == step->part->parent)
            return outer->time == step->time &&
                   (step->time != TIME_TOOL || span_equal(outer->name, step->name));
    }
    return false;
}

static void drop_repeats(struct run_steps *steps) {
    struct run_step *kept = steps->all + steps->count; /* where inferred ones go later */
    size_t count = 0;
    for (size_t i = 0; i < steps->count; i++)
        if (!repeats_its_parent(steps, i))
            kept[count++] = steps->all[i];
    memcpy(steps->all, kept, count * sizeof *kept);
    steps->count = count;
}

bool run_log_steps(const struct run_log *log, struct run_steps *steps) {
    *steps = (struct run_steps){.all = calloc(2 * log->count + 1, sizeof *steps->all)};
    if (!steps->all)
        return false;
    bool has_tool_span = false;
    for (size_t i = 0; i < log->count; i++) {
        const struct run_part *part = &log->entries[i].part;
        if (part->kind != RUN_PART_CALL && part->kind != RUN_PART_SPAN)
            continue;
        bool is_known = part->time >= TIME_APPROVAL && part->time < RUN_TIME_COUNT;
        enum run_time time = is_known ? (enum run_time)part->time : TIME_OTHER;
        has_tool_span |= time == TIME_TOOL;
        steps->all[steps->count++] = (struct run_step){
            part, part->name, part->kind == RUN_PART_CALL ? TIME_MODEL : time, part->start_us,
            run_part_is(part, PART_OPEN) ? part->start_us : run_part_end_us(part)};
    }
    qsort(steps->all, steps->count, sizeof *steps->all, by_start);
    drop_repeats(steps);
    if (!has_tool_span)
        infer_tool_time(log, steps);
    return true;
}

/* The wall clock that some stretches cover, which come in order of their starts. */
struct cover {
    int64_t total_us, until_us;
    bool is_seen;
};

static void cover(struct cover *covered, const struct run_step *stretch) {
    covered->is_seen = true;
    covered->total_us += MAX(stretch->end_us - MAX(stretch->start_us, covered->until_us), 0);
    covered->until_us = MAX(covered->until_us, stretch->end_us);
}

static void add_stretch(struct run_steps *stretches, enum run_time time, int64_t start_us,
                        int64_t length_us) {
    if (length_us != NONE)
        stretches->all[stretches->count++] =
            (struct run_step){.time = time, .start_us = start_us, .end_us = start_us + length_us};
}

static bool add_times(const struct run_steps *steps, struct run_summary *run) {
    struct run_steps stretches = {.all = calloc(2 * steps->count + 1, sizeof *steps->all)};
    if (!stretches.all)
        return false;
    struct cover covered[RUN_TIME_COUNT] = {0}, spans = {0}, spans_and_gaps = {0};
    for (const struct run_step *step = steps->all; step < steps->all + steps->count; step++) {
        const struct run_part *part = step->part;
        if (part && run_part_is(part, PART_OPEN))
            continue;
        if (part && step->time == TIME_MODEL) {
            int64_t queued_us = part->start_us + MAX(part->prepare_us, 0);
            add_stretch(&stretches, TIME_QUEUE, queued_us, part->queue_us);
            add_stretch(&stretches, TIME_MODEL, queued_us + MAX(part->queue_us, 0), part->model_us);
            continue;
        }
        stretches.all[stretches.count++] = *step;
        cover(&spans_and_gaps, step);
        if (part)
            cover(&spans, step);
        else
            run->flags |= RUN_TOOL_INFERRED;
    }
    qsort(stretches.all, stretches.count, sizeof *stretches.all, by_start);
    for (size_t i = 0; i < stretches.count; i++)
        cover(&covered[stretches.all[i].time], &stretches.all[i]);
    if (run_has(run, RUN_TOOL_INFERRED)) /* what the app accounted for is no guess */
        covered[TIME_TOOL].total_us = spans_and_gaps.total_us - spans.total_us;
    for (int time = 0; time < RUN_TIME_COUNT; time++)
        run->time_us[time] = covered[time].is_seen ? covered[time].total_us : NONE;
    free(stretches.all);
    return true;
}

static void add_verdicts(const struct run_log *log, struct run_summary *run) {
    for (size_t i = 0; i < log->count; i++) {
        const struct run_part *part = &log->entries[i].part;
        if (part->kind != RUN_PART_VERDICT)
            continue;
        enum verdict verdict = run_part_is(part, PART_FAILED) ? VERDICT_WRONG : VERDICT_CORRECT;
        if (part->id == run_verdict_id(0))
            run->own_verdict = verdict;
        else if (run->verdict != VERDICT_WRONG)
            run->verdict = verdict;
    }
    run->verdict = run->own_verdict == VERDICT_UNSET ? run->verdict : run->own_verdict;
}

static void add_call(const struct run_part *call, struct run_summary *run) {
    bool is_refused = run_part_is(call, PART_REFUSED);
    run->calls += !is_refused;
    run->unpriced_calls += run_part_is(call, PART_UNPRICED);
    run->flags |= run_part_is(call, PART_WRAPS_UP) ? RUN_WRAPPED_UP : 0;
    run->limit = call->limit.at ? call->limit : run->limit;
    run->model = call->name.at ? call->name : run->model;
    if (!run_part_is(call, PART_OPEN) && (!is_refused || run->last_call == NONE))
        run->last_call = call->id;
}

/* Returns the last call, or NULL. */
static const struct run_part *add_steps(const struct run_steps *steps, int64_t now_us,
                                        struct run_summary *run, bool *is_busy) {
    const struct run_part *last = NULL;
    for (const struct run_step *step = steps->all; step < steps->all + steps->count; step++) {
        const struct run_part *part = step->part;
        if (!part)
            continue;
        bool is_open = run_part_is(part, PART_OPEN);
        *is_busy |= is_open && run_part_end_us(part) > now_us;
        run->end_us = MAX(run->end_us, step->end_us);
        if (!is_open && isfinite(part->cost_usd))
            run->cost_usd = part->cost_usd + (isnan(run->cost_usd) ? 0 : run->cost_usd);
        if (step->time == TIME_MODEL)
            add_call(last = part, run);
    }
    return last;
}

/* Without a finish, its last call has to tell. */
static void guess_outcome(const struct run_part *last, bool is_busy, struct run_summary *run) {
    bool has_ended = last && !run_part_is(last, PART_OPEN);
    if (has_ended && !run_part_is(last, PART_FAILED))
        run->flags |= RUN_SUCCEEDED;
    if (!last || (run_part_is(last, PART_EXCLUDED_FROM_SLO) && !last->limit.at))
        run->flags |= RUN_EXCLUDED_FROM_SLO;
    if (has_ended && !is_busy && !run_part_is(last, PART_ASKED_FOR_TOOL | PART_EMBEDS))
        run->flags |= RUN_AT_REST;
    bool is_known = has_ended && last->status >= 0 && last->status < CALL_STATUS_COUNT;
    run->status = is_known ? last->status : CALL_CANCELLED;
}

static void take_outcome(const struct run_part *finish, bool is_whole, struct run_summary *run) {
    run->success = !run_part_is(finish, PART_FAILED);
    run->status = run->success ? CALL_OK : CALL_ERROR;
    run->flags |= (run->success ? RUN_SUCCEEDED : 0) | (is_whole ? RUN_AT_REST : 0);
    run->time_us[TIME_FIRST_VISIBLE] = finish->first_visible_us;
    if (finish->end_to_end_us != NONE)
        run->time_us[TIME_END_TO_END] = finish->end_to_end_us;
}

bool run_log_summarize(const struct run_log *log, int64_t now_us, struct run_summary *run) {
    struct run_owner owner = run_log_owner(log);
    struct run_steps steps;
    if (!run_log_steps(log, &steps))
        return false;
    run_summary_decode(run, SPAN_NONE);
    run->workflow = owner.workflow;
    run->tier = owner.tier;
    run->user = owner.user;
    run->target_ms = owner.target_ms;
    run->error_budget = owner.error_budget;
    run->flags = log->count >= RUN_PARTS_MAX ? RUN_FULL : 0;
    run->calls = run->unpriced_calls = 0;
    run->start_us = run_log_start_us(log);
    run->end_us = MAX(run->start_us, finished_us(log, &steps));
    run->closes_us = run_log_closes_us(log);

    bool is_busy = false, has_times = add_times(&steps, run);
    const struct run_part *last = add_steps(&steps, now_us, run, &is_busy);
    const struct run_part *finish = run_log_find(log, RUN_FINISH_ID);
    run->time_us[TIME_END_TO_END] = run->end_us - run->start_us;
    if (finish)
        take_outcome(finish, !is_busy && (int64_t)log->count > finish->parts_before, run);
    else
        guess_outcome(last, is_busy, run);
    if (!finish && steps.count == 0)
        run->flags |= RUN_EMPTY;
    if (run_has(run, RUN_WRAPPED_UP) && run->status == CALL_OK)
        run->status = CALL_TRUNCATED;
    if (run_has(run, RUN_SUCCEEDED) && !run_has(run, RUN_WRAPPED_UP) &&
        (owner.target_ms == NONE || run->time_us[TIME_END_TO_END] <= owner.target_ms * 1000))
        run->flags |= RUN_WITHIN_BUDGET;
    add_verdicts(log, run);
    free(steps.all);
    return has_times;
}
