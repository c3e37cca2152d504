#include "core/policy/budget/run_limits.h"

#include <math.h>
#include <stdlib.h>

const char *const run_limit_names[RUN_LIMIT_COUNT] = {"max_total_ms", "max_calls", "max_cost_usd",
                                                      "max_repeats", "max_tool_failures"};

/* What the other parts mean for one call. */
struct run_totals {
    struct span workflow; /* whose parts count; absent for all */
    int64_t calls, repeats;
    int64_t approval_us, held_until_us;
    double spent_usd, held_usd;
    const struct run_part *wrap_up;
};

bool run_has_limits(const struct run_owner *owner) {
    return owner->max_total_ms != NONE || owner->max_calls != NONE || owner->max_repeats != NONE ||
           owner->max_tool_failures != NONE || !isnan(owner->max_cost_usd);
}

static int64_t occurrences(struct span hashes, const char *hash) {
    int64_t count = 0;
    for (; hashes.len >= RUN_HASH_BYTES; hashes = span_after(hashes, RUN_HASH_BYTES))
        count += memcmp(hashes.at, hash, RUN_HASH_BYTES) == 0;
    return count;
}

static bool is_in(const struct run_entry *entry, struct span workflow) {
    return !workflow.at || span_equal(entry->workflow, workflow);
}

/* Counts this call too. One that failed is not counted, since the app has to send it again. */
static int64_t most_repeats(const struct run_log *log, const struct run_part *own,
                            struct span workflow) {
    int64_t most = 0;
    for (size_t at = 0; at + RUN_HASH_BYTES <= own->exchanges.len; at += RUN_HASH_BYTES) {
        int64_t count = 1;
        for (size_t i = 0; &log->entries[i].part != own; i++) {
            const struct run_part *part = &log->entries[i].part;
            count += !run_part_is(part, PART_FAILED) && is_in(&log->entries[i], workflow) &&
                     occurrences(part->exchanges, own->exchanges.at + at) > 0;
        }
        most = MAX(most, count);
    }
    return most;
}

static void add_earlier_call(struct run_totals *s, const struct run_entry *entry,
                             const struct run_ask *ask) {
    const struct run_part *part = &entry->part;
    if (run_part_is(part, PART_REFUSED))
        return;
    s->calls++;
    if (run_part_is(part, PART_WRAPS_UP) &&
        (s->workflow.at || !run_part_is(part, PART_MET_OWN_LIMIT)))
        s->wrap_up = part;
    if (run_part_is(part, PART_OPEN) && part->cost_usd > 0 && run_part_end_us(part) > ask->now_us &&
        (entry->is_own || !ask->is_cut_off)) {
        s->held_usd += part->cost_usd;
        s->held_until_us = MIN(s->held_until_us, run_part_end_us(part));
    }
}

static struct run_totals totals_of(const struct run_log *log, const struct run_part *own,
                                   const struct run_ask *ask, struct span workflow) {
    struct run_totals s = {.workflow = workflow,
                           .repeats = most_repeats(log, own, workflow),
                           .held_until_us = INT64_MAX};
    bool is_earlier = true;
    int64_t approved_until_us = 0;
    for (const struct run_entry *entry = log->entries; entry < log->entries + log->count; entry++) {
        const struct run_part *part = &entry->part;
        is_earlier &= part != own;
        if (!run_part_is(part, PART_OPEN) && part->cost_usd > 0 && is_in(entry, workflow))
            s.spent_usd += part->cost_usd;
        if (is_earlier && part->kind == RUN_PART_CALL && is_in(entry, workflow))
            add_earlier_call(&s, entry, ask);
        if (part->kind == RUN_PART_SPAN && part->time == TIME_APPROVAL) {
            int64_t end_us = MIN(run_part_end_us(part), ask->now_us);
            s.approval_us += MAX(end_us - MAX(part->start_us, approved_until_us), 0);
            approved_until_us = MAX(approved_until_us, end_us);
        }
    }
    return s;
}

static struct run_ruling stop(struct run_ruling ruling, enum run_limit limit, double used,
                              double allowed, bool wraps_up) {
    ruling.verdict = wraps_up ? RUN_WRAP_UP : RUN_REFUSE;
    ruling.limit = limit;
    ruling.used = used;
    ruling.allowed = allowed;
    return ruling;
}

static struct run_ruling judge_cost(struct run_ruling ruling, const struct run_totals *s,
                                    const struct run_part *own, const struct run_ask *ask,
                                    double limit_usd, bool may_wrap_up) {
    double free_usd = limit_usd - s->spent_usd - s->held_usd;
    if (free_usd < ask->needed_usd && s->held_usd > 0) {
        ruling.verdict = RUN_WAIT;
        ruling.wait_until_us = tighter_limit(s->held_until_us, ruling.deadline_us);
    } else if (free_usd < ask->least_usd || free_usd <= 0) {
        return stop(ruling, RUN_LIMIT_COST, s->spent_usd, limit_usd, may_wrap_up);
    }
    ruling.granted_usd = fmin(free_usd, own->cost_usd);
    return ruling;
}

