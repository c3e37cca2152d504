/* history_fill DATA_DIR COUNT [POSTGRES_URL]: stores made-up calls, that many a week, through the
 * gateway's own store. It begins a week ago, or after the last call that is there, and ends now. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "core/trace/request_id.h"
#include "lib/base/clock.h"
#include "lib/base/random.h"
#include "services/runs/run_rows.h"
#include "services/runtime/state.h"
#include "services/store/retention.h"
#include "services/store/store.h"
#include "services/store/summaries.h"
#include "services/store/traces.h"

enum {
    DAYS = 7,
    TENANTS = 5000,
    USERS = 1000, /* of the largest tenant */
    BACKLOG_MAX = 50000,
    GAPS_DRAWN = 24,
    CALLS_PER_RUN = 50
};

/* Times and lengths are medians. A pace of 0 means that it does not stream. */
static const struct profile {
    const char *workflow, *models[2];
    int percent;
    double target_ms, ttft_ms, pace_ms, input, output;
} profiles[] = {
    {"autocomplete", {"small", "medium"}, 30, 300, 70, 8, 400, 16},
    {"rewrite", {"small", "medium"}, 17, 800, 150, 9, 600, 80},
    {"support_answer", {"large", "medium"}, 15, 2500, 650, 18, 3000, 220},
    {"explain_error", {"medium", "large"}, 10, 1500, 380, 13, 1200, 150},
    {"technical_plan", {"large", "medium"}, 3, 4000, 1100, 20, 6000, 700},
    {"classify", {"small", "medium"}, 12, 1000, 90, 0, 500, 4},
    {"ticket_summary", {"medium", "large"}, 8, 8000, 1700, 0, 1500, 110},
    {"bulk_report", {"medium", "small"}, 5, 60000, 9000, 0, 8000, 900},
};

/* Holds what its trace borrows. */
struct made_call {
    struct trace trace;
    struct trace_attempt attempts[2];
    struct histogram gaps;
    char tenant[24], user[24], upstream_id[40], client_id[40];
};

static struct random dice = {1};

static bool chance(double share) {
    return random_unit(&dice) < share;
}

/* Log-normal. */
static int64_t around(double median, double spread) {
    double normal = sqrt(-2 * log(1 - random_unit(&dice))) * cos(2 * M_PI * random_unit(&dice));
    return (int64_t)(median * exp(spread * normal)) + 1;
}

static const struct profile *choose_profile(void) {
    const struct profile *profile = profiles;
    for (int roll = (int)random_below(&dice, 100); roll >= profile->percent; profile++)
        roll -= profile->percent;
    return profile;
}

/* A few tenants make most of the calls. */
static void name_caller(struct made_call *call) {
    static const char *const tiers[] = {"enterprise", "pro", "free", "pro", "free", "free"};
    int tenant = (int)pow(TENANTS + 1, random_unit(&dice));
    snprintf(call->tenant, sizeof call->tenant, "tenant-%d", tenant);
    snprintf(call->user, sizeof call->user, "user-%d",
             (int)random_below(&dice, USERS / (uint64_t)tenant + 1));
    snprintf(call->upstream_id, sizeof call->upstream_id, "req_%016" PRIx64, random_next(&dice));
    call->trace.tenant = span_of(call->tenant);
    call->trace.tier = span_of(tiers[(size_t)tenant % COUNT(tiers)]);
    call->trace.user = span_of(call->user);
    call->trace.upstream_request_id = span_of(call->upstream_id);
    snprintf(call->client_id, sizeof call->client_id, "app-%" PRIx64, call->trace.id);
    call->trace.client_request_id = chance(0.3) ? span_of(call->client_id) : SPAN_NONE;
}

static void add_attempt(struct made_call *call, const char *model, const char *outcome, int status,
                        int64_t duration_us) {
    struct trace *trace = &call->trace;
    call->attempts[trace->attempt_count] = (struct trace_attempt){
        .model = span_of(model),
        .reason = span_of(trace->attempt_count ? "failover" : "first"),
        .outcome = span_of(outcome),
        .start_us = trace->total_us,
        .duration_us = duration_us,
        .http_status = status,
        .cost_usd = status == 200 ? trace->cost_usd : 0,
    };
    trace->attempts = call->attempts;
    trace->attempt_count++;
    trace->model = trace->served_model = span_of(model);
}

static void add_stage(struct trace *trace, enum stage stage, int64_t us) {
    trace->stage_us[stage] = us;
    trace->total_us += us;
}

