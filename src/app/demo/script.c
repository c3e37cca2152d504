#include "app/demo/script.h"

#include <inttypes.h>
#include <stdio.h>

#include "app/sim/answer.h"

const struct demo_act demo_acts[ACT_COUNT] = {
    [ACT_BULK] = {2000, 2000,
                  "A tenant submits 100 long prompts at once. They queue behind users' calls."},
    [ACT_OUTAGE] = {6000, 8000,
                    "The hosted model answers 503 for two seconds. Its calls fail over."},
    [ACT_SLOW_STARTS] = {9000, 100000, DEMO_SLOWED_WORKFLOW " goes over its budget."},
    [ACT_SLOW_TOOL] = {10000, 70000, "order_agent turns slow, and nobody says why."},
};

/* Lengths are the means. */
static const struct {
    int percent;
    struct demo_call call;
} ordinary[] = {
    {14, {"autocomplete", API_COMPLETIONS, true, .input_tokens = 300, .output_tokens = 20}},
    {4, {"autocomplete", API_COMPLETIONS, true, 300, 20, .leave_after_ms = 50}},
    {13, {"rewrite", API_CHAT, true, .input_tokens = 500, .output_tokens = 70}},
    {13, {"support_answer", API_MESSAGES, true, .input_tokens = 2000, .output_tokens = 90}},
    {12, {"ticket_summary", API_RESPONSES, false, .input_tokens = 1200, .output_tokens = 50}},
    {18, {DEMO_SLOWED_WORKFLOW, API_CHAT, true, .input_tokens = 400, .output_tokens = 25}},
    {6, {"search_index", API_EMBEDDINGS, false, .input_tokens = 800}},
    {20, {"order_agent", API_CHAT, true, 600, 20, .tool_ms = 250}},
};

static const struct demo_call incidents[] = {
    {"support_answer", API_MESSAGES, true, 2000, 60, "slow_start,wait=5s,model=sim-large",
     .is_showcase = true},
    {"ticket_summary", API_RESPONSES, false, 1200, 50, .fault = "503,model=sim-large"},
    {"support_answer", API_MESSAGES, true, 2000, 90, .fault = "stall,after=20"},
    {"rewrite", API_CHAT, true, 500, 70, .fault = "cut,after=30"},
    {"rewrite", API_CHAT, true, 500, 70, .fault = "crawl,after=20,wait=150ms"},
    {"support_answer", API_MESSAGES, true, .input_tokens = 12000, .output_tokens = 90},
    {"autocomplete", API_COMPLETIONS, true, 300, 20, "stall", .leave_after_ms = 150},
};

/* Small incidents come first, so that even a short demo has them all. */
enum { CALLS_PER_CYCLE = 900, CALLS_PER_INCIDENT = 3, SLOW_TOOL_FACTOR = 7 };

const char *demo_describe_incidents(int64_t calls) {
    if (calls < (int64_t)COUNT(incidents) * CALLS_PER_INCIDENT)
        return "A longer run has more kinds of incident.\n";
    return "Among them: a slow start that a backup overtakes, a stall, a cut connection, a crawl\n"
           "past the deadline, an oversized prompt, and users who left.\n";
}

static int64_t vary(int64_t mean, struct random *random) {
    return (int64_t)((double)mean * (0.5 + random_unit(random)));
}

static bool is_during(int act, int64_t at_ms) {
    return at_ms >= demo_acts[act].from_ms && at_ms < demo_acts[act].until_ms;
}

static struct demo_call choose_ordinary(int64_t at_ms, struct random *random) {
    size_t kind = 0;
    for (int roll = (int)random_below(random, 100);
         kind + 1 < COUNT(ordinary) && roll >= ordinary[kind].percent; kind++)
        roll -= ordinary[kind].percent;
    struct demo_call call = ordinary[kind].call;
    call.input_tokens = vary(call.input_tokens, random);
    call.output_tokens = vary(call.output_tokens, random);
    call.tool_ms =
        vary(call.tool_ms, random) * (is_during(ACT_SLOW_TOOL, at_ms) ? SLOW_TOOL_FACTOR : 1);
    call.fault = is_during(ACT_OUTAGE, at_ms) ? "503,model=sim-large" : NULL;
    if (is_during(ACT_SLOW_STARTS, at_ms) && strcmp(call.workflow, DEMO_SLOWED_WORKFLOW) == 0 &&
        random_below(random, 3))
        call.fault = "slow_start,wait=1500ms,model=sim-chat";
    return call;
}