static struct run_ruling judge_in(const struct run_log *log, const struct run_ask *ask,
                                  struct span workflow) {
    struct run_owner owner = run_log_settings(log, workflow);
    struct run_ruling ruling = {.verdict = RUN_GO,
                                .workflow = owner.workflow,
                                .is_own_limit = workflow.at != NULL,
                                .deadline_us = NONE,
                                .max_total_ms = owner.max_total_ms,
                                .timed_by = owner.workflow,
                                .granted_usd = NAN};
    if (!run_has_limits(&owner))
        return ruling;
    const struct run_part *own = run_log_find(log, ask->id);
    if (!own) /* what cannot be logged cannot be held to a limit */
        return log->count < RUN_PARTS_MAX
                   ? ruling
                   : stop(ruling, RUN_LIMIT_COUNT, (double)log->count, RUN_PARTS_MAX, false);
    struct run_totals s = totals_of(log, own, ask, workflow);
    if (owner.max_total_ms != NONE) {
        int64_t zero_us = run_log_start_us(log) + s.approval_us;
        ruling.deadline_us = zero_us + owner.max_total_ms * 1000;
        if (ask->now_us >= ruling.deadline_us)
            return stop(ruling, RUN_LIMIT_TIME, (double)(ask->now_us - zero_us) / 1000,
                        (double)owner.max_total_ms, false);
    }
    if (s.wrap_up) {
        ruling.has_wrapped_up = true;
        int limit = span_index(s.wrap_up->limit, run_limit_names, RUN_LIMIT_COUNT);
        return stop(ruling, limit == NONE ? RUN_LIMIT_CALLS : (enum run_limit)limit, NAN, NAN,
                    false);
    }
    /* Of calls that come at once, only the first one past a limit may wrap up. */
    bool may_wrap_up = owner.wraps_up == 1 && !run_part_is(own, PART_EMBEDS);
    if (owner.max_calls != NONE && s.calls >= owner.max_calls)
        return stop(ruling, RUN_LIMIT_CALLS, (double)s.calls, (double)owner.max_calls,
                    may_wrap_up && s.calls == owner.max_calls);
    if (owner.max_repeats != NONE && s.repeats > owner.max_repeats)
        return stop(ruling, RUN_LIMIT_REPEATS, (double)s.repeats, (double)owner.max_repeats,
                    may_wrap_up && s.repeats == owner.max_repeats + 1);
    return isnan(owner.max_cost_usd)
               ? ruling
               : judge_cost(ruling, &s, own, ask, owner.max_cost_usd, may_wrap_up);
}

struct run_ruling run_judge(const struct run_log *log, const struct run_ask *ask) {
    static const int weight[] = {[RUN_GO] = 0, [RUN_WRAP_UP] = 1, [RUN_WAIT] = 2, [RUN_REFUSE] = 3};
    struct run_ruling whole = judge_in(log, ask, SPAN_NONE);
    if (!ask->workflow.at || span_equal(ask->workflow, whole.workflow))
        return whole;
    struct run_ruling own = judge_in(log, ask, ask->workflow);
    struct run_ruling ruling = weight[own.verdict] > weight[whole.verdict] ? own : whole;
    const struct run_ruling *sooner =
        tighter_limit(whole.deadline_us, own.deadline_us) == whole.deadline_us ? &whole : &own;
    ruling.deadline_us = sooner->deadline_us;
    ruling.max_total_ms = sooner->max_total_ms;
    ruling.timed_by = sooner->timed_by;
    ruling.granted_usd = fmin(whole.granted_usd, own.granted_usd);
    return ruling;
}

static bool is_tool_failure(const struct run_part *part) {
    return part->kind == RUN_PART_SPAN && part->time == TIME_TOOL && run_part_is(part, PART_FAILED);
}

struct failure {
    int64_t id;
    const struct run_part *part;
};

static int by_id(const void *a, const void *b) {
    const struct failure *left = a, *right = b;
    return COMPARE(left->id, right->id);
}

/* The failed tools among an app's spans, by id. Returns their number. */
static size_t list_joined(const struct run_log *log, struct failure all[RUN_PARTS_MAX]) {
    size_t count = 0;
    for (size_t i = 0; i < log->count && count < RUN_PARTS_MAX; i++) {
        const struct run_part *part = &log->entries[i].part;
        if (is_tool_failure(part) && run_part_is(part, PART_JOINED))
            all[count++] = (struct failure){part->id, part};
    }
    qsort(all, count, sizeof *all, by_id);
    return count;
}

/* Two instrumentations of one tool report its failure in two spans, one inside the other. */
static bool is_repeat(const struct run_part *part, const struct failure *joined, size_t count) {
    const struct failure *outer =
        bsearch(&(struct failure){.id = part->parent}, joined, count, sizeof *joined, by_id);
    return outer && outer->part != part && span_equal(outer->part->name, part->name);
}

size_t run_withdrawn_tools(const struct run_log *log, struct span workflow,
                           struct span names[RUN_WITHDRAWN_MAX]) {
    int64_t most = tighter_limit(run_log_owner(log).max_tool_failures,
                                 run_log_settings(log, workflow).max_tool_failures);
    if (most == NONE)
        return 0;
    /* Names past these go uncounted, which keeps the work small however many spans there are. */
    struct {
        struct span name;
        int64_t failures;
    } tools[4 * RUN_WITHDRAWN_MAX];
    struct failure joined[RUN_PARTS_MAX];
    size_t known = 0, count = 0, joined_count = list_joined(log, joined);
    for (size_t i = 0; i < log->count && count < RUN_WITHDRAWN_MAX; i++) {
        const struct run_part *part = &log->entries[i].part;
        if (!is_tool_failure(part) || is_repeat(part, joined, joined_count))
            continue;
        size_t at = 0;
        while (at < known && !span_equal(tools[at].name, part->name))
            at++;
        if (at == COUNT(tools))
            continue;
        if (at == known) {
            tools[known].name = part->name;
            tools[known++].failures = 0;
        }
        if (++tools[at].failures == MAX(most, 1))
            names[count++] = part->name;
    }
    return count;
}