/* Gives the model's time. A sample of the gaps stands for them all. */
static int64_t add_stream(struct made_call *call, const struct profile *profile, int64_t wait_us) {
    struct trace *trace = &call->trace;
    int64_t pace_us = around(profile->pace_ms * 1000, 0.25);
    trace->chunks = MIN(trace->usage.output, GAPS_DRAWN) + 1;
    for (int64_t i = 1; i < trace->chunks; i++)
        histogram_add(&call->gaps, around((double)pace_us, 0.35));
    trace->gaps = &call->gaps;
    trace->icl_max_us = call->gaps.max;
    trace->stream = trace->upstream_stream = true;
    trace->model_ttft_us = wait_us;
    trace->ttft_us = trace->first_answer_us = trace->total_us + wait_us;
    trace->tpot_ns = pace_us * 1000;
    trace->generation_us = pace_us * (trace->usage.output - 1);
    trace->missed =
        (double)trace->ttft_us > profile->target_ms * 1000 ? BUDGET_BIT(BUDGET_TTFT) : 0;
    return wait_us + trace->generation_us;
}

static void choose_ending(struct trace *trace) {
    static const struct {
        double share;
        enum call_status status;
        const char *code;
    } endings[] = {{0.015, CALL_CANCELLED, NULL},
                   {0.004, CALL_ERROR, "upstream_broken"},
                   {0.003, CALL_TIMEOUT, "stream_stalled"},
                   {0.003, CALL_TRUNCATED, "deadline_exceeded"}};
    for (size_t i = 0; i < COUNT(endings) && trace->status == CALL_OK; i++) {
        if (chance(endings[i].share)) {
            trace->status = endings[i].status;
            trace->error_code = span_of(endings[i].code);
        }
    }
    trace->excluded_from_slo = trace->status == CALL_CANCELLED;
    trace->within_budget = trace->status == CALL_OK && !trace->missed;
}

/* A provider and a tool are slow for twenty minutes in every five hours. */
static double slowdown(int64_t time_us) {
    return time_us % (5 * US_PER_HOUR) < 20 * US_PER_MINUTE ? 5 : 1;
}

static void make_call(struct made_call *call, int64_t time_us) {
    const struct profile *profile = choose_profile();
    struct trace *trace = &call->trace;
    trace_init(trace);
    trace->id = request_id_floor(time_us);
    trace->workflow = span_of(profile->workflow);
    trace->http_status = 200;
    trace->error_budget = 0.03;
    name_caller(call);
    trace->usage.input = around(profile->input, 0.6);
    trace->usage.output = around(profile->output, 0.6);
    trace->usage.cached = chance(0.5) ? trace->usage.input / 2 : 0;
    trace->cost_usd = (double)(trace->usage.input + 4 * trace->usage.output) * 5e-7;
    trace->wasted_usd = 0;
    trace->in_flight = around(40, 0.3);
    trace->queue_depth = chance(0.1) ? around(5, 1) : 0;
    trace->total_us = 0;
    add_stage(trace, STAGE_RECEIVE, around(60, 0.5));
    add_stage(trace, STAGE_PREPARE, around(40, 0.5));
    add_stage(trace, STAGE_QUEUE, trace->queue_depth ? around(30000, 1) : 0);
    bool fails_over = chance(0.03);
    if (fails_over) {
        add_attempt(call, profile->models[0], "server_error", 503, around(80000, 0.8));
        add_stage(trace, STAGE_RETRY, call->attempts[0].duration_us);
        trace->degraded = DEGRADED_BIT(DEGRADED_FAILOVER);
    }
    add_stage(trace, STAGE_CONNECT, around(30, 1));
    bool is_hosted = strcmp(profile->models[fails_over], "large") == 0;
    trace->upstream = span_of(is_hosted ? "provider" : "engine");
    int64_t wait_us = around(profile->ttft_ms * 1000 * (is_hosted ? slowdown(time_us) : 1), 0.5);
    int64_t model_us = profile->pace_ms > 0 ? add_stream(call, profile, wait_us) : wait_us;
    add_attempt(call, profile->models[fails_over], "ok", 200, model_us);
    add_stage(trace, STAGE_MODEL, model_us);
    add_stage(trace, STAGE_DELIVER, around(25, 0.5));
    choose_ending(trace);
}

/* Each day's busiest hour, at 18:00 UTC, has three times the calls of its quietest. */
static int64_t gap_us(int64_t time_us, int64_t weekly) {
    double day = (double)(time_us % US_PER_DAY) / (double)US_PER_DAY;
    return (int64_t)((double)(DAYS * US_PER_DAY) / (double)weekly / (1 - sin(2 * M_PI * day) / 2));
}

