#include "call/stages/run.h"

#include <inttypes.h>
#include <math.h>

#include "call/item.h"
#include "call/response/deliver.h"
#include "call/stages/run_infer.h"
#include "call/write_barrier.h"
#include "core/policy/budget/run_limits.h"
#include "lib/base/text.h"
#include "services/runs/run_trace.h"

/* A call that waits for money looks again this often, in case Valkey has gone down meanwhile. */
#define LOOK_AGAIN_US INT64_C(1000000)

enum entry_stage {
    ENTRY_INFER, /* which run it is in */
    ENTRY_READ,  /* what the other nodes have logged, where its own part depends on that */
    ENTRY_LOGGED,
};

struct run_call {
    enum entry_stage stage;
    struct run_inference inference; /* zeroed if it names its run */
    struct tool_answer answer;
    const struct call *call;
    struct task task;
    struct run_link link;
    struct run_part part;
    struct run_ask ask;
    struct run_ruling ruling;
    int64_t idle_ms; /* the run's */
    int64_t statuses_seen;
    int64_t give_up_at; /* on Valkey */
    bool is_judged, reads_answer, has_ended;
};

static struct call_run *own(const struct call *call) {
    return OWN(call, run);
}

static void pass_statuses_on(struct run_call *r) {
    struct run *run = r->link.run;
    char message[RUN_MESSAGE_MAX + 1];
    for (;;) {
        run_lock(run);
        struct span next = span_of(run_next_status(run, &r->statuses_seen));
        if (next.at)
            memcpy(message, next.at, next.len + 1);
        run_unlock(run);
        if (!next.at)
            return;
        deliver_app_status(r->call, message);
    }
}

static void wake(struct task *task) {
    struct run_call *r = CONTAINER_OF(task, struct run_call, task);
    if (!r->is_judged)
        loop_post(r->call->worker->loop, r->call->task);
    else if (!r->has_ended)
        pass_statuses_on(r);
}

static bool has_limits(const struct run_budget *run) {
    return run->max_total_ms != NONE || run->max_calls != NONE || run->max_repeats != NONE ||
           run->max_tool_failures != NONE || !isnan(run->max_cost_usd);
}

/* A job's item is no user's action, and may wait for hours. */
static bool applies(const struct call *call) {
    return call->caller.run.at || (has_limits(&call->caller.workflow->run) && !call->http->origin &&
                                   api_has_conversation(call->api));
}

static void note_asked(struct tool_answer *answer, const struct tool_exchange *asked) {
    struct run_call *r = CONTAINER_OF(answer, struct run_call, answer);
    run_request_add_asked(r->call, asked, &r->part);
}

static bool begin(const struct call *call, int64_t now) {
    struct run_call *r = arena_alloc(call->arena, sizeof *r);
    if (!r)
        return false;
    int64_t first_byte_at = call->http->first_byte_at;
    r->call = call;
    r->task.run = wake;
    r->part = run_part_new(RUN_PART_CALL);
    r->part.id = r->ask.id = call->id;
    r->part.flags = PART_OPEN | (call->caller.trace_sampled ? PART_SAMPLED : 0);
    r->part.trace_id = call->caller.trace_id;
    r->part.parent_span_id = call->caller.parent_span_id;
    r->part.start_us = clock_unix_us() - (now - first_byte_at) / NS_PER_US;
    r->part.app_us = (first_byte_at - call->start_time) / NS_PER_US;
    r->give_up_at = stage_valkey_deadline(call, now);
    tool_answer_init(&r->answer, call->api);
    r->answer.visit = note_asked;
    own(call)->open = r;
    own(call)->id = call->caller.run;
    if (!call->run.id.at)
        run_infer_start(&r->inference, call);
    return true;
}

static bool may_be_barred(const struct call *call) {
    return call->caller.key && call->caller.key->workflow_count && !call->run.open->inference.call;
}