struct demo_call demo_choose_call(int64_t number, int64_t at_ms, struct random *random) {
    size_t place = (size_t)(number % CALLS_PER_CYCLE);
    bool is_incident =
        place % CALLS_PER_INCIDENT == 0 && place / CALLS_PER_INCIDENT < COUNT(incidents);
    struct demo_call call =
        is_incident ? incidents[place / CALLS_PER_INCIDENT] : choose_ordinary(at_ms, random);
    call.seed = random_next(random);
    return call;
}

struct demo_call demo_bulk_job(struct random *random) {
    return (struct demo_call){"bulk_report",       API_CHAT,     .input_tokens = 1500,
                              .output_tokens = 30, .items = 100, .seed = random_next(random)};
}

static void add_body(const struct demo_call *call, uint64_t seed, struct buf *body) {
    bool has_turns = call->api == API_CHAT || call->api == API_MESSAGES;
    buf_printf(body, "{\"model\":\"%s\",", call->workflow);
    if (call->api != API_EMBEDDINGS)
        buf_printf(body, "\"stream\":%s,\"%s\":1024,\"min_tokens\":%" PRId64 ",",
                   call->stream ? "true" : "false",
                   call->api == API_RESPONSES ? "max_output_tokens" : "max_tokens",
                   call->output_tokens);
    buf_add_text(body, has_turns ? "\"messages\":[{\"role\":\"user\",\"content\":"
                       : call->api == API_COMPLETIONS ? "\"prompt\":"
                                                      : "\"input\":");
    sim_answer_write(&(struct sim_answer){.seed = seed}, 0, 0, call->input_tokens, body);
    buf_add_text(body, has_turns ? "}]}" : "}");
}

static void write_job(const struct demo_call *call, struct demo_request *request) {
    snprintf(request->path, sizeof request->path, "/pacer/jobs");
    buf_printf(&request->body, "{\"parallel\":%" PRId64 ",\"requests\":[", call->items);
    for (int64_t i = 0; i < call->items; i++) {
        buf_add_text(&request->body, i ? "," : "");
        add_body(call, call->seed + (uint64_t)i, &request->body);
    }
    buf_add_text(&request->body, "]}");
}

static void write_call(const struct demo_call *call, struct demo_request *request) {
    snprintf(request->path, sizeof request->path, "/v1%s", api_paths[call->api]);
    if (call->fault)
        buf_printf(&request->headers, "x-sim-fault: %s\r\n", call->fault);
    if (call->tool_ms)
        buf_printf(&request->headers, "x-pacer-run: order-%" PRIx64 "\r\n", call->seed);
    if (call->api == API_MESSAGES) /* as if the application had searched its documents first */
        buf_printf(&request->headers, "x-pacer-elapsed-ms: %" PRIu64 "\r\n", 75 + call->seed % 151);
    add_body(call, call->seed, &request->body);
}

bool demo_write_request(const struct demo_call *call, int step, struct demo_request *request) {
    static const char *const tenants[] = {"shop", "shop", "bank", "school"};
    buf_printf(&request->headers, "content-type: application/json\r\nx-pacer-tenant: %s\r\n",
               call->items ? "school" : tenants[call->seed % COUNT(tenants)]);
    if (step == 0) {
        (call->items ? write_job : write_call)(call, request);
        return true;
    }
    snprintf(request->path, sizeof request->path, "/pacer/runs/order-%" PRIx64 "/%s", call->seed,
             step == 1 ? "spans" : "finish");
    request->after_ms = step == 1 ? call->tool_ms : 0;
    if (step == 1)
        buf_printf(&request->body,
                   "{\"name\":\"lookup_order\",\"kind\":\"tool\",\"duration_ms\":%" PRId64 "}",
                   call->tool_ms);
    else
        buf_add_text(&request->body, "{\"success\":true}");
    return call->tool_ms && step <= 2;
}
