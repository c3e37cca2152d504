#include <ctype.h>
#include <math.h>

#include "call/call.h"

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

/* The provider goes on with a background response, even if pacer hangs up. */
static struct span open_response_id(const struct attempt *attempt) {
    const struct reply *reply = &attempt->reply;
    bool is_open = attempt->call->quota.is_background && attempt->api == API_RESPONSES &&
                   reply->usage.input <= 0 && reply->usage.output <= 0;
    for (size_t i = 0; is_open && i < reply->id.len; i++) /* it goes into a URL */
        is_open = isalnum((unsigned char)reply->id.at[i]) || strchr("_-=", reply->id.at[i]);
    return is_open ? reply->id : SPAN_NONE;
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