static bool open_run(const struct call *call) {
    struct run_call *r = call->run.open;
    if (r->inference.call) {
        own(call)->id = run_infer_decide(&r->inference);
        r->part.first_call = r->inference.first_call;
    }
    if (call->arena->failed ||
        !run_link_open(&r->link, &call->worker->runs, call->caller.tenant, call->run.id, &r->task))
        return call_lack_memory(call);
    r->stage = ENTRY_READ;
    if (call->worker->valkey && (may_be_barred(call) || run_request_needs_log(call)))
        run_link_exchange(&r->link);
    return true;
}

static bool is_barred(const struct call *call) {
    struct run *run = call->run.open->link.run;
    run_lock(run);
    bool is_barred = !run_part_starts_anew(&call->run.open->part, run_log_closes_us(&run->log)) &&
                     !run_key_allows(call->config, call->caller.key, run_log_workflow(&run->log));
    run_unlock(run);
    return is_barred;
}

static bool log_call(const struct call *call) {
    struct run_call *r = call->run.open;
    run_link_stop_waiting(&r->link);
    if (may_be_barred(call) && is_barred(call))
        return call_fail(call, CODE_NOT_FOUND,
                         "There is no run \"%.*s\" in the workflows of this key. Use another id.",
                         SPAN_ARG(call->run.id));
    run_request_describe(call, r->link.run, &r->part, &r->ask);
    if (call->http->origin)
        r->part.duration_us += ITEM_QUEUE_TIMEOUT_MS * INT64_C(1000);
    if (call->arena->failed)
        return call_lack_memory(call);
    r->stage = ENTRY_LOGGED;
    run_link_queue(&r->link, &r->part);
    run_link_exchange(&r->link);
    return true;
}

static void refuse(const struct call *call) {
    const struct run_call *r = call->run.open;
    const struct run_ruling *ruling = &r->ruling;
    struct error past;
    if (ruling->limit == RUN_LIMIT_COUNT) {
        call_fail(call, CODE_RUN_BUDGET_EXCEEDED,
                  "The run \"%.*s\" has %d calls and spans, the most that a run with limits can "
                  "have. Start a new run.",
                  SPAN_ARG(call->run.id), RUN_PARTS_MAX);
        return;
    }
    if (ruling->has_wrapped_up)
        error_format(&past, "has had its last call, to wrap up after reaching");
    else if (ruling->limit == RUN_LIMIT_TIME)
        error_format(&past, "has taken %.0f ms, which is past", ruling->used);
    else if (ruling->limit == RUN_LIMIT_CALLS)
        error_format(&past, "has made %.0f calls, which reaches", ruling->used);
    else if (ruling->limit == RUN_LIMIT_REPEATS)
        error_format(&past, "has had the same tool call and result %.0f times, which is over",
                     ruling->used);
    else
        error_format(&past, "has cost $%.6f, which leaves no room for this call within",
                     ruling->used);
    struct error allowed = {""};
    if (!ruling->has_wrapped_up)
        error_format(&allowed, " (%s%.10g)", ruling->limit == RUN_LIMIT_COST ? "$" : "",
                     ruling->allowed);
    call_fail(
        call, CODE_RUN_BUDGET_EXCEEDED,
        "The run \"%.*s\" %s run.%s%s of the workflow \"%.*s\". Stop the loop, or raise the limit.",
        SPAN_ARG(call->run.id), past.message, run_limit_names[ruling->limit], allowed.message,
        SPAN_ARG(ruling->workflow));
}

