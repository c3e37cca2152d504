/* Reads a request and decides what becomes of it: an error, a fault or an answer. */
#include <inttypes.h>
#include <stdlib.h>

#include "app/sim/host.h"

enum { OPEN_CALLS_MAX = 100000 };

static const struct jnode *scan_body(struct sim *sim, struct http_exchange *exchange,
                                     struct error *error) {
    const struct jnode *body = jdoc_scan(&sim->doc, http_exchange_request(exchange)->body);
    if (!body)
        error_format(error, "the body is not valid JSON: %s at byte %zu", sim->doc.problem,
                     sim->doc.problem_offset);
    return body;
}

void sim_count_tokens(struct sim *sim, struct http_exchange *exchange) {
    struct span path = http_exchange_request(exchange)->path;
    enum api api = span_starts(path, "/v1/messages") ? API_MESSAGES : API_RESPONSES;
    struct sim_plan plan = {.api = api};
    struct error error;
    const struct jnode *body = scan_body(sim, exchange, &error);
    if (body && sim_plan_make(&plan, body, &sim->options.plan, &error)) {
        buf_printf(&sim->out, "{%s\"input_tokens\":%" PRId64 "}",
                   api == API_RESPONSES ? "\"object\":\"response.input_tokens\"," : "",
                   plan.input_tokens);
        sim_respond(sim, exchange, 200, "application/json");
    } else {
        sim_refuse(sim, exchange, api, 400, error.message);
    }
    sim_plan_free(&plan);
}

/* Gives false, for the check that failed to return. */
static bool refuse(struct sim_call *call, int status, const char *code, const char *message) {
    call->error_status = status;
    sim_write_error(call->plan.api, &(struct sim_error){status, code, message}, &call->error_body);
    return false;
}

static void add_retry_after(struct sim_call *call, int64_t ms) {
    if (ms == NONE)
        return;
    buf_printf(&call->headers, "retry-after: %" PRId64 "\r\n", (ms + 999) / 1000);
    if (call->plan.api != API_MESSAGES)
        buf_printf(&call->headers, "retry-after-ms: %" PRId64 "\r\n", ms);
}

static bool read_request(struct sim_call *call) {
    struct sim *sim = call->sim;
    struct error error;
    const struct jnode *body = scan_body(sim, call->exchange, &error);
    if (!body)
        return refuse(call, 400, NULL, error.message);
    call->sequence.prefix = sim_plan_read_prompt(&call->plan, body, sim->engine.cache.capacity);
    return sim_plan_make(&call->plan, body, &sim->options.plan, &error) ||
           refuse(call, 400, NULL, error.message);
}

static bool check_length(struct sim_call *call) {
    const struct sim_options *options = &call->sim->options;
    const struct sim_plan *p = &call->plan;
    int64_t limit = options->context_tokens;
    int64_t length = p->longest_input_tokens + sim_plan_output_tokens(p) / p->choices;
    if (limit == NONE || length <= limit) {
        limit = options->engine.kv_tokens;
        length = p->input_tokens + sim_plan_output_tokens(p);
    }
    if (limit == NONE || length <= limit)
        return true;
    struct error error;
    error_format(&error,
                 "prompt is too long: with its answer it takes %" PRId64
                 " tokens, and the maximum context length is %" PRId64,
                 length, limit);
    return refuse(call, 400, "context_length_exceeded", error.message);
}

static bool draw_fault(struct sim_call *call, int64_t now) {
    struct sim *sim = call->sim;
    struct span header = http_header(http_exchange_request(call->exchange)->head, "x-sim-fault");
    struct sim_faults own = {.set_at = sim->options.faults.set_at};
    struct error error;
    if (!sim_faults_parse(&own, header, &error)) {
        struct error named;
        error_format(&named, "x-sim-fault: %s", error.message);
        return refuse(call, 400, NULL, named.message);
    }
    call->fault = sim_faults_draw(own.count ? &own : &sim->options.faults, call->plan.model, now,
                                  &sim->fault_dice);
    const struct sim_fault *fault = &call->fault;
    call->hold_until += fault->delay_ms * NS_PER_MS;
    if (fault->kind == SIM_HEALTHY)
        return true;
    sim->stats.faults++;
    if (fault->after == NONE)
        call->hold_until += fault->wait_ms * NS_PER_MS;
    add_retry_after(call, fault->retry_after_ms);
    if (fault->kind == SIM_QUOTA)
        return refuse(call, fault->status, "insufficient_quota", "simulated fault: out of quota");
    return fault->kind != SIM_STATUS || refuse(call, fault->status, NULL, "simulated fault");
}

static bool check_rate(struct sim_call *call, int64_t now) {
    struct sim *sim = call->sim;
    const struct sim_plan *p = &call->plan;
    int64_t tokens = p->input_tokens + sim_plan_output_tokens(p);
    struct rate_verdict verdict = rate_limit_take(&sim->rate_limit, tokens, now);
    rate_limit_add_headers(&sim->rate_limit, p->api == API_MESSAGES, clock_unix_us(),
                           &call->headers);
    if (!verdict.exceeded)
        return true;
    sim->stats.rate_limited++;
    add_retry_after(call, verdict.retry_after_ms);
    struct error error;
    error_format(&error, "%s: the limit is %" PRId64 " %s per minute",
                 verdict.retry_after_ms == NONE ? "Request too large" : "Rate limit reached",
                 verdict.exceeded->per_minute, verdict.exceeded->unit);
    return refuse(call, 429, NULL, error.message);
}

void sim_accept(struct sim *sim, struct http_exchange *exchange, enum api api) {
    int64_t now = http_exchange_request(exchange)->received_at;
    struct sim_call *call = sim->stats.open < OPEN_CALLS_MAX ? malloc(sizeof *call) : NULL;
    sim->stats.requests++;
    if (!call) {
        sim->stats.refused++;
        sim_refuse(sim, exchange, api, 503, "the simulator has no room for another call");
        return;
    }
    *call = (struct sim_call){
        .sim = sim,
        .exchange = exchange,
        .plan = {api, .id = random_next(&sim->ids), .created = clock_unix_us() / 1000000},
        .headers = buf_with_limit(4 * KIB),
        .error_body = buf_with_limit(8 * KIB),
        .hold_until = now + (int64_t)(sim->options.delay_ms * NS_PER_MS),
    };
    buf_printf(&call->headers, "%srequest-id: req_%016" PRIx64 "\r\n",
               api == API_MESSAGES ? "" : "x-", call->plan.id);
    bool accepted =
        read_request(call) && check_length(call) && draw_fault(call, now) && check_rate(call, now);
    buf_add_text(&call->headers, accepted && call->plan.stream
                                     ? "content-type: text/event-stream\r\n"
                                     : "content-type: application/json\r\n");
    http_exchange_drop_request(exchange);
    sim_call_start(call);
}