/* A run of a retrieval, this call and a tool. */
static void store_run(struct store *store, const struct trace *trace) {
    struct run_part parts[] = {run_part_new(RUN_PART_SPAN), run_part_new(RUN_PART_CALL),
                               run_part_new(RUN_PART_SPAN), run_part_new(RUN_PART_FINISH)};
    int64_t tool_us = around(900000 * slowdown(request_id_unix_us(trace->id)), 1);
    const int64_t lengths_us[] = {around(120000, 0.6), trace->total_us, tool_us, 0};
    struct buf owner = buf_with_limit(RUN_RECORD_MAX), part = owner, note = owner;
    struct run_owner settings;
    run_owner_decode(&settings, SPAN_NONE);
    settings.workflow = trace->workflow;
    settings.tier = trace->tier;
    run_owner_encode(&settings, &owner);
    parts[0].time = TIME_RETRIEVAL;
    parts[1].owner = buf_span(&owner);
    parts[1].name = trace->model;
    parts[1].model_us = trace->stage_us[STAGE_MODEL];
    parts[1].cost_usd = trace->cost_usd;
    parts[2].time = TIME_TOOL;
    parts[2].name = SPAN("look_up_order");
    int64_t at_us = request_id_unix_us(trace->id) - lengths_us[0];
    for (size_t i = 0; i < COUNT(parts); at_us += lengths_us[i++]) {
        parts[i].id = parts[i].kind == RUN_PART_FINISH ? RUN_FINISH_ID : request_id_floor(at_us);
        parts[i].start_us = at_us;
        parts[i].duration_us = lengths_us[i];
        part.len = note.len = 0;
        run_part_encode(&parts[i], &part);
        runs_write_note(&note, trace->tenant, trace->run, buf_span(&part), at_us + US_PER_HOUR,
                        false);
        store_add_note(store, 0, NOTE_RUN_PART, buf_span(&note));
    }
    buf_free(&owner);
    buf_free(&part);
    buf_free(&note);
}

/* Gives their number, or NONE. */
static int64_t store_calls(struct store *store, int64_t time_us, int64_t weekly) {
    int64_t i = 0;
    for (; (time_us += MAX(gap_us(time_us, weekly), 1)) < clock_unix_us(); i++) {
        struct made_call call = {0};
        make_call(&call, time_us);
        call.trace.in_run = i % CALLS_PER_RUN == 0;
        call.trace.run = call.trace.in_run ? span_of(call.upstream_id) : SPAN_NONE;
        store_add(store, 0, &call.trace);
        if (call.trace.in_run)
            store_run(store, &call.trace);
        histogram_free(&call.gaps);
        for (struct store_counts counts;
             (counts = store_counts(store)).written + BACKLOG_MAX < i;) {
            if (counts.dropped)
                return NONE;
            usleep(1000);
        }
    }
    while (store_counts(store).waiting) /* for PostgreSQL, which closing would give up on */
        usleep(1000);
    return i;
}

static bool note_time(void *time_us, const struct record *record) {
    *(int64_t *)time_us = request_id_unix_us(record->trace.id);
    return false;
}

static int64_t last_stored_us(const struct location *location) {
    int64_t time_us = clock_unix_us() - DAYS * US_PER_DAY;
    struct database db;
    if (database_open(&db, location, &traces_layout, DATABASE_READ))
        traces_scan(&db, (struct period){time_us, END_OF_TIME_US}, NEWEST_FIRST, note_time,
                    &time_us);
    database_close(&db);
    return time_us;
}

static const struct retention keep_all = {NONE, NONE, NONE, NONE};

/* A gateway does this as the hours pass. Here they all came at once. */
static bool catch_up(const struct location *location) {
    struct database db;
    bool opened = database_open(&db, location, &traces_layout, DATABASE_WRITE);
    while (opened && retention_step(&db, &keep_all, clock_unix_us())) {
    }
    while (opened && !db.failed &&
           summaries_step(&db, clock_unix_us() + SUMMARIES_SETTLING_US, true)) {
    }
    database_close(&db);
    if (db.failed)
        fprintf(stderr, "%s\n", db.error.message);
    return !db.failed;
}

int main(int argc, char **argv) {
    int64_t weekly;
    if (argc < 3 || argc > 4 || !span_to_count(span_of(argv[2]), &weekly) || weekly == 0) {
        fprintf(stderr, "usage: history_fill DATA_DIR COUNT [POSTGRES_URL]\n");
        return 2;
    }
    struct location location = {argv[1], argv[3]};
    struct error error;
    struct store *store = state_open_store(&location, &keep_all, 1, &error);
    if (!store) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    int64_t from_us = last_stored_us(&location);
    dice = (struct random){(uint64_t)from_us};
    int64_t count = store_calls(store, from_us, weekly), written = store_close(store).written;
    if (written == count)
        return !catch_up(&location);
    fprintf(stderr, "only %" PRId64 " traces were stored\n", written);
    return 1;
}