/* Returns the number of withdrawn tools, whose names are put in the call's arena. */
static size_t judge(const struct call *call, struct span withdrawn[RUN_WITHDRAWN_MAX]) {
    struct run_call *r = call->run.open;
    struct run *run = r->link.run;
    r->ask.now_us = clock_unix_us();
    r->ask.is_cut_off = call->worker->valkey && !valkey_is_up(call->worker->valkey);
    size_t count = 0;
    run_lock(run);
    r->ruling = run_judge(&run->log, &r->ask);
    if (r->ruling.verdict != RUN_WAIT) {
        struct run_owner owner = run_log_owner(&run->log);
        r->ruling.workflow = arena_copy(call->arena, r->ruling.workflow);
        r->ruling.timed_by = arena_copy(call->arena, r->ruling.timed_by);
        r->idle_ms = owner.idle_ms;
        r->reads_answer = r->inference.call ||
                          (call->api == API_RESPONSES &&
                           (run_has_limits(&owner) || has_limits(&call->caller.workflow->run)));
        r->statuses_seen = run->status_count;
        count = run_withdrawn_tools(&run->log, call->caller.workflow_name, withdrawn);
    }
    for (size_t i = 0; i < count; i++)
        withdrawn[i] = arena_copy(call->arena, withdrawn[i]);
    run_unlock(run);
    return count;
}

static bool obey(const struct call *call, const struct span *withdrawn, size_t count) {
    struct run_call *r = call->run.open;
    const struct run_ruling *ruling = &r->ruling;
    r->is_judged = true;
    if (r->part.trace_id.at)
        run_trace_add_call(&call->worker->runs, r->link.run, &r->part);
    if (ruling->verdict != RUN_GO)
        own(call)->limit = span_of(
            run_limit_names[ruling->limit == RUN_LIMIT_COUNT ? RUN_LIMIT_CALLS : ruling->limit]);
    if (ruling->verdict == RUN_REFUSE) {
        refuse(call);
        return false;
    }
    if (ruling->deadline_us != NONE)
        own(call)->left_ms = MAX(ruling->deadline_us - r->part.start_us + r->part.app_us, 0) / 1000;
    own(call)->granted_usd = ruling->granted_usd;
    call_budget_limit(call, call->budget->max_total_ms);
    if (call->caller.wants_status && call->request.facts.stream)
        run_link_listen(&r->link);
    if ((own(call)->wraps_up = ruling->verdict == RUN_WRAP_UP))
        return run_request_wrap_up(call, r->link.run);
    bool insists = false,
         goes_on = count == 0 || run_request_withdraw(call, withdrawn, count, &insists);
    if (insists)
        own(call)->limit = span_of(run_limit_names[RUN_LIMIT_TOOL]);
    return goes_on;
}

static enum step advance(const struct call *call, int64_t now, int64_t *due) {
    if (call->counting || !applies(call))
        return STEP_NEXT;
    if (!call->run.open && !begin(call, now))
        return step_if(call_lack_memory(call));
    struct run_call *r = call->run.open;
    bool was_judged_before = r->ask.now_us != 0;
    while (!was_judged_before) {
        bool waits = r->inference.request.waits || run_link_waits(&r->link);
        if (waits && now < r->give_up_at) {
            *due = r->give_up_at;
            return STEP_WAIT;
        }
        if (r->stage == ENTRY_LOGGED) {
            run_link_stop_waiting(&r->link);
            break;
        }
        if (!(r->stage == ENTRY_INFER ? open_run(call) : log_call(call)))
            return STEP_FAILED;
    }
    struct span withdrawn[RUN_WITHDRAWN_MAX];
    size_t count = judge(call, withdrawn);
    if (r->ruling.verdict != RUN_WAIT)
        return step_if(obey(call, withdrawn, count));
    run_link_listen(&r->link);
    if (!was_judged_before) /* a call may have ended before the listening began */
        loop_post(call->worker->loop, &r->task);
    int64_t wait_us = MIN(r->ruling.wait_until_us - r->ask.now_us, LOOK_AGAIN_US);
    *due = now + wait_us * NS_PER_US;
    return STEP_WAIT;
}

bool run_explain_deadline(const struct call *call) {
    const struct run_call *r = call->run.open;
    if (call->run.left_ms != call->budget->max_total_ms)
        return false;
    call_fail(call, CODE_DEADLINE_EXCEEDED,
              "The answer was not complete when the run \"%.*s\" reached run.max_total_ms (%" PRId64
              ") of the workflow \"%.*s\". Allow more time, or take fewer steps.",
              SPAN_ARG(call->run.id), r->ruling.max_total_ms, SPAN_ARG(r->ruling.timed_by));
    return true;
}

