#include <ctype.h>
#include <math.h>

#include "call/attempts/preempt.h"
#include "call/call.h"
#include "services/quota/spend_flusher.h"

bool record_open(struct attempt *attempt) {
    const struct call *call = attempt->call;
    struct records *records = OWN(call, records);
    size_t count = records->count;
    if (count == TRACE_ATTEMPTS_MAX)
        return false;
    if ((count & (count - 1)) == 0) { /* the list is full at 0, 1, 2, 4... */
        struct attempt_record *grown = arena_array(call->arena, MAX(2 * count, 1), sizeof *grown);
        if (!grown)
            return false;
        records->at = count ? memcpy(grown, records->at, count * sizeof *grown) : grown;
    }
    const struct target *target = &attempt->target;
    records->subrequests += !target->candidate;
    records->at[attempt->record = records->count++] = (struct attempt_record){
        target->model, target->replica, target->reason, .started_at = attempt->started_at};
    return true;
}

void record_note_rates(const struct attempt *attempt, const struct reported_rates *rates) {
    for (int unit = 0; unit < RATE_UNIT_COUNT; unit++)
        attempt->call->records.at[attempt->record].rate_limits[unit] =
            MAX(rates->per_minute[unit], 0);
}

/* The provider goes on with a background response, even if pacer hangs up. */
static struct span open_response_id(const struct attempt *attempt) {
    const struct reply *reply = &attempt->reply;
    bool is_open = attempt->call->quota.is_background && attempt->api == API_RESPONSES &&
                   reply->usage.input <= 0 && reply->usage.output <= 0;
    for (size_t i = 0; is_open && i < reply->id.len; i++) /* it goes into a URL */
        is_open = isalnum((unsigned char)reply->id.at[i]) || strchr("_-=", reply->id.at[i]);
    return is_open ? reply->id : SPAN_NONE;
}

static bool takes_over(const struct attempt_record *record) {
    return record->reason == REASON_CONTINUE || record->reason == REASON_RESTART;
}

/* Whether the engine had already computed the prompt, for an attempt that was preempted. */
static bool follows_work(const struct call *call, const struct attempt_record *record) {
    for (; record > call->records.at && takes_over(record); record--)
        if (!record[-1].was_unstarted)
            return true;
    return false;
}

static void note_waste(struct attempt_record *record, const struct attempt *attempt) {
    record->was_unstarted = attempt->was_unstarted;
    bool computes_again = !record->was_unstarted && follows_work(attempt->call, record);
    bool loses_output = attempt->outcome == OUTCOME_PREEMPTED && !preempt_can_continue(attempt);
    if (!computes_again && !loses_output)
        return;
    struct usage work = attempt_work(attempt);
    int64_t carried = attempt->partial ? attempt->partial->carried : 0;
    record->wasted_input = computes_again ? MAX(work.input - MAX(work.cached, 0), 0) : 0;
    record->wasted_output = loses_output ? carried + MAX(work.output, 0) : 0;
}

void record_close(const struct attempt *attempt) {
    struct attempt_record *record = &attempt->call->records.at[attempt->record];
    bool is_open = attempt->outcome == OUTCOME_OPEN;
    record->outcome = is_open ? "lost" : attempt_outcome_name(attempt);
    record->content_at = attempt->content_at;
    record->ended_at = is_open ? clock_now() : attempt->ended_at;
    record->retry_after_ms = attempt->error.retry_after_ms;
    record->http_status = attempt->http_status;
    record->usage = attempt_usage(attempt);
    record->cost = attempt_cost(attempt);
    record->open_id = open_response_id(attempt);
    note_waste(record, attempt);
}

void record_defer_bill(const struct attempt *attempt) {
    struct attempt_record *record = &attempt->call->records.at[attempt->record];
    record->usage = USAGE_UNKNOWN;
    record->cost = (struct cost){isnan(attempt->model->price.input) ? NAN : 0, false};
}

double record_wasted_usd(const struct call *call, const struct attempt_record *record) {
    return record->wasted_input || record->wasted_output
               ? call_cost_estimate(call, record->model, record->wasted_input,
                                    record->wasted_output)
               : 0;
}

void records_book_waste(const struct call *call) {
    for (size_t i = 0; i < call->records.count; i++) {
        const struct attempt_record *record = &call->records.at[i];
        if (!record->wasted_input && !record->wasted_output)
            continue;
        struct ledger_entry entry = {quota_time_now().day, .owed_to = SCOPE_BIT(SCOPE_BILL)};
        entry.labels[BY_WORKFLOW] = call->caller.workflow_name;
        entry.labels[BY_MODEL] = call_model_name(call, record->model);
        entry.unbounded = (call->config->any_workflow ? LABEL_BIT(BY_WORKFLOW) : 0) |
                          (record->model->name ? 0 : LABEL_BIT(BY_MODEL));
        entry.figures[USED_INPUT] = record->wasted_input;
        entry.figures[USED_OUTPUT] = record->wasted_output;
        entry.figures[USED_NANOS] = quota_nanos(record_wasted_usd(call, record));
        ledger_record(call->state->commons->ledger, call->worker->shard, &entry);
    }
}

double records_spent_usd(const struct call *call) {
    double spent = 0;
    for (size_t i = 0; i < call->records.count; i++)
        spent += call->records.at[i].cost.usd;
    return spent;
}

void record_fill_entry(struct ledger_entry *entry, const struct usage *usage, struct cost cost) {
    int64_t *figures = entry->figures;
    bool did_work = usage->input != NONE;
    figures[USED_ATTEMPTS] = 1;
    figures[USED_INPUT] = MAX(usage->input, 0);
    figures[USED_CACHED] = MAX(usage->cached, 0);
    figures[USED_OUTPUT] = MAX(usage->output, 0);
    figures[USED_NANOS] = quota_nanos(cost.usd);
    figures[UNPRICED_ATTEMPTS] = did_work && isnan(cost.usd);
    if (did_work && (usage->estimated || (cost.estimated && !isnan(cost.usd))))
        ledger_entry_mark_estimated(entry);
    if (!usage->estimated) /* only a price was in doubt */
        figures[ESTIMATED_INPUT] = figures[ESTIMATED_OUTPUT] = 0;
}
