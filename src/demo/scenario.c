#include "demo/scenario.h"

#include <inttypes.h>

struct sim_options demo_engine_options(enum demo_engine engine) {
    struct sim_options options = sim_default_options(PROFILE_H100);
    options.plan.output_tokens = 12; /* calls ask for more with min_tokens */
    if (engine == DEMO_HOSTED) {
        options.engine.scripted = true;
        options.engine.ttft_ms = 320;
        options.engine.tpot_ms = 14;
        options.delay_ms = 40;
    }
    return options;
}

void demo_write_config(const int ports[DEMO_ENGINE_COUNT], struct buf *out) {
    buf_printf(
        out,
        "upstreams:\n"
        "  gpus: {url: 'http://127.0.0.1:%d/v1', kind: vllm, forward_headers: [x-sim-fault]}\n"
        "  hosted: {url: 'http://127.0.0.1:%d/v1', forward_headers: [x-sim-fault]}\n",
        ports[DEMO_GPUS], ports[DEMO_HOSTED]);
    buf_add_text(out, "models:\n"
                      "  sim-small: {upstream: gpus, price: {input: 0.10, output: 0.40}}\n"
                      "  sim-large: {upstream: hosted, price: {input: 2.00, output: 8.00}}\n"
                      "  sim-embed: {upstream: gpus, price: {input: 0.02, output: 0}}\n"
                      "workflows:\n"
                      "  autocomplete:\n"
                      "    models: [sim-small]\n"
                      "    max_ttft_ms: 200\n"
                      "    max_total_ms: 1000\n"
                      "    max_output_tokens: 32\n"
                      "  rewrite:\n"
                      "    models: [sim-small, sim-large]\n"
                      "    max_ttft_ms: 500\n"
                      "    max_total_ms: 2500\n"
                      "    max_output_tokens: 120\n"
                      "    on_deadline: truncate\n"
                      "  support_answer:\n"
                      "    models: [sim-large, sim-small]\n"
                      "    max_ttft_ms: 1000\n"
                      "    max_total_ms: 6000\n"
                      "    max_stall_ms: 1000\n"
                      "    max_input_tokens: 4000\n"
                      "    max_output_tokens: 250\n"
                      "  ticket_summary:\n"
                      "    models: [sim-large, sim-small]\n"
                      "    max_total_ms: 4000\n"
                      "    max_output_tokens: 150\n"
                      "  search_index:\n"
                      "    models: [sim-embed]\n"
                      "    max_total_ms: 1000\n");
}

/* Lengths are the means. */
static const struct {
    int percent;
    struct demo_call call;
} ordinary[] = {
    {25, {"autocomplete", ROUTE_COMPLETIONS, true, .input_tokens = 300, .output_tokens = 20}},
    {5, {"autocomplete", ROUTE_COMPLETIONS, true, 300, 20, .leave_after_ms = 50}},
    {25, {"rewrite", ROUTE_CHAT, true, .input_tokens = 500, .output_tokens = 70}},
    {20, {"support_answer", ROUTE_MESSAGES, true, .input_tokens = 2000, .output_tokens = 90}},
    {10, {"ticket_summary", ROUTE_RESPONSES, false, .input_tokens = 1200, .output_tokens = 50}},
    {15, {"search_index", ROUTE_EMBEDDINGS, false, .input_tokens = 800}},
};

static const struct demo_call incidents[] = {
    {"support_answer", ROUTE_MESSAGES, true, 2000, 60, "slow_start,wait=5s,model=sim-large",
     .is_showcase = true},
    {"ticket_summary", ROUTE_RESPONSES, false, 1200, 50, .fault = "503,model=sim-large"},
    {"support_answer", ROUTE_MESSAGES, true, 2000, 90, .fault = "stall,after=20"},
    {"rewrite", ROUTE_CHAT, true, 500, 70, .fault = "cut,after=30"},
    {"rewrite", ROUTE_CHAT, true, 500, 70, .fault = "crawl,after=20,wait=150ms"},
    {"support_answer", ROUTE_MESSAGES, true, .input_tokens = 12000, .output_tokens = 90},
    {"autocomplete", ROUTE_COMPLETIONS, true, 300, 20, "stall", .leave_after_ms = 150},
};

/* Incidents open each round, so that even a short demo has them all. */
enum { CALLS_PER_ROUND = 300, CALLS_PER_INCIDENT = 3 };

const char *demo_describe_incidents(int64_t calls) {
    if (calls < (int64_t)COUNT(incidents) * CALLS_PER_INCIDENT)
        return "A longer run has more kinds of incident.\n";
    return "Among them: a slow start that a backup overtakes, errors that lead to a retry and a\n"
           "failover, a stall, a cut connection, a crawl past the deadline, an oversized prompt,\n"
           "and users who left.\n";
}

static int64_t vary(int64_t mean, struct random *random) {
    return (int64_t)((double)mean * (0.5 + random_unit(random)));
}

struct demo_call demo_choose_call(int64_t number, struct random *random) {
    size_t place = (size_t)(number % CALLS_PER_ROUND);
    if (place % CALLS_PER_INCIDENT == 0 && place / CALLS_PER_INCIDENT < COUNT(incidents))
        return incidents[place / CALLS_PER_INCIDENT];
    size_t kind = 0;
    for (int roll = (int)random_below(random, 100);
         kind + 1 < COUNT(ordinary) && roll >= ordinary[kind].percent; kind++)
        roll -= ordinary[kind].percent;
    struct demo_call call = ordinary[kind].call;
    call.input_tokens = vary(call.input_tokens, random);
    call.output_tokens = vary(call.output_tokens, random);
    return call;
}

void demo_write_call(const struct demo_call *call, struct random *random, struct buf *headers,
                     struct buf *body) {
    static const char *const tenants[] = {"shop", "shop", "bank", "school"};
    buf_printf(headers, "content-type: application/json\r\nx-pacer-tenant: %s\r\n",
               tenants[random_below(random, COUNT(tenants))]);
    if (call->fault)
        buf_printf(headers, "x-sim-fault: %s\r\n", call->fault);
    if (call->route == ROUTE_MESSAGES) /* as if the application had searched its documents first */
        buf_printf(headers, "x-pacer-elapsed-ms: %" PRId64 "\r\n", vary(150, random));

    bool has_turns = call->route == ROUTE_CHAT || call->route == ROUTE_MESSAGES;
    buf_printf(body, "{\"model\":\"%s\",", call->workflow);
    if (call->route != ROUTE_EMBEDDINGS)
        buf_printf(body, "\"stream\":%s,\"%s\":1024,\"min_tokens\":%" PRId64 ",",
                   call->stream ? "true" : "false",
                   call->route == ROUTE_RESPONSES ? "max_output_tokens" : "max_tokens",
                   call->output_tokens);
    buf_add_text(body, has_turns ? "\"messages\":[{\"role\":\"user\",\"content\":"
                       : call->route == ROUTE_COMPLETIONS ? "\"prompt\":"
                                                          : "\"input\":");
    sim_answer_write(&(struct sim_answer){.seed = random_next(random)}, 0, 0, call->input_tokens,
                     body);
    buf_add_text(body, has_turns ? "}]}" : "}");
}