static void note_limit(const struct call *call) {
    if (call->run.limit.at)
        return;
    if (span_is(call->ending.error_code, code_name(CODE_RUN_BUDGET_EXCEEDED)))
        own(call)->limit = span_of(run_limit_names[RUN_LIMIT_COST]);
    else if ((call->ending.missed & BUDGET_BIT(BUDGET_TOTAL)) &&
             call->run.left_ms == call->budget->max_total_ms)
        own(call)->limit = span_of(run_limit_names[RUN_LIMIT_TIME]);
}

static int64_t flags_at_end(const struct call *call, double cost_usd) {
    const struct run_call *r = call->run.open;
    const struct attempt *answer = call_answering_attempt(call);
    bool is_ok = call->ending.status == CALL_OK &&
                 !(call_labels(call).degraded & DEGRADED_BIT(DEGRADED_FALLBACK_REPLY));
    bool is_refused = call->ending.status != CALL_OK && call->records.count == 0;
    bool asked = is_ok && answer && answer->reply.has_tool_call &&
                 !tool_use_names_result(buf_span(&r->answer.name));
    bool wraps_up = call->run.wraps_up;
    return (r->part.flags & (PART_EMBEDS | PART_SAMPLED)) | (is_ok ? 0 : PART_FAILED) |
           (is_refused ? PART_REFUSED : 0) | (asked && !wraps_up ? PART_ASKED_FOR_TOOL : 0) |
           (call->ending.excluded_from_slo ? PART_EXCLUDED_FROM_SLO : 0) |
           (wraps_up ? PART_WRAPS_UP : 0) |
           (wraps_up && r->ruling.is_own_limit ? PART_MET_OWN_LIMIT : 0) |
           (call->records.count && isnan(cost_usd) ? PART_UNPRICED : 0);
}

void run_read_answer(const struct call *call, struct span bytes) {
    struct run_call *r = call->run.open;
    if (!r || !r->reads_answer || r->answer.is_complete || r->has_ended)
        return;
    tool_answer_read(&r->answer, bytes, call->request.facts.stream);
    if (!r->answer.is_complete || !r->inference.call)
        return;
    run_infer_answered(&r->inference, r->link.run);
    run_infer_issue(&r->inference, &r->answer, r->idle_ms);
    r->part.keys = r->inference.issued;
    write_barrier_valkey(call);
}

void run_settle(const struct call *call) {
    struct run_call *r = call->run.open;
    if (!r || r->has_ended)
        return;
    r->has_ended = true;
    if (r->stage != ENTRY_LOGGED)
        return;
    note_limit(call);
    if (call->run.limit.at) /* after any other failure the request may well come again */
        run_infer_answered(&r->inference, r->link.run);
    struct run_part part = r->part;
    int64_t stage_us[STAGE_COUNT];
    settle_stages(call, clock_now(), stage_us);
    run_part_set_times(&part, stage_us);
    part.cost_usd = call_cost_usd(call);
    part.flags = flags_at_end(call, part.cost_usd);
    part.status = call->ending.status;
    part.name = text_clip(call_labels(call).model, IDENTIFIER_MAX);
    part.limit = call->run.limit;
    run_lock(r->link.run);
    own(call)->anchor = part.anchor = run_log_anchor(&r->link.run->log);
    run_unlock(r->link.run);
    own(call)->is_logged = run_link_add_now(&r->link, &part);
    write_barrier_valkey(call);
}

static void end(const struct call *call) {
    struct run_call *r = call->run.open;
    if (!r)
        return;
    run_settle(call);
    run_link_close(&r->link);
    run_infer_end(&r->inference);
    tool_answer_free(&r->answer);
    task_cancel(&r->task);
    own(call)->open = NULL;
}

const struct call_stage run_stage = {advance, UNTIL_FIRST_LIMIT, end};
